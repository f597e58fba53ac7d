"""Functions that read at positions given by tensors."""

from __future__ import annotations

from typing import Any

from hybridize._array import habits
from hybridize._array.calling import ambiguous, on_tensor
from hybridize._array.shaping import flat
from hybridize._errors import ShapeError
from hybridize._ir import Shape, dtypes, sizes
from hybridize._ops import (
    checks,
    creation,
    dispatch,
    elementwise,
    gathering,
    movement,
    reductions,
    scalar,
)
from hybridize._ops.tensor import Tensor

__all__ = [
    "argwhere", "bincount", "gather", "index_select", "nonzero", "one_hot", "take",
    "take_along_axis",
]  # fmt: skip


@on_tensor
def take(x: Tensor, indices: Any, /, axis: int | None = None) -> Tensor:
    """The slices of `x` at `indices` along an axis. With None, `x` is flattened first."""
    x, axis = (flat(x), 0) if axis is None else (x, axis)
    return gathering.take(x, creation.as_tensor(indices), axis)


@on_tensor
def index_select(x: Tensor, /, axis: int, index: Any) -> Tensor:
    """`take`, with PyTorch's order of arguments."""
    return gathering.take(x, flat(creation.as_tensor(index)), axis)


def _flat_positions(shape: Shape, indices: Tensor, axis: int, extent: Shape) -> Tensor:
    """Positions in a flattened tensor: `indices` along `axis`, and all of `extent` elsewhere."""
    total = None
    for place, size in enumerate(shape):
        here = indices if place == axis else creation.iota(extent[place], place, len(shape))
        total = here if total is None else elementwise.multiply(total, size) + here
    assert total is not None
    return total


def along_axis(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """`take_along_axis` for indices that are known to be in range."""
    positions = _flat_positions(x.type.shape, indices, axis, x.type.shape)
    return dispatch.apply(gathering.Take(0), flat(x), positions)


def _checked(name: str, x: Tensor, indices: Any, axis: int) -> tuple[Tensor, int]:
    indices, axis = creation.as_tensor(indices), checks.normal_axis(axis, x.ndim)
    if indices.ndim != x.ndim:
        raise ShapeError(
            f"{name} got indices of shape {indices.type.shape} for shape {x.type.shape}. "
            "They need equally many axes: add one with expand_dims."
        )
    return gathering.valid_indices(indices, x.type.shape[axis]), axis


@on_tensor
def take_along_axis(x: Tensor, indices: Any, /, axis: int = -1) -> Tensor:
    """One element of `x` for each index along `axis`. The other axes broadcast."""
    indices, axis = _checked("take_along_axis", x, indices, axis)
    others = [(*t.type.shape[:axis], 1, *t.type.shape[axis + 1 :]) for t in (x, indices)]
    movement.broadcast_shapes("take_along_axis", others)
    return along_axis(x, indices, axis)


def element_positions(name: str, x: Tensor, axis: int, index: Any) -> Tensor:
    index, axis = _checked(name, x, index, axis)
    shape, extent = x.type.shape, index.type.shape
    message = f"{name} got indices of shape {{}} for shape {{}}. Only axis {axis} may be longer."
    for place in range(x.ndim):
        if place != axis:
            checks.require_at_least(shape[place], extent[place], message, extent, shape)
    return _flat_positions(shape, index, axis, extent)


@on_tensor
def gather(x: Tensor, /, axis: int, index: Any) -> Tensor:
    """As in PyTorch: for `axis` 1, `result[i, j] = x[i, index[i, j]]`."""
    return dispatch.apply(gathering.Take(0), flat(x), element_positions("gather", x, axis, index))


def _needed_classes(labels: Tensor) -> sizes.Dim:
    """One more than the greatest label, or 0 without any."""
    wide = flat(elementwise.astype(labels, dtypes.int64))
    top = dispatch.apply(reductions.Reduce("max", (0,)), wide)
    return scalar.as_size(movement.reshape_unchecked(top, ()) + 1, signed=False)


def _labels(x: Tensor, count: sizes.Dim) -> Tensor:
    message = "The label {} is out of range for {} classes."
    return gathering.valid_indices(x, count, wraps=False, message=message)


@on_tensor
def one_hot(x: Tensor, /, num_classes: Any = -1, *, dtype: Any = dtypes.int64) -> Tensor:
    """A new last axis that is 1 at each label. By default it is as long as the labels need."""
    count = scalar.to_dim(num_classes)
    count = _needed_classes(x) if count == -1 else count
    hits = movement.expand_dims(_labels(x, count), -1) == creation.iota(count)
    return elementwise.astype(hits, dtypes.as_dtype(dtype))


@on_tensor
def bincount(x: Tensor, /, weights: Any = None, minlength: Any = 0) -> Tensor:
    """How often each of 0, 1, ... occurs, or the sum of the weights that go with it."""
    count = sizes.larger(_needed_classes(x), scalar.to_dim(minlength))
    labels = _labels(x, count)
    amounts = creation.full_like(labels, 1) if weights is None else creation.as_tensor(weights)
    blank = creation.full((count,), 0, amounts.dtype)
    return dispatch.apply(gathering.Scatter(0, True), blank, labels, amounts)


@ambiguous(habits.nonzero)
def nonzero(x: Tensor, /, *, as_tuple: bool = True) -> Any:
    """The indices of the elements that are not zero: one vector for each axis, or `argwhere`."""
    if not as_tuple:
        return argwhere(x)
    if not x.ndim:
        raise ShapeError("nonzero needs at least one axis. Reshape the tensor to (1,).")
    rest, found = gathering.flat_nonzero(x), []
    for size in x.type.shape[:0:-1]:
        length = creation.size_value(size)
        quotient = dispatch.apply(elementwise.Elementwise("floor_divide"), rest, length)
        found.append(rest - quotient * length)
        rest = quotient
    return (rest, *found[::-1])


@on_tensor
def argwhere(x: Tensor, /) -> Tensor:
    """The indices of the elements that are not zero: one row for each element."""
    return movement.stack(nonzero(x), 1)
