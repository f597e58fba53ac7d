"""Operators that read at positions given by data, or that sort."""

from __future__ import annotations

from typing import Any

from hybridize._array import sorting
from hybridize._formats.mxnet.ops.registry import operator
from hybridize._formats.operators import values
from hybridize._formats.operators.table import choose
from hybridize._ops import Tensor, checks, creation, gathering, indexing, movement, reductions
from hybridize._ops import elementwise as e
from hybridize.nn._functional import arrays


def _in_range(indices: Tensor, size: Any, mode: str) -> Tensor:
    indices = arrays.as_indices(indices)
    if choose("mode", mode, ("clip", "wrap", "raise")) == "raise":
        return indices
    return arrays.clip(indices, 0, size - 1) if mode == "clip" else e.remainder(indices, size)


@operator("Embedding _contrib_SparseEmbedding", "embedding", "dtype sparse_grad")
def embedding(data: Tensor, weight: Tensor, *, input_dim: int, output_dim: int) -> Tensor:
    """As in MXNet, an index out of range reads the nearest row."""
    shape = weight.type.shape
    needed = (input_dim, output_dim)
    checks.require_same_shape(shape, needed, "The table has shape {}, not {}.", shape, needed)
    return arrays.take_clipped(weight, data, 0)


@operator("take")
def take(a: Tensor, indices: Tensor, *, axis: int = 0, mode: str = "clip") -> Tensor:
    return gathering.take(a, _in_range(indices, a.type.shape[axis], mode), axis)


@operator("pick batch_take", "take_along_axis")
def pick(
    data: Tensor, index: Tensor, *, axis: int = -1, keepdims: bool = False, mode: str = "clip"
) -> Tensor:
    shape = list(data.type.shape)
    size = shape[axis]
    shape[axis] = 1
    found = arrays.take_along(data, movement.reshape(_in_range(index, size, mode), shape), axis)
    return found if keepdims else movement.with_rank(arrays.squeeze(found, axis), 1)


def _key(indices: Tensor) -> tuple[Tensor, ...]:
    rows = arrays.split(arrays.as_indices(indices), 0, values.integer(indices.type.shape[0]))
    return tuple(movement.with_rank(arrays.squeeze(row, 0), 1) for row in rows)


@operator("gather_nd")
def gather_nd(data: Tensor, indices: Tensor) -> Tensor:
    return data[_key(indices)]


@operator("scatter_nd")
def scatter_nd(data: Tensor, indices: Tensor, *, shape: Any) -> Tensor:
    zeros = creation.full(values.integers(shape), 0, data.dtype)
    return indexing.with_item(zeros, _key(indices), data)


@operator("_contrib_boolean_mask", "take")
def boolean_mask(data: Tensor, index: Tensor, *, axis: int = 0) -> Tensor:
    return gathering.take(data, gathering.flat_nonzero(index), axis)


@operator("one_hot")
def one_hot(
    indices: Tensor,
    *,
    depth: int,
    on_value: float = 1,
    off_value: float = 0,
    dtype: Any = "float32",
) -> Tensor:
    hit = movement.expand_dims(arrays.as_indices(indices), -1) == creation.iota(depth)
    return e.where(
        hit, *(creation.number(v, values.as_dtype(dtype)) for v in (on_value, off_value))
    )


@operator("topk")
def topk(
    data: Tensor,
    *,
    axis: int | None = -1,
    k: int = 1,
    ret_typ: str = "indices",
    is_ascend: bool = False,
    dtype: Any = "float32",
) -> Any:
    x, along = (arrays.flat(data), 0) if axis is None else (data, axis % data.ndim)
    order = sorting.argsort(x, along, descending=not is_ascend)
    order = arrays.window(order, along, 0, k) if k > 0 else order
    if choose("ret_typ", ret_typ, ("value", "indices", "both", "mask")) == "mask":
        places = creation.iota(x.type.shape[along], along, x.ndim + 1)
        hit = reductions.any(movement.expand_dims(order, along) == places, along + 1)
        return arrays.view(e.astype(hit, data.dtype), data.type.shape)
    indices = e.astype(order, values.as_dtype(dtype))
    if ret_typ == "indices":
        return indices
    best = arrays.take_along(x, order, along)
    return best if ret_typ == "value" else [best, indices]


@operator("sort")
def sort(data: Tensor, *, axis: int | None = -1, is_ascend: bool = True) -> Any:
    return topk(data, axis=axis, k=0, ret_typ="value", is_ascend=is_ascend)


@operator("argsort")
def argsort(
    data: Tensor, *, axis: int | None = -1, is_ascend: bool = True, dtype: Any = "float32"
) -> Any:
    return topk(data, axis=axis, k=0, is_ascend=is_ascend, dtype=dtype)
