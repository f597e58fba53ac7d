"""Chat templates. They come from files, so they run in Jinja's sandbox, and not for long."""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from typing import Any, NoReturn

from jinja2 import TemplateError, nodes
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment, SecurityError

from hybridize._text.settings import TextError

_SECONDS = 2.0
_LARGEST = 1 << 20


class _Generation(Extension):
    """`{% generation %}` marks the assistant's words for training, and changes no text."""

    tags = {"generation"}

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


class _Sandbox(ImmutableSandboxedEnvironment):
    # One of these could outlast any deadline.
    intercepted_binops = frozenset(["*", "**"])

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        a, b = (len(x) if isinstance(x, Sized) else abs(x) for x in (left, right))
        if a * b > _LARGEST or (operator == "**" and b > 64):
            raise SecurityError(f"the result of {operator} would be too large")
        return super().call_binop(context, operator, left, right)

    def unsafe_undefined(self, obj: Any, attribute: str) -> NoReturn:
        raise SecurityError(f"the sandbox does not let it read {attribute!r}")


def _complain(message: str) -> NoReturn:
    raise TemplateError(message)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own would escape HTML, and sort the keys."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


@contextmanager
def _time_limit() -> Iterator[None]:
    end = time.thread_time() + _SECONDS

    def check(*_: object) -> Any:
        if time.thread_time() > end:
            raise SecurityError(f"it was still running after {_SECONDS:g} seconds")
        return check

    outer = sys.gettrace()
    sys.settrace(check)
    try:
        yield
    finally:
        sys.settrace(outer)


class ChatTemplate:
    """It means what it does in `transformers`. `variables` are the special tokens."""

    def __init__(self, source: str, variables: Mapping[str, str]) -> None:
        extensions = [_Generation, "jinja2.ext.loopcontrols"]
        sandbox = _Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=extensions)
        sandbox.filters["tojson"] = _to_json
        functions = {"raise_exception": _complain, "strftime_now": time.strftime}
        unused = {"tools": None, "documents": None}
        with _failing("is not valid"):
            self._template = sandbox.from_string(source, {**variables, **functions, **unused})

    def render(self, messages: Sequence[Mapping[str, str]]) -> str:
        with _failing("failed on these messages"), _time_limit():
            return self._template.render(messages=messages, add_generation_prompt=True)


@contextmanager
def _failing(how: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # a template may raise anything
        reason = str(error).rstrip(".") or type(error).__name__
        raise TextError(f"The model's chat template {how}: {reason}.", "messages") from None
