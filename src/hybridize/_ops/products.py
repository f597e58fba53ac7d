"""The matrix product."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from hybridize._errors import DTypeError, ShapeError
from hybridize._ir import TensorType, sizes
from hybridize._ops import checks, dispatch, elementwise, movement
from hybridize._ops.op import Array, Op
from hybridize._ops.tensor import Tensor

_MISMATCH = (
    "matmul cannot multiply shapes {} and {}: the last size of the first must equal the "
    "second-last (or only) size of the second. Transpose or reshape one."
)


@dataclass(frozen=True)
class MatMul(Op):
    """`(..., m, k) @ (..., k, n) -> (..., m, n)`. The leading axes broadcast."""

    name = "matmul"

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        if a.dtype != b.dtype or a.dtype.kind == "b":
            raise DTypeError(f"matmul is not defined for {a} and {b}. Convert with astype.")
        if min(a.rank, b.rank) < 2:
            raise ShapeError(_MISMATCH.format(a.shape, b.shape))
        checks.require_equal(a.shape[-1], b.shape[-2], _MISMATCH, a.shape, b.shape)
        batch = movement.broadcast_shapes("matmul", [a.shape[:-2], b.shape[:-2]])
        return a.with_shape((*batch, a.shape[-2], b.shape[-1]))

    def evaluate(self, a: Array, b: Array) -> Any:
        if b.ndim == 2 and a.ndim > 2 and a.size:  # one large product beats many small ones
            return (a.reshape(-1, a.shape[-1]) @ b).reshape(*a.shape[:-1], b.shape[-1])
        return np.matmul(a, b)

    def gradient(self, position: int, grad: Tensor, result: Tensor, a: Tensor, b: Tensor) -> Tensor:
        if position == 0:
            return movement.sum_to(matmul(grad, matrix_transpose(b)), a.type.shape)
        if b.ndim == 2:
            a, grad = as_rows(a), as_rows(grad)
        return movement.sum_to(matmul(matrix_transpose(a), grad), b.type.shape)


def as_rows(x: Tensor) -> Tensor:
    """A matrix with a row for each vector along the last axis."""
    *rows, width = x.type.shape
    return x if len(rows) == 1 else movement.reshape_unchecked(x, (sizes.product(rows), width))


def matrix_transpose(x: Tensor) -> Tensor:
    checks.require_matrices("A matrix transpose", x)
    return movement.transpose(x, (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


def matmul(x1: Any, x2: Any, /) -> Tensor:
    """The matrix product. A vector counts as one row on the left and one column on the right."""
    a, b = elementwise.promoted((x1, x2))
    if a.ndim > 1 and b.ndim > 1:
        return dispatch.apply(MatMul(), a, b)
    left, right = a.type.shape, b.type.shape
    if not left or not right:
        raise ShapeError(f"matmul got shapes {left} and {right}. Multiply by a scalar with *.")
    checks.require_equal(left[-1], right[-min(2, b.ndim)], _MISMATCH, left, right)
    column = b if b.ndim > 1 else movement.expand_dims(b, 1)
    result = dispatch.apply(MatMul(), movement.with_rank(a, 2), column)
    *batch, rows, columns = result.type.shape
    kept = [size for size, x in ((rows, a), (columns, b)) if x.ndim > 1]
    return movement.reshape_unchecked(result, batch + kept)
