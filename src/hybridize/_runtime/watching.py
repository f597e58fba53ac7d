"""The one owner of the hooks on eager ops and executables. With nothing on, they are unset."""

from __future__ import annotations

import dataclasses
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from hybridize._compiler.backend import Monitor
from hybridize._compiler.options import Options
from hybridize._compiler.schedule import Kernel
from hybridize._locks import new_lock
from hybridize._ops import dispatch
from hybridize._ops.op import Array, Op
from hybridize._runtime import eager
from hybridize._runtime.executable import Executable


@dataclass
class Run:
    """One call of an executable. A watcher that sets `results` beforehand replaces the call."""

    executable: Executable
    arrays: Sequence[Array]
    monitors: list[Monitor] = field(default_factory=list)
    results: list[Array] | None = None


class Watcher:
    """Sees what runs, on every thread, within a `with` block or between `start` and `stop`."""

    def _on_eager_op(self, op: Op, operands: Sequence[Array], results: Sequence[Array]) -> None:
        """Called after each op that runs imperatively."""

    def _around_graph(self, run: Run) -> Any:
        """A context around each call of a graph."""
        return nullcontext()

    def _adjusted(self, options: Options) -> Options:
        """The options to compile with."""
        return options

    def start(self) -> None:
        """Switch it on without a `with` block."""
        with _lock:
            _set_watchers((*_watchers, self))

    def stop(self) -> None:
        """Undo one `start`."""
        with _lock:
            remaining = list(_watchers)
            if self in remaining:
                remaining.remove(self)
            _set_watchers(tuple(remaining))

    def __enter__(self) -> Any:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()


class _Thread(threading.local):
    is_hidden = False


_thread, _lock = _Thread(), new_lock()
_watchers: tuple[Watcher, ...] = ()
# Executables compiled again with other options. Calls outside the block keep their own code.
_twins: weakref.WeakKeyDictionary[Executable, Executable] = weakref.WeakKeyDictionary()


def _set_watchers(watchers: tuple[Watcher, ...]) -> None:
    global _watchers
    _watchers = watchers
    sees_ops = any(type(watcher)._on_eager_op is not Watcher._on_eager_op for watcher in watchers)
    dispatch.hooks.observe = _observe if sees_ops else None
    dispatch.hooks.run_kernel = _run_eager_kernel if watchers else eager.run_kernel
    dispatch.hooks.run_graph = _call if watchers else None
    if not watchers:
        _twins.clear()


@contextmanager
def hidden() -> Iterator[None]:
    """Keep this thread's work, which is not the user's, from all watchers."""
    previous, _thread.is_hidden = _thread.is_hidden, True
    try:
        yield
    finally:
        _thread.is_hidden = previous


def _observe(op: Op, operands: Sequence[Array], results: Sequence[Array]) -> None:
    if not _thread.is_hidden:
        for watcher in _watchers:
            watcher._on_eager_op(op, operands, results)


def _run_eager_kernel(op: Op, arrays: Sequence[Array]) -> Sequence[Array]:
    with hidden():
        return eager.run_kernel(op, arrays)


def with_ambient_options(executable: Executable) -> Executable:
    """The executable that runs in place of this one just now."""
    options = executable.options
    for watcher in _watchers:
        options = watcher._adjusted(options)
    if options == executable.options:
        return executable
    twin = _twins.get(executable)
    if twin is None or twin.options != options:
        twin = _twins[executable] = Executable(executable.graph, executable.weights, options)
    return twin


def recompiled(executable: Executable, **changes: Any) -> Executable:
    options = dataclasses.replace(executable.options, **changes)
    return Executable(executable.graph, executable.weights, options)


def _call(executable: Executable, arrays: Sequence[Array]) -> list[Array]:
    if _thread.is_hidden:
        return executable.run(arrays)
    run = Run(with_ambient_options(executable), arrays)
    with hidden(), ExitStack() as contexts:
        for watcher in _watchers:
            contexts.enter_context(watcher._around_graph(run))
        if run.results is None:
            run.results = run.executable.run(arrays, _combined(run.monitors))
    return run.results


def _combined(monitors: list[Monitor]) -> Monitor | None:
    if len(monitors) < 2:
        return monitors[0] if monitors else None

    def monitor(kernel: Kernel, start: int, end: int, outputs: Sequence[Array]) -> None:
        for each in monitors:
            each(kernel, start, end, outputs)

    return monitor
