"""`hz.profile`: the time, arithmetic and memory traffic of each kernel."""

from __future__ import annotations

import json
import os
import statistics
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from hybridize._compiler.schedule import Kernel
from hybridize._errors import ArgumentError, Location
from hybridize._inspect import wording
from hybridize._inspect.kernels import (
    KernelReport,
    Known,
    bytes_moved,
    known_sizes,
    number,
    reports_by_kernel,
    with_first_trips,
)
from hybridize._inspect.preserving import Snapshot
from hybridize._inspect.saving import save_by_suffix
from hybridize._inspect.subjects import require_callable, whole_call
from hybridize._ir import Shape, Symbol
from hybridize._ops.op import Array
from hybridize._runtime.executable import Variant
from hybridize._runtime.watching import Run, Watcher

# Totals count every run of a kernel. The trace keeps only this many, which Perfetto still opens.
_MOST_EVENTS = 500_000


@dataclass(eq=False)
class KernelTime:
    """The totals of one kernel over all its runs. `graph` counts graphs as they first ran."""

    kernel: KernelReport
    graph: int
    calls: int = 0
    seconds: float = 0.0
    flops: int = 0
    bytes: int = 0

    @property
    def ops(self) -> tuple[str, ...]:
        return self.kernel.ops

    @property
    def module(self) -> str:
        return self.kernel.module

    @property
    def location(self) -> Location | None:
        return self.kernel.location


class Profile(Watcher):
    """The kernels of all graphs that ran while it was on. Eager ops are not timed.

    `profile(model, ...)` made `repeat` calls, and sets `call_seconds` to the median time of as many
    calls without the profiler.
    """

    def __init__(self) -> None:
        self.repeat = 1
        self.call_seconds: float | None = None
        self._graphs: dict[Variant, dict[Kernel, KernelTime]] = {}
        self._events: list[tuple[KernelTime | None, int, int, int]] = []
        self._lock = threading.Lock()

    @property
    def kernels(self) -> list[KernelTime]:
        """Those that ran, in execution order."""
        return [row for rows in self._graphs.values() for row in rows.values() if row.calls]

    @property
    def kernel_seconds(self) -> float:
        """The time in all kernels, for one of the `repeat` calls."""
        return sum(row.seconds for row in self.kernels) / self.repeat

    @contextmanager
    def _around_graph(self, run: Run) -> Iterator[None]:
        variant = run.executable.select(run.arrays, monitored=True)[0]
        rows, given = self._rows(variant), known_sizes(run.executable.graph, run.arrays)
        known = with_first_trips(variant.plan.main.schedule.graph, given)
        seen: dict[tuple[Kernel, tuple[Shape, ...]], list[int]] = {}
        thread, events = threading.get_native_id(), self._events

        def monitor(kernel: Kernel, start: int, end: int, outputs: Sequence[Array]) -> None:
            totals = seen.setdefault((kernel, tuple([x.shape for x in outputs])), [0, 0])
            totals[0] += 1
            totals[1] += end - start
            if len(events) < _MOST_EVENTS:
                events.append((rows[kernel], start, end, thread))

        run.monitors.append(monitor)
        started = time.monotonic_ns()
        yield
        if len(events) < _MOST_EVENTS:
            events.append((None, started, time.monotonic_ns(), thread))
        with self._lock:
            for (kernel, shapes), (calls, nanoseconds) in seen.items():
                known.update(_sizes_of_outputs(kernel, shapes))
                _add(rows[kernel], calls, nanoseconds, known)

    def _rows(self, variant: Variant) -> dict[Kernel, KernelTime]:
        with self._lock:
            if variant not in self._graphs:
                reports, serial = reports_by_kernel(variant), len(self._graphs)
                self._graphs[variant] = {k: KernelTime(reports[k], serial) for k in reports}
            return self._graphs[variant]

    def _seconds_of(self, kernels: Sequence[KernelReport]) -> dict[KernelReport, float]:
        """The times for one call of a plan's kernels, if a graph with just those kernels ran."""
        wanted = [(kernel.ops, kernel.module) for kernel in kernels]
        for rows in self._graphs.values():
            if [(row.ops, row.module) for row in rows.values()] == wanted:
                pairs = zip(kernels, rows.values(), strict=True)
                return {kernel: row.seconds / self.repeat for kernel, row in pairs}
        return {}

    def table(self, by: str = "kernel", limit: int | None = 20) -> str:
        """The slowest kernels, modules or source lines, with figures for one call."""
        if by not in _KEYS:
            raise ArgumentError(f"by is 'kernel', 'module' or 'line', not {by!r}.")
        if not self.kernels:
            return "No kernel ran. Only graphs are profiled: hybridize the model first."
        groups: dict[tuple[str, ...], list[KernelTime]] = {}
        for row in self.kernels:
            groups.setdefault(_KEYS[by](row, len(self._graphs) > 1), []).append(row)
        ranked = sorted(groups.items(), key=lambda item: -sum(row.seconds for row in item[1]))
        shown, rest = ranked[:limit], ranked[len(ranked) if limit is None else limit :]
        total = self.kernel_seconds
        lines = [(*self._figures(rows, total), *key) for key, rows in shown]
        header = ["ms", "share", "runs", "GFLOP/s", "bytes", "GB/s", by]
        header += ["where"] if by == "kernel" else []
        if rest:
            figures = self._figures([row for _, rows in rest for row in rows], total)
            lines.append((*figures, f"{len(rest)} more", "")[: len(header)])
        call = f"; a call takes {self.call_seconds * 1e3:.3f} ms" if self.call_seconds else ""
        return "\n".join(
            [*wording.table(header, lines, 6), f"{total * 1e3:.3f} ms in kernels{call}"]
        )

    def _figures(self, rows: list[KernelTime], total: float) -> tuple[str, ...]:
        calls, seconds, flops, moved = (
            sum(getattr(row, name) for row in rows) / self.repeat
            for name in ("calls", "seconds", "flops", "bytes")
        )
        nanoseconds = max(seconds * 1e9, 1)
        return (
            f"{seconds * 1e3:.3f}",
            f"{seconds / total if total else 0:.1%}",
            f"{calls:g}",
            f"{flops / nanoseconds:.1f}",
            wording.quantity(moved, "B"),
            f"{moved / nanoseconds:.1f}",
        )

    def __str__(self) -> str:
        return self.table()

    __repr__ = __str__

    def to_trace(self) -> dict[str, Any]:
        """Each run of each kernel, in the Trace Event format that Perfetto opens."""
        origin = min((start for _, start, _, _ in self._events), default=0)
        events = [
            {"ph": "X", "pid": os.getpid(), "tid": thread}
            | {"ts": (start - origin) / 1e3, "dur": (end - start) / 1e3}
            | _event(row)
            for row, start, end, thread in sorted(self._events, key=lambda event: event[1])
        ]
        return {"traceEvents": events, "displayTimeUnit": "ns"}

    def save(self, path: Any) -> None:
        """Write the trace as `.json`, or the whole tables as `.txt`."""
        writers = {
            ".json": lambda: json.dumps(self.to_trace()),
            ".txt": lambda: "\n".join(f"{self.table(by, None)}\n" for by in _KEYS),
        }
        save_by_suffix(path, writers)


def _kernel_key(row: KernelTime, is_one_of_many: bool) -> tuple[str, ...]:
    index = f"{row.graph}.{row.kernel.index}" if is_one_of_many else row.kernel.index
    where = f"{row.module}  {wording.short_location(row.location)}".strip()
    return f"#{index} {wording.chain(row.ops, 5)}", where


_KEYS: dict[str, Callable[[KernelTime, bool], tuple[str, ...]]] = {
    "kernel": _kernel_key,
    "module": lambda row, _: (row.module or "(top level)",),
    "line": lambda row, _: (wording.short_location(row.location) or "(unknown)",),
}


def _event(row: KernelTime | None) -> dict[str, Any]:
    if row is None:
        return {"name": "graph", "cat": "graph"}
    kernel = row.kernel
    details = {
        "kernel": kernel.index,
        "algorithm": kernel.algorithm,
        "module": kernel.module,
        "line": wording.short_location(kernel.location),
    }
    return {"name": wording.chain(kernel.ops), "cat": "kernel", "args": details}


def _sizes_of_outputs(kernel: Kernel, shapes: Sequence[Shape]) -> Known:
    """Sizes that depend on the data are known only from what a kernel gave."""
    pairs = zip(kernel.outputs, shapes, strict=True)
    dims = (pair for value, shape in pairs for pair in zip(value.shape, shape, strict=True))
    return {dim: size for dim, size in dims if isinstance(dim, Symbol)}


def _add(row: KernelTime, calls: int, nanoseconds: int, known: Known) -> None:
    row.calls += calls
    row.seconds += nanoseconds / 1e9
    row.flops += calls * (number(row.kernel._code.flops, known) or 0)
    row.bytes += calls * (bytes_moved(row.kernel._kernel, known) or 0)


def profile(model: Any = None, /, *inputs: Any, repeat: int = 10, **named_inputs: Any) -> Profile:
    """Time each kernel of a model over `repeat` calls, after warming up. The model is not changed.

    Without a model, use the result in a `with` block, to time every graph that runs there.
    """
    result = Profile()
    if model is None:
        return result
    model = require_callable(model, "profile")
    if not isinstance(repeat, int) or repeat < 1:
        raise ArgumentError(f"repeat must be a whole number of at least 1, not {repeat!r}.")
    call, plain = whole_call(model, inputs, named_inputs), []
    with Snapshot({"": model, "inputs": inputs, "named inputs": named_inputs}):
        for _ in range(2):  # a training step's first call makes the optimiser's state
            call()
        with Profile():
            call()
        for _ in range(repeat):  # in turns, so that a change in the machine's load affects both
            started = time.perf_counter()
            call()
            plain.append(time.perf_counter() - started)
            with result:
                call()
    result.repeat, result.call_seconds = repeat, statistics.median(plain)
    return result
