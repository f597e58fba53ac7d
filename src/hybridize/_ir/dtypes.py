"""The element types, which are NumPy's, and how they promote."""

from __future__ import annotations

from typing import Any

import numpy as np

from hybridize._errors import DTypeError

DType = np.dtype[Any]

bool_: DType = np.dtype("bool")
int8: DType = np.dtype("int8")
int16: DType = np.dtype("int16")
int32: DType = np.dtype("int32")
int64: DType = np.dtype("int64")
uint8: DType = np.dtype("uint8")
uint16: DType = np.dtype("uint16")
uint32: DType = np.dtype("uint32")
uint64: DType = np.dtype("uint64")
float32: DType = np.dtype("float32")
float64: DType = np.dtype("float64")

ALL = (bool_, int8, int16, int32, int64, uint8, uint16, uint32, uint64, float32, float64)
DEFAULTS: dict[type, DType] = {bool: bool_, int: int64, float: float32}
_BY_NAME = {dtype.name: dtype for dtype in ALL}
_CANONICAL = {dtype: dtype for dtype in ALL}
_KIND_ORDER = {"b": 0, "i": 1, "u": 1, "f": 2}


def as_dtype(dtype: Any) -> DType:
    """The dtype that a name, a NumPy type or a Python type stands for."""
    if isinstance(dtype, np.dtype) and dtype in _CANONICAL:
        return _CANONICAL[dtype]
    if isinstance(dtype, type) and dtype in DEFAULTS:
        return DEFAULTS[dtype]
    try:
        return _BY_NAME[np.dtype(dtype).name if dtype is not None else ""]
    except (TypeError, ValueError, KeyError):
        known = ", ".join(_BY_NAME)
        raise DTypeError(f"{dtype!r} is not a supported dtype. Use one of: {known}.") from None


def is_supported(dtype: DType) -> bool:
    return _CANONICAL.get(dtype) is dtype


def promote(a: DType, b: DType) -> DType:
    """The dtype of two tensors combined. A float meeting an integer keeps its width."""
    if a == b:
        return a
    if _KIND_ORDER[a.kind] != _KIND_ORDER[b.kind]:
        return a if _KIND_ORDER[a.kind] > _KIND_ORDER[b.kind] else b
    result = np.promote_types(a, b)
    if result.kind == "f" and a.kind != "f":
        raise DTypeError(f"No integer dtype holds both {a} and {b}. Convert one with astype.")
    return as_dtype(result)


def promote_weak(dtype: DType, number: type) -> DType:
    """The dtype of a tensor combined with a Python number of type `number`."""
    default = DEFAULTS[number]
    return default if _KIND_ORDER[default.kind] > _KIND_ORDER[dtype.kind] else dtype


def extreme(dtype: DType, highest: bool) -> Any:
    """The greatest or the least value of a dtype."""
    if dtype.kind == "f":
        return np.inf if highest else -np.inf
    if dtype.kind == "b":
        return highest
    return np.iinfo(dtype).max if highest else np.iinfo(dtype).min
