"""Functions on numbers and tensors, written in Python to be interpreted like the prelude."""

# mypy: ignore-errors

import math
import operator

from hybridize._array.joining import concat
from hybridize._capture.prelude.py_builtins import rounded_away


def _natural(n, name):
    n = operator.index(n)
    if n < 0:
        raise ValueError(f"{name}() is not defined for negative values")
    return n


def isqrt(n):
    n = _natural(n, "isqrt")
    # The float root is off by one at most.
    root = min(int(math.sqrt(n)), 3037000499)
    if root * root > n:
        return root - 1
    return root + 1 if n - root * root > 2 * root else root


def factorial(n):
    return math.prod(range(2, _natural(n, "factorial") + 1))


def comb(n, k):
    n, k = _natural(n, "comb"), _natural(k, "comb")
    ways = 0 if k > n else 1
    for taken in range(min(k, n - k)):
        ways = ways * (n - taken) // (taken + 1)
    return ways


def gcd(*numbers):
    a = 0
    for n in numbers:
        b = abs(operator.index(n))
        while b:
            a, b = b, a % b
    return a


def lcm(*numbers):
    common = 1
    for n in numbers:
        common = abs(common // max(math.gcd(common, n), 1) * operator.index(n))
    return common


def pow_(base, exp, mod=None):
    if mod is None:
        return base**exp
    if exp < 0:
        raise ValueError("pow() with a modulus needs an exponent of at least 0 in a graph")
    result, base = 1 % mod, base % mod
    while exp:
        if exp % 2:
            result = result * base % mod
        base, exp = base * base % mod, exp // 2
    return result


def signed_power(base, exp):
    """`base ** exp` of two integers, which is a float if `exp` is negative."""
    return float(base) ** exp if exp < 0 else base ** abs(exp)


def exp2(x):
    return math.pow(2.0, x)


def bit_length(n):
    n, bits = abs(int(n)), 0
    while n:
        n, bits = n // 2, bits + 1
    return bits


def prod(iterable, *, start=1):
    for item in iterable:
        start = start * item
    return start


def isclose(a, b, *, rel_tol=1e-9, abs_tol=0.0):
    a, b = float(a), float(b)
    return a == b or abs(a - b) <= max(rel_tol * max(abs(a), abs(b)), abs_tol) < float("inf")


def fsum(iterable):
    """What each addition rounds away is summed apart."""
    total = lost = 0.0
    for item in iterable:
        lost += rounded_away(total, float(item))
        total += float(item)
    return total + lost if math.isfinite(total) else total


def erfc(x):
    x = float(x)
    if x < 2:
        return 1 - math.erf(x)
    # The subtraction would cancel. This is Laplace's continued fraction.
    denominator = x
    for k in range(60, 0, -1):
        denominator = x + k / 2 / denominator
    return math.exp(-x * x) / math.sqrt(math.pi) / denominator


def round_int(n, digits):
    unit = 10 ** max(-digits, 0)
    units, rest = divmod(int(n), unit)
    return (units + (rest + units % 2 > unit - rest)) * unit


def round_float(x, digits):
    scale = 10.0 ** abs(digits)
    scaled = x * scale if digits >= 0 else x / scale
    if not abs(scaled) < 2.0**53:
        return x
    whole = round(scaled)
    if abs(scaled - whole) == 0.5:  # the scaling may have rounded to a tie that is none
        excess = _excess(x, scale, scaled) if digits >= 0 else -_excess(scaled, scale, x)
        whole = math.floor(scaled) + (excess > 0) if excess else whole
    return math.copysign(whole / scale if digits >= 0 else whole * scale, x)


def _excess(a, b, product):
    """`a * b - product`, with the product of `a` and `b` not rounded (Dekker)."""
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    return a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


def _halves(x):
    spread = x * 2.0**27 + x
    high = spread - (spread - x)
    return high, x - high


def stack_rows(stack, axis, rows):
    """`vstack` and its kin, of a list of any length."""
    parts = [stack([row]) for row in rows]
    if not parts:
        return stack([])
    return concat(parts, min(axis, parts[0].ndim - 1))


def convert_rows(convert, rows, *args, **kwargs):
    """`asarray` of a list of any length whose items are tuples or lists."""
    return convert([convert(row, *args, **kwargs) for row in rows], *args, **kwargs)
