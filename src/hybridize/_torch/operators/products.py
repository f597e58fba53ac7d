"""Sums of products."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from hybridize._array import linalg, statistics
from hybridize._array import products as array
from hybridize._array.einsum import einsum as our_einsum
from hybridize._errors import ShapeError
from hybridize._ops import checks, creation, movement, products, reductions, scalar
from hybridize._ops.elementwise import where
from hybridize._ops.tensor import Tensor
from hybridize._torch.dtypes import cast, promoted, require_kinds
from hybridize._torch.operators.arithmetic import mul
from hybridize._torch.operators.reducing import sum_
from hybridize._torch.table import Memory, add_row, capture_trace, operator, refusal


def _require_ranks(name: str, a: Tensor, b: Tensor, ranks: tuple[int, int]) -> None:
    if (a.ndim, b.ndim) != ranks:
        shapes = f"{a.type.shape} and {b.type.shape}"
        raise ShapeError(f"{name}() needs {ranks[0]} and {ranks[1]} axes, not shapes {shapes}.")


@operator("matmul linalg.matmul Tensor.__matmul__", Memory.CONTIGUOUS)
def matmul(input: Tensor, other: Tensor) -> Tensor:
    require_kinds("iuf", "matmul", input, other)
    return products.matmul(input, other)


add_row("Tensor.__rmatmul__", lambda x, other: matmul(other, x), Memory.CONTIGUOUS)


@operator("mm", Memory.CONTIGUOUS)
def mm(input: Tensor, mat2: Tensor) -> Tensor:
    _require_ranks("mm", input, mat2, (2, 2))
    return matmul(input, mat2)


@operator("bmm", Memory.CONTIGUOUS)
def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    _require_ranks("bmm", input, mat2, (3, 3))
    shapes = input.type.shape, mat2.type.shape
    message = "bmm() needs as many matrices on each side, not shapes {} and {}."
    checks.require_equal(shapes[0][0], shapes[1][0], message, *shapes)
    return matmul(input, mat2)


@operator("mv", Memory.CONTIGUOUS)
def mv(input: Tensor, vec: Tensor) -> Tensor:
    _require_ranks("mv", input, vec, (2, 1))
    return matmul(input, vec)


@operator("dot vdot", Memory.CONTIGUOUS)
def dot(input: Tensor, other: Tensor) -> Tensor:
    _require_ranks("dot", input, other, (1, 1))
    return matmul(input, other)


@operator("outer ger", Memory.DENSE)
def outer(input: Tensor, vec2: Tensor) -> Tensor:
    _require_ranks("outer", input, vec2, (1, 1))
    return array.outer(*promoted(input, vec2))


def _added(x: Tensor, product: Tensor, beta: Any, alpha: Any) -> Tensor:
    """With a `beta` of 0, a NaN in `x` has no effect."""
    require_kinds("biuf", "Adding a product", x, product)
    spread = movement.broadcast_to(x, product.type.shape)
    if alpha != 1:
        product = product * cast(alpha, product.dtype)
    if beta == 0:
        return product
    # A bias that is left as a vector joins the product's kernel.
    x = x if x.ndim == 1 and x.type.shape == spread.type.shape[-1:] else spread
    return product + (x if beta == 1 else x * cast(beta, x.dtype))


@operator("addmm", Memory.DENSE)
def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    return _added(input, mm(mat1, mat2), beta, alpha)


@operator("addmv", Memory.DENSE)
def addmv(input: Tensor, mat: Tensor, vec: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    return _added(input, mv(mat, vec), beta, alpha)


@operator("addr", Memory.DENSE)
def addr(input: Tensor, vec1: Tensor, vec2: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    x, a, b = promoted(input, vec1, vec2)
    return _added(x, outer(a, b), beta, alpha)


@operator("baddbmm", Memory.DENSE)
def baddbmm(
    input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Any = 1, alpha: Any = 1
) -> Tensor:
    return _added(input, bmm(batch1, batch2), beta, alpha)


@operator("addbmm", Memory.DENSE)
def addbmm(
    input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Any = 1, alpha: Any = 1
) -> Tensor:
    return _added(input, reductions.sum(bmm(batch1, batch2), 0, dtype=batch1.dtype), beta, alpha)


@operator("torch.einsum", Memory.OWN)
def einsum(equation: Any, *operands: Any) -> Tensor:
    if not isinstance(equation, str):
        raise refusal("einsum() with lists of axes")
    if len(operands) == 1 and isinstance(operands[0], tuple | list):
        operands = tuple(operands[0])
    result = our_einsum(equation, *operands)._snapshot()
    if len(operands) == 1:  # where nothing is summed, PyTorch gives a view
        capture_trace().add_possible_view(result, operands[0])
    return result


@operator("inner", Memory.DENSE)
def inner(input: Tensor, other: Tensor) -> Tensor:
    if not (input.ndim and other.ndim):
        return mul(input, other)
    return array.tensordot(input, other, (-1, -1))


@operator("_C._VariableFunctions.tensordot", Memory.DENSE)
def tensordot(a: Tensor, b: Tensor, left: Any, right: Any) -> Tensor:
    """A paired axis of size 1 broadcasts."""
    require_kinds("iuf", "tensordot", a, b)
    shapes = list(a.type.shape), list(b.type.shape)
    for i, j in zip(
        checks.normal_axes(left, a.ndim), checks.normal_axes(right, b.ndim), strict=True
    ):
        (size,) = movement.broadcast_shapes("tensordot", [(shapes[0][i],), (shapes[1][j],)])
        shapes[0][i] = shapes[1][j] = size
    a, b = movement.broadcast_to(a, shapes[0]), movement.broadcast_to(b, shapes[1])
    return array.tensordot(a, b, (left, right))


@operator("linalg.vecdot", Memory.DENSE)
def vecdot(x: Tensor, y: Tensor, *, dim: int = -1) -> Tensor:
    require_kinds("f", "vecdot", x, y)
    return sum_(x * y, dim)


@operator("linalg.multi_dot", Memory.CONTIGUOUS)
def multi_dot(tensors: Sequence[Tensor]) -> Tensor:
    return functools.reduce(matmul, tensors)


add_row("torch.chain_matmul", lambda *matrices: multi_dot(matrices).clone())


@operator("kron", Memory.DENSE)
def kron(input: Tensor, other: Tensor) -> Tensor:
    a, b = (movement.with_rank(x, max(input.ndim, other.ndim)) for x in promoted(input, other))
    outer_part = movement.reshape_unchecked(a, [s for size in a.type.shape for s in (size, 1)])
    inner_part = movement.reshape_unchecked(b, [s for size in b.type.shape for s in (1, size)])
    shape = [m * n for m, n in zip(a.type.shape, b.type.shape, strict=True)]
    return movement.reshape_unchecked(outer_part * inner_part, shape)


@operator("linalg.cross", Memory.DENSE)
def linalg_cross(input: Tensor, other: Tensor, *, dim: int = -1) -> Tensor:
    return linalg.cross(input, other, axis=dim)


@operator("cross", Memory.DENSE)
def cross(input: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    if dim is None:
        dim = next((axis for axis, size in enumerate(input.shape) if size == 3), -1)
    return linalg_cross(input, other, dim=dim)


@operator("trace", Memory.DENSE)
def trace(input: Tensor) -> Tensor:
    checks.require_rank("trace()", input.type, 2, "(rows, columns)")
    return sum_(array.diagonal(input))


@operator("matrix_power linalg.matrix_power")
def matrix_power(input: Tensor, n: int) -> Tensor:
    if n < 0:
        raise refusal("A negative power of a matrix")
    return linalg.matrix_power(input, int(n))


@operator("torch.vander", Memory.DENSE)
def vander(x: Tensor, N: Any = None, increasing: bool = False) -> Tensor:
    count = x.type.shape[-1] if N is None else scalar.to_dim(N)
    factors = where(creation.iota(count) == 0, True, movement.expand_dims(x, x.ndim))
    powers = statistics.cumulative_prod(cast(factors, sum_(x).dtype), -1)
    return powers if increasing else movement.flip(powers, [x.ndim])


add_row("linalg.vander", lambda x, *, N=None: vander(movement.with_rank(x, 1), N, True))
