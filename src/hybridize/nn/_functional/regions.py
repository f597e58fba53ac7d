"""Pooling regions of images. All regions advance together, by one sample in each trip of a loop."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from hybridize._errors import ArgumentError
from hybridize._ops import (
    Tensor,
    checks,
    control,
    creation,
    gathering,
    movement,
    reductions,
)
from hybridize._ops import elementwise as e
from hybridize.nn._functional import arrays
from hybridize.nn._functional.arguments import Sizes, integers
from hybridize.nn._functional.sampling import Tap, corners, linear_taps, sample
from hybridize.nn._functional.suppression import as_boxes

_MOST_SAMPLES = 1 << 24


def _greatest(x: Tensor) -> Tensor:
    """The greatest count, or zero where there are none."""
    return reductions.max(movement.pad(arrays.flat(arrays.as_indices(x)), [1], [0]))


def _regions(image: Tensor, batch: Tensor, boxes: Tensor) -> tuple[Tensor, list[Tensor]]:
    batch = gathering.valid_indices(arrays.as_indices(batch), image.type.shape[0], wraps=False)
    return arrays.along(batch, 0, 3), [arrays.along(c, 0, 3) for c in arrays.columns(boxes, 4)]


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
    batch, (left, top, right, bottom) = _regions(image, batch, boxes - 0.5 if aligned else boxes)
    extents = [bottom - top, right - left]
    bins = [(d if aligned else e.maximum(d, 1)) / n for d, n in zip(extents, size, strict=True)]
    counts = [creation.full_like(d, samples) if samples > 0 else e.ceil(d) for d in bins]
    total = e.maximum(counts[0], 0) * e.maximum(counts[1], 0)
    message = "A region is too large to sample each pixel. Clip the boxes to the image."
    checks.check(~reductions.any(total > _MOST_SAMPLES), ArgumentError, message)
    across = e.maximum(_greatest(counts[1]), 1)

    def place(axis: int, start: Tensor, index: Tensor) -> tuple[list[Tap], Tensor]:
        """A place up to one pixel outside the image counts as on its edge."""
        limit = image.type.shape[2 + axis]
        cells = arrays.count_up(size[axis], image.dtype, 1 + axis, 3)
        at = start + cells * bins[axis] + (index + 0.5) * bins[axis] / e.maximum(counts[axis], 1)
        return linear_taps(arrays.clip(at, 0, limit - 1)), (at >= -1) & e.less_equal(at, limit)

    def see_sample(index: Tensor, state: list[Tensor]) -> tuple[bool, list[Tensor]]:
        row, column = (e.astype(at, image.dtype) for at in (index // across, index % across))
        y, y_is_near = place(0, top, row)
        x, x_is_near = place(1, left, column)
        seen = functools.reduce(combine, corners(image, batch, [y, x]))
        seen = e.where(movement.expand_dims(y_is_near & x_is_near, -1), seen, 0)
        wanted = movement.expand_dims((row < counts[0]) & (column < counts[1]), -1)
        return True, [combine(state[0], e.where(wanted, seen, neutral))]

    combine = e.maximum if largest else e.add
    neutral = -math.inf if largest else 0.0
    start = creation.full((boxes.type.shape[0], *size, image.type.shape[1]), neutral, image.dtype)
    _, (pooled,) = control.loop(see_sample, [start], limit=_greatest(counts[0]) * across)
    pooled = movement.move_axis(pooled, -1, 1)
    total = arrays.along(total, 0, 4)
    return e.where(total > 0, pooled, 0) if largest else pooled / e.maximum(total, 1)


def _pixels(image: Tensor, batch: Tensor, y: Tensor, x: Tensor) -> Tensor:
    return sample(image, batch, [[Tap(y, 1.0)], [Tap(x, 1.0)]])


def pool_regions(image: Tensor, batch: Tensor, boxes: Tensor, size: Sequence[int]) -> Tensor:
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
