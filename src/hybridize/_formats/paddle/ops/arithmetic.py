"""Elementwise operators, reductions and products."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from hybridize._array.einsum import einsum as contract
from hybridize._formats.operators import values
from hybridize._formats.operators.table import choose
from hybridize._formats.paddle.ops.registry import as_dtype, operator
from hybridize._ir import dtypes
from hybridize._ops import Tensor, creation, products, reductions
from hybridize._ops import elementwise as e
from hybridize.nn import functional as F
from hybridize.nn._functional import arrays

_UNARY_NAMES = """
abs sign relu sigmoid sqrt exp expm1 erf log log1p log2 log10 sin cos tan asin acos atan sinh cosh
tanh asinh acosh atanh floor ceil trunc
"""
UNARY: dict[str, Callable[[Tensor], Tensor]] = {
    name: getattr(e, name) for name in _UNARY_NAMES.split()
}
UNARY |= {
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / e.sqrt(x),
    "silu": F.silu,
    "softsign": F.softsign,
    "logsigmoid": F.logsigmoid,
    "tanh_shrink": F.tanhshrink,
    "logical_not": lambda x: ~e.astype(x, dtypes.bool_),
    "bitwise_not": lambda x: ~x,
    "isnan": lambda x: x != x,
    "isinf": lambda x: abs(x) == math.inf,
    "isfinite": lambda x: abs(x) < math.inf,
}


_BINARY_NAMES = """
add subtract multiply floor_divide remainder maximum minimum atan2 equal not_equal less_equal
greater_equal bitwise_and bitwise_or bitwise_xor
"""
BINARY: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    name: getattr(e, name) for name in _BINARY_NAMES.split()
}
BINARY |= {
    "divide": arrays.divide,
    "elementwise_pow": e.pow,
    "less_than": e.less,
    "greater_than": e.greater,
    "logical_and": lambda x, y: e.astype(x, dtypes.bool_) & e.astype(y, dtypes.bool_),
    "logical_or": lambda x, y: e.astype(x, dtypes.bool_) | e.astype(y, dtypes.bool_),
    "logical_xor": lambda x, y: e.astype(x, dtypes.bool_) ^ e.astype(y, dtypes.bool_),
}


def _register_unary(name: str, function: Callable[[Tensor], Tensor]) -> None:
    operator(name)(lambda x: function(x))  # so that `x` can be passed by name


def _register_binary(name: str, function: Callable[[Tensor, Tensor], Tensor]) -> None:
    @operator(name)
    def binary(x: Tensor, y: Tensor, *, axis: int = -1) -> Tensor:
        """With an `axis`, the operand of lower rank starts there, not at the end."""
        if axis != -1 and x.ndim > y.ndim:
            y = arrays.along(y, axis, x.ndim)
        elif axis != -1 and x.ndim < y.ndim:
            x = arrays.along(x, axis, y.ndim)
        return function(x, y)


for _name, _unary in UNARY.items():
    _register_unary(_name, _unary)
for _name, _binary in BINARY.items():
    _register_binary(_name, _binary)


def _like(value: Any, x: Tensor) -> Any:
    """A number, perhaps held by a tensor, ready to be combined with `x` without changing dtype."""
    number = values.number(value)
    if isinstance(number, Tensor):
        return e.astype(number, x.dtype)
    if x.dtype.kind == "f":
        return number
    return int(max(min(number, dtypes.extreme(x.dtype, True)), dtypes.extreme(x.dtype, False)))


@operator("scale", "multiply")
def scale(x: Tensor, scale: Any = 1.0, *, bias: float = 0, bias_after_scale: bool = True) -> Tensor:
    factor, shift = _like(scale, x), _like(bias, x)
    x = x + shift if shift and not bias_after_scale else x
    x = x * factor if isinstance(factor, Tensor) or factor != 1 else x
    return x + shift if shift and bias_after_scale else x


@operator("increment", "add")
def increment(x: Tensor, *, value: float = 1) -> Tensor:
    return x + _like(value, x)


@operator("pow")
def power(x: Tensor, y: Any = 1.0) -> Tensor:
    return e.pow(x, _like(y, x))


@operator("clip")
def clip(x: Tensor, min: Any, max: Any) -> Tensor:
    return arrays.clip(x, _like(min, x), _like(max, x))


@operator("round")
def round_to(x: Tensor, *, decimals: int = 0, half_to_even: bool = True) -> Tensor:
    rounded = e.round if half_to_even else arrays.round_half_away
    return rounded(x * 10.0**decimals) / 10.0**decimals if decimals else rounded(x)


@operator("cast", "astype")
def cast(x: Tensor, *, dtype: Any) -> Tensor:
    return e.astype(x, as_dtype(dtype))


@operator("add_n", "add")
def add_n(inputs: list[Tensor]) -> Tensor:
    return functools.reduce(e.add, inputs)


@operator("where")
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return e.where(condition, x, y)


def _axes(x: Tensor, axis: Any, reduce_all: bool) -> tuple[int, ...] | None:
    listed = values.integers(axis)
    return None if reduce_all or not listed or not x.ndim else listed


def _log_sum_exp(x: Tensor, axes: Any, keepdims: bool) -> Tensor:
    top = reductions.max(x.detach(), axes, keepdims=True)
    top = e.where(abs(top) == math.inf, 0, top)
    total = e.log(reductions.sum(e.exp(x - top), axes, keepdims=True)) + top
    return total if keepdims else arrays.squeeze(total, axes)


def _register_reduction(names: str, function: Any) -> None:
    @operator(names, ignored="out_dtype")
    def reduce(
        x: Tensor,
        axis: Any = (),
        *,
        keepdim: bool = False,
        reduce_all: bool = False,
        dtype: Any = None,
    ) -> Tensor:
        x = e.astype(x, as_dtype(dtype, x.dtype))
        result = function(x, _axes(x, axis, reduce_all), keepdims=bool(keepdim))
        widens = names == "sum" and as_dtype(dtype, dtypes.bool_) == dtypes.bool_
        return result if widens or names in ("all", "any") else e.astype(result, x.dtype)


for _name in ("sum", "mean mean_all", "prod", "max amax", "min amin", "all", "any"):
    _register_reduction(_name, getattr(reductions, _name.split()[0]))
_register_reduction("logsumexp", _log_sum_exp)
_register_reduction(
    "frobenius_norm",
    lambda x, axes, keepdims: e.sqrt(reductions.sum(x * x, axes, keepdims=keepdims)),
)


@operator("var")
def variance(
    x: Tensor,
    *,
    axis: Any = (),
    keepdim: bool = False,
    unbiased: bool = True,
    correction: float = 1,
) -> Tensor:
    axes = _axes(x, axis, False)
    centred = x - reductions.mean(x, axes, keepdims=True)
    count = reductions.sum(creation.full_like(x, 1), axes, keepdims=bool(keepdim))
    total = reductions.sum(centred * centred, axes, keepdims=bool(keepdim))
    return total / (count - (correction if unbiased else 0))


def _register_search(name: str, function: Any) -> None:
    @operator(name)
    def search(
        x: Tensor,
        axis: Any = 0,
        *,
        keepdims: bool = False,
        flatten: bool = False,
        dtype: Any = None,
    ) -> Tensor:
        found = function(x, None if flatten else values.integer(axis), keepdims=bool(keepdims))
        return e.astype(found, as_dtype(dtype, dtypes.int64))


_register_search("argmax", reductions.argmax)
_register_search("argmin", reductions.argmin)


@operator("cumsum", ignored="dtype")
def cumsum(
    x: Tensor,
    axis: Any = -1,
    *,
    flatten: bool = False,
    exclusive: bool = False,
    reverse: bool = False,
) -> Tensor:
    x, axis = (arrays.flat(x), 0) if flatten else (x, values.integer(axis))
    return arrays.cumulative("sum", x, axis, exclusive, reverse)


@operator("p_norm", "norm", "epsilon")
def p_norm(
    x: Tensor, *, porder: float = 2, axis: int = -1, keepdim: bool = False, asvector: bool = False
) -> Tensor:
    axes = None if asvector else axis
    keep = bool(keepdim)
    if math.isinf(porder):
        return (reductions.max if porder > 0 else reductions.min)(abs(x), axes, keepdims=keep)
    if porder == 0:
        return reductions.sum(e.astype(x != 0, x.dtype), axes, keepdims=keep)
    return reductions.sum(abs(x) ** porder, axes, keepdims=keep) ** (1 / porder)


@operator("norm", "normalize")
def l2_normalize(x: Tensor, *, axis: int, epsilon: float = 1e-10) -> Tensor:
    return x / e.sqrt(reductions.sum(x * x, axis, keepdims=True) + epsilon)


@operator("matmul bmm")
def matmul(
    x: Tensor, y: Tensor, *, transpose_x: bool = False, transpose_y: bool = False, alpha: float = 1
) -> Tensor:
    x = products.matrix_transpose(x) if transpose_x and x.ndim > 1 else x
    product = x @ (products.matrix_transpose(y) if transpose_y and y.ndim > 1 else y)
    return product if alpha == 1 else product * alpha


@operator("mul", "matmul")
def flattened_matmul(
    x: Tensor, y: Tensor, *, x_num_col_dims: int = 1, y_num_col_dims: int = 1
) -> Tensor:
    matrix = arrays.merge(arrays.merge(y, y_num_col_dims, y.ndim), 0, y_num_col_dims)
    shape = x.type.shape[:x_num_col_dims] + y.type.shape[y_num_col_dims:]
    return arrays.view(arrays.merge(x, x_num_col_dims, x.ndim) @ matrix, shape)


@operator("addmm", "matmul")
def addmm(input: Tensor, x: Tensor, y: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    return matmul(x, y, alpha=alpha) + input * beta


@operator("linear_v2", "linear")
def linear(
    input: Tensor, weight: Tensor, bias: Tensor, *, transpose_weight: bool = False
) -> Tensor:
    return matmul(input, weight, transpose_y=transpose_weight) + bias


@operator("dot")
def dot(x: Tensor, y: Tensor) -> Tensor:
    choose("rank", x.ndim, (1, 2))
    return e.astype(reductions.sum(x * y, -1), x.dtype)


@operator("einsum")
def einsum(x: list[Tensor], *, equation: str) -> Tensor:
    return contract(equation, *x)
