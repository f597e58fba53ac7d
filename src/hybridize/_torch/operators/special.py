"""The functions of `torch.special`, and their like."""

from __future__ import annotations

import math
from typing import Any

from hybridize._array import series
from hybridize._array.series import wide
from hybridize._errors import ArgumentError
from hybridize._ir import dtypes
from hybridize._ops import elementwise as e
from hybridize._ops.elementwise import where
from hybridize._ops.tensor import Tensor
from hybridize._torch.dtypes import as_float, cast, floating, promoted, result_type
from hybridize._torch.operators.arithmetic import binary
from hybridize._torch.operators.unary import Unary, add_float_rows
from hybridize._torch.table import Memory, add_row, operator


@operator("special.zeta", Memory.DENSE)
def zeta(input: Any, other: Any) -> Tensor:
    s, q = (cast(x, dtypes.float64) for x in promoted(input, other, to_float=True))
    return cast(series.hurwitz(s, q), floating(result_type(input, other)))


@operator("torch.polygamma special.polygamma", Memory.DENSE)
def polygamma(n: int, input: Tensor) -> Tensor:
    if n < 0:
        raise ArgumentError(f"polygamma() needs an order from 0, not {n}.")
    x = as_float(input)
    if n == 0:
        return wide(series.digamma)(x)
    scale = (-1.0) ** (int(n) + 1) * math.factorial(n)
    summed = wide(lambda q: scale * series.hurwitz(cast(n + 1, q.dtype), q))
    if n > 1:
        return summed(x)
    # PyTorch reflects this order in the dtype of `x`, and the rounding shows near the poles.
    is_low = x < 0.5
    value = summed(where(is_low, 1 - x, x))
    sine = wide(e.sin)(math.pi * where(is_low, x, 0.5))
    return where(is_low, math.pi**2 / (sine * sine) - value, value)


@operator("mvlgamma special.multigammaln", Memory.DENSE)
def mvlgamma(input: Tensor, p: int) -> Tensor:
    x = as_float(input)
    total = cast(p * (p - 1) * math.log(math.pi) / 4, x.dtype)
    for k in range(p):
        total = total + wide(series.lgamma)(x - k / 2)
    return total


def _scaled_bessel(order: int, x: Tensor) -> Tensor:
    """`exp(-|x|) I(x)` of order 0 or 1: the power series, and from 18 the asymptotic one."""
    is_near = abs(x) < 18
    near, far = where(is_near, x, 0), where(is_near, 18, x)
    powers = [1 / (math.factorial(k) * math.factorial(k + order)) for k in range(36)]
    rising = series.polynomial(near * near / 4, powers) * e.exp(-abs(near))
    terms = [1.0]
    for k in range(1, 20):
        terms.append(terms[-1] * ((2 * k - 1) ** 2 - 4 * order) / (8 * k))
    falling = series.polynomial(1 / abs(far), terms) / e.sqrt(math.tau * abs(far))
    if order:
        return where(is_near, rising * near / 2, falling * e.sign(far))
    return where(is_near, rising, falling)


def _bessel(order: int, x: Tensor) -> Tensor:
    """The exponential overflows in the dtype of `x`, as in PyTorch."""
    return wide(lambda y: _scaled_bessel(order, y))(x) * e.exp(abs(x))


def _sinc(x: Tensor) -> Tensor:
    angle = math.pi * where(x == 0, 1, x)
    return where(x == 0, 1, e.sin(angle) / angle)


def _entr(x: Tensor) -> Tensor:
    return where(x < 0, -math.inf, where(x == 0, 0, -x * e.log(x)))


add_float_rows(
    {
        "erfc special.erfc": wide(series.erfc),
        "special.erfcx": wide(series.erfcx),
        "erfinv special.erfinv": wide(series.erfinv),
        "special.ndtr": lambda x: (1 + e.erf(x / series.ROOT_2)) / 2,
        "special.log_ndtr": wide(series.log_ndtr),
        "special.ndtri": wide(series.ndtri),
        "lgamma special.gammaln": wide(series.lgamma),
        "digamma special.digamma special.psi": wide(series.digamma),
        "i0 special.i0 special.modified_bessel_i0": lambda x: _bessel(0, x),
        "special.i1 special.modified_bessel_i1": lambda x: _bessel(1, x),
        "special.i0e": wide(lambda x: _scaled_bessel(0, x)),
        "special.i1e": wide(lambda x: _scaled_bessel(1, x)),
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
