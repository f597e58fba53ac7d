"""Products of floats that are known to be small integers, as in quantised files, done in integers.

The left operand is int16, or uint8 where the CPU has a dot product of bytes. The right one is held as
int32 words of neighbours along the inner axis. The sums are exact.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from hybridize._compiler.placement import VIEWS, behind
from hybridize._compiler.simplify import made_by, source_of
from hybridize._ir import Dim, DType, Value, dtypes
from hybridize._ops import creation, movement, reductions
from hybridize._ops.creation import Constant
from hybridize._ops.elementwise import Cast, Elementwise, astype
from hybridize._ops.op import Array
from hybridize._ops.tensor import Tensor, value_of

_MOST_TERMS = (1 << 31) // 383**2  # a uint8 less an int8 is at most 383


def _is_byte(value: Value) -> bool:
    value = behind(value, VIEWS)
    if (constant := made_by(value, Constant)) is not None:
        return bool(np.isin(constant.value, np.arange(-128, 256)).all())
    return bool(made_by(value, Cast)) and source_of(value).dtype in (dtypes.uint8, dtypes.int8)


def _terms(value: Value) -> tuple[Value, ...]:
    is_difference = made_by(value, Elementwise) == Elementwise("subtract")
    return value.producer.operands if value.producer and is_difference else (value,)


def are_small(left: Value, right: Value, depth: Dim) -> bool:
    """Whether both are bytes, perhaps less a zero point, in a sum that pairs of them can make."""
    fits = isinstance(depth, int) and depth <= _MOST_TERMS
    terms = (term for x in (left, right) for term in _terms(behind(x, VIEWS)))
    return fits and left.dtype.kind == "f" and all(map(_is_byte, terms))


def as_int16(x: Tensor) -> Tensor:
    """The subtraction is done in integers too, so that the floats drop out."""
    trace: Any = x._trace
    first, *rest = (
        astype(trace.wrap(term), dtypes.int16)
        for term in _terms(behind(value_of(x), (movement.Reshape,)))
    )
    return movement.reshape_unchecked(first - rest[0] if rest else first, x.type.shape)


def joined(x: Tensor, axis: int, count: int) -> Tensor:
    """Words of `count` neighbours along an axis, which that divides."""
    bits, length = 32 // count, x.type.shape[axis] // count
    fields = astype(x, dtypes.int32) & (1 << bits) - 1
    words = movement.narrow(fields, axis, 0, length, count)
    for n in range(1, count):
        words = words | movement.narrow(fields, axis, n, length, count) << n * bits
    return words


def parted(words: Array, axis: int, dtype: DType) -> Array:
    """Undo `joined`, for a product with an operand of `dtype`."""
    fields = np.ascontiguousarray(np.moveaxis(words, axis, -1)).view(f"i{dtype.itemsize}")
    return np.moveaxis(fields, -1, axis).astype(np.float64)


def _split(x: Tensor, axis: int, least: int) -> Any:
    """Bytes from `least` up and what to subtract from them, if that is constant along the axis."""
    value = behind(value_of(x), (movement.Reshape,))
    first, *rest = _terms(value)
    trace: Any = x._trace
    if not made_by(first, Cast) or any(trace.refine_type(v.type) != x.type for v in (first, value)):
        return None
    zero = trace.wrap(rest[0]) if rest else creation.number(0, x.dtype)
    if movement.with_rank(zero, x.ndim).type.shape[axis] != 1:
        return None
    shift = least - int(np.iinfo(source_of(first).dtype).min)
    codes = astype(trace.wrap(source_of(first)), dtypes.int32)
    return codes + shift if shift else codes, astype(zero, dtypes.int32) + shift


def in_bytes(a: Tensor, b: Tensor, multiply: Callable[[Tensor, Tensor], Tensor]) -> Tensor | None:
    """`a @ b` from a product of unsigned by signed bytes, with the zero points taken out after."""
    left, right = _split(a, -1, 0), _split(b, -2, -128)
    if left is None or right is None or a.type.shape[-1] % 4 != 0:
        return None
    (x, x_zero), (w, w_zero) = left, right
    x = astype(x, dtypes.uint8)
    rows, columns = (
        astype(reductions.sum(astype(terms, dtypes.int32), axis, keepdims=True), dtypes.int32)
        for terms, axis in ((x, -1), (w - w_zero, -2))
    )
    return multiply(x, joined(w, w.ndim - 2, 4)) - x_zero * columns - w_zero * rows
