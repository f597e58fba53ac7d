"""What the two kinds of device share: the interface, and a caching allocator above it."""

from __future__ import annotations

import contextlib
import gc
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from hybridize._errors import AllocationError
from hybridize._ir import DType
from hybridize._ops.device_array import DeviceArray
from hybridize._ops.op import Array

if TYPE_CHECKING:
    from hybridize._cuda.kernels.writer import Function

_SMALLEST_BLOCK = 512
_MOST_BYTES = 1 << 62


class Block:
    """Memory of a device, which goes back to its cache when no array holds it."""

    __slots__ = ("address", "capacity", "spares")

    def __init__(self, address: int, capacity: int, spares: list[int]) -> None:
        self.address, self.capacity, self.spares = address, capacity, spares

    def __del__(self) -> None:
        self.spares.append(self.address)


def _capacity(size: int) -> int:
    """Eight classes to each power of two, so that sizes which vary a little share their blocks."""
    grain = max(_SMALLEST_BLOCK, 1 << max(size.bit_length() - 4, 0))
    return max(-(-size // grain), 1) * grain


class Device(ABC):
    """All work goes into one queue. So a block can be reused as soon as the host lets go of it."""

    def __init__(self, index: int, architecture: int, dlpack: tuple[int, int]) -> None:
        self.name = f"cuda:{index}"
        self.architecture = architecture
        self.dlpack = dlpack
        self._spares: dict[int, list[int]] = defaultdict(list)  # by capacity

    @abstractmethod
    def _reserve(self, size: int) -> int | None:
        """The address of new memory, or None if there is too little."""

    @abstractmethod
    def _release(self, address: int) -> None: ...

    @abstractmethod
    def _write(self, target: int, source: int, size: int) -> None:
        """From the host, whose memory is free to change once this returns."""

    @abstractmethod
    def _read(self, target: int, source: int, size: int) -> None:
        """To the host, after all earlier work."""

    @abstractmethod
    def _copy(self, target: int, source: int, size: int) -> None: ...

    @abstractmethod
    def prepare(self, functions: Collection[Function]) -> None:
        """Make these ready to be launched."""

    @abstractmethod
    def launch(
        self, function: Function, programs: int, arguments: Sequence[DeviceArray | int]
    ) -> None:
        """A null pointer is given as 0."""

    @abstractmethod
    def wait(self) -> None: ...

    def empty(self, dtype: DType, shape: tuple[int, ...], room: int = 0) -> DeviceArray:
        """A new array, in a block of at least `room` bytes."""
        array = DeviceArray(self, None, 0, dtype, shape)
        array.memory = self._block(_capacity(max(array.nbytes, room)))
        array.address = array.memory.address
        return array

    def _block(self, capacity: int) -> Block:
        spares = self._spares[capacity]
        try:
            return Block(spares.pop(), capacity, spares)
        except IndexError:
            address = self._reserve(capacity) if capacity < _MOST_BYTES else None
        if address is None and capacity < _MOST_BYTES:
            gc.collect()
            self.empty_cache()
            address = self._reserve(capacity)
        if address is None:
            raise AllocationError(
                f"{self.name} has no memory left for {capacity:,} bytes. "
                "Use a smaller batch, or free tensors that are no longer needed."
            )
        return Block(address, capacity, spares)

    def empty_cache(self) -> None:
        self.wait()
        for spares in list(self._spares.values()):
            with contextlib.suppress(IndexError):  # another thread may take the last
                while True:
                    self._release(spares.pop())

    def upload(self, array: Any) -> DeviceArray:
        dense = np.asarray(array, order="C")
        result = self.empty(dense.dtype, dense.shape)
        if dense.size:
            self._write(result.address, dense.ctypes.data, dense.nbytes)
        return result

    def download(self, array: DeviceArray) -> Array:
        result = np.empty(array.shape, array.dtype)
        if array.size:
            self._read(result.ctypes.data, array.address, array.nbytes)
        return result

    def copy(self, array: DeviceArray, room: int = 0) -> DeviceArray:
        result = self.empty(array.dtype, array.shape, room)
        if array.size:
            self._copy(result.address, array.address, array.nbytes)
        return result
