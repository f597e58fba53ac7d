"""Arrays in a GPU's memory. They stand wherever a NumPy array is a tensor's value."""

from __future__ import annotations

import math
from typing import Any, ClassVar, Protocol

import numpy as np

from hybridize._ir import DType
from hybridize._ops.op import Array

CPU = "cpu"
ALIGNMENT = 16


class Gpu(Protocol):
    """What an array needs of its device."""

    name: str
    dlpack: tuple[int, int]  # DLPack's kind of device, and its number

    def upload(self, array: Array) -> DeviceArray: ...

    def download(self, array: DeviceArray) -> Array: ...

    def copy(self, array: DeviceArray) -> DeviceArray: ...

    def wait(self) -> None: ...


class DeviceArray:
    """Dense, and aligned to 16 bytes unless it is a scalar. `memory` keeps its elements alive."""

    __slots__ = ("__weakref__", "address", "dtype", "gpu", "memory", "shape", "size")

    # Whether this process has opened a GPU. Until then, nothing needs to look for such arrays.
    in_use: ClassVar[bool] = False

    def __init__(
        self, gpu: Gpu, memory: Any, address: int, dtype: DType, shape: tuple[int, ...]
    ) -> None:
        self.gpu, self.memory, self.address = gpu, memory, address
        self.dtype, self.shape, self.size = dtype, shape, math.prod(shape)

    @property
    def device(self) -> str:
        return self.gpu.name

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def part(self, shape: tuple[int, ...], start: int = 0) -> DeviceArray:
        """The elements from `start` on, in the same memory."""
        address = self.address + start * self.dtype.itemsize
        return DeviceArray(self.gpu, self.memory, address, self.dtype, shape)

    # All that follows waits for the device, and copies.

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.gpu.download(self), dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        from hybridize._ops.devices import moved_array

        return moved_array, (self.gpu.download(self), self.device)

    def __int__(self) -> int:
        return int(self.item())

    def __bool__(self) -> bool:
        return bool(self.item())

    def item(self) -> Any:
        return self.gpu.download(self).item()

    def tobytes(self) -> bytes:
        return self.gpu.download(self).tobytes()


def is_contiguous(array: Any) -> bool:
    return isinstance(array, DeviceArray) or array.flags.c_contiguous
