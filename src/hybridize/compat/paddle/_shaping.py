"""Reshaping and joining."""

from __future__ import annotations

from typing import Any

import hybridize as hz
from hybridize._errors import ArgumentError
from hybridize._ops import scalar, write_through
from hybridize.compat._common import Table, define, defined_in, listed
from hybridize.compat.paddle._tensor import adopted, op


def _given(loose: tuple[Any, ...], named: Any) -> Any:
    """The sizes or axes of `f(x, [2, 3])`, of `f(x, 2, 3)`, and of a keyword."""
    if bool(loose) == (named is not None):
        raise ArgumentError("Give the sizes or axes once, by position or by name.")
    return named if not loose else loose if isinstance(loose[0], int) or loose[1:] else loose[0]


# Paddle's name and arguments, and the call of ours that they stand for.
_DIRECT: Table = {
    "numel": lambda x: hz.tensor(x.size, dtype="int64"),
    "rank": lambda input: hz.tensor(input.ndim, dtype="int32"),
    "permute": lambda x, *axes, dims=None: hz.permute_dims(x, tuple(_given(axes, dims))),
    "matrix_transpose": lambda x: x.mT,
    "ravel": lambda x: hz.flatten(x),
    "view_as": lambda x, other: x.view_as(other),
    "unflatten": lambda x, axis, shape: hz.unflatten(x, axis, scalar.to_shape(shape)),
    "unfold": lambda x, axis, size, step: hz.unfold(x, axis, size, step),
    "narrow": lambda x, axis, start, length: hz.narrow(x, axis, start, length),
    "rot90": lambda x, k=1, axes=(0, 1): hz.rot90(x, k, tuple(axes)),
    "t": lambda input: input.T,
    "expand_as": lambda x, y: x.expand_as(y),
    "repeat_interleave": lambda x, repeats, axis=None: hz.repeat(x, repeats, axis),
    "flip": lambda x, axis: hz.flip(x, tuple(listed(axis))),
    "roll": lambda x, shifts, axis=None: hz.roll(x, shifts, axis),
    "tril": lambda x, diagonal=0: hz.tril(x, diagonal),
    "triu": lambda x, diagonal=0: hz.triu(x, diagonal),
    "chunk": lambda x, chunks, axis=0: list(hz.split(x, chunks, axis)),
    "hstack": lambda x: hz.hstack(x),
    "vstack": lambda x: hz.vstack(x),
    "broadcast_tensors": lambda input: [x.clone() for x in hz.broadcast_arrays(*input)],
    "is_empty": lambda x: hz.tensor(x.size == 0),
    "unbind": lambda input, axis=0: list(hz.unstack(input, axis)),
    "unstack": lambda x, axis=0: list(hz.unstack(x, axis)),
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
def reshape(x: hz.Tensor, *size: Any, shape: Any = None) -> Any:
    """A size of 0 keeps the one that `x` has there."""
    sizes = enumerate(scalar.to_shape(_given(size, shape)))
    return hz.reshape(
        x, [x.type.shape[i] if size == 0 and i < x.ndim else size for i, size in sizes]
    )


view = reshape


@op
def transpose(x: hz.Tensor, *axes: Any, perm: Any = None) -> Any:
    """Two numbers in place of an order are two axes to swap."""
    if len(axes) == 2:
        return hz.swapaxes(x, *axes)
    return hz.permute_dims(x, tuple(_given(axes, perm)))


swapaxes = transpose


@op
def diag(x: hz.Tensor, offset: int = 0, padding_value: float = 0) -> Any:
    if x.ndim != 1 or not padding_value:
        return hz.diag(x, offset)
    return hz.where(hz.diag(hz.ones_like(x), offset) == 1, hz.diag(x, offset), padding_value)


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
    for position in listed(axis.tolist() if isinstance(axis, hz.Tensor) else axis):
        x = hz.expand_dims(x, position)
    return x


@op
def expand(x: hz.Tensor, *size: Any, shape: Any = None) -> Any:
    return x.expand(scalar.to_shape(_given(size, shape)))


broadcast_to = expand


@op
def tile(x: hz.Tensor, *times: Any, repeat_times: Any = None) -> Any:
    return hz.tile(x, scalar.to_shape(_given(times, repeat_times)))


# Capture must see these two calls itself: the list may have grown in a loop.
def concat(x: Any, axis: int = 0, name: str | None = None) -> Any:
    return adopted(hz.concat(x, axis=axis))


def cat(tensors: Any, dim: int = 0) -> Any:
    return concat(tensors, dim)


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


def _store(output: Any, x: Any) -> Any:
    write_through.assign(output, hz.as_tensor(x))
    return output


def assign(x: Any, output: Any = None) -> Any:
    return _copy(x) if output is None else _assign(output, x)


_copy, _assign = op(lambda x: hz.as_tensor(x).clone(), "assign"), op(_store, "assign", keeps=1)


def increment(x: Any, value: float = 1.0, name: str | None = None) -> Any:
    return _assign(x, x + (value if x.dtype.kind == "f" else int(value)))


__all__ = defined_in(globals())
