"""2-D convolution and its two gradients. The three are each other's gradient rules."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from hybridize._errors import ShapeError
from hybridize._ir import Dim, Shape, Size, TensorType, sizes
from hybridize._ops import checks, creation, dispatch, movement, scalar, windows
from hybridize._ops.op import Array, Composite, Op
from hybridize._ops.tensor import Tensor
from hybridize._ops.windows import Padding, Pair

# Below this many multiplications, NumPy is done before a kernel would be compiled.
_WORTH_A_KERNEL = 1 << 22


def _with_channels(x: Tensor, channels: Dim) -> Tensor:
    batch, given, *rest = x.type.shape
    return x if given == channels else movement.reshape_unchecked(x, (batch, channels, *rest))


@dataclass(frozen=True)
class _Geometry(Op):
    stride: Pair = (1, 1)
    padding: Padding = (0, 0, 0, 0)
    dilation: Pair = (1, 1)
    groups: int = 1

    @property
    def geometry(self) -> tuple[Pair, Padding, Pair, int]:
        return self.stride, self.padding, self.dilation, self.groups

    def _grouped(self, x: Array) -> Array:
        return x.reshape(x.shape[0], self.groups, x.shape[1] // self.groups, *x.shape[2:])

    def _weight_grad(self, x: Tensor, grad: Tensor, weight: Tensor) -> Tensor:
        # The channels have been checked, but a size such as min(3, n) does not show its number.
        out, channels, *kernel = weight.type.shape
        operands = (_with_channels(x, channels * self.groups), _with_channels(grad, out))
        return dispatch.apply(ConvWeightGrad(*self.geometry, tuple(kernel)), *operands)


@dataclass(frozen=True)
class Conv2d(_Geometry):
    """`(n, c, h, w), (out, c / groups, kh, kw) -> (n, out, h', w')`, for a fixed weight shape."""

    name = "conv2d"
    weight_operands = (1,)

    def infer(self, x: TensorType, weight: TensorType) -> TensorType:
        if x.rank != 4 or weight.rank != 4:
            raise ShapeError(
                f"conv2d got an input of shape {x.shape} and a weight of shape {weight.shape}. "
                "Both need 4 axes: give the input as (batch, channels, height, width)."
            )
        checks.require_floats("conv2d", x, weight)
        out, channels = weight.shape[:2]
        if sizes.symbols_in(weight.shape) or self.groups < 1 or out % self.groups != 0:
            raise ShapeError(f"A weight of shape {weight.shape} does not fit {self.groups} groups.")
        message = (
            "conv2d got an input of shape {} and a weight of shape {}, which needs {} input "
            "channels. Give the input as (batch, channels, height, width), or change in_channels."
        )
        needed = channels * self.groups
        checks.require_equal(x.shape[1], needed, message, x.shape, weight.shape, needed)
        counts = windows.output_sizes("conv2d", x.shape[2:], weight.shape[2:], *self.geometry[:3])
        return x.with_shape((x.shape[0], out, *counts))

    def evaluate(self, x: Array, weight: Array) -> Array:
        shape: Any = self.infer(*(TensorType(a.dtype, a.shape) for a in (x, weight))).shape
        image = self._grouped(windows.padded(x, self.padding))
        filters = weight.reshape(self.groups, shape[1] // self.groups, *weight.shape[1:])
        total = np.zeros((shape[0], *filters.shape[:2], shape[2] * shape[3]), x.dtype)
        for i, j, key in windows.taps(weight.shape[2:], self.stride, self.dilation, shape[2:]):
            total += filters[..., i, j].copy() @ image[key].reshape(
                *image.shape[:3], total.shape[3]
            )
        return total.reshape(shape)

    def wants_kernel(self, x: Array, weight: Array) -> bool:
        return x.size // max(x.shape[1], 1) * weight.size > _WORTH_A_KERNEL * math.prod(self.stride)

    def gradient(self, position: int, grad: Tensor, result: Tensor, *operands: Tensor) -> Tensor:
        x, weight = operands
        if position == 0:
            return dispatch.apply(ConvTranspose2d(*self.geometry, x.type.shape[2:]), grad, weight)
        return self._weight_grad(x, grad, weight)


@dataclass(frozen=True)
class ConvWeightGrad(_Geometry):
    """The gradient of a convolution's weight, from its input and the gradient of its result."""

    name = "conv2d_weight_grad"
    kernel: Shape = (1, 1)

    def infer(self, x: TensorType, grad: TensorType) -> TensorType:
        for operand in (x, grad):
            checks.require_rank(self.name, operand, 4, "(batch, channels, height, width)")
        channels = sizes.floor_div(x.shape[1], self.groups)
        weight = grad.with_shape((grad.shape[1], channels, *self.kernel))
        result = Conv2d(*self.geometry).infer(x, weight).shape
        message = "A gradient of shape {} was given for a convolution of shape {}."
        checks.require_same_shape(grad.shape, result, message, grad.shape, result)
        return weight

    def evaluate(self, x: Array, grad: Array) -> Array:
        image, grads = self._grouped(windows.padded(x, self.padding)), self._grouped(grad)
        kernel: Any = self.kernel
        total = np.zeros((*grads.shape[1:3], image.shape[2], *kernel), x.dtype)
        pixels = grad.shape[2] * grad.shape[3]
        grads = grads.reshape(*grads.shape[:3], pixels)
        for i, j, key in windows.taps(kernel, self.stride, self.dilation, grad.shape[2:]):
            total[..., i, j] = (grads @ image[key].reshape(*image.shape[:3], pixels).mT).sum(0)
        return total.reshape(grad.shape[1], *total.shape[2:])

    def wants_kernel(self, x: Array, grad: Array) -> bool:
        return bool(grad.size * x.shape[1] * np.prod(self.kernel) > _WORTH_A_KERNEL * self.groups)  # type: ignore[arg-type]

    def gradient(self, position: int, grad: Tensor, result: Tensor, *operands: Tensor) -> Tensor:
        x, outer = operands
        if position == 0:
            return dispatch.apply(ConvTranspose2d(*self.geometry, x.type.shape[2:]), outer, grad)
        return dispatch.apply(Conv2d(*self.geometry), x, grad)


@dataclass(frozen=True)
class _Phase:
    """Along one axis, the outputs `start::stride` and the taps that reach them."""

    start: int
    count: Dim
    taps: list[int]  # from the last to the first, evenly spaced
    spacing: int
    before: int
    after: Dim
    dilation: int


@dataclass(frozen=True)
class ConvTranspose2d(_Geometry, Composite):
    """The gradient of the input of a convolution whose input had height and width `size`.

    Each residue of the output position modulo the stride is a small plain convolution, so no
    multiplication is spent on inserted zeros.
    """

    name = "conv_transpose2d"
    weight_operands = (1,)
    size: Shape = (1, 1)

    def infer(self, x: TensorType, weight: TensorType) -> TensorType:
        for operand in (x, weight):
            checks.require_rank(self.name, operand, 4, "(batch, channels, height, width)")
        result = x.with_shape((x.shape[0], weight.shape[1] * self.groups, *self.size))
        for size in self.size:
            checks.require_at_least(size, 0, "The output size {} is negative.", self.size)
        needed = Conv2d(*self.geometry).infer(result, weight).shape
        message = "conv_transpose2d got an input of shape {}, but a weight of shape {} needs {}."
        checks.require_same_shape(x.shape, needed, message, x.shape, weight.shape, needed)
        return result

    def wants_kernel(self, x: Array, weight: Array) -> bool:
        return x.size // max(x.shape[1], 1) * weight.size > _WORTH_A_KERNEL

    def _phases(self, axis: int, length: Dim, kernel: Any) -> list[_Phase]:
        stride, gap, pad = self.stride[axis], self.dilation[axis], self.padding[:2][axis]
        common, phases = math.gcd(stride, gap), []
        for start in range(stride):
            taps = [k for k in reversed(range(kernel)) if (start + pad - k * gap) % stride == 0]
            if taps:
                # One output at least, so that the convolution is valid; the slice drops it.
                count = sizes.ceil_div(self.size[axis] - start, stride)
                before = (taps[0] * gap - start - pad) // stride
                span = (len(taps) - 1) * (gap // common)
                after = (sizes.larger(count, 1) if start else count) + span - length - before
                phases.append(
                    _Phase(start, count, taps, stride // common, before, after, gap // common)
                )
        return phases

    def decompose(self, x: Tensor, weight: Tensor) -> Tensor:
        out, channels, *kernel = weight.type.shape
        result, each = self.infer(x.type, weight.type), out // self.groups
        swapped = movement.reshape_unchecked(weight, (self.groups, each, channels, *kernel))
        swapped = movement.transpose(swapped, (0, 2, 1, 3, 4))
        swapped = movement.reshape_unchecked(swapped, (result.shape[1], each, *kernel))
        total = creation.zeros(result)
        axes = [self._phases(axis, x.type.shape[2 + axis], kernel[axis]) for axis in range(2)]
        for row, column in itertools.product(*axes):
            filters = swapped
            for axis, phase in ((2, row), (3, column)):
                filters = movement.narrow(
                    filters, axis, phase.taps[0], len(phase.taps), -phase.spacing
                )
            padding = (row.before, column.before, row.after, column.after)
            conv = Conv2d((1, 1), padding, (row.dilation, column.dilation), self.groups)
            window = movement.Slice(
                (0,) * 4, (1,) * 4, (*result.shape[:2], row.count, column.count)
            )
            part = dispatch.apply(window, dispatch.apply(conv, x, filters))
            if self.stride == (1, 1):
                return part
            place = movement.UpdateSlice((0, 0, row.start, column.start), (1, 1, *self.stride))
            total = dispatch.apply(place, total, part)
        return total

    def gradient(self, position: int, grad: Tensor, result: Tensor, *operands: Tensor) -> Tensor:
        x, weight = operands
        if position == 0:
            return dispatch.apply(Conv2d(*self.geometry), grad, weight)
        return self._weight_grad(grad, x, weight)


def fixed_weight(weight: Tensor) -> Tensor:
    """A convolution's weight with numbers for sizes, since they choose the algorithm."""
    if not sizes.symbols_in(weight.type.shape):
        return weight
    shape = [scalar.fixed(dim, "A convolution's weight") for dim in weight.type.shape]
    return movement.reshape(weight, shape)


def conv2d(
    x: Tensor, weight: Tensor, stride: Pair, padding: Any, dilation: Pair, groups: int
) -> Tensor:
    """Convolution with padding (top, left, bottom, right), any of which may be symbolic."""
    if x.ndim == 4 and any(isinstance(width, Size) for width in padding[:2]):
        x, padding = movement.pad(x, (0, 0, *padding[:2]), (0,) * 4), (0, 0, *padding[2:])
    return dispatch.apply(Conv2d(stride, tuple(padding), dilation, groups), x, fixed_weight(weight))
