"""Convolutions over any number of axes, made of 2-D ones."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

from hybridize._errors import ShapeError, UnsupportedError
from hybridize._ir import Dim, Shape
from hybridize._ops import Tensor, convolution, creation, dispatch, movement
from hybridize._ops.normalization import per_channel
from hybridize.nn._functional import windows
from hybridize.nn._functional.windows import Axis

# Each step along an axis before the last two is a convolution of its own.
_DEEPEST = 1 << 10


def kernel_of(weight: Tensor, declared: Sequence[int] = ()) -> list[int]:
    """The weight's spatial sizes, which must be the `declared` ones if there are any."""
    kernel: list[Any] = list(convolution.fixed_weight(weight).type.shape[2:])
    if declared and list(declared) != kernel:
        raise ShapeError(f"The kernel is {declared}, but the weight has {weight.type.shape}.")
    if max(kernel[:-2], default=0) > _DEEPEST:
        raise UnsupportedError(f"A kernel of sizes {kernel} is too deep.")
    return kernel


def _geometry(height: Axis, width: Axis) -> tuple[Any, Any, Any]:
    padding = (height.before, width.before, height.after, width.after)
    return (height.stride, width.stride), padding, (height.dilation, width.dilation)


def convolve(x: Tensor, weight: Tensor, axes: Sequence[Axis], groups: int) -> Tensor:
    windows.require_fit(x, axes)
    if len(axes) == 2:
        return convolution.conv2d(x, weight, *_geometry(*axes), groups)
    if len(axes) == 1:
        x, weight = movement.expand_dims(x, 2), movement.expand_dims(weight, 2)
        return windows.without_height(convolve(x, weight, [Axis(), *axes], groups))
    first = axes[0]
    depth = first.windows(x.type.shape[2])
    image = windows.padded(x, axes[:1])
    parts = []
    for k in range(first.kernel):
        slices = movement.narrow(image, 2, k * first.dilation, depth, first.stride)
        parts.append(convolve(windows.depth_into_batch(slices), weight[:, :, k], axes[1:], groups))
    return windows.depth_out_of_batch(functools.reduce(operator.add, parts), x.type.shape[0], depth)


def _fitted(axis: Axis, count: Dim, size: Dim) -> Axis:
    """Padded at the end so that `count` windows fit in `size`, and not one more."""
    exact = axis.reach(count) - size - axis.before
    spare = axis.after - exact
    fits = isinstance(spare, int) and 0 <= spare < axis.stride
    return axis if fits else axis._replace(after=exact)


def convolve_transposed(
    x: Tensor, weight: Tensor, axes: Sequence[Axis], shape: Shape, groups: int
) -> Tensor:
    """The transposed convolution that has this shape, with each axis's `before` cut off."""
    windows.require_fit(x, axes)
    if len(axes) == 1:
        x, weight = movement.expand_dims(x, 2), movement.expand_dims(weight, 2)
        return windows.without_height(
            convolve_transposed(x, weight, [Axis(), *axes], (1, *shape), groups)
        )
    if len(axes) == 2:
        fitted = map(_fitted, axes, x.type.shape[2:], shape)
        op = convolution.ConvTranspose2d(*_geometry(*fitted), groups, shape)
        return dispatch.apply(op, x, convolution.fixed_weight(weight))
    first = axes[0]
    n, _, depth, *_ = x.type.shape
    slices = windows.depth_into_batch(x)
    channels = weight.type.shape[1] * groups
    total = creation.full((n, channels, first.reach(depth), *shape[1:]), 0, x.dtype)
    for k in range(first.kernel):
        part = convolve_transposed(slices, weight[:, :, k], axes[1:], shape[1:], groups)
        position = (k * first.dilation, *[0] * len(axes[1:]))
        window = [first, *[Axis()] * len(axes[1:])]
        total = add_at(total, windows.depth_out_of_batch(part, n, depth), window, position)
    extra = shape[0] + first.before - first.reach(depth)
    rest = [0] * len(axes[1:])
    return movement.pad(total, [0, 0, -first.before, *rest], [0, 0, extra, *rest])


def add_at(total: Tensor, part: Tensor, axes: Sequence[Axis], position: Sequence[int]) -> Tensor:
    """Add `part` to what one tap of each window sees of `total`."""
    place = movement.UpdateSlice((0, 0, *position), (1, 1, *(axis.stride for axis in axes)))
    seen = windows.tap(total, axes, position, part.type.shape[2:])
    return dispatch.apply(place, total, seen + part)


def add_bias(x: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None:
        return x
    return x + per_channel(movement.reshape(bias, x.type.shape[1:2]), x.ndim)


def folded(columns: Tensor, axes: Sequence[Axis], shape: Shape) -> Tensor:
    """Images of this shape, as the sum of windows given as `(batch, channels * taps, windows)`."""
    (n, rows, _) = columns.type.shape
    taps = math.prod(axis.kernel for axis in axes)
    blank = creation.full((n, rows // taps, *shape), 0, columns.dtype)
    blocks = movement.reshape(columns, (n, rows // taps, taps, *windows.counts(blank, axes)))
    total = windows.padded(blank, axes)
    for index, position in enumerate(windows.positions(axes)):
        total = add_at(total, blocks[:, :, index], axes, position)
    inside = [axis._replace(stride=1) for axis in axes]
    return windows.tap(total, inside, [axis.before for axis in axes], shape)  # type: ignore[misc]
