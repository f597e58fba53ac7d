"""Checks on data for graphs from files.

The compiler checks every size, but `Take`, `Scatter` and integer division rely on a `Check` node
before them, which an edited file may lack.
"""

from __future__ import annotations

from collections.abc import Sequence

from hybridize._errors import DivisionError, IndexingError
from hybridize._ir import Graph, Node, Size, Value
from hybridize._ops import Tensor, checks, creation, gathering, reductions
from hybridize._ops.elementwise import Elementwise
from hybridize._ops.replay import Replay, rebuild

_DIVISIONS = (Elementwise("floor_divide"), Elementwise("remainder"))


def with_guards(graph: Graph) -> Graph:
    return rebuild(graph, _Guarding()) if any(map(_needs_guard, graph.walk())) else graph


def _constant(value: Value) -> creation.Constant | None:
    op = value.producer.op if value.producer else None
    return op if isinstance(op, creation.Constant) else None


def _needs_guard(node: Node) -> bool:
    if isinstance(node.op, gathering.Take | gathering.Scatter):
        return True
    if node.op not in _DIVISIONS or node.result.dtype.kind == "f":
        return False
    divisor = _constant(node.operands[1])
    return divisor is None or not divisor.value.all()


class _Guarding(Replay):
    def node(self, node: Node, operands: list[Tensor]) -> Sequence[Tensor]:
        if isinstance(node.op, gathering.Take | gathering.Scatter):
            _check_indices(operands[0], operands[1], node.op.axis, _constant(node.operands[1]))
        elif _needs_guard(node):
            message = "An integer was divided by zero."
            checks.check(reductions.all(operands[1] != 0), DivisionError, message)
        return super().node(node, operands)


def _check_indices(x: Tensor, indices: Tensor, axis: int, known: creation.Constant | None) -> None:
    size = x.type.shape[axis]
    if known and not isinstance(size, Size) and ((known.value >= 0) & (known.value < size)).all():
        return
    length = creation.size_value(size)
    inside = (indices >= 0) & (indices < length)
    message = "An index is out of range for an axis of size {}."
    checks.check(reductions.all(inside) if inside.ndim else inside, IndexingError, message, length)
