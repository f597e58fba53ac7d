"""Functions that give a tensor with new values at some positions, with PyTorch's arguments."""

from __future__ import annotations

from typing import Any

from hybridize._array.calling import listed, on_tensor
from hybridize._array.elementwise import boolean_mask, isfinite
from hybridize._array.gathering import element_positions
from hybridize._array.shaping import flat
from hybridize._array.sorting import argsort
from hybridize._errors import ArgumentError, ShapeError
from hybridize._ir import dtypes
from hybridize._ops import (
    checks,
    control,
    creation,
    dispatch,
    elementwise,
    gathering,
    indexing,
    movement,
    reductions,
)
from hybridize._ops.tensor import Tensor

__all__ = [
    "index_add", "index_copy", "index_fill", "index_put", "masked_scatter", "scatter",
    "scatter_add", "scatter_reduce",
]  # fmt: skip

_REDUCTIONS = ("sum", "prod", "mean", "amax", "amin")


def _at(vector: Tensor, positions: Tensor) -> Tensor:
    return dispatch.apply(gathering.Take(0), vector, positions)


def _written(vector: Tensor, positions: Tensor, values: Tensor, adds: bool = False) -> Tensor:
    return dispatch.apply(gathering.Scatter(0, adds), vector, positions, values)


def _updates(name: str, x: Tensor, axis: int, index: Any, source: Any) -> tuple[Tensor, Tensor]:
    """Positions in the flattened `x`, and a value for each."""
    positions = element_positions(name, x, axis, index)
    extent = positions.type.shape
    updates = creation.as_tensor(source, x.dtype)
    if not updates.ndim:
        updates = movement.broadcast_to(updates, extent)
    elif (given := updates.type.shape) != extent:
        message = f"{name} got values of shape {{}} for indices of shape {{}}. Give one for each."
        if len(given) != len(extent):
            raise ShapeError(message.format(given, extent))
        for size, needed in zip(given, extent, strict=True):
            checks.require_at_least(size, needed, message, given, extent)
        updates = dispatch.apply(movement.Slice((0,) * x.ndim, (1,) * x.ndim, extent), updates)
    return positions, updates


@on_tensor
def scatter(x: Tensor, /, axis: int, index: Any, src: Any) -> Tensor:
    """`x` with `src` written where `gather` would read. Of equal indices the last one wins."""
    positions, values = _updates("scatter", x, axis, index, src)
    return movement.reshape_unchecked(_written(flat(x), positions, values), x.type.shape)


@on_tensor
def scatter_add(x: Tensor, /, axis: int, index: Any, src: Any) -> Tensor:
    """`x` with `src` added where `gather` would read."""
    positions, values = _updates("scatter_add", x, axis, index, src)
    return movement.reshape_unchecked(_written(flat(x), positions, values, True), x.type.shape)


def _counts(like: Tensor, positions: Tensor, is_counted: Tensor) -> Tensor:
    blank = creation.full(like.type.shape, 0, dtypes.int64)
    return _written(blank, positions, elementwise.astype(is_counted, dtypes.int64), True)


def _products(start: Tensor, positions: Tensor, values: Tensor) -> Tensor:
    """A running product within each position's values, in rounds that double its reach."""
    order = argsort(positions)
    positions = _at(positions, order)
    places = creation.iota(positions.type.size)
    size = creation.size_value(positions.type.size)

    def double(_: Tensor, state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        running, reach = state
        earlier = elementwise.maximum(places - reach, 0)
        belongs = (places >= reach) & (_at(positions, earlier) == positions)
        factors = elementwise.where(belongs, _at(running, earlier), True)
        return reach * 2 < size, [running * factors, reach * 2]

    state = [_at(values, order), creation.number(1, dtypes.int64)]
    running = control.loop(double, state, go_on=size > 1)[1][0]
    return start * _written(creation.full_like(start, 1), positions, running)


def _extremes(
    start: Tensor, positions: Tensor, values: Tensor, takes_part: Tensor, greatest: bool
) -> Tensor:
    """Values are written in an order that lets the best win. Equal ones share the gradient."""
    is_float = values.dtype.kind == "f"
    keys = values if greatest else -values if is_float else ~values  # NaN stays last
    order = argsort(keys)
    best = _written(start, _at(positions, order), _at(values, order))
    better = elementwise.maximum if greatest else elementwise.minimum
    best = elementwise.where(takes_part, better(best, start), best)
    if not is_float:
        return best
    best = best.detach()
    wins = values == _at(best, positions)
    start_wins = takes_part & (start == best)
    zeros = _written(_zeros_of(start, start_wins), positions, _zeros_of(values, wins), True)
    return best + zeros / elementwise.maximum(_counts(start, positions, wins) + start_wins, 1)


def _zeros_of(x: Tensor, chosen: Tensor) -> Tensor:
    """Zeros through which the gradient reaches the chosen elements."""
    return elementwise.where(chosen & isfinite(x), x - x.detach(), 0)


@on_tensor
def scatter_reduce(
    x: Tensor, /, axis: int, index: Any, src: Any, reduce: str, *, include_self: bool = True
) -> Tensor:
    """`scatter`, where the values that meet are reduced: by sum, prod, mean, amax or amin."""
    if reduce not in _REDUCTIONS:
        raise ArgumentError(f"reduce is one of {', '.join(_REDUCTIONS)}, not {reduce!r}.")
    positions, values = map(flat, _updates("scatter_reduce", x, axis, index, src))
    start = flat(x)
    counts = _counts(start, positions, creation.full_like(positions, 1))
    takes_part = (counts == 0) | bool(include_self)
    if reduce in ("amax", "amin"):
        result = _extremes(start, positions, values, takes_part, reduce == "amax")
    elif reduce == "prod":
        result = _products(elementwise.where(takes_part, start, True), positions, values)
    else:
        result = _written(elementwise.where(takes_part, start, 0), positions, values, True)
    if reduce == "mean":
        terms = counts + takes_part
        result = result / terms if x.dtype.kind == "f" else result // terms
    return movement.reshape_unchecked(elementwise.astype(result, x.dtype), x.type.shape)


def _with_slices(x: Tensor, axis: int, index: Any, source: Any, adds: bool) -> Tensor:
    axis = checks.normal_axis(axis, x.ndim)
    indices = gathering.valid_indices(creation.as_tensor(index), x.type.shape[axis])
    updates = creation.as_tensor(source, x.dtype)
    indices = flat(indices) if updates.ndim == x.ndim else indices
    return dispatch.apply(gathering.Scatter(axis, adds), x, indices, updates)


@on_tensor
def index_add(x: Tensor, /, axis: int, index: Any, source: Any) -> Tensor:
    """`x` with the slices of `source` added where `index_select` would read."""
    return _with_slices(x, axis, index, source, True)


@on_tensor
def index_copy(x: Tensor, /, axis: int, index: Any, source: Any) -> Tensor:
    """`x` with the slices of `source` written where `index_select` would read."""
    return _with_slices(x, axis, index, source, False)


@on_tensor
def index_fill(x: Tensor, /, axis: int, index: Any, value: Any) -> Tensor:
    """`x` with one value written where `index_select` would read."""
    axis = checks.normal_axis(axis, x.ndim)
    indices = gathering.valid_indices(creation.as_tensor(index), x.type.shape[axis])
    return indexing.with_item(x, (*[slice(None)] * axis, indices), value)


@on_tensor
def index_put(x: Tensor, /, indices: Any, values: Any, accumulate: bool = False) -> Tensor:
    """`x` after `x[indices] = values`. With `accumulate` they are added, once for each index."""
    return indexing.with_item(x, listed(indices), values, accumulate)


@on_tensor
def masked_scatter(x: Tensor, /, mask: Any, source: Any) -> Tensor:
    """`x` with the first elements of `source`, in order, where the mask is true."""
    mask = boolean_mask(mask)
    shape = movement.broadcast_shapes("masked_scatter", [x.type.shape, mask.type.shape])
    chosen = reductions.widened(flat(movement.broadcast_to(mask, shape)), None)
    values = flat(creation.as_tensor(source, x.dtype))
    needed = reductions.sum(chosen)
    given = creation.size_value(values.type.size)
    message = "The mask selects {} elements, but the source has only {}."
    checks.check(needed <= given, ShapeError, message, needed, given)
    # Counted from 1, after a filler for the elements before the first that is chosen.
    places = dispatch.apply(reductions.Cumulative("sum", 0), chosen)
    spread = _at(movement.pad(values, [1], [0]), places)
    return elementwise.where(mask, movement.reshape_unchecked(spread, shape), x)
