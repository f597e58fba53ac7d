"""Products of matrices, and the determinant."""

from __future__ import annotations

from hybridize._array.einsum import einsum
from hybridize._formats.onnx.read.operators.control_flow import scan_over
from hybridize._formats.onnx.read.operators.selection import gather_elements
from hybridize._formats.onnx.read.registry import converts
from hybridize._ops import Tensor, checks, creation, dispatch, movement, products, reductions
from hybridize._ops import elementwise as e
from hybridize._ops.gathering import Take

converts("MatMul", name="matmul")(products.matmul)


@converts("Gemm", name="linear")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    checks.require_rank("Gemm", b.type, 2, "(rows, columns)")
    a = products.matrix_transpose(a) if transA and a.ndim > 1 else a
    b = products.matrix_transpose(b) if transB else b
    result = _times(a @ b, alpha)
    if c is not None and beta != 0:
        result = result + _times(c, beta)
    return e.astype(result, a.dtype)


def _times(x: Tensor, factor: float) -> Tensor:
    if factor == 1:
        return x
    if x.dtype.kind == "f":
        return x * factor
    return x * int(factor) if factor.is_integer() else creation.as_tensor(x, "float64") * factor


@converts("Einsum")
def einsum_(*operands: Tensor, equation: str) -> Tensor:
    return e.astype(einsum(equation, *operands), operands[0].dtype)


@converts("Det")
def determinant(x: Tensor) -> Tensor:
    """Gaussian elimination with partial pivoting."""
    *batch, rows, columns = x.type.shape
    size = checks.require_equal(rows, columns, "Det needs square matrices, not {}.", x.type.shape)
    places = creation.iota(size, -2, x.ndim)

    def column(matrix: Tensor, k: Tensor) -> Tensor:
        return movement.expand_dims(dispatch.apply(Take(x.ndim - 1), matrix, k), -1)

    def eliminate(k: Tensor, state: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        matrix, product = state
        candidates = e.where(places < k, -1, abs(column(matrix, k)))
        best = reductions.argmax(candidates, -2, keepdims=True)
        swap = e.where(places == k, best, e.where(places == best, k, places))
        matrix = gather_elements(matrix, movement.broadcast_to(swap, x.type.shape), axis=-2)
        top = movement.expand_dims(dispatch.apply(Take(x.ndim - 2), matrix, k), -2)
        pivot = column(top, k)
        factors = e.where(places > k, column(matrix, k) / e.where(pivot == 0, 1, pivot), 0)
        return [matrix - factors * top, product * e.where(best == k, pivot, -pivot)], []

    (_, product), _ = scan_over(eliminate, [x, creation.full((*batch, 1, 1), 1, x.dtype)], size)
    return movement.reshape_unchecked(product, batch)
