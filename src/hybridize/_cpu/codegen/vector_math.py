"""float32 `exp`, `log`, `tanh`, `erf`, `sin` and `cos` as vector code, to a few ulp everywhere."""

from __future__ import annotations

import math
from collections.abc import Sequence

from hybridize._cpu.codegen.builder import Val

# ln 2 in two parts; the first has few enough bits that multiples of it are exact.
_LN2_HIGH = 0.693359375
_LN2_LOW = math.log(2) - _LN2_HIGH
# Adding this rounds to an integer, which is then in the low bits of the sum.
_ROUNDER = 1.5 * 2**23
# Minimax fits. Within ln 2 / 2 of zero: (exp(r) - 1 - r) / r**2, and exp(r) itself to 1e-7.
# On [0, 4]: log(erfc(x)) / x, and the fourth root of erfc(x).
_EXP = (1.0, 0.999999702, 0.499991447, 0.166676402, 0.0418983884, 0.0082902303)
_EXP_TAIL = (0.49999997, 0.166665465, 0.0416674316, 0.00836627278, 0.00138710451)
_LOG_ERFC = (
    -1.12837923,
    -0.636615157,
    -0.10282927,
    0.019380156,
    -0.000309778319,
    -0.00116085133,
    0.000343224528,
    -3.47694295e-05,
)
_ERFC_ROOT = (
    1.0,
    -0.282093793,
    -0.119390666,
    0.0156365409,
    0.0180625524,
    -0.000245321455,
    -0.00291949813,
    0.000784279488,
    -6.4488042e-05,
)
_EXPONENT_BIAS = 127
# pi / 2 in two doubles, the first with 33 bits. Beyond the limit the C library reduces the angle.
_HALF_PI_HIGH = math.floor(math.pi / 2 * 2**32) / 2**32
_HALF_PI_LOW = math.pi / 2 - _HALF_PI_HIGH + math.cos(math.pi / 2)
_LARGEST_ANGLE = 1e6


def _held(x: Val, number: float) -> Val:
    """A constant for `x`, which one load serves however many vectors that is.

    Left to itself, LLVM loads it again for each vector, and finishes one vector before the next.
    """
    b, target = x.builder, getattr(x.builder, "target", None)
    scalar = b.value(number, x.element)
    if target is None or x.lanes <= (lanes := target.vector_bytes // 4):
        return scalar
    vector = b.splat(scalar, lanes)
    address = b.symbol(f"number{scalar.text}", f"internal constant {vector}")
    loaded = b.emit(x.element, f"load volatile {vector.type}, {address}", lanes)
    return b.shuffle(loaded, loaded, [lane % lanes for lane in range(x.lanes)])


def _polynomial(x: Val, coefficients: Sequence[float]) -> Val:
    total = _held(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = x.builder.fma(total, x, _held(x, coefficient))
    return total


def _at_most(x: Val, limit: float) -> Val:
    return x.builder.select(x > limit, limit, x)  # NaN passes


def _power_of_two(biased: Val) -> Val:
    """The float whose exponent field is the low bits of these integers."""
    return (biased << 23).to("float", "bitcast")


def _has_scaling(x: Val) -> bool:
    """Whether one instruction multiplies by a power of two, with the right overflow and underflow."""
    target = getattr(x.builder, "target", None)
    return target is not None and target.name == "avx512" and x.lanes % 16 == 0


def _scaled(x: Val, n: Val) -> Val:
    """`x * 2**n`, with AVX-512's instruction."""
    b = x.builder
    if x.lanes > 16:
        return b.joined([*map(_scaled, *(b.parted(v, x.lanes // 16) for v in (x, n)))])
    every_lane, usual_rounding = b.value(-1, "i16"), b.value(4, "i32")
    name = "llvm.x86.avx512.mask.scalef.ps.512"
    return b.call(name, "float", x, n, x, every_lane, usual_rounding, lanes=16)


def _split_exponential(x: Val, bias: int, coarse: bool = False) -> tuple[Val, Val, Val]:
    """Integers whose low bits are n + bias; n as a float; and q such that exp(x) = 2**n * (1 + q).

    If `coarse`, q loses a bit for each doubling of n.
    """
    b = x.builder
    shifted = b.fma(x, 1 / math.log(2), _ROUNDER + bias)
    whole = shifted - (_ROUNDER + bias)
    r = x
    for part in [math.log(2)] if coarse else [_LN2_HIGH, _LN2_LOW]:
        r = b.fma(whole, -part, r)
    return shifted.to("i32", "bitcast"), whole, b.fma(r * r, _polynomial(r, _EXP_TAIL), r)


def exp(x: Val, is_negative: bool = False) -> Val:
    """The power of two is applied in two steps, so that results overflow or round only once."""
    # Far below zero the result is simply 0: reaching it by underflow would be slow on some CPUs.
    b, vanishes = x.builder, x < -104.0
    x = b.select(vanishes, 0.0, x if is_negative else _at_most(x, 89.0))
    n, whole, q = _split_exponential(x, _EXPONENT_BIAS + (64 if is_negative else _EXPONENT_BIAS))
    if _has_scaling(x):
        return b.select(vanishes, 0.0, _scaled(q + 1.0, whole))
    first = _power_of_two(n if is_negative else n >> 1)
    second = 2.0**-64 if is_negative else _power_of_two(n - (n >> 1))
    return b.select(vanishes, 0.0, b.fma(q, first, first) * second)


def weight(x: Val) -> Val:
    """`exp(x)` for `x <= 0`, as a term of a sum that has a 1. Below 1e-38 it is zero."""
    b = x.builder
    x = b.select(x < -88.0, -88.0, x)
    shifted = b.fma(x, 1 / math.log(2), _ROUNDER + _EXPONENT_BIAS)
    r = b.fma(shifted - (_ROUNDER + _EXPONENT_BIAS), -math.log(2), x)
    return _polynomial(r, _EXP) * _power_of_two(shifted.to("i32", "bitcast"))


def sigmoid(x: Val) -> Val:
    """`1 / (1 + exp(-x))`, with both sides scaled down so that the tiniest results are right too."""
    b, shrink = x.builder, 64
    x = _at_most(b.select(x < -133.0, -133.0, x), 20.0)  # at the low end the divisor is infinite
    rounder = _ROUNDER + _EXPONENT_BIAS - shrink
    shifted = b.fma(x, -1 / math.log(2), rounder)
    whole = shifted - rounder
    r = b.fma(whole, _LN2_LOW, b.fma(whole, _LN2_HIGH, x))
    series = [term * (-1) ** n for n, term in enumerate(_EXP)]
    scale = _power_of_two(shifted.to("i32", "bitcast"))
    return 2.0**-shrink / b.fma(_polynomial(r, series), scale, 2.0**-shrink)


def _exp_minus_one(x: Val) -> Val:
    """For `tanh` and `erf`, which hardly depend on it where `x` is far from zero."""
    n, _, q = _split_exponential(x, _EXPONENT_BIAS, coarse=True)
    scale = _power_of_two(n)
    return x.builder.fma(scale, q, scale - 1.0)


def tanh(x: Val) -> Val:
    b = x.builder
    grown = _exp_minus_one(_at_most(b.intrinsic("fabs", x), 10.0) * 2.0)
    return b.intrinsic("copysign", grown / (grown + 2.0), x)


def log(x: Val) -> Val:
    b = x.builder
    is_subnormal = x < 2.0**-126
    bits = b.select(is_subnormal, x * 2.0**23, x).to("i32", "bitcast")
    n = bits - 0x3F3504F3 >> 23  # so that the rest lies between the square roots of 1/2 and 2
    f = (bits - (n << 23)).to("float", "bitcast") - 1.0
    whole = b.select(is_subnormal, n - 23, n).to("float", "sitofp")
    s = f / (f + 2.0)
    tail = s * s * _polynomial(s * s, [2 / 3, 2 / 5, 2 / 7, 2 / 9])
    result = b.fma(whole, _LN2_HIGH, b.fma(whole, _LN2_LOW, b.fma(s, tail - f, f)))
    special = b.select(x.eq(0.0), -math.inf, b.select(x < 0.0, math.nan, x))
    return b.select((x > 0.0) & (x < math.inf), result, special)


def erf(x: Val) -> Val:
    b = x.builder
    size = _at_most(b.intrinsic("fabs", x), 4.0)
    return b.intrinsic("copysign", _exp_minus_one(size * _polynomial(size, _LOG_ERFC)), x)


def erf_plus_one(x: Val) -> Val:
    """To within 4e-7. Beside the 1, `erf` need not be exact in proportion to itself."""
    b = x.builder
    size = b.intrinsic("fabs", x)
    root = _polynomial(size, _ERFC_ROOT)
    square = root * root
    erf = b.select(size >= 4.0, 1.0, b.fma(-square, square, 1.0))
    sign = x.to("i32", "bitcast") & -(1 << 31)
    return (erf.to("i32", "bitcast") ^ sign).to("float", "bitcast") + 1.0


def by_lane(name: str, *arguments: Val) -> Val:
    """A function of the C library, called for one lane after another."""
    b, arguments = arguments[0].builder, tuple(arguments[0].builder.alike(*arguments))
    first = arguments[0]
    name += "f" if first.element == "float" else ""
    if first.lanes == 1:
        return b.call(name, first.element, *arguments)
    spills = [b.variable(argument).address for argument in arguments]
    result = b.variable(first)
    with b.loop(0, first.lanes) as lane:
        items = [b.load(spill.at(lane, first.element), first.element) for spill in spills]
        b.store(b.call(name, first.element, *items), result.address.at(lane, first.element))
    return result.get()


def _sine(x: Val, quarter_turns: int, name: str) -> Val:
    b = x.builder
    wide = x.to("double", "fpext")
    shifted = b.fma(wide, 2 / math.pi, 1.5 * 2**52)
    whole = shifted - 1.5 * 2**52
    r = b.fma(whole, -_HALF_PI_LOW, b.fma(whole, -_HALF_PI_HIGH, wide)).to("float", "fptrunc")
    quadrant = shifted.to("i64", "bitcast").to("i32", "trunc") + quarter_turns
    z = r * r
    odd = b.fma(
        r * z, _polynomial(z, [(-1) ** k / math.factorial(2 * k + 1) for k in range(1, 5)]), r
    )
    even = _polynomial(z, [(-1) ** k / math.factorial(2 * k) for k in range(6)])
    value = b.select((quadrant & 1).eq(0), b.select(x.eq(0.0), x, odd), even)
    result = b.variable(b.select((quadrant & 2).eq(0), value, -value))
    is_large = b.intrinsic("fabs", x) > _LARGEST_ANGLE
    with b.when(b.any_lane(is_large)):
        result.set(b.select(is_large, by_lane(name, x), result.get()))
    return result.get()


FUNCTIONS = {
    "exp": exp,
    "sigmoid": sigmoid,
    "tanh": tanh,
    "log": log,
    "erf": erf,
    "erf_plus_one": erf_plus_one,
    "sin": lambda x: _sine(x, 0, "sin"),
    "cos": lambda x: _sine(x, 1, "cos"),
}
