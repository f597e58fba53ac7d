"""OpenAI's requests for completions and chat completions, and the replies to them."""

from __future__ import annotations

import contextlib
import json
import secrets
import time
from collections.abc import AsyncGenerator, Sequence
from typing import Any

from starlette.responses import Response

from hybridize._ops.op import Array
from hybridize._serve import tensors
from hybridize._serve.limits import Refusal, shown
from hybridize._serve.streams import Events
from hybridize._text.model import Job, TextModel
from hybridize._text.settings import Settings, TextError

_USUAL_COUNT = 16  # OpenAI's default for completions
_COMMON = (
    "model",
    "max_tokens",
    "temperature",
    "top_p",
    "seed",
    "stop",
    "stream",
    "stream_options",
)
_OWN = {False: ("prompt",), True: ("messages", "max_completion_tokens")}
# These say something about the caller, and nothing about the text.
_IGNORED = ("user", "metadata", "store", "service_tier", "safety_identifier", "prompt_cache_key")
# What is not offered is taken only with the value that asks for nothing.
_NEUTRAL: dict[str, Any] = {
    "n": 1,
    "best_of": 1,
    "echo": False,
    "frequency_penalty": 0,
    "presence_penalty": 0,
    "logit_bias": {},
    "logprobs": False,
    "top_logprobs": 0,
    "suffix": "",
    "tools": [],
    "tool_choice": "none",
    "response_format": {"type": "text"},
}
_ROLES = {"developer": "system"} | {r: r for r in ("system", "user", "assistant", "tool")}
_CODES = {401: "invalid_api_key", 404: "model_not_found"}


def error_document(status: int, message: str, cause: BaseException | None) -> dict[str, Any]:
    kind = "invalid_request_error" if status < 500 else "server_error"
    subject, code = None, _CODES.get(status) if isinstance(cause, Refusal) else None
    if isinstance(cause, TextError):
        subject, code = cause.subject, "context_length_exceeded" if cause.is_too_long else None
    return {"error": {"message": message, "type": kind, "param": subject, "code": code}}


def model_document(name: str, created: int) -> dict[str, Any]:
    return {"id": name, "object": "model", "created": created, "owned_by": "hybridize"}


def _typed(value: Any, kind: type, name: str, wanted: str) -> Any:
    if type(value) is not kind:
        raise TextError(f"{name} must be {wanted}, not {shown(value)}.", name)
    return value


def _message(message: Any, place: str) -> dict[str, str]:
    role = _typed(message, dict, place, "an object").get("role")
    if not isinstance(role, str) or role not in _ROLES:
        raise TextError(f"{place}.role must be one of {', '.join(_ROLES)}.", f"{place}.role")
    content = message.get("content")
    if isinstance(content, list):
        parts = (part.get("text") if isinstance(part, dict) else None for part in content)
        content = "".join(_typed(part, str, f"{place}.content", "text") for part in parts)
    return {"role": _ROLES[role], "content": _typed(content, str, f"{place}.content", "text")}


def _prompt(prompt: Any) -> str | list[int]:
    if isinstance(prompt, list) and len(prompt) == 1 and isinstance(prompt[0], str | list):
        prompt = prompt[0]
    if isinstance(prompt, list) and all(type(token) is int for token in prompt):
        return prompt
    return str(_typed(prompt, str, "prompt", "one string, or one list of token ids"))


class Completion:
    """One request. A setting that is null counts as left out."""

    def __init__(self, body: bytes, is_chat: bool) -> None:
        document = _typed(tensors.parse_json(body), dict, "The body", "a JSON object")
        given = self._given = {name: value for name, value in document.items() if value is not None}
        self.is_chat = is_chat
        self._require_known()
        self.model: str = _typed(given.get("model"), str, "model", "a model's name")
        self._is_streamed = _typed(given.get("stream", False), bool, "stream", "true or false")
        options = _typed(given.get("stream_options", {}), dict, "stream_options", "an object")
        self._streams_usage = bool(options.get("include_usage"))
        stop = given.get("stop", [])
        self._settings = Settings(
            given.get("max_completion_tokens", given.get("max_tokens")),
            given.get("temperature"),
            given.get("top_p"),
            given.get("seed"),
            tuple(stop) if isinstance(stop, list) else (stop,),
        )
        self._id = ("chatcmpl-" if is_chat else "cmpl-") + secrets.token_hex(12)
        self._created = int(time.time())

    def _require_known(self) -> None:
        known = (*_OWN[self.is_chat], *_COMMON)
        for name, value in self._given.items():
            if name in _NEUTRAL and value != _NEUTRAL[name]:
                raise TextError(f"{name} can only be {json.dumps(_NEUTRAL[name])} here.", name)
            if name not in (*known, *_IGNORED, *_NEUTRAL):
                raise TextError(
                    f"There is no setting {shown(name)}. These are: {', '.join(known)}.", name[:60]
                )

    def job(self, model: TextModel) -> Job:
        if not self.is_chat:
            return model.complete(_prompt(self._given.get("prompt")), self._settings, _USUAL_COUNT)
        messages = self._given.get("messages") or None
        listed = enumerate(_typed(messages, list, "messages", "a list of one or more messages"))
        return model.chat([_message(m, f"messages[{i}]") for i, m in listed], self._settings)

    async def events(self, job: Job, items: AsyncGenerator[Sequence[Array], None]) -> Events:
        writing, pieces = job.writing, list[str]()
        async with contextlib.aclosing(items):
            while writing.finish_reason is None:
                item = await anext(items, None)
                piece = writing.end() if item is None else writing.add(item[0].item())
                if self._is_streamed and (piece or not pieces):
                    yield self._document([self._choice(piece, None, is_first=not pieces)])
                pieces.append(piece)
        usage = {"prompt_tokens": job.prompt_tokens, "completion_tokens": writing.count}
        usage["total_tokens"] = job.prompt_tokens + writing.count
        if not self._is_streamed:
            choice = self._choice("".join(pieces), writing.finish_reason, is_first=True)
            yield Response(self._document([choice], usage=usage), media_type="application/json")
            return
        yield self._document([self._choice("", writing.finish_reason, is_first=False)])
        if self._streams_usage:
            yield self._document([], usage=usage)
        yield "[DONE]"

    def _choice(self, text: str, finish_reason: str | None, is_first: bool) -> dict[str, Any]:
        choice = {"index": 0, "logprobs": None, "finish_reason": finish_reason}
        if not self.is_chat:
            return choice | {"text": text}
        message = {"role": "assistant", "content": text} if is_first else {"content": text}
        return choice | {"delta" if self._is_streamed else "message": message}

    def _document(self, choices: list[Any], **more: Any) -> str:
        chat = "chat.completion.chunk" if self._is_streamed else "chat.completion"
        kind = chat if self.is_chat else "text_completion"
        head = {"id": self._id, "object": kind, "created": self._created, "model": self.model}
        return json.dumps(head | {"choices": choices} | more)
