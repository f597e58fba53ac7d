"""Random arrays, drawn from hybridize's generator."""

from __future__ import annotations

import math
from typing import Any

import hybridize as hz
from hybridize._errors import UnsupportedError
from hybridize.compat._common import listed, only, publish
from hybridize.compat.mxnet._array import NDArray, deliver, invoke
from hybridize.compat.mxnet.context import _placed


def _gamma(alpha: float, beta: float, shape: Any, dtype: Any) -> Any:
    return invoke("_random_gamma", alpha=alpha, beta=beta, shape=shape, dtype=dtype).tensor


_FOR_EACH: dict[Any, str] = {
    hz.random.uniform: "sample_uniform",
    hz.random.normal: "sample_normal",
    _gamma: "sample_gamma",
}


def _draw(function: Any, a: Any, b: Any, shape: Any, dtype: Any, ctx: Any, out: Any) -> Any:
    if isinstance(a, NDArray) or isinstance(b, NDArray):
        if function not in _FOR_EACH or type(a) is not type(b):
            raise UnsupportedError("Give this distribution two numbers, and scale the sample.")
        return invoke(_FOR_EACH[function], a, b, shape=shape or (), dtype=dtype, out=out)
    if out is not None:
        shape, dtype = out.shape, out.dtype
    sizes = (1,) if shape is None else tuple(listed(shape))
    return deliver(_placed(NDArray(function(a, b, sizes, dtype=dtype)), ctx), out)


def uniform(
    low: Any = 0,
    high: Any = 1,
    shape: Any = None,
    dtype: Any = "float32",
    ctx: Any = None,
    out: Any = None,
) -> Any:
    return _draw(hz.random.uniform, low, high, shape, dtype, ctx, out)


def normal(
    loc: Any = 0,
    scale: Any = 1,
    shape: Any = None,
    dtype: Any = "float32",
    ctx: Any = None,
    out: Any = None,
) -> Any:
    return _draw(hz.random.normal, loc, scale, shape, dtype, ctx, out)


def gamma(
    alpha: Any = 1,
    beta: Any = 1,
    shape: Any = None,
    dtype: Any = "float32",
    ctx: Any = None,
    out: Any = None,
) -> Any:
    return _draw(_gamma, alpha, beta, shape, dtype, ctx, out)


def randint(
    low: int, high: int, shape: Any = None, dtype: Any = "int32", ctx: Any = None, out: Any = None
) -> Any:
    return _draw(hz.random.randint, low, high, shape, dtype, ctx, out)


def randn(
    *shape: Any, loc: Any = 0, scale: Any = 1, dtype: Any = "float32", ctx: Any = None
) -> Any:
    return normal(loc, scale, shape or None, dtype, ctx)


def uniform_like(data: NDArray, low: Any = 0, high: Any = 1) -> Any:
    return uniform(low, high, data.shape, data.dtype)


def normal_like(data: NDArray, loc: Any = 0, scale: Any = 1) -> Any:
    return normal(loc, scale, data.shape, data.dtype)


def multinomial(
    data: NDArray, shape: Any = None, get_prob: bool = False, dtype: Any = "int32"
) -> Any:
    only("multinomial", "get_prob", get_prob, False)
    extra = () if shape is None else tuple(listed(shape))
    rows = hz.reshape(data.tensor.detach(), (-1, data.shape[-1]))
    drawn = NDArray(hz.multinomial(rows, math.prod(extra), replacement=True))
    return drawn.reshape((*data.shape[:-1], *extra) or (1,)).astype(dtype)


def shuffle(data: NDArray, out: Any = None) -> Any:
    return deliver(data[NDArray(hz.randperm(data.shape[0]))], out)


__getattr__, __dir__ = publish(globals())
