"""Sorting, searching in sorted data, and sets."""

from __future__ import annotations

from typing import Any, NamedTuple

from hybridize._array import habits
from hybridize._array.calling import on_tensor, or_with_dim
from hybridize._array.gathering import along_axis
from hybridize._array.shaping import flat
from hybridize._array.statistics import Selected
from hybridize._errors import ArgumentError, ShapeError
from hybridize._ir import dtypes
from hybridize._ops import (
    checks,
    control,
    creation,
    dispatch,
    elementwise,
    gathering,
    movement,
    reductions,
    scalar,
)
from hybridize._ops.mode import mode
from hybridize._ops.tensor import Tensor

__all__ = [
    "argsort", "searchsorted", "sort", "topk", "unique", "unique_all", "unique_counts",
    "unique_inverse", "unique_values",
]  # fmt: skip


def _at(x: Tensor, indices: Tensor) -> Tensor:
    return dispatch.apply(gathering.Take(0), x, indices)


@on_tensor
def argsort(
    x: Tensor, /, axis: int = -1, *, descending: bool = False, stable: bool = True
) -> Tensor:
    """The indices that sort an axis. The sort is always stable, and NaN is the greatest value."""
    axis = checks.normal_axis(axis, x.ndim)
    rows = movement.move_axis(x.detach(), axis, -1)
    return movement.move_axis(dispatch.apply(reductions.ArgSort(bool(descending)), rows), -1, axis)


def _sort_with_indices(
    x: Tensor, /, axis: int, *, descending: bool = False, stable: bool = True
) -> Selected:
    indices = argsort(x, axis, descending=descending)
    return Selected(along_axis(x, indices, axis % x.ndim), indices)


@or_with_dim(_sort_with_indices, habits.sort)
def sort(x: Tensor, /, axis: int = -1, *, descending: bool = False, stable: bool = True) -> Tensor:
    """`x` sorted along an axis. With `dim=` the indices are returned too, as in PyTorch."""
    return _sort_with_indices(x, axis, descending=descending).values


@on_tensor
def topk(
    x: Tensor, /, k: Any, axis: int = -1, largest: bool = True, sorted: bool = True
) -> Selected:
    """The `k` greatest or least elements along an axis, in order, and their indices."""
    axis = checks.normal_axis(axis, x.ndim)
    count = scalar.to_dim(k)
    size = x.type.shape[axis]
    for room in (count, size - count):
        checks.require_at_least(room, 0, "topk cannot take {} of {} elements.", count, size)
    rows = movement.move_axis(x.detach(), axis, -1)
    if mode.trace is None:
        first = dispatch.apply(reductions.SortedPrefix(bool(largest), count), rows)
    else:  # the compiler selects, and files know only the sort
        first = movement.narrow(argsort(rows, descending=largest), -1, 0, count)
    indices = movement.move_axis(first, -1, axis)
    return Selected(along_axis(x, indices, axis), indices)


def _sorts_before(a: Tensor, b: Tensor) -> Tensor:
    return (a < b) | ((b != b) & (a == a)) if a.dtype.kind == "f" else a < b


def search_rows(table: Tensor, wanted: Tensor, right: bool) -> Tensor:
    """Bisect a sorted vector for any values, or each row of a table for its own row of them."""
    size = creation.size_value(table.type.shape[-1])

    def halve(_: Tensor, state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        low, length = state  # the answer lies from `low` to `low + length`
        half = length >> 1
        middle = low + half
        probe = _at(table, middle) if table.ndim == 1 else along_axis(table, middle, table.ndim - 1)
        beyond = ~_sorts_before(wanted, probe) if right else _sorts_before(probe, wanted)
        return half > 0, [elementwise.where(beyond, low + length - half, low), half]

    start = creation.full(wanted.type.shape, 0, dtypes.int64)
    return control.loop(halve, [start, size], go_on=size > 0)[1][0]


@on_tensor
def searchsorted(x1: Tensor, x2: Any, /, *, side: str = "left", sorter: Any = None) -> Tensor:
    """Where each element of `x2` would go in the sorted vector `x1`."""
    if side not in ("left", "right"):
        raise ArgumentError(f"side is 'left' or 'right', not {side!r}.")
    if x1.ndim != 1:
        raise ShapeError(f"searchsorted needs a sorted vector, not shape {x1.type.shape}.")
    table, wanted = (x.detach() for x in elementwise.promoted((x1, x2)))
    table = table if sorter is None else gathering.take(table, creation.as_tensor(sorter), 0)
    return search_rows(table, wanted, side == "right")


class UniqueAll(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCounts(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverse(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


class _Runs:
    """The runs of equal elements in a tensor, once it is flattened and sorted."""

    def __init__(self, x: Tensor) -> None:
        self.type = x.type
        self.order = argsort(flat(x))
        self.sorted = _at(flat(x), self.order)
        places = creation.iota(x.type.size)
        previous = _at(self.sorted, elementwise.maximum(places - 1, 0))
        self.is_first = (places == 0) | (self.sorted != previous)
        self.starts = gathering.flat_nonzero(self.is_first)

    def values(self) -> Tensor:
        return _at(self.sorted, self.starts)

    def counts(self) -> Tensor:
        edges = movement.concat([self.starts, creation.full((1,), self.type.size, dtypes.int64)])
        return movement.narrow(edges, 0, 1, self.starts.type.size) - self.starts

    def inverse(self) -> Tensor:
        firsts = elementwise.astype(self.is_first, dtypes.int64)
        runs = dispatch.apply(reductions.Cumulative("sum", 0), firsts) - 1
        placed = dispatch.apply(
            gathering.Scatter(0, False), creation.zeros(runs.type), self.order, runs
        )
        return movement.reshape_unchecked(placed, self.type.shape)


@on_tensor
def unique_values(x: Tensor, /) -> Tensor:
    """The distinct elements, sorted. Each NaN is distinct."""
    return _Runs(x).values()


@on_tensor
def unique_counts(x: Tensor, /) -> UniqueCounts:
    """The distinct elements, and how often each occurs."""
    runs = _Runs(x)
    return UniqueCounts(runs.values(), runs.counts())


@on_tensor
def unique_inverse(x: Tensor, /) -> UniqueInverse:
    """The distinct elements, and the indices into them that rebuild `x`."""
    runs = _Runs(x)
    return UniqueInverse(runs.values(), runs.inverse())


@on_tensor
def unique_all(x: Tensor, /) -> UniqueAll:
    """The distinct elements, where each first occurs, the inverse indices and the counts."""
    runs = _Runs(x)
    return UniqueAll(runs.values(), _at(runs.order, runs.starts), runs.inverse(), runs.counts())


unique = unique_values
