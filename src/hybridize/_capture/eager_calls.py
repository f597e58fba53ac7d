"""`hz.eager`, the mark of a function that stays Python inside a graph."""

from __future__ import annotations

import functools
from typing import Any

from hybridize._marks import Marked


def eager(function: Marked) -> Marked:
    """Mark a function to be called as Python each time a graph reaches it.

    Such a graph runs but cannot be saved, and no gradient flows through the call.
    """

    @functools.wraps(function)
    def call_as_python(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    return call_as_python  # type: ignore[return-value]


MARK = eager(print).__code__
