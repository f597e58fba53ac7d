"""Calls that write state: they take turns, and make all their writes or none.

A call works out its writes while nothing has changed, and hands them to its `Turn`, which makes them
whatever is raised meanwhile. Calls that write different objects do not wait for each other.
"""

from __future__ import annotations

import operator
import threading
import time
import warnings
from collections.abc import Callable, Sequence, Set
from typing import TypeVar

from hybridize._locks import at_fork

# An interrupted write is made again, so it must either bear that or be one call of a built-in.
Write = Callable[[], object]
T = TypeVar("T")

_MOST_TRIES = 50  # a write that fails so often is not being interrupted, but has an error
_LOOK_EVERY = 0.05  # seconds; an interrupted thread may fail to wake those behind it
_PATIENCE = 10.0  # seconds

_queue: dict[Turn, None] = {}  # in order of arrival
# Replaced when any turn ends. While it stays the same, what was read before a turn still holds.
version = object()
OUTDATED = object()  # for a call to return when what it had read no longer holds


class Turn:
    """One call's sole right to write the objects whose ids are `keys`."""

    __slots__ = ("_calls_python", "_done", "_gate", "_thread", "keys", "recover", "writes")

    def __init__(self, keys: Set[int], calls_python: bool = False) -> None:
        self.keys = keys
        self.writes: Sequence[Write] | None = None
        # If the work raises before it has set `writes`, this gives those that make the state whole.
        self.recover: Callable[[], Sequence[Write]] = tuple
        self._calls_python = calls_python
        self._done: list[object] = []
        self._gate = threading.Lock()

    def take(self, work: Callable[..., T], *arguments: object) -> T:
        """Wait, call `work(self, *arguments)`, and make the `writes` that it has set."""
        self._thread = threading.get_ident()
        # Python may raise KeyboardInterrupt in a handler too, which is why there are two.
        with self._gate:
            try:
                try:
                    _queue[self] = None
                    if len(_queue) > 1:
                        self._wait()
                    result = work(self, *arguments)
                    self._end(self.writes or ())
                    return result
                except BaseException:
                    self._insist()
                    raise
            except BaseException:
                self._insist()
                raise

    def _wait(self) -> None:
        turns = list(_queue)
        earlier = turns[: turns.index(self)]
        if any(turn._thread == self._thread and turn._gate.locked() for turn in earlier):
            return  # a call within a call: the others may be waiting for the outer one
        for turn in earlier:
            if not turn.keys.isdisjoint(self.keys):
                turn._outlast()

    def _outlast(self) -> None:
        started = time.monotonic()
        while self in _queue:
            if self._gate.acquire(timeout=_LOOK_EVERY):
                self._gate.release()
                self._end(())  # in case a storm of interruptions kept it from leaving
            elif self._calls_python and time.monotonic() - started > _PATIENCE:
                message = (
                    "Another thread's graph writes the same state, and its hz.eager function may be "
                    "waiting for this thread. This call goes ahead, so a write may be lost or a "
                    "random draw repeated. Give each thread its own state and hz.Generator."
                )
                warnings.warn(message, RuntimeWarning, stacklevel=2)
                return

    def _end(self, writes: Sequence[Write]) -> None:
        global version
        # No bytecode runs between a write and the note that it is done.
        self._done.extend(map(operator.call, writes[len(self._done) :]))
        version = object()
        _queue.pop(self, None)

    def _insist(self) -> None:
        for _ in range(_MOST_TRIES):
            try:
                if self.writes is None:
                    self.writes = self.recover()
                return self._end(self.writes)
            except BaseException:
                continue
        self.writes = ()
        self._end(())


def _forget_other_threads() -> None:
    for turn in list(_queue):
        if turn._thread != threading.get_ident():
            del _queue[turn]


at_fork(after_in_child=_forget_other_threads)
