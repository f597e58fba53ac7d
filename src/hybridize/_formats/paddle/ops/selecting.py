"""Operators that read or write at positions given by data, or that sort."""

from __future__ import annotations

from typing import Any

from hybridize._array import sorting
from hybridize._array.gathering import argwhere
from hybridize._formats.operators.table import choose
from hybridize._formats.operators.values import integer, sizes_of
from hybridize._formats.paddle.ops.registry import operator
from hybridize._ops import Tensor, gathering, indexing, movement
from hybridize._ops import elementwise as e
from hybridize.nn._functional import arrays


@operator("embedding", ignored="sparse")
def embedding(x: Tensor, weight: Tensor, *, padding_idx: int = -1) -> Tensor:
    rows = gathering.take(weight, gathering.valid_indices(x, weight.type.shape[0], wraps=False), 0)
    if padding_idx == -1:
        return rows
    return e.where(movement.expand_dims(x == padding_idx, -1), 0, rows)


@operator("lookup_table", "embedding")
def lookup_table(x: Tensor, weight: Tensor, *, padding_idx: int = -1) -> Tensor:
    return embedding(arrays.squeeze(x, -1), weight, padding_idx=padding_idx)


def _as_vector(index: Tensor) -> Tensor:
    return arrays.squeeze(index, 1) if index.ndim == 2 else index


@operator("gather index_select", "take", "overwrite")
def gather(x: Tensor, index: Tensor, axis: Any = 0) -> Tensor:
    return gathering.take(x, _as_vector(index), integer(axis))


def _key(index: Tensor) -> tuple[Tensor, ...]:
    return tuple(arrays.columns(index, integer(index.type.shape[-1])))


@operator("gather_nd")
def gather_nd(x: Tensor, index: Tensor) -> Tensor:
    return x[_key(index)]


@operator("index_sample", "take_along_axis")
def index_sample(x: Tensor, index: Tensor) -> Tensor:
    return arrays.take_along(x, index, 1)


def _key_along(indices: Tensor, axis: int) -> tuple[Tensor, ...]:
    return arrays.key_along(indices, indices, axis)


@operator("take_along_axis")
def take_along_axis(arr: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    return arr[_key_along(indices, axis)]


@operator("put_along_axis", ignored="broadcast")
def put_along_axis(
    arr: Tensor,
    indices: Tensor,
    values: Tensor,
    *,
    axis: int,
    reduce: str = "assign",
    include_self: bool = True,
) -> Tensor:
    choose("include_self", bool(include_self), [True])
    adds = choose("reduce", reduce, {"assign": False, "add": True})
    return indexing.with_item(arr, _key_along(indices, axis), values, adds)


@operator("scatter")
def scatter(x: Tensor, index: Tensor, updates: Tensor, *, overwrite: bool = True) -> Tensor:
    """Without `overwrite`, the rows named are zeroed and their updates are added up."""
    index = _as_vector(index)
    x = x if overwrite else indexing.with_item(x, index, 0)
    return indexing.with_item(x, index, updates, accumulate=not overwrite)


@operator("scatter_nd_add")
def scatter_nd_add(x: Tensor, index: Tensor, updates: Tensor) -> Tensor:
    return indexing.with_item(x, _key(index), updates, accumulate=True)


@operator("index_put", "set_item")
def index_put(
    x: Tensor, indices: list[Tensor], value: Tensor, *, accumulate: bool = False
) -> Tensor:
    return indexing.with_item(x, tuple(indices), value, bool(accumulate))


@operator("masked_fill", "where")
def masked_fill(x: Tensor, mask: Tensor, value: Tensor) -> Tensor:
    return e.where(mask, e.astype(value, x.dtype), x)


@operator("masked_select")
def masked_select(x: Tensor, mask: Tensor) -> Tensor:
    shape = movement.broadcast_shapes("masked_select", [x.type.shape, mask.type.shape])
    places = gathering.flat_nonzero(movement.broadcast_to(mask, shape))
    return gathering.take(arrays.flat(movement.broadcast_to(x, shape)), places, 0)


@operator("nonzero")
def nonzero(condition: Tensor) -> Tensor:
    return argwhere(movement.with_rank(condition, 1))


@operator("argsort", ignored="stable")
def argsort(x: Tensor, *, axis: int = -1, descending: bool = False) -> tuple[Tensor, Tensor]:
    order = sorting.argsort(x, axis, descending=bool(descending))
    return arrays.take_along(x, order, axis), order


@operator("topk", ignored="sorted")
def topk(x: Tensor, k: Any = 1, *, axis: int = -1, largest: bool = True) -> tuple[Tensor, Tensor]:
    values, indices = sorting.topk(x, *sizes_of(k), axis=axis, largest=bool(largest))
    return values, indices
