"""Elements by their rank along an axis, with PyTorch's arguments and results."""

from __future__ import annotations

from typing import Any

from hybridize._array import habits
from hybridize._array.calling import ambiguous, on_tensor
from hybridize._array.elementwise import floating
from hybridize._array.gathering import along_axis
from hybridize._array.shaping import flat
from hybridize._array.sorting import argsort
from hybridize._array.statistics import Selected
from hybridize._errors import ArgumentError, ShapeError
from hybridize._ir import dtypes
from hybridize._ops import checks, creation, elementwise, gathering, movement, reductions, scalar
from hybridize._ops.tensor import Tensor

__all__ = ["kthvalue", "median", "quantile"]

# What each kind of interpolation makes of a rank that lies between two elements.
_RANKS = {
    "linear": lambda rank: rank,
    "lower": elementwise.floor,
    "higher": elementwise.ceil,
    "nearest": elementwise.round,
    "midpoint": lambda rank: (elementwise.floor(rank) + elementwise.ceil(rank)) / 2,
}


def _selected(x: Tensor, indices: Tensor, axis: int, keepdims: bool) -> Selected:
    pair = (along_axis(x, indices, axis), indices)
    return Selected._make(reductions.without_axes(part, (axis,), keepdims) for part in pair)


@on_tensor
def kthvalue(x: Tensor, /, k: Any, axis: int = -1, keepdims: bool = False) -> Selected:
    """The `k`th least element along an axis, counted from 1, and its index."""
    x = movement.with_rank(x, 1)
    axis = checks.normal_axis(axis, x.ndim)
    rank = scalar.to_dim(k)
    size = x.type.shape[axis]
    for room in (rank - 1, size - rank):
        checks.require_at_least(room, 0, "kthvalue needs k from 1 to {}, not {}.", size, rank)
    return _selected(x, movement.narrow(argsort(x, axis), axis, rank - 1, 1), axis, keepdims)


def _median_along(x: Tensor, axis: int, keepdims: bool) -> Selected:
    x = reductions.nonempty("median", x, axis)
    axis = checks.normal_axis(axis, x.ndim)
    middle = movement.narrow(argsort(x, axis), axis, (x.type.shape[axis] - 1) // 2, 1)
    if x.dtype.kind == "f":
        has_nan = reductions.any(x != x, axis, keepdims=True)
        middle = elementwise.where(has_nan, reductions.argmax(x, axis, keepdims=True), middle)
    return _selected(x, middle, axis, keepdims)


@ambiguous(habits.median)
def median(x: Tensor, /, axis: int | None = None, keepdims: bool = False) -> Any:
    """The middle element, or the lower of two. Along an axis, `(values, indices)`."""
    x = movement.with_rank(x, 1)
    if axis is not None:
        return _median_along(x, axis, keepdims)
    middle = _median_along(flat(x), 0, False).values
    # As the greatest of the lower half, it shares its gradient among equal elements.
    lower_half = elementwise.where(x > middle, dtypes.extreme(x.dtype, highest=False), x)
    return reductions.max(lower_half, keepdims=keepdims)


def _interpolated(rows: Tensor, ranks: Tensor) -> Tensor:
    """The values at fractional positions along the last axis."""
    below = elementwise.floor(ranks.detach())
    low, high = (
        gathering.take(rows, elementwise.astype(rank, dtypes.int64), -1)
        for rank in (below, elementwise.ceil(ranks.detach()))
    )
    weight = elementwise.astype(ranks - below, rows.dtype)
    return elementwise.where(weight == 0, low, low + weight * (high - low))


@on_tensor
def quantile(
    x: Tensor,
    /,
    q: Any,
    axis: int | None = None,
    keepdims: bool = False,
    *,
    interpolation: str = "linear",
) -> Tensor:
    """The value below which a fraction `q` lies. A vector of fractions gives a new first axis."""
    if interpolation not in _RANKS:
        raise ArgumentError(f"interpolation is one of {', '.join(_RANKS)}, not {interpolation!r}.")
    x = reductions.nonempty("quantile", floating(x), axis)
    fractions = creation.as_tensor(q, x.dtype)
    if fractions.ndim > 1:
        raise ShapeError(f"q is a number or a vector, but has shape {fractions.type.shape}.")
    is_valid = reductions.all((fractions >= 0) & (fractions <= 1))
    checks.check(is_valid, ArgumentError, "q must lie from 0 to 1. Divide a percentage by 100.")
    axes = checks.normal_axes(axis, x.ndim)
    rows = flat(x) if axis is None else movement.move_axis(x, axes[0], -1)
    rows = along_axis(rows, argsort(rows), rows.ndim - 1)
    last = rows.type.shape[-1] - 1
    ranks = elementwise.astype(elementwise.multiply(flat(fractions), last), dtypes.float64)
    ranks = elementwise.minimum(ranks, last)  # float32 may have rounded it up
    values = _interpolated(rows, _RANKS[interpolation](ranks))
    greatest = movement.narrow(rows, -1, last, 1)
    values = movement.move_axis(elementwise.where(greatest != greatest, greatest, values), -1, 0)
    kept = [1 if a in axes else s for a, s in enumerate(x.type.shape) if keepdims or a not in axes]
    return movement.reshape_unchecked(values, (*fractions.type.shape, *kept))
