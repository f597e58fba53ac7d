"""Splitting batches and clipping gradients."""

from __future__ import annotations

import math
from typing import Any

from hybridize._errors import ShapeError
from hybridize.compat._common import publish
from hybridize.compat.mxnet import ndarray as nd
from hybridize.compat.mxnet._array import NDArray
from hybridize.compat.mxnet.context import _require_cpu
from hybridize.compat.mxnet.numpy._array import handed_out


def split_data(
    data: NDArray, num_slice: int, batch_axis: int = 0, even_split: bool = True
) -> list[NDArray]:
    size, spare = divmod(data.shape[batch_axis], num_slice)
    if even_split and spare:
        raise ShapeError(
            f"{data.shape} cannot be split evenly in {num_slice}. Pass even_split=False."
        )
    ends = [index * size + min(index, spare) for index in range(num_slice + 1)]
    return [data.slice_axis(batch_axis, *ends[index : index + 2]) for index in range(num_slice)]


def split_and_load(
    data: Any, ctx_list: Any, batch_axis: int = 0, even_split: bool = True
) -> list[NDArray]:
    _require_cpu(ctx_list)
    data = data if isinstance(data, NDArray) else handed_out(nd.array(data))
    return split_data(data, len(ctx_list), batch_axis, even_split)


def clip_global_norm(arrays: list[NDArray], max_norm: float, check_isfinite: bool = True) -> Any:
    """Scale the arrays in place to a joint norm of at most `max_norm`. Returns the old norm."""
    norm = math.hypot(*(float(nd.norm(array)) for array in arrays))
    if norm > max_norm:
        for array in arrays:
            array *= max_norm / (norm + 1e-8)
    return norm if check_isfinite else nd.array([norm])


__getattr__, __dir__ = publish(globals())
