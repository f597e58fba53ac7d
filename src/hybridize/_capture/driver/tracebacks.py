"""Tracebacks that show the interpreted frames, which Python knows nothing of."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from types import TracebackType

from hybridize._errors import Location


def made_of(stack: Sequence[Location]) -> TracebackType | None:
    """A traceback through these lines, outermost first."""
    traceback = None
    for file, line, function in reversed(stack):
        code = compile("\n" * (line - 1) + "frame = here()", file, "exec").replace(co_name=function)
        names = {"here": sys._getframe}
        exec(code, names)
        traceback = TracebackType(traceback, names["frame"], -1, line)  # type: ignore[arg-type]
    return traceback
