"""Time limits on native loops, which call `check` now and then."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from hybridize._errors import CancelledError


class _Thread(threading.local):
    deadline = float("inf")
    followed: Callable[[], float] | None = None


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


@contextmanager
def following(when: Callable[[], float]) -> Iterator[None]:
    """The same for a thread that works for another one, which may move the deadline at any time."""
    previous, _thread.followed = _thread.followed, when
    try:
        yield
    finally:
        _thread.followed = previous


def current() -> float:
    followed = _thread.followed
    return _thread.deadline if followed is None else min(_thread.deadline, followed())


def check() -> None:
    if time.monotonic() > current():
        raise CancelledError("The graph was still running at its deadline.")
