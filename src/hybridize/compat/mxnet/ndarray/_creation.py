"""Making arrays. As in MXNet, the dtype is float32 unless one is asked for."""

from __future__ import annotations

from typing import Any

import numpy as np

import hybridize as hz
from hybridize._marks import trusted
from hybridize.compat._common import listed, offer
from hybridize.compat.mxnet._array import NDArray, deliver, invoke, kind_of, unwrap
from hybridize.compat.mxnet._recording import gradient_mode
from hybridize.compat.mxnet.context import _placed


@trusted
def _converted(source: Any, dtype: Any) -> hz.Tensor:
    made = hz.tensor(source, dtype=np.dtype(dtype)).detach()
    return made if made.ndim else hz.reshape(made, (1,)).clone()


def array(source_array: Any, ctx: Any = None, dtype: Any = None) -> NDArray:
    if isinstance(source_array, NDArray):  # a recorded copy, as in MXNet
        made = NDArray(source_array.tensor).astype(source_array.dtype if dtype is None else dtype)
        return _placed(made, ctx)
    source = list(source_array) if isinstance(source_array, range) else source_array
    return _placed(NDArray(_converted(unwrap(source), "float32" if dtype is None else dtype)), ctx)


def full(
    shape: Any, val: Any, ctx: Any = None, dtype: Any = None, out: Any = None, name: Any = None
) -> Any:
    sizes = tuple(listed(shape))
    made = invoke("_full", shape=sizes, value=val, dtype="float32" if dtype is None else dtype)
    return deliver(_placed(made, ctx), out)


def zeros(shape: Any, ctx: Any = None, dtype: Any = None, out: Any = None, name: Any = None) -> Any:
    return full(shape, 0, ctx, dtype, out)


def ones(shape: Any, ctx: Any = None, dtype: Any = None, out: Any = None, name: Any = None) -> Any:
    return full(shape, 1, ctx, dtype, out)


def empty(shape: Any, ctx: Any = None, dtype: Any = None) -> Any:
    return full(shape, 0, ctx, dtype)


def arange(
    start: Any,
    stop: Any = None,
    step: Any = 1,
    repeat: int = 1,
    *,
    ctx: Any = None,
    dtype: Any = "float32",
    name: Any = None,
) -> Any:
    precision = hz.float64 if np.dtype(dtype) == np.float64 else None
    made = NDArray(hz.arange(start, stop, step, dtype=precision)).astype(dtype)
    return _placed(made if repeat == 1 else made.repeat(repeat), ctx)


def linspace(
    start: float,
    stop: float,
    num: int,
    endpoint: bool = True,
    ctx: Any = None,
    dtype: Any = "float32",
) -> NDArray:
    return array(hz.linspace(start, stop, num, dtype=hz.float64, endpoint=endpoint), ctx, dtype)


def eye(N: int, M: int = 0, k: int = 0, ctx: Any = None, dtype: Any = None) -> NDArray:
    return array(hz.eye(N, M or N, k=k), ctx, dtype)


def concatenate(arrays: Any, axis: int = 0) -> NDArray:
    with gradient_mode():
        return kind_of(arrays[:1])(hz.concat(unwrap(arrays), axis=axis))


def moveaxis(tensor: NDArray, source: Any, destination: Any) -> Any:
    return type(tensor)(hz.moveaxis(tensor.tensor, source, destination)).copy()


def waitall() -> None:
    """Results are ready as soon as a call returns."""


offer(globals())
