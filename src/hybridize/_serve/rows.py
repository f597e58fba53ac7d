"""Proving that a graph treats the rows of a batch one by one.

Each value gets a kind, which says how it would differ between a batch and one request in it. What
no rule covers is `Mixed`, and a `Mixed` value may reach no output, check or branch.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from hybridize._errors import HybridizeError
from hybridize._formats.model import Routine
from hybridize._ir import Block, Dim, Graph, Node, Symbol, Value, sizes
from hybridize._ops import Tensor, checks, control, movement, reductions, scalar
from hybridize._ops.elementwise import Elementwise
from hybridize._ops.op import Composite, as_tuple
from hybridize._ops.replay import Replay
from hybridize._ops.trace import Trace
from hybridize._serve.axes import broadcasts, kept_axes


@dataclass(frozen=True)
class Shared:
    """It depends neither on the rows nor on their number."""


@dataclass(frozen=True)
class Rows:
    """`axis` runs over `(outer, row, inner)`, and each element depends on its own row alone."""

    axis: int
    outer: Dim = 1


@dataclass(frozen=True)
class Mixed:
    """It may depend on several rows.

    A `trend` of 1 says that it is no less for a batch than for any request in it, and -1 no
    greater. So a condition with a trend of -1 that holds for a batch holds for each request.
    """

    reason: str
    trend: int = 0


Kind = Shared | Rows | Mixed
_TRENDS = {"max": 1, "min": -1}
# Whether a boolean result rises or falls with each operand.
_SLOPES = {
    **dict.fromkeys(("less", "less_equal"), (-1, 1)),
    **dict.fromkeys(("greater", "greater_equal"), (1, -1)),
    **dict.fromkeys(("bitwise_and", "bitwise_or"), (1, 1)),
    "bitwise_invert": (-1,),
}


class Batching(NamedTuple):
    """Which inputs are joined along axis 0, and the axis on which each output is split, if any."""

    joined: tuple[bool, ...]
    split: tuple[int | None, ...]


class _Unproved(Exception):
    pass


class _Decomposing(Replay):
    def node(self, node: Node, operands: list[Tensor]) -> Sequence[Tensor]:
        if isinstance(node.op, Composite):
            return as_tuple(node.op.substitute(self.sizes).decompose(*operands))
        return super().node(node, operands)


def prove(routine: Routine) -> Batching | str:
    """How requests can be joined, or why they cannot."""
    if routine.is_generator:
        return "it is a generator"
    if routine.writes:
        return "it draws random numbers or changes its own state"
    leading = [type.shape[0] if type.shape else 1 for type in routine.input_types]
    joined = tuple(isinstance(dim, Symbol) for dim in leading)
    if not any(joined):
        return "no input has a free first size"
    batch = Symbol("batch")
    batch.bounds = (1, math.inf)
    try:
        graph = _primitive(routine.graph, {d: batch for d in leading if isinstance(d, Symbol)})
    except HybridizeError:
        return "its inputs cannot have one batch size"
    given: list[Kind] = [Rows(0) if is_joined else Shared() for is_joined in joined]
    try:
        kinds = _Proof(batch).block(graph, given + [Shared()] * len(routine.state))
    except _Unproved as unproved:
        return str(unproved)
    for kind in kinds:
        if isinstance(kind, Mixed):
            return kind.reason
        if isinstance(kind, Rows) and kind.outer != 1:
            return "an output interleaves the rows"
    return Batching(joined, tuple(k.axis if isinstance(k, Rows) else None for k in kinds))


def _primitive(graph: Graph, known: dict[Symbol, Dim]) -> Graph:
    trace = Trace()
    with trace.active():
        arguments = [trace.parameter(p.type.substitute(known), p.name) for p in graph.parameters]
        return trace.finish(_Decomposing().call(graph, arguments))


class _Proof:
    def __init__(self, batch: Symbol) -> None:
        self.batch = batch
        self.kinds: dict[Value, Kind] = {}

    def counts_rows(self, *dims: Dim) -> bool:
        return self.batch in sizes.symbols_in(dims)

    def per_row(self, dim: Dim) -> Dim | None:
        """`dim / batch`, if the size is in proportion to the batch."""
        quotient = sizes.exact_quotient(dim, self.batch)
        return None if quotient is None or self.counts_rows(quotient) else quotient

    def batch_axes(self, value: Value) -> list[int]:
        return [axis for axis, dim in enumerate(value.shape) if self.counts_rows(dim)]

    def bind(self, value: Value, kind: Kind, origin: object) -> None:
        """A kind is believed only where the value's shape bears it out."""
        axes = self.batch_axes(value)
        if isinstance(kind, Rows):
            fits = axes == [kind.axis] and self.per_row(value.shape[kind.axis]) is not None
        else:
            fits = isinstance(kind, Mixed) or not axes
        kind = self.kinds[value] = kind if fits else Mixed(f"{origin} may mix the rows")
        if isinstance(kind, Mixed) and value.defines:
            raise _Unproved(f"a size in {origin} depends on the batch")

    def block(self, block: Block, given: Sequence[Kind] = ()) -> list[Kind]:
        for parameter, kind in zip(block.parameters, given, strict=True):
            self.bind(parameter, kind, f"the shape of {parameter.name or 'a loop variable'}")
        for node in block.nodes:
            kinds = self.node(node, [self.kinds[value] for value in node.operands])
            for value, kind in zip(node.results, kinds, strict=True):
                self.bind(value, kind, node.source)
        return [self.kinds[value] for value in block.results]

    def node(self, node: Node, kinds: list[Kind]) -> list[Kind]:
        if isinstance(node.op, control.If | control.While):
            return self.control(node, kinds)
        if node.op.has_effect:
            if not self.is_fair_check(node, kinds):
                raise _Unproved(f"{node.source} checks or shows the batch as a whole")
            return []
        if isinstance(node.op, scalar.AsSize) and kinds != [Shared()]:
            raise _Unproved(f"a size in {node.source} depends on the batch")
        return [self.plain(node, kinds)] * len(node.results)

    def is_fair_check(self, node: Node, kinds: list[Kind]) -> bool:
        """Whether a batch passes only if each request would. One that fails is taken apart."""
        if isinstance(node.op, checks.CheckSize):
            return not self.counts_rows(node.op.size) or self.per_row(node.op.size) is not None
        if not isinstance(node.op, checks.Check):
            return False
        return kinds[0] == Shared() or (isinstance(kinds[0], Mixed) and kinds[0].trend == -1)

    def control(self, node: Node, kinds: list[Kind]) -> list[Kind]:
        if isinstance(node.op, control.If):
            if kinds[0] != Shared():
                raise _Unproved(f"{node.source} branches on the batch")
            pairs = zip(*map(self.block, node.regions), strict=True)
            return [a if a == b else Mixed(f"{node.source} may mix the rows") for a, b in pairs]
        limit, go_on, *state = kinds
        again, *after = self.block(node.regions[0], [Shared(), *state])
        if any(kind != Shared() for kind in (limit, go_on, again)):
            raise _Unproved(f"the trips of {node.source} depend on the batch")
        if after != state:
            raise _Unproved(f"{node.source} may mix the rows")
        return [Shared(), *state]

    def plain(self, node: Node, kinds: list[Kind]) -> Kind:
        op = node.op
        mixed = [kind for kind in kinds if isinstance(kind, Mixed)]
        if mixed:
            return Mixed(mixed[0].reason, _trend(node, kinds))
        is_shaping = isinstance(op, movement.Reshape | movement.BroadcastTo | movement.Slice)
        if self.counts_rows(*(op.starts + op.steps if isinstance(op, movement.Slice) else ())) or (
            not is_shaping and self.counts_rows(*op.sizes())
        ):
            return Mixed(f"{node.source} uses the size of the batch")
        if all(kind == Shared() for kind in kinds):
            spread = self.batch_axes(node.result) if isinstance(op, movement.BroadcastTo) else []
            return Rows(spread[0]) if spread else Shared()
        first = kinds[0]
        if isinstance(op, reductions.Reduce) and isinstance(first, Rows) and first.axis in op.axes:
            trend = 0 if node.result.dtype.kind == "f" else _TRENDS.get(op.kind, 0)
            return Mixed(f"{node.source} reduces over the batch", trend)
        if isinstance(op, movement.Reshape) and isinstance(first, Rows):
            found = self.reshaped(node.operands[0], first, node.result)
        else:
            found = _carried(node, kinds)
        return found or Mixed(f"{node.source} may mix the rows")

    def reshaped(self, operand: Value, rows: Rows, result: Value) -> Rows | None:
        """In row-major order, what lies before the row index and what lies after stay the same.

        The two multiply to a fixed size, so it is enough to place either.
        """
        axes = self.batch_axes(result)
        each = self.per_row(result.shape[axes[0]]) if len(axes) == 1 else None
        if each is None:
            return None
        before = sizes.product(operand.shape[: rows.axis]) * rows.outer
        after = _divided(sizes.product(operand.shape[rows.axis :]), rows.outer * self.batch)
        outer = _divided(before, sizes.product(result.shape[: axes[0]]))
        if outer is None:
            outer = _divided(each, _divided(after, sizes.product(result.shape[axes[0] + 1 :])))
        return None if outer is None or _divided(each, outer) is None else Rows(axes[0], outer)


def _divided(a: Dim | None, b: Dim | None) -> Dim | None:
    return None if a is None or b is None else sizes.exact_quotient(a, b)


def _carried(node: Node, kinds: list[Kind]) -> Rows | None:
    """The rows of the result, if every operand brings its own to one axis, untouched."""
    maps, found = kept_axes(node), set()
    for value, kind, kept in zip(node.operands, kinds, maps, strict=True):
        if isinstance(kind, Rows):
            axis = kept.get(kind.axis)
            if axis is None or node.result.shape[axis] != value.shape[kind.axis]:
                return None
            found.add(Rows(axis, kind.outer))
    if len(found) != 1:
        return None
    (rows,) = found
    for value, kind, kept in zip(node.operands, kinds, maps, strict=True):
        along = [value.shape[old] for old, new in kept.items() if new == rows.axis]
        if kind == Shared() and along and not (broadcasts(node) and along == [1]):
            return None
    return rows


def _trend(node: Node, kinds: list[Kind]) -> int:
    slopes: tuple[int, ...] | None = None
    if isinstance(node.op, movement.Reshape):
        slopes = (1,)
    elif isinstance(node.op, Elementwise) and node.result.dtype.kind == "b":
        slopes = _SLOPES.get(node.op.function)
    if slopes is None:
        return 0
    moving = [(s, kind) for s, kind in zip(slopes, kinds, strict=True) if kind != Shared()]
    trends = {slope * kind.trend if isinstance(kind, Mixed) else 0 for slope, kind in moving}
    return trends.pop() if len(trends) == 1 else 0
