"""Pooling over windows of a given size. A maximum or a sum can be taken axis by axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from hybridize._errors import ArgumentError
from hybridize._ir import Dim, Size, dtypes, sizes
from hybridize._ops import checks, creation, dispatch, gathering, movement, reductions, scalar
from hybridize._ops import elementwise as e
from hybridize._ops.movement import reshape_unchecked
from hybridize._ops.pooling import Pool2d
from hybridize._ops.tensor import Tensor
from hybridize.nn._functional import windows
from hybridize.nn._functional.arguments import (
    Sizes,
    as_images,
    free_integers,
    from_images,
    integers,
)
from hybridize.nn._functional.windows import Axis


def first_maxima(parts: Sequence[Tensor], axis: int) -> list[Tensor]:
    """Each part where the first has its first maximum, which so gets the whole gradient."""
    best = reductions.argmax(parts[0], axis, keepdims=True)
    chosen = best == creation.iota(parts[0].type.shape[axis], axis, parts[0].ndim)
    return [reductions.sum(e.where(chosen, part, 0), axis) for part in parts]


def _pool_by_gathering(kind: str, x: Tensor, axes: Sequence[Axis]) -> Tensor:
    """For windows of a free size or stride, which the op cannot hold."""
    checks.require_floats("Pooling", x.type)
    counts = windows.counts(x, axes)
    x = windows.padded(x, axes, reductions.neutral(kind, x.dtype))
    for at in reversed(range(2, x.ndim)):
        axis = axes[at - 2]
        if axis.kernel == x.type.shape[at] and counts[at - 2] == 1:
            seen = movement.expand_dims(x, at)
        else:
            starts = creation.iota(counts[at - 2], 0, 2) * creation.size_value(axis.stride)
            places = starts + creation.iota(axis.kernel, 1, 2) * axis.dilation
            seen = dispatch.apply(gathering.Take(at), x, places)
        x = first_maxima([seen], at + 1)[0] if kind == "max" else reductions.sum(seen, at + 1)
    return x


def pool(kind: str, x: Tensor, axes: Sequence[Axis]) -> Tensor:
    """The `max` or the `sum` of each window."""
    windows.require_fit(x, axes)
    if any(isinstance(size, Size) for axis in axes for size in (axis.kernel, axis.stride)):
        return _pool_by_gathering(kind, x, axes)
    if any(isinstance(axis.before, Size) for axis in axes):
        x = windows.padded(
            x, [a._replace(after=0) for a in axes], reductions.neutral(kind, x.dtype)
        )
        axes = [axis._replace(before=0) for axis in axes]
    if len(axes) == 1:
        return windows.without_height(pool(kind, movement.expand_dims(x, 2), [Axis(), *axes]))
    if len(axes) == 2:
        kernel, stride, dilation, before, after = zip(*axes, strict=True)
        return dispatch.apply(Pool2d(kind, kernel, stride, before + after, dilation), x)
    n, channels, depth, *rest = x.type.shape
    planes = pool(kind, reshape_unchecked(x, (n, channels * depth, *rest)), axes[1:])
    rest = list(planes.type.shape[2:])
    rows = reshape_unchecked(planes, (n, channels, depth, sizes.product(rest)))
    pooled = pool(kind, rows, [axes[0], Axis()])
    return reshape_unchecked(pooled, (*pooled.type.shape[:3], *rest))


def average(
    x: Tensor, axes: Sequence[Axis], overhang: Sequence[Dim], count_padding: bool
) -> Tensor:
    """The mean of each window. What it overhangs beyond the padding is never counted."""
    extended = windows.extended(axes, overhang)
    total = pool("sum", x, extended)
    counted = list(x.type.shape[2:])
    if count_padding:
        counted = [n + axis.before + axis.after for n, axis in zip(counted, axes, strict=True)]
        extended = windows.extended([axis._replace(before=0, after=0) for axis in axes], overhang)
    if all(axis.before == 0 and sizes.known_at_least(0, axis.after) for axis in extended):
        return e.divide(total, sizes.product([axis.kernel for axis in axes]))
    return total / pool("sum", creation.full((1, 1, *counted), 1, x.dtype), extended)


def places_of_maxima(best: Tensor, x: Tensor, places: Tensor, axes: Sequence[Axis]) -> Tensor:
    """For each window, the element of `places` where `x` first has its maximum, `best`."""
    places = windows.padded(places, axes, -1)
    x = windows.padded(x, axes)
    found = creation.full(best.type.shape, -1, dtypes.int64)
    for position in windows.positions(axes):
        place, seen = (windows.tap(t, axes, position, best.type.shape[2:]) for t in (places, x))
        found = e.where((found < 0) & ((seen == best) | (seen != seen)), place, found)
    return found


def _overhang(axes: Sequence[Axis], ceil_mode: bool) -> list[Dim]:
    """With `ceil_mode`, room for a last, partial window that starts on the input."""
    if not ceil_mode:
        return [0] * len(axes)
    return [sizes.larger(sizes.smaller(a.stride - 1, a.span - 1 - a.after), 0) for a in axes]


def _with_fixed_window(axis: Axis) -> Axis:
    reason = "The window of max_pool with return_indices"
    kernel, stride = (scalar.fixed(size, reason) for size in (axis.kernel, axis.stride))
    return axis._replace(kernel=kernel, stride=stride)


def max_pool(input: Tensor, axes: Sequence[Axis], ceil_mode: bool, return_indices: bool) -> Any:
    """The maximum of each window and, if asked, its position in the flattened spatial axes."""
    x = creation.as_tensor(input)
    spatial = len(axes)
    images = as_images(f"max_pool{spatial}d", x, spatial)
    if return_indices:  # each tap is visited in turn
        axes = [_with_fixed_window(axis) for axis in axes]
    axes = windows.with_height(windows.extended(axes, _overhang(axes, ceil_mode)))
    best = pool("max", images, axes)
    if not return_indices:
        return from_images(best, x, spatial)
    image = images.type.shape[2:]
    places = reshape_unchecked(creation.iota(sizes.product(image)), (1, 1, *image))
    indices = places_of_maxima(best, images, places, axes)
    return from_images(best, x, spatial), from_images(indices, x, spatial)


def avg_pool(
    input: Tensor,
    axes: Sequence[Axis],
    ceil_mode: bool = False,
    count_padding: bool = True,
    divisor: int | None = None,
) -> Tensor:
    """The mean of each window, or its sum over `divisor`."""
    x = creation.as_tensor(input)
    spatial = len(axes)
    images = as_images(f"avg_pool{spatial}d", x, spatial)
    axes = windows.with_height(axes)
    overhang = _overhang(axes, ceil_mode)
    if divisor is None:
        return from_images(average(images, axes, overhang, count_padding), x, spatial)
    return from_images(pool("sum", images, windows.extended(axes, overhang)) / divisor, x, spatial)


def _axes(
    spatial: int, kernel: Sizes, stride: Sizes | None, padding: Sizes, gap: Sizes
) -> list[Axis]:
    kernels = free_integers("kernel_size", kernel, spatial)
    is_default = stride is None or (isinstance(stride, tuple | list) and not stride)
    strides = kernels if is_default else free_integers("stride", stride, spatial)
    widths = free_integers("padding", padding, spatial, least=0)
    message = "A padding of {} is more than half the window {}."
    for width, size in zip(widths, kernels, strict=True):
        if sizes.known_at_least(size, 2 * width) is False:
            raise ArgumentError(message.format(widths, kernels))
        checks.require_at_least(size, 2 * width, message, widths, kernels)
    gaps = integers("dilation", gap, spatial)
    return [Axis._make(row) for row in zip(kernels, strides, gaps, widths, widths, strict=True)]


def max_pool1d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The maximum of each window over the last axis."""
    axes = _axes(1, kernel_size, stride, padding, dilation)
    return max_pool(input, axes, ceil_mode, return_indices)


def max_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The maximum of each window over the last two axes."""
    axes = _axes(2, kernel_size, stride, padding, dilation)
    return max_pool(input, axes, ceil_mode, return_indices)


def max_pool3d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The maximum of each window over the last three axes."""
    axes = _axes(3, kernel_size, stride, padding, dilation)
    return max_pool(input, axes, ceil_mode, return_indices)


def avg_pool1d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """The mean of each window over the last axis."""
    axes = _axes(1, kernel_size, stride, padding, 1)
    return avg_pool(input, axes, ceil_mode, count_include_pad)


def avg_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The mean of each window over the last two axes."""
    axes = _axes(2, kernel_size, stride, padding, 1)
    return avg_pool(input, axes, ceil_mode, count_include_pad, divisor_override)


def avg_pool3d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The mean of each window over the last three axes."""
    axes = _axes(3, kernel_size, stride, padding, 1)
    return avg_pool(input, axes, ceil_mode, count_include_pad, divisor_override)
