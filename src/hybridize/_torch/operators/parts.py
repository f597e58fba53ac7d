"""Views of parts of a tensor."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from hybridize._array import joining
from hybridize._array.shaping import flat
from hybridize._errors import CaptureError
from hybridize._ir import Shape, dtypes, sizes
from hybridize._ops import checks, creation, gathering, scalar
from hybridize._ops import elementwise as e
from hybridize._ops.tensor import Tensor
from hybridize._torch.operators.indexing import get_item, select
from hybridize._torch.operators.sharing import is_contiguous, narrowed, refuse_overlap, view_of
from hybridize._torch.table import Memory, add_row, operator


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


@operator("tensor_split", Memory.OWN)
def tensor_split(
    input: Tensor,
    indices_or_sections: Any = None,
    dim: int = 0,
    *,
    sections: Any = None,
    indices: Any = None,
) -> tuple[Tensor, ...]:
    given = next(item for item in (indices_or_sections, sections, indices) if item is not None)
    axis = checks.normal_axis(dim, input.ndim)
    if isinstance(given, tuple | list) or (isinstance(given, Tensor) and given.ndim):
        bounds = itertools.pairwise([None, *given, None])
        return tuple(get_item(input, (*[slice(None)] * axis, slice(*pair))) for pair in bounds)
    count = scalar.fixed(scalar.to_dim(given), "The number of pieces")
    checks.require_at_least(count, 1, "The number of pieces must be positive, not {}.", count)
    size = input.type.shape[axis]
    return _pieces(input, axis, tuple((size + count - 1 - at) // count for at in range(count)))


def _add_even_split(name: str, axis: int) -> None:
    @operator(name, Memory.OWN)
    def row(input: Tensor, indices_or_sections: Any) -> tuple[Tensor, ...]:
        dim = 0 if name == "hsplit" and input.ndim == 1 else axis
        pieces = tensor_split(input, indices_or_sections, dim)
        if not isinstance(indices_or_sections, tuple | list):
            size = input.type.shape[dim]
            message = "An axis of size {} cannot be split into {} equal pieces. Use tensor_split."
            checks.require_equal(size % len(pieces), 0, message, size, len(pieces))
        return pieces


for _axis, _name in enumerate(("vsplit", "hsplit", "dsplit")):
    _add_even_split(_name, _axis)


@operator("Tensor.unfold", Memory.OWN)
def unfold(input: Tensor, dimension: int, size: Any, step: Any) -> Tensor:
    width, stride = scalar.to_dim(size), scalar.to_dim(step)

    def windows(x: Tensor) -> Tensor:
        return joining.unfold(x, dimension, width, stride) if x.ndim else flat(x)[:width]

    return view_of(input, windows, None if sizes.known_at_least(stride, width) else refuse_overlap)


@operator("as_strided", Memory.OWN)
def as_strided(input: Tensor, size: Any, stride: Any, storage_offset: Any = None) -> Tensor:
    """Only within the elements of a contiguous tensor, whose order in memory is known."""
    if storage_offset is not None or not is_contiguous(input):
        raise CaptureError(
            "In a graph, as_strided takes a contiguous tensor and no offset. "
            "Slice the tensor and call contiguous()."
        )
    shape = scalar.to_shape(size)
    places = creation.full(shape, 0, dtypes.int64)
    for axis, (count, step) in enumerate(zip(shape, scalar.to_shape(stride), strict=True)):
        places = places + e.multiply(creation.iota(count, axis, len(shape)), step)
    return view_of(input, lambda x: gathering.take(flat(x), places, 0), refuse_overlap)


for _function in (narrow, select, split, split_with_sizes, unbind, unfold, as_strided):
    add_row(f"{_function.__name__}_copy", _function, Memory.CONTIGUOUS)
