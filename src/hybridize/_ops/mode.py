"""What the current thread is doing: running ops or recording them, with gradients or without."""

from __future__ import annotations

import functools
import inspect
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from hybridize import _marks
from hybridize._errors import user_location

if TYPE_CHECKING:
    from hybridize._ops.trace import Trace


class _Mode(threading.local):
    trace: Trace | None = None
    grad_enabled: bool = True
    use_kernels: bool = True  # off while NumPy serves as the oracle
    gpu: str | None = None  # that of the arguments, while one of our functions runs

    def __init__(self) -> None:
        self.saved_grad_modes: list[bool] = []


mode = _Mode()


@_marks.uses_gradients
class set_grad_enabled:
    """Switch gradients on or off: from now on, within a `with` block, or in a decorated function."""

    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled
        self._before: bool | None = mode.grad_enabled
        mode.grad_enabled = enabled
        if mode.trace is not None:
            mode.trace.lasting_switches[self] = user_location()

    def _take_back(self) -> None:
        """Undo the constructor's switch, which turns out to be for a block or a function."""
        if self._before is not None:
            mode.grad_enabled = self._before
            self._before = None
            if mode.trace is not None:
                mode.trace.lasting_switches.pop(self, None)

    def __enter__(self) -> None:
        self._take_back()
        mode.saved_grad_modes.append(mode.grad_enabled)
        mode.grad_enabled = self._enabled

    def __exit__(self, *exception: object) -> None:
        mode.grad_enabled = mode.saved_grad_modes.pop()

    @_marks.interpreted
    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        self._take_back()
        if inspect.isgeneratorfunction(function):
            return _decorate_generator(function, self._enabled)

        @functools.wraps(function)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        return wrapper


def _swap_grad_modes(modes: tuple[bool, ...]) -> tuple[bool, ...]:
    """Install the saved modes of open blocks and, last, the present one. Returns the old ones."""
    old = (*mode.saved_grad_modes, mode.grad_enabled)
    *mode.saved_grad_modes, mode.grad_enabled = map(bool, modes)
    return old


@_marks.interpreted
def _decorate_generator(function: Callable[..., Any], enabled: bool) -> Callable[..., Any]:
    """The mode holds while the generator runs, and the caller's own while it is paused."""

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        inner = function(*args, **kwargs)
        sent, thrown = None, None
        open_blocks: tuple[bool, ...] = ()  # those that the generator has paused in
        while True:
            callers = _swap_grad_modes((*open_blocks, enabled))
            try:
                item = inner.send(sent) if thrown is None else inner.throw(thrown)
            except StopIteration as stop:
                return stop.value
            finally:
                open_blocks = _swap_grad_modes(callers)[:-1]
            try:
                thrown = None
                sent = yield item
            except BaseException as error:  # `close()` too, whose clean-up needs the mode
                thrown = error

    return wrapper


class no_grad(set_grad_enabled):
    """Results computed here carry no gradient."""

    def __init__(self) -> None:
        self._enabled = False
        self._before = None


@_marks.uses_gradients
class enable_grad(set_grad_enabled):
    """Undo an enclosing `no_grad`."""

    def __init__(self) -> None:
        self._enabled = True
        self._before = None


@_marks.uses_gradients
def is_grad_enabled() -> bool:
    """Whether this thread's ops are recorded for gradients."""
    return mode.grad_enabled


@contextmanager
def eagerly() -> Iterator[None]:
    """Run ops for real even while a graph is being recorded, say to create a lazy parameter."""
    trace, mode.trace = mode.trace, None
    try:
        yield
    finally:
        mode.trace = trace


def outside_graph(function: _marks.Marked) -> _marks.Marked:
    """Run it for real during capture and never in the graph, to create state on first use.

    It must do nothing when called again. It sees objects as they were before the captured call.
    """

    @functools.wraps(function)
    def run_for_real(*args: Any, **kwargs: Any) -> Any:
        with eagerly():
            return function(*args, **kwargs)

    _marks.OUTSIDE_GRAPH.add(run_for_real.__code__)  # type: ignore[attr-defined]
    return run_for_real  # type: ignore[return-value]
