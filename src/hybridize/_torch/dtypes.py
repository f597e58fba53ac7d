"""PyTorch's dtypes and devices, and its rules of promotion."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import torch

from hybridize._errors import CaptureError, DTypeError
from hybridize._ir import DType, dtypes
from hybridize._ops import creation, elementwise
from hybridize._ops.scalar import Scalar
from hybridize._ops.tensor import Tensor

CPU = torch.device("cpu")
THEIRS: dict[DType, torch.dtype] = {dtype: getattr(torch, dtype.name) for dtype in dtypes.ALL}
_OURS: dict[object, DType] = {theirs: ours for ours, theirs in THEIRS.items()}
_OURS |= {bool: dtypes.bool_, int: dtypes.int64, float: dtypes.float64}
_CATEGORIES = {"b": 0, "u": 1, "i": 1, "f": 2}
_OF_NUMBERS = {bool: dtypes.bool_, int: dtypes.int64, float: dtypes.float32}


def our_dtype(dtype: object) -> DType:
    if isinstance(dtype, np.dtype):
        return dtype
    if dtype not in _OURS:
        is_half = dtype in (torch.float16, torch.bfloat16)
        fix = "Convert the model and its inputs with .float()." if is_half else "Use real numbers."
        raise CaptureError(f"A graph has no tensors of {dtype}. {fix}")
    return _OURS[dtype]


def promote(a: DType, b: DType) -> DType:
    return _OURS[torch.promote_types(THEIRS[a], THEIRS[b])]


def _rank_and_dtype(operand: Any) -> tuple[int, DType]:
    if isinstance(operand, Tensor):
        return (0 if operand.ndim else 1), operand.dtype
    if isinstance(operand, np.generic):
        operand = operand.item()
    kind = operand.kind if isinstance(operand, Scalar) else type(operand)
    if kind not in _OF_NUMBERS:
        raise CaptureError(f"A graph computes with tensors and real numbers, not {kind.__name__}.")
    return 2, _OF_NUMBERS[kind]


def result_type(*operands: Any) -> DType:
    """Tensors with axes decide, then those without, then numbers; each only if of a higher kind."""
    ranked = [_rank_and_dtype(operand) for operand in operands]
    result = None
    for rank in sorted({rank for rank, _ in ranked}):
        dtype = functools.reduce(promote, (dtype for own, dtype in ranked if own == rank))
        if result is None:
            result = dtype
        elif _CATEGORIES[dtype.kind] > _CATEGORIES[result.kind]:
            result = promote(result, dtype)
    assert result is not None
    return result


def number_dtype(number: Any) -> DType:
    """What a number makes on its own. A tensor that is given for a number counts as one."""
    kind = result_type(number).kind
    return {"b": dtypes.bool_, "f": dtypes.float32}.get(kind, dtypes.int64)


def floating(dtype: DType) -> DType:
    return dtype if dtype.kind == "f" else dtypes.float32


def cast(operand: Any, dtype: DType) -> Tensor:
    """A tensor or a number as a tensor of this dtype. An integer that does not fit wraps around."""
    if not isinstance(operand, Tensor):
        if isinstance(operand, Scalar):
            operand = operand.tensor()
        else:
            with np.errstate(all="ignore"):
                return creation.constant(np.array(operand).astype(dtype))
    return elementwise.astype(operand, dtype)


def promoted(*operands: Any, to_float: bool = False) -> list[Tensor]:
    dtype = result_type(*operands)
    return [cast(operand, floating(dtype) if to_float else dtype) for operand in operands]


def as_float(x: Any) -> Tensor:
    return cast(x, floating(result_type(x)))


def require_kinds(kinds: str, name: str, *tensors: Tensor) -> None:
    """Raise as PyTorch does, unless the tensors have one dtype, of one of NumPy's `kinds`."""
    found = dict.fromkeys(x.dtype for x in tensors)
    if len(found) > 1 or tensors[0].dtype.kind not in kinds:
        names = " and ".join(map(str, found))
        raise DTypeError(f"{name}() is not defined for {names}. Convert with .to(dtype).")
