"""Views of a tensor in another shape or order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from hybridize._array import shaping
from hybridize._array.calling import listed
from hybridize._errors import ArgumentError, ShapeError
from hybridize._ir import Dim, sizes
from hybridize._ops import checks, movement, scalar
from hybridize._ops.tensor import Tensor
from hybridize._torch.operators.basics import contiguous
from hybridize._torch.operators.reducing import axis_of
from hybridize._torch.operators.sharing import (
    become,
    expanded,
    permuted,
    reshaped,
    reshaped_or_copied,
)
from hybridize._torch.stand_ins import Size
from hybridize._torch.table import ROWS, Memory, Row, add_attribute, add_row, operator, refusal


def spread(given: tuple[Any, ...], named: Any = None) -> tuple[Any, ...]:
    """The numbers of `f(2, 3)`, `f((2, 3))` and `f(size=(2, 3))`."""
    if named is not None:
        return listed(named)
    return listed(given[0]) if len(given) == 1 else given


# Other shapes.


@operator("Tensor.view", Memory.OWN)
def view(input: Tensor, *shape: Any, size: Any = None, dtype: Any = None) -> Tensor:
    dtype = shape[0] if shape and isinstance(shape[0], np.dtype) else dtype
    if dtype is None:
        return reshaped(input, movement.resolved_shape(input.type.shape, spread(shape, size)))
    if dtype != input.dtype:
        raise refusal("A view of a tensor's bytes as another dtype")
    return reshaped(input, input.type.shape)


@operator("reshape", Memory.OWN)
def reshape(input: Tensor, *sizes: Any, shape: Any = None) -> Tensor:
    resolved = movement.resolved_shape(input.type.shape, spread(sizes, shape))
    return reshaped_or_copied(input, resolved)


add_row("Tensor.view_as", lambda x, other: view(x, other.type.shape), Memory.OWN)
add_row("Tensor.reshape_as", lambda x, other: reshape(x, other.type.shape), Memory.OWN)
add_row("ravel", lambda input: reshaped(contiguous(input), [input.type.size]), Memory.OWN)


@operator("flatten", Memory.OWN)
def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    shape = shaping.flatten(input, start_dim, end_dim).type.shape
    return input if len(shape) == input.ndim else reshaped_or_copied(input, shape)


@operator("unflatten", Memory.OWN)
def unflatten(input: Tensor, dim: int, sizes: Sequence[Any]) -> Tensor:
    shape = input.type.shape
    axis = checks.normal_axis(dim, input.ndim)
    parts = movement.resolved_shape(shape[axis : axis + 1], sizes)
    return reshaped(input, (*shape[:axis], *parts, *shape[axis + 1 :]))


@operator("unsqueeze", Memory.OWN)
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    shape = input.type.shape
    axis = checks.normal_axis(dim, input.ndim + 1)
    return reshaped(input, (*shape[:axis], 1, *shape[axis:]))


def _is_one(size: Dim) -> bool:
    known = sizes.known_equal(size, 1)
    return scalar.fixed(size, "squeeze") == 1 if known is None else known


@operator("squeeze", Memory.OWN)
def squeeze(input: Tensor, *dims: Any, dim: Any = None) -> Tensor:
    named = spread(dims, dim) if dims or dim is not None else None
    axes = checks.normal_axes(named, input.ndim or 1)
    shape = input.type.shape
    return reshaped(input, [n for axis, n in enumerate(shape) if not (axis in axes and _is_one(n))])


def at_least(rank: int, x: Tensor) -> Tensor:
    if x.ndim >= rank:
        return x
    shape = (1, 1, *x.type.shape)[-min(rank, 2) :]
    return reshaped(x, shape + (1,) * (rank - len(shape)))


def _add_at_least(rank: int) -> None:
    @operator(f"torch.atleast_{rank}d", Memory.OWN)
    def row(*tensors: Any) -> Any:
        if len(tensors) == 1 and isinstance(tensors[0], Tensor):
            return at_least(rank, tensors[0])
        return tuple(at_least(rank, x) for x in spread(tensors))


for _rank in (1, 2, 3):
    _add_at_least(_rank)


# Other orders.


@operator("permute", Memory.OWN)
def permute(input: Tensor, *order: Any, dims: Any = None) -> Tensor:
    return permuted(input, checks.normal_axes(spread(order, dims), input.ndim))


@operator("transpose swapdims", Memory.OWN)
def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    first, second = axis_of(input, dim0), axis_of(input, dim1)
    swapped = {first: second, second: first}
    return permuted(input, [swapped.get(axis, axis) for axis in range(input.ndim)])


@operator("t", Memory.OWN)
def t(input: Tensor) -> Tensor:
    if input.ndim > 2:
        raise ShapeError(f"t() needs two axes or fewer, not {input.type.shape}. Use transpose().")
    return transpose(input, 0, -1)


@operator("adjoint", Memory.OWN)
def _matrix_transpose(input: Tensor) -> Tensor:
    return transpose(input, -2 if input.ndim else 0, -1)


add_row("swapaxes", lambda input, axis0, axis1: transpose(input, axis0, axis1), Memory.OWN)
add_attribute("T", lambda x: permuted(x, range(x.ndim)[::-1]), Memory.OWN)
add_attribute("H", t, Memory.OWN)
add_attribute("mT mH", _matrix_transpose, Memory.OWN)


@operator("movedim moveaxis", Memory.OWN)
def movedim(input: Tensor, source: Any, destination: Any) -> Tensor:
    order = shaping.moved_order(input.ndim or 1, source, destination)
    return permuted(input, order[: input.ndim])


# Copies of elements that take no memory.


@operator("Tensor.expand broadcast_to", Memory.OWN)
def expand(input: Tensor, *shape: Any, size: Any = None, implicit: bool = False) -> Tensor:
    asked = list(scalar.to_shape(spread(shape, size)))
    for axis in range(-min(input.ndim, len(asked)), 0):
        if asked[axis] == -1:
            asked[axis] = input.type.shape[axis]
    return expanded(input, asked)


add_row("Tensor.expand_as", lambda x, other: expanded(x, other.type.shape), Memory.OWN)


@operator("torch.broadcast_tensors", Memory.OWN)
def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    shape = movement.broadcast_shapes("broadcast_tensors", [x.type.shape for x in tensors] or [()])
    return tuple(x if x.type.shape == shape else expanded(x, shape) for x in tensors)


@operator("torch.broadcast_shapes")
def broadcast_shapes(*shapes: Any) -> Size:
    shape = movement.broadcast_shapes("broadcast_shapes", [*map(scalar.to_shape, shapes), ()])
    return Size(map(scalar.from_dim, shape))


@operator("torch.meshgrid", Memory.OWN)
def meshgrid(*tensors: Any, indexing: str | None = None) -> tuple[Tensor, ...]:
    vectors = spread(tensors)
    if indexing not in (None, "ij", "xy") or any(x.ndim > 1 for x in vectors):
        raise ArgumentError("meshgrid takes vectors, and an indexing of 'ij' or 'xy'.")
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    shape = [vectors[axis].type.size for axis in axes]
    lines = ([n if other == axis else 1 for other, n in enumerate(shape)] for axis in axes)
    return tuple(expanded(reshaped(x, line), shape) for x, line in zip(vectors, lines, strict=True))


# The same as copies, and in place.

for _function in (view, squeeze, unsqueeze, permute, transpose, t, expand):
    add_row(f"torch.{_function.__name__}_copy", _function, Memory.CONTIGUOUS)
add_row("torch.alias_copy", lambda input: input, Memory.CONTIGUOUS)


def _add_in_place(name: str, function: Callable[..., Tensor]) -> None:
    def row(x: Tensor, *args: Any, **keywords: Any) -> Tensor:
        return become(x, lambda old: function(old, *args, **keywords), name)

    method = getattr(torch.Tensor, f"{name}_")
    ROWS[id(method)] = (method, Row(name, row, Memory.OWN))


for _function in (squeeze, unsqueeze, transpose, t):
    _add_in_place(_function.__name__, _function)
_add_in_place("swapdims", transpose)
_add_in_place("swapaxes", transpose)
