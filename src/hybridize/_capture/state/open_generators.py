"""Generators that are left unfinished, whose clean-up a graph cannot run."""

from __future__ import annotations

import ast

from hybridize._capture.state.machine import Machine
from hybridize._capture.state.memory import State
from hybridize._capture.state.stand_ins import Choice
from hybridize._capture.syntax import scopes
from hybridize._errors import CaptureError, Location

POINT = "<point>"  # the slot with the yield that a generator has paused at


def require_closed(m: Machine, state: State, since: int = 0) -> None:
    """Python closes a generator that is dropped, at a moment that a graph does not know."""
    for (identity, key), point in state.heap.items():
        if key != POINT or not m.memory.born_after(identity, since):
            continue
        scope = m.memory.objects[identity].frame.scope
        is_choice = type(point) is Choice
        points = [point.options[i] for i in state.possible(point)] if is_choice else [point]
        for block in scopes.own_nodes(scope.body or ()):
            cleans_up = isinstance(block, ast.With) or getattr(block, "finalbody", None)
            if cleans_up and any(node is p for node in ast.walk(block) for p in points):
                code, line = scope.code, block.lineno + scope.line_shift  # type: ignore[attr-defined]
                raise CaptureError(
                    "This generator can be left unfinished inside this block, whose clean-up would "
                    "then not run. Call its close(), or use contextlib.closing.",
                    location=Location(code.co_filename, line, code.co_name),
                )
