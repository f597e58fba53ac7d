"""Pooling over any number of axes. A maximum or a sum can be taken axis by axis.

The layers of `nn` keep to PyTorch's rules, for one or two axes. Files follow other rules for the
last window, so here the caller says how far that may reach.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from hybridize._errors import UnsupportedError
from hybridize._formats.operators import windows
from hybridize._formats.operators.windows import Axis
from hybridize._ir import Dim, Size, sizes
from hybridize._ops import Tensor, creation, dispatch, movement, reductions
from hybridize._ops import elementwise as e
from hybridize._ops.movement import reshape_unchecked
from hybridize._ops.pooling import Pool2d
from hybridize.nn import functional as F


def pool(kind: str, x: Tensor, axes: Sequence[Axis]) -> Tensor:
    """The `max` or the `sum` of each window."""
    windows.require_fit(x, axes)
    if any(isinstance(axis.before, Size) for axis in axes):
        x = windows.padded(
            x, [a._replace(after=0) for a in axes], reductions.neutral(kind, x.dtype)
        )
        axes = [axis._replace(before=0) for axis in axes]
    if len(axes) == 1:
        return windows.without_height(pool(kind, movement.expand_dims(x, 2), [Axis(), *axes]))
    if len(axes) == 2:
        kernel, stride, dilation, before, after = zip(*axes, strict=True)
        return dispatch.apply(Pool2d(kind, kernel, stride, before + after, dilation), x)
    n, channels, depth, *rest = x.type.shape
    planes = pool(kind, reshape_unchecked(x, (n, channels * depth, *rest)), axes[1:])
    rest = list(planes.type.shape[2:])
    rows = reshape_unchecked(planes, (n, channels, depth, sizes.product(rest)))
    pooled = pool(kind, rows, [axes[0], Axis()])
    return reshape_unchecked(pooled, (*pooled.type.shape[:3], *rest))


def _extended(axes: Sequence[Axis], overhang: Sequence[Dim]) -> list[Axis]:
    pairs = zip(axes, overhang, strict=True)
    return [axis._replace(after=axis.after + extra) for axis, extra in pairs]


def pool_with_overhang(
    kind: str, x: Tensor, axes: Sequence[Axis], overhang: Sequence[Dim], count_padding: bool
) -> Tensor:
    """Pool by `max`, `sum` or `avg`, with windows that may reach past the padding at the end.

    An average never counts that overhang.
    """
    extended = _extended(axes, overhang)
    result = pool("max" if kind == "max" else "sum", x, extended)
    if kind == "max" and any(sizes.known_at_least(axis.after, axis.span) for axis in extended):
        return e.maximum(result, float(np.finfo(x.dtype).min))  # for a window wholly in the padding
    if kind != "avg":
        return result
    counted = list(x.type.shape[2:])
    if count_padding:
        counted = [n + axis.before + axis.after for n, axis in zip(counted, axes, strict=True)]
        extended = _extended([axis._replace(before=0, after=0) for axis in axes], overhang)
    if all(axis.before == 0 and sizes.known_at_least(0, axis.after) for axis in extended):
        return result / math.prod(axis.kernel for axis in axes)
    return result / pool("sum", creation.full((1, 1, *counted), 1, x.dtype), extended)


def ceil_overhang(axes: Sequence[Axis]) -> list[int]:
    """The overhang that rounds the number of windows up, wherever the last one starts."""
    return [axis.stride - 1 for axis in axes]


def pool_globally(kind: str, x: Tensor) -> Tensor:
    reduce = {"max": reductions.max, "sum": reductions.sum, "avg": reductions.mean}[kind]
    return reduce(x, tuple(range(2, x.ndim)), keepdims=True)


def pool_adaptively(kind: str, x: Tensor, size: Sequence[Any]) -> Tensor:
    if all(length == 1 for length in size):
        return pool_globally(kind, x)
    if x.ndim != 4:
        raise UnsupportedError("adaptive pooling to a size above 1 is supported only in 2-D.")
    return (F.adaptive_max_pool2d if kind == "max" else F.adaptive_avg_pool2d)(x, tuple(size))
