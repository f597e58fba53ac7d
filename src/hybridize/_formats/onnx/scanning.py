"""Reading an ONNX file so that its weights never pass through protobuf.

Protobuf would copy each weight twice, into its message and out again. So the file's fields are
scanned first, and the raw data of the main graph's initializers goes straight into arrays.
"""

from __future__ import annotations

import os
from pathlib import Path
from typing import IO, NamedTuple

from hybridize._formats.untrusted_files import format_error, open_file, read_buffer
from hybridize._ops.op import Array

_VARINT, _SIZED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
_FIELDS = (7, 5, 9)  # `ModelProto.graph`, `GraphProto.initializer` and `TensorProto.raw_data`
_ROUTE = tuple(field << 3 | _SIZED for field in _FIELDS)
NOT_A_MODEL = "it is truncated, or is not an ONNX model."


class Scanned(NamedTuple):
    path: Path
    lean: bytes  # the model's message, without the raw data
    raw_data: dict[int, Array]  # by the initializer's position


def scan(path: Path) -> Scanned:
    with open_file(path) as file:
        scanner = _Scanner(file)
        try:
            lean = scanner.message(os.fstat(file.fileno()).st_size, _ROUTE)
            return Scanned(path, lean, scanner.raw_data)
        except ValueError:
            raise format_error(path, NOT_A_MODEL) from None


class _Scanner:
    def __init__(self, file: IO[bytes]) -> None:
        self.file = file
        self.raw_data: dict[int, Array] = {}
        self.initializers = 0

    def message(self, end: int, route: tuple[int, ...]) -> bytes:
        """The message that lasts until `end`, less the field that the keys in `route` lead to."""
        kept = []
        while (start := self.file.tell()) < end:
            key = self._varint()
            size = self._size(key & 7)
            stop = self.file.tell() + size
            if stop > end:
                raise ValueError("a field is longer than its message")
            if key != route[0]:
                self.file.seek(start)
                kept.append(self.file.read(stop - start))
            elif len(route) == 1:
                self.raw_data[self.initializers] = read_buffer(self.file, size)
            else:
                inner = self.message(stop, route[1:])
                kept += [_encoded(key), _encoded(len(inner)), inner]
                self.initializers += len(route) == 2
        return b"".join(kept)

    def _size(self, encoding: int) -> int:
        """How many bytes of a field are left after any number that follows its key."""
        if encoding in _FIXED_SIZES:
            return _FIXED_SIZES[encoding]
        if encoding not in (_VARINT, _SIZED):
            raise ValueError("a field has an unknown encoding")
        number = self._varint()
        return number if encoding == _SIZED else 0

    def _varint(self) -> int:
        value = 0
        for shift in range(0, 70, 7):
            (byte,) = self.file.read(1)
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
        raise ValueError("a number is too long")


def _encoded(number: int) -> bytes:
    return (
        bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _encoded(number >> 7)
    )
