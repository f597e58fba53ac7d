"""Pooling over windows of a given size."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from hybridize._errors import ArgumentError
from hybridize._ir import Dim, Size, sizes
from hybridize._ops import creation, dispatch, movement, pooling
from hybridize._ops.tensor import Tensor
from hybridize.nn._functional.arguments import Sizes, as_images, as_pair, from_images, integers


class Window(NamedTuple):
    """A sliding window, with one entry in each field for each of one or two spatial axes."""

    kernel: Sequence[int]
    stride: Sequence[int]
    before: Sequence[Dim]
    after: Sequence[Dim]
    dilation: Sequence[int]
    ceil_mode: bool = False

    def _reach(self, axis: int) -> Dim:
        """The padding at the end, with room for a last partial window that starts on the input."""
        after = self.after[axis]
        if not self.ceil_mode:
            return after
        span = self.dilation[axis] * (self.kernel[axis] - 1) + 1
        return sizes.larger(after, sizes.smaller(after + self.stride[axis] - 1, span - 1))

    def padding(self) -> tuple[Any, ...]:
        """Top, left, bottom and right."""
        reach = [self._reach(axis) for axis in range(len(self.kernel))]
        return as_pair(self.before, 0) + as_pair(reach, 0)

    def op(self, kind: str, padding: Any) -> pooling.Pool2d:
        kernel, stride, gaps = (as_pair(v, 1) for v in (self.kernel, self.stride, self.dilation))
        return pooling.Pool2d(kind, kernel, stride, padding, gaps)

    def apply(self, kind: str, images: Tensor, padding: Any) -> Tensor:
        if any(isinstance(width, Size) for width in padding[:2]):
            filler = self.op(kind, padding).filler
            images = movement.pad(images, (0, 0, *padding[:2]), (0,) * 4, filler)
            padding = (0, 0, *padding[2:])
        return dispatch.apply(self.op(kind, padding), images)


def max_pool(input: Tensor, window: Window, return_indices: bool = False) -> Any:
    """The maximum of each window and, if asked, its position in the flattened spatial axes."""
    x, spatial, padding = creation.as_tensor(input), len(window.kernel), window.padding()
    images = as_images(f"max_pool{spatial}d", x, spatial)
    y = from_images(window.apply("max", images, padding), x, spatial)
    if not return_indices:
        return y
    height, width = images.type.shape[2:]
    places = movement.reshape_unchecked(creation.iota(height * width), (1, 1, height, width))
    return y, from_images(window.op("max", padding).at_maxima(images, places), x, spatial)


def avg_pool(
    input: Tensor, window: Window, count_include_pad: bool = True, divisor: int | None = None
) -> Tensor:
    """The mean of each window. What `ceil_mode` adds beyond the padding is never counted."""
    x, spatial, padding = creation.as_tensor(input), len(window.kernel), window.padding()
    images = as_images(f"avg_pool{spatial}d", x, spatial)
    total, (height, width) = window.apply("sum", images, padding), images.type.shape[2:]
    if count_include_pad:
        (top, left), (bottom, right) = as_pair(window.before, 0), as_pair(window.after, 0)
        height, width = height + top + bottom, width + left + right
        padding = (0, 0, padding[2] - bottom, padding[3] - right)
    count: Any = sizes.product(window.kernel) if divisor is None else divisor
    if divisor is None and padding != (0, 0, 0, 0):
        count = window.apply("sum", creation.full((1, 1, height, width), 1, x.dtype), padding)
    return from_images(total / count, x, spatial)


def _window(spatial: int, kernel: Any, stride: Any, padding: Any, gap: Any, ceil: bool) -> Window:
    kernel = integers("kernel_size", kernel, spatial)
    stride = kernel if stride is None else integers("stride", stride, spatial)
    padding = integers("padding", padding, spatial, least=0)
    if any(2 * width > size for width, size in zip(padding, kernel, strict=True)):
        raise ArgumentError(f"A padding of {padding} is more than half the window {kernel}.")
    return Window(kernel, stride, padding, padding, integers("dilation", gap, spatial), ceil)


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
    window = _window(1, kernel_size, stride, padding, dilation, ceil_mode)
    return max_pool(input, window, return_indices)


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
    window = _window(2, kernel_size, stride, padding, dilation, ceil_mode)
    return max_pool(input, window, return_indices)


def avg_pool1d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """The mean of each window over the last axis."""
    window = _window(1, kernel_size, stride, padding, 1, ceil_mode)
    return avg_pool(input, window, count_include_pad)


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
    window = _window(2, kernel_size, stride, padding, 1, ceil_mode)
    return avg_pool(input, window, count_include_pad, divisor_override)
