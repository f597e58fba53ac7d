"""Finding weight files, and reading them with every declared size checked first."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hybridize._formats.reading import format_error, read_bytes
from hybridize._ops.op import Array

MAX_RANK = 32


class Cursor:
    """Reads little-endian fields from a file, front to back."""

    def __init__(self, path: Any) -> None:
        self.path, self.rest = path, memoryview(read_bytes(path))

    def take(self, count: int) -> memoryview:
        if not 0 <= count <= len(self.rest):
            cause = f"it is truncated or corrupt: {count} bytes are due, {len(self.rest)} are left."
            raise format_error(self.path, cause)
        taken, self.rest = self.rest[:count], self.rest[count:]
        return taken

    def integer(self, code: str) -> int:
        return int(struct.unpack("<" + code, self.take(struct.calcsize("<" + code)))[0])

    def array(self, dtype: str, shape: Sequence[int]) -> Array:
        if len(shape) > MAX_RANK or any(not 0 <= size < 1 << 40 for size in shape):
            raise format_error(self.path, f"it is corrupt: an array has the shape {shape[:8]}.")
        stored = np.dtype("uint16" if dtype == "bfloat16" else dtype).newbyteorder("<")
        flat = np.frombuffer(self.take(math.prod(shape) * stored.itemsize), stored)
        if dtype == "bfloat16":
            return from_bfloat16(flat).reshape(shape)
        return (flat.view("uint8") != 0 if dtype == "bool" else flat.astype(dtype)).reshape(shape)


def from_bfloat16(bits: Array) -> Array:
    return (bits.astype(np.uint32) << 16).view(np.float32)


def widened(array: Array) -> Array:
    """Half precision is stored, but computed with as float32."""
    return array.astype(np.float32) if array.dtype == np.float16 else array


def files_beside(path: Path, suffix: str) -> list[Path]:
    return sorted(p for p in path.parent.iterdir() if p.suffix.lower() == suffix and p.is_file())
