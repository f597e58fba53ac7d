"""Functions that change a tensor's shape or the order of its axes."""

from __future__ import annotations

from typing import Any

from hybridize._array.calling import listed, on_tensor, public
from hybridize._errors import ArgumentError, AxisError
from hybridize._ir import sizes
from hybridize._ops import checks, creation, movement, products, scalar
from hybridize._ops.sharing import How, link, view
from hybridize._ops.tensor import Tensor

__all__ = [
    "broadcast_arrays", "broadcast_to", "expand_dims", "flatten", "flip", "matrix_transpose",
    "moveaxis", "movedim", "permute", "permute_dims", "reshape", "rot90", "squeeze", "swapaxes",
    "transpose", "unflatten", "unsqueeze",
]  # fmt: skip


def flat(x: Tensor) -> Tensor:
    return x if x.ndim == 1 else movement.reshape_unchecked(x, (x.type.size,))


@on_tensor
def reshape(x: Tensor, /, shape: Any, *, copy: bool | None = None) -> Tensor:
    """The same elements in another shape. One size may be -1."""
    result = movement.reshape(x, shape)
    return result if copy else view(result, x, How.RESHAPED)


@on_tensor
def flatten(x: Tensor, /, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """`x` with the axes from `start_dim` to `end_dim` made one."""
    shape = x.type.shape or (1,)
    start, end = (checks.normal_axis(axis, len(shape)) for axis in (start_dim, end_dim))
    if start > end:
        raise AxisError(f"flatten cannot start at axis {start} and end at axis {end}. Swap them.")
    merged = sizes.product(shape[start : end + 1])
    result = movement.reshape_unchecked(x, (*shape[:start], merged, *shape[end + 1 :]))
    return link(result, x, How.RESHAPED)  # a copy in NumPy, so it may be written to


@on_tensor
def unflatten(x: Tensor, /, axis: int, sizes: Any) -> Tensor:
    """`x` with one axis made several."""
    shape, axis = x.type.shape, checks.normal_axis(axis, x.ndim)
    return reshape(x, (*shape[:axis], *sizes, *shape[axis + 1 :]))


@on_tensor
def expand_dims(x: Tensor, /, axis: Any = 0) -> Tensor:
    """`x` with a new axis of size 1 at each given place of the result."""
    rank, old = x.ndim + len(listed(axis)), iter(x.type.shape)
    added = checks.normal_axes(axis, rank)
    shape = [1 if place in added else next(old) for place in range(rank)]
    return view(movement.reshape_unchecked(x, shape), x, How.RESHAPED)


@on_tensor
def squeeze(x: Tensor, /, axis: Any = None) -> Tensor:
    """`x` without the given axes, whose sizes must be 1, or without all those of size 1."""
    shape = x.type.shape
    if axis is None:
        reason = "squeeze without an axis"
        maybe = [a for a, size in enumerate(shape) if sizes.known_equal(size, 1) is not False]
        axis = [a for a in maybe if scalar.fixed(shape[a], reason) == 1]
    axes = checks.normal_axes(axis, x.ndim)
    for index in axes:
        message = f"Axis {index} of shape {{}} cannot be squeezed. Its size must be 1."
        checks.require_equal(shape[index], 1, message, shape)
    kept = [size for index, size in enumerate(shape) if index not in axes]
    return view(movement.reshape_unchecked(x, kept), x, How.RESHAPED)


@on_tensor
def permute_dims(x: Tensor, /, axes: Any) -> Tensor:
    """`x` with its axes in the given order."""
    order = listed(axes)
    return view(movement.transpose(x, order), x, How.PERMUTED, order)


@on_tensor
def swapaxes(x: Tensor, axis1: int, axis2: int, /) -> Tensor:
    order = list(range(x.ndim))
    first, second = checks.normal_axis(axis1, x.ndim), checks.normal_axis(axis2, x.ndim)
    order[first], order[second] = second, first
    return permute_dims(x, order)


@on_tensor
def transpose(x: Tensor, /, *order: Any, axes: Any = None) -> Tensor:
    """Swap two axes, as PyTorch does, or order all (by default, backwards) as NumPy does."""
    if len(order) == 2:
        return swapaxes(x, *order)
    axes = order[0] if len(order) == 1 else order or axes
    return permute_dims(x, range(x.ndim)[::-1] if axes is None else axes)


@on_tensor
def matrix_transpose(x: Tensor, /) -> Tensor:
    """`x` with its last two axes swapped."""
    return view(products.matrix_transpose(x), x, How.PERMUTED, (*range(x.ndim - 2), -1, -2))


def moved_order(rank: int, source: Any, destination: Any) -> list[int]:
    sources, places = checks.normal_axes(source, rank), checks.normal_axes(destination, rank)
    if len(sources) != len(places):
        raise ArgumentError(f"The axes {source} cannot move to {destination}. Give one place each.")
    order = [axis for axis in range(rank) if axis not in sources]
    for place, axis in sorted(zip(places, sources, strict=True)):
        order.insert(place, axis)
    return order


@on_tensor
def moveaxis(x: Tensor, source: Any, destination: Any, /) -> Tensor:
    """`x` with some axes moved to new places. The others keep their order."""
    return permute_dims(x, moved_order(x.ndim, source, destination))


@on_tensor
def flip(x: Tensor, /, axis: Any = None) -> Tensor:
    """`x` backwards along some axes, by default all."""
    return view(movement.flip(x, checks.normal_axes(axis, x.ndim)), x, How.SCATTERED)


@on_tensor
def rot90(x: Tensor, /, k: int = 1, axes: Any = (0, 1)) -> Tensor:
    """`x` turned `k` times by a right angle, from the first of two axes towards the second."""
    plane = checks.normal_axes(axes, x.ndim)
    if len(plane) != 2:
        raise AxisError(f"rot90 turns in the plane of two axes, not {axes}.")
    first, second = plane
    turns = scalar.fixed(scalar.to_dim(k), "rot90") % 4
    mirrored = movement.flip(x, [(), (second,), plane, (first,)][turns])
    return swapaxes(mirrored, first, second).clone() if turns % 2 else mirrored


@on_tensor
def broadcast_to(x: Tensor, /, shape: Any) -> Tensor:
    return view(movement.broadcast_to(x, scalar.to_shape(shape)), x, How.SPREAD)


@public
def broadcast_arrays(*arrays: Any) -> list[Tensor]:
    """Each tensor in the shape that all of them broadcast to."""
    tensors = [creation.as_tensor(array) for array in arrays]
    shape = movement.broadcast_shapes("broadcast_arrays", [x.type.shape for x in tensors] or [()])
    return [broadcast_to(x, shape) for x in tensors]


# The names that PyTorch uses.
unsqueeze, permute, movedim = expand_dims, permute_dims, moveaxis
