"""Elementwise arithmetic."""

from __future__ import annotations

from typing import Any

from hybridize._ops.tensor import Tensor
from hybridize._torch.dtypes import promoted
from hybridize._torch.table import Memory, operator


@operator("add Tensor.__add__ Tensor.__radd__", Memory.DENSE)
def add(input: Any, other: Any, *, alpha: Any = 1) -> Tensor:
    a, b = promoted(input, other)
    return a + (b if type(alpha) is int and alpha == 1 else b * alpha)
