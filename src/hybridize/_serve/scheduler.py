"""A model's queue, and the threads that run it in batches."""

from __future__ import annotations

import asyncio
import math
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from hybridize._ops.op import Array
from hybridize._serve.limits import Limits, Refusal, too_late
from hybridize._serve.served_graph import ServedGraph

# One call has all the cores, so calls take turns. But a loop may run until its deadline: after
# this many seconds it no longer holds up the requests behind it.
_PATIENCE = 0.25
_WORKERS = 4

Outcome = list[Array] | Exception


@dataclass(eq=False, slots=True)
class _Job:
    program: ServedGraph
    arrays: Sequence[Array]
    deadline: float
    answer: asyncio.Future[Outcome]
    arrived: float
    key: Hashable
    rows: int


class Scheduler:
    def __init__(self, limits: Limits, count_batch: Callable[[int], None]) -> None:
        self.limits, self.count_batch = limits, count_batch
        self._jobs: list[_Job] = []
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)
        # The workers that are not running a batch line up here, so that one at a time gathers.
        self._turn = threading.Lock()
        self._running: dict[int, float] = {}  # until when each worker holds up the others
        for number in range(_WORKERS):
            threading.Thread(target=self._work, args=(number,), daemon=True).start()

    async def run(
        self, program: ServedGraph, arrays: Sequence[Array], deadline: float
    ) -> list[Array]:
        answer: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
        job = _Job(program, arrays, deadline, answer, time.monotonic(), *program.grouping(arrays))
        with self._lock:
            self._jobs.append(job)
            if math.inf not in self._running.values():
                self._changed.notify()
        try:
            outcome = await answer
        except asyncio.CancelledError:
            with self._lock:
                self._jobs = [other for other in self._jobs if other is not job]
            raise
        if isinstance(outcome, Refusal):
            # A copy, since raising the future's own would tie the request's arrays into a cycle.
            raise Refusal(outcome.status, outcome.message)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def _work(self, number: int) -> None:
        while True:
            self._serve_batch(number)

    def _serve_batch(self, number: int) -> None:
        with self._turn, self._lock:
            batch = self._gather()
            patience = _PATIENCE if batch[0].program.has_loop else math.inf
            self._running[number] = time.monotonic() + patience
        outcomes = self._outcomes(batch)
        with self._lock:
            del self._running[number]
            self._changed.notify()
        loop = batch[0].answer.get_loop()
        if not loop.is_closed():
            loop.call_soon_threadsafe(_deliver, [job.answer for job in batch], outcomes)

    def _gather(self) -> list[_Job]:
        """Wait for a turn, and take the oldest request with those that can join it."""
        while True:
            now = time.monotonic()
            until = max(self._running.values(), default=now) if self._jobs else math.inf
            if until <= now:
                batch, is_full = self._joinable()
                until = batch[0].arrived + self.limits.wait
                if is_full or len(batch) == 1 or until <= now:
                    self._jobs = [job for job in self._jobs if job not in batch]
                    return batch
            self._changed.wait(None if until == math.inf else until - now)

    def _joinable(self) -> tuple[list[_Job], bool]:
        first, *others = self._jobs
        batch, rows = [first], first.rows
        for job in others:
            if job.key == first.key:
                if not first.program.has_room(first.arrays, rows + job.rows):
                    return batch, True
                batch.append(job)
                rows += job.rows
        return batch, rows >= self.limits.batch

    def _outcomes(self, batch: list[_Job]) -> list[Outcome]:
        program, deadline = batch[0].program, max(job.deadline for job in batch)
        if time.monotonic() > deadline:
            return [too_late() for _ in batch]
        self.count_batch(len(batch))
        try:
            if len(batch) == 1:
                return [program.run(batch[0].arrays, deadline)]
            return list(program.run_joined([job.arrays for job in batch], deadline))
        except Exception as error:
            if len(batch) == 1:
                return [error.with_traceback(None) if isinstance(error, Refusal) else error]
        half = len(batch) // 2  # halving finds the request that fails, so that it fails alone
        return self._outcomes(batch[:half]) + self._outcomes(batch[half:])


def _deliver(answers: list[asyncio.Future[Outcome]], outcomes: list[Outcome]) -> None:
    for answer, outcome in zip(answers, outcomes, strict=True):
        if not answer.done():
            answer.set_result(outcome)
