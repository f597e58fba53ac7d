"""The ops that have kernels of their own on a GPU, and the pass that brings them in."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from hybridize._compiler.decompose import DecomposingTrace
from hybridize._compiler.layout import ChannelsLast, permuted
from hybridize._compiler.narrow import ReadNarrowWeights, widened
from hybridize._compiler.options import TO_FIRST, TO_LAST, Options
from hybridize._compiler.rewriting import Declined, Pass
from hybridize._ir import Dim, Node, TensorType, dtypes, sizes
from hybridize._ops import dispatch, movement, reductions
from hybridize._ops.convolution import Conv2d, ConvWeightGrad
from hybridize._ops.narrow import Dequantize
from hybridize._ops.op import Array, Op
from hybridize._ops.pooling import Pool2d
from hybridize._ops.products import MatMul, matrix_transpose
from hybridize._ops.tensor import Tensor

_ENOUGH_ELEMENTS = 1 << 20  # of a weight's partial gradients, to keep a GPU busy
_FEWEST_PIXELS = 512  # in one part of such a gradient


def _flipped(x: TensorType) -> TensorType:
    return x.with_shape((*x.shape[:-2], x.shape[-1], x.shape[-2]))


@dataclass(frozen=True)
class Product(Op):
    """`a @ b.mT`: tensor cores want both operands in rows, as `Linear` keeps its weight."""

    name = "product"
    takes_epilogue = True
    strided_operands: ClassVar[tuple[int, ...]] = (0, 1)
    in_bfloat16: bool

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        return MatMul().infer(a, _flipped(b))

    def evaluate(self, a: Array, b: Array) -> Any:
        return MatMul().evaluate(a, b.mT)


@dataclass(frozen=True)
class Convolution(ChannelsLast):
    """Its filters have their channels last too."""

    takes_epilogue = True
    strided_operands = (0,)
    in_bfloat16: bool

    def is_image(self, position: int) -> bool:
        return True


@dataclass(frozen=True)
class NarrowProduct(Product):
    """Its second operand is the stored form of `weight`, which is widened in registers."""

    strided_operands = (0,)
    weight: Dequantize

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        return super().infer(a, self.weight.infer(b))

    def evaluate(self, a: Array, b: Array) -> Any:
        return super().evaluate(a, widened(self.weight, b))


@dataclass(frozen=True)
class NarrowConvolution(ChannelsLast):
    takes_epilogue = True
    strided_operands = (0,)
    in_bfloat16: bool
    weight: Dequantize

    def infer(self, *operands: TensorType) -> TensorType:
        return super().infer(operands[0], self.weight.infer(operands[1]))

    def evaluate(self, *operands: Array) -> Any:
        return super().evaluate(operands[0], widened(self.weight, operands[1]))


@dataclass(frozen=True)
class Pooling(ChannelsLast):
    takes_epilogue = True
    strided_operands = (0,)


@dataclass(frozen=True)
class PartialWeightGrad(ChannelsLast):
    """`parts` terms of the gradient of channels-last filters, each from a share of the pixels."""

    strided_operands = (0, 1)
    in_bfloat16: bool
    parts: Dim

    def sizes(self) -> list[sizes.Size]:
        return [*super().sizes(), *Op.sizes(self)]

    def substitute(self, known: Any) -> Any:
        return Op.substitute(super().substitute(known), known)

    def infer(self, *operands: TensorType) -> TensorType:
        whole = super().infer(*operands)
        return whole.with_shape((self.parts, *permuted(whole.shape, TO_LAST)))

    def evaluate(self, *operands: Array) -> Any:
        whole = super().evaluate(*operands).transpose(TO_LAST)
        others: Any = self.parts - 1
        return np.pad(whole[None], [(0, others)] + [(0, 0)] * 4)


def _sum(x: Tensor, axis: int) -> Tensor:
    return reductions.without_axes(
        dispatch.apply(reductions.Reduce("sum", (axis,)), x), (axis,), keepdims=False
    )


class LowerNarrowWeights(ReadNarrowWeights):
    def __init__(self, declined: list[Declined], options: Options) -> None:
        super().__init__(declined)
        self._in_bfloat16 = options.precision == "bfloat16"

    def product(self, a: Tensor, weight: Dequantize, stored: Tensor) -> Tensor:
        return dispatch.apply(NarrowProduct(self._in_bfloat16, weight), a, stored)

    def convolution(self, op: Conv2d, x: Tensor, weight: Dequantize, stored: Tensor) -> Tensor:
        return dispatch.apply(NarrowConvolution(op, self._in_bfloat16, weight), x, stored)


class SelectKernels(Pass):
    def __init__(self, declined: list[Declined], options: Options) -> None:
        super().__init__(declined)
        self._wants_bfloat16 = options.precision == "bfloat16"

    def new_trace(self) -> DecomposingTrace:
        return DecomposingTrace()

    def node(self, node: Node, operands: list[Tensor]) -> Sequence[Tensor]:
        op = node.op.substitute(self.sizes)
        inner = op.inner if type(op) is ChannelsLast else None
        if isinstance(op, MatMul):
            return [self._product(*operands)]
        if isinstance(inner, Conv2d):
            x, weight = operands
            convolution = Convolution(inner, self._in_bfloat16(x))
            return [dispatch.apply(convolution, x, movement.transpose(weight, TO_LAST))]
        if isinstance(inner, ConvWeightGrad):
            return [self._weight_grad(inner, *operands)]
        if isinstance(inner, Pool2d):
            return [dispatch.apply(Pooling(inner), *operands)]
        return super().node(node, operands)

    def _in_bfloat16(self, x: Tensor) -> bool:
        return self._wants_bfloat16 and x.dtype == dtypes.float32

    def _product(self, a: Tensor, b: Tensor) -> Tensor:
        rows = matrix_transpose(b)
        if a.dtype.kind == "f" and b.type.shape[-1] != 1:
            return dispatch.apply(Product(self._in_bfloat16(a)), a, rows)
        terms = movement.expand_dims(a, -2) * movement.expand_dims(rows, -3)
        return _sum(terms, terms.ndim - 1)

    def _weight_grad(self, op: ConvWeightGrad, x: Tensor, grad: Tensor) -> Tensor:
        shape: Any = ChannelsLast(op).infer(x.type, grad.type).shape
        wanted = _ENOUGH_ELEMENTS // max(math.prod(shape), 1)
        pixels = sizes.product(grad.type.shape[:3])
        parts = sizes.larger(1, sizes.smaller(wanted, pixels // _FEWEST_PIXELS))
        partial = dispatch.apply(PartialWeightGrad(op, self._in_bfloat16(x), parts), x, grad)
        return movement.transpose(_sum(partial, 0), TO_FIRST)
