"""Reshaping, joining and selecting."""

from __future__ import annotations

import builtins
from typing import Any

import hybridize as hz
from hybridize._errors import ArgumentError
from hybridize._ops import scalar
from hybridize.compat._common import Table, define, defined_in, listed, only
from hybridize.compat.paddle._tensor import adopted, op

# Paddle's name and arguments, and the call of ours that they stand for.
_DIRECT: Table = {
    "numel": lambda x: hz.tensor(x.size, dtype="int64"),
    "transpose": lambda x, perm: hz.permute_dims(x, tuple(perm)),
    "t": lambda input: input.T,
    "expand_as": lambda x, y: x.expand_as(y),
    "repeat_interleave": lambda x, repeats, axis=None: hz.repeat(x, repeats, axis),
    "flip": lambda x, axis: hz.flip(x, tuple(listed(axis))),
    "roll": lambda x, shifts, axis=None: hz.roll(x, shifts, axis),
    "tril": lambda x, diagonal=0: hz.tril(x, diagonal),
    "triu": lambda x, diagonal=0: hz.triu(x, diagonal),
    "diag": lambda x, offset=0: hz.diag(x, offset),
    "chunk": lambda x, chunks, axis=0: list(hz.split(x, chunks, axis)),
    "unbind": lambda input, axis=0: list(hz.unstack(input, axis)),
    "unstack": lambda x, axis=0: list(hz.unstack(x, axis)),
    "gather_nd": lambda x, index: x[tuple(hz.unstack(index, -1))],
    "index_select": lambda x, index, axis=0: hz.take(x, index, axis),
    "index_sample": lambda x, index: hz.take_along_axis(x, index, 1),
    "index_add": lambda x, index, axis, value: hz.index_add(x, axis, index, value),
    "take": lambda x, index: hz.flatten(x)[index],
    "take_along_axis": lambda arr, indices, axis: hz.take_along_axis(arr, indices, axis),
    "masked_select": lambda x, mask: x[mask],
    "masked_fill": lambda x, mask, value: hz.masked_fill(x, mask, value),
    "nonzero": lambda x, as_tuple=False: tuple(hz.nonzero(x)) if as_tuple else hz.argwhere(x),
}
define(globals(), _DIRECT, op)


@op
def cast(x: hz.Tensor, dtype: Any) -> Any:
    return hz.astype(x, dtype)


@op
def shape(input: hz.Tensor) -> Any:
    return hz.tensor(list(input.shape), dtype="int64")


def is_tensor(x: Any) -> Any:
    return isinstance(x, hz.Tensor)


@op
def reshape(x: hz.Tensor, shape: Any) -> Any:
    """A size of 0 keeps the one that `x` has there."""
    sizes = enumerate(scalar.to_shape(shape))
    return hz.reshape(
        x, [x.type.shape[i] if size == 0 and i < x.ndim else size for i, size in sizes]
    )


@op
def flatten(x: hz.Tensor, start_axis: int = 0, stop_axis: int = -1) -> Any:
    return hz.flatten(x, start_axis, stop_axis)


@op
def moveaxis(x: hz.Tensor, source: Any, destination: Any) -> Any:
    return hz.moveaxis(x, tuple(listed(source)), tuple(listed(destination)))


@op
def squeeze(x: hz.Tensor, axis: Any = None) -> Any:
    """An axis that is named but is not of size 1 stays. One of free size must be of size 1."""
    if axis is None or axis == []:
        return hz.squeeze(x)
    sizes = x.type.shape
    axes = [a for a in listed(axis) if sizes[a] == 1 or not isinstance(sizes[a], int)]
    return hz.squeeze(x, tuple(axes)) if axes else x


@op
def unsqueeze(x: hz.Tensor, axis: Any) -> Any:
    for position in listed(axis):
        x = hz.expand_dims(x, position)
    return x


@op
def expand(x: hz.Tensor, shape: Any) -> Any:
    return x.expand(scalar.to_shape(shape))


broadcast_to = expand


@op
def tile(x: hz.Tensor, repeat_times: Any) -> Any:
    return hz.tile(x, scalar.to_shape(repeat_times))


# Capture must see these two calls itself: the list may have grown in a loop.
def concat(x: Any, axis: int = 0, name: str | None = None) -> Any:
    return adopted(hz.concat(x, axis=axis))


def stack(x: Any, axis: int = 0, name: str | None = None) -> Any:
    return adopted(hz.stack(x, axis=axis))


@op
def split(x: hz.Tensor, num_or_sections: Any, axis: int = 0) -> Any:
    if not isinstance(num_or_sections, list | tuple):
        return list(hz.split(x, num_or_sections, axis))
    lengths = scalar.to_shape(num_or_sections)
    if lengths.count(-1) > 1:
        raise ArgumentError(f"Only one section may be -1, but got {list(lengths)}.")
    rest = x.type.shape[axis] - sum(lengths) - 1
    return list(x.split([rest if length == -1 else length for length in lengths], dim=axis))


@op
def strided_slice(x: hz.Tensor, axes: Any, starts: Any, ends: Any, strides: Any) -> Any:
    key = [builtins.slice(None)] * x.ndim
    for axis, *bounds in zip(axes, *map(scalar.to_shape, (starts, ends, strides)), strict=True):
        key[axis] = builtins.slice(*(scalar.from_dim(bound) for bound in bounds))
    return x[tuple(key)].clone()


@op
def slice(input: hz.Tensor, axes: Any, starts: Any, ends: Any) -> Any:
    return strided_slice(input, axes, starts, ends, [1] * len(axes))


@op
def gather(x: hz.Tensor, index: hz.Tensor, axis: Any = None) -> Any:
    rows = hz.reshape(index, (-1,)) if index.ndim == 2 else index
    return hz.take(x, rows, axis or 0)


@op
def put_along_axis(
    arr: hz.Tensor, indices: hz.Tensor, values: Any, axis: Any, reduce: str = "assign"
) -> Any:
    only("put_along_axis", "reduce", reduce, "assign", "add")
    sizes = list(arr.type.shape)
    sizes[axis] = indices.type.shape[axis]
    source = hz.broadcast_to(hz.as_tensor(values, arr.dtype), sizes)
    write = hz.scatter if reduce == "assign" else hz.scatter_add
    return write(arr, axis, hz.broadcast_to(indices, sizes), source)


@op
def scatter(x: hz.Tensor, index: hz.Tensor, updates: hz.Tensor, overwrite: bool = True) -> Any:
    rows, result = hz.reshape(index, (-1,)), x.clone()
    result[rows] = updates if overwrite else 0
    return result if overwrite else hz.index_add(result, 0, rows, updates)


@op
def where(condition: hz.Tensor, x: hz.Tensor, y: hz.Tensor) -> Any:
    return hz.where(condition, x, y)


def _store(output: Any, x: Any) -> Any:
    output._assign(hz.as_tensor(x))
    return output


def assign(x: Any, output: Any = None) -> Any:
    return _copy(x) if output is None else _assign(output, x)


_copy, _assign = op(lambda x: hz.as_tensor(x).clone(), "assign"), op(_store, "assign", keeps=1)


def increment(x: Any, value: float = 1.0, name: str | None = None) -> Any:
    return _assign(x, x + (value if x.dtype.kind == "f" else int(value)))


__all__ = defined_in(globals())
