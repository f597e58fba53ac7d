"""Marks that tell capture how to treat our own code. They change nothing in imperative mode.

Code marks itself, so moving or renaming it changes nothing. Marks on functions are kept by code
object where a wrapper that copies a function's attributes must not inherit them.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Mapping
from types import CodeType
from typing import Any, TypeVar

Marked = TypeVar("Marked", bound=Callable[..., Any])


class Modules:
    """Modules and packages, each of which adds its own `__name__`. A package covers all in it."""

    def __init__(self, *names: str) -> None:
        self._prefixes = tuple(f"{name}." for name in names)

    def add(self, name: str) -> None:
        self._prefixes += (f"{name}.",)

    def __contains__(self, name: object) -> bool:
        return f"{name}.".startswith(self._prefixes)


OUR_MODULES = Modules(__name__.partition(".")[0])
# All that these define is `trusted`, unless it is marked `interpreted`.
TRUSTED_MODULES = Modules()
# Capture's own. Their objects stand for others, and never leave a graph.
CAPTURE_MODULES = Modules()
# These stand for Python's own code, so tensors mean in them what they mean to the caller.
ON_BEHALF_MODULES = Modules()
# Floats that these read are settings of layers, which kernels are built around.
LAYER_MODULES = Modules()
# Their objects hold state that a run changes, and that inspecting a model must put back.
STATEFUL_MODULES = Modules()

trust_module = TRUSTED_MODULES.add


class Shortcut(enum.Enum):
    """Helpers of `nn.Module` that run for every layer, and would guard too much if interpreted."""

    BEGIN_CALL = enum.auto()
    MEMBERS = enum.auto()
    UNLESS_INSIDE = enum.auto()


TRUSTED: set[CodeType] = set()
INTERPRETED: set[CodeType | type] = set()
GUARDED: set[CodeType] = set()
OUTSIDE_GRAPH: set[CodeType] = set()
SHORTCUTS: dict[CodeType, Shortcut] = {}
USES_GRADIENTS: set[object] = set()
TRANSPARENT: set[object] = set()


def trusted(function: Marked) -> Marked:
    """Call it natively during capture. It may touch nothing but the tensors that it is given."""
    TRUSTED.add(function.__code__)
    return function


def interpreted(marked: Marked) -> Marked:
    """Interpret this function or class of a trusted module, with all that is defined in it.

    It calls the user's code, which must not run unseen.
    """
    pending: list[object] = [marked]
    if isinstance(marked, type):
        INTERPRETED.add(marked)
        pending = [getattr(marked, name) for name in vars(marked)]
    for part in pending:
        code = getattr(part, "__code__", part)
        if isinstance(code, CodeType):
            INTERPRETED.add(code)
            pending += code.co_consts
    return marked


def guarded(function: Marked) -> Marked:
    """Call this pure function of outside objects natively, and again before each run of the graph.

    The graph is used while the result stays equal.
    """
    GUARDED.add(function.__code__)
    return function


def shortcut(which: Shortcut) -> Callable[[Marked], Marked]:
    """Capture has its own version of this function."""

    def mark(function: Marked) -> Marked:
        SHORTCUTS[function.__code__] = which
        return function

    return mark


def uses_gradients(marked: Marked) -> Marked:
    """What this trusted function or class does depends on whether the caller has gradients on."""
    USES_GRADIENTS.add(marked)
    return marked


def transparent(kind: Marked) -> Marked:
    """Objects of this very class bind natively, and capture calls their `function` instead."""
    TRANSPARENT.add(kind)
    return kind


def changing(mapping: Mapping[Any, Any], key: object) -> Any:
    """`mapping[key]`, a number that is expected to change: a graph takes it as an input."""
    return mapping[key]
