"""Functions that join, split, repeat and pad tensors."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from hybridize._array import habits
from hybridize._array.calling import listed, on_tensor, or_with_dim, public
from hybridize._array.shaping import flat
from hybridize._errors import ArgumentError, DTypeError
from hybridize._ir import Dim, dtypes, sizes
from hybridize._ops import checks, creation, dispatch, elementwise, movement, reductions, scalar
from hybridize._ops.gathering import Scatter, Take
from hybridize._ops.sharing import How, view
from hybridize._ops.tensor import Tensor

__all__ = [
    "cat", "chunk", "concat", "concatenate", "narrow", "pad", "repeat", "repeat_interleave", "roll",
    "split", "stack", "tile", "unbind", "unfold", "unstack",
]  # fmt: skip


@public
def concat(arrays: Sequence[Any], /, axis: int | None = 0) -> Tensor:
    """Join tensors along an axis that they have. With None they are flattened first."""
    if axis is None:
        return movement.concat([flat(creation.as_tensor(array)) for array in arrays])
    return movement.concat(arrays, axis)


@public
def stack(arrays: Sequence[Any], /, axis: int = 0) -> Tensor:
    """Join tensors of one shape along a new axis."""
    return movement.stack(arrays, axis)


@on_tensor
def unstack(x: Tensor, /, axis: int = 0) -> tuple[Tensor, ...]:
    """The slices of `x` along an axis, without that axis."""
    axis = checks.normal_axis(axis, x.ndim)
    count = scalar.fixed(x.type.shape[axis], "unstack")
    return tuple(x[(slice(None),) * axis + (index,)] for index in range(count))


def _pieces(x: Tensor, lengths: Sequence[Dim], axis: int) -> tuple[Tensor, ...]:
    starts = itertools.accumulate(lengths, initial=0)
    pairs = zip(starts, lengths, strict=False)
    return tuple(view(movement.narrow(x, axis, *pair), x, How.NARROWED) for pair in pairs)


def _count(number: Any, what: str) -> Dim:
    count = scalar.to_dim(number)
    checks.require_at_least(
        count, 1, f"{what} must be positive, not {{}}.", count, error=ArgumentError
    )
    return count


def _pieces_of_length(x: Tensor, length: Dim, axis: int) -> tuple[Tensor, ...]:
    size = x.type.shape[axis]
    count = max(scalar.fixed(sizes.ceil_div(size, length), "The number of pieces"), 1)
    return _pieces(x, [length] * (count - 1) + [size - length * (count - 1)], axis)


def split_by_size(x: Tensor, /, sections: Any, axis: int = 0) -> tuple[Tensor, ...]:
    """PyTorch's `split`: pieces of one length, or of the listed lengths."""
    axis = checks.normal_axis(axis, x.ndim)
    if not isinstance(sections, tuple | list):
        return _pieces_of_length(x, _count(sections, "The length of a piece"), axis)
    lengths = scalar.to_shape(sections)
    size = x.type.shape[axis]
    message = "An axis of size {} cannot be split into the lengths {}. They must add up to it."
    for length in lengths:
        checks.require_at_least(length, 0, message, size, lengths)
    checks.require_equal(size, sum(lengths), message, size, lengths)
    return _pieces(x, lengths, axis)


@or_with_dim(split_by_size, habits.split)
def split(x: Tensor, /, sections: Any, axis: int = 0) -> tuple[Tensor, ...]:
    """Split into a number of equal pieces, or at the listed positions, as NumPy does.

    With `dim=` for `axis=`, `sections` gives the lengths of the pieces, as in PyTorch.
    """
    axis = checks.normal_axis(axis, x.ndim)
    if isinstance(sections, tuple | list):
        windows = itertools.pairwise([None, *sections, None])
        return tuple(x[(slice(None),) * axis + (slice(*window),)] for window in windows)
    count = scalar.fixed(_count(sections, "The number of pieces"), "The number of pieces")
    size = x.type.shape[axis]
    message = "An axis of size {} cannot be split into {} equal pieces. Use chunk."
    checks.require_equal(size % count, 0, message, size, count)
    return _pieces(x, [size // count] * count, axis)


@on_tensor
def chunk(x: Tensor, /, chunks: int, axis: int = 0) -> tuple[Tensor, ...]:
    """Split into `chunks` pieces. The last may be shorter, and empty ones are left out."""
    axis = checks.normal_axis(axis, x.ndim)
    count = scalar.fixed(_count(chunks, "The number of chunks"), "The number of chunks")
    size = x.type.shape[axis]
    length = sizes.ceil_div(size, count)
    last = size - length * (count - 1)
    if isinstance(size, int) and size:
        return _pieces_of_length(x, length, axis)
    message = f"A free axis of size {{}} is too short for {count} chunks. Fix its size in the spec."
    checks.require_at_least(last, sizes.smaller(size, 1), message, size)
    return _pieces(x, [length] * (count - 1) + [last], axis)


def checked_span(size: Dim, start: Any, length: Any) -> tuple[Dim, Dim]:
    """The offset from the front and the length of a part of an axis, which must lie inside it."""
    first = scalar.to_dim(start)
    count = scalar.to_dim(length)
    offset = first + size * sizes.is_negative(first)
    message = "{} elements from position {} do not fit in an axis of size {}."
    for room in (offset, count, size - offset - count):
        checks.require_at_least(room, 0, message, count, first, size)
    return offset, count


@on_tensor
def narrow(x: Tensor, /, axis: int, start: Any, length: Any) -> Tensor:
    """`length` elements from `start` along an axis."""
    axis = checks.normal_axis(axis, x.ndim)
    return view(
        movement.narrow(x, axis, *checked_span(x.type.shape[axis], start, length)), x, How.NARROWED
    )


@on_tensor
def unfold(x: Tensor, /, dimension: int, size: Any, step: Any) -> Tensor:
    """The windows of `size` elements, `step` apart along an axis. Each lies along a new last axis."""
    axis = checks.normal_axis(dimension, x.ndim)
    length = x.type.shape[axis]
    width = scalar.to_dim(size)
    stride = _count(step, "The step")
    message = "A window of {} elements does not fit in an axis of size {}."
    for room in (width, length - width):
        checks.require_at_least(room, 0, message, width, length)
    starts = elementwise.multiply(creation.iota((length - width) // stride + 1, 0, 2), stride)
    windows = dispatch.apply(Take(axis), x, starts + creation.iota(width, 1, 2))
    return view(movement.move_axis(windows, axis + 1, -1), x, How.SPREAD)


@on_tensor
def tile(x: Tensor, repetitions: Any, /) -> Tensor:
    """The whole of `x` repeated along each axis."""
    counts = scalar.to_shape(repetitions)
    x = movement.with_rank(x, len(counts))
    pairs = list(zip((1,) * (x.ndim - len(counts)) + counts, x.type.shape, strict=True))
    spaced = movement.reshape_unchecked(x, [dim for _, size in pairs for dim in (1, size)])
    copies = movement.broadcast_to(spaced, [dim for pair in pairs for dim in pair])
    return movement.reshape_unchecked(copies, [count * size for count, size in pairs])


def _repeat_unevenly(x: Tensor, counts: Tensor, axis: int) -> Tensor:
    if counts.dtype.kind not in "iu":
        raise DTypeError(f"Repeats must be integers, not {counts.dtype}. Convert with astype.")
    counts = movement.broadcast_to(elementwise.astype(counts, dtypes.int64), [x.type.shape[axis]])
    checks.check(reductions.all(counts >= 0), ArgumentError, "A number of repeats is negative.")
    total = scalar.as_size(reductions.sum(counts), signed=False)
    running = reductions.Cumulative("sum", 0)
    # A position's source is the number of runs that have ended by then.
    blank = creation.full((total + 1,), 0, dtypes.int64)
    ends = dispatch.apply(running, counts)
    ended = dispatch.apply(Scatter(0, True), blank, ends, creation.full_like(ends, 1))
    return dispatch.apply(
        Take(axis), x, movement.narrow(dispatch.apply(running, ended), 0, 0, total)
    )


@on_tensor
def repeat(x: Tensor, repeats: Any, /, axis: int | None = None) -> Tensor:
    """Each element repeated, all equally often or each by its own count."""
    x, axis = (flat(x), 0) if axis is None else (x, checks.normal_axis(axis, x.ndim))
    if isinstance(repeats, tuple | list) or getattr(repeats, "ndim", 0) > 0:
        return _repeat_unevenly(x, creation.as_tensor(repeats), axis)
    count = scalar.to_dim(repeats)
    shape = x.type.shape
    before, size, after = shape[:axis], shape[axis], shape[axis + 1 :]
    copies = movement.broadcast_to(
        movement.expand_dims(x, axis + 1), (*before, size, count, *after)
    )
    return movement.reshape_unchecked(copies, (*before, size * count, *after))


def _wrapped(places: Tensor, period: Dim) -> Tensor:
    divisor = creation.size_value(sizes.larger(period, 1))
    return dispatch.apply(elementwise.Elementwise("remainder"), places, divisor)


@on_tensor
def roll(x: Tensor, /, shift: Any, axis: Any = None) -> Tensor:
    """`x` shifted along axes. What leaves at one end enters at the other."""
    if axis is None:
        return movement.reshape_unchecked(roll(flat(x), shift, 0), x.type.shape)
    axes = listed(axis)
    shifts = scalar.to_shape(shift)
    shifts = shifts * len(axes) if len(shifts) == 1 else shifts
    if len(shifts) != len(axes):
        raise ArgumentError(f"roll got the shifts {shift} for the axes {axis}. Give one each.")
    for given, distance in zip(axes, shifts, strict=True):
        index = checks.normal_axis(given, x.ndim)
        size = x.type.shape[index]
        sources = _wrapped(elementwise.subtract(creation.iota(size), distance), size)
        x = dispatch.apply(Take(index), x, sources)
    return x if axes else x.clone()


def _pad_sources(places: Tensor, size: Dim, mode: str) -> Tensor:
    """The positions inside an axis that those outside it copy."""
    if mode == "edge":
        return elementwise.minimum(elementwise.maximum(places, 0), size - 1)
    if mode == "wrap":
        return _wrapped(places, size)
    period = 2 * size if mode == "symmetric" else 2 * size - 2
    places = _wrapped(places, period)
    return elementwise.minimum(places, elementwise.subtract(period - (mode == "symmetric"), places))


def _pad_widths(widths: Any, rank: int) -> list[tuple[Dim, ...]]:
    rows = listed(widths.tolist() if getattr(widths, "ndim", 0) else widths)
    rows = rows if any(isinstance(row, tuple | list) for row in rows) else (rows,)
    pairs = [scalar.to_shape(row) for row in (rows * rank if len(rows) == 1 else rows)]
    if len(pairs) != rank or any(len(pair) not in (1, 2) for pair in pairs):
        raise ArgumentError(
            f"pad needs a (before, after) pair for each of {rank} axes, not {widths}. "
            "For PyTorch's flat list, use nn.functional.pad."
        )
    return [(pair[0], pair[-1]) for pair in pairs]


_PAD_MODES = ("constant", "edge", "reflect", "symmetric", "wrap")


@on_tensor
def pad(x: Tensor, /, pad_width: Any, mode: str = "constant", constant_values: Any = 0) -> Tensor:
    """Pad as NumPy does, by a number, a (before, after) pair, or one such pair for each axis."""
    if mode not in _PAD_MODES:
        raise ArgumentError(f"{mode!r} is not a way to pad. Use one of: {', '.join(_PAD_MODES)}.")
    pairs = _pad_widths(pad_width, x.ndim)
    if mode == "constant":
        return movement.pad(x, [p[0] for p in pairs], [p[1] for p in pairs], constant_values)
    x = x.clone()
    for axis, (before, after) in enumerate(pairs):
        if (before, after) != (0, 0):
            size = x.type.shape[axis]
            checks.require_at_least(size, 1, f"An empty axis cannot be padded in mode {mode!r}.")
            places = elementwise.subtract(creation.iota(before + size + after), before)
            x = dispatch.apply(Take(axis), x, _pad_sources(places, size, mode))
    return x


# The names that PyTorch and NumPy use.
cat = concatenate = concat
unbind, repeat_interleave = unstack, repeat
