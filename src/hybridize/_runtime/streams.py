"""Running a graph that yields, as a Python generator.

Native code cannot return half way, so the graph runs in a thread of its own. That thread and the
consumer take turns: nothing is computed before it is asked for.
"""

from __future__ import annotations

import math
import queue
import sys
import threading
from collections.abc import Generator, Sequence
from typing import Any, NamedTuple

import numpy as np

from hybridize._errors import ArgumentError, CancelledError, CaptureError, HybridizeError
from hybridize._host import deadlines
from hybridize._ops import yielding
from hybridize._ops.devices import put_array
from hybridize._ops.op import Array
from hybridize._ops.tensor import Tensor, array_of
from hybridize._ops.yielding import Yield
from hybridize._runtime.executable import Executable

_LOOK_EVERY = 1.0  # seconds, for a thread that a fork has left behind


class _Report(NamedTuple):
    """From the graph: a yield with its operands, or else the results or an error."""

    op: Yield | None
    arrays: Sequence[Array] = ()
    error: BaseException | None = None


class _Producer:
    """The thread that runs the graph, and the two queues by which it takes turns."""

    def __init__(self, executable: Executable, arrays: list[Array]) -> None:
        self._reports: queue.SimpleQueue[_Report] = queue.SimpleQueue()
        # Whether to close, and the random state if it has changed. None stops the graph at once.
        self._answers: queue.SimpleQueue[tuple[bool, Array | None] | None] = queue.SimpleQueue()
        self._deadline = deadlines.current()
        self._position = self._answered = 0
        self._unusual: dict[int, tuple[bool, Array | None]] = {}  # the answers, for `rewind`
        self._thread = threading.Thread(
            target=self._run, args=(executable, arrays), name="hybridize stream", daemon=True
        )
        self._thread.start()

    def _run(self, executable: Executable, arrays: list[Array]) -> None:
        yielding.this_thread.listener = self
        try:
            with deadlines.following(lambda: self._deadline):
                self._reports.put(_Report(None, executable(arrays)))
        except BaseException as error:
            self._reports.put(_Report(None, error=error))

    def pause(self, op: Yield, operands: Sequence[Array]) -> tuple[Array, ...]:
        if self._position == self._answered:
            self._reports.put(_Report(op, operands))
            answer = self._answers.get()
            if answer is None:
                raise CancelledError("The generator was given up.")
            if answer[0] or answer[1] is not None:
                self._unusual[self._position] = answer
            self._answered += 1
        closed, state = self._unusual.get(self._position, (False, None))
        self._position += 1
        drawn = (operands[-1] if state is None else state,) if op.draws else ()
        return (np.array(closed), *drawn)

    def rewind(self) -> None:
        self._position = 0

    def answer(self, closed: bool, state: Array | None) -> None:
        self._deadline = deadlines.current()
        self._answers.put((closed, state))

    def report(self) -> _Report:
        while True:
            try:
                return self._reports.get(timeout=_LOOK_EVERY)
            except queue.Empty:
                if not self._thread.is_alive() and self._reports.empty():
                    raise HybridizeError(
                        "This generator was started before the process forked. Start it again."
                    ) from None

    def stop(self) -> None:
        self._deadline = -math.inf
        if not sys.is_finalizing():
            self._answers.put(None)

    @property
    def can_answer(self) -> bool:
        """False at exit, after a fork, and if the collector has closed us from that very thread."""
        is_other = self._thread is not threading.current_thread()
        return is_other and self._thread.is_alive() and not sys.is_finalizing()


class Stream:
    """One call of a graph that yields. A subclass knows its inputs, and what its items mean."""

    def __init__(self, random_state: Tensor) -> None:
        self.random_state = random_state

    def start(self) -> tuple[Executable, list[Array]]:
        raise NotImplementedError

    def item(self, op: Yield, arrays: Sequence[Array]) -> Any:
        raise NotImplementedError

    def finish(self, results: Sequence[Array]) -> Any:
        """Make the call's writes, and give what the generator returns."""
        raise NotImplementedError

    def changed(self, op: Yield) -> str | None:
        """What the graph has read at its start, and has changed since this yield's `item`."""
        raise NotImplementedError

    def items(self) -> Generator[Any, None, Any]:
        producer = _Producer(*self.start())
        try:
            while (report := producer.report()).op is not None:
                item = self._paused(report.op, report.arrays)
                try:
                    self._require_unaffected(report.op, (yield item))
                except BaseException:
                    if producer.can_answer:
                        self._close(producer, report)
                    raise
                producer.answer(False, self._new_state(report))
            return self._ended(report)
        finally:
            producer.stop()

    def _paused(self, op: Yield, arrays: Sequence[Array]) -> Any:
        if op.draws:
            put_array(self.random_state, arrays[-1])
        return self.item(op, arrays[: len(arrays) - op.draws])

    def _require_unaffected(self, op: Yield, sent: object) -> None:
        if sent is not None:
            raise ArgumentError("A graph cannot be sent a value. Call next(), or use a for loop.")
        if (changed := self.changed(op)) is not None:
            raise CaptureError(
                f"{changed} changed while this generator was paused, but its graph reads that only "
                "when it starts. Give it a copy, or close it and start another."
            )

    def _new_state(self, report: _Report) -> Array | None:
        assert report.op is not None
        now = array_of(self.random_state)
        return now if report.op.draws and now is not report.arrays[-1] else None

    def _close(self, producer: _Producer, paused: _Report) -> None:
        """Let the graph run its `finally` blocks."""
        producer.answer(True, self._new_state(paused))
        report = producer.report()
        if report.op is not None:
            raise RuntimeError("generator ignored GeneratorExit")
        self._ended(report)

    def _ended(self, report: _Report) -> Any:
        if report.error is not None:
            raise report.error
        return self.finish(report.arrays)
