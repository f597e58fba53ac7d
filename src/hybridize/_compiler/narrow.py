"""Finding the readers of narrow weights that a back end can give the stored form."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from hybridize._compiler.decompose import DecomposingTrace
from hybridize._compiler.layout import ChannelsLast
from hybridize._compiler.rewriting import Pass, SimplifyingTrace
from hybridize._compiler.simplify import source_of
from hybridize._ir import Graph, Node, Value
from hybridize._ops import dispatch, movement
from hybridize._ops.convolution import Conv2d
from hybridize._ops.gathering import Take
from hybridize._ops.mode import eagerly
from hybridize._ops.narrow import PANEL, Dequantize, stored_type
from hybridize._ops.op import Array
from hybridize._ops.products import MatMul
from hybridize._ops.tensor import Tensor
from hybridize._rewrites.narrow_weights import cuts_panels


def widened(weight: Dequantize, stored: Array) -> Array:
    """For the NumPy evaluation of the ops that read the stored form."""
    with eagerly():
        return dispatch.evaluate(weight, [stored])[0]


class ReadNarrowWeights(Pass):
    """Any other reader of a narrow weight gets it widened, by its definition."""

    def product(self, a: Tensor, weight: Dequantize, stored: Tensor) -> Tensor:
        """`a @ weight.T`."""
        raise NotImplementedError

    def convolution(self, op: Conv2d, x: Tensor, weight: Dequantize, stored: Tensor) -> Tensor:
        """Of a channels-last image, without groups."""
        raise NotImplementedError

    def applies_to(self, graph: Graph) -> bool:
        return any(isinstance(node.op, Dequantize) for node in graph.walk())

    def new_trace(self) -> SimplifyingTrace:
        return DecomposingTrace()

    def _narrow(self, value: Value, flipped: bool = False) -> tuple[Dequantize, Tensor] | None:
        """The stored form of a weight or, if `flipped`, of its transpose."""
        op = value.producer and value.producer.op
        if isinstance(op, Dequantize):
            return None if flipped else (op, self.values[source_of(value)])
        if op == movement.Transpose((1, 0)):
            return self._narrow(source_of(value), not flipped)
        if not isinstance(op, movement.Slice) or value.type.rank != 2:
            return None
        whole = self._narrow(source_of(value), flipped)
        if whole is None or not cuts_panels(op, source_of(value).shape, flipped):
            return None
        shape: Any = value.shape[::-1] if flipped else value.shape
        panels = stored_type(whole[0].format, shape).shape[0]
        part = movement.narrow(whole[1], 0, op.starts[flipped] // PANEL, panels)
        return Dequantize(whole[0].format, shape), part

    def node(self, node: Node, operands: list[Tensor]) -> Sequence[Tensor]:
        op: Any = node.op.substitute(self.sizes)
        is_convolution = isinstance(op, ChannelsLast) and isinstance(op.inner, Conv2d)
        if op == Take(0) and operands[0].ndim == 2 and (found := self._narrow(node.operands[0])):
            return [found[0].look_up(found[1], operands[1])]
        if isinstance(op, MatMul) and (found := self._narrow(node.operands[1], True)):
            return [self.product(_fitted(operands[0], found[0]), *found)]
        if is_convolution and op.inner.groups == 1 and (found := self._narrow(node.operands[1])):
            return [self.convolution(op.inner, _fitted(operands[0], found[0]), *found)]
        return super().node(node, operands)


def _fitted(x: Tensor, weight: Dequantize) -> Tensor:
    """The other operand, whose last size is known to be the weight's inputs."""
    return movement.reshape_unchecked(x, (*x.type.shape[:-1], weight.shape[1]))
