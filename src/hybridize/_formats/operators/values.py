"""Attributes that arrive as tensors. Shape arithmetic is followed, so sizes stay symbolic."""

from __future__ import annotations

from typing import Any

import numpy as np

from hybridize._errors import UnsupportedError
from hybridize._ir import DType, Shape, Size, Value, dtypes
from hybridize._ops import Tensor, creation, elementwise, gathering, movement, reductions, scalar
from hybridize._ops.mode import mode
from hybridize._ops.op import Array
from hybridize._ops.tensor import array_of

_SMALL = 64
_DEEP = 64
_MOVES = (movement.Reshape, movement.Concat, movement.Slice, movement.BroadcastTo)
_COMPUTES = (elementwise.Elementwise, elementwise.Cast, elementwise.Where, reductions.Reduce)
_SYMBOLIC = ("add", "subtract", "multiply", "floor_divide", "remainder", "identity")


def known(x: Tensor) -> Array | None:
    """The elements of a small tensor, as numbers and sizes, unless they depend on data."""
    return np.asarray(array_of(x)) if mode.trace is None else _follow(mode.trace.read(x), {}, 0)


def _follow(value: Value, seen: dict[Value, Array | None], depth: int) -> Array | None:
    if value not in seen:
        seen[value] = None
        node = value.producer
        size = value.type.size
        if node and depth < _DEEP and isinstance(size, int) and size <= _SMALL:
            operands = [_follow(operand, seen, depth + 1) for operand in node.operands]
            if all(operand is not None for operand in operands):
                with np.errstate(all="ignore"):
                    result = _evaluate(node.op, operands)
                seen[value] = None if result is None else _settled(result, value.dtype)
    return seen[value]


def _settled(result: Any, dtype: DType) -> Array:
    array = np.asarray(result)
    return array if any(isinstance(item, Size) for item in array.flat) else array.astype(dtype)


def _evaluate(op: Any, operands: list[Any]) -> Any:
    if isinstance(op, creation.SizeValue):
        return op.size
    if op.sizes():
        return None
    if isinstance(op, (creation.Constant, *_MOVES)):
        return op.evaluate(*operands)
    if isinstance(op, gathering.Take):
        inside = operands[1].dtype != object and (operands[1] < operands[0].shape[op.axis]).all()
        return op.evaluate(*operands) if inside else None
    if all(operand.dtype != object for operand in operands):
        return op.evaluate(*operands) if isinstance(op, _COMPUTES) else None
    if isinstance(op, elementwise.Cast):
        return operands[0] if op.dtype in (dtypes.int32, dtypes.int64) else None
    return op.evaluate(*operands) if op.name in _SYMBOLIC else None


def sizes_of(value: Any) -> Shape:
    """An integer, an integer tensor or a list of either, as a flat tuple of sizes."""
    if isinstance(value, list | tuple):
        return tuple(size for item in value for size in sizes_of(item))
    if not isinstance(value, Tensor):
        return () if value is None else (scalar.to_dim(value),)
    if (array := known(value)) is not None:
        return tuple(item if isinstance(item, Size) else int(item) for item in array.flat)
    count = scalar.fixed(value.type.size, "A list of sizes")
    if count > _SMALL:
        raise UnsupportedError(f"a list of {count} sizes is too long.")
    flat = movement.reshape_unchecked(elementwise.astype(value, dtypes.int64), (count,))
    return tuple(scalar.as_size(flat[index]) for index in range(count))


def integers(value: Any, count: int = 0, default: int = 0) -> tuple[int, ...]:
    """Like `sizes_of`, but fixed. With a `count`, one integer or the default is repeated."""
    found = tuple(scalar.fixed(size, "This attribute") for size in sizes_of(value))
    if count and len(found) <= 1:
        return (found or (default,)) * count
    if count and len(found) != count:
        raise ValueError(f"{count} integers are needed, not {found}")
    return found


def integer(value: Any) -> int:
    (only,) = integers(value)
    return only


def number(value: Any) -> Any:
    """A one-element tensor as a Python number if it is constant, else as a 0-d tensor."""
    if not isinstance(value, Tensor):
        return value
    array = known(value)
    if array is None or array.dtype == object:
        return movement.reshape(value, ())
    return array.item()


def floats(value: Any) -> list[float]:
    return [float(item) for item in (value if isinstance(value, list | tuple) else [value])]


def vector(shape: Shape, dtype: DType = dtypes.int64) -> Tensor:
    if not shape:
        return creation.full((0,), 0, dtype)
    return movement.stack([creation.number(size, dtype) for size in shape])


def as_dtype(name: Any) -> DType:
    return dtypes.as_dtype("float32" if name in ("float16", "bfloat16") else name)
