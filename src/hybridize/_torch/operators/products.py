"""Sums of products."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from hybridize._array import products as array
from hybridize._array.einsum import einsum as our_einsum
from hybridize._errors import ShapeError
from hybridize._ops import checks, movement, products, reductions
from hybridize._ops.tensor import Tensor
from hybridize._torch.dtypes import cast, promoted, require_kinds
from hybridize._torch.table import Memory, add_row, capture_trace, operator, refusal

Product = Callable[[Tensor, Tensor], Tensor]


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
