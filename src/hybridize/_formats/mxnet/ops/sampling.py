"""Random operators. None has a gradient."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from hybridize._array import random
from hybridize._formats.mxnet.ops.registry import operator
from hybridize._formats.operators import values
from hybridize._ir import Shape, dtypes
from hybridize._ops import Tensor, creation, movement, reductions
from hybridize._ops import elementwise as e
from hybridize.nn._functional import arrays

# At least 95% of the candidates for a gamma variate are accepted, so all fail once in 1e13 draws.
_CANDIDATES = 10


def _uniform(shape: Shape, low: Any = 0.0, high: Any = 1.0) -> Tensor:
    return low + (high - low) * random.rand(shape, dtype=dtypes.float32)


def _normal(shape: Shape, mean: Any = 0.0, deviation: Any = 1.0) -> Tensor:
    return mean + deviation * random.randn(shape, dtype=dtypes.float32)


def _gamma(shape: Shape, alpha: Tensor, scale: Tensor) -> Tensor:
    """Marsaglia and Tsang's method, with the candidates drawn at once along a new first axis."""
    d = e.astype(e.where(alpha < 1, alpha + 1, alpha), dtypes.float64) - 1 / 3
    x = random.randn((_CANDIDATES, *shape), dtype=dtypes.float64)
    v = e.maximum(1 + x / e.sqrt(9 * d), 1e-30) ** 3
    is_accepted = e.log(1 - _uniform(x.type.shape)) < x * x / 2 + d * (1 - v + e.log(v))
    first = reductions.argmax(e.astype(is_accepted, dtypes.int32), 0, keepdims=True)
    drawn = d * arrays.squeeze(arrays.take_along(v, first, 0), 0)
    return drawn * e.where(alpha < 1, (1 - _uniform(shape)) ** (1 / alpha), 1) * scale


def _dtype(dtype: Any, default: Any) -> Any:
    return default if dtype in (None, -1) else values.as_dtype(dtype)


def _for_each(draw: Callable[..., Tensor], a: Tensor, b: Tensor, shape: Any, dtype: Any) -> Tensor:
    """`shape` samples for each element of the parameters."""
    extra = values.sizes_of(shape)
    given = [movement.reshape(x.detach(), (*x.type.shape, *(1,) * len(extra))) for x in (a, b)]
    return e.astype(draw((*a.type.shape, *extra), *given), _dtype(dtype, a.dtype))


@operator("_sample_uniform sample_uniform", "uniform")
def sample_uniform(low: Tensor, high: Tensor, *, shape: Any = (), dtype: Any = None) -> Tensor:
    return _for_each(_uniform, low, high, shape, dtype)


@operator("_sample_normal sample_normal", "normal")
def sample_normal(mu: Tensor, sigma: Tensor, *, shape: Any = (), dtype: Any = None) -> Tensor:
    return _for_each(_normal, mu, sigma, shape, dtype)


@operator("_sample_gamma sample_gamma", "gamma")
def sample_gamma(alpha: Tensor, beta: Tensor, *, shape: Any = (), dtype: Any = None) -> Tensor:
    return _for_each(_gamma, alpha, beta, shape, dtype)


def _alike(draw: Callable[..., Tensor], a: float, b: float, shape: Any, dtype: Any) -> Tensor:
    given = [creation.number(x, dtypes.float32) for x in (a, b)]
    return e.astype(draw(values.sizes_of(shape) or (1,), *given), _dtype(dtype, dtypes.float32))


@operator("_random_uniform", "uniform", "ctx")
def uniform(*, low: float = 0, high: float = 1, shape: Any = (), dtype: Any = None) -> Tensor:
    return _alike(_uniform, low, high, shape, dtype)


@operator("_random_normal", "normal", "ctx")
def normal(*, loc: float = 0, scale: float = 1, shape: Any = (), dtype: Any = None) -> Tensor:
    return _alike(_normal, loc, scale, shape, dtype)


@operator("_random_gamma", "gamma", "ctx")
def gamma(*, alpha: float = 1, beta: float = 1, shape: Any = (), dtype: Any = None) -> Tensor:
    return _alike(_gamma, alpha, beta, shape, dtype)
