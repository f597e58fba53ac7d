"""Reading images at places that are data: GridSample, AffineGrid and DeformConv."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from hybridize._formats.onnx_import import known
from hybridize._formats.onnx_import.operators import geometry
from hybridize._formats.onnx_import.operators.convolutions import kernel_of, with_bias
from hybridize._formats.onnx_import.operators.resize import cubic_weight
from hybridize._formats.onnx_import.registry import choose, converts, require_one_of
from hybridize._ir import Dim, dtypes, sizes
from hybridize._ops import Tensor, checks, creation, dispatch, movement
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
        offsets, weight, inside = (
            image,
            creation.number(1, x.dtype),
            creation.number(True, dtypes.bool_),
        )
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


@converts("GridSample")
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Tensor:
    require_one_of("padding_mode", padding_mode, "zeros", "border", "reflection")
    modes: dict[str, Any] = {"linear": linear_taps, "cubic": _cubic_taps}
    modes["nearest"] = lambda places: [Tap(e.round(places), 1.0)]
    neighbours = choose("mode", mode.removeprefix("bi"), modes)
    checks.require_floats("GridSample", x.type)
    message = "A grid of shape {} does not fit an image of shape {}."
    ends = (grid.type.shape[0], grid.type.shape[-1], grid.ndim)
    checks.require_same_shape(
        ends, (x.type.shape[0], x.ndim - 2, x.ndim), message, grid.type.shape, x.type.shape
    )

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


@converts("AffineGrid")
def affine_grid(theta: Tensor, size: Tensor, *, align_corners: int = 0) -> Tensor:
    n, _, *extents = known.shape(size, "size")
    rank, columns = len(extents), []
    for axis, extent in reversed(list(enumerate(extents))):
        steps = e.astype(creation.iota(extent, axis, rank), theta.dtype)
        if align_corners:
            places = 2 * steps / creation.number(sizes.larger(extent - 1, 1), theta.dtype) - 1
        else:
            places = (2 * steps + 1) / creation.number(extent, theta.dtype) - 1
        columns.append(movement.broadcast_to(places, extents))
    points = movement.stack([*columns, creation.full_like(columns[0], 1)], -1)
    points = reshape_unchecked(points, (sizes.product(extents), rank + 1))
    return movement.reshape(points @ matrix_transpose(theta), (n, *extents, rank))


@converts("DeformConv", name="deform_conv{spatial}d")
def deform_conv(
    x: Tensor,
    weight: Tensor,
    offsets: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    offset_group: int = 1,
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    axes = geometry.axes_of(kernel_of(weight, kernel_shape), strides, dilations, pads)
    (n, channels, *extents), shape, rank = x.type.shape, geometry.counts(x, axes), len(axes)
    positions, images = list(geometry.positions(axes)), n * offset_group
    offsets = movement.reshape(offsets, (images, len(positions), rank, *shape))
    taps = []
    for i, axis in enumerate(axes):
        corner = creation.iota(shape[i], i + 2, rank + 2) * axis.stride - axis.before
        within = movement.reshape(creation.as_tensor([p[i] for p in positions]), (-1, *[1] * rank))
        taps.append(linear_taps(e.astype(corner + within, x.dtype) + offsets[:, :, i]))
    grouped = movement.reshape(x, (images, channels // offset_group, *extents))
    seen = sample(grouped, creation.iota(images, 0, rank + 2), taps)
    if mask is not None:
        seen = seen * movement.reshape(mask, (images, len(positions), *shape, 1))
    depth: Dim = channels // group * len(positions)
    columns = movement.reshape(
        movement.move_axis(seen, -1, 1), (n, group, depth, sizes.product(shape))
    )
    out = weight.type.shape[0]
    total = movement.reshape(weight, (group, out // group, depth)) @ columns
    return with_bias(reshape_unchecked(total, (n, out, *shape)), bias)
