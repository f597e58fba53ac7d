"""The table of operators that have a converter.

A converter takes a node's inputs by position (None where one is left out) and its attributes by
keyword. Its keywords are all the attributes that it implements, so any other is refused.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, TypeVar

from onnx import GraphProto

from hybridize._ops import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])


class Site(NamedTuple):
    """What a converter with the keyword `site` learns of its node."""

    version: int
    wanted: list[bool]  # for each output, whether it has a name
    training: bool
    statistics: Collection[Tensor]  # the weights that training updates in place
    run: Callable[[GraphProto, Sequence[Any]], list[Any]]

    def wants(self, output: int) -> bool:
        return output < len(self.wanted) and self.wanted[output]


class Converter(NamedTuple):
    function: Callable[..., Any]
    keywords: frozenset[str]
    operation: str


CONVERTERS: dict[str, Converter] = {}


def operation_name(op_type: str) -> str:
    """The name that reports give an operator unless it has one of ours."""
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", op_type).lower()


def converts(
    *op_types: str, name: str | None = None, forwards_to: Callable[..., Any] | None = None
) -> Callable[[Function], Function]:
    """Register a converter. In `name`, `{spatial}` is the number of the input's spatial axes.

    `forwards_to` is the function that gets the converter's `**attributes`.
    """

    def register(function: Function) -> Function:
        signatures = [inspect.signature(f) for f in (function, forwards_to) if f is not None]
        parameters = [p for signature in signatures for p in signature.parameters.values()]
        keywords = frozenset(p.name for p in parameters if p.kind is p.KEYWORD_ONLY)
        for op_type in op_types:
            CONVERTERS[op_type] = Converter(function, keywords, name or operation_name(op_type))
        return function

    return register


def converts_runtime(
    op_type: str, name: str, forwards_to: Callable[..., Any] | None = None
) -> Callable[[Function], Function]:
    """Register a converter for an operator in ONNX Runtime's own domain."""
    return converts(f"com.microsoft.{op_type}", name=name, forwards_to=forwards_to)


def padded_inputs(inputs: Sequence[Any], count: int) -> list[Any]:
    """The inputs, with None for the last ones where they are left out."""
    return [*inputs, *[None] * (count - len(inputs))]
