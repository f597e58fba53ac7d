"""Elementwise functions: the primitives, and those that are made of them."""

from __future__ import annotations

import builtins
import functools
import math
from typing import Any

from hybridize._array.calling import on_tensor, public
from hybridize._array.gathering import nonzero
from hybridize._array.info import finfo
from hybridize._errors import ArgumentError, DTypeError
from hybridize._ir import dtypes
from hybridize._ops import creation, elementwise, reductions, variables
from hybridize._ops.elementwise import (
    abs,
    acos,
    acosh,
    add,
    asin,
    asinh,
    atan,
    atan2,
    atanh,
    bitwise_and,
    bitwise_invert,
    bitwise_left_shift,
    bitwise_or,
    bitwise_right_shift,
    bitwise_xor,
    ceil,
    copysign,
    cos,
    cosh,
    divide,
    equal,
    erf,
    exp,
    expm1,
    floor,
    floor_divide,
    greater,
    greater_equal,
    hypot,
    less,
    less_equal,
    log,
    log1p,
    log2,
    log10,
    maximum,
    minimum,
    multiply,
    negative,
    nextafter,
    not_equal,
    pow,
    relu,
    remainder,
    sigmoid,
    sign,
    signbit,
    sin,
    sinh,
    sqrt,
    subtract,
    tan,
    tanh,
    trunc,
)
from hybridize._ops.tensor import Tensor

__all__ = [
    "abs", "acos", "acosh", "add", "addcdiv", "addcmul", "allclose", "asin", "asinh", "atan",
    "atan2", "atanh", "bitwise_and", "bitwise_invert", "bitwise_left_shift", "bitwise_or",
    "bitwise_right_shift", "bitwise_xor", "ceil", "clamp", "clip", "clone", "conj", "copysign",
    "cos", "cosh", "div", "divide", "eq", "equal", "erf", "exp", "expm1", "floor", "floor_divide",
    "fmod", "frac", "ge", "greater", "greater_equal", "gt", "hypot", "isclose", "isfinite", "isinf",
    "isnan", "le", "lerp", "less", "less_equal", "log", "log10", "log1p", "log2", "logaddexp",
    "logical_and", "logical_not", "logical_or", "logical_xor", "lt", "masked_fill", "maximum",
    "minimum", "mul", "multiply", "nan_to_num", "ne", "neg", "negative", "nextafter", "not_equal",
    "positive", "pow", "power", "real", "reciprocal", "relu", "remainder", "round", "rsqrt",
    "sigmoid", "sign", "signbit", "sin", "sinh", "sqrt", "square", "stop_gradient", "sub",
    "subtract", "tan", "tanh", "trunc", "where",
]  # fmt: skip


def floating(x: Any) -> Tensor:
    return elementwise.promoted([x], floats=True)[0]


def _truth(x: Any) -> Tensor:
    return creation.as_tensor(x, dtypes.bool_)


@public
def where(condition: Any, x1: Any = None, x2: Any = None, /) -> Any:
    """`x1` where the condition is true and `x2` elsewhere. With neither, `nonzero(condition)`."""
    if x1 is None and x2 is None:
        return nonzero(condition)
    if x1 is None or x2 is None:
        raise ArgumentError("where needs a value for each outcome, as in where(mask, x, 0).")
    return elementwise.where(condition, x1, x2)


@public
def logical_not(x: Any, /) -> Tensor:
    return bitwise_invert(_truth(x))


@public
def logical_and(x1: Any, x2: Any, /) -> Tensor:
    return bitwise_and(_truth(x1), _truth(x2))


@public
def logical_or(x1: Any, x2: Any, /) -> Tensor:
    return bitwise_or(_truth(x1), _truth(x2))


@public
def logical_xor(x1: Any, x2: Any, /) -> Tensor:
    return bitwise_xor(_truth(x1), _truth(x2))


@on_tensor
def isnan(x: Tensor, /) -> Tensor:
    return x != x


@on_tensor
def isinf(x: Tensor, /) -> Tensor:
    return abs(x) == math.inf


@on_tensor
def isfinite(x: Tensor, /) -> Tensor:
    return abs(x) < math.inf


@on_tensor
def positive(x: Tensor, /) -> Tensor:
    return x.clone()


@on_tensor
def square(x: Tensor, /) -> Tensor:
    return x * x


@on_tensor
def reciprocal(x: Tensor, /) -> Tensor:
    return 1 / x


@on_tensor
def rsqrt(x: Tensor, /) -> Tensor:
    return 1 / sqrt(x)


@on_tensor
def round(x: Tensor, /, decimals: int = 0) -> Tensor:
    """The nearest value with that many decimals. A tie goes to the even one."""
    if decimals == 0 or (decimals > 0 and x.dtype.kind != "f"):
        return elementwise.round(x)
    scale = 10.0 ** builtins.abs(decimals)
    if decimals > 0:
        return elementwise.round(x * scale) / scale
    wide = elementwise.astype(x, dtypes.float64)
    return elementwise.astype(elementwise.round(wide / scale) * scale, x.dtype)


@on_tensor
def frac(x: Tensor, /) -> Tensor:
    """What follows the point, with the sign of `x`."""
    return x - trunc(x)


def _was_rounded_away(x: Tensor, y: Tensor) -> Tensor:
    """Where the integer `x // y` is further from zero than the true quotient."""
    return (x % y != 0) & ((x < 0) != (y < 0))


@public
def div(x1: Any, x2: Any, /, *, rounding_mode: str | None = None) -> Tensor:
    """`x1 / x2`, rounded down with "floor" and towards zero with "trunc"."""
    if rounding_mode is None:
        return divide(x1, x2)
    if rounding_mode == "floor":
        return floor_divide(x1, x2)
    if rounding_mode != "trunc":
        raise ArgumentError(f"rounding_mode is None, 'floor' or 'trunc', not {rounding_mode!r}.")
    x, y = elementwise.promoted((x1, x2))
    return trunc(x / y) if x.dtype.kind == "f" else x // y + _was_rounded_away(x, y)


@public
def fmod(x1: Any, x2: Any, /) -> Tensor:
    """The remainder that has the sign of `x1`, as in C."""
    x, y = elementwise.promoted((x1, x2))
    if x.dtype.kind != "f":
        return x % y - y * _was_rounded_away(x, y)
    direction = copysign(1, x.detach())
    return direction * (direction * x % abs(y))


def scaled(value: Any, factor: Any) -> Any:
    return value if type(factor) is int and factor == 1 else value * factor


@on_tensor
def addcmul(x: Tensor, /, first: Any, second: Any, *, value: Any = 1) -> Tensor:
    """`x + value * first * second`."""
    return x + scaled(first * second, value)


@on_tensor
def addcdiv(x: Tensor, /, first: Any, second: Any, *, value: Any = 1) -> Tensor:
    """`x + value * first / second`."""
    return x + scaled(first / second, value)


@public
def logaddexp(x1: Any, x2: Any, /) -> Tensor:
    """`log(exp(x1) + exp(x2))`, without overflow."""
    x, y = elementwise.promoted((x1, x2), floats=True)
    high, low = elementwise.where(x > y, x, y), elementwise.where(x > y, y, x)
    return high + log1p(exp(elementwise.where(isinf(x) & (x == y), 0, low - high)))


def _bounded(x: Tensor, bound: Any, beyond: Any) -> Tensor:
    """`where` gives an element on the bound its whole gradient, which `maximum` would halve."""
    if isinstance(bound, int) and x.dtype.kind in "iu":
        bound = max(dtypes.extreme(x.dtype, False), min(bound, dtypes.extreme(x.dtype, True)))
    if isinstance(bound, int | float) and bound == bound:
        return elementwise.where(beyond(x, bound), bound, x)
    value, limit = elementwise.promoted((x, bound))
    clipped = elementwise.where(beyond(value, limit) | (limit != limit), limit, value)
    return elementwise.astype(clipped, x.dtype) if clipped.dtype.kind == x.dtype.kind else clipped


@on_tensor
def clip(x: Tensor, /, min: Any = None, max: Any = None) -> Tensor:
    """Each element limited to the range from `min` to `max`."""
    x = x.clone() if min is None else _bounded(x, min, less)
    return x if max is None else _bounded(x, max, greater)


def boolean_mask(mask: Any) -> Tensor:
    tensor = creation.as_tensor(mask)
    if tensor.dtype != dtypes.bool_:
        raise DTypeError(
            f"A mask must be boolean, not {tensor.dtype}. Compare it, as in mask == 0."
        )
    return tensor


@on_tensor
def masked_fill(x: Tensor, /, mask: Any, value: Any) -> Tensor:
    """`x` with `value` where the mask is true."""
    return elementwise.where(boolean_mask(mask), creation.as_tensor(value, x.dtype), x)


@on_tensor
def nan_to_num(x: Tensor, /, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Tensor:
    """`x` with NaN and the infinities replaced, by default with 0 and the extreme floats."""
    if x.dtype.kind != "f":
        return x.clone()
    largest = finfo(x).max
    result = elementwise.where(x == math.inf, largest if posinf is None else posinf, x)
    result = elementwise.where(x == -math.inf, -largest if neginf is None else neginf, result)
    return elementwise.where(x != x, nan, result)


@public
def lerp(start: Any, end: Any, weight: Any) -> Tensor:
    """The point at `weight` of the way from `start` to `end`."""
    return add(start, multiply(weight, subtract(end, start)))


@public
def isclose(
    x1: Any, x2: Any, /, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Where `abs(x1 - x2) <= atol + rtol * abs(x2)`."""
    x, y = elementwise.promoted((x1, x2), floats=True)
    close = (x == y) | (isfinite(y) & (abs(x - y) <= atol + rtol * abs(y)))
    return close | (isnan(x) & isnan(y)) if equal_nan else close


@public
def allclose(
    x1: Any, x2: Any, /, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False
) -> Any:
    """Whether `isclose` holds everywhere, as a Python bool."""
    return reductions.all(isclose(x1, x2, rtol, atol, equal_nan)).item()


@on_tensor
def stop_gradient(x: Tensor, /) -> Tensor:
    """`x` without its history."""
    return x.detach()


# Every dtype is real.
real = conj = clone = positive
# The names that PyTorch and NumPy use.
clamp, neg, sub, mul, power = clip, negative, subtract, multiply, pow
eq, ne, lt, le, gt, ge = equal, not_equal, less, less_equal, greater, greater_equal

# Each is one operation of a static program, whose result may then be one of the program's outputs.
_building = functools.cache(variables.building)  # an alias stays the same object
for _name in __all__:
    if not hasattr(globals()[_name], "__wrapped__"):
        globals()[_name] = _building(globals()[_name])
        globals()[_name].__module__ = __name__  # where pickle looks for it
