"""How the ordinary functions and layers find out that they are building a static program.

A call builds one inside `program_guard`, or anywhere when it is given one of its variables.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from hybridize._ops import devices
from hybridize._ops.device_array import DeviceArray
from hybridize._ops.mode import eagerly, mode
from hybridize._ops.scalar import Scalar
from hybridize._ops.tensor import Tensor, wrap
from hybridize._trees import leaves

Function = TypeVar("Function", bound=Callable[..., Any])


class Builder:
    """Marks the trace of a static program, which `hybridize.static` defines."""

    # Until the first one is made, no call has to look through its arguments.
    exists = False


class _Startup(threading.local):
    note: Callable[[Tensor], None] | None = None


startup = _Startup()


class _Phases(threading.local):
    builder: Any = None


_phases = _Phases()


def builder_of(*values: Any) -> Any:
    """The trace of the program that a call with these arguments builds, or None."""
    if not Builder.exists:
        return None
    if mode.trace is not None:
        return mode.trace if isinstance(mode.trace, Builder) else None
    traces = (
        x._trace if isinstance(x, Tensor) else x.trace for x in leaves(values, Tensor | Scalar)
    )
    return next((trace for trace in traces if isinstance(trace, Builder)), None)


def building(function: Function, name: str | None = None) -> Function:
    """Make a function one operation of the program that it builds, if any.

    Imperatively, it works on the device of its arguments.
    """

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if Builder.exists and (builder := builder_of(args, kwargs)):
            return builder.call(function, args, kwargs, name or function.__name__)
        if DeviceArray.in_use and mode.trace is None:
            return devices.call_beside(function, args, kwargs)
        return function(*args, **kwargs)

    return call  # type: ignore[return-value]


def setting_up(function: Function) -> Function:
    """Make a function act now while a program is being built, and not on each of its runs."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not isinstance(mode.trace, Builder):
            return function(*args, **kwargs)
        with eagerly():
            return function(*map(made_real, args), **{k: made_real(v) for k, v in kwargs.items()})

    return call  # type: ignore[return-value]


def iterate_for_real(start: Callable[[], Iterator[Any]]) -> Iterator[Any]:
    """Items that are computed now, even while a program is being built."""
    items, end = setting_up(start)(), object()
    while (item := setting_up(next)(items, end)) is not end:
        yield item


def made_real(value: Any) -> Any:
    """The present value of a program's variable that needs no feed. Anything else is unchanged."""
    if isinstance(value, dict):
        return {key: made_real(item) for key, item in value.items()}
    if isinstance(value, Tensor) and isinstance(getattr(value, "_trace", None), Builder):
        return wrap(value._array("Setting up a weight"))
    return value


def note_created(tensor: Tensor) -> None:
    """Tell the startup program, if there is one, of a new weight or piece of state."""
    if startup.note is not None and tensor._trace is None:
        startup.note(tensor)


def by_phase(training: Callable[[], Tensor], testing: Callable[[], Tensor]) -> Tensor:
    """The result of `training`, but that of `testing` in a program's test clone."""
    builder = builder_of() or (_phases.builder if mode.trace is not None else None)
    return training() if builder is None else builder.by_phase(training, testing)


@contextmanager
def capturing_for(builder: Any) -> Iterator[None]:
    """Graphs captured within will become part of this program, so they keep both phases."""
    outer, _phases.builder = _phases.builder, builder
    try:
        yield
    finally:
        _phases.builder = outer
