"""Dtypes, constants, and what the Array API lets a program ask about them."""

from __future__ import annotations

import builtins
import functools
from math import e, inf, nan, pi
from typing import Any, NamedTuple

import numpy as np

from hybridize._array.calling import listed, on_tensor
from hybridize._errors import ArgumentError, DTypeError
from hybridize._ir import DType, dtypes
from hybridize._ir.dtypes import bool_ as bool
from hybridize._ir.dtypes import (
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
    uint16,
    uint32,
    uint64,
)
from hybridize._ops import devices, elementwise
from hybridize._ops.device_array import CPU
from hybridize._ops.tensor import Tensor

__all__ = [
    "astype", "bool", "can_cast", "double", "e", "finfo", "float32", "float64", "iinfo", "inf",
    "int16", "int32", "int64", "int8", "is_tensor", "isdtype", "long", "nan", "newaxis", "pi",
    "result_type", "uint16", "uint32", "uint64", "uint8",
]  # fmt: skip

newaxis = None
long, double = int64, float64

_KINDS = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "iu",
    "real floating": "f",
    "complex floating": "",
    "numeric": "iuf",
}


class FloatInfo(NamedTuple):
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType

    @property
    def tiny(self) -> float:
        return self.smallest_normal


class IntegerInfo(NamedTuple):
    bits: int
    max: int
    min: int
    dtype: DType


def _dtype_of(item: Any) -> DType:
    return dtypes.as_dtype(
        item.dtype if isinstance(item, Tensor | np.ndarray | np.generic) else item
    )


def finfo(type: Any, /) -> FloatInfo:
    """The limits of a float dtype, or of a tensor's."""
    dtype = _dtype_of(type)
    if dtype.kind != "f":
        raise DTypeError(f"finfo describes floats, not {dtype}. Use iinfo for integers.")
    info = np.finfo(dtype)
    limits = (info.eps, info.max, info.min, info.smallest_normal)
    return FloatInfo._make((info.bits, *map(float, limits), dtype))


def iinfo(type: Any, /) -> IntegerInfo:
    """The limits of an integer dtype, or of a tensor's."""
    dtype = _dtype_of(type)
    if dtype.kind not in "iu":
        raise DTypeError(f"iinfo describes integers, not {dtype}. Use finfo for floats.")
    info = np.iinfo(dtype)
    return IntegerInfo(info.bits, info.max, info.min, dtype)


def isdtype(dtype: Any, kind: Any) -> builtins.bool:
    """Whether a dtype is a given one, is of a kind such as "integral", or is any of a tuple."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, each) for each in kind)
    if not isinstance(kind, str):
        return dtypes.as_dtype(dtype) == dtypes.as_dtype(kind)
    if kind not in _KINDS:
        raise ArgumentError(f"{kind!r} is not a kind of dtype. Use one of: {', '.join(_KINDS)}.")
    return dtypes.as_dtype(dtype).kind in _KINDS[kind]


def result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype that tensors, dtypes and Python numbers promote to."""
    kinds = [elementwise.number_kind(item) for item in arrays_and_dtypes]
    strong = [_dtype_of(x) for x, kind in zip(arrays_and_dtypes, kinds, strict=True) if not kind]
    if not strong:
        raise ArgumentError("result_type needs at least one tensor or dtype.")
    dtype = functools.reduce(dtypes.promote, strong)
    return functools.reduce(dtypes.promote_weak, filter(None, kinds), dtype)


def can_cast(from_: Any, to: Any, /) -> builtins.bool:
    """Whether the two dtypes promote to the second."""
    source, target = _dtype_of(from_), dtypes.as_dtype(to)
    try:
        return dtypes.promote(source, target) == target
    except DTypeError:
        return False


@on_tensor
def astype(x: Tensor, dtype: Any, /, *, copy: builtins.bool = True, device: Any = None) -> Tensor:
    """Convert. A float is cut towards zero and clamped to an integer's range; NaN becomes 0."""
    converted = elementwise.astype(devices.moved(x, device), dtypes.as_dtype(dtype))
    return x.clone() if copy and converted is x else converted


def is_tensor(item: Any, /) -> builtins.bool:
    return isinstance(item, Tensor)


class NamespaceInfo:
    """The Array API's inspection namespace."""

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 64}

    def default_device(self) -> str:
        return CPU

    def devices(self) -> list[str]:
        return [CPU]

    def default_dtypes(self, *, device: Any = None) -> dict[str, DType | None]:
        devices.available(device or CPU)
        return {
            "real floating": float32,
            "complex floating": None,
            "integral": int64,
            "indexing": int64,
        }

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, DType]:
        devices.available(device or CPU)
        return {d.name: d for d in dtypes.ALL if kind is None or isdtype(d, listed(kind))}


def namespace_info() -> NamespaceInfo:
    return NamespaceInfo()
