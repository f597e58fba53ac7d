"""Reductions and running totals."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from hybridize._array import statistics
from hybridize._array.gathering import along_axis
from hybridize._ir import DType, dtypes
from hybridize._ops import checks, movement, reductions
from hybridize._ops.elementwise import where
from hybridize._ops.tensor import Tensor
from hybridize._torch.dtypes import THEIRS, as_float, cast, require_kinds
from hybridize._torch.operators import arithmetic
from hybridize._torch.stand_ins import returned
from hybridize._torch.table import Memory, add_row, operator

Reducer = Callable[..., Tensor]


def axis_of(x: Tensor, dim: Any) -> int:
    """A tensor without axes takes the `dim` of a vector."""
    return checks.normal_axis(dim, max(x.ndim, 1))


def axes_of(x: Tensor, dim: Any) -> tuple[int, ...]:
    """The axes to reduce, where an empty list means all."""
    is_empty = isinstance(dim, tuple | list) and not dim
    axes = checks.normal_axes(None if is_empty else dim, max(x.ndim, 1))
    return axes if x.ndim else ()


def with_rank_of(x: Tensor, *results: Tensor) -> list[Tensor]:
    """Results for a tensor that was made a vector if it had no axes."""
    return [result if x.ndim else movement.reshape(result, ()) for result in results]


def selected(name: str, x: Tensor, indices: Tensor, axis: int, keepdim: bool) -> Any:
    """The values and indices of one element of each row."""
    values = along_axis(movement.with_rank(x, 1), indices, axis)
    keeps = x.ndim > 0 and keepdim
    return returned(name, *(reductions.without_axes(t, (axis,), keeps) for t in (values, indices)))


def _accumulated(fold: Reducer, x: Tensor, axis: Any, dtype: DType | None, **more: Any) -> Tensor:
    if dtype is None:
        dtype = x.dtype if x.dtype.kind == "f" else dtypes.int64
    return cast(fold(cast(x, dtype), axis, dtype=dtype, **more), dtype)


@operator("sum", Memory.DENSE)
def sum_(input: Tensor, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    return _accumulated(reductions.sum, input, axes_of(input, dim), dtype, keepdims=keepdim)


@operator("prod", Memory.DENSE)
def prod(input: Tensor, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    return _accumulated(reductions.prod, input, axes_of(input, dim), dtype, keepdims=keepdim)


@operator("mean", Memory.DENSE)
def mean(input: Tensor, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    x = cast(input, dtype or input.dtype)
    require_kinds("f", "mean", x)
    return reductions.mean(x, axes_of(x, dim), keepdims=keepdim)


@operator("nansum", Memory.DENSE)
def nansum(input: Tensor, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    return sum_(where(input != input, False, input), dim, keepdim, dtype=dtype)


@operator("nanmean", Memory.DENSE)
def nanmean(input: Tensor, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    require_kinds("f", "nanmean", input)
    return nansum(input, dim, keepdim, dtype=dtype) / sum_(input == input, dim, keepdim)


@operator("count_nonzero", Memory.DENSE)
def count_nonzero(input: Tensor, dim: Any = None) -> Tensor:
    return sum_(cast(input, dtypes.bool_), dim)


def _over_axes(fold: Reducer) -> Reducer:
    return lambda input, dim=None, keepdim=False: fold(input, axes_of(input, dim), keepdims=keepdim)


def _truth(fold: Reducer) -> Reducer:
    """Here an empty list means no axes, and uint8 stays uint8."""

    def row(input: Tensor, dim: Any = None, keepdim: bool = False) -> Tensor:
        is_empty = isinstance(dim, tuple | list) and not dim
        found = fold(input, () if is_empty else axes_of(input, dim), keepdims=keepdim)
        return cast(found, input.dtype) if input.dtype == dtypes.uint8 else found

    return row


def _position(find: Reducer) -> Reducer:
    def row(input: Tensor, dim: Any = None, keepdim: bool = False) -> Tensor:
        axis = None if dim is None else axis_of(input, dim)
        return find(input, axis if input.ndim else None, keepdims=keepdim)

    return row


def _extreme(name: str, fold: Reducer, find: Reducer, pairwise: Reducer) -> Callable[..., Any]:
    def row(input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Any = None) -> Any:
        if isinstance(dim, Tensor) or other is not None:
            return pairwise(input, dim if other is None else other)
        if dim is None:
            return fold(input)
        axis = axis_of(input, dim)
        indices = find(movement.with_rank(input, 1), axis, keepdims=True)
        return selected(name, input, indices, axis, keepdim)

    return row


def _running(fold: Reducer) -> Reducer:
    def row(input: Tensor, dim: Any, *, dtype: Any = None) -> Tensor:
        x = cast(input, dtype or input.dtype)
        if x.dtype.kind == "f":  # in float32 a long total would drift, and PyTorch's does not
            totals = cast(fold(cast(x, dtypes.float64), axis_of(x, dim)), x.dtype)
        else:
            totals = _accumulated(fold, x, axis_of(x, dim), dtype)
        return with_rank_of(input, totals)[0]

    return row


def _logsumexp(x: Tensor, axes: tuple[int, ...], keepdims: bool) -> Tensor:
    return statistics.logsumexp(as_float(x), axes, keepdims=keepdims)


amax = _over_axes(reductions.max)
amin = _over_axes(reductions.min)
for _names, _function in {
    "amax": amax,
    "amin": amin,
    "logsumexp special.logsumexp": _over_axes(_logsumexp),
    "all _is_all_true": _truth(reductions.all),
    "any _is_any_true": _truth(reductions.any),
    "argmax": _position(reductions.argmax),
    "argmin": _position(reductions.argmin),
    "max": _extreme("max", reductions.max, reductions.argmax, arithmetic.maximum),
    "min": _extreme("min", reductions.min, reductions.argmin, arithmetic.minimum),
    "cumsum": _running(statistics.cumulative_sum),
    "cumprod": _running(statistics.cumulative_prod),
}.items():
    add_row(_names, _function, Memory.DENSE)


@operator("aminmax", Memory.DENSE)
def aminmax(input: Tensor, *, dim: Any = None, keepdim: bool = False) -> Any:
    return returned("aminmax", amin(input, dim, keepdim), amax(input, dim, keepdim))


@operator("masked._ops._combine_input_and_mask", Memory.OWN)
def _filled_for(op: Any, input: Tensor, mask: Tensor | None, *args: Any) -> Tensor:
    """The one step of `torch.masked` that cannot be interpreted, since it defines a class."""
    if mask is None:
        return input
    sample = torch.empty(0, dtype=THEIRS[input.dtype])
    neutral = torch.masked._ops._reduction_identity(op.__wrapped__.__name__, sample, *args)
    kept = movement.broadcast_to(mask, input.type.shape)
    return where(kept, input, cast(neutral.item(), input.dtype))._snapshot()
