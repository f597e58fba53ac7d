"""Products and convolutions that read narrow weights as they are stored.

For integer weights the other operand is rounded to 8 bits, in groups of 32 with a scale each. A
group is a record of 32-bit words: its codes, its scale, and what takes the weights' bias out of a sum.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from hybridize._compiler.layout import ChannelsLast
from hybridize._compiler.narrow import ReadNarrowWeights, widened
from hybridize._compiler.rewriting import Declined, own_operation
from hybridize._cpu.target import Target
from hybridize._ir import TensorType, dtypes
from hybridize._ops import dispatch
from hybridize._ops.convolution import Conv2d
from hybridize._ops.narrow import BITS, BLOCK, GROUP, Dequantize
from hybridize._ops.op import Array, Op
from hybridize._ops.tensor import Tensor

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
    return x if records is None else records.undo(x, weight.shape[1]), widened(weight, stored)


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


class LowerNarrowWeights(ReadNarrowWeights):
    def __init__(self, declined: list[Declined], target: Target) -> None:
        super().__init__(declined)
        self.target = target

    def _left(self, x: Tensor, weight: Dequantize) -> tuple[Tensor, Records | None]:
        if BITS[weight.format] == 16:
            return x, None
        records = Records.for_target(self.target, BITS[weight.format])
        with own_operation("to_int8"):
            return dispatch.apply(QuantizeRows(records), x), records

    def product(self, a: Tensor, weight: Dequantize, stored: Tensor) -> Tensor:
        a, records = self._left(a, weight)
        return dispatch.apply(NarrowMatMul(weight, records), a, stored)

    def convolution(self, op: Conv2d, x: Tensor, weight: Dequantize, stored: Tensor) -> Tensor:
        x, records = self._left(x, weight)
        return dispatch.apply(NarrowConv(op, weight, records), x, stored)
