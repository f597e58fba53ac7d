"""Facts about Python objects, as records that native code can check."""

from __future__ import annotations

import enum
from typing import Any, NamedTuple, Protocol


class Fact(enum.IntEnum):
    ITEM = 0  # the dict `subject` has the very object `value` under the string `key`
    NO_ITEM = 1
    ATTRIBUTE = 2  # the attribute `key` is the very object `value`
    TYPE = 3
    LENGTH = 4  # `len(subject)` is the number `value`
    ARRAY = 5  # the attribute `key` is an array, and `value` is its dtype and shape
    LAYOUT = (
        6  # the dict has these very keys in this order, and values of these types: `value`'s pairs
    )

    # Around the probes of one dict, which are skipped if it has not changed since they last held.
    BEGIN = 7
    END = 8


class Probe(NamedTuple):
    fact: Fact
    subject: Any
    key: Any = None
    value: Any = None


class ProbeTable(Protocol):
    """Probes made ready to check. `positions` tells which of them each record is."""

    positions: list[int]
    end: int

    def first_failure(self, start: int, /) -> int:
        """The first record from `start` on that does not hold, or else `end`."""
