"""Reading and writing at positions that are data."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from hybridize._errors import AxisError, DTypeError, IndexingError
from hybridize._ir import Dim, Symbol, TensorType, dtypes
from hybridize._ops import checks, creation, dispatch, elementwise, movement, reductions
from hybridize._ops.mode import mode
from hybridize._ops.op import Array, Op
from hybridize._ops.tensor import Tensor, array_of, wrap

OUT_OF_RANGE = "Index {} is out of range for an axis of size {}."


def _taken(x: TensorType, indices: TensorType, axis: int) -> TensorType:
    if indices.dtype != dtypes.int64:
        raise DTypeError(f"Indices must be int64, not {indices.dtype}.")
    if not 0 <= axis < x.rank:
        raise AxisError(f"Axis {axis} is out of range for shape {x.shape}.")
    return x.with_shape(x.shape[:axis] + indices.shape + x.shape[axis + 1 :])


@dataclass(frozen=True)
class Take(Op):
    """Replaces an axis by the axes of the indices, which `valid_indices` has checked.

    Should an index be out of range all the same, native code reads zero.
    """

    name = "take"
    axis: int

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        return _taken(x, indices, self.axis)

    def evaluate(self, x: Array, indices: Array) -> Any:
        return x[(slice(None),) * self.axis + (indices if indices.ndim else int(indices), ...)]

    def gradient(self, position: int, grad: Tensor, result: Tensor, *operands: Tensor) -> Tensor:
        x, indices = operands
        return dispatch.apply(Scatter(self.axis, True), creation.zeros(x.type), indices, grad)


@dataclass(frozen=True)
class Scatter(Op):
    """Writes, or adds, updates where `Take` would read. Of equal indices the last one wins."""

    name = "scatter"
    axis: int
    accumulate: bool

    def infer(self, x: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
        needed = _taken(x, indices, self.axis).shape
        if updates.dtype != x.dtype or (self.accumulate and x.dtype.kind == "b"):
            raise DTypeError(f"{updates} cannot be scattered into {x}. Convert with astype.")
        message = "Updates of shape {} were given for positions of shape {}."
        checks.require_same_shape(updates.shape, needed, message, updates.shape, needed)
        return x

    def evaluate(self, x: Array, indices: Array, updates: Array) -> Array:
        x = x.copy()
        key: Any = (slice(None),) * self.axis + (indices,)
        if self.accumulate:
            np.add.at(x, key, updates)
        else:
            x[key] = updates
        return x

    def gradient(self, position: int, grad: Tensor, result: Tensor, *operands: Tensor) -> Tensor:
        x, indices, updates = operands
        if position == 0:
            zeros = creation.zeros(updates.type)
            return grad if self.accumulate else dispatch.apply(self, grad, indices, zeros)
        taken = dispatch.apply(Take(self.axis), grad, indices)
        if self.accumulate or not indices.ndim:
            return taken
        won = self._winners(indices, x.type.shape[self.axis])
        trailing = (1,) * (x.ndim - self.axis - 1)
        return elementwise.where(
            movement.reshape_unchecked(won, won.type.shape + trailing), taken, 0
        )

    @staticmethod
    def _winners(indices: Tensor, size: Dim) -> Tensor:
        """Which updates are not overwritten by a later one."""
        order = movement.reshape_unchecked(creation.iota(indices.type.size), indices.type.shape)
        blank = creation.full((size,), 0, dtypes.int64)
        last = dispatch.apply(Scatter(0, False), blank, indices, order)
        return dispatch.apply(Take(0), last, indices) == order


@dataclass(frozen=True)
class FlatNonzero(Op):
    """The positions at which a boolean vector is true. Their number depends on the data."""

    name = "flat_nonzero"

    def infer(self, mask: TensorType) -> TensorType:
        if mask.dtype != dtypes.bool_ or mask.rank != 1:
            raise DTypeError(f"flat_nonzero needs a boolean vector, not {mask}.")
        return TensorType(dtypes.int64, (Symbol(),))

    def evaluate(self, mask: Array) -> Array:
        return np.flatnonzero(mask).astype(np.int64)


def flat_nonzero(x: Tensor) -> Tensor:
    mask = elementwise.astype(x, dtypes.bool_)
    return dispatch.apply(FlatNonzero(), movement.reshape_unchecked(mask, (x.type.size,)))


def valid_indices(
    indices: Tensor, size: Dim, *, wraps: bool = True, message: str = OUT_OF_RANGE
) -> Tensor:
    """Indices as int64 in `range(size)`, or an error. With `wraps`, -1 is the last element.

    The message's two fields are the bad index and the size.
    """
    if indices.dtype.kind not in "iu":
        raise IndexingError(f"Indices must be integers, not {indices.dtype}. Convert with astype.")
    if indices.dtype == dtypes.uint64:
        indices = elementwise.minimum(indices, np.iinfo(np.int64).max)
    indices = elementwise.astype(indices, dtypes.int64)
    if mode.trace is None and isinstance(indices._data, np.ndarray) and isinstance(size, int):
        return _valid_now(array_of(indices), size, wraps, message)
    length = creation.size_value(size)
    low = high = indices
    if indices.ndim:
        axes = tuple(range(indices.ndim))
        extremes = [dispatch.apply(reductions.Reduce(k, axes), indices) for k in ("min", "max")]
        low, high = (movement.reshape_unchecked(extreme, ()) for extreme in extremes)
    too_low = low < (-length if wraps else 0)
    culprit = elementwise.where(too_low, low, high) if indices.ndim else indices
    checks.check(~too_low & (high < length), IndexingError, message, culprit, length)
    return elementwise.where(indices < 0, indices + length, indices) if wraps else indices


def _valid_now(indices: Array, size: int, wraps: bool, message: str) -> Tensor:
    low, high = (int(indices.min()), int(indices.max())) if indices.size else (0, -1)
    if low < (-size if wraps else 0):
        raise IndexingError(message.format(low, size))
    if high >= size:
        raise IndexingError(message.format(high, size))
    return wrap(np.where(indices < 0, indices + size, indices) if low < 0 else indices)


def take(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    axis = checks.normal_axis(axis, x.ndim)
    return dispatch.apply(Take(axis), x, valid_indices(indices, x.type.shape[axis]))
