"""What the current thread is doing: running ops or recording them, with gradients or without."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hybridize._ops.trace import Trace


class _Mode(threading.local):
    trace: Trace | None = None
    grad_enabled: bool = True
    use_kernels: bool = True  # off while NumPy serves as the oracle

    def __init__(self) -> None:
        self.saved_grad_modes: list[bool] = []


mode = _Mode()


class set_grad_enabled:
    """Switch gradients on or off within a `with` block or a decorated function."""

    def __init__(self, enabled: bool) -> None:
        self.enabled = enabled

    def __enter__(self) -> None:
        mode.saved_grad_modes.append(mode.grad_enabled)
        mode.grad_enabled = self.enabled

    def __exit__(self, *exception: object) -> None:
        mode.grad_enabled = mode.saved_grad_modes.pop()

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        return wrapper


class no_grad(set_grad_enabled):
    """Results computed here carry no gradient."""

    def __init__(self) -> None:
        super().__init__(False)


class enable_grad(set_grad_enabled):
    """Undo an enclosing `no_grad`."""

    def __init__(self) -> None:
        super().__init__(True)


def is_grad_enabled() -> bool:
    return mode.grad_enabled


@contextmanager
def eagerly() -> Iterator[None]:
    """Run ops for real even while a graph is being recorded, say to create a lazy parameter."""
    trace, mode.trace = mode.trace, None
    try:
        yield
    finally:
        mode.trace = trace
