"""Laying out a cache that a loop grows with its growing axis first, where it is appended in place.

Users see the cache through a transpose, which is a view for every kernel that reads it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from hybridize._compiler.rewriting import Pass
from hybridize._compiler.sinking import beneath_transpose
from hybridize._ir import Block, Graph, Node, Value
from hybridize._ops import dispatch, movement
from hybridize._ops.control import If, While
from hybridize._ops.movement import Concat, Reshape, Slice
from hybridize._ops.tensor import Tensor


def _links(node: Node) -> Iterator[Sequence[Value]]:
    """Values that are one buffer at different times."""
    if isinstance(node.op, While):
        (body,) = node.regions
        parts = (node.operands[2:], body.parameters[1:], body.results[1:], node.results[1:])
        yield from zip(*parts, strict=True)
    elif isinstance(node.op, If):
        yield from zip(node.results, *(arm.results for arm in node.regions), strict=True)
    elif isinstance(node.op, Concat | Slice) or only_retypes(node):
        yield node.result, node.operands[0]


def only_retypes(node: Node) -> bool:
    """Whether a reshape changes at most one size, which then must be equal at run time."""
    if not isinstance(node.op, Reshape) or node.result.type.rank != node.operands[0].type.rank:
        return False
    return sum(a != b for a, b in zip(node.result.shape, node.operands[0].shape, strict=True)) < 2


def _growing_axes(graph: Graph) -> dict[Value, int]:
    """The values that belong to a growing cache, with the axis along which it grows."""
    neighbours: dict[Value, list[Value]] = defaultdict(list)
    carried: list[Value] = []
    for node in graph.walk():
        carried += node.regions[0].parameters if isinstance(node.op, While) else ()
        for first, *others in _links(node):
            for other in others:
                neighbours[first].append(other)
                neighbours[other].append(first)
    axes: dict[Value, int] = {}
    for value in carried:
        varying = [axis for axis in value.defines.values() if axis is not None]
        if len(varying) != 1 or value in axes:
            continue
        family, waiting = {value}, [value]
        while waiting:
            new = set(neighbours[waiting.pop()]) - family
            family |= new
            waiting += new
        grows = any(x.producer and x.producer.op == Concat(varying[0]) for x in family)
        axes |= dict.fromkeys(family, varying[0] if grows else 0)
    return {value: axis for value, axis in axes.items() if axis}


class GrowAlongFirstAxis(Pass):
    """`values` holds every value as users see it. Across the edges of regions, caches go moved."""

    def applies_to(self, graph: Graph) -> bool:
        self.axes = _growing_axes(graph)
        return bool(self.axes)

    def _moved(self, values: Sequence[Value], tensors: Sequence[Tensor]) -> list[Tensor]:
        pairs = zip(values, tensors, strict=True)
        return [movement.move_axis(x, self.axes[v], 0) if v in self.axes else x for v, x in pairs]

    def _restored(self, values: Sequence[Value], tensors: Sequence[Tensor]) -> list[Tensor]:
        pairs = zip(values, tensors, strict=True)
        return [movement.move_axis(x, 0, self.axes[v]) if v in self.axes else x for v, x in pairs]

    def _order(self, value: Value) -> list[int]:
        return sorted(range(value.type.rank), key=lambda axis: axis != self.axes[value])

    def node(self, node: Node, operands: list[Tensor]) -> Sequence[Tensor]:
        if node.regions:
            moved = self._moved(node.operands, operands)
            return self._restored(node.results, super().node(node, moved))
        if not any(_links(node)) or node.result not in self.axes:
            return super().node(node, operands)
        order = self._order(node.result)
        op = beneath_transpose(node.op.substitute(self.sizes), movement.inverse_order(order))
        result = dispatch.apply(op, *(movement.transpose(x, order) for x in operands))
        return self._restored(node.results, [result])

    def region(self, block: Block, arguments: Sequence[Tensor] = ()) -> list[Tensor]:
        results = super().region(block, self._restored(block.parameters, arguments))
        return self._moved(block.results, results)

    def varying_axes(self, parameter: Value) -> list[int]:
        own = super().varying_axes(parameter)
        return [*map(self._order(parameter).index, own)] if parameter in self.axes else own
