"""The functions of `torch.special`, and their like.

Series are summed in float64. Each branch gets an argument that is safe for it, since a NaN in the
branch that is not taken would still spoil the gradient.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from hybridize._array.elementwise import isfinite, isinf
from hybridize._array.shaping import flat
from hybridize._errors import ArgumentError
from hybridize._ir import dtypes
from hybridize._ops import control, creation, movement, reductions
from hybridize._ops import elementwise as e
from hybridize._ops.elementwise import where
from hybridize._ops.tensor import Tensor
from hybridize._torch.dtypes import as_float, cast, floating, promoted, result_type
from hybridize._torch.operators.arithmetic import binary
from hybridize._torch.operators.unary import Unary, add_float_rows
from hybridize._torch.table import Memory, add_row, operator

_ROOT_2 = math.sqrt(2)
_ROOT_PI = math.sqrt(math.pi)
# The Bernoulli numbers B2, B4, ..., and how far an argument is moved up before they are used.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)
_SHIFT = 12


def _wide(function: Unary) -> Unary:
    return lambda x: cast(function(cast(x, dtypes.float64)), x.dtype)


def _polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    """The coefficients begin with the constant."""
    total = cast(coefficients[-1], x.dtype)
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


def _erfcx(x: Tensor) -> Tensor:
    near = where(x < 3, x, 0)
    return where(x < 3, e.exp(near * near) * (1 - e.erf(near)), _far_erfcx(x))


def _erfc(x: Tensor) -> Tensor:
    return where(x < 3, 1 - e.erf(x), e.exp(-x * x) * _far_erfcx(x))


def _log_ndtr(x: Tensor) -> Tensor:
    is_low = x < -1
    low, high = where(is_low, x, -1) / _ROOT_2, where(is_low, 0, x) / _ROOT_2
    return where(is_low, e.log(_erfcx(-low) / 2) - low * low, e.log1p(-_erfc(high) / 2))


def _inverse_erfc(tail: Tensor) -> Tensor:
    """For arguments up to 1: Newton's method on the logarithm, which is concave."""
    target = e.log(where(tail == 0, 1, tail))

    def improved(x: Tensor, goal: Tensor) -> Tensor:
        scaled = _erfcx(x)
        return x + (e.log(scaled) - x * x - goal) * scaled * (_ROOT_PI / 2)

    fixed = target.detach()
    _, (root,) = control.loop(
        lambda _, state: (True, [improved(state[0], fixed)]), [e.sqrt(-fixed)], limit=5
    )
    return where(tail == 0, math.inf, improved(root, target))  # the last step carries the gradient


def _erfinv(x: Tensor) -> Tensor:
    side = where(x < 0, -1, cast(1, x.dtype))
    return where(abs(x) < 1e-6, x * (_ROOT_PI / 2), side * _inverse_erfc(1 - side * x))


def _ndtri(p: Tensor) -> Tensor:
    distance = _ROOT_2 * _inverse_erfc(2 * where(p < 0.5, p, 1 - p))
    return where(p == 0.5, (p - 0.5) * (_ROOT_2 * _ROOT_PI), where(p < 0.5, -distance, distance))


# The gamma function's family.


def _angle(x: Tensor) -> Tensor:
    """`pi * x`, less a whole number of half turns."""
    return math.pi * (x - e.round(x))


def _lgamma(x: Tensor) -> Tensor:
    """Stirling's series, and Euler's reflection below zero."""
    is_reflected = x < 0
    y = where(is_reflected, 1 - x, x)
    is_small = y < _SHIFT
    product = small = where(is_small, y, 1)
    for k in range(1, _SHIFT):
        product = product * (small + k)
    z = where(is_small, y + _SHIFT, y)
    terms = [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1)]
    value = (z - 0.5) * e.log(z) - z + math.log(math.tau) / 2 + _polynomial(1 / (z * z), terms) / z
    value = value - where(is_small, e.log(abs(product)), 0)
    sine = abs(e.sin(_angle(where(is_reflected, x, 0.5))))
    value = where(is_reflected, math.log(math.pi) - e.log(sine) - value, value)
    exact = where((x == 1) | (x == 2), value - value.detach(), value)
    return where(isinf(x), math.inf, exact)


def _digamma(x: Tensor) -> Tensor:
    is_reflected = x < 0
    y = where(is_reflected, 1 - x, x)
    z = y + _SHIFT
    terms = [0, *(b / (2 * k) for k, b in enumerate(_BERNOULLI, 1))]
    value = e.log(z) - 0.5 / z - _polynomial(1 / (z * z), terms) - 1 / y
    for k in range(1, _SHIFT):
        value = value - 1 / (y + k)
    angle = _angle(where(is_reflected, x, 0.25))
    return where(is_reflected, where(angle == 0, math.nan, value - math.pi / e.tan(angle)), value)


def _hurwitz(s: Tensor, q: Tensor) -> Tensor:
    """The sum of `(q + k) ** -s`: its first terms, and Euler and Maclaurin's formula for the rest."""
    is_pole = (q <= 0) & (q == e.floor(q))
    start = where(is_pole, 1, q)
    below = where((start < 0) & isfinite(start), -start.detach(), 0)
    most = reductions.max(movement.pad(flat(below), [1], [0]))
    count = cast(most, dtypes.int64) + _SHIFT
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


@operator("special.zeta", Memory.DENSE)
def zeta(input: Any, other: Any) -> Tensor:
    s, q = (cast(x, dtypes.float64) for x in promoted(input, other, to_float=True))
    return cast(_hurwitz(s, q), floating(result_type(input, other)))


@operator("torch.polygamma special.polygamma", Memory.DENSE)
def polygamma(n: int, input: Tensor) -> Tensor:
    if n < 0:
        raise ArgumentError(f"polygamma() needs an order from 0, not {n}.")
    x = as_float(input)
    if n == 0:
        return _wide(_digamma)(x)
    scale = (-1.0) ** (int(n) + 1) * math.factorial(n)
    series = _wide(lambda q: scale * _hurwitz(cast(n + 1, q.dtype), q))
    if n > 1:
        return series(x)
    # PyTorch reflects this order in the dtype of `x`, and the rounding shows near the poles.
    is_low = x < 0.5
    value = series(where(is_low, 1 - x, x))
    sine = _wide(e.sin)(math.pi * where(is_low, x, 0.5))
    return where(is_low, math.pi**2 / (sine * sine) - value, value)


@operator("mvlgamma special.multigammaln", Memory.DENSE)
def mvlgamma(input: Tensor, p: int) -> Tensor:
    x = as_float(input)
    total = cast(p * (p - 1) * math.log(math.pi) / 4, x.dtype)
    for k in range(p):
        total = total + _wide(_lgamma)(x - k / 2)
    return total


def _scaled_bessel(order: int, x: Tensor) -> Tensor:
    """`exp(-|x|) I(x)` of order 0 or 1: the power series, and from 18 the asymptotic one."""
    is_near = abs(x) < 18
    near, far = where(is_near, x, 0), where(is_near, 18, x)
    series = [1 / (math.factorial(k) * math.factorial(k + order)) for k in range(36)]
    rising = _polynomial(near * near / 4, series) * e.exp(-abs(near))
    terms = [1.0]
    for k in range(1, 20):
        terms.append(terms[-1] * ((2 * k - 1) ** 2 - 4 * order) / (8 * k))
    falling = _polynomial(1 / abs(far), terms) / e.sqrt(math.tau * abs(far))
    if order:
        return where(is_near, rising * near / 2, falling * e.sign(far))
    return where(is_near, rising, falling)


def _bessel(order: int, x: Tensor) -> Tensor:
    """The exponential overflows in the dtype of `x`, as in PyTorch."""
    return _wide(lambda y: _scaled_bessel(order, y))(x) * e.exp(abs(x))


def _sinc(x: Tensor) -> Tensor:
    angle = math.pi * where(x == 0, 1, x)
    return where(x == 0, 1, e.sin(angle) / angle)


def _entr(x: Tensor) -> Tensor:
    return where(x < 0, -math.inf, where(x == 0, 0, -x * e.log(x)))


add_float_rows(
    {
        "erfc special.erfc": _wide(_erfc),
        "special.erfcx": _wide(_erfcx),
        "erfinv special.erfinv": _wide(_erfinv),
        "special.ndtr": lambda x: (1 + e.erf(x / _ROOT_2)) / 2,
        "special.log_ndtr": _wide(_log_ndtr),
        "special.ndtri": _wide(_ndtri),
        "lgamma special.gammaln": _wide(_lgamma),
        "digamma special.digamma special.psi": _wide(_digamma),
        "i0 special.i0 special.modified_bessel_i0": lambda x: _bessel(0, x),
        "special.i1 special.modified_bessel_i1": lambda x: _bessel(1, x),
        "special.i0e": _wide(lambda x: _scaled_bessel(0, x)),
        "special.i1e": _wide(lambda x: _scaled_bessel(1, x)),
        "sinc special.sinc": _sinc,
        "special.entr": _entr,
    }
)
add_row("Tensor.polygamma", lambda x, n: polygamma(n, x), Memory.DENSE)


def _times_logarithm(logarithm: Unary, pole: int) -> Any:
    """Zero times a logarithm is zero, even where that is infinite or undefined."""

    def function(x: Tensor, y: Tensor) -> Tensor:
        return x * logarithm(where((x == 0) & ((y <= pole) | (y == math.inf)), pole + 1, y))

    return binary(function, to_float=True)


add_row("xlogy special.xlogy", _times_logarithm(e.log, 0), Memory.DENSE)
add_row("special.xlog1py", _times_logarithm(e.log1p, -1), Memory.DENSE)


@operator("logit special.logit", Memory.DENSE)
def logit(input: Tensor, eps: Any = None) -> Tensor:
    x = as_float(input)
    if eps is not None and eps >= 0:
        low = cast(eps, x.dtype)
        x = where(x < low, low, where(x > 1 - low, 1 - low, x))
    return e.log(x / (1 - x))
