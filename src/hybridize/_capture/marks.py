"""Decorators that tell capture how to call a function. They change nothing in imperative mode."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from hybridize._ops.mode import eagerly

Function = TypeVar("Function", bound=Callable[..., Any])

# By code object, so that a wrapper that copies a function's attributes does not inherit its mark.
TRUSTED: set[Any] = set()
OUTSIDE_GRAPH: set[Any] = set()
GUARDED: set[Any] = set()


def trusted(function: Function) -> Function:
    """Call it natively during capture. It may touch nothing but the tensors that it is given."""
    TRUSTED.add(function.__code__)
    return function


def guarded(function: Function) -> Function:
    """Call this pure function of outside objects natively, and again before each run of the graph.

    The graph is used while the result stays equal.
    """
    GUARDED.add(function.__code__)
    return function


def outside_graph(function: Function) -> Function:
    """Run it for real during capture and never in the graph, to create state on first use.

    It must do nothing when called again. It sees objects as they were before the captured call.
    """

    @functools.wraps(function)
    def run_for_real(*args: Any, **kwargs: Any) -> Any:
        with eagerly():
            return function(*args, **kwargs)

    OUTSIDE_GRAPH.add(run_for_real.__code__)  # type: ignore[attr-defined]
    return run_for_real  # type: ignore[return-value]


def changing(mapping: Mapping[Any, Any], key: Any) -> Any:
    """`mapping[key]`, a number that is expected to change: a graph takes it as an input."""
    return mapping[key]
