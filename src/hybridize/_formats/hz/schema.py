"""The format's limits, and typed access to JSON that nobody has vouched for."""

from __future__ import annotations

import reprlib
from typing import Any, TypeVar

VERSION = 2

MAX_JSON_BYTES = 1 << 28
MAX_NESTING = 64  # of regions, of argument structure, and of tuples in an attribute
MAX_RANK = 64
MAX_SIZE_DEPTH = 100
MAX_SIZE_TERMS = 1024
MAX_SIZE_WEIGHT = 1 << 18  # the length of a size expression when it is written out in full

T = TypeVar("T")


class Malformed(Exception):
    """A document breaks the format. Whoever knows the file's name makes this a `FormatError`."""


def expect(value: Any, kind: type[T], what: str) -> T:
    if type(value) is not kind:
        raise Malformed(f"{what} should be of type {kind.__name__}, but is {reprlib.repr(value)}")
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise Malformed(f"{what} does not fit in 64 bits")
    return value


def required(record: Any, key: str, kind: type[T]) -> T:
    if key not in expect(record, dict, f"the holder of {key!r}"):
        raise Malformed(f"the field {key!r} is missing")
    return expect(record[key], kind, repr(key))


def optional(record: Any, key: str, kind: type[T]) -> T | None:
    value = expect(record, dict, f"the holder of {key!r}").get(key)
    return None if value is None else expect(value, kind, repr(key))


def list_of(record: Any, key: str, kind: type[T]) -> list[T]:
    """A list of one kind of item. An absent list is empty."""
    return [expect(item, kind, f"an item of {key!r}") for item in optional(record, key, list) or []]


def look_up(table: Any, key: Any, what: str) -> Any:
    if type(key) not in (str, int) or key not in table:
        raise Malformed(f"there is no {what} {reprlib.repr(key)}")
    return table[key]


def require_shallow(depth: int, what: str) -> None:
    if depth > MAX_NESTING:
        raise Malformed(f"{what} nest more than {MAX_NESTING} deep")
