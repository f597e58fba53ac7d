"""Capturing and compiling take a while: a terminal is told so, and the garbage collector waits."""

from __future__ import annotations

import gc
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from hybridize._locks import at_fork

_QUIET_SECONDS, _REFRESH_SECONDS = 2.0, 0.5
# The threads that have switched the garbage collector off.
_pausing: set[int] = set()


@contextmanager
def long_work(describe: Callable[[], str]) -> Iterator[None]:
    """`describe` says what is going on. Another thread calls it."""
    with _without_collections(), _showing(describe):
        yield


@contextmanager
def _without_collections() -> Iterator[None]:
    """Looking for garbage among a large graph's nodes, again and again, only takes time."""
    if not gc.isenabled():
        yield
        return
    try:
        _pausing.add(threading.get_ident())
        gc.disable()
        yield
    finally:
        gc.enable()
        _pausing.clear()


def _collect_in_child() -> None:
    if _pausing - {threading.get_ident()}:
        gc.enable()
        _pausing.clear()


at_fork(after_in_child=_collect_in_child)


@contextmanager
def _showing(describe: Callable[[], str]) -> Iterator[None]:
    done = threading.Event()
    thread = threading.Thread(target=_show, args=(describe, done), daemon=True)
    # There may be no standard error, a closed one, or no more threads.
    with suppress(AttributeError, ValueError, RuntimeError):
        if sys.stderr.isatty():
            thread.start()
    try:
        yield
    finally:
        done.set()
        if thread.is_alive():
            thread.join()


def _show(describe: Callable[[], str], done: threading.Event) -> None:
    """One line, which is rewritten as time passes and erased at the end."""
    start, line = time.monotonic(), ""
    while not done.wait(_REFRESH_SECONDS if line else _QUIET_SECONDS):
        line = f"hybridize: {describe()}, {time.monotonic() - start:.0f} s".ljust(len(line))
        print(f"\r{line}", end="", file=sys.stderr, flush=True)
    if line:
        print(f"\r{' ' * len(line)}\r", end="", file=sys.stderr, flush=True)
