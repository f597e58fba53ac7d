"""Making and joining arrays. The dtype is float32, unless the source is an array of another."""

from __future__ import annotations

from typing import Any

import numpy as np

import hybridize as hz
from hybridize._marks import trusted
from hybridize._trees import leaves
from hybridize.compat._common import offer
from hybridize.compat.mxnet._array import NDArray, deliver, unwrap
from hybridize.compat.mxnet._recording import gradient_mode
from hybridize.compat.mxnet.context import _placed
from hybridize.compat.mxnet.numpy._array import ndarray, sizes_of


def _dtype(dtype: Any) -> Any:
    return np.dtype("float32" if dtype is None else dtype)


@trusted
def _converted(source: Any, dtype: Any) -> hz.Tensor:
    if dtype is None and isinstance(source, np.ndarray):
        dtype = source.dtype
    if isinstance(source, (list, tuple)) and any(True for _ in leaves(source, hz.Tensor)):
        return hz.stack([_converted(item, dtype) for item in source])
    if isinstance(source, range) or hasattr(source, "to_numpy"):
        source = np.asarray(source)
    return hz.tensor(source, dtype=_dtype(dtype)).detach()


def array(object: Any, dtype: Any = None, ctx: Any = None) -> Any:
    if isinstance(object, NDArray):
        return _placed(ndarray(object.tensor).astype(object.dtype if dtype is None else dtype), ctx)
    return _placed(ndarray(_converted(unwrap(object), dtype)), ctx)


def full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C", ctx: Any = None) -> Any:
    if isinstance(fill_value, NDArray):
        value = array(fill_value, dtype)
        return zeros(shape, value.dtype, ctx=ctx or value.ctx) + _placed(value, ctx)
    dtype = bool if dtype is None and isinstance(fill_value, bool) else dtype
    return _placed(ndarray(hz.full(sizes_of(shape), fill_value, dtype=_dtype(dtype))), ctx)


def zeros(shape: Any, dtype: Any = None, order: str = "C", ctx: Any = None) -> Any:
    return full(shape, 0, dtype, order, ctx)


def ones(shape: Any, dtype: Any = None, order: str = "C", ctx: Any = None) -> Any:
    return full(shape, 1, dtype, order, ctx)


def empty(shape: Any, dtype: Any = None, order: str = "C", ctx: Any = None) -> Any:
    return full(shape, 0, dtype, order, ctx)


def _number(value: Any) -> Any:
    return value.tensor.item() if isinstance(value, NDArray) else value


def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None, ctx: Any = None) -> Any:
    precision = hz.float64 if _dtype(dtype) == np.float64 else None
    made = hz.arange(_number(start), _number(stop), _number(step), dtype=precision)
    return _placed(ndarray(made).astype(_dtype(dtype)), ctx)


def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    *,
    dtype: Any = None,
    ctx: Any = None,
) -> Any:
    made = hz.linspace(start, stop, num, dtype=hz.float64, endpoint=endpoint)
    return _placed(ndarray(made).astype(_dtype(dtype)), ctx)


def eye(N: int, M: Any = None, k: int = 0, dtype: Any = None, ctx: Any = None) -> Any:
    return _placed(ndarray(hz.eye(N, M, k=k, dtype=_dtype(dtype))), ctx)


def identity(n: int, dtype: Any = None, ctx: Any = None) -> Any:
    return eye(n, dtype=dtype, ctx=ctx)


def genfromtxt(*args: Any, ctx: Any = None, **kwargs: Any) -> Any:
    return array(np.genfromtxt(*args, **kwargs), ctx=ctx)


# Capture interprets these two, so that the number of arrays may depend on the data.


def concatenate(seq: Any, axis: Any = 0, out: Any = None) -> Any:
    with gradient_mode():
        return deliver(ndarray(hz.concat([x.tensor for x in seq], axis=axis).clone()), out)


def stack(arrays: Any, axis: int = 0, out: Any = None) -> Any:
    with gradient_mode():
        return deliver(ndarray(hz.stack([x.tensor for x in arrays], axis=axis).clone()), out)


def shape(a: ndarray) -> Any:
    return a.shape


offer(globals())
