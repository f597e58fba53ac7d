"""Just enough of the protobuf wire format to read a program."""

from __future__ import annotations

import struct
from typing import Any

_FIXED = {1: "<d", 5: "<f"}


def _varint(data: memoryview, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        if at >= len(data):
            raise ValueError("it is truncated")
        byte = data[at]
        at = at + 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return (value + (1 << 63)) % (1 << 64) - (1 << 63), at
    raise ValueError("a number is too long")


class Message:
    """The fields of one message by number. Nested ones are decoded when asked for."""

    def __init__(self, data: memoryview) -> None:
        self.fields: dict[int, list[Any]] = {}
        at = 0
        value: Any
        while at < len(data):
            key, at = _varint(data, at)
            if key & 7 == 0:
                value, at = _varint(data, at)
            elif key & 7 in (1, 2, 5):
                code = _FIXED.get(key & 7)
                size, at = (struct.calcsize(code), at) if code else _varint(data, at)
                if not 0 <= size <= len(data) - at:
                    raise ValueError("it is truncated")
                value = data[at : at + size]
                at = at + size
                value = struct.unpack(code, value)[0] if code else value
            else:
                raise ValueError("a field has an unknown encoding")
            self.fields.setdefault(key >> 3, []).append(value)

    def messages(self, field: int) -> list[Message]:
        return [Message(memoryview(data)) for data in self.fields.get(field, [])]

    def message(self, field: int) -> Message:
        return (self.messages(field) or [Message(memoryview(b""))])[-1]

    def texts(self, field: int) -> list[str]:
        return [str(data, "utf-8") for data in self.fields.get(field, [])]

    def text(self, field: int) -> str:
        return (self.texts(field) or [""])[-1]

    def numbers(self, field: int) -> list[Any]:
        found = self.fields.get(field, [])
        if any(isinstance(item, memoryview) for item in found):
            raise ValueError("a number is stored as bytes")
        return found

    def number(self, field: int) -> Any:
        return (self.numbers(field) or [0])[-1]
