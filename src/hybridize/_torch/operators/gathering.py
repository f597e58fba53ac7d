"""Reading and writing at positions that are given by tensors."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from hybridize._array import gathering, scattering
from hybridize._array.shaping import flat
from hybridize._errors import ArgumentError
from hybridize._ir import dtypes
from hybridize._ops import dispatch, movement
from hybridize._ops.gathering import Take, valid_indices
from hybridize._ops.gathering import take as take_along
from hybridize._ops.tensor import Tensor
from hybridize._torch.dtypes import cast, require_kinds
from hybridize._torch.operators.indexing import with_item
from hybridize._torch.operators.reducing import axis_of
from hybridize._torch.table import Memory, operator
from hybridize.nn._functional.arguments import is_exactly
from hybridize.nn._functional.arrays import along

_OLD_REDUCTIONS = {"add": "sum", "multiply": "prod"}


def _vector(x: Tensor) -> Tensor:
    return movement.with_rank(x, 1)


def _shaped_like(result: Tensor, x: Tensor) -> Tensor:
    return result if x.ndim else movement.reshape(result, ())


def _from_the_front(x: Tensor, dim: int, index: Tensor) -> Tensor:
    """Unlike a subscript, these operators take no negative index."""
    return valid_indices(_vector(index), _vector(x).type.shape[axis_of(x, dim)], wraps=False)


@operator("gather", Memory.CONTIGUOUS)
def gather(input: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Tensor:
    places = _from_the_front(input, dim, index)
    return _shaped_like(gathering.gather(_vector(input), dim, places), index)


@operator("index_select", Memory.DENSE)
def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    places = flat(_from_the_front(input, dim, index))
    return _shaped_like(dispatch.apply(Take(axis_of(input, dim)), _vector(input), places), input)


@operator("take", Memory.DENSE)
def take(input: Tensor, index: Tensor) -> Tensor:
    return take_along(flat(input), index, 0)


@operator("take_along_dim")
def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    if dim is None:
        return take(input, flat(indices))
    return gathering.take_along_axis(input, indices, dim)


@operator("masked_select", Memory.CONTIGUOUS)
def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    require_kinds("b", "masked_select", mask)
    shape = movement.broadcast_shapes("masked_select", [input.type.shape, mask.type.shape])
    return flat(movement.broadcast_to(input, shape))[flat(movement.broadcast_to(mask, shape))]


@operator("masked_scatter")
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    require_kinds("biuf", "masked_scatter", input, source)
    return scattering.masked_scatter(input, mask, source)


def _scattered(
    function: Callable[..., Tensor], x: Tensor, dim: int, index: Tensor, *rest: Any, **keywords: Any
) -> Tensor:
    if 0 in index.type.shape:
        return x
    places = _from_the_front(x, dim, index)
    return _shaped_like(function(_vector(x), dim, places, *rest, **keywords), x)


def _adding(function: Callable[..., Tensor], x: Tensor, *rest: Any) -> Tensor:
    """Booleans add up as with `or`."""
    if x.dtype.kind != "b":
        return function(x, *rest)
    *places, source = rest
    return function(cast(x, dtypes.int64), *places, cast(source, dtypes.int64)) != 0


@operator("scatter", Memory.DENSE)
def scatter(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Any = None,
    *,
    value: Any = None,
    reduce: str | None = None,
) -> Tensor:
    source = cast(value if src is None else src, input.dtype)
    if reduce is None:
        return _scattered(scattering.scatter, input, dim, index, source)
    if reduce not in _OLD_REDUCTIONS:
        raise ArgumentError(f"scatter's reduce is 'add' or 'multiply', not {reduce!r}.")
    return scatter_reduce(input, dim, index, source, _OLD_REDUCTIONS[reduce])


@operator("scatter_add", Memory.DENSE)
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    return _adding(functools.partial(_scattered, scattering.scatter_add), input, dim, index, src)


@operator("scatter_reduce", Memory.DENSE)
def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    def reduced(x: Tensor, source: Tensor) -> Tensor:
        function = scattering.scatter_reduce
        return _scattered(function, x, dim, index, source, reduce, include_self=include_self)

    return _adding(reduced, input, src)


@operator("index_add", Memory.DENSE)
def index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Any = 1) -> Tensor:
    source = _vector(source if is_exactly(alpha, 1) else source * cast(alpha, source.dtype))
    return _adding(functools.partial(_scattered, scattering.index_add), input, dim, index, source)


@operator("index_copy", Memory.DENSE)
def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return _scattered(scattering.index_copy, input, dim, index, _vector(source))


@operator("index_fill", Memory.DENSE)
def index_fill(input: Tensor, dim: int, index: Tensor, value: Any) -> Tensor:
    filled = scattering.index_fill(_vector(input), dim, index, cast(value, input.dtype))
    return _shaped_like(filled, input)


@operator("index_reduce", Memory.DENSE)
def index_reduce(
    input: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduce: str,
    *,
    include_self: bool = True,
) -> Tensor:
    source = _vector(source)
    places = along(flat(index), axis_of(input, dim), source.ndim)
    places = movement.broadcast_to(places, source.type.shape)
    return scatter_reduce(input, dim, places, source, reduce, include_self=include_self)


@operator("index_put", Memory.DENSE)
def index_put(input: Tensor, indices: Any, values: Tensor, accumulate: bool = False) -> Tensor:
    def written(x: Tensor, source: Tensor) -> Tensor:
        return with_item(x, tuple(indices), source, accumulate)

    return _adding(written, input, values) if accumulate else written(input, values)


@operator("put", Memory.DENSE)
def put(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    written = index_put(flat(input), [flat(index)], flat(source), accumulate)
    return movement.reshape_unchecked(written, input.type.shape)


@operator("select_scatter", Memory.DENSE)
def select_scatter(input: Tensor, src: Tensor, dim: int, index: Any) -> Tensor:
    return with_item(input, (*[slice(None)] * axis_of(input, dim), index), src)


@operator("slice_scatter", Memory.DENSE)
def slice_scatter(
    input: Tensor, src: Tensor, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1
) -> Tensor:
    return select_scatter(input, src, dim, slice(start, end, step))
