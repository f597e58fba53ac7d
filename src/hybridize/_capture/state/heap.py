"""The slots that a path has written.

A deep model has a large heap at each of many joins. So a heap notes what it writes and where it was
copied from, and the slots in which two differ are found without looking at the others.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

Slot = tuple[int, str]
_ABSENT = object()


class Mark(NamedTuple):
    """A moment in the life of a heap. It does not keep the heap's values alive."""

    written: list[Slot]
    count: int  # type: ignore[assignment]
    origin: Mark | None
    depth: int


class Heap(dict[Slot, Any]):
    """Change it only by `[]`, `del`, `pop` and `setdefault`."""

    __slots__ = ("_origin", "_written")

    def __init__(self, original: Heap | None = None) -> None:
        super().__init__(original or ())
        self._origin = None if original is None else original.mark()
        self._written: list[Slot] = []

    def __setitem__(self, slot: Slot, value: Any) -> None:
        self._written.append(slot)
        dict.__setitem__(self, slot, value)

    def __delitem__(self, slot: Slot) -> None:
        self._written.append(slot)
        dict.__delitem__(self, slot)

    def pop(self, slot: Slot, *default: Any) -> Any:
        self._written.append(slot)
        return dict.pop(self, slot, *default)

    def setdefault(self, slot: Slot, value: Any) -> Any:  # type: ignore[override]
        self._written.append(slot)
        return dict.setdefault(self, slot, value)

    def mark(self) -> Mark:
        depth = 0 if self._origin is None else self._origin.depth + 1
        return Mark(self._written, len(self._written), self._origin, depth)

    def differences(self, other: Heap) -> list[Slot]:
        """The slots that are not the same in both, in the order of their first writes."""
        slots = written_between(other.mark(), self.mark())
        return [s for s in slots if self.get(s, _ABSENT) is not other.get(s, _ABSENT)]


def written_between(old: Mark | None, new: Mark | None) -> Iterable[Slot]:
    """Each slot that was written on the way to either moment from the last that they share."""
    runs: list[list[Slot]] = []
    while old is not None or new is not None:
        if old is not None and new is not None and old.written is new.written:
            runs.append(old.written[min(old.count, new.count) : max(old.count, new.count)])
            break
        if new is None or (old is not None and old.depth > new.depth):
            old, new = new, old
        assert new is not None
        runs.append(new.written[: new.count])
        new = new.origin
    return dict.fromkeys(slot for run in reversed(runs) for slot in run)
