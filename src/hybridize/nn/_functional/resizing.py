"""Interpolation. Axes are resized one after another, each by gathering at computed positions."""

from __future__ import annotations

from typing import Any

from hybridize._errors import ArgumentError, ShapeError
from hybridize._ir import Dim, DType, dtypes, sizes
from hybridize._ops import checks, creation, dispatch, gathering, movement, reductions, scalar
from hybridize._ops import elementwise as e
from hybridize._ops.tensor import Tensor
from hybridize.nn._functional.adaptive import average_to
from hybridize.nn._functional.arguments import per_axis, require_choice
from hybridize.nn._functional.arrays import along, take_clipped

# Each mode, with the number of spatial axes that it needs. None takes any number.
_MODES = {
    "nearest": None,
    "nearest-exact": None,
    "area": None,
    "linear": 1,
    "bilinear": 2,
    "bicubic": 2,
    "trilinear": 3,
}
# Up to this sum of the result's height and width, PyTorch's 2-D "nearest" copies an axis whose
# size stays the same or doubles, whatever the scale factor was.
_SMALL_IMAGE = 128
_CUBIC = -0.75
_ANTIALIASED_CUBIC = -0.5  # as in Pillow


def scaled_size(length: Dim, scale: Any) -> Dim:
    """`floor(length * scale)`, kept as a formula where floats compute it exactly."""
    if not isinstance(scale, scalar.Scalar):
        numerator, denominator = float(scale).as_integer_ratio()
        if denominator <= 1024:
            return sizes.floor_div(length * numerator, denominator)
    product = creation.number(length, dtypes.float64) * scale
    return scalar.as_size(e.astype(product, dtypes.int64), signed=False)


def sample_linear(x: Tensor, axis: int, positions: Tensor) -> Tensor:
    """`x` at fractional positions along an axis, given as a vector of its dtype."""
    positions = e.maximum(positions, 0)
    below = e.floor(positions)
    share = along(positions - below, axis, x.ndim)
    return take_clipped(x, below, axis) * (1 - share) + take_clipped(x, below + 1, axis) * share


def _near_weight(distance: Tensor, a: float) -> Tensor:
    return ((a + 2) * distance - (a + 3)) * distance * distance + 1


def _far_weight(distance: Tensor, a: float) -> Tensor:
    return (((distance - 5) * distance + 8) * distance - 4) * a


def cubic_weight(distance: Tensor, a: float = _CUBIC) -> Tensor:
    """The share of a pixel at this distance, in cubic convolution with the coefficient `a`."""
    far = e.where(distance < 2, _far_weight(distance, a), 0)
    return e.where(distance <= 1, _near_weight(distance, a), far)


def sample_cubic(x: Tensor, axis: int, positions: Tensor) -> Tensor:
    """Like `sample_linear`, by cubic convolution."""
    below = e.floor(positions)
    share = along(positions - below, axis, x.ndim)

    def term(offset: int) -> Tensor:
        distance = share - offset if offset <= 0 else offset - share
        weight = (_near_weight if offset in (0, 1) else _far_weight)(distance, _CUBIC)
        return take_clipped(x, below + offset, axis) * weight

    return term(-1) + term(0) + term(1) + term(2)


def _step(length: Dim, count: Dim, scale: Any, dtype: DType, keeps: bool = False) -> Tensor:
    """How far one output moves in the input. `keeps` copies an axis whose size does not change."""
    if scale is None:
        return creation.number(length, dtype) / creation.number(count, dtype)
    step = creation.number(1 / scale, dtype)
    if keeps and sizes.known_equal(length, count) is not False:
        return e.where(e.equal(length, count), 1, step)
    return step


def _nearest(x: Tensor, axis: int, count: Dim, scale: Any, exact: bool, room: Dim) -> Tensor:
    """`room` is how far the result is below the limit of a small image."""
    shape = x.type.shape
    copies = sizes.exact_quotient(count, shape[axis])
    is_whole = scale is None or (not isinstance(scale, scalar.Scalar) and scale == copies)
    if isinstance(copies, int) and is_whole:
        spread = (*shape[: axis + 1], copies, *shape[axis + 1 :])
        repeated = movement.broadcast_to(movement.expand_dims(x, axis + 1), spread)
        return movement.reshape_unchecked(repeated, (*shape[:axis], count, *shape[axis + 1 :]))
    # float32, as in PyTorch, so that the same pixels are picked.
    outputs = e.astype(creation.iota(count), dtypes.float32) + (0.5 if exact else 0.0)
    step = _step(shape[axis], count, scale, dtypes.float32)
    if scale is not None and sizes.known_at_least(room, 0) is not False:
        is_copied = e.equal(count, shape[axis]) | e.equal(count, 2 * shape[axis])
        is_small = creation.number(room, dtypes.int64) >= 0
        step = e.where(is_copied & is_small, _step(shape[axis], count, None, step.dtype), step)
    return take_clipped(x, outputs * step, axis)


def _smooth(x: Tensor, axis: int, count: Dim, scale: Any, cubic: bool, aligned: bool) -> Tensor:
    length = x.type.shape[axis]
    outputs = e.astype(creation.iota(count), x.dtype)
    if aligned:
        positions = outputs * _step(length - 1, sizes.larger(count - 1, 1), None, x.dtype)
    else:
        positions = (outputs + 0.5) * _step(length, count, scale, x.dtype, keeps=not cubic) - 0.5
    return (sample_cubic if cubic else sample_linear)(x, axis, positions)


def _antialiased(
    x: Tensor, axis: int, count: Dim, scale: Any, cubic: bool, aligned: bool
) -> Tensor:
    """Like `_smooth`, with a filter that widens as the axis shrinks, and stops at its ends."""
    length = x.type.shape[axis]
    old, new = (length - 1, sizes.larger(count - 1, 1)) if aligned else (length, count)
    step = _step(old, new, None if aligned else scale, x.dtype, keeps=True)
    if aligned:
        step = e.where(e.equal(count, 1), 0, step)
    radius = 2 if cubic else 1
    stretch = e.maximum(step, 1)
    centres = (e.astype(creation.iota(count, 0, 2), x.dtype) + 0.5) * step
    first = e.maximum(e.floor(centres - radius * stretch + 0.5), 0)
    taps = 2 * radius * sizes.larger(sizes.ceil_div(old, new), 1) + 1
    places = e.astype(first, dtypes.int64) + creation.iota(taps, 1, 2)
    last = creation.size_value(length - 1)
    distance = abs(e.astype(places, x.dtype) + 0.5 - centres) / stretch
    inside = (places <= last) & (distance < radius)
    weights = cubic_weight(distance, _ANTIALIASED_CUBIC) if cubic else 1 - distance
    weights = e.where(inside, weights, 0)
    weights = weights / reductions.sum(weights, 1, keepdims=True)
    seen = dispatch.apply(gathering.Take(axis), x, e.minimum(places, last))
    seen = e.where(along(inside, axis, seen.ndim), seen, 0)  # a NaN outside the filter stays out
    return reductions.sum(seen * along(weights, axis, seen.ndim), axis + 1)


def _require_settings(x: Tensor, mode: str, align_corners: bool | None) -> None:
    require_choice("mode", mode, _MODES)
    spatial = _MODES[mode]
    if x.ndim < 3 or spatial not in (None, x.ndim - 2):
        raise ShapeError(
            f"interpolate got an input of shape {x.type.shape}, but mode {mode!r} needs batch, "
            f"channels and {spatial or 'one or more'} spatial axes."
        )
    if align_corners is not None and spatial is None:
        raise ArgumentError(f"align_corners has no meaning in mode {mode!r}. Leave it out.")
    if not mode.startswith("nearest"):
        checks.require_floats("interpolate", x.type)


def interpolate(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resizes the axes after batch and channels, to `size` or by `scale_factor`."""
    x = creation.as_tensor(input)
    if antialias and mode not in ("bilinear", "bicubic"):
        raise ArgumentError(f"antialias needs mode 'bilinear' or 'bicubic', not {mode!r}.")
    settings = mode, align_corners, recompute_scale_factor
    return resize(x, size, scale_factor, *settings, _SMALL_IMAGE, antialias)


def resize(
    x: Tensor,
    size: Any,
    scale_factor: Any,
    mode: str,
    align_corners: bool | None,
    recompute_scale_factor: bool | None = None,
    small_image: int = 0,
    antialias: bool = False,
) -> Tensor:
    """`interpolate`, by default without PyTorch's special case for small images."""
    _require_settings(x, mode, align_corners)
    if (size is None) == (scale_factor is None):
        raise ArgumentError("interpolate needs either size or scale_factor, and not both.")
    image = x.type.shape[2:]
    scales = per_axis("scale_factor", scale_factor, len(image))
    if size is None:
        counts = tuple(map(scaled_size, image, scales))
    else:
        counts = per_axis("size", scalar.to_shape(size), len(image))
    message = "interpolate cannot resize {} to {}. Sizes must be at least 1."
    for dim in image + counts:
        checks.require_at_least(dim, 1, message, image, counts)
    if mode == "area":
        return average_to(x, dict(enumerate(counts, 2)))
    room = small_image - sum(counts) if small_image and mode == "nearest" and x.ndim == 4 else -1
    for axis, (count, scale) in enumerate(zip(counts, scales, strict=True), 2):
        scale = None if recompute_scale_factor else scale
        if mode.startswith("nearest"):
            x = _nearest(x, axis, count, scale, mode == "nearest-exact", room)
        else:
            sample = _antialiased if antialias else _smooth
            x = sample(x, axis, count, scale, mode == "bicubic", bool(align_corners))
    return x
