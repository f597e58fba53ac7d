"""Pooling by maximum or by sum, and its gradient. An average is a sum divided by a count."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from hybridize._errors import ArgumentError
from hybridize._ir import Shape, TensorType, dtypes
from hybridize._ops import checks, creation, dispatch, elementwise, movement, windows
from hybridize._ops.op import Array, Op
from hybridize._ops.tensor import Tensor
from hybridize._ops.windows import Padding, Pair

_WORTH_A_KERNEL = 1 << 16


@dataclass(frozen=True)
class _Pooling(Op):
    kind: str  # "max" or "sum"
    kernel: Pair
    stride: Pair
    padding: Padding = (0, 0, 0, 0)
    dilation: Pair = (1, 1)

    @property
    def arguments(self) -> tuple[str, Pair, Pair, Padding, Pair]:
        return self.kind, self.kernel, self.stride, self.padding, self.dilation

    @property
    def filler(self) -> float:
        return -np.inf if self.kind == "max" else 0.0

    def counts(self, image: Shape) -> Any:
        return windows.output_sizes("Pooling", image[2:], *self.arguments[1:])

    def _keys(self, image: Shape) -> list[Any]:
        taps = windows.taps(self.kernel, self.stride, self.dilation, self.counts(image))
        return [key for _, _, key in taps]

    def wants_kernel(self, x: Array, *others: Array) -> bool:
        return x.size > _WORTH_A_KERNEL

    def tap(self, x: Tensor, i: int, j: int, filler: Any) -> Tensor:
        """What position (i, j) of each window sees."""
        image = movement.pad(x, (0, 0, *self.padding[:2]), (0, 0, *self.padding[2:]), filler)
        starts = (0, 0, i * self.dilation[0], j * self.dilation[1])
        shape = (*x.type.shape[:2], *self.counts(x.type.shape))
        return dispatch.apply(movement.Slice(starts, (1, 1, *self.stride), shape), image)

    def at_maxima(self, x: Tensor, values: Tensor) -> Tensor:
        """For each window, the element of `values` at the place of the first maximum of `x`."""
        x = x.detach()
        best = dispatch.apply(Pool2d(*self.arguments), x)
        chosen = creation.full(best.type.shape, 0, values.dtype)
        inside = creation.full((1, 1, *x.type.shape[2:]), True, dtypes.bool_)
        for i, j in reversed(list(np.ndindex(*self.kernel))):
            seen = self.tap(x, i, j, self.filler)
            hit = ((seen == best) | (seen != seen)) & self.tap(inside, i, j, False)
            chosen = elementwise.where(hit, self.tap(values, i, j, 0), chosen)
        return chosen


@dataclass(frozen=True)
class Pool2d(_Pooling):
    """`(n, c, h, w) -> (n, c, h', w')`. Padding takes no part in the result."""

    name = "pool2d"

    def infer(self, x: TensorType) -> TensorType:
        if self.kind not in ("max", "sum"):
            raise ArgumentError(f"There is no pooling by {self.kind!r}.")
        checks.require_rank("Pooling", x, 4, "(batch, channels, height, width)")
        checks.require_floats("Pooling", x)
        return x.with_shape((*x.shape[:2], *self.counts(x.shape)))

    def evaluate(self, x: Array) -> Array:
        image, (first, *rest) = windows.padded(x, self.padding, self.filler), self._keys(x.shape)
        total = image[first].copy()
        for key in rest:
            (np.maximum if self.kind == "max" else np.add)(total, image[key], out=total)
        return total

    def gradient(self, position: int, grad: Tensor, result: Tensor, x: Tensor) -> Tensor:
        return dispatch.apply(PoolGrad(*self.arguments), x, result, grad)


@dataclass(frozen=True)
class PoolGrad(_Pooling):
    """The input's gradient from (input, result, its gradient). The first maximum takes it all."""

    name = "pool2d_grad"

    def infer(self, x: TensorType, result: TensorType, grad: TensorType) -> TensorType:
        checks.require_floats(self.name, x, result, grad)
        needed = Pool2d(*self.arguments).infer(x).shape
        message = "A tensor of shape {} was given for a pooling of shape {}."
        for shape in (result.shape, grad.shape):
            checks.require_same_shape(shape, needed, message, shape, needed)
        return x

    def evaluate(self, x: Array, result: Array, grad: Array) -> Array:
        image = windows.padded(x, self.padding, self.filler)
        inside = windows.padded(np.ones((1, 1, *x.shape[2:]), bool), self.padding, False)
        total, waiting = np.zeros_like(image), np.ones(grad.shape, bool)
        for key in self._keys(x.shape):
            hit = waiting
            if self.kind == "max":
                hit = waiting & inside[key] & ((image[key] == result) | np.isnan(image[key]))
                waiting = waiting & ~hit
            total[key] += np.where(hit, grad, 0)
        return windows.padded(total, [-width for width in self.padding])

    def gradient(self, position: int, grad: Tensor, result: Tensor, *operands: Tensor) -> Any:
        if position < 2:
            return None
        if self.kind == "sum":
            return dispatch.apply(Pool2d(*self.arguments), grad)
        return self.at_maxima(operands[0], grad)
