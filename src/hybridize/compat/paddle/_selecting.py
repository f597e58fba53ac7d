"""Reading and replacing chosen elements."""

from __future__ import annotations

import builtins
import inspect
from typing import Any

import hybridize as hz
from hybridize._ops import scalar
from hybridize.compat._common import Table, define, defined_in, only
from hybridize.compat.paddle._tensor import op

# Paddle's name and arguments, and the call of ours that they stand for.
_DIRECT: Table = {
    "gather_nd": lambda x, index: x[tuple(hz.unstack(index, -1))],
    "index_select": lambda x, index, axis=0: hz.take(x, index, axis),
    "index_sample": lambda x, index: hz.take_along_axis(x, index, 1),
    "index_add": lambda x, index, axis, value: hz.index_add(x, axis, index, value),
    "take_along_axis": lambda arr, indices, axis: hz.take_along_axis(arr, indices, axis),
    "masked_select": lambda x, mask: x[mask],
    "masked_fill": lambda x, mask, value: hz.masked_fill(x, mask, value),
    "nonzero": lambda x, as_tuple=False: tuple(hz.nonzero(x)) if as_tuple else hz.argwhere(x),
    "argwhere": lambda x: hz.argwhere(x),
    "index_fill": lambda x, index, axis, value: hz.index_fill(x, axis, index, value),
    "index_put": lambda x, indices, value, accumulate=False: hz.index_put(
        x, tuple(indices), value, accumulate
    ),
    "masked_scatter": lambda x, mask, value: hz.masked_scatter(x, mask, value),
    "scatter_add": lambda x, axis, index, src: hz.scatter_add(x, axis, index, src),
    "scatter_reduce": lambda x, axis, index, src, reduce, *, include_self=True: hz.scatter_reduce(
        x, axis, index, src, reduce, include_self=include_self
    ),
    "scatter_nd": lambda index, updates, shape: hz.index_put(
        hz.zeros(scalar.to_shape(shape), dtype=updates.dtype),
        tuple(hz.unstack(index, -1)),
        updates,
        True,
    ),
    "scatter_nd_add": lambda x, index, updates: hz.index_put(
        x, tuple(hz.unstack(index, -1)), updates, True
    ),
}
define(globals(), _DIRECT, op)
take_along_dim = globals()["take_along_axis"]


@op
def strided_slice(x: hz.Tensor, axes: Any, starts: Any, ends: Any, strides: Any) -> Any:
    key = [builtins.slice(None)] * x.ndim
    for axis, *bounds in zip(axes, *map(scalar.to_shape, (starts, ends, strides)), strict=True):
        key[axis] = builtins.slice(*(scalar.from_dim(bound) for bound in bounds))
    return x[tuple(key)]


@op
def slice(input: hz.Tensor, axes: Any, starts: Any, ends: Any) -> Any:
    return inspect.unwrap(strided_slice)(input, axes, starts, ends, [1] * len(axes))


@op
def gather(x: hz.Tensor, index: Any, axis: Any = None) -> Any:
    if isinstance(index, int):  # Paddle 3 also has PyTorch's `gather(x, dim, index)`
        return hz.gather(x, index, axis)
    rows = hz.reshape(index, (-1,)) if index.ndim == 2 else index
    return hz.take(x, rows, axis or 0)


_REDUCTIONS = {"add": "sum", "mul": "prod", "multiply": "prod"}
_REDUCTIONS |= {name: name for name in ("mean", "amin", "amax")}


@op
def put_along_axis(
    arr: hz.Tensor,
    indices: hz.Tensor,
    values: Any,
    axis: Any,
    reduce: str = "assign",
    include_self: bool = True,
    broadcast: bool = True,
) -> Any:
    only("put_along_axis", "reduce", reduce, "assign", *_REDUCTIONS)
    sizes = list((arr if broadcast else indices).type.shape)
    sizes[axis] = indices.type.shape[axis]
    places, source = hz.broadcast_to(indices, sizes), hz.as_tensor(values, arr.dtype)
    source = hz.broadcast_to(source, sizes) if broadcast or not source.ndim else source
    if reduce == "assign":
        return hz.scatter(arr, axis, places, source)
    how = _REDUCTIONS[reduce]
    return hz.scatter_reduce(arr, axis, places, source, how, include_self=include_self)


@op
def scatter(x: hz.Tensor, index: Any, updates: hz.Tensor, overwrite: Any = True) -> Any:
    if isinstance(index, int):  # Paddle 3 also has PyTorch's `scatter(x, dim, index, src)`
        return hz.scatter(x, index, updates, overwrite)
    updates = updates[: index.shape[0]] if index.ndim else updates
    rows, result = hz.reshape(index, (-1,)), x.clone()
    result[rows] = updates if overwrite else 0
    return result if overwrite else hz.index_add(result, 0, rows, updates)


@op
def where(condition: hz.Tensor, x: Any = None, y: Any = None) -> Any:
    return tuple(hz.nonzero(condition)) if x is None and y is None else hz.where(condition, x, y)


@op
def take(x: hz.Tensor, index: hz.Tensor, mode: str = "raise") -> Any:
    only("take", "mode", mode, "raise", "wrap", "clip")
    flat = hz.flatten(x)
    if mode == "wrap":
        return flat[index % flat.shape[0]]
    return flat[hz.clip(index, 0, flat.shape[0] - 1) if mode == "clip" else index]


__all__ = defined_in(globals())
