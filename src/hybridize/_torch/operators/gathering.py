"""Reading and writing at positions that are given by tensors."""

from __future__ import annotations

from typing import Any

from hybridize._array import gathering
from hybridize._array.shaping import flat
from hybridize._ops import checks, movement
from hybridize._ops.gathering import take as take_along
from hybridize._ops.tensor import Tensor
from hybridize._torch.dtypes import cast
from hybridize._torch.table import Memory, operator


def _vector(x: Tensor) -> Tensor:
    return movement.with_rank(x, 1)


def _shaped_like(result: Tensor, x: Tensor) -> Tensor:
    return result if x.ndim else movement.reshape(result, ())


@operator("gather", Memory.DENSE)
def gather(input: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Tensor:
    return _shaped_like(gathering.gather(_vector(input), dim, _vector(index)), index)


@operator("index_select", Memory.DENSE)
def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    return _shaped_like(take_along(_vector(input), flat(index), dim), input)


@operator("take", Memory.DENSE)
def take(input: Tensor, index: Tensor) -> Tensor:
    return take_along(flat(input), index, 0)


@operator("take_along_dim")
def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    if dim is None:
        return take(input, flat(indices))
    return gathering.take_along_axis(input, indices, dim)


@operator("scatter", Memory.DENSE)
def scatter(
    input: Tensor, dim: int, index: Tensor, src: Any = None, *, value: Any = None
) -> Tensor:
    source = cast(value if src is None else src, input.dtype)
    return _shaped_like(gathering.scatter(_vector(input), dim, _vector(index), source), input)


@operator("scatter_add", Memory.DENSE)
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    return _shaped_like(gathering.scatter_add(_vector(input), dim, _vector(index), src), input)


@operator("index_add", Memory.DENSE)
def index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Any = 1) -> Tensor:
    if not (type(alpha) is int and alpha == 1):
        source = source * cast(alpha, source.dtype)
    axis = checks.normal_axis(dim, input.ndim or 1)
    result = gathering.index_add(_vector(input), axis, flat(index), _vector(source))
    return _shaped_like(result, input)
