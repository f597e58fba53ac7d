"""Ops that rearrange elements without computing: reshaping, slicing, joining and padding."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hybridize._errors import ArgumentError, AxisError, DTypeError, ShapeError
from hybridize._ir import Dim, Shape, TensorType, sizes
from hybridize._ops import checks, creation, dispatch, elementwise, reductions, scalar
from hybridize._ops.op import Array, Composite, Op
from hybridize._ops.tensor import Tensor

_RESHAPE = "A tensor of shape {} cannot be reshaped to {}. The numbers of elements must be equal."


@dataclass(frozen=True)
class Reshape(Op):
    name = "reshape"
    infers_eagerly = False
    shape: Shape

    def infer(self, x: TensorType) -> TensorType:
        size = sizes.product(self.shape)
        if checks.is_strict() or sizes.known_equal(x.size, size) is False:
            checks.require_sizes(self.shape)
            checks.require_equal(x.size, size, _RESHAPE, x.shape, self.shape)
        return x.with_shape(self.shape)

    def evaluate(self, x: Array) -> Array:
        return x.reshape(self.shape)  # type: ignore[arg-type]

    def gradient(self, position: int, grad: Tensor, result: Tensor, x: Tensor) -> Tensor:
        return reshape_unchecked(grad, x.type.shape)


def reshape_unchecked(x: Tensor, shape: Sequence[Dim]) -> Tensor:
    """Reshape where the caller knows that the numbers of elements are equal."""
    return dispatch.apply(Reshape(tuple(shape)), x)


def resolved_shape(old: Shape, shape: Any) -> Shape:
    """Sizes given by the user, one of which may be -1, for the elements of the shape `old`."""
    asked = scalar.to_shape(shape)
    size = sizes.product(old)
    dims = list(asked)
    if dims.count(-1) > 1:
        raise ShapeError(f"The shape {asked} has more than one -1. Give the other sizes.")
    if -1 in dims:
        rest = sizes.product(dim for dim in dims if dim != -1)
        checks.require_at_least(rest, 1, _RESHAPE, old, asked)
        dims[dims.index(-1)] = sizes.floor_div(size, rest)
    checks.require_sizes(tuple(dims))
    checks.require_equal(size, sizes.product(dims), _RESHAPE, old, asked)
    return tuple(dims)


def reshape(x: Tensor, shape: Any) -> Tensor:
    return reshape_unchecked(x, resolved_shape(x.type.shape, shape))


def with_rank(x: Tensor, rank: int) -> Tensor:
    """`x` with leading axes of size 1 added, as broadcasting would."""
    return x if x.ndim >= rank else reshape_unchecked(x, (1,) * (rank - x.ndim) + x.type.shape)


def expand_dims(x: Tensor, axis: int) -> Tensor:
    shape, axis = x.type.shape, checks.normal_axis(axis, x.ndim + 1)
    return reshape_unchecked(x, (*shape[:axis], 1, *shape[axis:]))


@dataclass(frozen=True)
class Transpose(Op):
    name = "transpose"
    axes: tuple[int, ...]

    def infer(self, x: TensorType) -> TensorType:
        if sorted(self.axes) != list(range(x.rank)):
            raise AxisError(f"{self.axes} is not an order of the axes of shape {x.shape}.")
        return x.with_shape(x.shape[axis] for axis in self.axes)

    def evaluate(self, x: Array) -> Array:
        return x.transpose(self.axes)

    def gradient(self, position: int, grad: Tensor, result: Tensor, x: Tensor) -> Tensor:
        return transpose(grad, inverse_order(self.axes))


def inverse_order(axes: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(axes)), key=axes.__getitem__))


def transpose(x: Tensor, axes: Sequence[int]) -> Tensor:
    return dispatch.apply(Transpose(checks.normal_axes(tuple(axes), x.ndim)), x)


def move_axis(x: Tensor, source: int, destination: int) -> Tensor:
    order = list(range(x.ndim))
    order.insert(destination % x.ndim, order.pop(source))
    return x if order == sorted(order) else transpose(x, order)


def _require_broadcast(dim: Dim, target: Dim, message: str, *details: Any) -> None:
    if dim in (1, target):
        return
    if sizes.known_equal(dim, 1) is False:
        checks.require_equal(dim, target, message, *details)
    else:
        checks.require_equal((dim - 1) * (dim - target), 0, message, *details)


def broadcast_shapes(name: str, shapes: Sequence[Shape]) -> Shape:
    """The shape that operands broadcast to. Whether a free size is 1 is decided at run time."""
    if all(shape == shapes[0] for shape in shapes):
        return shapes[0]
    listed = " and ".join(["{}"] * len(shapes))
    message = (
        f"{name} cannot broadcast shapes {listed}. "
        "Counting from the last axis, sizes must be equal or 1: reshape one operand."
    )
    result = []
    for axis in range(-max(map(len, shapes)), 0):
        dims = [shape[axis] for shape in shapes if len(shape) >= -axis]
        result.append(sizes.broadcast(*dims))
        for dim in dims:
            _require_broadcast(dim, result[-1], message, *shapes)
    return tuple(result)


@dataclass(frozen=True)
class BroadcastTo(Op):
    name = "broadcast_to"
    shape: Shape

    def infer(self, x: TensorType) -> TensorType:
        message = "Shape {} cannot be broadcast to {}. Each size must be equal or 1."
        if x.rank > len(self.shape):
            raise ShapeError(message.format(x.shape, self.shape))
        checks.require_sizes(self.shape)
        for dim, target in zip(x.shape[::-1], self.shape[::-1], strict=False):
            _require_broadcast(dim, target, message, x.shape, self.shape)
        return x.with_shape(self.shape)

    def evaluate(self, x: Array) -> Array:
        return np.broadcast_to(x, self.shape)  # type: ignore[arg-type]

    def gradient(self, position: int, grad: Tensor, result: Tensor, x: Tensor) -> Tensor:
        return sum_to(grad, x.type.shape)


def broadcast_to(x: Tensor, shape: Sequence[Dim]) -> Tensor:
    return dispatch.apply(BroadcastTo(tuple(shape)), x)


def sum_to(x: Tensor, shape: Shape) -> Tensor:
    """Undo broadcasting from `shape` by adding up the copies."""
    full = x.type.shape
    if full == shape:
        return x
    split: list[Dim] = []
    axes = []
    for size, wanted in zip(full, (1,) * (len(full) - len(shape)) + shape, strict=True):
        if size == wanted or sizes.known_equal(wanted, 1) is False:
            split.append(size)
            continue
        # `wanted` is 1 or `size`, so there are `size` copies or just one.
        axes.append(len(split))
        split += [size] if wanted == 1 else [size - wanted + 1, wanted]
    x = x if len(split) == len(full) else reshape_unchecked(x, split)
    return reshape_unchecked(reductions.sum(x, axis=tuple(axes)) if axes else x, shape)


def _window(starts: Sequence[Any], steps: Sequence[Any], shape: Sequence[Any]) -> tuple[Any, ...]:
    """NumPy slices for a strided window."""
    stops = [start + step * size for start, step, size in zip(starts, steps, shape, strict=True)]
    return (
        *(
            slice(start, stop if stop >= 0 else None, step) if size else slice(0, 0)
            for start, stop, step, size in zip(starts, stops, steps, shape, strict=True)
        ),
        ...,
    )


def _require_window(whole: Shape, starts: Shape, steps: Shape, shape: Shape) -> None:
    if not len(whole) == len(starts) == len(steps) == len(shape) or 0 in steps:
        raise ShapeError(f"A window at {starts} with steps {steps} does not fit shape {whole}.")
    if not checks.is_strict():
        return
    message = "A window of shape {} at {} reaches outside shape {}."
    checks.require_sizes(shape)
    for size, start, step, count in zip(whole, starts, steps, shape, strict=True):
        if (start, step, count) == (0, 1, size):
            continue
        for end in (start, start + step * (count - 1)):
            for room in (end, size - 1 - end):  # an empty window may lie anywhere
                if not sizes.known_at_least(room, 0):
                    room = sizes.larger(room, -count)
                    checks.require_at_least(room, 0, message, shape, starts, whole)


@dataclass(frozen=True)
class Slice(Op):
    """The window of `shape` that begins at `starts`. It must lie inside the operand."""

    name = "slice"
    infers_eagerly = False
    starts: Shape
    steps: Shape
    shape: Shape

    def infer(self, x: TensorType) -> TensorType:
        _require_window(x.shape, self.starts, self.steps, self.shape)
        return x.with_shape(self.shape)

    def evaluate(self, x: Array) -> Array:
        return x[_window(self.starts, self.steps, self.shape)]

    def gradient(self, position: int, grad: Tensor, result: Tensor, x: Tensor) -> Tensor:
        return dispatch.apply(UpdateSlice(self.starts, self.steps), creation.zeros(x.type), grad)


def _on_axis(rank: int, axis: int, value: Dim, others: Dim) -> Shape:
    return tuple(value if a == axis % rank else others for a in range(rank))


def narrow(x: Tensor, axis: int, start: Dim, length: Dim, step: Dim = 1) -> Tensor:
    """`length` elements along one axis, which the caller knows to be in range."""
    shape = list(x.type.shape)
    shape[axis] = length
    starts, steps = _on_axis(x.ndim, axis, start, 0), _on_axis(x.ndim, axis, step, 1)
    return dispatch.apply(Slice(starts, steps, tuple(shape)), x)


def flip(x: Tensor, axes: Sequence[int]) -> Tensor:
    shape = x.type.shape
    starts = tuple(size - 1 if axis in axes else 0 for axis, size in enumerate(shape))
    steps = tuple(-1 if axis in axes else 1 for axis in range(x.ndim))
    return dispatch.apply(Slice(starts, steps, shape), x)


@dataclass(frozen=True)
class UpdateSlice(Op):
    """The first operand with a window replaced by the second."""

    name = "update_slice"
    starts: Shape
    steps: Shape

    def infer(self, x: TensorType, update: TensorType) -> TensorType:
        if x.dtype != update.dtype:
            raise DTypeError(f"{update} cannot be written into {x}. Convert it with astype.")
        _require_window(x.shape, self.starts, self.steps, update.shape)
        return x

    def evaluate(self, x: Array, update: Array) -> Array:
        x = x.copy(order="K")
        x[_window(self.starts, self.steps, update.shape)] = update
        return x

    def gradient(self, position: int, grad: Tensor, result: Tensor, *operands: Tensor) -> Tensor:
        window = operands[1].type
        if position == 0:
            return dispatch.apply(self, grad, creation.zeros(window))
        return dispatch.apply(Slice(self.starts, self.steps, window.shape), grad)


@dataclass(frozen=True)
class Concat(Op):
    """Joins tensors. Native code appends along axis 0 in place, in amortised constant time."""

    name = "concat"
    axis: int

    def infer(self, *parts: TensorType) -> TensorType:
        first, axis = parts[0], self.axis
        message = f"Shapes {{}} and {{}} cannot be joined: only axis {axis} may differ."
        rest = first.shape[:axis] + first.shape[axis + 1 :]
        for part in parts:
            if part.dtype != first.dtype:
                raise DTypeError(f"{first} and {part} cannot be joined. Convert one with astype.")
            if part.rank != first.rank or not 0 <= axis < part.rank:
                raise ShapeError(message.format(first.shape, part.shape))
            others = part.shape[:axis] + part.shape[axis + 1 :]
            rest = checks.require_same_shape(rest, others, message, first.shape, part.shape)
        return first.with_shape((*rest[:axis], sum(p.shape[axis] for p in parts), *rest[axis:]))

    def evaluate(self, *parts: Array) -> Array:
        return np.concatenate(parts, self.axis)

    def gradients(self, grads: Any, results: Any, operands: Any, needed: Any) -> Any:
        pieces, start = [], 0
        for operand, wanted in zip(operands, needed, strict=True):
            length = operand.type.shape[self.axis]
            pieces.append(narrow(grads[0], self.axis, start, length) if wanted else None)
            start += length
        return pieces


def _joinable(parts: Sequence[Any]) -> list[Tensor]:
    if not len(parts):
        raise ArgumentError("There is nothing to join. Pass at least one tensor.")
    return elementwise.promoted(list(parts))


def concat(parts: Sequence[Any], axis: int = 0) -> Tensor:
    tensors = _joinable(parts)
    return dispatch.apply(Concat(checks.normal_axis(axis, tensors[0].ndim)), *tensors)


def stack(parts: Sequence[Any], axis: int = 0) -> Tensor:
    tensors = _joinable(parts)
    first = tensors[0].type.shape
    message = "Shapes {} and {} cannot be stacked. They must be equal."
    for tensor in tensors[1:]:
        checks.require_same_shape(first, tensor.type.shape, message, first, tensor.type.shape)
    return concat([expand_dims(tensor, axis) for tensor in tensors], axis)


@dataclass(frozen=True)
class Pad(Composite):
    """Surrounds the first operand with the second, a scalar."""

    name = "pad"
    before: Shape
    after: Shape

    def infer(self, x: TensorType, value: TensorType) -> TensorType:
        for width in self.before + self.after:
            checks.require_at_least(width, 0, "A padding of {} is negative.", width)
        return x.with_shape(map(sum, zip(self.before, x.shape, self.after, strict=True)))

    def decompose(self, x: Tensor, value: Tensor) -> Tensor:
        canvas = broadcast_to(value, self.infer(x.type, value.type).shape)
        return dispatch.apply(UpdateSlice(self.before, (1,) * x.ndim), canvas, x)


def pad(x: Tensor, before: Sequence[Dim], after: Sequence[Dim], value: Any = 0) -> Tensor:
    """Pad every axis with a constant. A negative number crops."""
    widths = (*before, *after)
    if any(isinstance(width, int) and width < 0 for width in widths):
        cuts = [-width if isinstance(width, int) and width < 0 else 0 for width in widths]
        kept = [width + cut for width, cut in zip(widths, cuts, strict=True)]
        padded = pad(x, kept[: x.ndim], kept[x.ndim :], value)
        shape = tuple(s - cuts[a] - cuts[x.ndim + a] for a, s in enumerate(padded.type.shape))
        checks.require_sizes(shape)
        return dispatch.apply(Slice(tuple(cuts[: x.ndim]), (1,) * x.ndim, shape), padded)
    if all(width == 0 for width in widths):
        return x.clone()
    return dispatch.apply(Pad(tuple(before), tuple(after)), x, creation.full((), value, x.dtype))
