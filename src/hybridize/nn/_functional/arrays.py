"""Slicing, reshaping, gathering and sorting, with sizes that may be symbolic."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from hybridize._errors import UnsupportedError
from hybridize._ir import Dim, DType, dtypes, sizes
from hybridize._ops import (
    Tensor,
    checks,
    creation,
    dispatch,
    gathering,
    indexing,
    movement,
    reductions,
    scalar,
)
from hybridize._ops import elementwise as e

_MAX_PARTS = 1 << 14
view = movement.reshape_unchecked


def cut(x: Tensor, axis: int, start: Any, stop: Any, step: Any = None) -> Tensor:
    """A Python slice of one axis."""
    axis = checks.normal_axis(axis, x.ndim)
    first, stride, length = indexing.slice_window(slice(start, stop, step), x.type.shape[axis])
    return movement.narrow(x, axis, first, length, stride)


def window(x: Tensor, axis: int, start: Dim, length: Dim) -> Tensor:
    """`length` elements of one axis, all of which must exist."""
    axis = checks.normal_axis(axis, x.ndim)
    message = "{} elements from position {} do not fit in axis {} of shape {}."
    for room in (start, length, x.type.shape[axis] - start - length):
        checks.require_at_least(room, 0, message, length, start, axis, x.type.shape)
    return movement.narrow(x, axis, start, length)


def squeeze(x: Tensor, axes: int | Sequence[int]) -> Tensor:
    shape = x.type.shape
    dropped = checks.normal_axes(axes, x.ndim)
    for axis in dropped:
        checks.require_equal(shape[axis], 1, "Axis {} of shape {} is not of size 1.", axis, shape)
    kept = [size for axis, size in enumerate(x.type.shape) if axis not in dropped]
    return view(x, kept) if dropped else x


def unit_axes(x: Tensor, among: Sequence[int]) -> list[int]:
    """The axes of size 1. They decide a rank, so a free size that may be 1 has to be fixed."""
    shape = x.type.shape
    possible = [axis for axis in among if sizes.known_equal(shape[axis], 1) is not False]
    return [axis for axis in possible if scalar.fixed(shape[axis], "Squeezing") == 1]


def merge(x: Tensor, start: int, stop: int) -> Tensor:
    """The axes `start:stop` as one."""
    shape = x.type.shape
    return view(x, (*shape[:start], sizes.product(shape[start:stop]), *shape[stop:]))


def flat(x: Tensor) -> Tensor:
    return merge(x, 0, x.ndim)


def along(x: Tensor, axis: int, rank: int) -> Tensor:
    """`x` shaped so that its first axis lines up with `axis` of a tensor of this rank."""
    return view(x, (*x.type.shape, *(1,) * (rank - axis % rank - x.ndim)))


def split(x: Tensor, axis: int, parts: int) -> list[Tensor]:
    if not 1 <= parts <= _MAX_PARTS:
        raise UnsupportedError(f"a split gives 1 to {_MAX_PARTS} parts, not {parts}.")
    axis = checks.normal_axis(axis, x.ndim)
    size = x.type.shape[axis]
    length = size // parts
    checks.require_equal(size, length * parts, "{} cannot be split in {} parts.", size, parts)
    return [movement.narrow(x, axis, length * index, length) for index in range(parts)]


def columns(x: Tensor, count: int) -> list[Tensor]:
    """The entries of the last axis."""
    checks.require_equal(x.type.shape[-1], count, "Shape {} must end in {}.", x.type.shape, count)
    return [squeeze(part, -1) for part in split(x, -1, count)]


def stretch(x: Tensor, counts: Sequence[Dim]) -> Tensor:
    """Repeat each element along the last axes, each by its count."""
    x = movement.with_rank(x, len(counts))
    pairs = list(zip(x.type.shape, [*(1,) * (x.ndim - len(counts)), *counts], strict=True))
    spaced = view(x, [d for size, n in pairs for d in ((size,) if n == 1 else (size, 1))])
    wide = [d for size, n in pairs for d in ((size,) if n == 1 else (size, n))]
    return view(movement.broadcast_to(spaced, wide), [size * n for size, n in pairs])


def shuffle_channels(x: Tensor, groups: int) -> Tensor:
    batch, channels, *rest = x.type.shape
    grouped = movement.reshape(x, (batch, groups, channels // groups, *rest))
    return view(movement.move_axis(grouped, 1, 2), x.type.shape)


def rounds_differently(x: Tensor, y: Tensor) -> Tensor:
    """Where dividing integers towards zero differs from rounding down."""
    return ((x < 0) != (y < 0)) & (x % y != 0)


def divide(x: Tensor, y: Tensor) -> Tensor:
    """Integers divide towards zero, as in C."""
    if "f" in (x.dtype.kind, y.dtype.kind):
        return x / y
    quotient = x // y
    return quotient + e.astype(rounds_differently(x, y), quotient.dtype)


def clip(x: Tensor, low: Tensor | Dim | float, high: Tensor | Dim | float) -> Tensor:
    return e.minimum(e.maximum(x, low), high)


def round_half_away(x: Tensor) -> Tensor:
    if x.dtype.kind != "f":
        return x
    whole = e.trunc(x)
    return e.where(abs(x - whole) >= 0.5, whole + e.sign(x), whole)


def count_up(length: Dim, dtype: DType, axis: int = 0, rank: int = 1) -> Tensor:
    return e.astype(creation.iota(length, axis, rank), dtype)


def as_indices(x: Tensor) -> Tensor:
    return e.astype(x, dtypes.int64)


def take_clipped(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    axis = checks.normal_axis(axis, x.ndim)
    size = x.type.shape[axis]
    checks.require_at_least(size, sizes.smaller(1, indices.type.size), "The axis is empty.")
    return dispatch.apply(gathering.Take(axis), x, clip(as_indices(indices), 0, size - 1))


def key_along(x: Tensor, indices: Tensor, axis: int) -> tuple[Tensor, ...]:
    axis = checks.normal_axis(axis, x.ndim)
    grids = [creation.iota(size, a, x.ndim) for a, size in enumerate(x.type.shape)]
    return (*grids[:axis], as_indices(indices), *grids[axis + 1 :])


def take_along(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    return x[key_along(x, indices, axis)]


def cumulative(
    kind: str, x: Tensor, axis: int, exclusive: bool = False, reverse: bool = False
) -> Tensor:
    """Running sums or products. An `exclusive` one leaves out the element at its own place."""
    axis = checks.normal_axis(axis, x.ndim)
    x = movement.flip(x, [axis]) if reverse else x
    if exclusive:
        before = [int(other == axis) for other in range(x.ndim)]
        padded = movement.pad(x, before, [0] * x.ndim, reductions.neutral(kind, x.dtype))
        x = movement.narrow(padded, axis, 0, x.type.shape[axis])
    x = dispatch.apply(reductions.Cumulative(kind, axis), x)
    return movement.flip(x, [axis]) if reverse else x


def truth(x: Tensor) -> Tensor:
    """A tensor of one element as the condition of a branch or a loop."""
    return movement.reshape(e.astype(x, dtypes.bool_), ())
