"""Operators that make, measure or rearrange tensors."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from hybridize._array import joining
from hybridize._array.creation import tril, triu
from hybridize._errors import ArgumentError, ShapeError
from hybridize._formats.onnx.read import known, protos
from hybridize._formats.onnx.read.registry import Site, converts
from hybridize._formats.operators.table import choose
from hybridize._ir import Dim, Size, dtypes, sizes
from hybridize._ops import Tensor, checks, creation, dispatch, movement, scalar
from hybridize._ops import elementwise as e
from hybridize._ops.indexing import slice_window
from hybridize._ops.op import Array
from hybridize.nn._functional import arrays, rearranging


@converts("Identity")
def identity(value: Any) -> list[Any]:
    return [value]


@converts("Constant")
def constant(
    *,
    value: Array | None = None,
    sparse_value: Array | None = None,
    value_float: Any = None,
    value_floats: Any = None,
    value_int: Any = None,
    value_ints: Any = None,
) -> Tensor:
    forms = [value, sparse_value]
    forms += [np.array(v, np.float32) for v in (value_float, value_floats) if v is not None]
    forms += [np.array(v, np.int64) for v in (value_int, value_ints) if v is not None]
    (only,) = (array for array in forms if array is not None)
    return creation.constant(only)


@converts("ConstantOfShape", name="full")
def constant_of_shape(shape: Tensor, *, value: Array | None = None) -> Tensor:
    filler = np.zeros((), np.float32) if value is None else value.reshape(())
    return movement.broadcast_to(creation.constant(filler), known.shape(shape, "The shape"))


@converts("EyeLike", name="eye")
def eye_like(x: Tensor, *, dtype: int | None = None, k: int = 0) -> Tensor:
    rows, columns = x.type.shape
    mask = creation.iota(rows, 0, 2) + k == creation.iota(columns, 1, 2)
    return e.astype(mask, x.dtype if dtype is None else protos.to_dtype(dtype))


@converts("Range", name="arange")
def range_(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    """`stash_type` applies only to 16-bit floats."""
    start, limit, delta = (movement.reshape(x, ()) for x in (start, limit, delta))
    checks.check(delta != 0, ArgumentError, "Range cannot have a step of zero.")
    if start.dtype.kind == "f":
        span, step = (e.astype(x, dtypes.float64) for x in (limit - start, delta))
        count = scalar.as_size(e.astype(e.ceil(span / step), dtypes.int64), signed=False)
    else:
        first, last, by = (known.dim(x, "A bound of Range") for x in (start, limit, delta))
        count = sizes.larger(-sizes.floor_div(first - last, by), 0)
    return start + e.astype(creation.iota(count), start.dtype) * delta


@converts("Shape")
def shape_(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    shape = x.type.shape[start:end]
    if not sizes.symbols_in(shape):
        return creation.constant(np.array(shape, np.int64))
    return movement.stack([creation.size_value(size) for size in shape])


@converts("Size")
def size_(x: Tensor) -> Tensor:
    return creation.size_value(x.type.size)


def _zeros_copied(asked: list[Dim], old: Sequence[Dim]) -> list[Dim]:
    """A size of 0 stands for the input's size on that axis."""
    found = list(asked)
    for axis, (size, was) in enumerate(zip(asked, old, strict=False)):
        if size == 0:
            found[axis] = was
        elif not sizes.known_at_least(size, 0):
            found[axis] = size + was * (1 - sizes.smaller(1, sizes.larger(size, -size)))
        elif size != was:
            # Following the rule for a size that happens to be 0 would obscure every later shape.
            message = "Reshape to {} would take a size from {}, because a computed size is 0."
            room = sizes.larger(size - 1, -was)
            checks.require_at_least(room, 0, message, tuple(asked), tuple(old))
    return found


def _inferred_at_run_time(asked: list[Dim], total: Dim) -> list[Dim]:
    values = [creation.size_value(size) for size in asked]
    rest = creation.size_value(1)
    for value in values:
        checks.check(value >= -1, ShapeError, "A shape cannot hold the size {}.", value)
        rest = rest * abs(value)
    missing = creation.size_value(total) // e.maximum(rest, 1)
    return [
        size
        if sizes.known_at_least(size, 0)
        else scalar.as_size(e.where(value < 0, missing, value), signed=False)
        for size, value in zip(asked, values, strict=True)
    ]


@converts("Reshape")
def reshape(x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    old = x.type
    asked = known.dims(shape, "The shape")
    new = asked if allowzero else _zeros_copied(asked, old.shape)
    if any(isinstance(size, Size) and not sizes.known_at_least(size, 0) for size in new):
        new = _inferred_at_run_time(new, old.size)
    elif new.count(-1) == 1:
        # Cancelling symbols keeps the result simple, and lets a batch be empty.
        rest = sizes.product(size for size in new if size != -1)
        if isinstance(rest, Size) and (exact := sizes.exact_quotient(old.size, rest)) is not None:
            new[new.index(-1)] = exact
    return movement.reshape(x, new)


@converts("Flatten")
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    shape = x.type.shape
    axis = axis if axis == x.ndim else checks.normal_axis(axis, x.ndim)
    return movement.reshape_unchecked(x, [sizes.product(shape[:axis]), sizes.product(shape[axis:])])


@converts("Squeeze")
def squeeze(x: Tensor, given: Tensor | None = None, *, axes: Sequence[int] = ()) -> Tensor:
    if chosen := known.numbers(axes if given is None else given, "axes"):
        return arrays.squeeze(x, chosen)
    return arrays.squeeze(x, arrays.unit_axes(x, range(x.ndim)))


@converts("Unsqueeze", name="expand_dims")
def unsqueeze(x: Tensor, given: Tensor | None = None, *, axes: Sequence[int] = ()) -> Tensor:
    chosen = known.numbers(axes if given is None else given, "axes")
    shape = list(x.type.shape)
    for axis in sorted(checks.normal_axes(chosen, x.ndim + len(chosen))):
        shape.insert(axis, 1)
    return movement.reshape_unchecked(x, shape)


@converts("Transpose")
def transpose(x: Tensor, *, perm: Sequence[int] | None = None) -> Tensor:
    return movement.transpose(x, range(x.ndim)[::-1] if perm is None else perm)


@converts("Expand", name="broadcast_to")
def expand(x: Tensor, shape: Tensor) -> Tensor:
    asked = tuple(known.shape(shape, "The shape"))
    target = movement.broadcast_shapes("Expand", [x.type.shape, asked])
    return x if target == x.type.shape else movement.broadcast_to(x, target)


@converts("Tile")
def tile(x: Tensor, repeats: Tensor) -> Tensor:
    counts = known.shape(repeats, "repeats")
    if len(counts) != x.ndim:
        raise ShapeError(f"It has {len(counts)} repeats for {x.ndim} axes.")
    return joining.tile(x, counts)


@converts("Concat")
def concat(*parts: Tensor, axis: int) -> Tensor:
    return movement.concat(parts, axis)


def split_by(x: Tensor, axis: int, lengths: Sequence[Dim]) -> list[Tensor]:
    size = x.type.shape[axis]
    starts = list(itertools.accumulate([0, *lengths]))
    message = "Parts of sizes {} cannot be cut from an axis of size {}."
    checks.require_equal(starts[-1], size, message, tuple(lengths), size)
    return [movement.narrow(x, axis, *part) for part in zip(starts, lengths, strict=False)]


@converts("Split")
def split_(
    x: Tensor,
    given: Tensor | None = None,
    *,
    axis: int = 0,
    split: Sequence[int] = (),
    num_outputs: int | None = None,
    site: Site,
) -> list[Tensor]:
    axis = checks.normal_axis(axis, x.ndim)
    count = len(site.wanted)
    lengths: list[Dim] = list(split) if given is None else known.dims(given, "split")
    if not lengths:
        size = x.type.shape[axis]
        each = sizes.ceil_div(size, count)
        last = each if num_outputs is None else size - each * (count - 1)
        lengths = [each] * (count - 1) + [last]
    if count != len(lengths) or num_outputs not in (None, count):
        raise ArgumentError(f"It has {count} outputs, which is not the number of parts.")
    return split_by(x, axis, known.nonnegative(lengths, "The size of a part"))


@converts("Slice")
def slice_(
    x: Tensor,
    first: Tensor | None = None,
    last: Tensor | None = None,
    given_axes: Tensor | None = None,
    given_steps: Tensor | None = None,
    *,
    starts: Sequence[Dim] = (),
    ends: Sequence[Dim] = (),
    axes: Sequence[int] = (),
) -> Tensor:
    if first is not None and last is not None:
        starts, ends = known.dims(first, "starts"), known.dims(last, "ends")
    chosen = known.numbers(axes if given_axes is None else given_axes, "axes") or range(len(starts))
    steps = [1] * len(starts) if given_steps is None else known.dims(given_steps, "steps")
    windows: list[tuple[Dim, Dim, Dim]] = [(0, 1, size) for size in x.type.shape]
    for axis, start, end, step in zip(
        checks.normal_axes(chosen, x.ndim), starts, ends, steps, strict=True
    ):
        size = x.type.shape[axis]
        if not sizes.known_at_least(step, 0):  # unlike NumPy, it then starts at 0 at the least
            start = sizes.larger(start, -size)
        windows[axis] = slice_window(slice(start, _endless_as_none(end, step), step), size)
    offsets, strides, shape = (tuple(window[i] for window in windows) for i in range(3))
    return dispatch.apply(movement.Slice(offsets, strides, shape), x)


def _endless_as_none(end: Dim, step: Dim) -> Dim | None:
    """Exporters write "to the end" as the greatest 32- or 64-bit integer."""
    if isinstance(end, int) and isinstance(step, int) and end * step > 0 and abs(end) >= 2**31 - 1:
        return None
    return end


@converts("Pad")
def pad(
    x: Tensor,
    given: Tensor | None = None,
    filler: Tensor | None = None,
    axes: Tensor | None = None,
    *,
    mode: str = "constant",
    pads: Sequence[int] = (),
    value: float = 0.0,
) -> Tensor:
    choose("mode", mode, ("constant", "edge", "wrap", "reflect"))
    widths = pads if given is None else known.dims(given, "pads")
    chosen = checks.normal_axes(None if axes is None else known.numbers(axes, "axes"), x.ndim)
    before: list[Dim] = [0] * x.ndim
    after: list[Dim] = [0] * x.ndim
    for axis, a, b in zip(chosen, widths[: len(chosen)], widths[len(chosen) :], strict=True):
        before[axis], after[axis] = a, b
    grown = [[sizes.larger(width, 0) for width in side] for side in (before, after)]
    if mode == "constant":
        x = movement.pad(
            x, grown[0], grown[1], value if filler is None else movement.reshape(filler, ())
        )
    for axis, (a, b, size) in enumerate(zip(before, after, x.type.shape, strict=True)):
        start, end = sizes.larger(-a, 0), sizes.larger(-b, 0)  # a negative width crops
        if (start, end) != (0, 0):
            x = movement.narrow(x, axis, start, size - start - end)
    return x if mode == "constant" else joining.pad(x, list(zip(*grown, strict=True)), mode)


@converts("DepthToSpace", name="pixel_shuffle")
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    return rearranging.depth_to_space(
        x, blocksize, choose("mode", mode, {"DCR": True, "CRD": False})
    )


@converts("SpaceToDepth", name="pixel_unshuffle")
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    return rearranging.space_to_depth(
        x, blocksize, choose("mode", mode, {"DCR": True, "CRD": False})
    )


@converts("Trilu")
def trilu(x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    return (triu if upper else tril)(x, 0 if k is None else movement.reshape(k, ()))
