"""Products and convolutions that read narrow weights as they are stored.

For integer weights the other operand is rounded to 8 bits, in groups of 32 with a scale each. A
group is a record of 32-bit words: its codes, its scale, and what takes the weights' bias out of a sum.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hybridize._compiler.decompose import DecomposingTrace
from hybridize._compiler.layout import ChannelsLast
from hybridize._compiler.rewriting import Declined, Pass, SimplifyingTrace, own_operation
from hybridize._compiler.simplify import source_of
from hybridize._cpu.target import Target
from hybridize._ir import Graph, Node, TensorType, Value, dtypes
from hybridize._ops import dispatch, movement
from hybridize._ops.convolution import Conv2d
from hybridize._ops.gathering import Take
from hybridize._ops.mode import eagerly
from hybridize._ops.narrow import BITS, BLOCK, GROUP, PANEL, Dequantize, stored_type
from hybridize._ops.op import Array, Op
from hybridize._ops.products import MatMul
from hybridize._ops.tensor import Tensor
from hybridize._rewrites.narrow_weights import cuts_panels

SMALLEST_MAGNITUDE = 1e-35  # of a group that is not rounded to zeros: 127 over it is finite


@dataclass(frozen=True)
class Records:
    """How the operand of weights of `bits` is laid out for dot products of `field`-bit integers."""

    bits: int
    field: int

    @classmethod
    def for_target(cls, target: Target, bits: int) -> Records:
        """Without a dot product of bytes, x86 sums their products in 16 bits: too few for int8."""
        takes_bytes = target.dot_feature or (bits == 4 and target.name.startswith("avx"))
        return cls(bits, 8 if takes_bytes else 16)

    @property
    def code_words(self) -> int:
        return GROUP * self.field // 32

    @property
    def words(self) -> int:
        return self.code_words + 2

    @property
    def order(self) -> list[int]:
        """The group's elements as they meet the weights, of which a mask takes one in each field."""
        places = np.arange(GROUP).reshape(-1, 32 // self.field, self.field // self.bits)
        return [int(place) for place in places.swapaxes(1, 2).ravel()]

    def undo(self, records: Array, length: int) -> Array:
        groups = records.reshape(*records.shape[:-1], -(-length // BLOCK) * 2, self.words)
        codes = np.ascontiguousarray(groups[..., :-2]).view(f"i{self.field // 8}")
        values = codes[..., np.argsort(self.order)] * groups[..., -2:-1].view(np.float32)
        return values.reshape(*records.shape[:-1], groups.shape[-2] * GROUP)[..., :length]


@dataclass(frozen=True)
class QuantizeRows(Op):
    name = "quantize_rows"
    strided_operands = (0,)
    records: Records

    def infer(self, x: TensorType) -> TensorType:
        length: Any = x.shape[-1]
        return TensorType(
            dtypes.int32, (*x.shape[:-1], -(-length // BLOCK) * 2 * self.records.words)
        )

    def evaluate(self, x: Array) -> Array:
        x = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % BLOCK)])
        groups, records = x.reshape(-1, GROUP), self.records
        largest = np.abs(groups).max(1, keepdims=True)
        inverse = np.where(largest > SMALLEST_MAGNITUDE, np.float32(127) / largest, np.float32(0))
        codes = np.nan_to_num(np.rint(groups * inverse)).astype(np.int32)
        packed = np.ascontiguousarray(codes[:, records.order], f"i{records.field // 8}")
        bias = -codes.sum(1, np.int32, keepdims=True) << records.bits - 1
        words = np.hstack([packed.view(np.int32), (largest / np.float32(127)).view(np.int32), bias])
        return words.reshape(*x.shape[:-1], x.shape[-1] // GROUP * records.words)


def _operands(weight: Dequantize, records: Records | None, x: Array, stored: Array) -> Any:
    with eagerly():
        (wide,) = dispatch.evaluate(weight, [stored])
    return x if records is None else records.undo(x, weight.shape[1]), wide


@dataclass(frozen=True)
class NarrowMatMul(Op):
    name = "narrow_matmul"
    strided_operands = (0,)
    takes_epilogue = True
    weight: Dequantize
    records: Records | None

    def infer(self, a: TensorType, stored: TensorType) -> TensorType:
        return TensorType(dtypes.float32, (*a.shape[:-1], self.weight.shape[0]))

    def evaluate(self, a: Array, stored: Array) -> Any:
        a, weight = _operands(self.weight, self.records, a, stored)
        return a @ weight.T


@dataclass(frozen=True)
class NarrowConv(ChannelsLast):
    takes_epilogue = True
    weight: Dequantize
    records: Records | None

    def infer(self, *operands: TensorType) -> TensorType:
        image = TensorType(dtypes.float32, (*operands[0].shape[:3], self.weight.shape[1]))
        return super().infer(image, image.with_shape(self.weight.shape))

    def evaluate(self, *operands: Array) -> Any:
        return super().evaluate(*_operands(self.weight, self.records, *operands))


class LowerNarrowWeights(Pass):
    """Any other reader of a narrow weight gets it widened, by its definition."""

    def __init__(self, declined: list[Declined], target: Target) -> None:
        super().__init__(declined)
        self.target = target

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

    def _left(self, x: Tensor, weight: Dequantize) -> tuple[Tensor, Records | None]:
        """A product's other operand, whose last size is known to be the weight's inputs."""
        x = movement.reshape_unchecked(x, (*x.type.shape[:-1], weight.shape[1]))
        if BITS[weight.format] == 16:
            return x, None
        records = Records.for_target(self.target, BITS[weight.format])
        with own_operation("to_int8"):
            return dispatch.apply(QuantizeRows(records), x), records

    def node(self, node: Node, operands: list[Tensor]) -> Sequence[Tensor]:
        op: Any = node.op.substitute(self.sizes)
        is_convolution = isinstance(op, ChannelsLast) and isinstance(op.inner, Conv2d)
        if op == Take(0) and operands[0].ndim == 2 and (found := self._narrow(node.operands[0])):
            return [found[0].look_up(found[1], operands[1])]
        if isinstance(op, MatMul) and (found := self._narrow(node.operands[1], True)):
            a, records = self._left(operands[0], found[0])
            return [dispatch.apply(NarrowMatMul(found[0], records), a, found[1])]
        if is_convolution and op.inner.groups == 1 and (found := self._narrow(node.operands[1])):
            x, records = self._left(operands[0], found[0])
            return [dispatch.apply(NarrowConv(op.inner, found[0], records), x, found[1])]
        return super().node(node, operands)
