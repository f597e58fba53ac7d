"""Running a generator for a request, and sending its items as server-sent events."""

from __future__ import annotations

import asyncio
import contextlib
import math
import threading
import time
from collections.abc import AsyncGenerator, Callable, Sequence
from typing import Any

import numpy as np
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from hybridize._host import deadlines
from hybridize._ops import yielding
from hybridize._ops.op import Array
from hybridize._ops.yielding import Yield
from hybridize._serve.limits import Limits
from hybridize._serve.served_graph import ServedGraph

_MOST_RUNNING = 4  # for each model
_MOST_AHEAD = 8  # items that a graph may make before its client has taken them
_CLOSING_SECONDS = 0.2  # for a graph to come to its next yield, and end as a closed generator does
_CLIENT_LEFT = 499
_EVENT_HEADERS = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-cache")]

# The data of each event. Or else one whole reply.
Events = AsyncGenerator[str | Response, None]


class _Run:
    """The listener of a graph that runs in a thread of its own."""

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self.outcomes: asyncio.Queue[Sequence[Array] | Exception | None] = asyncio.Queue()
        self.room = threading.Semaphore(_MOST_AHEAD)
        self.deadline = math.inf
        self._position = self._given = 0

    def work(self, program: ServedGraph, arrays: Sequence[Array], done: Callable[[], None]) -> None:
        yielding.this_thread.listener, failure = self, None
        try:
            with deadlines.following(lambda: self.deadline):
                program.run(arrays, math.inf)
        except Exception as error:
            failure = error
        with contextlib.suppress(RuntimeError):  # the server has stopped
            self.loop.call_soon_threadsafe(done)
            self.loop.call_soon_threadsafe(self.outcomes.put_nowait, failure)

    def pause(self, op: Yield, operands: Sequence[Array]) -> tuple[Array, ...]:
        count = len(operands) - op.draws
        self._position += 1
        if self._position > self._given and self.deadline == math.inf:
            self._given += 1
            item = list(map(np.asarray, operands[:count]))
            self.loop.call_soon_threadsafe(self.outcomes.put_nowait, item)
            self.room.acquire()
        return (np.array(self.deadline < math.inf), *operands[count:])

    def rewind(self) -> None:
        self._position = 0

    def close(self) -> None:
        self.deadline = time.monotonic() + _CLOSING_SECONDS
        self.room.release()


class Streams:
    """The generators that one model is running."""

    def __init__(self, limits: Limits, count_item: Callable[[], None]) -> None:
        self._timeout, self._count_item = limits.timeout, count_item
        self._places = asyncio.Semaphore(_MOST_RUNNING)

    async def items(
        self, program: ServedGraph, arrays: Sequence[Array]
    ) -> AsyncGenerator[Sequence[Array], None]:
        """Each item has a deadline of its own. Closing this stops the graph."""
        run = _Run()
        await asyncio.wait_for(self._places.acquire(), self._timeout)
        arguments = (program, arrays, self._places.release)
        threading.Thread(target=run.work, args=arguments, daemon=True).start()
        try:
            while True:
                async with asyncio.timeout(self._timeout):
                    outcome = await run.outcomes.get()
                if outcome is None:
                    return
                if isinstance(outcome, Exception):
                    raise outcome
                run.room.release()
                self._count_item()
                yield outcome
        finally:
            run.close()


class Streamed:
    """A reply that is made while its client stays. `failure` gives the reply for an error."""

    def __init__(
        self,
        events: Events,
        timeout: float,
        failure: Callable[[Exception], Response],
        on_end: Callable[[int], None],
    ) -> None:
        self._events, self._timeout, self._failure, self._on_end = events, timeout, failure, on_end
        self._status, self._has_begun = _CLIENT_LEFT, False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # The body has been read, so all that can still be received is that the client has left.
        work = (self._reply(scope, receive, send), receive())
        tasks: list[asyncio.Future[Any]] = [*map(asyncio.ensure_future, work)]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            self._on_end(self._status)
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _reply(self, scope: Scope, receive: Receive, send: Send) -> None:
        whole = None
        try:
            async with contextlib.aclosing(self._events) as events:
                async for event in events:
                    if isinstance(event, Response):
                        whole = event
                    else:
                        await self._send(send, f"data: {event}\n\n")
        except Exception as error:
            whole = self._failure(error)
        self._status = 200 if whole is None else whole.status_code
        if whole is None:
            await self._send(send, "", is_last=True)
        elif self._has_begun:
            await self._send(send, f"data: {bytes(whole.body).decode()}\n\n", is_last=True)
        else:
            await whole(scope, receive, send)

    async def _send(self, send: Send, text: str, is_last: bool = False) -> None:
        async with asyncio.timeout(self._timeout):
            if not self._has_begun:
                self._has_begun = True
                await send(
                    {"type": "http.response.start", "status": 200, "headers": _EVENT_HEADERS}
                )
            body = text.encode()
            await send({"type": "http.response.body", "body": body, "more_body": not is_last})
