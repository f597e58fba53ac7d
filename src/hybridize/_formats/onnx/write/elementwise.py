"""The elementwise table in ONNX operators, with our results on zeros, infinities and NaN."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from hybridize._formats.onnx.write.builder import OnnxBuilder, Wire
from hybridize._ir import DType, dtypes

Rule = Callable[..., Wire]

_SAME_NAME = (
    "abs sign sqrt exp log sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh sigmoid erf "
    "floor ceil round add equal"
)
_DIRECT = {name: name.capitalize() for name in _SAME_NAME.split()}
_DIRECT |= {"subtract": "Sub", "multiply": "Mul", "divide": "Div"}
_DIRECT |= {"less": "Less", "less_equal": "LessOrEqual", "maximum": "Max", "minimum": "Min"}
_DIRECT |= {f"bitwise_{name}": f"Bitwise{name.capitalize()}" for name in ("and", "or", "xor")}
_DIRECT |= {"bitwise_invert": "BitwiseNot"}
_ON_BOOLEANS = {"bitwise_and": "And", "bitwise_or": "Or", "bitwise_xor": "Xor"}
_ON_BOOLEANS |= {"bitwise_invert": "Not", "maximum": "Or", "minimum": "And"}


def elementwise(b: OnnxBuilder, function: str, *operands: Wire) -> Wire:
    kind = operands[0].dtype.kind
    if kind == "b" and function in _ON_BOOLEANS:
        return b.op(_ON_BOOLEANS[function], *operands)
    if kind == "b" and function in ("less", "less_equal"):
        operands = tuple(b.cast(x, dtypes.int32) for x in operands)
    rule = (_ON_FLOATS if kind == "f" else _ON_INTEGERS).get(function) or _ON_ALL.get(function)
    return rule(b, *operands) if rule else b.op(_DIRECT[function], *operands)


def cast(b: OnnxBuilder, x: Wire, dtype: DType) -> Wire:
    """ONNX leaves NaN and floats outside an integer's range undefined. We give 0, or clamp."""
    if x.dtype.kind != "f" or dtype.kind not in "iu":
        return b.cast(x, dtype)
    limits = np.iinfo(dtype)
    high = b.op("GreaterOrEqual", x, float(limits.max))
    safe = b.where(b.op("Or", high, b.op("IsNaN", x)), 0, b.op("Max", x, float(limits.min)))
    return b.where(high, limits.max, b.cast(safe, dtype))


def _differ(b: OnnxBuilder, x: Wire, y: Wire | float) -> Wire:
    return b.op("Not", b.op("Equal", x, y))


# Floats.


def _expm1(b: OnnxBuilder, x: Wire) -> Wire:
    # Near zero exp(x) - 1 cancels. Dividing by the logarithm of the rounded value undoes that.
    grown = b.op("Exp", x)
    plain = b.op("Sub", grown, 1)
    near = b.where(
        b.op("Equal", grown, 1), x, b.op("Mul", plain, b.op("Div", x, b.op("Log", grown)))
    )
    return b.where(b.op("Less", b.op("Abs", x), 0.5), near, plain)


def _log1p(b: OnnxBuilder, x: Wire) -> Wire:
    total = b.op("Add", x, 1)
    plain = b.op("Log", total)
    near = b.where(
        b.op("Equal", total, 1), x, b.op("Mul", plain, b.op("Div", x, b.op("Sub", total, 1)))
    )
    return b.where(b.op("Less", b.op("Abs", x), 0.5), near, plain)


def _signbit(b: OnnxBuilder, x: Wire) -> Wire:
    return b.op("Or", b.op("Less", x, 0), b.op("Less", b.op("Reciprocal", x), 0))


def _copysign(b: OnnxBuilder, x: Wire, y: Wire) -> Wire:
    return b.op("Mul", b.op("Abs", x), b.where(_signbit(b, y), -1, b.wire(1, x.dtype)))


def _trunc(b: OnnxBuilder, x: Wire) -> Wire:
    return _copysign(b, b.op("Floor", b.op("Abs", x)), x)


def _atan2(b: OnnxBuilder, y: Wire, x: Wire) -> Wire:
    rise, run = b.op("Abs", y), b.op("Abs", x)
    slope = b.where(b.op("Equal", rise, run), b.op("Sign", rise), b.op("Div", rise, run))
    angle = b.op("Atan", slope)
    angle = b.where(_signbit(b, x), b.op("Sub", b.wire(math.pi, x.dtype), angle), angle)
    return _copysign(b, angle, y)


def _hypot(b: OnnxBuilder, x: Wire, y: Wire) -> Wire:
    sides = b.op("Abs", x), b.op("Abs", y)
    long, short = b.op("Max", *sides), b.op("Min", *sides)
    ratio = b.where(b.op("Equal", long, 0), 0, b.op("Div", short, long))
    length = b.op("Mul", long, b.op("Sqrt", b.op("Add", b.op("Mul", ratio, ratio), 1)))
    return b.where(b.op("Or", b.op("IsInf", x), b.op("IsInf", y)), math.inf, length)


def _nextafter(b: OnnxBuilder, x: Wire, y: Wire) -> Wire:
    # A step just over half the spacing rounds to the neighbour, on either side of a power of two.
    info = np.finfo(x.dtype)
    # The step would underflow for tiny numbers, so they are scaled up first.
    scale = b.where(b.op("Less", b.op("Abs", x), 2.0**-60), 2.0**60, b.wire(1, x.dtype))
    scaled = b.op("Mul", x, scale)
    step = b.op("Mul", b.op("Abs", scaled), float(info.eps / 2 * (1 + info.eps)))
    step = b.op("Max", step, b.op("Mul", scale, float(info.smallest_subnormal)))
    direction = b.where(b.op("Less", x, y), 1, b.wire(-1, x.dtype))
    moved = b.op("Div", b.op("Add", scaled, b.op("Mul", step, direction)), scale)
    moved = b.where(b.op("IsInf", x), b.op("Mul", b.op("Sign", x), float(info.max)), moved)
    return b.where(b.op("Or", b.op("Equal", x, y), b.op("IsNaN", y)), y, moved)


def _rest_and_carry(b: OnnxBuilder, x: Wire, y: Wire) -> tuple[Wire, Wire]:
    """C's remainder, and where Python's differs from it by one divisor."""
    rest = b.op("Mod", x, y, fmod=1)
    opposite = b.op("Xor", b.op("Less", rest, 0), b.op("Less", y, 0))
    return rest, b.op("And", _differ(b, rest, 0), opposite)


def _float_remainder(b: OnnxBuilder, x: Wire, y: Wire) -> Wire:
    rest, carry = _rest_and_carry(b, x, y)
    return b.where(carry, b.op("Add", rest, y), rest)


def _float_floor_divide(b: OnnxBuilder, x: Wire, y: Wire) -> Wire:
    rest, carry = _rest_and_carry(b, x, y)
    whole = b.op("Round", b.op("Div", b.op("Sub", x, rest), y))
    return b.where(
        b.op("Equal", y, 0), b.op("Div", x, y), b.op("Sub", whole, b.cast(carry, x.dtype))
    )


# Integers.


def _safe_divisor(b: OnnxBuilder, y: Wire) -> Wire:
    """1 in place of 0 and -1, on which a processor's division can trap."""
    unsafe = b.op("Equal", y, 0)
    unsafe = b.op("Or", unsafe, b.op("Equal", y, -1)) if y.dtype.kind == "i" else unsafe
    return b.where(unsafe, 1, y)


def _integer_floor_divide(b: OnnxBuilder, x: Wire, y: Wire) -> Wire:
    divisor = _safe_divisor(b, y)
    return b.where(b.op("Equal", divisor, y), b.floor_divide(x, divisor), b.op("Mul", x, y))


def _integer_power(b: OnnxBuilder, x: Wire, y: Wire) -> Wire:
    """By squaring, since runtimes compute `Pow` in floats, which hold 53 bits."""
    bits = 8 * x.dtype.itemsize
    base = x
    result = b.wire(1, x.dtype)
    for bit in range(bits - (x.dtype.kind == "i")):
        is_set = _differ(b, b.op("BitwiseAnd", y, 1 << bit), 0)
        result = b.op("Mul", result, b.where(is_set, base, 1))
        base = b.op("Mul", base, base)
    if x.dtype.kind == "u":
        return result
    vanishes = b.op("And", b.op("Less", y, 0), _differ(b, b.op("Abs", x), 1))
    return b.where(vanishes, 0, result)


def _shift(b: OnnxBuilder, x: Wire, count: Wire, direction: str) -> Wire:
    wide = b.cast(count, dtypes.uint64)
    fits = b.op("Less", wide, 8 * x.dtype.itemsize)
    shifted = b.op(
        "BitShift", b.cast(x, dtypes.uint64), b.where(fits, wide, 0), direction=direction
    )
    return b.where(fits, b.cast(shifted, x.dtype), 0)


def _right_shift(b: OnnxBuilder, x: Wire, count: Wire) -> Wire:
    if x.dtype.kind == "u":
        return _shift(b, x, count, "RIGHT")
    # Only unsigned numbers shift, so a negative one is inverted before and after.
    mask = b.op("Neg", b.cast(b.op("Less", x, 0), x.dtype))
    return b.op("BitwiseXor", _shift(b, b.op("BitwiseXor", x, mask), count, "RIGHT"), mask)


_ON_ALL: dict[str, Rule] = {
    "identity": lambda b, x: x,
    "stop_gradient": lambda b, x: x,
    "not_equal": _differ,
}
_ON_FLOATS: dict[str, Rule] = {
    "negative": lambda b, x: b.op("Neg", x),
    "relu": lambda b, x: b.op("Relu", x),
    "pow": lambda b, x, y: b.op("Pow", x, y),
    "log2": lambda b, x: b.op("Div", b.op("Log", x), math.log(2)),
    "log10": lambda b, x: b.op("Div", b.op("Log", x), math.log(10)),
    "expm1": _expm1,
    "log1p": _log1p,
    "signbit": _signbit,
    "copysign": _copysign,
    "trunc": _trunc,
    "atan2": _atan2,
    "hypot": _hypot,
    "nextafter": _nextafter,
    "remainder": _float_remainder,
    "floor_divide": _float_floor_divide,
}
_ON_INTEGERS: dict[str, Rule] = {
    "negative": lambda b, x: b.op("Sub", b.wire(0, x.dtype), x),
    "relu": lambda b, x: b.where(b.op("Less", x, 0), 0, x),
    "maximum": lambda b, x, y: b.where(b.op("Less", x, y), y, x),
    "minimum": lambda b, x, y: b.where(b.op("Less", y, x), y, x),
    "remainder": lambda b, x, y: b.op("Mod", x, _safe_divisor(b, y)),
    "floor_divide": _integer_floor_divide,
    "pow": _integer_power,
    "bitwise_left_shift": lambda b, x, count: _shift(b, x, count, "LEFT"),
    "bitwise_right_shift": _right_shift,
}
