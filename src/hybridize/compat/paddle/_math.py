"""Arithmetic, comparisons, reductions and products."""

from __future__ import annotations

import math
from typing import Any

import hybridize as hz
from hybridize._array import series
from hybridize.compat._common import Table, define, defined_in
from hybridize.compat.paddle._tensor import op, plain

_UNARY = """abs acos acosh asin asinh atan atanh ceil cos cosh erf exp expm1 floor isfinite isinf
isnan log log10 log1p log2 logical_not neg reciprocal rsqrt sign sin sinh sqrt square tan tanh trunc
clone bitwise_not:bitwise_invert bitwise_invert conj frac negative sigmoid signbit"""
_BINARY = """copysign nextafter multiply floor_divide remainder mod:remainder floor_mod:remainder pow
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
    "add": lambda x, y, *, alpha=1: hz.add(x, y if alpha == 1 else y * alpha),
    "subtract": lambda x, y, *, alpha=1: hz.subtract(x, y if alpha == 1 else y * alpha),
    "divide": lambda x, y, *, rounding_mode=None: hz.div(x, y, rounding_mode=rounding_mode),
    "fmax": lambda x, y: hz.where((x > y) | hz.isnan(y), x, y),
    "fmin": lambda x, y: hz.where((x < y) | hz.isnan(y), x, y),
    "stanh": lambda x, scale_a=0.67, scale_b=1.7159: scale_b * hz.tanh(scale_a * x),
    "is_floating_point": lambda x: x.dtype.kind == "f",
    "mv": lambda x, vec: hz.mv(x, vec),
    "baddbmm": lambda input, x, y, beta=1.0, alpha=1.0: beta * input + alpha * hz.bmm(x, y),
    "clip": lambda x, min=None, max=None: hz.clip(x, min, max),
    "lerp": lambda x, y, weight: hz.lerp(x, y, weight),
    "mm": lambda input, mat2: input @ mat2,
    "addmm": lambda input, x, y, beta=1.0, alpha=1.0: beta * input + alpha * (x @ y),
    "dot": lambda x, y: hz.vecdot(x, y),
    "inner": lambda x, y: hz.tensordot(x, y, ([-1], [-1])) if x.ndim and y.ndim else x * y,
    "vecdot": lambda x, y, axis=-1: hz.vecdot(x, y, axis=axis),
    "deg2rad": lambda x: x * (math.pi / 180),
    "rad2deg": lambda x: x * (180 / math.pi),
    "heaviside": lambda x, y: hz.where(x == 0, y, hz.astype(x > 0, x.dtype)),
    "lgamma": lambda x: series.wide(series.lgamma)(x),
    "digamma": lambda x: series.wide(series.digamma)(x),
    "erfinv": lambda x: series.wide(series.erfinv)(x),
    "einsum": lambda equation, *operands: hz.einsum(equation, *operands),
}
define(globals(), _DIRECT, op)
_ALIASES = """clamp:clip div:divide true_divide:divide mul:multiply sub:subtract eq:equal ne:not_equal
lt:less_than less:less_than le:less_equal gt:greater_than greater:greater_than ge:greater_equal
gammaln:lgamma ger:outer sgn:sign"""
for _entry in _ALIASES.split():
    _alias, _, _name = _entry.partition(":")
    globals()[_alias] = globals()[_name]


@op
def round(x: hz.Tensor, decimals: int = 0) -> Any:
    """Halves go away from zero."""
    if x.dtype.kind != "f":
        return x
    if decimals:
        return plain(round(x * 10.0**decimals)) / 10.0**decimals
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
def bitwise_left_shift(x: hz.Tensor, y: Any, is_arithmetic: bool = True) -> Any:
    return hz.bitwise_left_shift(x, y)


@op
def bitwise_right_shift(x: hz.Tensor, y: Any, is_arithmetic: bool = True) -> Any:
    if is_arithmetic:
        return hz.bitwise_right_shift(x, y)
    unsigned = f"uint{8 * x.dtype.itemsize}"
    return hz.astype(hz.astype(x, unsigned) >> hz.astype(hz.as_tensor(y), unsigned), x.dtype)


@op
def logit(x: hz.Tensor, eps: Any = None) -> Any:
    x = hz.clip(x, eps, 1 - eps) if eps else x
    return hz.log(x / (1 - x))


@op
def softmax(x: hz.Tensor, axis: Any = None, dtype: Any = None) -> Any:
    """Unlike that of `nn.functional`, it chooses its default axis by the rank."""
    return hz.nn.functional.softmax(
        x, int(x.ndim not in (0, 1, 3)) if axis is None else axis, dtype=dtype
    )


@op
def cross(x: hz.Tensor, y: hz.Tensor, axis: Any = None) -> Any:
    """By default, along the first axis of size 3."""
    return hz.linalg.cross(x, y, axis=x.type.shape.index(3) if axis in (None, 9) else axis)


@op
def tensordot(x: hz.Tensor, y: hz.Tensor, axes: Any = 2) -> Any:
    """One list names the axes of both operands. The longer of two lists completes the other."""
    if isinstance(axes, int):
        return hz.tensordot(x, y, axes)
    lists = [axes] if not axes or isinstance(axes[0], int) else axes
    left, right = list(lists[0]), list(lists[1] if len(lists) > 1 else ())
    return hz.tensordot(x, y, (left + right[len(left) :], right + left[len(right) :]))


__all__ = defined_in(globals())
