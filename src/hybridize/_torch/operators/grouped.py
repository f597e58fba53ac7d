"""The product that mixtures of experts use: each run of rows by a matrix of its own."""

from __future__ import annotations

from typing import Any

from hybridize._ops import creation, movement
from hybridize._ops.scalar import fixed
from hybridize._ops.tensor import Tensor
from hybridize._torch.table import operator, refusal


@operator("torch._grouped_mm")
def grouped_mm(
    input: Tensor, mat2: Tensor, offs: Any = None, bias: Any = None, out_dtype: Any = None
) -> Tensor:
    """`offs` has the end of each run. Rows after the last, which PyTorch leaves unset, are zero."""
    if bias is not None or out_dtype not in (None, input.dtype) or mat2.ndim != 3:
        raise refusal("This form of grouped_mm()")
    if offs is None:
        return input @ mat2
    ends = [offs[group].item() for group in range(fixed(mat2.type.shape[0], "grouped_mm"))]
    runs = zip([0, *ends], ends, strict=False)
    parts = [input[start:end] @ mat2[group] for group, (start, end) in enumerate(runs)]
    rest = creation.zeros(
        input.type.with_shape((input[ends[-1] :].type.shape[0], mat2.type.shape[2]))
    )
    return movement.reshape(
        movement.concat([*parts, rest]), (input.type.shape[0], rest.type.shape[1])
    )
