"""Reading diagonals, and making matrices of them."""

from __future__ import annotations

from typing import Any

from hybridize._array import products, shaping
from hybridize._errors import ShapeError
from hybridize._ir import dtypes, sizes
from hybridize._ops import creation, movement, scalar
from hybridize._ops.tensor import Tensor
from hybridize._ops.views import with_moved
from hybridize._torch.dtypes import cast
from hybridize._torch.operators.joining import cat
from hybridize._torch.table import Memory, add_row, operator, refusal


@operator("diagonal", Memory.VIEW)
@operator("torch.diagonal_copy")
def diagonal(input: Tensor, offset: Any = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    return products.diagonal(shaping.moveaxis(input, (dim1, dim2), (-2, -1)), offset=offset)


@operator("linalg.diagonal", Memory.VIEW)
def _last_diagonal(A: Tensor, *, offset: Any = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    return diagonal(A, offset, dim1, dim2)


@operator("diagonal_scatter", Memory.DENSE)
def diagonal_scatter(
    input: Tensor, src: Tensor, offset: Any = 0, dim1: int = 0, dim2: int = 1
) -> Tensor:
    return with_moved(input, lambda x: diagonal(x, offset, dim1, dim2), cast(src, input.dtype))


@operator("Tensor.fill_diagonal_")
def fill_diagonal_(x: Tensor, fill_value: Any) -> Tensor:
    if x.ndim != 2:
        raise refusal("fill_diagonal_ of a tensor that is no matrix")
    line = movement.broadcast_to(cast(fill_value, x.dtype), [sizes.smaller(*x.type.shape)])
    return diagonal_scatter(x, line)


@operator("diag_embed", Memory.CONTIGUOUS)
def diag_embed(input: Tensor, offset: Any = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    *batch, length = input.type.shape
    shift = scalar.to_dim(offset)
    side = length + sizes.larger(shift, -shift)
    blank = creation.full((*batch, side, side), 0, input.dtype)
    return shaping.moveaxis(diagonal_scatter(blank, input, shift, -2, -1), (-2, -1), (dim1, dim2))


@operator("diag", Memory.CONTIGUOUS)
def diag(input: Tensor, diagonal: Any = 0) -> Tensor:
    if input.ndim not in (1, 2):
        raise ShapeError(f"diag needs a vector or a matrix, not shape {input.type.shape}.")
    if input.ndim == 1:
        return diag_embed(input, diagonal)
    return products.diagonal(input, offset=diagonal)


add_row("diagflat", lambda input, offset=0: diag_embed(shaping.flat(input), offset))


@operator("torch.block_diag", Memory.CONTIGUOUS)
def block_diag(*tensors: Tensor) -> Tensor:
    if not tensors:
        return creation.full((1, 0), 0, dtypes.float32)
    blocks = [movement.with_rank(x, 2) for x in tensors]
    widths = [block.type.shape[1] for block in blocks]
    rows = [
        movement.pad(block, [0, sum(widths[:at])], [0, sum(widths[at + 1 :])])
        for at, block in enumerate(blocks)
    ]
    return cat(rows)
