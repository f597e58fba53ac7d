"""Computing only the rows that are read, as when a classifier takes one token of the last layer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from hybridize._compiler.placement import POINTWISE
from hybridize._compiler.rewriting import Pass
from hybridize._compiler.simplify import made_by
from hybridize._ir import Dim, Graph, Node, Value, sizes
from hybridize._ops import dispatch, movement
from hybridize._ops.attention import Attention
from hybridize._ops.creation import Constant
from hybridize._ops.gathering import Take
from hybridize._ops.movement import Reshape, Slice, Transpose
from hybridize._ops.products import MatMul
from hybridize._ops.reductions import Reduce
from hybridize._ops.tensor import Tensor


class _Row(NamedTuple):
    """One index of an axis, which is the first or else the last."""

    axis: int
    is_first: bool

    def of(self, x: Tensor) -> Tensor:
        """The check that it exists comes later, so an empty axis stays empty."""
        size = x.type.shape[self.axis]
        count = sizes.smaller(size, 1)
        return movement.narrow(x, self.axis, 0 if self.is_first else size - count, count)


def _row_read(node: Node) -> _Row | None:
    op, shape = node.op, node.operands[0].shape if node.operands else ()
    picks: list[tuple[int, Dim, Dim]] = []  # axes, each with a start and a count
    if isinstance(op, Slice):
        picks = [*zip(range(len(shape)), op.starts, op.shape, strict=True)]
    elif isinstance(op, Take) and not node.operands[1].shape:
        index = made_by(node.operands[1], Constant)
        picks = [] if index is None else [(op.axis, int(index.value), 1)]
    for axis, start, count in picks:
        size = shape[axis]
        last = sizes.smaller(size, sizes.larger(size - 1, 0))  # as `x[-1:]` clamps it
        ends = (
            (0, 1),
            (0, sizes.smaller(size, 1)),
            (size - 1, 1),
            (last, sizes.larger(size - last, 0)),
        )
        if size != 1 and (start, count) in ends:
            return _Row(axis, start == 0)
    return None


def _same_axis(old: Value, new: Value, axis: int) -> int | None:
    """The axis of a reshape's operand that this axis of its result is."""
    wanted = sizes.product(new.shape[:axis]), new.shape[axis]
    found = (a for a, n in enumerate(old.shape) if (sizes.product(old.shape[:a]), n) == wanted)
    return next(found, None)


def _operand_axes(node: Node, axis: int) -> dict[int, int] | None:
    """For the operands of which one row makes a row of the result, the axis of those rows."""
    op, result, x = node.op, node.result, node.operands[0] if node.operands else node.result
    from_end = axis - result.type.rank
    if isinstance(op, Transpose):
        return {0: op.axes[axis]}
    if isinstance(op, Reshape):
        return None if (own := _same_axis(x, result, axis)) is None else {0: own}
    if isinstance(op, Reduce):
        return None if axis in op.axes else {0: axis}
    if isinstance(op, POINTWISE):
        return _broadcast_axes(node, range(len(node.operands)), from_end)
    if isinstance(op, MatMul) and from_end == -2:
        return _broadcast_axes(node, [0], from_end)
    if type(op) is Attention and from_end == -2 and not op.causal:
        return _broadcast_axes(node, [0, *range(4, len(node.operands))], from_end)
    return None


def _broadcast_axes(node: Node, positions: Sequence[int], from_end: int) -> dict[int, int] | None:
    axes = {}
    for position in positions:
        shape = node.operands[position].shape
        if len(shape) >= -from_end and shape[from_end] != 1:
            if shape[from_end] != node.result.shape[from_end]:
                return None  # only a run shows whether it broadcasts
            axes[position] = len(shape) + from_end
    return axes or None


class TrimToRows(Pass):
    def applies_to(self, graph: Graph) -> bool:
        # The row that every reader of a value wants, or None; and what each node wants of its operands.
        nodes = list(graph.walk())
        blocks = [graph, *(region for node in nodes for region in node.regions)]
        wanted: dict[Value, _Row | None] = {v: None for block in blocks for v in block.results}
        self._asked: dict[Node, dict[int, _Row]] = {}
        self._trimmed: dict[Value, _Row] = {}
        for node in reversed(nodes):
            asked = self._asked[node] = self._asks(node, wanted)
            for position, value in enumerate(node.operands):
                row = asked.get(position)
                wanted[value] = row if wanted.get(value, row) == row else None
        producers = (value.producer for value in self._trimmed)
        return any(node and isinstance(node.op, MatMul) for node in producers)

    def _asks(self, node: Node, wanted: dict[Value, _Row | None]) -> dict[int, _Row]:
        if (read := _row_read(node)) is not None:
            return {0: read}
        row = wanted.get(node.result) if len(node.results) == 1 else None
        if row is None or (axes := _operand_axes(node, row.axis)) is None:
            return {}
        self._trimmed[node.result] = row
        return {position: row._replace(axis=axis) for position, axis in axes.items()}

    def node(self, node: Node, operands: list[Tensor]) -> Sequence[Tensor]:
        asked, op = self._asked[node], node.op.substitute(self.sizes)
        if asked and node.result in self._trimmed:
            for position, row in asked.items():
                if node.operands[position] not in self._trimmed:
                    operands[position] = row.of(operands[position])
            if not isinstance(op, Reshape):
                return [dispatch.apply(op, *operands)]
            axis = self._trimmed[node.result].axis
            shape = (*op.shape[:axis], operands[0].type.shape[asked[0].axis], *op.shape[axis + 1 :])
            return [movement.reshape_unchecked(operands[0], shape)]
        if asked and node.operands[0] in self._trimmed:
            # The row is repeated along its axis, which costs nothing, and read as before.
            whole = sizes.substitute_shape(node.operands[0].shape, self.sizes)
            operands[0] = dispatch.apply(movement.BroadcastTo(whole), operands[0])
        return super().node(node, operands)
