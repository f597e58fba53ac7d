"""The families of the error function and the gamma function, for the front ends that offer them.

Series are summed in float64, by `wide`. Each branch gets an argument that is safe for it, since a
NaN in the branch that is not taken would still spoil the gradient.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from hybridize._array.elementwise import isfinite, isinf
from hybridize._array.shaping import flat
from hybridize._ir import dtypes
from hybridize._ops import control, creation, movement, reductions
from hybridize._ops import elementwise as e
from hybridize._ops.elementwise import where
from hybridize._ops.tensor import Tensor

Unary = Callable[[Tensor], Tensor]

ROOT_2 = math.sqrt(2)
_ROOT_PI = math.sqrt(math.pi)
# The Bernoulli numbers B2, B4, ..., and how far an argument is moved up before they are used.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)
_SHIFT = 12


def wide(function: Unary) -> Unary:
    return lambda x: e.astype(function(e.astype(x, dtypes.float64)), x.dtype)


def polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    """The coefficients begin with the constant."""
    total = creation.number(coefficients[-1], x.dtype)
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


# The error function's family.


def _far_erfcx(x: Tensor) -> Tensor:
    """Laplace's continued fraction, for arguments from 3."""
    denominator = x = where(x < 3, 3, x)
    for k in range(24, 0, -1):
        denominator = x + (k / 2) / denominator
    return (1 / _ROOT_PI) / denominator


def erfcx(x: Tensor) -> Tensor:
    near = where(x < 3, x, 0)
    return where(x < 3, e.exp(near * near) * (1 - e.erf(near)), _far_erfcx(x))


def erfc(x: Tensor) -> Tensor:
    return where(x < 3, 1 - e.erf(x), e.exp(-x * x) * _far_erfcx(x))


def log_ndtr(x: Tensor) -> Tensor:
    is_low = x < -1
    low, high = where(is_low, x, -1) / ROOT_2, where(is_low, 0, x) / ROOT_2
    return where(is_low, e.log(erfcx(-low) / 2) - low * low, e.log1p(-erfc(high) / 2))


def _inverse_erfc(tail: Tensor) -> Tensor:
    """For arguments up to 1: Newton's method on the logarithm, which is concave."""
    target = e.log(where(tail == 0, 1, tail))

    def improved(x: Tensor, goal: Tensor) -> Tensor:
        scaled = erfcx(x)
        return x + (e.log(scaled) - x * x - goal) * scaled * (_ROOT_PI / 2)

    fixed = target.detach()
    _, (root,) = control.loop(
        lambda _, state: (True, [improved(state[0], fixed)]), [e.sqrt(-fixed)], limit=5
    )
    return where(tail == 0, math.inf, improved(root, target))  # the last step carries the gradient


def erfinv(x: Tensor) -> Tensor:
    side = where(x < 0, -1, creation.number(1, x.dtype))
    return where(abs(x) < 1e-6, x * (_ROOT_PI / 2), side * _inverse_erfc(1 - side * x))


def ndtri(p: Tensor) -> Tensor:
    distance = ROOT_2 * _inverse_erfc(2 * where(p < 0.5, p, 1 - p))
    return where(p == 0.5, (p - 0.5) * (ROOT_2 * _ROOT_PI), where(p < 0.5, -distance, distance))


# The gamma function's family.


def _angle(x: Tensor) -> Tensor:
    """`pi * x`, less a whole number of half turns."""
    return math.pi * (x - e.round(x))


def lgamma(x: Tensor) -> Tensor:
    """Stirling's series, and Euler's reflection below zero."""
    is_reflected = x < 0
    y = where(is_reflected, 1 - x, x)
    is_small = y < _SHIFT
    product = small = where(is_small, y, 1)
    for k in range(1, _SHIFT):
        product = product * (small + k)
    z = where(is_small, y + _SHIFT, y)
    terms = [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1)]
    value = (z - 0.5) * e.log(z) - z + math.log(math.tau) / 2 + polynomial(1 / (z * z), terms) / z
    value = value - where(is_small, e.log(abs(product)), 0)
    sine = abs(e.sin(_angle(where(is_reflected, x, 0.5))))
    value = where(is_reflected, math.log(math.pi) - e.log(sine) - value, value)
    exact = where((x == 1) | (x == 2), value - value.detach(), value)
    return where(isinf(x), math.inf, exact)


def digamma(x: Tensor) -> Tensor:
    is_reflected = x < 0
    y = where(is_reflected, 1 - x, x)
    z = y + _SHIFT
    terms = [0, *(b / (2 * k) for k, b in enumerate(_BERNOULLI, 1))]
    value = e.log(z) - 0.5 / z - polynomial(1 / (z * z), terms) - 1 / y
    for k in range(1, _SHIFT):
        value = value - 1 / (y + k)
    angle = _angle(where(is_reflected, x, 0.25))
    return where(is_reflected, where(angle == 0, math.nan, value - math.pi / e.tan(angle)), value)


def hurwitz(s: Tensor, q: Tensor) -> Tensor:
    """The sum of `(q + k) ** -s`: its first terms, and Euler and Maclaurin's formula for the rest."""
    is_pole = (q <= 0) & (q == e.floor(q))
    start = where(is_pole, 1, q)
    below = where((start < 0) & isfinite(start), -start.detach(), 0)
    most = reductions.max(movement.pad(flat(below), [1], [0]))
    count = e.astype(most, dtypes.int64) + _SHIFT
    _, (total,) = control.loop(
        lambda k, state: (True, [state[0] + (start + k) ** -s]),
        [creation.full_like(s + start, 0)],
        limit=count,
    )
    z = start + count
    factor = s / z
    rest = z / (s - 1) + 0.5
    for k, number in enumerate(_BERNOULLI, 1):
        rest = rest + factor * (number / math.factorial(2 * k))
        factor = factor * (s + (2 * k - 1)) * (s + 2 * k) / (z * z)
    power = z**-s
    value = where(is_pole, math.inf, total + where(power == 0, 0, power * rest))
    return where(s == 1, math.inf, where(s < 1, math.nan, value))
