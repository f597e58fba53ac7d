"""Softmax and GELU, as composites."""

from __future__ import annotations

import math
from dataclasses import dataclass

from hybridize._ir import TensorType
from hybridize._ops import checks, dispatch, elementwise, reductions
from hybridize._ops.op import Array, Composite
from hybridize._ops.tensor import Tensor

_WORTH_A_KERNEL = 1 << 16


@dataclass(frozen=True)
class _Activation(Composite):
    def infer(self, x: TensorType) -> TensorType:
        checks.require_floats(self.name, x)
        return x

    def wants_kernel(self, x: Array) -> bool:
        return x.size > _WORTH_A_KERNEL


def _shifted(x: Tensor, axis: int) -> Tensor:
    return x - dispatch.apply(reductions.Reduce("max", (axis,)), x.detach())


@dataclass(frozen=True)
class Softmax(_Activation):
    name = "softmax"
    axis: int

    def decompose(self, x: Tensor) -> Tensor:
        weights = elementwise.exp(_shifted(x, self.axis))
        return weights * (1 / reductions.sum(weights, self.axis, keepdims=True))

    def gradient(self, position: int, grad: Tensor, result: Tensor, x: Tensor) -> Tensor:
        return result * (grad - reductions.sum(grad * result, self.axis, keepdims=True))


@dataclass(frozen=True)
class LogSoftmax(_Activation):
    name = "log_softmax"
    axis: int

    def decompose(self, x: Tensor) -> Tensor:
        shifted = _shifted(x, self.axis)
        total = reductions.sum(elementwise.exp(shifted), self.axis, keepdims=True)
        return shifted - elementwise.log(total)

    def gradient(self, position: int, grad: Tensor, result: Tensor, x: Tensor) -> Tensor:
        return grad - elementwise.exp(result) * reductions.sum(grad, self.axis, keepdims=True)


@dataclass(frozen=True)
class Gelu(_Activation):
    name = "gelu"
    approximate: bool = False

    def decompose(self, x: Tensor) -> Tensor:
        if self.approximate:
            inner = math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x))
            return 0.5 * x * (1 + elementwise.tanh(inner))
        return 0.5 * x * (1 + elementwise.erf(x * math.sqrt(0.5)))
