"""`mx.np.random`, drawn from hybridize's generator."""

from __future__ import annotations

import math
from typing import Any

import hybridize as hz
from hybridize.compat._common import publish
from hybridize.compat.mxnet._array import NDArray, deliver
from hybridize.compat.mxnet.context import _placed
from hybridize.compat.mxnet.numpy._array import ndarray, sizes_of
from hybridize.compat.mxnet.numpy._creation import array


def _standard(function: Any, a: Any, b: Any, size: Any, dtype: Any, ctx: Any, out: Any) -> ndarray:
    """A draw with the parameters 0 and 1, of the shape that the call asks for."""
    if size is None and out is not None:
        size = out.shape
    elif size is None and isinstance(a + b, NDArray):
        size = (a + b).shape
    return _placed(ndarray(function(0.0, 1.0, sizes_of(size), dtype=dtype or "float32")), ctx)


def uniform(
    low: Any = 0.0,
    high: Any = 1.0,
    size: Any = None,
    dtype: Any = None,
    ctx: Any = None,
    out: Any = None,
) -> Any:
    drawn = _standard(hz.random.uniform, low, high, size, dtype, ctx, out)
    return deliver(drawn * (high - low) + low, out)


def normal(
    loc: Any = 0.0,
    scale: Any = 1.0,
    size: Any = None,
    dtype: Any = None,
    ctx: Any = None,
    out: Any = None,
) -> Any:
    drawn = _standard(hz.random.normal, loc, scale, size, dtype, ctx, out)
    return deliver(drawn * scale + loc, out)


def rand(*size: Any, dtype: Any = None, ctx: Any = None) -> Any:
    return uniform(0, 1, size, dtype, ctx)


def randn(*size: Any, dtype: Any = None, ctx: Any = None) -> Any:
    return normal(0, 1, size, dtype, ctx)


def randint(
    low: int, high: Any = None, size: Any = None, dtype: Any = None, ctx: Any = None
) -> ndarray:
    bounds = (0, low) if high is None else (low, high)
    return _placed(ndarray(hz.random.randint(*bounds, sizes_of(size), dtype=dtype or "int64")), ctx)


def multinomial(n: int, pvals: Any, size: Any = None) -> Any:
    """How often each outcome comes in `n` trials. The last has what the others leave of 1."""
    chances = array(pvals, "float64").tensor.detach()
    chances[-1] = hz.maximum(1 - hz.sum(chances[:-1]), 0)
    sizes = sizes_of(size)
    drawn = hz.multinomial(chances, math.prod(sizes) * n, replacement=True)
    hits = hz.reshape(drawn, (*sizes, n, 1)) == hz.arange(chances.shape[0])
    return ndarray(hits).sum(axis=-2)


def shuffle(x: ndarray) -> None:
    x[:] = x[ndarray(hz.randperm(x.shape[0]))]


def seed(seed: int) -> None:
    hz.manual_seed(seed)


__getattr__, __dir__ = publish(globals())
