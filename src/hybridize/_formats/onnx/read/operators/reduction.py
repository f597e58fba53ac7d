"""Reductions, running totals and softmax."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from hybridize._formats.onnx.read import known
from hybridize._formats.onnx.read.operators.shapes import flatten
from hybridize._formats.onnx.read.registry import Site, converts
from hybridize._ir import dtypes, sizes
from hybridize._ops import Tensor, checks, creation, dispatch, movement, reductions
from hybridize._ops import elementwise as e
from hybridize._ops.activations import LogSoftmax
from hybridize.nn import functional as F
from hybridize.nn._functional import arrays

Axes = tuple[int, ...]


def _fold(kind: str, x: Tensor, axes: Axes) -> Tensor:
    return dispatch.apply(reductions.Reduce(kind, axes), x) if axes else x


def _floating(x: Tensor) -> Tensor:
    return x if x.dtype.kind == "f" else e.astype(x, dtypes.float64)


def _log_sum_exp(x: Tensor, axes: Axes) -> Tensor:
    x = _floating(x)
    top = _fold("max", x.detach(), axes)
    top = e.where(abs(top) == math.inf, 0, top)
    return e.log(_fold("sum", e.exp(x - top), axes)) + top


def mean(x: Tensor, axes: Axes) -> Tensor:
    return e.divide(_fold("sum", _floating(x), axes), sizes.product(x.type.shape[a] for a in axes))


_REDUCTIONS: dict[str, tuple[str, Callable[[Tensor, Axes], Tensor]]] = {
    "ReduceSum": ("sum", functools.partial(_fold, "sum")),
    "ReduceProd": ("prod", functools.partial(_fold, "prod")),
    "ReduceMax": ("max", functools.partial(_fold, "max")),
    "ReduceMin": ("min", functools.partial(_fold, "min")),
    "ReduceMean": ("mean", mean),
    "ReduceL1": ("vector_norm", lambda x, axes: _fold("sum", abs(x), axes)),
    "ReduceL2": ("vector_norm", lambda x, axes: e.sqrt(_fold("sum", _floating(x) ** 2, axes))),
    "ReduceSumSquare": ("sum", lambda x, axes: _fold("sum", x * x, axes)),
    "ReduceLogSum": ("sum", lambda x, axes: e.log(_fold("sum", _floating(x), axes))),
    "ReduceLogSumExp": ("logsumexp", _log_sum_exp),
}


def _reduce(
    function: Callable[[Tensor, Axes], Tensor],
    x: Tensor,
    given: Tensor | None = None,
    *,
    axes: Sequence[int] = (),
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Tensor:
    listed = known.numbers(axes if given is None else given, "axes")
    listed = listed if listed or noop_with_empty_axes else list(range(x.ndim))
    chosen = tuple(sorted({checks.normal_axis(axis, x.ndim) for axis in listed}))
    return arrays.squeeze(e.astype(function(x, chosen), x.dtype), () if keepdims else chosen)


def _arg_reduce(
    function: Callable[..., Tensor],
    x: Tensor,
    *,
    axis: int = 0,
    keepdims: int = 1,
    select_last_index: int = 0,
) -> Tensor:
    axis = checks.normal_axis(axis, x.ndim)
    if not select_last_index:
        return function(x, axis, keepdims=bool(keepdims))
    from_the_end = function(movement.flip(x, [axis]), axis, keepdims=bool(keepdims))
    return creation.size_value(x.type.shape[axis] - 1) - from_the_end


def _cumulative(
    kind: str, x: Tensor, given: Tensor, *, exclusive: int = 0, reverse: int = 0
) -> Tensor:
    return arrays.cumulative(kind, x, known.number(given, "axis"), bool(exclusive), bool(reverse))


def _hardmax(x: Tensor, axis: int) -> Tensor:
    places = creation.iota(x.type.shape[axis], axis, x.ndim)
    return e.astype(places == dispatch.apply(reductions.ArgReduce("max", axis), x), x.dtype)


def log_softmax(x: Tensor, axis: int) -> Tensor:
    """ONNX demands relative accuracy even where the result is nearly zero."""
    logs = dispatch.apply(LogSoftmax(axis), x)
    dominant = logs > -0.01
    others = _fold("sum", e.where(dominant, 0, e.exp(logs)), (axis,))
    return e.where(dominant, e.log1p(-e.minimum(others, 0.5)), logs)


def _along_axis(
    function: Callable[[Tensor, int], Tensor], x: Tensor, *, axis: int | None = None, site: Site
) -> Tensor:
    """Before opset 13, these operators treat all the axes from `axis` on as one."""
    default = -1 if site.version >= 13 else 1
    axis = checks.normal_axis(default if axis is None else axis, x.ndim)
    if site.version >= 13 or axis == x.ndim - 1:
        return function(x, axis)
    return movement.reshape_unchecked(function(flatten(x, axis=axis), 1), x.type.shape)


for _op_type, (_name, _function) in _REDUCTIONS.items():
    converts(_op_type, name=_name)(functools.partial(_reduce, _function))
converts("ArgMax", name="argmax")(functools.partial(_arg_reduce, reductions.argmax))
converts("ArgMin", name="argmin")(functools.partial(_arg_reduce, reductions.argmin))
converts("CumSum", name="cumulative_sum")(functools.partial(_cumulative, "sum"))
converts("CumProd", name="cumulative_prod")(functools.partial(_cumulative, "prod"))
converts("Hardmax")(functools.partial(_along_axis, _hardmax))
converts("Softmax")(functools.partial(_along_axis, F.softmax))
converts("LogSoftmax")(functools.partial(_along_axis, log_softmax))
