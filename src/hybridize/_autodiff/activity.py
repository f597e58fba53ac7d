"""Which values of a graph have a derivative by some given values."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from hybridize._ir import Node, Value
from hybridize._ops import control
from hybridize._ops.elementwise import Elementwise
from hybridize._ops.elementwise_table import TABLE
from hybridize._ops.op import Composite
from hybridize._ops.tensor import Tensor


@dataclass(frozen=True)
class Reattach(Composite):
    """`(new, leaf) -> new`: a leaf after an update in place. Its gradient is still the leaf's."""

    name = "reattach"

    def decompose(self, new: Tensor, leaf: Tensor) -> Tensor:
        return new._snapshot()

    def gradient(
        self, position: int, grad: Tensor, result: Tensor, *operands: Tensor
    ) -> Tensor | None:
        return grad if position == 1 else None


def smooth_operands(node: Node) -> list[bool]:
    """For each operand, whether the results may have a derivative by it."""
    if isinstance(node.op, Elementwise):
        return [rule is not None for rule in TABLE[node.op.function].derivatives]
    return [False, True] if isinstance(node.op, Reattach) else [True] * len(node.operands)


def spread(active: set[Value], nodes: Iterable[Node]) -> None:
    """Add to `active` the floats that these nodes compute smoothly from its members."""
    for node in nodes:
        if isinstance(node.op, control.While):
            _spread_around_loop(active, node)
        elif isinstance(node.op, control.If):
            for arm in node.regions:
                spread(active, arm.nodes)
                pairs = zip(arm.results, node.results, strict=True)
                active.update([outer for inner, outer in pairs if inner in active])
        elif not active.isdisjoint(node.operands):
            pairs_ = zip(node.operands, smooth_operands(node), strict=True)
            if any(smooth and operand in active for operand, smooth in pairs_):
                active.update(value for value in node.results if value.dtype.kind == "f")


def _spread_around_loop(active: set[Value], node: Node) -> None:
    body = node.regions[0]
    state = list(zip(node.operands[2:], body.parameters[1:], body.results[1:], strict=True))
    active.update([current for first, current, _ in state if first in active])
    while True:
        spread(active, body.nodes)
        new = [current for _, current, after in state if after in active and current not in active]
        if not new:
            break
        active.update(new)
    pairs = zip(body.parameters, node.results, strict=True)
    active.update([last for current, last in pairs if current in active])
