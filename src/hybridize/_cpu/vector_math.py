"""float32 `exp`, `log`, `tanh`, `erf`, `sin` and `cos` as vector code, to a few ulp everywhere."""

from __future__ import annotations

import math
from collections.abc import Sequence

from hybridize._cpu.builder import Val

# ln 2 in two parts; the first has few enough bits that multiples of it are exact.
_LN2_HIGH = 0.693359375
_LN2_LOW = math.log(2) - _LN2_HIGH
# Adding this rounds to an integer, which is then in the low bits of the sum.
_ROUNDER = 1.5 * 2**23
# Least-squares fits: erf(x) / x in powers of x * x on [0, 1]; log erfc(x) in powers of x - 1 on [1, 4].
_ERF_NEAR = (
    1.12837916,
    -0.376126225,
    0.11283568,
    -0.0268535394,
    0.00518838265,
    -0.00080145661,
    7.87898945e-05,
)
_ERF_FAR = (
    -1.84960555,
    -2.63896558,
    -0.84313046,
    -0.0414558942,
    0.00981756806,
    -0.00177275919,
    0.000171555527,
)
# pi / 2 in two doubles, the first with 33 bits. Beyond the limit the C library reduces the angle.
_HALF_PI_HIGH = math.floor(math.pi / 2 * 2**32) / 2**32
_HALF_PI_LOW = math.pi / 2 - _HALF_PI_HIGH + math.cos(math.pi / 2)
_LARGEST_ANGLE = 1e6


def _polynomial(x: Val, coefficients: Sequence[float]) -> Val:
    total = x.builder.value(coefficients[-1], x.element)
    for coefficient in reversed(coefficients[:-1]):
        total = x.builder.fma(total, x, coefficient)
    return total


def _at_most(x: Val, limit: float) -> Val:
    return x.builder.select(x > limit, limit, x)  # NaN passes


def _power_of_two(n: Val) -> Val:
    return (n + 127 << 23).to("float", "bitcast")


def _has_scaling(x: Val) -> bool:
    """Whether one instruction multiplies by a power of two, with the right overflow and underflow."""
    target = getattr(x.builder, "target", None)
    return target is not None and target.name == "avx512" and x.lanes % 16 == 0


def _scaled(x: Val, n: Val) -> Val:
    """`x * 2**n`, with AVX-512's instruction."""
    b = x.builder
    if x.lanes > 16:
        half = x.lanes // 2
        parts = [
            _scaled(*(b.shuffle(v, v, range(at, at + half)) for v in (x, n))) for at in (0, half)
        ]
        return b.shuffle(parts[0], parts[1], range(x.lanes))
    every_lane, usual_rounding = b.value(-1, "i16"), b.value(4, "i32")
    name = "llvm.x86.avx512.mask.scalef.ps.512"
    return b.call(name, "float", x, n, x, every_lane, usual_rounding, lanes=16)


def _split_exponential(x: Val) -> tuple[Val, Val, Val]:
    """n, as an integer and as a float, and q such that exp(x) = 2**n * (1 + q)."""
    b = x.builder
    shifted = b.fma(x, 1 / math.log(2), _ROUNDER)
    whole = shifted - _ROUNDER
    r = b.fma(whole, -_LN2_LOW, b.fma(whole, -_LN2_HIGH, x))
    tail = _polynomial(r, [1 / math.factorial(k) for k in range(2, 8)])
    return shifted.to("i32", "bitcast") - 0x4B400000, whole, b.fma(r * r, tail, r)


def exp(x: Val) -> Val:
    # Far below zero the result is simply 0: reaching it by underflow would be slow on some CPUs.
    vanishes = x < -104.0
    n, whole, q = _split_exponential(x.builder.select(vanishes, 0.0, _at_most(x, 89.0)))
    if _has_scaling(x):
        return x.builder.select(vanishes, 0.0, _scaled(q + 1.0, whole))
    half = n >> 1  # two steps, so that subnormal results round once and large ones overflow
    return x.builder.select(
        vanishes, 0.0, (q + 1.0) * _power_of_two(half) * _power_of_two(n - half)
    )


def sigmoid(x: Val) -> Val:
    small = exp(-x.builder.intrinsic("fabs", x))
    return x.builder.select(x < 0.0, small, 1.0) / (small + 1.0)


def tanh(x: Val) -> Val:
    b = x.builder
    n, _, q = _split_exponential(_at_most(b.intrinsic("fabs", x), 10.0) * 2.0)
    scale = _power_of_two(n)
    grown = b.fma(scale, q, scale - 1.0)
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
    n, _, q = _split_exponential(_polynomial(size - 1.0, _ERF_FAR))
    far = 1.0 - (q + 1.0) * _power_of_two(n)
    near = size * _polynomial(size * size, _ERF_NEAR)
    return b.intrinsic("copysign", b.select(size < 1.0, near, far), x)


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
    "sin": lambda x: _sine(x, 0, "sin"),
    "cos": lambda x: _sine(x, 1, "cos"),
}
