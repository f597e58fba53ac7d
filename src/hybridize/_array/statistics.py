"""Reductions, running totals, and functions that normalise along an axis."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from hybridize._array import habits
from hybridize._array.calling import DiffersWithDim, ambiguous, on_tensor, or_with_dim
from hybridize._array.elementwise import floating, isfinite
from hybridize._array.gathering import along_axis
from hybridize._array.shaping import flat, squeeze
from hybridize._errors import ArgumentError
from hybridize._ir import dtypes, sizes
from hybridize._ops import (
    activations,
    checks,
    creation,
    dispatch,
    elementwise,
    movement,
    reductions,
)
from hybridize._ops.tensor import Tensor

__all__ = [
    "all", "amax", "amin", "any", "argmax", "argmin", "cdist", "count_nonzero", "cumprod", "cumsum",
    "cumulative_prod", "cumulative_sum", "diff", "log_softmax", "logsumexp", "max", "mean", "min",
    "nanmean", "nansum", "norm", "prod", "softmax", "std", "sum", "var",
]  # fmt: skip


class Selected(NamedTuple):
    """Elements chosen along an axis, and where they were."""

    values: Tensor
    indices: Tensor


def _with_indices(find: Callable[..., Tensor]) -> Callable[..., Selected]:
    def function(x: Tensor, /, axis: int, keepdims: bool = False) -> Selected:
        axis = checks.normal_axis(axis, x.ndim)
        indices = find(x, axis, keepdims=True)
        pair = (along_axis(x, indices, axis), indices)
        return Selected._make(t if keepdims else squeeze(t, axis).clone() for t in pair)

    return function


def _extreme(
    reduce: Callable[..., Tensor], find: Callable[..., Tensor], pairwise: Callable[..., Tensor]
) -> DiffersWithDim[Tensor, Selected]:
    def function(x: Tensor, /, axis: Any = None, *, keepdims: bool = False) -> Tensor:
        if isinstance(axis, Tensor):
            return pairwise(x, axis)
        return reduce(x, axis, keepdims=keepdims)

    function.__name__ = function.__qualname__ = reduce.__name__
    function.__doc__ = "Along axes or, as in PyTorch, element by element with a second tensor."
    return or_with_dim(_with_indices(find), habits.extreme)(function)


sum = ambiguous(habits.total)(reductions.sum)
prod = ambiguous(habits.total)(reductions.prod)
mean = on_tensor(reductions.mean)
any = on_tensor(reductions.any)
all = on_tensor(reductions.all)
argmax = on_tensor(reductions.argmax)
argmin = on_tensor(reductions.argmin)
amax = on_tensor(reductions.max)
amin = on_tensor(reductions.min)
max = _extreme(reductions.max, reductions.argmax, elementwise.maximum)
min = _extreme(reductions.min, reductions.argmin, elementwise.minimum)


@on_tensor
def count_nonzero(x: Tensor, /, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    return reductions.sum(elementwise.astype(x, dtypes.bool_), axis, keepdims=keepdims)


@ambiguous(habits.total)
def nansum(x: Tensor, /, axis: Any = None, keepdims: bool = False, *, dtype: Any = None) -> Tensor:
    """The sum of the elements that are not NaN."""
    numbers = elementwise.where(x != x, False, x)
    return reductions.sum(numbers, axis, dtype=dtype, keepdims=keepdims)


@on_tensor
def nanmean(x: Tensor, /, axis: Any = None, keepdims: bool = False, *, dtype: Any = None) -> Tensor:
    """The mean of the elements that are not NaN."""
    x = floating(creation.as_tensor(x, dtype))
    return nansum(x, axis, keepdims) / reductions.sum(x == x, axis, keepdims=keepdims)


def _variance(x: Tensor, axis: Any, correction: Any, keepdims: bool) -> Tensor:
    x = floating(x)
    count = sizes.product(x.type.shape[a] for a in checks.normal_axes(axis, x.ndim))
    centred = x - reductions.mean(x, axis, keepdims=True)
    freedom = elementwise.maximum(creation.number(count, x.dtype) - correction, 0)
    return reductions.sum(centred * centred, axis, keepdims=keepdims) / freedom


def _root(squares: Tensor) -> Tensor:
    """A square root whose gradient at zero is zero, not NaN."""
    zero = squares == 0
    return elementwise.where(zero, 0, elementwise.sqrt(elementwise.where(zero, 1, squares)))


def _spread(name: str, default: float) -> Callable[..., Tensor]:
    def function(
        x: Tensor,
        /,
        axis: Any = None,
        *,
        correction: Any = default,
        keepdims: bool = False,
        unbiased: bool | None = None,
        ddof: Any = None,
    ) -> Tensor:
        correction = int(unbiased) if unbiased is not None else correction if ddof is None else ddof
        variance = _variance(x, axis, correction, keepdims)
        return variance if name == "var" else _root(variance)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = "Divides by `n - correction`. With `dim=`, the default is 1, as in PyTorch."
    return function


var = or_with_dim(_spread("var", 1.0), habits.spread)(_spread("var", 0.0))
std = or_with_dim(_spread("std", 1.0), habits.spread)(_spread("std", 0.0))


def _running(kind: str, x: Tensor, axis: int | None, dtype: Any, include_initial: bool) -> Tensor:
    if axis is None and x.ndim > 1:
        raise ArgumentError(f"A running {kind} over shape {x.type.shape} needs an axis.")
    x = movement.with_rank(reductions.widened(x, dtype), 1)
    axis = checks.normal_axis(axis or 0, x.ndim)
    totals = dispatch.apply(reductions.Cumulative(kind, axis), x)
    if not include_initial:
        return totals
    before = [int(place == axis) for place in range(x.ndim)]
    return movement.pad(totals, before, [0] * x.ndim, reductions.neutral(kind, x.dtype))


@on_tensor
def cumulative_sum(
    x: Tensor, /, axis: int | None = None, *, dtype: Any = None, include_initial: bool = False
) -> Tensor:
    return _running("sum", x, axis, dtype, include_initial)


@on_tensor
def cumulative_prod(
    x: Tensor, /, axis: int | None = None, *, dtype: Any = None, include_initial: bool = False
) -> Tensor:
    return _running("prod", x, axis, dtype, include_initial)


@ambiguous(habits.total)
def cumsum(x: Tensor, /, axis: int | None = None, *, dtype: Any = None) -> Tensor:
    """The running sum. Without an axis, `x` is flattened first."""
    return _running("sum", flat(x) if axis is None else x, axis, dtype, False)


@ambiguous(habits.total)
def cumprod(x: Tensor, /, axis: int | None = None, *, dtype: Any = None) -> Tensor:
    """The running product. Without an axis, `x` is flattened first."""
    return _running("prod", flat(x) if axis is None else x, axis, dtype, False)


@on_tensor
def diff(
    x: Tensor, /, n: int = 1, axis: int = -1, *, prepend: Any = None, append: Any = None
) -> Tensor:
    """The differences between neighbours along an axis, taken `n` times."""
    axis = checks.normal_axis(axis, x.ndim)
    if n < 0:
        raise ArgumentError(f"Differences cannot be taken {n} times. Give a count from 0.")
    edge = [1 if place == axis else size for place, size in enumerate(x.type.shape)]
    parts = elementwise.promoted([part for part in (prepend, x, append) if part is not None])
    x = movement.concat([p if p.ndim else movement.broadcast_to(p, edge) for p in parts], axis)
    leading = (slice(None),) * axis
    for _ in range(n):
        later, earlier = x[(*leading, slice(1, None))], x[(*leading, slice(None, -1))]
        length = later.type.shape[axis]  # equal, though the expressions may not show it
        earlier = movement.narrow(earlier, axis, 0, length)
        x = later != earlier if x.dtype.kind == "b" else later - earlier
    return x


@on_tensor
def logsumexp(x: Tensor, /, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """`log(sum(exp(x)))`, without overflow."""
    x = floating(x)
    axes = tuple(sorted(checks.normal_axes(axis, x.ndim)))
    top = dispatch.apply(reductions.Reduce("max", axes), x.detach())
    top = elementwise.where(isfinite(top), top, 0)
    total = elementwise.log(reductions.sum(elementwise.exp(x - top), axes, keepdims=keepdims))
    return total + movement.reshape_unchecked(top, total.type.shape)


@on_tensor
def softmax(x: Tensor, /, axis: int = -1) -> Tensor:
    return dispatch.apply(activations.Softmax(checks.normal_axis(axis, x.ndim)), floating(x))


@on_tensor
def log_softmax(x: Tensor, /, axis: int = -1) -> Tensor:
    return dispatch.apply(activations.LogSoftmax(checks.normal_axis(axis, x.ndim)), floating(x))


@on_tensor
def vector_norm(x: Tensor, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Tensor:
    """The norm of the elements along some axes, by default all."""
    x = floating(x)
    axes = tuple(sorted(checks.normal_axes(axis, x.ndim)))
    if isinstance(ord, str):
        raise ArgumentError(f"The order of a vector norm is a number, not {ord!r}.")
    if ord == 2:
        return _root(reductions.sum(x * x, axes, keepdims=keepdims))
    if ord in (float("inf"), -float("inf")):
        return (reductions.max if ord > 0 else reductions.min)(abs(x), axes, keepdims=keepdims)
    if ord in (0, 1):
        terms = abs(x) if ord else elementwise.astype(x != 0, x.dtype)
        return reductions.sum(terms, axes, keepdims=keepdims)
    total = reductions.sum(abs(x) ** ord, axes, keepdims=keepdims)
    if ord < 0:
        return total ** (1 / ord)
    return elementwise.where(total == 0, 0, elementwise.where(total == 0, 1, total) ** (1 / ord))


@on_tensor
def norm(x: Tensor, /, p: Any = 2, axis: Any = None, keepdims: bool = False) -> Tensor:
    """`linalg.vector_norm`, with PyTorch's order of arguments."""
    return vector_norm(x, axis=axis, keepdims=keepdims, ord=2 if p in ("fro", None) else p)


@on_tensor
def cdist(x1: Tensor, x2: Any, /, p: Any = 2.0) -> Tensor:
    """The distance from each row of `x1` to each row of `x2`: `(..., n, d), (..., m, d)`."""
    a, b = elementwise.promoted((x1, x2), floats=True)
    for rows in (a, b):
        checks.require_matrices("cdist", rows)
    message = "cdist needs rows of one length, but the shapes are {} and {}."
    checks.require_equal(a.type.shape[-1], b.type.shape[-1], message, a.type.shape, b.type.shape)
    return vector_norm(movement.expand_dims(a, -2) - movement.expand_dims(b, -3), axis=-1, ord=p)
