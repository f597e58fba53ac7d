"""DLPack for device arrays.

NumPy makes and takes the capsules, as if the memory were the host's: it never reads the elements.
Only the record of the device is rewritten on the way.
"""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from hybridize._errors import SharingError
from hybridize._ir import dtypes
from hybridize._ops.device_array import ALIGNMENT, DeviceArray, Gpu
from hybridize._ops.op import Array

HOST = (1, 0)  # a kind of device, and its number
CUDA = 2
_LEGACY_DEFAULT_STREAM = 1
# Where a capsule of each name has its `DLDevice`: after the data pointer of its `DLTensor`.
_DEVICE_OFFSETS = {b"dltensor": 8, b"dltensor_versioned": 40}
_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _relabelled(capsule: Any, device: tuple[int, int]) -> Any:
    name = _name_of(capsule)
    address = _pointer_of(capsule, name) + _DEVICE_OFFSETS[name]
    (ctypes.c_int32 * 2).from_address(address)[:] = list(device)
    return capsule


class _Exported:
    def __init__(self, array: DeviceArray, read_only: bool) -> None:
        self.array = array
        self.__array_interface__ = {
            "data": (array.address, read_only),
            "shape": array.shape,
            "typestr": array.dtype.str,
            "version": 3,
        }


def export(array: DeviceArray, copy: bool | None, stream: Any, max_version: Any) -> Any:
    """A capsule: of the array itself, read-only, if `copy` is False, else of a copy on the device."""
    device, shares = array.gpu, copy is False
    disguised = np.asarray(_Exported(array if shares else device.copy(array), shares))
    if stream not in (None, -1, _LEGACY_DEFAULT_STREAM):
        device.wait()
    return _relabelled(disguised.__dlpack__(max_version=max_version), device.dlpack)


class _Disguised:
    def __init__(self, source: Any, stream: int | None) -> None:
        self.source, self.stream = source, stream

    def __dlpack__(self, max_version: Any = None, **unused: Any) -> Any:
        return _relabelled(
            self.source.__dlpack__(stream=self.stream, max_version=max_version), HOST
        )


def take(device: Gpu, source: Any, copy: bool | None) -> DeviceArray:
    """Another library's array: its own memory if `copy` is False, else a copy on the device."""
    stream = None if device.dlpack == HOST else _LEGACY_DEFAULT_STREAM
    owner: Array = np.from_dlpack(_Disguised(source, stream))
    array = DeviceArray(device, owner, owner.ctypes.data, dtypes.as_dtype(owner.dtype), owner.shape)
    if not owner.flags.c_contiguous:
        raise SharingError("An array on a GPU must be contiguous. Call its contiguous() first.")
    if copy is False and array.address % ALIGNMENT:
        raise SharingError(f"This array is not aligned to {ALIGNMENT} bytes. Leave out copy=False.")
    if copy is False:
        return array
    own = device.copy(array)
    device.wait()  # the other library may reuse its memory on a stream of its own
    return own
