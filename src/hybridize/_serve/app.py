"""The routes."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import hmac
import json
import math
import time
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import prometheus_client
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from hybridize._ops.op import Array
from hybridize._serve import bodies, inference_protocol, openai, openapi
from hybridize._serve.catalog import Catalog
from hybridize._serve.endpoints import Endpoint, GraphEndpoint, TextEndpoint, log
from hybridize._serve.inference_protocol import VERSION, Inference
from hybridize._serve.limits import Limits, Refusal, public_text, shown, too_late
from hybridize._serve.metrics import Metrics
from hybridize._serve.predictions import Prediction
from hybridize._serve.scheduler import Scheduler
from hybridize._serve.served_graph import ServedGraph
from hybridize._serve.streams import Events, Streamed, Streams
from hybridize._text.model import why_not_text
from hybridize._text.settings import TextError
from hybridize._version import __version__

T = TypeVar("T")
Reply = Response | Streamed
Handler = Callable[[Request], Awaitable[Reply]]
Call = Inference | Prediction
Protocol = type[Inference] | type[Prediction]
# Work on fewer bytes than this takes less time than handing it to a thread.
_SMALL = 1 << 15
# The MXNet Model Server's route, that of its version 0.4, and the two that SageMaker calls.
_PREDICTIONS = (
    "/predictions/{model}",
    "/{model}/predict",
    "/models/{model}/invoke",
    "/invocations",
)
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


def _json(document: Any, status: int = 200, headers: Any = None) -> Response:
    return Response(json.dumps(document), status, headers, "application/json")


def _error(request: Request, error: Exception) -> Response:
    """The reply to a request that has failed, in the format that its route's clients read."""
    headers = None
    if isinstance(error, HTTPException):
        status, message = error.status_code, f"{error.detail}. See /openapi.json."
        headers = error.headers
    elif isinstance(error, Refusal):
        status, message = error.status, error.message
    elif isinstance(error, TextError):
        status, message = 400, public_text(error)
    elif isinstance(error, TimeoutError):
        status, message = 504, too_late().message
    else:
        log.error("A request to %r failed.", request.url.path, exc_info=error)
        status, message = 500, "The server failed. Its log has the cause."
    if request.url.path.startswith("/v1/") and "model" not in request.path_params:
        document = openai.error_document(status, message, error)
    else:  # the Open Inference Protocol reads `error`, and the MXNet Model Server's clients the rest
        document = {"error": message, "code": status, "message": message}
    return _json(document, status, headers or _HEADERS.get(status))


async def _refuse(request: Request, error: Any) -> Response:
    return _error(request, error)


class Application:
    def __init__(self, catalog: Catalog, limits: Limits, token: str | None) -> None:
        self.catalog, self.limits, self.token, self.metrics = catalog, limits, token, Metrics()
        names = [served.origin.name for served in catalog.models]
        self.schedulers = {
            n: Scheduler(limits, self.metrics.batches.labels(n).observe) for n in names
        }
        self.streams = {n: Streams(limits, self.metrics.items.labels(n).inc) for n in names}
        self.pending = dict.fromkeys(names, 0)
        for name in names:
            self.metrics.pending.labels(name).set_function(
                functools.partial(self.pending.__getitem__, name)
            )
        # Few threads, since each may hold a decoded image or a large JSON document.
        self.coders = ThreadPoolExecutor(2)

        models = ("/v2/models/{model}", "/v2/models/{model}/versions/{version}")
        self.guarded = [
            *(Route(f"{path}/infer", self.guard(self.infer), methods=["POST"]) for path in models),
            *(
                Route(path, self.guard(self.predict), methods=["POST", "PUT"])
                for path in _PREDICTIONS
            ),
            *(Route(path, self.guard(self.model_metadata)) for path in models),
            *(Route(f"{path}/ready", self.guard(self.model_ready)) for path in models),
            Route("/v1/completions", self.guard(self.complete), methods=["POST"]),
            Route("/v1/chat/completions", self.guard(self.chat), methods=["POST"]),
            Route("/v1/models", self.guard(self.text_models)),
            Route("/v1/models/{name:path}", self.guard(self.text_model)),
            Route("/v2", self.guard(self.server_metadata)),
            Route("/metrics", self.guard(self.report)),
            Route("/openapi.json", self.guard(self.description)),
            Route("/api-description", self.guard(self.description)),
        ]
        self.routes = [
            *self.guarded,
            Route("/v2/health/live", self.live),
            Route("/v2/health/ready", self.ready),
            Route("/ping", self.ping),
        ]
        self.asgi = Starlette(
            routes=self.routes, exception_handlers={Refusal: _refuse, HTTPException: _refuse}
        )

    def guard(self, handler: Handler) -> Handler:
        if self.token is None:
            return handler
        expected = self.token.encode()

        @functools.wraps(handler)
        async def guarded(request: Request) -> Reply:
            scheme, _, token = request.headers.get("authorization", "").partition(" ")
            is_right = hmac.compare_digest(token.strip().encode("latin-1"), expected)
            if not is_right or scheme.lower() != "bearer":
                raise Refusal(401, "Send the server's token, as Authorization: Bearer TOKEN.")
            return await handler(request)

        return guarded

    async def live(self, request: Request) -> Response:
        """Whether the server is running."""
        return _json({"live": True})

    async def ready(self, request: Request) -> Response:
        """Whether the server is ready. It listens only once its models are."""
        return _json({"ready": True})

    async def ping(self, request: Request) -> Response:
        """The MXNet Model Server's health check."""
        return _json({"status": "Healthy"})

    async def server_metadata(self, request: Request) -> Response:
        """The server's name, version and extensions."""
        extensions = ["binary_tensor_data"]
        return _json({"name": "hybridize", "version": __version__, "extensions": extensions})

    async def model_metadata(self, request: Request) -> Response:
        """A model's inputs and outputs."""
        return _json(inference_protocol.metadata(self._find(request)[1]))

    async def model_ready(self, request: Request) -> Response:
        """Whether a model is ready."""
        return _json({"name": self._find(request)[1].name, "ready": True})

    async def report(self, request: Request) -> Response:
        """Prometheus metrics."""
        text = prometheus_client.generate_latest(self.metrics.registry)
        return Response(text, media_type=prometheus_client.CONTENT_TYPE_LATEST)

    async def description(self, request: Request) -> Response:
        """This description."""
        guarded = self.guarded if self.token else []
        return _json(openapi.describe(self.routes, self.catalog.names(), guarded))

    async def infer(self, request: Request) -> Reply:
        """Run a model, by the Open Inference Protocol."""
        return await self._run(request, Inference)

    async def predict(self, request: Request) -> Reply:
        """Run a model on JSON, a .npy file or an image."""
        return await self._run(request, Prediction)

    async def complete(self, request: Request) -> Reply:
        """Continue a text, by OpenAI's protocol."""
        return await self._write_text(request, is_chat=False)

    async def chat(self, request: Request) -> Reply:
        """Answer in a conversation, by OpenAI's protocol."""
        return await self._write_text(request, is_chat=True)

    async def text_models(self, request: Request) -> Response:
        """The text models, by OpenAI's protocol."""
        listed = [openai.model_document(e.name, e.created) for e in self.catalog.text_endpoints()]
        return _json({"object": "list", "data": listed})

    async def text_model(self, request: Request) -> Response:
        """One text model."""
        _, endpoint = self._find_text(request.path_params["name"])
        return _json(openai.model_document(endpoint.name, endpoint.created))

    def _find_text(self, name: str) -> tuple[str, TextEndpoint]:
        model, endpoint = self.catalog.find(name) or (name, None)
        if isinstance(endpoint, TextEndpoint):
            return model, endpoint
        if isinstance(endpoint, GraphEndpoint):
            raise Refusal(400, f"{name!r} is not a text model: {why_not_text(endpoint.point)}.")
        names = [endpoint.name for endpoint in self.catalog.text_endpoints()]
        raise Refusal(404, f"There is no text model {shown(name)}. These are: {names}.")

    def _unnamed_model(self, request: Request) -> str:
        """The model of a route that names none."""
        models = [served.origin.name for served in self.catalog.models]
        if "model_name" not in request.query_params and len(models) != 1:
            raise Refusal(400, f"Add ?model_name=NAME, with one of {self.catalog.names()}.")
        return request.query_params.get("model_name") or models[0]

    def _find(self, request: Request) -> tuple[str, Endpoint]:
        name = request.path_params.get("model") or self._unnamed_model(request)
        found = self.catalog.find(name)
        if found is None:
            raise Refusal(
                404, f"There is no model {shown(name)}. These are: {self.catalog.names()}."
            )
        if request.path_params.get("version", VERSION) != VERSION:
            raise Refusal(404, f"The only version of {name!r} is {VERSION}.")
        return found

    async def _handle(
        self,
        request: Request,
        found: tuple[str, Endpoint],
        answer: Callable[[asyncio.Timeout], Awaitable[Response | Events]],
    ) -> Reply:
        (model, endpoint), start = found, time.monotonic()

        def end(status: int) -> None:
            self.pending[model] -= 1
            self.metrics.requests.labels(endpoint.name, status).inc()
            self.metrics.seconds.labels(endpoint.name).observe(time.monotonic() - start)

        self.pending[model] += 1
        try:
            if self.pending[model] > self.limits.queue:
                raise Refusal(503, f"The queue of {self.limits.queue} is full. Try again later.")
            async with asyncio.timeout(self.limits.timeout) as timer:
                reply = await answer(timer)
        except Exception as error:
            reply = _error(request, error)
        if not isinstance(reply, Response):
            return Streamed(reply, self.limits.timeout, functools.partial(_error, request), end)
        end(reply.status_code)
        return reply

    async def _body(self, request: Request) -> bytes:
        encoding, limit = request.headers.get("content-encoding", ""), self.limits.body
        body = await bodies.read_body(request, limit)
        return await self._call(not encoding, bodies.decompressed, body, encoding, limit)

    async def _write_text(self, request: Request, is_chat: bool) -> Reply:
        try:
            async with asyncio.timeout(self.limits.timeout):
                body = await self._body(request)
                call = await self._call(len(body) < _SMALL, openai.Completion, body, is_chat)
        except (TextError, TimeoutError) as error:
            return _error(request, error)
        model, endpoint = self._find_text(call.model)

        async def answer(timer: asyncio.Timeout) -> Events:
            job = await self._call(False, call.job, endpoint.text)
            return call.events(job, self.streams[model].items(endpoint.writer, job.inputs))

        return await self._handle(request, (model, endpoint), answer)

    async def _run(self, request: Request, protocol: Protocol) -> Reply:
        found = self._find(request)
        answer = functools.partial(self._answer, request, protocol, *found)
        return await self._handle(request, found, answer)

    async def _answer(
        self,
        request: Request,
        protocol: Protocol,
        model: str,
        endpoint: Endpoint,
        timer: asyncio.Timeout,
    ) -> Response | Events:
        loop, headers, body = asyncio.get_running_loop(), request.headers, await self._body(request)
        is_quick = protocol is Inference and inference_protocol.json_length(headers, body) < _SMALL
        call: Call = await self._call(is_quick, protocol, endpoint, headers, body)
        seconds = min((timer.when() or math.inf) - loop.time(), call.timeout)
        timer.reschedule(loop.time() + seconds)
        deadline = time.monotonic() + seconds

        program = endpoint.find(call.arrays) or await asyncio.to_thread(
            endpoint.compile, call.arrays
        )
        call.check_outputs(program.outputs)
        program.check_memory(call.arrays)
        if program.is_generator:
            return self._events(call, program, self.streams[model])
        arrays = await self.schedulers[model].run(program, call.arrays, deadline)
        return await self._reply(call, program, arrays)

    async def _events(self, call: Call, program: ServedGraph, streams: Streams) -> Events:
        async with contextlib.aclosing(streams.items(program, call.arrays)) as items:
            async for arrays in items:
                reply = await self._reply(call, program, arrays)
                if reply.media_type != "application/json":
                    raise Refusal(
                        400, "A generator's items are sent as JSON. Ask for no binary data."
                    )
                yield bytes(reply.body).decode()

    async def _reply(self, call: Call, program: ServedGraph, arrays: Sequence[Array]) -> Response:
        limit = self.limits.body
        size = sum(a.itemsize * math.prod(max(n, 1) for n in a.shape) for a in arrays)
        if size > limit:
            raise Refusal(413, f"The outputs have {size} bytes; the limit is {limit}. Send less.")
        outputs = {port.name: array for port, array in zip(program.outputs, arrays, strict=True)}
        return await self._call(size < _SMALL, call.reply, outputs)

    async def _call(self, is_quick: bool, function: Callable[..., T], *arguments: Any) -> T:
        """Slow work goes to a thread, so that health checks are still answered."""
        if is_quick:
            return function(*arguments)
        return await asyncio.get_running_loop().run_in_executor(self.coders, function, *arguments)
