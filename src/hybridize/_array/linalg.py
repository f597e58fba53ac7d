"""The functions that only `hybridize.linalg` has."""

from __future__ import annotations

import math
from typing import Any

from hybridize._array.calling import on_tensor, public
from hybridize._array.creation import eye
from hybridize._array.elementwise import floating
from hybridize._array.products import vectors_last
from hybridize._array.statistics import vector_norm
from hybridize._errors import UnsupportedError
from hybridize._ops import checks, movement, reductions
from hybridize._ops.tensor import Tensor


@public
def cross(x1: Any, x2: Any, /, *, axis: int = -1) -> Tensor:
    """The cross products of the vectors of three elements along an axis."""
    a, b = vectors_last("cross", x1, x2, axis)
    length = a.type.shape[-1]
    checks.require_equal(length, 3, "cross needs vectors of 3 elements, not {}.", length)
    parts = [a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return movement.stack(parts, axis)


@on_tensor
def matrix_power(x: Tensor, n: int, /) -> Tensor:
    """A square matrix multiplied by itself `n` times. `n` cannot be negative."""
    checks.require_matrices("matrix_power", x)
    shape = x.type.shape
    checks.require_equal(shape[-2], shape[-1], "matrix_power needs a square, not {}.", shape)
    if n < 0:
        raise UnsupportedError(
            "A negative power needs an inverse, which hybridize lacks. Use NumPy."
        )
    if n == 0:
        return movement.broadcast_to(eye(shape[-1], dtype=x.dtype), shape)
    if n == 1:
        return x.clone()
    half = matrix_power(x, n // 2)
    return half @ half @ x if n % 2 else half @ half


@on_tensor
def matrix_norm(x: Tensor, /, *, keepdims: bool = False, ord: Any = "fro") -> Tensor:
    """The Frobenius norm, or the extreme column (1, -1) or row (inf, -inf) sum of magnitudes."""
    checks.require_matrices("matrix_norm", x)
    if ord == "fro":
        return vector_norm(x, axis=(-2, -1), keepdims=keepdims)
    if ord not in (1, -1, math.inf, -math.inf):
        raise UnsupportedError(
            f"There is no matrix norm of order {ord!r}. Use 'fro', 1, -1, inf or -inf."
        )
    sums = reductions.sum(abs(floating(x)), -2 if abs(ord) == 1 else -1, keepdims=True)
    return (reductions.max if ord > 0 else reductions.min)(sums, (-2, -1), keepdims=keepdims)


@on_tensor
def norm(x: Tensor, /, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Tensor:
    """As in NumPy: a matrix norm where `ord` is given for two axes, else a vector norm."""
    axes = checks.normal_axes(axis, x.ndim)
    if ord is None or len(axes) != 2:
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord)
    order = [*(place for place in range(x.ndim) if place not in axes), *axes]
    result = matrix_norm(movement.transpose(x, order), ord=ord)
    kept = [1 if place in axes else size for place, size in enumerate(x.type.shape)]
    return movement.reshape_unchecked(result, kept) if keepdims else result
