"""Who made the running call, so that a `HabitWarning` goes to users and never to our own code."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple

from hybridize._errors import HabitWarning, Location, is_library_file
from hybridize._marks import CAPTURE_MODULES, OUR_MODULES, TRUSTED_MODULES, Modules
from hybridize._ops.mode import mode

_RELAYS = (
    "_ops.callers", "_ops.indexing", "_ops.sharing", "_ops.tensor", "_ops.variables",
    "_array.calling", "_array.in_place", "_array.methods", "_array.scattering",
)  # fmt: skip
# These hand on their caller's call as it was spelt.
RELAY_CALLS = Modules(*(f"hybridize.{name}" for name in _RELAYS))
# These write to the tensor that their caller gave them, as `relu(inplace=True)` and `init` do.
RELAY_WRITES = Modules(*(f"hybridize.{name}" for name in (*_RELAYS, "_ops.mode", "nn")))


class Caller(NamedTuple):
    location: Location
    globals: dict[str, Any]

    @property
    def module(self) -> str:
        return str(self.globals.get("__name__"))


def _is_interpreter(module: object) -> bool:
    """A front end's operators belong to capture too, but they mean what they spell."""
    return module in CAPTURE_MODULES and module not in TRUSTED_MODULES


def is_interpreter(frame: FrameType) -> bool:
    return _is_interpreter(frame.f_globals.get("__name__"))


def _callers() -> Iterator[Caller]:
    """From the innermost outwards. Code that capture interprets has no Python frames."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not is_interpreter(frame):
        yield Caller(Location(frame.f_code.co_filename, frame.f_lineno), frame.f_globals)
        frame = frame.f_back
    if frame is not None and mode.trace is not None:
        yield from mode.trace.interpreted_callers()


def calling_user(relays: Modules = RELAY_CALLS) -> Caller | None:
    """The user's line that made this call, or None if our own code made it."""
    for caller in _callers():
        if caller.module in relays or _is_interpreter(caller.module):
            continue
        if caller.module in OUR_MODULES:
            return None
        if not is_library_file(caller.location.file):
            return caller
    return None


def warn_of_habit(message: str, relays: Modules = RELAY_CALLS) -> None:
    if (user := calling_user(relays)) is not None:
        file, line, _ = user.location
        shown = user.globals.setdefault("__warningregistry__", {})
        text = f"{message} See Coming from PyTorch, in docs/tensors.md."
        warnings.warn_explicit(text, HabitWarning, file, line, user.module, shown)
