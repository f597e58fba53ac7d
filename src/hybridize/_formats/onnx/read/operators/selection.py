"""Operators that read or write at positions that are data."""

from __future__ import annotations

from collections.abc import Sequence

from hybridize._array.gathering import nonzero
from hybridize._array.sorting import argsort, topk
from hybridize._errors import IndexingError, ShapeError
from hybridize._formats.onnx.read import known
from hybridize._formats.onnx.read.operators.control_flow import row, scan_over
from hybridize._formats.onnx.read.registry import converts
from hybridize._formats.operators.table import choose
from hybridize._ir import Shape, dtypes, sizes
from hybridize._ops import (
    Tensor,
    checks,
    creation,
    dispatch,
    gathering,
    movement,
    reductions,
    scalar,
)
from hybridize._ops import elementwise as e
from hybridize._ops.gathering import Scatter, Take, valid_indices
from hybridize._ops.indexing import with_item
from hybridize._ops.movement import reshape_unchecked
from hybridize.nn._functional.arrays import flat


@converts("Gather", name="take")
def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = checks.normal_axis(axis, x.ndim)
    index = known.single(indices)
    if isinstance(index, int) and not indices.ndim and x.dtype.kind == "f":
        size = x.type.shape[axis]
        if sizes.known_at_least(size, max(index + 1, -index)) is not False:
            return x[(slice(None),) * axis + (index,)]._snapshot()  # a slice fuses better
    return gathering.take(x, indices, axis)


def _offsets(shape: Shape, coordinates: Sequence[Tensor]) -> Tensor:
    total = creation.size_value(0)
    for size, coordinate in zip(shape, coordinates, strict=True):
        total = total * creation.size_value(size) + coordinate
    return total


def _element_offsets(shape: Shape, indices: Tensor, axis: int) -> Tensor:
    """Where in the flattened tensor each of the indices along one axis points."""
    message = "Indices of shape {} reach outside a tensor of shape {}."
    if indices.ndim != len(shape):
        raise ShapeError(message.format(indices.type.shape, shape))
    coordinates = []
    for other, (size, count) in enumerate(zip(shape, indices.type.shape, strict=True)):
        if other != axis:
            checks.require_at_least(size, count, message, indices.type.shape, shape)
        coordinates.append(
            valid_indices(indices, size)
            if other == axis
            else creation.iota(count, other, len(shape))
        )
    return _offsets(shape, coordinates)


@converts("GatherElements", name="take_along_axis")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    offsets = _element_offsets(x.type.shape, indices, checks.normal_axis(axis, x.ndim))
    return dispatch.apply(Take(0), flat(x), offsets)


def _as_rows(x: Tensor, indices: Tensor, batch_dims: int = 0) -> tuple[Tensor, Tensor]:
    """`x` with the axes that the index tuples address made one, and the rows that they pick."""
    shape = x.type.shape
    outer = indices.type.shape[:-1]
    depth = batch_dims + scalar.fixed(indices.type.shape[-1], "The length of an index tuple")
    message = "Indices of shape {} do not fit a tensor of shape {}."
    if depth > x.ndim:
        raise ShapeError(message.format(indices.type.shape, shape))
    batch = checks.require_same_shape(
        shape[:batch_dims], outer[:batch_dims], message, indices.type.shape, shape
    )
    coordinates = [creation.iota(size, axis, len(outer)) for axis, size in enumerate(batch)]
    for position, size in enumerate(shape[batch_dims:depth]):
        coordinates.append(valid_indices(indices[..., position], size))
    rows = reshape_unchecked(x, (sizes.product(shape[:depth]), *shape[depth:]))
    return rows, movement.broadcast_to(_offsets(shape[:depth], coordinates), outer)


@converts("GatherND", name="take")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    return dispatch.apply(Take(0), *_as_rows(x, indices, batch_dims))


def _scatter_rows(rows: Tensor, indices: Tensor, updates: Tensor, reduction: str) -> Tensor:
    if reduction in ("none", "add"):
        return dispatch.apply(Scatter(0, reduction == "add"), rows, indices, updates)
    if reduction == "mean":
        ones = creation.full_like(rows, 1)
        counts = _scatter_rows(ones, indices, creation.full_like(updates, 1), "add")
        totals = _scatter_rows(rows, indices, updates, "add")
        return totals / counts if rows.dtype.kind == "f" else totals // counts
    combine = choose(
        "reduction", reduction, {"mul": e.multiply, "max": e.maximum, "min": e.minimum}
    )
    Scatter(0, False).infer(rows.type, indices.type, updates.type)
    places = flat(indices)
    updates = reshape_unchecked(updates, (indices.type.size, *rows.type.shape[1:]))

    def step(i: Tensor, state: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        place = row(places, i)
        new = combine(row(state[0], place), row(updates, i))
        return [dispatch.apply(Scatter(0, False), state[0], place, new)], []

    return scan_over(step, [rows], indices.type.size)[0][0]


@converts("Scatter", "ScatterElements", name="scatter")
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    offsets = _element_offsets(x.type.shape, indices, checks.normal_axis(axis, x.ndim))
    return reshape_unchecked(_scatter_rows(flat(x), offsets, updates, reduction), x.type.shape)


@converts("ScatterND", name="scatter")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    return reshape_unchecked(_scatter_rows(*_as_rows(x, indices), updates, reduction), x.type.shape)


@converts("TensorScatter", name="scatter")
def tensor_scatter(
    cache: Tensor,
    update: Tensor,
    starts: Tensor | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Tensor:
    choose("mode", mode, ("linear", "circular"))
    axis = checks.normal_axis(axis, cache.ndim)
    cache, update = (movement.move_axis(x, axis, 1) for x in (cache, update))
    batch, room = cache.type.shape[:2]
    places = creation.iota(update.type.shape[1], 1, 2)
    places = places if starts is None else places + movement.expand_dims(starts, 1)
    places = places % creation.size_value(room) if mode == "circular" else places
    key = (creation.iota(batch, 0, 2), valid_indices(places, room, wraps=False))
    return movement.move_axis(with_item(cache, key, update), 1, axis)


@converts("Compress")
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    chosen = gathering.flat_nonzero(condition)
    return gathering.take(flat(x) if axis is None else x, chosen, axis or 0)


@converts("NonZero", name="nonzero")
def non_zero(x: Tensor) -> Tensor:
    return movement.stack(nonzero(movement.with_rank(x, 1)))


@converts("OneHot")
def one_hot(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1) -> Tensor:
    (count,) = known.nonnegative([known.dim(depth, "depth")], "depth")
    axis = checks.normal_axis(axis, indices.ndim + 1)
    labels = movement.expand_dims(e.astype(indices, dtypes.int64), axis)
    labels = e.where(labels < 0, labels + creation.size_value(count), labels)
    return e.where(labels == creation.iota(count, axis, labels.ndim), values[1], values[0])


@converts("ReverseSequence")
def reverse_sequence(
    x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0
) -> Tensor:
    choose("(batch_axis, time_axis)", (batch_axis, time_axis), ((0, 1), (1, 0)))
    steps = creation.iota(x.type.shape[time_axis], time_axis, 2)
    ends = valid_lengths(x, lengths, time_axis)
    ends = movement.expand_dims(ends, time_axis)
    key = [creation.iota(x.type.shape[batch_axis], batch_axis, 2)] * 2
    key[time_axis] = e.where(steps < ends, ends - 1 - steps, steps)
    return x[tuple(key)]


def valid_lengths(x: Tensor, lengths: Tensor, time_axis: int) -> Tensor:
    lengths = movement.reshape(e.astype(lengths, dtypes.int64), [x.type.shape[1 - time_axis]])
    longest = creation.size_value(x.type.shape[time_axis])
    fits = reductions.all((lengths >= 0) & (lengths <= longest))
    checks.check(fits, IndexingError, "A sequence length is not between 0 and {}.", longest)
    return lengths


@converts("TopK", name="topk")
def top_k(
    x: Tensor,
    given: Tensor | None = None,
    *,
    k: int = 0,
    axis: int = -1,
    largest: int = 1,
    sorted: int = 1,  # the order is free when it is 0, so sorted will do
) -> list[Tensor]:
    (count,) = known.nonnegative([k if given is None else known.dim(given, "k")], "k")
    return list(topk(x, count, axis, bool(largest)))


def _lexical_order(rows: Tensor) -> Tensor:
    """A stable sort by each column, from the last to the first."""
    count, width = rows.type.shape
    columns = movement.flip(movement.transpose(rows, (1, 0)), [0])

    def step(i: Tensor, state: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        return [row(state[0], argsort(row(row(columns, i), state[0]), 0))], []

    return scan_over(step, [creation.iota(count)], width)[0][0]


@converts("Unique")
def unique(x: Tensor, *, axis: int | None = None, sorted: int = 1) -> list[Tensor]:
    x, axis = (flat(x), 0) if axis is None else (x, checks.normal_axis(axis, x.ndim))
    moved = movement.move_axis(x, axis, 0)
    count, *rest = moved.type.shape
    rows = reshape_unchecked(moved, (count, sizes.product(rest)))
    order = _lexical_order(rows)
    places = creation.iota(count)
    ranked = row(rows, order)
    is_first = reductions.any(ranked != row(ranked, e.maximum(places - 1, 0)), 1) | (places == 0)
    groups = dispatch.apply(reductions.Cumulative("sum", 0), e.astype(is_first, dtypes.int64)) - 1
    firsts = row(order, gathering.flat_nonzero(is_first))
    inverse = dispatch.apply(Scatter(0, False), places, order, groups)
    if not sorted:
        by_position = argsort(firsts, 0)
        firsts = row(firsts, by_position)
        inverse = row(argsort(by_position, 0), inverse)
    zeros, ones = creation.full_like(firsts, 0), creation.full_like(inverse, 1)
    counts = dispatch.apply(Scatter(0, True), zeros, inverse, ones)
    return [dispatch.apply(Take(axis), x, firsts), firsts, inverse, counts]
