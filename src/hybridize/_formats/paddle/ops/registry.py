"""The table that the modules beside this one fill, and what they all need."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from hybridize._formats.operators import values
from hybridize._formats.operators.table import OperatorTable, choose
from hybridize._formats.paddle.program import DTYPES
from hybridize._ir import DType, dtypes
from hybridize._ops import Tensor, movement

OPERATORS = OperatorTable()
operator = OPERATORS.add
_FIRST = ("NC", "NCL", "NCW", "NCHW", "NCDHW", "AnyLayout")
_LAST = ("NLC", "NWC", "NHWC", "NDHWC")


def as_dtype(dtype: Any, default: DType = dtypes.float32) -> DType:
    """A dtype given by name or by number."""
    if dtype in (None, -1):
        return default
    return values.as_dtype(choose("dtype", dtype, DTYPES) if isinstance(dtype, int) else dtype)


def channels_last(data_format: str) -> bool:
    return choose("data_format", data_format, _FIRST + _LAST) in _LAST


def channels_first(function: Callable[[Tensor], Tensor], x: Tensor, data_format: str) -> Tensor:
    """Apply a function that needs the channels on axis 1."""
    if not channels_last(data_format):
        return function(x)
    return movement.move_axis(function(movement.move_axis(x, -1, 1)), 1, -1)
