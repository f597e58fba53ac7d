"""The axes along which an op works position by position."""

from __future__ import annotations

from collections.abc import Container

from hybridize._ir import Node, Value
from hybridize._ops.convolution import Conv2d
from hybridize._ops.elementwise import Cast, Elementwise, Where
from hybridize._ops.gathering import Scatter, Take
from hybridize._ops.movement import BroadcastTo, Concat, Slice, Transpose, UpdateSlice
from hybridize._ops.pooling import Pool2d
from hybridize._ops.products import MatMul
from hybridize._ops.reductions import ArgSort, Cumulative, Reduce


def kept_axes(node: Node) -> list[dict[int, int]]:
    """For each operand, the axes whose position i feeds only position i of an axis of the result.

    That holds where the two axes have one size. An op that is not listed keeps no axis.
    """
    op, operands = node.op, node.operands
    rank = node.results[0].type.rank

    def aligned(value: Value, without: Container[int] = ()) -> dict[int, int]:
        own = value.type.rank
        return {axis: axis + rank - own for axis in range(own) if axis not in without}

    match op:
        case Elementwise() | Where() | Cast() | BroadcastTo():
            return [aligned(value) for value in operands]
        case MatMul():
            a, b = operands
            return [aligned(a, [a.type.rank - 1]), aligned(b, [b.type.rank - 2])]
        case Transpose():
            return [{old: new for new, old in enumerate(op.axes)}]
        case Reduce():
            return [aligned(operands[0], op.axes)]
        case Cumulative() | Concat():
            return [aligned(value, [op.axis]) for value in operands]
        case ArgSort():
            return [aligned(operands[0], [rank - 1])]
        case Conv2d():
            return [{0: 0}, {}]
        case Pool2d():
            return [{0: 0, 1: 1}]
        case Slice() | UpdateSlice():
            windows = enumerate(zip(op.starts, op.steps, strict=True))
            moved = [axis for axis, window in windows if window != (0, 1)]
            return [aligned(value, moved) for value in operands]
        case Take():
            x, indices = operands
            positions = {axis: op.axis + axis for axis in range(indices.type.rank)}
            return [_around(x, op.axis, 1, rank), positions]
        case Scatter():
            x, indices, updates = operands
            return [aligned(x, [op.axis]), {}, _around(updates, op.axis, indices.type.rank, rank)]
    return [{} for _ in operands]


def broadcasts(node: Node) -> bool:
    """Whether an operand of size 1 reaches every position of a kept axis, and not just the first."""
    return isinstance(node.op, Elementwise | Where | MatMul)


def _around(value: Value, start: int, count: int, rank: int) -> dict[int, int]:
    """The axes before and after `count` that are replaced, in a result of `rank` axes."""
    own = value.type.rank
    return {a: a for a in range(start)} | {a: a + rank - own for a in range(start + count, own)}
