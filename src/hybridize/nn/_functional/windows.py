"""A window that slides over any number of spatial axes, which follow the batch and the channels."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hybridize._errors import ArgumentError
from hybridize._ir import Dim, Shape, sizes
from hybridize._ops import Tensor, checks, dispatch, movement


class Axis(NamedTuple):
    """The window along one axis. Pooling alone also takes a free kernel and stride."""

    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    before: Dim = 0
    after: Dim = 0

    @property
    def span(self) -> int:
        return self.dilation * (self.kernel - 1) + 1

    def windows(self, size: Dim) -> Dim:
        """How many windows fit."""
        room = size + self.before + self.after - self.span
        checks.require_at_least(room, 0, "An input of size {} is smaller than the window.", size)
        return sizes.floor_div(room, self.stride) + 1

    def reach(self, count: Dim) -> Dim:
        """How far this many windows extend."""
        return (count - 1) * self.stride + self.span

    def padded_by(self, total: Dim, odd_at_end: bool) -> Axis:
        half = sizes.floor_div(total, 2)
        before = half if odd_at_end else total - half
        return self._replace(before=before, after=total - before)

    def same(self, size: Dim, odd_at_end: bool) -> Axis:
        """Padded so that there is a window for each stride of the input."""
        reach = self.reach(sizes.ceil_div(size, self.stride))
        return self.padded_by(sizes.larger(reach - size, 0), odd_at_end)

    def rounded_up(self, size: Dim) -> Axis:
        """With room for a last, partial window, if that starts before the padding at the end."""
        last = sizes.ceil_div(size + self.before + self.after - self.span, self.stride)
        last = sizes.smaller(last, sizes.floor_div(size + self.before - 1, self.stride))
        return self._replace(after=last * self.stride + self.span - size - self.before)


def axes_of(
    kernel: Sequence[int], strides: Sequence[int], dilations: Sequence[int], pads: Sequence[Dim]
) -> list[Axis]:
    """`pads` holds the widths before each axis, then those after. An empty list is the default."""
    rank = len(kernel)
    strides, dilations = strides or [1] * rank, dilations or [1] * rank
    pads = pads or [0] * (2 * rank)
    if min((*kernel, *strides, *dilations)) < 1:
        raise ArgumentError("Kernel sizes, strides and dilations must be positive.")
    rows = zip(kernel, strides, dilations, pads[:rank], pads[rank:], strict=True)
    return [Axis(*row) for row in rows]


def extended(axes: Sequence[Axis], overhang: Sequence[Dim]) -> list[Axis]:
    """The same windows, free to reach this far past the padding at the end."""
    pairs = zip(axes, overhang, strict=True)
    return [axis._replace(after=axis.after + extra) for axis, extra in pairs]


def with_height(axes: Sequence[Axis]) -> list[Axis]:
    """One spatial axis is the width of an image of height 1."""
    return [Axis(), *axes] if len(axes) == 1 else list(axes)


def require_fit(x: Tensor, axes: Sequence[Axis]) -> None:
    checks.require_rank("This window", x.type, len(axes) + 2, "(batch, channels, ...)")


def counts(x: Tensor, axes: Sequence[Axis]) -> Shape:
    return tuple(axis.windows(size) for axis, size in zip(axes, x.type.shape[2:], strict=True))


def padded(x: Tensor, axes: Sequence[Axis], filler: float = 0) -> Tensor:
    """`x` with the padding of its first spatial axes made real. Nothing is cropped at the end."""
    rest = [0] * (x.ndim - 2 - len(axes))
    before = [0, 0, *(axis.before for axis in axes), *rest]
    after = [0, 0, *(sizes.larger(axis.after, 0) for axis in axes), *rest]
    return movement.pad(x, before, after, filler)


def positions(axes: Sequence[Axis]) -> Iterator[tuple[int, ...]]:
    """The offset of each tap from the window's corner."""
    return itertools.product(*(range(0, axis.span, axis.dilation) for axis in axes))


def tap(image: Tensor, axes: Sequence[Axis], position: Sequence[int], shape: Shape) -> Tensor:
    """What one tap of each window sees of a padded image."""
    steps = (1, 1, *(axis.stride for axis in axes))
    window = movement.Slice((0, 0, *position), steps, (*image.type.shape[:2], *shape))
    return dispatch.apply(window, image)


def depth_into_batch(x: Tensor) -> Tensor:
    n, channels, depth, *rest = x.type.shape
    return movement.reshape_unchecked(movement.move_axis(x, 2, 1), (n * depth, channels, *rest))


def depth_out_of_batch(x: Tensor, n: Dim, depth: Dim) -> Tensor:
    return movement.move_axis(movement.reshape_unchecked(x, (n, depth, *x.type.shape[1:])), 1, 2)


def without_height(x: Tensor) -> Tensor:
    return movement.reshape_unchecked(x, (*x.type.shape[:2], x.type.shape[3]))
