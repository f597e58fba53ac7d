"""Pooling regions of images."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from hybridize._errors import ArgumentError
from hybridize._ir import Dim
from hybridize._ops import (
    Tensor,
    checks,
    control,
    creation,
    dispatch,
    gathering,
    movement,
    reductions,
    scalar,
)
from hybridize._ops import elementwise as e
from hybridize.nn._functional import arrays
from hybridize.nn._functional.arguments import Sizes, integers
from hybridize.nn._functional.recurrent import scan
from hybridize.nn._functional.sampling import Tap, corners, linear_taps, pixel_rows, sample
from hybridize.nn._functional.suppression import as_boxes

_LONGEST_SIDE = 1 << 20


def _greatest(x: Tensor) -> Tensor:
    """The greatest count, or zero where there are none."""
    return reductions.max(movement.pad(arrays.flat(arrays.as_indices(x)), [1], [0]))


def _bin_taps(
    start: Tensor, length: Tensor, bins: int, samples: Dim, size: Dim, axis: int
) -> list[Tap]:
    """Taps whose bins lie along `axis` of four, and their samples along the next.

    A place up to one pixel outside the image counts as on its edge.
    """
    bin = arrays.count_up(bins, start.dtype, axis, 4)
    within = arrays.count_up(samples, start.dtype, axis + 1, 4) + 0.5
    width = length / bins
    places = start + bin * width + within * width / creation.number(samples, start.dtype)
    near = (places >= -1) & e.less_equal(places, size)
    taps = linear_taps(arrays.clip(places, 0, size - 1))
    return [Tap(place, e.where(near, weight, 0)) for place, weight in taps]


def align_regions(
    image: Tensor,
    batch: Tensor,
    boxes: Tensor,
    size: Sequence[int],
    samples: int,
    aligned: bool,
    largest: bool = False,
) -> Tensor:
    """Average a grid of samples in each bin of each box. Without `samples`, one for each pixel.

    `largest` takes the greatest of the weighted pixels instead.
    """
    n, channels, *extents = image.type.shape
    batch = gathering.valid_indices(arrays.as_indices(batch), n, wraps=False)
    boxes = boxes - 0.5 if aligned else boxes
    if samples <= 0:
        message = "A region is too large to sample each pixel. Clip the boxes to the image."
        too_large = boxes[:, 2:] - boxes[:, :2] > _LONGEST_SIDE
        checks.check(~reductions.any(too_large), ArgumentError, message)
    pixels = pixel_rows(image)

    def one_region(index: Tensor, _: list[Tensor]) -> list[Tensor]:
        box, number = (dispatch.apply(gathering.Take(0), t, index) for t in (boxes, batch))
        taps = []
        total = creation.size_value(1)
        for axis, bins in enumerate(size):
            start = box[1 - axis]
            length = box[3 - axis] - start if aligned else e.maximum(box[3 - axis] - start, 1)
            count: Dim = samples
            if samples <= 0:
                count = scalar.as_size(arrays.as_indices(e.ceil(length / bins)), signed=False)
            taps.append(_bin_taps(start, length, bins, count, extents[axis], 2 * axis))
            total = total * creation.size_value(count)
        parts = corners(pixels, extents, number, taps)
        if largest:
            best = dispatch.apply(
                reductions.Reduce("max", (1, 3)), functools.reduce(e.maximum, parts)
            )
            pooled = e.where(total > 0, arrays.squeeze(best, (1, 3)), 0)
        else:
            divisor = e.astype(e.maximum(total, 1), image.dtype)
            pooled = reductions.sum(functools.reduce(e.add, parts), (1, 3)) / divisor
        return [movement.move_axis(pooled, 2, 0)]

    blank = creation.full((channels, *size), 0, image.dtype)
    return scan(one_region, creation.iota(boxes.type.shape[0]), [blank])[0]


def _pixels(image: Tensor, batch: Tensor, y: Tensor, x: Tensor) -> Tensor:
    return sample(image, batch, [[Tap(y, 1.0)], [Tap(x, 1.0)]])


def pool_regions(image: Tensor, batch: Tensor, boxes: Tensor, size: Sequence[int]) -> Tensor:
    """The maximum over each bin of each box, and zero for an empty bin."""
    batch = gathering.valid_indices(arrays.as_indices(batch), image.type.shape[0], wraps=False)
    batch = arrays.along(batch, 0, 3)
    edges = arrays.columns(arrays.round_half_away(boxes), 4)
    left, top, right, bottom = (arrays.along(edge, 0, 3) for edge in edges)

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
        seen = _pixels(image, batch, y, x)
        # Selecting the first maximum gives it the whole gradient.
        return True, [e.where((seen > state[0]) | (seen != seen), seen, state[0])]

    first = _pixels(image, batch, y0, x0)
    _, (best,) = control.loop(see_pixel, [first], limit=_greatest(y1 - y0) * across)
    filled = movement.expand_dims((y1 > y0) & (x1 > x0), -1)
    return movement.move_axis(e.where(filled, best, 0), -1, 1)


def _numbered(name: str, x: Tensor, boxes: Tensor | Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """The image of each box, and the boxes, which get no gradient."""
    checks.require_rank(name, x.type, 4, "(batch, channels, height, width)")
    checks.require_floats(name, x.type)
    if isinstance(boxes, list | tuple):
        if not boxes:
            raise ArgumentError(f"{name} got an empty list. Give a tensor of boxes for each image.")
        parts = [e.astype(as_boxes(name, part), x.dtype).detach() for part in boxes]
        images = [creation.full(p.type.shape[:1], i, x.dtype) for i, p in enumerate(parts)]
        return movement.concat(images), movement.concat(parts)
    rows = creation.as_tensor(boxes, x.dtype).detach()
    message = f"{name} got boxes of shape {{}}. Give rows of (image, x1, y1, x2, y2)."
    checks.require_same_shape(rows.type.shape[1:], (5,), message, rows.type.shape)
    return rows[:, 0], rows[:, 1:]


def roi_align(
    input: Tensor,
    boxes: Tensor | Sequence[Tensor],
    output_size: Sizes,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Tensor:
    """The mean of bilinear samples in each bin of each box: `(boxes, channels, *output_size)`.

    `boxes` has rows of `(image, x1, y1, x2, y2)`, or is a list of each image's `(n, 4)` boxes.
    """
    x = creation.as_tensor(input)
    images, found = _numbered("roi_align", x, boxes)
    size = integers("output_size", output_size, 2)
    return align_regions(x, images, found * spatial_scale, size, sampling_ratio, aligned)


def roi_pool(
    input: Tensor, boxes: Tensor | Sequence[Tensor], output_size: Sizes, spatial_scale: float = 1.0
) -> Tensor:
    """Like `roi_align`, but the maximum of the whole pixels in each bin."""
    x = creation.as_tensor(input)
    images, found = _numbered("roi_pool", x, boxes)
    return pool_regions(x, images, found * spatial_scale, integers("output_size", output_size, 2))
