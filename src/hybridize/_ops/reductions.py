"""Reductions, running totals and sorting."""

from __future__ import annotations

import builtins
from dataclasses import dataclass
from typing import Any

import numpy as np

from hybridize._errors import AxisError, DTypeError
from hybridize._ir import Dim, TensorType, dtypes, sizes
from hybridize._ops import checks, creation, dispatch, elementwise, movement
from hybridize._ops.op import Array, Composite, Op
from hybridize._ops.tensor import Tensor

# Each kind of reduction, with the elementwise row that it folds with.
COMBINERS = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}


def neutral(kind: str, dtype: dtypes.DType) -> Any:
    """The result of a reduction over no elements."""
    return {"sum": 0, "prod": 1}.get(kind, dtypes.extreme(dtype, highest=kind == "min"))


def _kept(x: TensorType, axes: tuple[int, ...]) -> TensorType:
    if builtins.any(not 0 <= axis < x.rank for axis in axes):
        raise AxisError(f"The axes {axes} are out of range for shape {x.shape}.")
    return x.with_shape(1 if axis in axes else size for axis, size in enumerate(x.shape))


@dataclass(frozen=True)
class Reduce(Op):
    """Folds the `axes`, which stay with size 1."""

    kind: str
    axes: tuple[int, ...]

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.kind

    def infer(self, x: TensorType) -> TensorType:
        if self.kind not in COMBINERS or (x.dtype.kind == "b" and self.kind in ("sum", "prod")):
            raise DTypeError(f"{self.kind} is not defined for {x}.")
        return _kept(x, self.axes)

    def evaluate(self, x: Array) -> Any:
        fold, initial = getattr(np, COMBINERS[self.kind]).reduce, neutral(self.kind, x.dtype)
        # NumPy adds pairwise only along the fastest axis; elsewhere a long float32 sum would drift.
        long = self.kind == "sum" and x.dtype == np.float32 and x.size > 1 << 14
        wide = fold(x, self.axes, np.float64 if long else x.dtype, keepdims=True, initial=initial)
        return wide.astype(x.dtype, copy=False)

    def wants_kernel(self, x: Array) -> bool:
        return x.size > 1 << 17 and x.dtype == np.float32

    def gradient(self, position: int, grad: Tensor, result: Tensor, x: Tensor) -> Tensor:
        if self.kind == "sum":
            return movement.broadcast_to(grad, x.type.shape)
        if self.kind == "prod":
            return grad * self._product_of_the_others(x)
        chosen = elementwise.astype((x == result) | (x != x), x.dtype)
        return chosen * (grad / sum(chosen, axis=self.axes, keepdims=True))

    def _product_of_the_others(self, x: Tensor) -> Tensor:
        zero = x == 0
        safe = elementwise.where(zero, 1, x)
        zeros = sum(zero, axis=self.axes, keepdims=True) - elementwise.astype(zero, dtypes.int64)
        # With one other zero the value is 0, but its derivative by that zero is not.
        lone = sum(elementwise.where(zero, x, 0), axis=self.axes, keepdims=True)
        lone = lone - elementwise.where(zero, x, 0)
        factor = elementwise.where(zeros == 0, 1, elementwise.where(zeros == 1, lone, 0))
        return dispatch.apply(self, safe) / safe * factor


def without_axes(x: Tensor, axes: tuple[int, ...], keepdims: bool) -> Tensor:
    if keepdims:
        return x
    return movement.reshape_unchecked(x, [s for a, s in enumerate(x.type.shape) if a not in axes])


def _reduce(kind: str, x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    axes = tuple(sorted(checks.normal_axes(axis, x.ndim)))
    return without_axes(dispatch.apply(Reduce(kind, axes), x), axes, keepdims)


def widened(x: Any, dtype: Any) -> Tensor:
    """`x` in the dtype that its sum has."""
    x = creation.as_tensor(x, dtype)
    if x.dtype.kind == "f" or (dtype is not None and x.dtype.kind != "b"):
        return x
    return elementwise.astype(x, dtypes.uint64 if x.dtype.kind == "u" else dtypes.int64)


def nonempty(name: str, x: Any, axis: Any) -> Tensor:
    tensor = creation.as_tensor(x)
    message = f"{name} of no elements is undefined, and the shape is {{}}. Test the size first."
    for index in checks.normal_axes(axis, tensor.ndim):
        checks.require_at_least(tensor.type.shape[index], 1, message, tensor.type.shape)
    return tensor


def sum(x: Any, /, axis: Any = None, *, dtype: Any = None, keepdims: bool = False) -> Tensor:
    return _reduce("sum", widened(x, dtype), axis, keepdims)


def prod(x: Any, /, axis: Any = None, *, dtype: Any = None, keepdims: bool = False) -> Tensor:
    return _reduce("prod", widened(x, dtype), axis, keepdims)


def max(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    return _reduce("max", nonempty("max", x, axis), axis, keepdims)


def min(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    return _reduce("min", nonempty("min", x, axis), axis, keepdims)


def any(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    return _reduce("max", creation.as_tensor(x, dtypes.bool_), axis, keepdims)


def all(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    return _reduce("min", creation.as_tensor(x, dtypes.bool_), axis, keepdims)


def mean(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    (tensor,) = elementwise.promoted([x], floats=True)
    count = sizes.product(tensor.type.shape[a] for a in checks.normal_axes(axis, tensor.ndim))
    return elementwise.divide(_reduce("sum", tensor, axis, keepdims), count)


@dataclass(frozen=True)
class ArgReduce(Composite):
    """The index of the first greatest (`max`) or least (`min`) element, or of the first NaN."""

    kind: str
    axis: int

    @property
    def name(self) -> str:  # type: ignore[override]
        return "arg" + self.kind

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(dtypes.int64, _kept(x, (self.axis,)).shape)

    def evaluate(self, x: Array) -> Any:
        return getattr(np, self.name)(x, self.axis, keepdims=True).astype(np.int64)

    def decompose(self, x: Tensor) -> Tensor:
        x, length = x.detach(), x.type.shape[self.axis]
        hit = (x == dispatch.apply(Reduce(self.kind, (self.axis,)), x)) | (x != x)
        places = elementwise.where(hit, creation.iota(length, self.axis, x.ndim), length)
        return dispatch.apply(Reduce("min", (self.axis,)), places)


def _arg_reduce(kind: str, x: Any, axis: int | None, keepdims: bool) -> Tensor:
    tensor = nonempty("arg" + kind, x, axis)
    if axis is None:
        flat = movement.reshape_unchecked(tensor, (tensor.type.size,))
        found = dispatch.apply(ArgReduce(kind, 0), flat)
        return movement.reshape_unchecked(found, (1,) * tensor.ndim if keepdims else ())
    axis = checks.normal_axis(axis, tensor.ndim)
    return without_axes(dispatch.apply(ArgReduce(kind, axis), tensor), (axis,), keepdims)


def argmax(x: Any, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    return _arg_reduce("max", x, axis, keepdims)


def argmin(x: Any, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    return _arg_reduce("min", x, axis, keepdims)


@dataclass(frozen=True)
class Cumulative(Op):
    """The running `sum` or `prod` along an axis."""

    name = "cumulative"
    kind: str
    axis: int

    def infer(self, x: TensorType) -> TensorType:
        Reduce(self.kind, (self.axis,)).infer(x)
        return x

    def evaluate(self, x: Array) -> Any:
        return getattr(np, COMBINERS[self.kind]).accumulate(x, self.axis, x.dtype)

    def _sum_from_the_end(self, x: Tensor) -> Tensor:
        total = dispatch.apply(Cumulative("sum", self.axis), movement.flip(x, [self.axis]))
        return movement.flip(total, [self.axis])

    def gradient(self, position: int, grad: Tensor, result: Tensor, x: Tensor) -> Tensor:
        if self.kind == "sum":
            return self._sum_from_the_end(grad)
        # A zero cannot be divided out, so it is left out of the product. The second zero's gradient
        # is 0, but not its derivative by the first.
        zero = x == 0
        count = dispatch.apply(Cumulative("sum", self.axis), widened(zero, None))
        total = self._sum_from_the_end(grad * result) / elementwise.where(zero, 1, x)
        total = elementwise.where(zero, 0, total)
        for here in (zero & (count == 1), zero & (count == 2)):
            without = dispatch.apply(self, elementwise.where(here, 1, x))
            total = elementwise.where(here, self._sum_from_the_end(grad * without), total)
        return total


_SORT_WORTH_A_KERNEL = 1 << 15


@dataclass(frozen=True)
class ArgSort(Op):
    """The indices that sort the last axis, stably. NaN counts as the greatest value."""

    name = "argsort"
    descending: bool = False

    def infer(self, x: TensorType) -> TensorType:
        _kept(x, (x.rank - 1,))
        return TensorType(dtypes.int64, x.shape)

    def evaluate(self, x: Array) -> Array:
        if not self.descending:
            return np.argsort(x, kind="stable").astype(np.int64)
        backwards = np.argsort(x[..., ::-1], kind="stable")[..., ::-1]
        return (x.shape[-1] - 1 - backwards).astype(np.int64)

    def wants_kernel(self, x: Array) -> bool:
        return x.size > _SORT_WORTH_A_KERNEL


@dataclass(frozen=True)
class SortedPrefix(Op):
    """The first `count` indices of `ArgSort`, which need no sort. No captured graph holds it."""

    name = "sorted_prefix"
    descending: bool
    count: Dim

    def infer(self, x: TensorType) -> TensorType:
        message = "Cannot take {} of {} elements."
        for room in (self.count, x.shape[-1] - self.count):
            checks.require_at_least(room, 0, message, self.count, x.shape[-1])
        return TensorType(dtypes.int64, (*x.shape[:-1], self.count))

    def evaluate(self, x: Array) -> Array:
        return ArgSort(self.descending).evaluate(x)[..., : self.count]

    def wants_kernel(self, x: Array) -> bool:
        return x.size > _SORT_WORTH_A_KERNEL
