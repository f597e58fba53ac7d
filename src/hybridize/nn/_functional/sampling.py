"""Reading images at places that are data."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import NamedTuple

from hybridize._errors import ArgumentError, ShapeError
from hybridize._ir import Dim, dtypes, sizes
from hybridize._ops import Tensor, checks, creation, dispatch, movement, scalar
from hybridize._ops import elementwise as e
from hybridize._ops.gathering import Take
from hybridize._ops.movement import reshape_unchecked
from hybridize._ops.products import matrix_transpose
from hybridize.nn._functional import arrays
from hybridize.nn._functional.activations import clamp
from hybridize.nn._functional.arguments import require_choice
from hybridize.nn._functional.resizing import cubic_weight


class Tap(NamedTuple):
    """Whole-numbered places along one axis, and their weights. Outside the image lie zeros."""

    place: Tensor
    weight: Tensor | float


def linear_taps(places: Tensor) -> list[Tap]:
    low = e.floor(places)
    return [Tap(low, 1 - (places - low)), Tap(low + 1, places - low)]


def _cubic_taps(places: Tensor) -> list[Tap]:
    neighbours = [e.floor(places) + offset for offset in range(-1, 3)]
    return [Tap(at, cubic_weight(abs(at - places))) for at in neighbours]


def pixel_rows(x: Tensor) -> Tensor:
    """`(batch, channels, ...) -> (pixels, channels)`."""
    n, channels, *extents = x.type.shape
    checks.require_at_least(sizes.product(extents), 1, "An empty image cannot be sampled.")
    return reshape_unchecked(movement.move_axis(x, 1, -1), (n * sizes.product(extents), channels))


def corners(
    pixels: Tensor, extents: Sequence[Dim], image: Tensor, taps: Sequence[Sequence[Tap]]
) -> list[Tensor]:
    """The weighted `pixel_rows` of each combination of taps, with the channels last.

    `image` holds the batch index of each place.
    """
    found = []
    for corner in itertools.product(*taps):
        offsets = image
        weight = creation.number(1, pixels.dtype)
        inside = creation.number(True, dtypes.bool_)
        for tap, extent in zip(corner, extents, strict=True):
            index = e.astype(tap.place, dtypes.int64)
            size = creation.size_value(extent)
            inside = inside & (index >= 0) & (index < size)
            offsets = offsets * size + e.maximum(e.minimum(index, size - 1), 0)
            weight = weight * tap.weight
        seen = e.where(
            movement.expand_dims(inside, -1), dispatch.apply(Take(0), pixels, offsets), 0
        )
        found.append(seen * movement.expand_dims(e.astype(weight, pixels.dtype), -1))
    return found


def sample(x: Tensor, image: Tensor, taps: Sequence[Sequence[Tap]]) -> Tensor:
    return functools.reduce(operator.add, corners(pixel_rows(x), x.type.shape[2:], image, taps))


def _reflected(places: Tensor, low: float, high: Tensor) -> Tensor:
    span = high - low
    folded = abs(places - low) % e.where(span > 0, 2 * span, 1)
    return e.where(span > 0, low + e.minimum(folded, 2 * span - folded), 0)


def _nearest_taps(places: Tensor) -> list[Tap]:
    return [Tap(e.round(places), 1.0)]


_MODES = {"bilinear": linear_taps, "nearest": _nearest_taps, "bicubic": _cubic_taps}
PADDING_MODES = ("zeros", "border", "reflection")


def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """Reads images at the grid's places, which run from -1 to 1 and name the last axis first.

    `(n, c, h, w), (n, h', w', 2) -> (n, c, h', w')`, and likewise for other numbers of axes.
    """
    x, grid = creation.as_tensor(input), creation.as_tensor(grid)
    require_choice("mode", mode, _MODES)
    require_choice("padding_mode", padding_mode, PADDING_MODES)
    for operand in (x, grid):
        checks.require_floats("grid_sample", operand.type)
    message = (
        "grid_sample got an input of shape {} and a grid of shape {}. An input of "
        "(batch, channels, height, width) needs a grid of (batch, rows, columns, 2)."
    )
    shapes = x.type.shape, grid.type.shape
    if x.ndim < 3 or grid.ndim != x.ndim:
        raise ShapeError(message.format(*shapes))
    found = (grid.type.shape[0], grid.type.shape[-1])
    checks.require_same_shape(found, (x.type.shape[0], x.ndim - 2), message, *shapes)

    def brought_inside(places: Tensor, last: Tensor) -> Tensor:
        if padding_mode == "reflection":
            margin = 0.0 if align_corners else 0.5
            places = _reflected(places, -margin, last + margin)
        return places if padding_mode == "zeros" else clamp(places, 0, last)

    taps = []
    for axis, size in enumerate(x.type.shape[2:]):
        last = creation.number(size - 1, grid.dtype)
        unit = grid[..., -1 - axis] + 1
        places = unit / 2 * last if align_corners else (unit * (last + 1) - 1) / 2
        if mode == "bicubic":
            taps.append([Tap(brought_inside(at, last), w) for at, w in _cubic_taps(places)])
        else:
            taps.append(_MODES[mode](brought_inside(places, last)))
    image = creation.iota(x.type.shape[0], 0, x.ndim - 1)
    return movement.move_axis(sample(x, image, taps), -1, 1)


def affine_grid(theta: Tensor, size: Sequence[Dim], align_corners: bool | None = None) -> Tensor:
    """The grid for `grid_sample` that each image's matrix makes of an even one.

    `size` is the shape of the result of sampling. `theta` is `(n, 2, 3)`, or `(n, 3, 4)` in 3-D.
    """
    theta = creation.as_tensor(theta)
    shape = scalar.to_shape(size)
    checks.require_floats("affine_grid", theta.type)
    if len(shape) not in (4, 5):
        raise ArgumentError(
            f"affine_grid got the size {shape}. Give (n, c, h, w) or (n, c, d, h, w)."
        )
    checks.require_sizes(shape[2:])
    batch, _, *extents = shape
    rank = len(extents)
    needed = (batch, rank, rank + 1)
    message = "affine_grid got theta of shape {}, but the size {} needs {}."
    checks.require_same_shape(theta.type.shape, needed, message, theta.type.shape, shape, needed)
    columns = []
    for axis, extent in reversed(list(enumerate(extents))):
        steps = arrays.count_up(extent, theta.dtype, axis, rank)
        centred = 2 * steps - creation.number(extent - 1, theta.dtype)
        span = sizes.larger(extent - 1, 1) if align_corners else extent
        columns.append(movement.broadcast_to(centred / creation.number(span, theta.dtype), extents))
    points = movement.stack([*columns, creation.full_like(columns[0], 1)], -1)
    points = reshape_unchecked(points, (sizes.product(extents), rank + 1))
    return movement.reshape(points @ matrix_transpose(theta), (batch, *extents, rank))
