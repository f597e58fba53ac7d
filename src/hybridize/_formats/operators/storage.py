"""Finding weight files, and reading them with every declared size checked first."""

from __future__ import annotations

import math
import os
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from hybridize._formats.untrusted_files import format_error, read_buffer, valid_booleans
from hybridize._ops.op import Array

MAX_RANK = 32


class Cursor:
    """Reads little-endian fields from a file, front to back."""

    def __init__(self, file: IO[bytes], path: Any) -> None:
        self.file = file
        self.path = path
        self.remaining = os.fstat(file.fileno()).st_size

    def _claim(self, count: int) -> int:
        if not 0 <= count <= self.remaining:
            cause = f"it is truncated or corrupt: {count} bytes are due, {self.remaining} are left."
            raise format_error(self.path, cause)
        self.remaining -= count
        return count

    def take(self, count: int) -> memoryview:
        return memoryview(self.file.read(self._claim(count)))

    def integer(self, code: str) -> int:
        """The next integer, of the type that this `struct` code names."""
        data = self.take(struct.calcsize("<" + code))
        return int.from_bytes(data, "little", signed=code.islower())

    def array(self, dtype: str, shape: Sequence[int]) -> Array:
        if len(shape) > MAX_RANK or any(not 0 <= size < 1 << 40 for size in shape):
            raise format_error(self.path, f"it is corrupt: an array has the shape {shape[:8]}.")
        stored = np.dtype("uint16" if dtype == "bfloat16" else dtype)
        flat = read_buffer(self.file, self._claim(math.prod(shape) * stored.itemsize)).view(stored)
        return (from_bfloat16(flat) if dtype == "bfloat16" else valid_booleans(flat)).reshape(shape)


def from_bfloat16(bits: Array) -> Array:
    return (bits.astype(np.uint32) << 16).view(np.float32)


def widened(array: Array) -> Array:
    """Half precision is stored, but computed with as float32."""
    return array.astype(np.float32) if array.dtype == np.float16 else array


def files_beside(path: Path, suffix: str) -> list[Path]:
    return sorted(p for p in path.parent.iterdir() if p.suffix.lower() == suffix and p.is_file())
