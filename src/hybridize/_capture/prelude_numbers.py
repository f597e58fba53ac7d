"""Functions on integers and tensors, written in Python to be interpreted like the prelude."""

# mypy: ignore-errors

import math
import operator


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


def bit_length(n):
    n, bits = abs(int(n)), 0
    while n:
        n, bits = n // 2, bits + 1
    return bits


def convert_rows(convert, rows, *args, **kwargs):
    """`asarray` of a list of any length whose items are tuples or lists."""
    return convert([convert(row, *args, **kwargs) for row in rows], *args, **kwargs)
