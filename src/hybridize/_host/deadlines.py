"""Time limits on native loops, which call `check` now and then."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from hybridize._errors import CancelledError


class _Thread(threading.local):
    deadline = float("inf")


_thread = _Thread()


@contextmanager
def deadline(when: float) -> Iterator[None]:
    """Stop this thread's native loops with `CancelledError` once `time.monotonic()` passes `when`."""
    previous = _thread.deadline
    _thread.deadline = min(when, previous)
    try:
        yield
    finally:
        _thread.deadline = previous


def check() -> None:
    if time.monotonic() > _thread.deadline:
        raise CancelledError("The graph was still running at its deadline.")
