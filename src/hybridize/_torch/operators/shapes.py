"""Views of a tensor in another shape or order, and of its parts."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from hybridize._array import joining, shaping
from hybridize._array.calling import listed
from hybridize._errors import ArgumentError, ShapeError
from hybridize._ir import Dim, Shape, sizes
from hybridize._ops import checks, movement, scalar
from hybridize._ops.tensor import Tensor
from hybridize._torch.operators.indexing import select
from hybridize._torch.operators.sharing import expanded, narrowed, permuted, reshaped
from hybridize._torch.table import Memory, add_attribute, add_row, operator, refusal


def axis_of(x: Tensor, dim: Any) -> int:
    """A 0-d tensor answers to the axes 0 and -1."""
    return checks.normal_axis(dim, x.ndim or 1)


def spread(given: tuple[Any, ...], named: Any = None) -> tuple[Any, ...]:
    """The numbers of `f(2, 3)`, `f((2, 3))` and `f(size=(2, 3))`."""
    if named is not None:
        return listed(named)
    return listed(given[0]) if len(given) == 1 else given


# Other shapes.


@operator("Tensor.view", Memory.DENSE_VIEW)
def view(x: Tensor, *shape: Any, size: Any = None) -> Tensor:
    if shape and isinstance(shape[0], np.dtype):
        if shape[0] != x.dtype:
            raise refusal("A view of a tensor's bytes as another dtype")
        return x
    return movement.reshape(x, spread(shape, size))


@operator("reshape", Memory.RESHAPED)
def reshape(input: Tensor, *sizes: Any, shape: Any = None) -> Tensor:
    return movement.reshape(input, spread(sizes, shape))


add_row("Tensor.view_as", lambda x, other: view(x, other.type.shape), Memory.DENSE_VIEW)
add_row("Tensor.reshape_as", lambda x, other: reshape(x, other.type.shape), Memory.RESHAPED)
add_row("ravel", lambda input: shaping.flat(input), Memory.RESHAPED)


@operator("flatten", Memory.RESHAPED)
def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    return shaping.flatten(input, start_dim, end_dim)


@operator("unflatten", Memory.DENSE_VIEW)
def unflatten(input: Tensor, dim: int, sizes: Sequence[Any]) -> Tensor:
    shape = input.type.shape
    axis = checks.normal_axis(dim, input.ndim)
    parts = movement.resolved_shape(shape[axis : axis + 1], sizes)
    return movement.reshape_unchecked(input, (*shape[:axis], *parts, *shape[axis + 1 :]))


@operator("unsqueeze", Memory.DENSE_VIEW)
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    return movement.expand_dims(input, dim)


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


# Parts.


@operator("narrow", Memory.OWN)
def narrow(input: Tensor, dim: int, start: Any, length: Any) -> Tensor:
    axis = checks.normal_axis(dim, input.ndim)
    return narrowed(input, axis, *joining.checked_span(input.type.shape[axis], start, length))


def _pieces(x: Tensor, axis: int, lengths: Shape) -> tuple[Tensor, ...]:
    starts = itertools.accumulate(lengths, initial=0)
    return tuple(narrowed(x, axis, *span) for span in zip(starts, lengths, strict=False))


def _as_views(x: Tensor, dim: int, pieces: Sequence[Tensor]) -> tuple[Tensor, ...]:
    axis = checks.normal_axis(dim, x.ndim)
    return _pieces(x, axis, tuple(piece.type.shape[axis] for piece in pieces))


@operator("Tensor.split unsafe_split", Memory.OWN)
def split(input: Tensor, split_size: Any, dim: int = 0) -> tuple[Tensor, ...]:
    return _as_views(input, dim, joining.split_by_size(input, split_size, dim))


@operator("torch.split", Memory.OWN)
def _split(tensor: Tensor, split_size_or_sections: Any, dim: int = 0) -> tuple[Tensor, ...]:
    return split(tensor, split_size_or_sections, dim)


@operator("split_with_sizes", Memory.OWN)
def split_with_sizes(input: Tensor, split_sizes: Any, dim: int = 0) -> tuple[Tensor, ...]:
    return split(input, split_sizes, dim)


@operator("chunk unsafe_chunk", Memory.OWN)
def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    return _as_views(input, dim, joining.chunk(input, chunks, dim))


@operator("unbind", Memory.OWN)
def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    count = scalar.fixed(input.type.shape[checks.normal_axis(dim, input.ndim)], "unbind")
    return tuple(select(input, dim, index) for index in range(count))
