"""Reading images at places that are data: warping, and deformable convolution."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from hybridize._formats.operators import arrays, windows
from hybridize._formats.operators.table import choose
from hybridize._formats.operators.windows import Axis
from hybridize._ir import Dim, dtypes, sizes
from hybridize._ops import (
    Tensor,
    checks,
    creation,
    dispatch,
    movement,
)
from hybridize._ops import elementwise as e
from hybridize._ops.gathering import Take
from hybridize._ops.movement import reshape_unchecked
from hybridize._ops.products import matrix_transpose


class Tap(NamedTuple):
    """Whole-numbered places along one axis, and their weights. Outside the image lie zeros."""

    place: Tensor
    weight: Any


def linear_taps(places: Tensor) -> list[Tap]:
    low = e.floor(places)
    return [Tap(low, 1 - (places - low)), Tap(low + 1, places - low)]


def cubic_weight(distance: Tensor, a: float) -> Tensor:
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return e.where(distance <= 1, near, e.where(distance < 2, far, 0))


def _cubic_taps(places: Tensor) -> list[Tap]:
    neighbours = [e.floor(places) + offset for offset in range(-1, 3)]
    return [Tap(at, cubic_weight(abs(at - places), -0.75)) for at in neighbours]


def corners(x: Tensor, image: Tensor, taps: Sequence[Sequence[Tap]]) -> list[Tensor]:
    """The weighted pixels of each combination of taps, with the channels last.

    `x` is (batch, channels, ...), and `image` holds the batch index of each place.
    """
    n, channels, *extents = x.type.shape
    checks.require_at_least(sizes.product(extents), 1, "An empty image cannot be sampled.")
    pixels = reshape_unchecked(movement.move_axis(x, 1, -1), (n * sizes.product(extents), channels))
    found = []
    for corner in itertools.product(*taps):
        offsets, weight = image, creation.number(1, x.dtype)
        inside = creation.number(True, dtypes.bool_)
        for tap, extent in zip(corner, extents, strict=True):
            index, size = e.astype(tap.place, dtypes.int64), creation.size_value(extent)
            inside = inside & (index >= 0) & (index < size)
            offsets = offsets * size + e.maximum(e.minimum(index, size - 1), 0)
            weight = weight * tap.weight
        seen = e.where(
            movement.expand_dims(inside, -1), dispatch.apply(Take(0), pixels, offsets), 0
        )
        found.append(seen * movement.expand_dims(e.astype(weight, x.dtype), -1))
    return found


def sample(x: Tensor, image: Tensor, taps: Sequence[Sequence[Tap]]) -> Tensor:
    return functools.reduce(operator.add, corners(x, image, taps))


def _reflected(places: Tensor, low: Any, high: Tensor) -> Tensor:
    span = high - low
    folded = abs(places - low) % e.where(span > 0, 2 * span, 1)
    return e.where(span > 0, low + e.minimum(folded, 2 * span - folded), 0)


def _nearest_taps(places: Tensor) -> list[Tap]:
    return [Tap(e.round(places), 1.0)]


def grid_sample(
    x: Tensor, grid: Tensor, mode: str, padding_mode: str, align_corners: bool
) -> Tensor:
    """Read `x` at the grid's places, which run from -1 to 1 and name the last axis first."""
    choose("padding_mode", padding_mode, ("zeros", "border", "reflection"))
    modes = {"linear": linear_taps, "cubic": _cubic_taps, "nearest": _nearest_taps}
    neighbours = choose("mode", mode.removeprefix("bi"), modes)
    checks.require_floats("grid_sample", x.type)
    message = "A grid of shape {} does not fit an image of shape {}."
    found = (grid.type.shape[0], grid.type.shape[-1], grid.ndim)
    needed = (x.type.shape[0], x.ndim - 2, x.ndim)
    checks.require_same_shape(found, needed, message, grid.type.shape, x.type.shape)

    def brought_inside(places: Tensor, last: Tensor) -> Tensor:
        if padding_mode == "reflection":
            margin = 0.0 if align_corners else 0.5
            places = _reflected(places, -margin, last + margin)
        return places if padding_mode == "zeros" else e.maximum(e.minimum(places, last), 0)

    taps = []
    for axis, size in enumerate(x.type.shape[2:]):
        last, unit = creation.number(size - 1, grid.dtype), grid[..., -1 - axis] + 1
        places = unit / 2 * last if align_corners else (unit * (last + 1) - 1) / 2
        if neighbours is _cubic_taps:
            taps.append([Tap(brought_inside(at, last), w) for at, w in neighbours(places)])
        else:
            taps.append(neighbours(brought_inside(places, last)))
    image = creation.iota(x.type.shape[0], 0, x.ndim - 1)
    return movement.move_axis(sample(x, image, taps), -1, 1)


def affine_grid(theta: Tensor, batch: Dim, extents: Sequence[Dim], align_corners: bool) -> Tensor:
    """The grid for `grid_sample` that each image's matrix makes of an even one."""
    rank, columns = len(extents), []
    for axis, extent in reversed(list(enumerate(extents))):
        steps = arrays.count_up(extent, theta.dtype, axis, rank)
        if align_corners:
            places = 2 * steps / creation.number(sizes.larger(extent - 1, 1), theta.dtype) - 1
        else:
            places = (2 * steps + 1) / creation.number(extent, theta.dtype) - 1
        columns.append(movement.broadcast_to(places, extents))
    points = movement.stack([*columns, creation.full_like(columns[0], 1)], -1)
    points = reshape_unchecked(points, (sizes.product(extents), rank + 1))
    return movement.reshape(points @ matrix_transpose(theta), (batch, *extents, rank))


def deformable_convolve(
    x: Tensor,
    weight: Tensor,
    offsets: Tensor,
    mask: Tensor | None,
    axes: Sequence[Axis],
    groups: int,
    offset_groups: int,
) -> Tensor:
    """A convolution each of whose taps is moved by its offset and scaled by its mask."""
    (n, channels, *extents), shape, rank = x.type.shape, windows.counts(x, axes), len(axes)
    positions, images = list(windows.positions(axes)), n * offset_groups
    message = "Offsets of shape {} do not fit an output of size {}."
    checks.require_same_shape(offsets.type.shape[2:], shape, message, offsets.type.shape, shape)
    offsets = movement.reshape(offsets, (images, len(positions), rank, *shape))
    taps = []
    for i, axis in enumerate(axes):
        corner = creation.iota(shape[i], i + 2, rank + 2) * axis.stride - axis.before
        within = movement.reshape(creation.as_tensor([p[i] for p in positions]), (-1, *[1] * rank))
        taps.append(linear_taps(e.astype(corner + within, x.dtype) + offsets[:, :, i]))
    grouped = movement.reshape(x, (images, channels // offset_groups, *extents))
    seen = sample(grouped, creation.iota(images, 0, rank + 2), taps)
    if mask is not None:
        seen = seen * movement.reshape(mask, (images, len(positions), *shape, 1))
    out, depth = weight.type.shape[0], channels // groups * len(positions)
    seen = movement.move_axis(seen, -1, 1)
    columns = movement.reshape(seen, (n, groups, depth, sizes.product(shape)))
    total = movement.reshape(weight, (groups, out // groups, depth)) @ columns
    return reshape_unchecked(total, (n, out, *shape))
