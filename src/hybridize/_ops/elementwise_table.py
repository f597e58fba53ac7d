"""The elementwise primitives, one row each: dtypes, NumPy evaluation and derivatives.

The operands of a row share one dtype, which is also the result's unless the row is a test.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from hybridize._ops.op import Array

FLOATS, NUMBERS, INTEGERS, BITS, ANY = "f", "iuf", "iu", "biu", "biuf"


class Row(NamedTuple):
    kinds: str  # the NumPy kinds of dtype that it takes
    evaluate: Callable[..., Any]
    # For each operand, its gradient from (the result's gradient, result, *operands). None is zero.
    derivatives: tuple[Callable[..., Any] | None, ...]
    is_test: bool = False


def _erf(x: Array) -> Array:
    if x.dtype == np.float64 or x.size < 64:
        return np.array(np.frompyfunc(math.erf, 1, 1)(x), x.dtype)
    # Interpolating erf(x) / x in a fine table is exact to float32 and far quicker than math.erf.
    clipped = np.clip(x, -4, 4)
    return np.array(clipped * np.interp(np.abs(clipped), *_erf_table()), x.dtype)


@functools.cache
def _erf_table() -> tuple[Array, Array]:
    grid = np.linspace(1e-30, 4, 1 << 15)
    return grid, _erf(grid) / grid


def _sigmoid(x: Array) -> Array:
    small = np.exp(-np.abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


def _power(x: Array, y: Array) -> Array:
    if x.dtype.kind != "i":
        return np.power(x, y)
    # NumPy refuses negative exponents. Rounding towards zero leaves only 1 and -1 their size.
    magnitude = np.power(x, np.where(y < 0, y & 1, y))
    return np.where((y < 0) & (np.abs(x) != 1), 0, magnitude).astype(x.dtype)


def _share(g: Any, x: Any, y: Any) -> Any:
    """The gradient of the larger of two operands. A tie splits it evenly."""
    return e.where(x < y, 0, e.where(x == y, g * 0.5, g))


def _power_base(g: Any, r: Any, x: Any, y: Any) -> Any:
    return g * y * x ** e.where(y == 0, 0, y - 1)


def _power_exponent(g: Any, r: Any, x: Any, y: Any) -> Any:
    return g * r * e.log(e.where(x == 0, 1, x))


def _same(g: Any, *_: Any) -> Any:
    return g


_FLAT, _FLAT2 = (None,), (None, None)

TABLE: dict[str, Row] = {
    "identity": Row(ANY, np.asarray, (_same,)),
    "stop_gradient": Row(ANY, np.asarray, _FLAT),
    "negative": Row(NUMBERS, np.negative, (lambda g, r, x: -g,)),
    "abs": Row(NUMBERS, np.abs, (lambda g, r, x: g * e.sign(x),)),
    "sign": Row(NUMBERS, np.sign, _FLAT),
    "relu": Row(NUMBERS, lambda x: np.maximum(x, 0), (lambda g, r, x: e.where(r <= 0, 0, g),)),
    "sqrt": Row(FLOATS, np.sqrt, (lambda g, r, x: g / (2 * r),)),
    "exp": Row(FLOATS, np.exp, (lambda g, r, x: g * r,)),
    "expm1": Row(FLOATS, np.expm1, (lambda g, r, x: g * (r + 1),)),
    "log": Row(FLOATS, np.log, (lambda g, r, x: g / x,)),
    "log1p": Row(FLOATS, np.log1p, (lambda g, r, x: g / (x + 1),)),
    "log2": Row(FLOATS, np.log2, (lambda g, r, x: g / (x * math.log(2)),)),
    "log10": Row(FLOATS, np.log10, (lambda g, r, x: g / (x * math.log(10)),)),
    "sin": Row(FLOATS, np.sin, (lambda g, r, x: g * e.cos(x),)),
    "cos": Row(FLOATS, np.cos, (lambda g, r, x: -g * e.sin(x),)),
    "tan": Row(FLOATS, np.tan, (lambda g, r, x: g * (1 + r * r),)),
    "asin": Row(FLOATS, np.arcsin, (lambda g, r, x: g / e.sqrt(1 - x * x),)),
    "acos": Row(FLOATS, np.arccos, (lambda g, r, x: -g / e.sqrt(1 - x * x),)),
    "atan": Row(FLOATS, np.arctan, (lambda g, r, x: g / (1 + x * x),)),
    "sinh": Row(FLOATS, np.sinh, (lambda g, r, x: g * e.cosh(x),)),
    "cosh": Row(FLOATS, np.cosh, (lambda g, r, x: g * e.sinh(x),)),
    "tanh": Row(FLOATS, np.tanh, (lambda g, r, x: g * (1 - r * r),)),
    "asinh": Row(FLOATS, np.arcsinh, (lambda g, r, x: g / e.sqrt(x * x + 1),)),
    "acosh": Row(FLOATS, np.arccosh, (lambda g, r, x: g / e.sqrt(x * x - 1),)),
    "atanh": Row(FLOATS, np.arctanh, (lambda g, r, x: g / (1 - x * x),)),
    "sigmoid": Row(FLOATS, _sigmoid, (lambda g, r, x: g * r * (1 - r),)),
    "erf": Row(FLOATS, _erf, (lambda g, r, x: g * e.exp(-x * x) * (2 / math.sqrt(math.pi)),)),
    "floor": Row(FLOATS, np.floor, _FLAT),
    "ceil": Row(FLOATS, np.ceil, _FLAT),
    "round": Row(FLOATS, np.rint, _FLAT),
    "trunc": Row(FLOATS, np.trunc, _FLAT),
    "signbit": Row(FLOATS, np.signbit, _FLAT, is_test=True),
    "bitwise_invert": Row(BITS, np.invert, _FLAT),
    "add": Row(NUMBERS, np.add, (_same, _same)),
    "subtract": Row(NUMBERS, np.subtract, (_same, lambda g, r, x, y: -g)),
    "multiply": Row(NUMBERS, np.multiply, (lambda g, r, x, y: g * y, lambda g, r, x, y: g * x)),
    "divide": Row(FLOATS, np.divide, (lambda g, r, x, y: g / y, lambda g, r, x, y: -g * r / y)),
    # An integer divided by zero gives 0 here. The public functions check first.
    "floor_divide": Row(NUMBERS, np.floor_divide, _FLAT2),
    "remainder": Row(NUMBERS, np.remainder, (_same, lambda g, r, x, y: -g * (x // y))),
    "pow": Row(NUMBERS, _power, (_power_base, _power_exponent)),
    "maximum": Row(
        ANY, np.maximum, (lambda g, r, x, y: _share(g, x, y), lambda g, r, x, y: _share(g, y, x))
    ),
    "minimum": Row(
        ANY, np.minimum, (lambda g, r, x, y: _share(g, y, x), lambda g, r, x, y: _share(g, x, y))
    ),
    "atan2": Row(
        FLOATS,
        np.arctan2,
        (lambda g, r, x, y: g * y / (x * x + y * y), lambda g, r, x, y: -g * x / (x * x + y * y)),
    ),
    "hypot": Row(FLOATS, np.hypot, (lambda g, r, x, y: g * x / r, lambda g, r, x, y: g * y / r)),
    "copysign": Row(FLOATS, np.copysign, (lambda g, r, x, y: g * e.sign(x) * e.sign(r), None)),
    "nextafter": Row(FLOATS, np.nextafter, (_same, None)),
    "bitwise_and": Row(BITS, np.bitwise_and, _FLAT2),
    "bitwise_or": Row(BITS, np.bitwise_or, _FLAT2),
    "bitwise_xor": Row(BITS, np.bitwise_xor, _FLAT2),
    "bitwise_left_shift": Row(INTEGERS, np.left_shift, _FLAT2),
    "bitwise_right_shift": Row(INTEGERS, np.right_shift, _FLAT2),
    "equal": Row(ANY, np.equal, _FLAT2, is_test=True),
    "not_equal": Row(ANY, np.not_equal, _FLAT2, is_test=True),
    "less": Row(ANY, np.less, _FLAT2, is_test=True),
    "less_equal": Row(ANY, np.less_equal, _FLAT2, is_test=True),
}

# Last, because the functions that the derivatives call are made from this table.
from hybridize._ops import elementwise  # noqa: E402

e: Any = elementwise  # for the same reason, their types cannot be inferred
