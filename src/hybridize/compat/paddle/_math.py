"""Arithmetic, comparisons, reductions and products."""

from __future__ import annotations

from typing import Any

import hybridize as hz
from hybridize.compat._common import Table, define, defined_in, only
from hybridize.compat.paddle._tensor import op

_UNARY = """abs acos acosh asin asinh atan atanh ceil cos cosh erf exp expm1 floor isfinite isinf
isnan log log10 log1p log2 logical_not neg reciprocal rsqrt sign sin sinh sqrt square tan tanh trunc
clone bitwise_not:bitwise_invert"""
_BINARY = """add subtract multiply floor_divide remainder mod:remainder floor_mod:remainder pow
maximum minimum atan2 hypot logaddexp equal not_equal less_than:less less_equal greater_than:greater
greater_equal logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor bmm outer"""


def _unary(function: Any) -> Any:
    def apply(x: Any) -> Any:
        return function(x)

    return apply


def _binary(function: Any) -> Any:
    def apply(x: Any, y: Any) -> Any:
        return function(x, y)

    return apply


# Each entry is Paddle's name and, after a colon, ours where it differs.
for _form, _names in ((_unary, _UNARY), (_binary, _BINARY)):
    for _entry in _names.split():
        _theirs, _, _ours = _entry.partition(":")
        globals()[_theirs] = op(_form(getattr(hz, _ours or _theirs)), _theirs)


# Paddle's name and arguments, and the call of ours that they stand for.
_DIRECT: Table = {
    "divide": lambda x, y: x / y,
    "clip": lambda x, min=None, max=None: hz.clip(x, min, max),
    "lerp": lambda x, y, weight: hz.lerp(x, y, weight),
    "mm": lambda input, mat2: input @ mat2,
    "addmm": lambda input, x, y, beta=1.0, alpha=1.0: beta * input + alpha * (x @ y),
    "dot": lambda x, y: hz.vecdot(x, y),
    "einsum": lambda equation, *operands: hz.einsum(equation, *operands),
    "unique": lambda x: hz.unique_values(x),
}
define(globals(), _DIRECT, op)


@op
def round(x: hz.Tensor) -> Any:
    """Halves go away from zero."""
    if x.dtype.kind != "f":
        return x
    return hz.where(hz.abs(x - hz.trunc(x)) == 0.5, x + hz.sign(x) / 2, hz.round(x))


@op
def scale(
    x: hz.Tensor, scale: float = 1.0, bias: float = 0.0, bias_after_scale: bool = True
) -> Any:
    return hz.astype(x * scale + bias if bias_after_scale else (x + bias) * scale, x.dtype)


@op
def nan_to_num(x: hz.Tensor, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    return hz.nan_to_num(x, nan, posinf, neginf)


@op
def add_n(inputs: Any) -> Any:
    return inputs if isinstance(inputs, hz.Tensor) else hz.sum(hz.stack(inputs), 0)


@op
def isclose(
    x: hz.Tensor, y: hz.Tensor, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = False
) -> Any:
    return hz.isclose(x, y, rtol, atol, equal_nan)


@op
def allclose(
    x: hz.Tensor, y: hz.Tensor, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = False
) -> Any:
    return hz.all(hz.isclose(x, y, rtol, atol, equal_nan))


@op
def equal_all(x: hz.Tensor, y: hz.Tensor) -> Any:
    pairs = zip(x.type.shape, y.type.shape, strict=False)
    differ = [a for a, b in pairs if isinstance(a, int) and isinstance(b, int) and a != b]
    return hz.tensor(False) if differ or x.ndim != y.ndim else hz.all(x == y)


def _axes(axis: Any) -> Any:
    return (tuple(axis) or None) if isinstance(axis, list | tuple) else axis


def _reduction(function: Any) -> Any:
    def reduce(x: Any, axis: Any = None, keepdim: bool = False) -> Any:
        return function(x, _axes(axis), keepdims=keepdim)

    return reduce


max, mean = op(_reduction(hz.max), "max"), op(_reduction(hz.mean), "mean")
for _name in ("all", "any", "amax", "amin", "count_nonzero", "logsumexp", "min"):
    globals()[_name] = op(_reduction(getattr(hz, _name)), _name)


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
def matmul(x: hz.Tensor, y: hz.Tensor, transpose_x: bool = False, transpose_y: bool = False) -> Any:
    return (x.mT if transpose_x and x.ndim > 1 else x) @ (y.mT if transpose_y and y.ndim > 1 else y)


@op
def trace(x: hz.Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    return hz.trace(hz.moveaxis(x, (axis1, axis2), (-2, -1)), offset=offset)


@op
def diagonal(x: hz.Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    return hz.diagonal(hz.moveaxis(x, (axis1, axis2), (-2, -1)), offset=offset)


@op
def sort(x: hz.Tensor, axis: int = -1, descending: bool = False, stable: bool = False) -> Any:
    return hz.sort(x, axis, descending=descending)


@op
def argsort(x: hz.Tensor, axis: int = -1, descending: bool = False, stable: bool = False) -> Any:
    return hz.argsort(x, axis, descending=descending)


@op
def topk(x: hz.Tensor, k: Any, axis: Any = None, largest: bool = True, sorted: bool = True) -> Any:
    return tuple(hz.topk(x, k, -1 if axis is None else axis, largest, sorted))


__all__ = defined_in(globals())
