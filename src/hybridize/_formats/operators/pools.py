"""The rules that model files have for pooling, where the caller says how far windows may reach."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from hybridize._errors import UnsupportedError
from hybridize._ir import Dim, sizes
from hybridize._ops import Tensor, reductions
from hybridize._ops import elementwise as e
from hybridize.nn import functional as F
from hybridize.nn._functional import windows
from hybridize.nn._functional.pooling import average, pool
from hybridize.nn._functional.windows import Axis


def pool_with_overhang(
    kind: str, x: Tensor, axes: Sequence[Axis], overhang: Sequence[Dim], count_padding: bool
) -> Tensor:
    """Pool by `max`, `sum` or `avg`, with windows that may reach past the padding at the end.

    An average never counts that overhang.
    """
    if kind == "avg":
        return average(x, axes, overhang, count_padding)
    extended = windows.extended(axes, overhang)
    result = pool(kind, x, extended)
    if kind == "max" and any(sizes.known_at_least(axis.after, axis.span) for axis in extended):
        return e.maximum(result, float(np.finfo(x.dtype).min))  # for a window wholly in the padding
    return result


def ceil_overhang(axes: Sequence[Axis]) -> list[int]:
    """The overhang that rounds the number of windows up, wherever the last one starts."""
    return [axis.stride - 1 for axis in axes]


def pool_globally(kind: str, x: Tensor) -> Tensor:
    reduce = {"max": reductions.max, "sum": reductions.sum, "avg": reductions.mean}[kind]
    return reduce(x, tuple(range(2, x.ndim)), keepdims=True)


def pool_adaptively(kind: str, x: Tensor, size: Sequence[int]) -> Tensor:
    if all(length == 1 for length in size):
        return pool_globally(kind, x)
    if x.ndim != 4:
        raise UnsupportedError("adaptive pooling to a size above 1 is supported only in 2-D.")
    return (F.adaptive_max_pool2d if kind == "max" else F.adaptive_avg_pool2d)(x, tuple(size))
