"""Which program is being built, and the functions that only programs need."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from hybridize._capture.spec import InputSpec, type_of
from hybridize._errors import ArgumentError, DTypeError
from hybridize._ops import variables
from hybridize._ops.mode import mode
from hybridize._ops.tensor import Tensor, value_of
from hybridize.static._program import Program


class _Defaults(threading.local):
    def __init__(self) -> None:
        self.main, self.startup = Program(), Program()


_defaults = _Defaults()


def default_main_program() -> Program:
    """The program that `data` adds to."""
    return _defaults.main


def default_startup_program() -> Program:
    """The program that resets the parameters that are made now."""
    return _defaults.startup


def set_static_mode(enabled: bool) -> None:
    """Record every operation from now on, as under `program_guard`, or stop."""
    main = _defaults.main
    if enabled:
        main._trace.switch_to(main)
    mode.trace = main._trace if enabled else None
    variables.startup.note = _defaults.startup._startup.add if enabled else None


def in_static_mode() -> bool:
    return isinstance(mode.trace, variables.Builder)


@contextmanager
def program_guard(main_program: Program, startup_program: Program | None = None) -> Iterator[None]:
    """Within the block, every tensor operation is added to `main_program`."""
    startup = _defaults.startup if startup_program is None else startup_program
    for program in (main_program, startup):
        if not isinstance(program, Program):
            raise DTypeError(f"program_guard takes Programs, not a {type(program).__name__}.")
    trace = main_program._trace
    before = (_defaults.main, _defaults.startup, mode.trace, variables.startup.note)
    clone = trace.program
    _defaults.main, _defaults.startup = main_program, startup
    set_static_mode(True)
    try:
        yield
    finally:
        _defaults.main, _defaults.startup, mode.trace, variables.startup.note = before
        trace.switch_to(clone)
        startup._startup.settle()


def data(name: str, shape: Any, dtype: Any = "float32") -> Tensor:
    """An input of the default main program. A size is an int, None or -1 (free), or a name."""
    if not isinstance(name, str) or not name:
        raise DTypeError(f"A data variable's name comes first and is a string, not {name!r}.")
    trace, startup = _defaults.main._trace, _defaults.startup._startup
    if variables.startup.note is None:
        variables.startup.note = lambda tensor: startup.add(tensor, trace)
    type, old = type_of(InputSpec(shape, dtype), trace.size_names), trace.data.get(name)
    if old is None:
        if name in trace.named:
            raise ArgumentError(f"The program already has a variable {name!r}. Use another name.")
        trace.named[name] = trace.data[name] = value_of(trace.parameter(type, name))
    elif describe(old.type) != describe(type):
        raise ArgumentError(
            f"The program already has {name!r} as {describe(old.type)}, not {describe(type)}. "
            "Use another name, or a new Program under program_guard."
        )
    return trace.wrap(trace.data[name])


def describe(type: Any) -> str:
    dims = [d if isinstance(d, int) else getattr(d, "name", None) for d in type.shape]
    return f"{type.dtype} of shape ({', '.join(map(str, dims))}{',' * (len(dims) == 1)})"
