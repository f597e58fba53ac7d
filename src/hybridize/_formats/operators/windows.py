"""Convolution and pooling over one to three spatial axes, channels first."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hybridize._errors import ShapeError, UnsupportedError
from hybridize._formats.operators import arrays
from hybridize._formats.operators.arrays import view
from hybridize._ir import Size, sizes
from hybridize._ops import Tensor, convolution, creation, dispatch, movement, pooling, reductions
from hybridize._ops import elementwise as e
from hybridize.nn import functional as F


class Geometry(NamedTuple):
    """One entry for each spatial axis."""

    stride: Any
    before: Any
    after: Any
    dilation: Any

    def with_unit_height(self) -> Geometry:
        return Geometry((1, *self.stride), (0, *self.before), (0, *self.after), (1, *self.dilation))

    def without_depth(self) -> Geometry:
        return Geometry(*(tuple(field[1:]) for field in self))


def _require_rank(x: Tensor, geometry: Geometry) -> None:
    rank = len(geometry.stride)
    if not 1 <= rank <= 3:
        raise UnsupportedError(f"windows over {rank} axes are not supported.")
    if x.ndim != rank + 2:
        raise ShapeError(
            f"The input has shape {x.type.shape}, but it needs {rank + 2} axes: "
            f"the batch, the channels and {rank} more."
        )


def _depth_taps(
    x: Tensor, kernel: int, geometry: Geometry, filler: float
) -> tuple[list[Tensor], Any]:
    """What each step of a window's depth sees, as a batch of images; and how to unfold that."""
    stride, before, after, dilation = (field[0] for field in geometry)
    if kernel > 1 << 10:
        raise UnsupportedError(f"a window cannot be {kernel} deep.")
    x = movement.pad(x, (0, 0, before, 0, 0), (0, 0, after, 0, 0), filler)
    room = x.type.shape[2] - dilation * (kernel - 1)
    count = sizes.ceil_div(room, stride)
    taps = [arrays.window(x, 2, index * dilation, room) for index in range(kernel)]
    taps = [movement.narrow(tap, 2, 0, count, stride) for tap in taps]

    def unfold(y: Tensor) -> Tensor:
        return movement.move_axis(view(y, (x.type.shape[0], count, *y.type.shape[1:])), 1, 2)

    return [arrays.merge(movement.move_axis(tap, 2, 1), 0, 2) for tap in taps], unfold


def convolve(x: Tensor, weight: Tensor, geometry: Geometry, groups: int) -> Tensor:
    _require_rank(x, geometry)
    if x.ndim == 3:
        x, weight = movement.expand_dims(x, 2), movement.expand_dims(weight, 2)
        return arrays.squeeze(convolve(x, weight, geometry.with_unit_height(), groups), 2)
    if x.ndim == 5:
        taps, unfold = _depth_taps(x, weight.shape[2], geometry, 0.0)
        plane = geometry.without_depth()
        parts = [convolve(tap, weight[:, :, i], plane, groups) for i, tap in enumerate(taps)]
        return unfold(functools.reduce(e.add, parts))
    padding = (*geometry.before, *geometry.after)
    return convolution.conv2d(x, weight, geometry.stride, padding, geometry.dilation, groups)


def full_sizes(x: Tensor, weight: Tensor, geometry: Geometry) -> list[Any]:
    """The spatial sizes of a transposed convolution before its padding is cut off."""
    fields = (x.type.shape[2:], weight.type.shape[2:], geometry.stride, geometry.dilation)
    return [(n - 1) * s + d * (k - 1) + 1 for n, k, s, d in zip(*fields, strict=True)]


def convolve_transposed(x: Tensor, weight: Tensor, geometry: Geometry, groups: int) -> Tensor:
    """A negative `after` adds to the result's size."""
    _require_rank(x, geometry)
    if x.ndim == 3:
        x, weight = movement.expand_dims(x, 2), movement.expand_dims(weight, 2)
        wide = convolve_transposed(x, weight, geometry.with_unit_height(), groups)
        return arrays.squeeze(wide, 2)
    if x.ndim == 5:
        raise UnsupportedError("3-D transposed convolution is not supported.")
    stride, before, after, dilation = geometry
    full = full_sizes(x, weight, geometry)
    size = tuple(n - low - high for n, low, high in zip(full, before, after, strict=True))
    op = convolution.ConvTranspose2d(stride, (*before, *after), dilation, groups, size)
    return dispatch.apply(op, x, convolution.fixed_weight(weight))


def add_bias(x: Tensor, bias: Tensor | None) -> Tensor:
    return x if bias is None else x + arrays.along(bias, 1, x.ndim)


def _fold(kind: str, x: Tensor, kernel: Any, geometry: Geometry) -> Tensor:
    filler = -math.inf if kind == "max" else 0.0
    if x.ndim == 3:
        wide = _fold(kind, movement.expand_dims(x, 2), (1, *kernel), geometry.with_unit_height())
        return arrays.squeeze(wide, 2)
    if x.ndim == 5:
        taps, unfold = _depth_taps(x, kernel[0], geometry, filler)
        planes = functools.reduce(e.maximum if kind == "max" else e.add, taps)
        return unfold(_fold(kind, planes, kernel[1:], geometry.without_depth()))
    stride, before, after, _ = geometry
    if any(isinstance(width, Size) for width in before):
        x, before = movement.pad(x, (0, 0, *before), (0,) * 4, filler), (0, 0)
    return dispatch.apply(pooling.Pool2d(kind, tuple(kernel), stride, (*before, *after)), x)


def ceil_overhang(geometry: Geometry) -> list[int]:
    """How far windows may reach past the padding, for their number to be rounded up."""
    return [stride - 1 for stride in geometry.stride]


def pool(
    kind: str,
    x: Tensor,
    kernel: Sequence[int],
    geometry: Geometry,
    overhang: Any,
    count_padding: bool,
) -> Tensor:
    """Pool by `max`, `sum` or `avg`. An average never counts the overhang."""
    _require_rank(x, geometry)
    after = tuple(a + b for a, b in zip(geometry.after, overhang, strict=True))
    reach = geometry._replace(after=after)
    result = _fold("max" if kind == "max" else "sum", x, kernel, reach)
    if kind == "max" and any(sizes.known_at_least(*p) for p in zip(after, kernel, strict=True)):
        return e.maximum(result, float(np.finfo(x.dtype).min))  # for a window wholly in the padding
    if kind != "avg":
        return result
    shape = x.type.shape[2:]
    if count_padding:
        shape = tuple(map(sum, zip(shape, geometry.before, geometry.after, strict=True)))
        reach = geometry._replace(before=(0,) * len(shape), after=overhang)
    if all(width == 0 for width in (*reach.before, *reach.after)):
        return result / math.prod(kernel)
    return result / _fold("sum", creation.full((1, 1, *shape), 1, x.dtype), kernel, reach)


def pool_globally(kind: str, x: Tensor) -> Tensor:
    reduce = {"max": reductions.max, "sum": reductions.sum, "avg": reductions.mean}[kind]
    return reduce(x, tuple(range(2, x.ndim)), keepdims=True)


def pool_adaptively(kind: str, x: Tensor, size: Sequence[Any]) -> Tensor:
    if all(length == 1 for length in size):
        return pool_globally(kind, x)
    if x.ndim != 4:
        raise UnsupportedError("adaptive pooling to a size above 1 is supported only in 2-D.")
    return (F.adaptive_max_pool2d if kind == "max" else F.adaptive_avg_pool2d)(x, tuple(size))
