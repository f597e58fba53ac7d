"""Choosing the weights that can be stored narrow, and giving a graph their narrow forms."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from hybridize._ir import Block, Graph, Node, Value, dtypes
from hybridize._ops import dispatch, movement, narrow, quantizing
from hybridize._ops.convolution import Conv2d
from hybridize._ops.elementwise import Cast, Elementwise
from hybridize._ops.gathering import Take
from hybridize._ops.op import Array
from hybridize._ops.products import MatMul
from hybridize._ops.replay import Replay
from hybridize._ops.trace import Trace

_FEWEST_ELEMENTS = 1 << 14
_MOST_PADDING = 1.5


class Use(NamedTuple):
    kind: str  # "product", "table" or "other"
    flipped: bool = False  # whether the weight is `(inputs, outputs)`


class Narrowing(NamedTuple):
    """What becomes of one weight."""

    format: str
    flipped: bool

    def stored(self, weight: Array) -> Array:
        return quantizing.quantize(weight.T if self.flipped else weight, self.format)


def cuts_panels(op: movement.Slice, shape: Any, axis: int) -> bool:
    """Whether a slice of a matrix takes a run of outputs that begins with a whole tile."""
    start, across = op.starts[axis], 1 - axis
    is_run = not op.sizes() and op.steps == (1, 1) and op.shape[across] == shape[across]
    return is_run and op.shape[axis] != 0 and start % narrow.WIDEST_TILE == 0


def _uses(value: Value, users: Mapping[Value, list[Node | Block]], flipped: bool) -> Iterator[Use]:
    for user in users[value]:
        if isinstance(user, Block):
            yield Use("other")
            continue
        op, is_matrix = user.op, value.type.rank == 2
        is_second = user.operands[-1] is value and user.operands[0] is not value
        copies = isinstance(op, Elementwise) and op.function in ("identity", "stop_gradient")
        if copies or (isinstance(op, Cast | movement.Reshape) and user.result.type == value.type):
            yield from _uses(user.result, users, flipped)
        elif is_matrix and op == movement.Transpose((1, 0)):
            yield from _uses(user.result, users, not flipped)
        elif is_matrix and isinstance(op, movement.Slice):
            for use in _uses(user.result, users, flipped):
                fits = cuts_panels(op, value.shape, int(use.flipped != flipped))
                yield use if fits else Use("other")
        elif is_matrix and isinstance(op, MatMul) and is_second:
            yield Use("product", not flipped)
        elif is_matrix and op == Take(0):
            yield Use("table", flipped)
        elif isinstance(op, Conv2d) and is_second and op.groups == 1:
            yield Use("product")
        else:
            yield Use("other")


def uses_of(graph: Graph, positions: Iterable[int]) -> dict[int, set[Use]]:
    """How these parameters are read."""
    users = graph.users()
    return {at: set(_uses(graph.parameters[at], users, False)) for at in positions}


def choose(value: Any, uses: set[Use], format: str) -> Narrowing | None:
    """None unless the weight is large, and every reader can take it narrow in the same layout."""
    is_fixed = all(isinstance(size, int) for size in value.shape)
    if value.dtype != dtypes.float32 or not is_fixed or math.prod(value.shape) < _FEWEST_ELEMENTS:
        return None
    if len({use.flipped for use in uses}) != 1 or Use("other") in uses:
        return None
    flipped = next(iter(uses)).flipped
    # A table's errors add up over no sum, and a tied one also gives the logits.
    format = "int8" if format == "int4" and any(use.kind == "table" for use in uses) else format
    outputs, inputs = value.shape[1::-1] if flipped else value.shape[:2]
    padded = outputs + -outputs % narrow.WIDEST_TILE
    padded *= inputs + (-inputs % narrow.BLOCK if narrow.BITS[format] < 16 else 0)
    return Narrowing(format, flipped) if padded <= _MOST_PADDING * outputs * inputs else None


def chosen_weights(graph: Graph, weights: Sequence[int], format: str) -> dict[int, Narrowing]:
    uses = uses_of(graph, weights)
    choices = {at: choose(graph.parameters[at].type, uses[at], format) for at in weights}
    return {at: choice for at, choice in choices.items() if choice is not None}


def with_narrow_weights(graph: Graph, chosen: Mapping[int, Narrowing]) -> Graph:
    """The graph with the stored form of each chosen parameter in its place."""
    trace = Trace()
    with trace.active():
        arguments = []
        for position, value in enumerate(graph.parameters):
            if position not in chosen:
                arguments.append(trace.parameter(value.type, value.name))
                continue
            format, flipped = chosen[position]
            shape: Any = value.shape[::-1] if flipped else value.shape
            stored = trace.parameter(narrow.stored_type(format, shape), value.name)
            weight = dispatch.apply(narrow.Dequantize(format, shape), stored)
            arguments.append(movement.transpose(weight, (1, 0)) if flipped else weight)
        return trace.finish(Replay().block(graph, arguments))
