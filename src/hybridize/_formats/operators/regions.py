"""Pooling regions of images, as MXNet and Paddle do it."""

from __future__ import annotations

from collections.abc import Sequence

from hybridize._formats.operators import arrays
from hybridize._formats.operators.sampling import Tap, linear_taps, sample
from hybridize._ops import (
    Tensor,
    control,
    creation,
    gathering,
    movement,
    reductions,
)
from hybridize._ops import elementwise as e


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

    def place(axis: int, start: Tensor, index: Tensor) -> tuple[Tensor, Tensor]:
        index, limit = e.astype(index, image.dtype), image.type.shape[2 + axis]
        cells = arrays.count_up(size[axis], image.dtype, 1 + axis, 3)
        at = start + cells * bins[axis] + (index + 0.5) * bins[axis] / e.maximum(counts[axis], 1)
        wanted = (index < counts[axis]) & (at >= -1) & e.less_equal(at, limit)
        return arrays.clip(at, 0, limit - 1), wanted

    def add_sample(index: Tensor, state: list[Tensor]) -> tuple[bool, list[Tensor]]:
        (y, row), (x, column) = place(0, top, index // across), place(1, left, index % across)
        wanted = movement.expand_dims(row & column, -1)
        return True, [
            state[0] + e.where(wanted, sample(image, batch, [linear_taps(y), linear_taps(x)]), 0)
        ]

    zeros = creation.full((boxes.type.shape[0], *size, image.type.shape[1]), 0, image.dtype)
    _, (total,) = control.loop(add_sample, [zeros], limit=_greatest(counts[0]) * across)
    return movement.move_axis(total, -1, 1) / arrays.along(
        e.maximum(counts[0] * counts[1], 1), 0, 4
    )


def _pixels(image: Tensor, batch: Tensor, y: Tensor, x: Tensor) -> Tensor:
    return sample(image, batch, [[Tap(y, 1.0)], [Tap(x, 1.0)]])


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
        return True, [e.maximum(state[0], _pixels(image, batch, y, x))]

    first = _pixels(image, batch, y0, x0)
    _, (best,) = control.loop(see_pixel, [first], limit=_greatest(y1 - y0) * across)
    filled = movement.expand_dims((y1 > y0) & (x1 > x0), -1)
    return movement.move_axis(e.where(filled, best, 0), -1, 1)
