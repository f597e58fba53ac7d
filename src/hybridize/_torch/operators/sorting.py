"""Sorting, ranks, searching and counting."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from hybridize._array import gathering, ranking, sorting
from hybridize._array.elementwise import isfinite
from hybridize._array.shaping import flat
from hybridize._errors import ArgumentError, CaptureError
from hybridize._ir import dtypes, sizes
from hybridize._ops import checks, control, creation, dispatch, movement, reductions, scalar
from hybridize._ops.elementwise import maximum, minimum, where
from hybridize._ops.gathering import Scatter, Take, flat_nonzero
from hybridize._ops.tensor import Tensor
from hybridize._torch.dtypes import cast, promoted, require_kinds
from hybridize._torch.operators.reducing import axis_of, selected, sum_, with_rank_of
from hybridize._torch.stand_ins import returned
from hybridize._torch.table import Memory, add_row, operator


@operator("sort", Memory.DENSE)
def sort(input: Tensor, dim: Any = -1, descending: bool = False, *, stable: Any = False) -> Any:
    """Always stable. Without `stable`, PyTorch leaves equal elements in any order."""
    if input.dtype.kind == "b" and not stable:
        raise CaptureError(
            "Sorting booleans cannot be captured without stable=True: they are mostly equal, and "
            "the order that PyTorch gives equal elements is not defined."
        )
    pair = sorting.sort(movement.with_rank(input, 1), dim=dim, descending=descending)
    return returned("sort", *with_rank_of(input, *pair))


@operator("argsort", Memory.DENSE)
def argsort(input: Tensor, dim: Any = -1, descending: bool = False, *, stable: Any = False) -> Any:
    return sort(input, dim, descending, stable=stable).indices


add_row("msort", lambda input: sort(input, 0, stable=True).values, Memory.DENSE)


def _refuse_integers(name: str, x: Tensor) -> None:
    """Of equal elements we take the first, and PyTorch any. Among integers, ties are the rule."""
    if x.dtype.kind != "f":
        raise CaptureError(
            f"{name}() of {x.dtype} cannot be captured: which of several equal elements PyTorch "
            "picks is not defined. Use sort(stable=True), or convert with .float()."
        )


@operator("topk", Memory.DENSE)
def topk(input: Tensor, k: Any, dim: Any = -1, largest: bool = True, sorted: bool = True) -> Any:
    _refuse_integers("topk", input)
    pair = sorting.topk(movement.with_rank(input, 1), k, dim, largest)
    return returned("topk", *with_rank_of(input, *pair))


@operator("kthvalue", Memory.DENSE)
def kthvalue(input: Tensor, k: Any, dim: int = -1, keepdim: bool = False) -> Any:
    _refuse_integers("kthvalue", input)
    return returned("kthvalue", *ranking.kthvalue(input, k, dim, input.ndim > 0 and keepdim))


@operator("median", Memory.DENSE)
def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    found = ranking.median(input, dim, input.ndim > 0 and keepdim)
    return found if dim is None else returned("median", *found)


@operator("nanmedian", Memory.DENSE)
def nanmedian(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    if dim is None:
        middle = nanmedian(flat(input), 0).values
        # As the greatest of the lower half, it shares its gradient among equal elements.
        is_left_out = (input > middle) | ((input != input) & (middle == middle))
        return reductions.max(where(is_left_out, dtypes.extreme(input.dtype, False), input))
    axis = axis_of(input, dim)
    x = reductions.nonempty("nanmedian", movement.with_rank(input, 1), axis)
    rank = maximum(sum_(x == x, axis, keepdim=True) - 1, 0) >> 1
    indices = gathering.along_axis(sorting.argsort(x, axis), rank, axis)
    return selected("nanmedian", input, indices, axis, keepdim)


@operator("quantile", Memory.DENSE)
def quantile(
    input: Tensor, q: Any, dim: Any = None, keepdim: bool = False, *, interpolation: str = "linear"
) -> Tensor:
    require_kinds("f", "quantile", input)
    axis = dim if input.ndim else None
    return ranking.quantile(input, q, axis, keepdim, interpolation=interpolation)


@operator("isin", Memory.DENSE)
def isin(
    elements: Any, test_elements: Any, *, assume_unique: bool = False, invert: bool = False
) -> Tensor:
    wanted, known = promoted(elements, test_elements)
    found = reductions.any(movement.expand_dims(wanted, wanted.ndim) == flat(known), -1)
    return ~found if invert else found


@operator("nonzero argwhere")
def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    indices = gathering.nonzero(cast(movement.with_rank(input, 1), dtypes.bool_))
    if as_tuple:
        return indices
    if not input.ndim:
        return creation.full((indices[0].type.size, 0), 0, dtypes.int64)
    return movement.stack(indices, 1)


@operator("nonzero_static")
def nonzero_static(input: Tensor, *, size: Any, fill_value: int = -1) -> Tensor:
    count = scalar.to_dim(size)
    padded = movement.pad(nonzero(input), (0, 0), (count, 0), fill_value)
    return movement.narrow(padded, 0, 0, count)


@operator("torch.searchsorted", Memory.CONTIGUOUS)
def searchsorted(
    sorted_sequence: Tensor,
    input: Any,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    table, wanted = (x.detach() for x in promoted(sorted_sequence, input))
    if table.ndim != 1:
        shapes = table.type.shape, wanted.type.shape
        message = "searchsorted() needs a row of values for each sorted row, not shapes {} and {}."
        checks.require_same_shape(shapes[0][:-1], shapes[1][:-1], message, *shapes)
    if sorter is not None:
        table = gathering.take_along_axis(table, sorter)
    places = sorting.search_rows(table, wanted, side == "right" or bool(right))
    return cast(places, dtypes.int32 if out_int32 else dtypes.int64)


@operator("torch.bucketize", Memory.CONTIGUOUS)
def bucketize(
    input: Any, boundaries: Tensor, *, out_int32: bool = False, right: bool = False
) -> Tensor:
    return searchsorted(boundaries, input, out_int32=out_int32, right=right)


@operator("bincount", Memory.CONTIGUOUS)
def bincount(input: Tensor, weights: Tensor | None = None, minlength: Any = 0) -> Tensor:
    checks.require_rank("bincount()", input.type, 1, "(labels,)")
    if weights is None:
        return gathering.bincount(input, None, minlength)
    if input.shape[0] == 0:  # PyTorch then pays no heed to the weights' dtype
        return bincount(input, None, minlength)
    dtype = dtypes.float32 if weights.dtype == dtypes.float32 else dtypes.float64
    return gathering.bincount(input, cast(weights.detach(), dtype), minlength)


@operator("histc", Memory.CONTIGUOUS)
def histc(input: Tensor, bins: Any = 100, min: Any = 0, max: Any = 0) -> Tensor:
    require_kinds("f", "histc", input)
    x = flat(input.detach())
    low, high = cast(min, x.dtype), cast(max, x.dtype)
    is_open = (low == high) & (creation.size_value(x.type.size) > 0)
    low = where(is_open, flat(dispatch.apply(reductions.Reduce("min", (0,)), x)), low)
    high = where(is_open, flat(dispatch.apply(reductions.Reduce("max", (0,)), x)), high)
    is_range = reductions.all(isfinite(low) & isfinite(high) & (low <= high))
    checks.check(is_range, ArgumentError, "histc() needs a finite range. Give min and max.")
    margin = cast(low == high, x.dtype)
    low, high = low - margin, high + margin
    is_inside = (x >= low) & (x <= high)
    places = minimum(cast((x - low) * bins / (high - low), dtypes.int64), bins - 1)
    blank = creation.full((scalar.to_dim(bins),), 0, x.dtype)
    counted = cast(is_inside, x.dtype)
    return dispatch.apply(Scatter(0, True), blank, where(is_inside, places, 0), counted)


def _as_rows(x: Tensor, axis: int) -> Tensor:
    moved = movement.move_axis(x, axis, 0)
    length, *others = moved.type.shape
    return movement.reshape_unchecked(moved, (length, sizes.product(others)))


def _runs(x: Tensor, axis: int) -> tuple[Tensor, Tensor, Tensor]:
    """One slice of each run of equal ones, the number of each slice's run, and the runs' lengths."""
    rows = _as_rows(x, axis)
    places = creation.iota(x.type.shape[axis])
    previous = dispatch.apply(Take(0), rows, maximum(places - 1, 0))
    is_first = (places == 0) | reductions.any(rows != previous, 1)
    starts = flat_nonzero(is_first)
    numbers = dispatch.apply(reductions.Cumulative("sum", 0), cast(is_first, dtypes.int64)) - 1
    ones = creation.full_like(numbers, 1)
    lengths = dispatch.apply(Scatter(0, True), creation.zeros(starts.type), numbers, ones)
    return dispatch.apply(Take(axis), x, starts), numbers, lengths


def _sorted_runs(x: Tensor, axis: int) -> tuple[Tensor, Tensor, Tensor]:
    """Stable sorts by each column, from the last, put the slices in a dictionary's order."""
    rows = _as_rows(x, axis)
    length, width = rows.type.shape

    def by_column(step: Tensor, state: list[Tensor]) -> tuple[bool, list[Tensor]]:
        column = dispatch.apply(Take(1), rows, creation.size_value(width) - 1 - step)
        ranks = sorting.argsort(dispatch.apply(Take(0), column, state[0]))
        return True, [dispatch.apply(Take(0), state[0], ranks)]

    _, (order,) = control.loop(by_column, [creation.iota(length)], limit=width)
    values, numbers, lengths = _runs(dispatch.apply(Take(axis), x, order), axis)
    return values, dispatch.apply(Scatter(0, False), numbers, order, numbers), lengths


def _distinct(find: Callable[..., Any], x: Tensor, dim: Any, *wanted: bool) -> Any:
    if dim is not None:
        values, inverse, counts = find(x.detach(), checks.normal_axis(dim, x.ndim))
    else:
        values, inverse, counts = find(flat(x.detach()), 0)
        inverse = movement.reshape_unchecked(inverse, x.type.shape)
    extras = [part for part, is_wanted in zip((inverse, counts), wanted, strict=True) if is_wanted]
    return (values, *extras) if extras else values


@operator("unique", Memory.NEW)
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    return _distinct(_sorted_runs, input, dim, return_inverse, return_counts)


@operator("unique_consecutive", Memory.NEW)
def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    return _distinct(_runs, input, dim, return_inverse, return_counts)
