"""Elementwise functions of one tensor."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from hybridize._array import elementwise as array
from hybridize._ops import elementwise
from hybridize._ops.elementwise import where
from hybridize._ops.tensor import Tensor
from hybridize._torch.dtypes import as_float, cast, require_kinds
from hybridize._torch.table import Memory, add_attribute, add_row, operator

Unary = Callable[[Tensor], Tensor]


def add_float_rows(functions: dict[str, Unary]) -> None:
    """Rows that take integers and booleans as float32."""

    def row(function: Unary) -> Unary:
        return lambda input: function(as_float(input))

    for names, function in functions.items():
        add_row(names, row(function), Memory.DENSE)


def _keeping_dtype(function: Unary) -> Unary:
    return lambda input: function(input)


def _sign(x: Tensor) -> Tensor:
    """The sign of NaN is 0."""
    return x.clone() if x.dtype.kind == "b" else where(x != x, 0, elementwise.sign(x))


def _angle(x: Tensor) -> Tensor:
    return where(x != x, x, where(x < 0, cast(math.pi, x.dtype), 0))


_SAME_NAMES = "sqrt exp log log2 log10 sin cos tan sinh cosh tanh"
add_float_rows({name: getattr(elementwise, name) for name in _SAME_NAMES.split()})
add_float_rows(
    {
        "asin arcsin": elementwise.asin,
        "acos arccos": elementwise.acos,
        "atan arctan": elementwise.atan,
        "asinh arcsinh": elementwise.asinh,
        "acosh arccosh": elementwise.acosh,
        "atanh arctanh": elementwise.atanh,
        "expm1 special.expm1": elementwise.expm1,
        "log1p special.log1p": elementwise.log1p,
        "erf special.erf": elementwise.erf,
        "sigmoid special.expit": elementwise.sigmoid,
        "exp2 special.exp2": lambda x: 2**x,
        "rsqrt": array.rsqrt,
        "reciprocal": array.reciprocal,
        "deg2rad": lambda x: x * (math.pi / 180),
        "rad2deg": lambda x: x * (180 / math.pi),
        "angle": _angle,
    }
)
_KEEPING_DTYPE: dict[str, Unary] = {
    "abs absolute Tensor.__abs__": elementwise.abs,
    "neg negative Tensor.__neg__": elementwise.negative,
    "bitwise_not Tensor.__invert__": elementwise.bitwise_invert,
    "sign sgn": _sign,
    "floor": elementwise.floor,
    "ceil": elementwise.ceil,
    "trunc fix": elementwise.trunc,
    "frac": array.frac,
    "square": lambda x: x**2,
}
for _names, _function in _KEEPING_DTYPE.items():
    add_row(_names, _keeping_dtype(_function), Memory.DENSE)

# Every dtype is real, and for those PyTorch gives back the tensor itself.
add_row(
    "positive Tensor.__pos__ torch.real conj conj_physical conj_physical_ resolve_conj resolve_neg",
    lambda input: input,
    Memory.OWN,
)
add_attribute("real", lambda x: x, Memory.OWN)


@operator("round special.round", Memory.DENSE)
def round_(input: Tensor, *, decimals: int = 0) -> Tensor:
    if decimals == 0:
        return elementwise.round(input)
    require_kinds("f", "round", input)
    scale = 10.0 ** abs(decimals)
    if decimals > 0:
        return elementwise.round(input * scale) / scale
    return elementwise.round(input / scale) * scale


@operator("nan_to_num", Memory.DENSE)
def nan_to_num(input: Tensor, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Tensor:
    return array.nan_to_num(input, 0.0 if nan is None else nan, posinf, neginf)
