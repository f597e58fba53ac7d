"""Sums of products, and the diagonals of matrices."""

from __future__ import annotations

from typing import Any

from hybridize._array.calling import listed, on_tensor, public
from hybridize._array.elementwise import scaled
from hybridize._array.shaping import flat
from hybridize._errors import ArgumentError
from hybridize._ir import sizes
from hybridize._ops import (
    checks,
    creation,
    dispatch,
    elementwise,
    gathering,
    movement,
    products,
    reductions,
    scalar,
)
from hybridize._ops.sharing import How, view
from hybridize._ops.tensor import Tensor

__all__ = [
    "addmm", "addmv", "baddbmm", "bmm", "diag", "dot", "matmul", "mm", "mv", "outer", "tensordot",
    "vecdot",
]  # fmt: skip


@public
def tensordot(x1: Any, x2: Any, /, axes: Any = 2) -> Tensor:
    """Sum products over the last `axes` of `x1` and the first of `x2`, or over two listed sets."""
    a, b = elementwise.promoted((x1, x2))
    given = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    left, right = (
        checks.normal_axes(listed(g), x.ndim) for g, x in zip(given, (a, b), strict=True)
    )
    message = f"tensordot cannot pair axes {left} of shape {{}} with axes {right} of shape {{}}."
    inner = checks.require_same_shape(
        tuple(a.type.shape[axis] for axis in left),
        tuple(b.type.shape[axis] for axis in right),
        message,
        a.type.shape,
        b.type.shape,
    )
    a = movement.transpose(a, [*(axis for axis in range(a.ndim) if axis not in left), *left])
    b = movement.transpose(b, [*right, *(axis for axis in range(b.ndim) if axis not in right)])
    rows, columns = a.type.shape[: a.ndim - len(left)], b.type.shape[len(right) :]
    a = movement.reshape_unchecked(a, (sizes.product(rows), sizes.product(inner)))
    b = movement.reshape_unchecked(b, (sizes.product(inner), sizes.product(columns)))
    return movement.reshape_unchecked(matmul(a, b), rows + columns)


def vectors_last(name: str, x1: Any, x2: Any, axis: int) -> tuple[Tensor, Tensor]:
    """Two tensors with the axis that holds their vectors, which are equally long, moved last."""
    a, b = elementwise.promoted((x1, x2))
    shapes = a.type.shape, b.type.shape
    a, b = (movement.move_axis(x, checks.normal_axis(axis, x.ndim), -1) for x in (a, b))
    message = f"{name} needs equal sizes along axis {axis}, but the shapes are {{}} and {{}}."
    checks.require_equal(a.type.shape[-1], b.type.shape[-1], message, *shapes)
    return a, b


@public
def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Tensor:
    """The dot products of the vectors along an axis. The other axes broadcast."""
    a, b = vectors_last("vecdot", x1, x2, axis)
    return reductions.sum(a * b, -1, dtype=a.dtype)


@public
def dot(x1: Any, x2: Any, /) -> Tensor:
    """NumPy's `dot`: for vectors and matrices, the same as `@`."""
    a, b = elementwise.promoted((x1, x2))
    if not a.ndim or not b.ndim:
        return a * b
    return matmul(a, b) if b.ndim <= 2 else tensordot(a, b, (-1, -2))


@public
def outer(x1: Any, x2: Any, /) -> Tensor:
    """The product of each element of one vector with each of another."""
    a, b = elementwise.promoted((x1, x2))
    return movement.expand_dims(flat(a), 1) * flat(b)


@on_tensor
def addmm(x: Tensor, /, mat1: Any, mat2: Any, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    """`beta * x + alpha * (mat1 @ mat2)`. With a `beta` of 0, a NaN in `x` has no effect."""
    product = scaled(products.matmul(mat1, mat2), alpha)
    x = movement.broadcast_to(x, product.type.shape)
    if type(beta) is int and beta == 1:
        return x + product
    return elementwise.where(beta == 0, 0, x) * beta + product


@on_tensor
def diagonal(x: Tensor, /, *, offset: Any = 0) -> Tensor:
    """A diagonal of the last two axes. A positive offset is above the main one."""
    checks.require_matrices("A diagonal", x)
    *batch, rows, columns = x.type.shape
    shift = scalar.to_dim(offset)
    top, left = sizes.larger(-shift, 0), sizes.larger(shift, 0)
    length = sizes.larger(sizes.smaller(rows - top, columns - left), 0)
    merged = movement.reshape_unchecked(x, (*batch, rows * columns))
    elements = movement.narrow(merged, -1, top * columns + left, length, columns + 1)
    return view(elements, x, How.SCATTERED)


@on_tensor
def trace(x: Tensor, /, *, offset: Any = 0, dtype: Any = None) -> Tensor:
    """The sum of a diagonal of the last two axes."""
    return reductions.sum(diagonal(x, offset=offset), -1, dtype=dtype)


@on_tensor
def diag(x: Tensor, /, k: int = 0) -> Tensor:
    """Diagonal `k` of a matrix, or the matrix that has a vector there."""
    if x.ndim == 2:
        return diagonal(x, offset=k).clone()  # no library writes through it
    if x.ndim != 1:
        raise ArgumentError(f"diag needs a vector or a matrix, not shape {x.type.shape}.")
    side, steps = x.type.size + abs(k), creation.iota(x.type.size)
    places = elementwise.multiply(steps + max(-k, 0), side) + steps + max(k, 0)
    blank = creation.full((side * side,), 0, x.dtype)
    filled = dispatch.apply(gathering.Scatter(0, False), blank, places, x)
    return movement.reshape_unchecked(filled, (side, side))


# The names that PyTorch uses.
addmv = baddbmm = addmm
mm = mv = bmm = matmul = public(products.matmul)
matmul.__module__ = __name__  # where pickle looks for it
