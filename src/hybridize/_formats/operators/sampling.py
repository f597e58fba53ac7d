"""Reading images between their pixels: resizing, warping, regions and deformable convolution."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from hybridize._formats.operators import arrays, values
from hybridize._formats.operators.arrays import view
from hybridize._formats.operators.windows import Geometry
from hybridize._ir import Dim, dtypes
from hybridize._ops import Tensor, checks, control, creation, gathering, movement, reductions
from hybridize._ops import elementwise as e
from hybridize._ops.windows import output_sizes
from hybridize.nn._functional.resizing import sample_cubic, sample_linear


def scaled_size(size: Dim, scale: float) -> Dim:
    """A size times a factor, in float32 and rounded down."""
    top, bottom = float(scale).as_integer_ratio()
    if max(top, bottom) <= 1 << 10:
        return size * top // bottom
    exact = creation.number(size, dtypes.float32) * scale
    return values.sizes_of(arrays.as_indices(exact))[0]


def source_positions(size: Dim, length: Dim, rule: str, scale: float | None = None) -> Tensor:
    """Where each of `length` outputs lies among `size` inputs: `corners`, `centres` or `origin`."""
    places = arrays.count_up(length, dtypes.float32)
    old, new = (creation.number(n, dtypes.float32) for n in (size, length))
    if rule == "corners":
        return places * ((old - 1) / e.maximum(new - 1, 1))
    ratio = old / new if scale is None else 1 / creation.number(scale, dtypes.float32)
    ratio = e.where(new > 1, ratio, 0)
    return (places + 0.5) * ratio - 0.5 if rule == "centres" else places * ratio


def interpolate(x: Tensor, axis: int, positions: Tensor, method: str) -> Tensor:
    """Resample one axis by the `nearest` pixel at or before each position, `linear` or `cubic`."""
    if method == "nearest":
        return arrays.take_clipped(x, e.floor(positions), axis)
    sample = sample_linear if method == "linear" else sample_cubic
    return sample(x, axis, e.astype(positions, x.dtype))


def pixels(image: Tensor, batch: Tensor, y: Tensor, x: Tensor) -> Tensor:
    """The channels, on a new last axis, at whole positions. Outside the image they are zero."""
    _, _, height, width = image.type.shape
    rows = arrays.merge(movement.move_axis(image, 1, -1), 0, 3)
    y, x = arrays.as_indices(y), arrays.as_indices(x)
    inside = (y >= 0) & (x >= 0) & e.less(y, height) & e.less(x, width)
    found = arrays.take_clipped(rows, e.multiply(e.multiply(batch, height) + y, width) + x, 0)
    return e.where(movement.expand_dims(inside, -1), found, 0)


def bilinear(image: Tensor, batch: Tensor, y: Tensor, x: Tensor) -> Tensor:
    """Like `pixels`, at any position."""
    top, left = e.floor(y), e.floor(x)
    parts = [
        pixels(image, batch, row, column) * movement.expand_dims(row_weight * column_weight, -1)
        for row, row_weight in ((top, 1 - (y - top)), (top + 1, y - top))
        for column, column_weight in ((left, 1 - (x - left)), (left + 1, x - left))
    ]
    return functools.reduce(e.add, parts)


def _greatest(x: Tensor) -> Tensor:
    """The greatest count, or zero where there are none."""
    return reductions.max(movement.pad(arrays.flat(arrays.as_indices(x)), [1], [0]))


def _regions(image: Tensor, batch: Tensor, boxes: Tensor) -> tuple[Tensor, list[Tensor]]:
    batch = gathering.valid_indices(arrays.as_indices(batch), image.type.shape[0], wraps=False)
    return arrays.along(batch, 0, 3), [arrays.along(c, 0, 3) for c in arrays.columns(boxes, 4)]


def roi_align(
    image: Tensor, batch: Tensor, boxes: Tensor, size: Sequence[int], samples: int, aligned: bool
) -> Tensor:
    """Average a grid of samples in each bin of each box. Without `samples`, one for each pixel."""
    batch, (left, top, right, bottom) = _regions(image, batch, boxes - 0.5 if aligned else boxes)
    extents = [bottom - top, right - left]
    bins = [(d if aligned else e.maximum(d, 1)) / n for d, n in zip(extents, size, strict=True)]
    counts = [creation.full_like(d, samples) if samples > 0 else e.ceil(d) for d in bins]
    across = e.maximum(_greatest(counts[1]), 1)

    def place(axis: int, start: Tensor, sample: Tensor) -> tuple[Tensor, Tensor]:
        sample, limit = e.astype(sample, image.dtype), image.type.shape[2 + axis]
        cells = arrays.count_up(size[axis], image.dtype, 1 + axis, 3)
        at = start + cells * bins[axis] + (sample + 0.5) * bins[axis] / e.maximum(counts[axis], 1)
        wanted = (sample < counts[axis]) & (at >= -1) & e.less_equal(at, limit)
        return arrays.clip(at, 0, limit - 1), wanted

    def add_sample(index: Tensor, state: list[Tensor]) -> tuple[bool, list[Tensor]]:
        (y, row), (x, column) = place(0, top, index // across), place(1, left, index % across)
        wanted = movement.expand_dims(row & column, -1)
        return True, [state[0] + e.where(wanted, bilinear(image, batch, y, x), 0)]

    zeros = creation.full((boxes.type.shape[0], *size, image.type.shape[1]), 0, image.dtype)
    _, (total,) = control.loop(add_sample, [zeros], limit=_greatest(counts[0]) * across)
    return movement.move_axis(total, -1, 1) / arrays.along(
        e.maximum(counts[0] * counts[1], 1), 0, 4
    )


def roi_pool(image: Tensor, batch: Tensor, boxes: Tensor, size: Sequence[int]) -> Tensor:
    """The maximum over each bin of each box, and zero for an empty bin."""
    batch, (left, top, right, bottom) = _regions(image, batch, arrays.round_half_away(boxes))

    def span(axis: int, start: Tensor, end: Tensor) -> list[Tensor]:
        step = e.maximum(end - start + 1, 1) / size[axis]
        cells = arrays.count_up(size[axis], image.dtype, 1 + axis, 3)
        edges = (e.floor(cells * step), e.ceil((cells + 1) * step))
        limit = image.type.shape[2 + axis]
        return [arrays.as_indices(arrays.clip(edge + start, 0, limit)) for edge in edges]

    (y0, y1), (x0, x1) = span(0, top, bottom), span(1, left, right)
    across = e.maximum(_greatest(x1 - x0), 1)

    def see_pixel(index: Tensor, state: list[Tensor]) -> tuple[bool, list[Tensor]]:
        y, x = e.minimum(y0 + index // across, y1 - 1), e.minimum(x0 + index % across, x1 - 1)
        return True, [e.maximum(state[0], pixels(image, batch, y, x))]

    first = pixels(image, batch, y0, x0)
    _, (best,) = control.loop(see_pixel, [first], limit=_greatest(y1 - y0) * across)
    filled = movement.expand_dims((y1 > y0) & (x1 > x0), -1)
    return movement.move_axis(e.where(filled, best, 0), -1, 1)


def deformable_convolve(
    x: Tensor,
    offset: Tensor,
    mask: Any,
    weight: Tensor,
    geometry: Geometry,
    groups: tuple[int, int],
) -> Tensor:
    """`groups` holds the number of groups of the weight, then of the offsets."""
    (batch, channels, *image), (out, _, *kernel) = x.type.shape, weight.type.shape
    stride, before, after, dilation = geometry
    size = output_sizes("conv2d", tuple(image), tuple(kernel), stride, (*before, *after), dilation)
    sets, each = batch * groups[1], channels // groups[1]
    message = "Offsets of shape {} do not fit an output of size {}."
    checks.require_same_shape(offset.type.shape[2:], size, message, offset.type.shape, size)
    offset = movement.reshape(offset, (sets, *kernel, 2, *size))
    y, across = (
        offset[:, :, :, a]
        + arrays.count_up(kernel[a], x.dtype, 1 + a, 5) * dilation[a]
        + (arrays.count_up(size[a], x.dtype, 3 + a, 5) * stride[a] - before[a])
        for a in range(2)
    )
    seen = bilinear(movement.reshape(x, (sets, each, *image)), creation.iota(sets, 0, 5), y, across)
    if mask is not None:
        seen = seen * movement.reshape(mask, (sets, *kernel, *size, 1))
    filters = movement.reshape(weight, (groups[0], out // groups[0], -1))
    shape = (batch, groups[0], filters.type.shape[2], size[0] * size[1])
    return view(
        filters @ movement.reshape(movement.move_axis(seen, -1, 1), shape), (batch, out, *size)
    )
