"""Folding batch norm into the convolution before it."""

from __future__ import annotations

from collections.abc import Sequence

from hybridize._compiler.rewriting import Declined, Pass, describe_user
from hybridize._compiler.simplify import made_by, source_of
from hybridize._ir import Graph, Node, Value
from hybridize._ops import dispatch, movement
from hybridize._ops.convolution import Conv2d, ConvTranspose2d
from hybridize._ops.elementwise import Elementwise
from hybridize._ops.mode import mode
from hybridize._ops.narrow import Dequantize
from hybridize._ops.normalization import BatchNorm, BatchNormTraining, per_channel
from hybridize._ops.tensor import Tensor

FUSION = "batch norm folded into convolution"


def _split_bias(value: Value) -> tuple[Value, Value | None]:
    """A value as something plus a bias for each channel, if it is that."""
    op = made_by(value, Elementwise)
    if op is not None and op.function == "add" and value.producer and value.type.rank == 4:
        x, bias = value.producer.operands
        if x.shape == value.shape and bias.shape in ((1, x.shape[1], 1, 1), (x.shape[1], 1, 1)):
            return x, bias
    return value, None


class FoldBatchNorm(Pass):
    """The folded weight is a new graph value, so the old one may be shared and may change."""

    def applies_to(self, graph: Graph) -> bool:
        return any(isinstance(node.op, BatchNorm | BatchNormTraining) for node in graph.walk())

    def node(self, node: Node, operands: list[Tensor]) -> Sequence[Tensor]:
        if isinstance(node.op, BatchNorm | BatchNormTraining):
            x, bias = _split_bias(node.operands[0])
            if made_by(x, Conv2d) or made_by(x, ConvTranspose2d):
                obstacle = self._obstacle(node, x)
                if obstacle is None:
                    return [self._fold(node, x, bias, operands[1:])]
                self.declined.append(obstacle)
        return super().node(node, operands)

    def _obstacle(self, norm: Node, convolved: Value) -> Declined | None:
        if isinstance(norm.op, BatchNormTraining):
            reason = "it is in training mode, so its statistics depend on the batch"
            return Declined(FUSION, norm.source, reason)
        if made_by(convolved, ConvTranspose2d):
            return Declined(FUSION, norm.source, "the convolution before it is transposed")
        if convolved.producer and made_by(convolved.producer.operands[1], Dequantize):
            return Declined(FUSION, norm.source, "the convolution's weight is stored narrow")
        if convolved.block is not norm.result.block:
            return Declined(FUSION, norm.source, "the convolution is outside its branch or loop")
        for value in (convolved, norm.operands[0]):
            for user in self.users[value]:
                if user is not norm and user is not norm.operands[0].producer:
                    text, other = describe_user(user)
                    reason = f"the convolution's output has a second user: {text}"
                    return Declined(FUSION, norm.source, reason, other)
        return None

    def _fold(self, norm: Node, x: Value, bias: Value | None, vectors: list[Tensor]) -> Tensor:
        conv, trace = x.producer, mode.trace
        assert conv is not None and trace is not None
        mean, variance, gain, shift = vectors
        scale = norm.op_as(BatchNorm).scale(variance, gain)
        if bias is not None:
            mean = mean - movement.reshape_unchecked(self.values[bias], mean.type.shape)
        column = movement.reshape_unchecked(scale, (*scale.type.shape, 1, 1, 1))
        weight = self.values[conv.operands[1]] * column
        with trace.attributed_to(conv.source):
            op = conv.op.substitute(self.sizes)
            result = dispatch.apply(op, self.values[source_of(x)], weight)
        return result + per_channel(shift - mean * scale, 4)
