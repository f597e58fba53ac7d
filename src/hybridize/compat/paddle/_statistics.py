"""Reductions, sorting and counting."""

from __future__ import annotations

import builtins
from typing import Any

import hybridize as hz
from hybridize._array.sorting import search_rows
from hybridize._ops.elementwise import promoted
from hybridize.compat._common import Table, define, defined_in, listed, only
from hybridize.compat.paddle._tensor import op


def _axes(axis: Any) -> Any:
    return (tuple(axis) or None) if isinstance(axis, list | tuple) else axis


def _reduction(function: Any) -> Any:
    def reduce(x: Any, axis: Any = None, keepdim: bool = False) -> Any:
        return function(x, _axes(axis), keepdims=keepdim)

    return reduce


max = op(_reduction(hz.max), "max")
for _name in ("all", "any", "amax", "amin", "count_nonzero", "logsumexp", "min", "nanmean"):
    globals()[_name] = op(_reduction(getattr(hz, _name)), _name)


@op
def mean(x: hz.Tensor, axis: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
    return hz.mean(x if dtype is None else hz.astype(x, dtype), _axes(axis), keepdims=keepdim)


@op
def sum(x: hz.Tensor, axis: Any = None, dtype: Any = None, keepdim: bool = False) -> Any:
    return hz.sum(x, _axes(axis), dtype=dtype, keepdims=keepdim)


@op
def prod(x: hz.Tensor, axis: Any = None, keepdim: bool = False, dtype: Any = None) -> Any:
    return hz.prod(x, _axes(axis), dtype=dtype or x.dtype, keepdims=keepdim)


@op
def var(x: hz.Tensor, axis: Any = None, unbiased: bool = True, keepdim: bool = False) -> Any:
    return hz.var(x, _axes(axis), correction=int(unbiased), keepdims=keepdim)


@op
def std(x: hz.Tensor, axis: Any = None, unbiased: bool = True, keepdim: bool = False) -> Any:
    return hz.std(x, _axes(axis), correction=int(unbiased), keepdims=keepdim)


@op
def argmax(x: hz.Tensor, axis: Any = None, keepdim: bool = False, dtype: Any = "int64") -> Any:
    return hz.astype(hz.argmax(x, axis, keepdims=keepdim), dtype)


@op
def argmin(x: hz.Tensor, axis: Any = None, keepdim: bool = False, dtype: Any = "int64") -> Any:
    return hz.astype(hz.argmin(x, axis, keepdims=keepdim), dtype)


@op
def cumsum(x: hz.Tensor, axis: Any = None, dtype: Any = None) -> Any:
    return hz.cumsum(hz.flatten(x) if axis is None else x, axis or 0, dtype=dtype)


@op
def cumprod(x: hz.Tensor, dim: Any = None, dtype: Any = None) -> Any:
    return hz.cumprod(hz.flatten(x) if dim is None else x, dim or 0, dtype=dtype)


@op
def norm(x: hz.Tensor, p: Any = None, axis: Any = None, keepdim: bool = False) -> Any:
    axes = _axes(axis)
    if isinstance(axes, tuple) and len(axes) == 2:  # Paddle 2 and 3 disagree on the others
        only("norm over two axes", "p", p, "fro", None)
    return hz.linalg.vector_norm(x, axis=axes, keepdims=keepdim, ord=2 if p in (None, "fro") else p)


@op
def sort(x: hz.Tensor, axis: int = -1, descending: bool = False, stable: bool = False) -> Any:
    return hz.sort(x, axis, descending=descending)


@op
def argsort(x: hz.Tensor, axis: int = -1, descending: bool = False, stable: bool = False) -> Any:
    return hz.argsort(x, axis, descending=descending)


@op
def topk(x: hz.Tensor, k: Any, axis: Any = None, largest: bool = True, sorted: bool = True) -> Any:
    return tuple(hz.topk(x, k, -1 if axis is None else axis, largest, sorted))


# Paddle's name and arguments, and the call of ours that they stand for.
_DIRECT: Table = {
    "nansum": lambda x, axis=None, dtype=None, keepdim=False: hz.nansum(
        x, _axes(axis), keepdim, dtype=dtype
    ),
    "bincount": lambda x, weights=None, minlength=0: hz.bincount(x, weights, minlength),
    "dist": lambda x, y, p=2: hz.linalg.vector_norm(x - y, ord=p),
    "cdist": lambda x, y, p=2.0: hz.cdist(x, y, p),
    "diff": lambda x, n=1, axis=-1, prepend=None, append=None: hz.diff(
        x, n, axis, prepend=prepend, append=append
    ),
}
define(globals(), _DIRECT, op)


@op
def median(x: hz.Tensor, axis: Any = None, keepdim: bool = False, mode: str = "avg") -> Any:
    """Of an even count, the mean of the two in the middle, or the lower with its position."""
    only("median", "mode", mode, "avg", "min")
    if mode == "avg":
        return quantile(x, 0.5, axis, keepdim, "midpoint")
    return hz.median(x, axis, keepdim) if axis is None else tuple(hz.median(x, axis, keepdim))


@op
def quantile(
    x: hz.Tensor, q: Any, axis: Any = None, keepdim: bool = False, interpolation: str = "linear"
) -> Any:
    only("quantile", "interpolation", interpolation, "linear", "lower", "higher", "midpoint")
    x = x if x.dtype.kind == "f" else hz.astype(x, hz.float32)
    axes = [a % x.ndim for a in listed(axis)] if axis is not None else range(x.ndim)
    rows = hz.flatten(hz.moveaxis(x, tuple(axes), tuple(range(len(axes)))), 0, len(axes) - 1)
    kept = [1 if a in axes else size for a, size in enumerate(x.type.shape)]
    found = [hz.quantile(rows, one, 0, interpolation=interpolation) for one in listed(q)]
    found = [hz.reshape(one, kept).clone() if keepdim else one for one in found]
    return hz.stack(found) if len(found) > 1 else found[0]


@op
def kthvalue(x: hz.Tensor, k: int, axis: Any = None, keepdim: bool = False) -> Any:
    return tuple(hz.kthvalue(x, k, -1 if axis is None else axis, keepdim))


@op
def searchsorted(
    sorted_sequence: hz.Tensor, values: hz.Tensor, out_int32: bool = False, right: bool = False
) -> Any:
    if sorted_sequence.ndim == 1:
        places = hz.searchsorted(sorted_sequence, values, side="right" if right else "left")
    else:
        table, wanted = promoted((sorted_sequence.detach(), values.detach()))
        places = search_rows(table, wanted, right)
    return hz.astype(places, hz.int32 if out_int32 else hz.int64)


@op
def bucketize(
    x: hz.Tensor, sorted_sequence: Any, out_int32: bool = False, right: bool = False
) -> Any:
    return searchsorted(sorted_sequence, x, out_int32, right)


@op
def unique(
    x: hz.Tensor,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Any = None,
    dtype: Any = "int64",
) -> Any:
    only("unique", "axis", axis, None)
    wanted = (return_index, return_inverse, return_counts)
    if not builtins.any(wanted):
        return hz.unique_values(x)
    values, *others = hz.unique_all(hz.flatten(x))
    return values, *(
        hz.astype(other, dtype)
        for other, is_wanted in zip(others, wanted, strict=True)
        if is_wanted
    )


__all__ = defined_in(globals())
