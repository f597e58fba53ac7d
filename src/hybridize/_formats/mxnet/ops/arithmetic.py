"""Elementwise operators, reductions and products. Results keep their operands' dtype."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from hybridize._array import series
from hybridize._formats.mxnet.ops.registry import operator
from hybridize._formats.operators import values
from hybridize._formats.operators.table import choose
from hybridize._ir import dtypes
from hybridize._ops import Tensor, checks, creation, movement, products, reductions
from hybridize._ops import elementwise as e
from hybridize.nn import functional as F
from hybridize.nn._functional import arrays
from hybridize.nn._functional.activations import ramp

_UNARY_NAMES = """
abs sign relu sigmoid sqrt exp expm1 erf log log1p log2 log10 sin cos tan sinh cosh tanh floor
ceil trunc negative
"""
_UNARY: dict[str, Callable[[Tensor], Tensor]] = {
    name: getattr(e, name) for name in _UNARY_NAMES.split()
}
_UNARY |= {
    f"arc{name}": getattr(e, f"a{name}") for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh"]
}
_UNARY |= {
    "identity _copy _CrossDeviceCopy": lambda x: x,
    "stop_gradient BlockGrad": e.stop_gradient,
    "fix": e.trunc,
    "round": arrays.round_half_away,
    "rint": lambda x: e.where(x - e.floor(x) <= 0.5, e.floor(x), e.ceil(x)),
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / e.sqrt(x),
    "cbrt": lambda x: e.sign(x) * abs(x) ** (1 / 3),
    "rcbrt": lambda x: e.sign(x) * abs(x) ** (-1 / 3),
    "softsign": F.softsign,
    "gammaln": series.wide(series.lgamma),
    "erfinv": series.wide(series.erfinv),
    "degrees": lambda x: x * (180 / math.pi),
    "radians": lambda x: x * (math.pi / 180),
    "logical_not": lambda x: e.astype(x == 0, x.dtype),
    "zeros_like": lambda x: creation.full_like(x, 0),
    "ones_like": lambda x: creation.full_like(x, 1),
}
for _names, _function in _UNARY.items():
    operator(_names)(_function)


def _modulo(x: Tensor, y: Tensor) -> Tensor:
    return e.where(y == 0, 0, x % e.where(y == 0, 1, y))


# MXNet's stem for each operation, then its other names, with our name and the function.
_BINARY: dict[str, tuple[str, Callable[[Tensor, Tensor], Tensor]]] = {
    "plus add": ("add", e.add),
    "minus sub": ("subtract", e.subtract),
    "mul": ("multiply", e.multiply),
    "div": ("divide", arrays.divide),
    "mod": ("remainder", _modulo),
    "power": ("pow", e.pow),
    "maximum": ("maximum", e.maximum),
    "minimum": ("minimum", e.minimum),
    "hypot": ("hypot", e.hypot),
    "equal": ("equal", e.equal),
    "not_equal": ("not_equal", e.not_equal),
    "greater": ("greater", e.greater),
    "greater_equal": ("greater_equal", e.greater_equal),
    "lesser": ("less", e.less),
    "lesser_equal": ("less_equal", e.less_equal),
    "logical_and": ("logical_and", lambda x, y: (x != 0) & (y != 0)),
    "logical_or": ("logical_or", lambda x, y: (x != 0) | (y != 0)),
    "logical_xor": ("logical_xor", lambda x, y: (x != 0) ^ (y != 0)),
}


def _require_alike(x: Tensor, y: Tensor) -> None:
    """Equal shapes, but for a 1, which may stand for a size that `_zeros` left to be inferred."""
    message = "The shapes {} and {} must be equal."
    checks.require_equal(x.ndim, y.ndim, message, x.type.shape, y.type.shape)
    for a, b in zip(x.type.shape, y.type.shape, strict=True):
        if 1 not in (a, b):
            checks.require_equal(a, b, message, x.type.shape, y.type.shape)


def _register_binary(stems: str, label: str, function: Callable[[Any, Any], Tensor]) -> None:
    def broadcasting(lhs: Tensor, rhs: Tensor) -> Tensor:
        return e.astype(function(lhs, rhs), lhs.dtype)

    def alike(lhs: Tensor, rhs: Tensor) -> Tensor:
        _require_alike(lhs, rhs)
        return broadcasting(lhs, rhs)

    def with_scalar(data: Tensor, *, scalar: float) -> Tensor:
        if function is e.pow and data.dtype.kind == "f":
            return data**scalar
        return broadcasting(data, creation.number(scalar, data.dtype))

    def reflected(data: Tensor, *, scalar: float) -> Tensor:
        return broadcasting(creation.number(scalar, data.dtype), data)

    for stem in stems.split():
        old = stem.title().replace("_", "")
        operator(f"broadcast_{stem}", label)(broadcasting)
        operator(f"elemwise_{stem} _{stem} _{old}", label)(alike)
        operator(f"_{stem}_scalar _{old}Scalar", label, "is_int")(with_scalar)
        operator(f"_r{stem}_scalar _R{old}Scalar", label, "is_int")(reflected)


for _stems, (_label, _binary) in _BINARY.items():
    _register_binary(_stems, _label, _binary)


@operator("add_n ElementWiseSum", "add", "num_args")
def add_n(*args: Tensor) -> Tensor:
    return functools.reduce(e.add, args)


@operator("clip")
def clip(data: Tensor, *, a_min: float, a_max: float) -> Tensor:
    return e.astype(arrays.clip(data, a_min, a_max), data.dtype)


@operator("Cast cast amp_cast", "astype")
def cast(data: Tensor, *, dtype: Any) -> Tensor:
    return e.astype(data, values.as_dtype(dtype))


@operator("amp_multicast", "astype", "num_outputs cast_narrow")
def multicast(*data: Tensor) -> list[Tensor]:
    return e.promoted(data)


@operator("hard_sigmoid", "hardsigmoid")
def hard_sigmoid(data: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return ramp(data, alpha, beta)


@operator("smooth_l1")
def smooth_l1(data: Tensor, *, scalar: float) -> Tensor:
    square = scalar * scalar
    return e.where(abs(data) < 1 / square, 0.5 * square * data * data, abs(data) - 0.5 / square)


@operator("where")
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return e.where(arrays.along(condition, 0, x.ndim), x, y)


def at_least_1d(x: Tensor) -> Tensor:
    return movement.with_rank(x, 1)


def _axes(x: Tensor, axis: Any, exclude: bool = False) -> tuple[int, ...]:
    listed = checks.normal_axes(values.integers(axis), x.ndim)
    return tuple(a for a in range(x.ndim) if not listed or (a in listed) != bool(exclude))


def _register_reduction(names: str, function: Any, for_nan: int | None = None) -> None:
    @operator(names)
    def reduce(
        data: Tensor, *, axis: Any = None, keepdims: bool = False, exclude: bool = False
    ) -> Tensor:
        x = data if for_nan is None else e.where(data != data, for_nan, data)
        result = function(x, _axes(x, axis, exclude), keepdims=bool(keepdims))
        return at_least_1d(e.astype(result, x.dtype))


def _register_search(name: str, function: Any) -> None:
    @operator(name)
    def search(data: Tensor, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
        return at_least_1d(e.astype(function(data, axis, keepdims=bool(keepdims)), data.dtype))


for _names in ("sum sum_axis", "mean", "prod", "max max_axis", "min min_axis"):
    _register_reduction(_names, getattr(reductions, _names.split()[0]))
_register_reduction("nansum", reductions.sum, 0)
_register_reduction("nanprod", reductions.prod, 1)
_register_search("argmax", reductions.argmax)
_register_search("argmin", reductions.argmin)


@operator("argmax_channel", "argmax")
def argmax_channel(data: Tensor) -> Tensor:
    return e.astype(reductions.argmax(data, 1), data.dtype)


@operator("norm")
def norm(
    data: Tensor, *, ord: int = 2, axis: Any = None, keepdims: bool = False, out_dtype: Any = None
) -> Tensor:
    terms = abs(data) if choose("ord", ord, (1, 2)) == 1 else data * data
    total = at_least_1d(reductions.sum(terms, _axes(data, axis), keepdims=bool(keepdims)))
    return cast(total if ord == 1 else e.sqrt(total), dtype=out_dtype or data.dtype.name)


@operator("_np_cumsum cumsum", "cumsum")
def cumsum(a: Tensor, *, axis: int | None = None, dtype: Any = None) -> Tensor:
    a = cast(a, dtype=dtype or a.dtype.name)
    return arrays.cumulative("sum", arrays.flat(a) if axis is None else a, axis or 0)


@operator("dot", "matmul", "forward_stype")
def dot(
    lhs: Tensor, rhs: Tensor, *, transpose_a: bool = False, transpose_b: bool = False
) -> Tensor:
    """Contracts the last axis of `lhs` with the first of `rhs`."""
    lhs = movement.move_axis(lhs, 0, -1) if transpose_a else lhs
    rhs = movement.move_axis(rhs, -1, 0) if transpose_b else rhs
    shape = (*lhs.type.shape[:-1], *rhs.type.shape[1:])
    return arrays.view(lhs @ arrays.merge(rhs, 1, rhs.ndim), shape or (1,))


@operator("batch_dot _linalg_gemm2 linalg_gemm2", "matmul", "forward_stype")
def batch_dot(
    lhs: Tensor,
    rhs: Tensor,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    alpha: float = 1,
    axis: int = -2,
) -> Tensor:
    choose("axis", axis, (-2, lhs.ndim - 2))
    lhs = products.matrix_transpose(lhs) if transpose_a else lhs
    product = lhs @ (products.matrix_transpose(rhs) if transpose_b else rhs)
    return product if alpha == 1 else product * alpha


@operator("_contrib_div_sqrt_dim", "divide")
def div_sqrt_dim(data: Tensor) -> Tensor:
    return data / e.sqrt(creation.number(data.type.shape[-1], dtypes.float32))
