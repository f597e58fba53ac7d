"""Ending a recursion over sub-modules where a layer refers back to its owner."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from hybridize._marks import Shortcut, shortcut


class _Visits(threading.local):
    def __init__(self) -> None:
        self.open: set[tuple[int, int]] = set()


_visits = _Visits()


@shortcut(Shortcut.UNLESS_INSIDE)
def unless_inside(module: Any, purpose: Any, action: Callable[[], Any]) -> Any:
    """`action()`, or None if this thread is already visiting the module for the same purpose.

    The path cannot be an argument of `train` or `__repr__`, since users override those.
    """
    visit = id(module), id(purpose)
    if visit in _visits.open:
        return None
    _visits.open.add(visit)
    try:
        return action()
    finally:
        _visits.open.remove(visit)
