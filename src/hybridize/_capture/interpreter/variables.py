"""Reading and writing a function's variables."""

from __future__ import annotations

import builtins
import types
from collections.abc import Callable
from typing import Any

from hybridize._capture.atoms import UNSET, Held
from hybridize._capture.interpreter import identity, raising
from hybridize._capture.merging import paths
from hybridize._capture.state.machine import Frame, Machine
from hybridize._capture.state.memory import CELL
from hybridize._capture.state.stand_ins import Choice
from hybridize._capture.syntax.scopes import FunctionScope
from hybridize._errors import CaptureError
from hybridize._marks import CAPTURE_MODULES


def new_frame(
    m: Machine,
    scope: FunctionScope,
    names: dict[str, Any],
    cells: dict[str, Any],
    parent: Frame | None = None,
) -> Frame:
    own = {name: m.memory.add(types.CellType()) for name in scope.shared}
    frame = Frame(scope, m.memory.globals_of(names), cells | own, parent, depth=m.depth)
    m.memory.add(frame)
    return frame


def _place(frame: Frame, name: str) -> tuple[Any, str]:
    current: Frame | None = frame
    while current is not None:
        if name in current.cells:
            return current.cells[name], CELL
        if name in current.scope.variables:
            return current, name
        current = current.parent
    return frame.globals, frame.scope.mangled(name)


def cell_of(frame: Frame, name: str) -> Held:
    owner, key = _place(frame, name)
    return owner if key == CELL else None


def or_else(m: Machine, value: object, missing: Callable[[], Any]) -> Held:
    """A slot's value or, on the paths where it is unset, what `missing` gives."""
    if type(value) is not Choice:
        return missing() if value is UNSET else value
    unset = [index for index, option in enumerate(value.options) if option is UNSET]
    return paths.branch(
        m, paths.is_among(m, value, unset), missing, lambda: m.narrowed(value), True
    )


def load(m: Machine, frame: Frame, name: str) -> Held:
    return _load(m, frame, name, *_place(frame, name))


def load_global(m: Machine, frame: Frame, name: str) -> Held:
    return _load(m, frame, name, frame.globals, name)


def _builtin(m: Machine, name: str) -> Held:
    return m.memory.load(m.memory.globals_of(vars(builtins)), name)


def _load(m: Machine, frame: Frame, name: str, owner: object, key: str) -> Held:
    if key == CELL:
        m.outside.labels.setdefault(id(owner), name)

    def missing() -> Held:
        if owner is frame.globals:
            is_ours = frame.globals.names.get("__name__") in CAPTURE_MODULES
            found = vars(builtins).get(name, UNSET) if is_ours else _builtin(m, name)
            if found is not UNSET:
                return found
            raising.throw_new(m, NameError, f"name {name!r} is not defined")
        if key == CELL and name not in frame.scope.variables:
            raising.throw_new(m, NameError, f"cannot access free variable {name!r} {_NO_VALUE}")
        raising.throw_new(
            m, UnboundLocalError, f"cannot access local variable {name!r} {_NO_VALUE}"
        )

    value = or_else(m, m.memory.load(owner, key, name), missing)
    m.memory.require_fresh(value, repr(name))
    if m.outside.views:
        identity.note_use(m, value)
    return value


_NO_VALUE = "where it is not associated with a value"


def store(m: Machine, frame: Frame, name: str, value: object) -> None:
    m.memory.store(*_place(frame, name), value)


def bound_in(m: Machine, frame: Frame) -> dict[str, Held]:
    """What `locals()` gives."""
    code = frame.scope.code
    if frame.parent is not None or not frame.scope.reads_locals:
        raise CaptureError("locals() is captured only where a function calls it by that name.")
    found = {}
    for name in dict.fromkeys(code.co_varnames + code.co_cellvars + code.co_freevars):
        is_own = name in frame.scope.variables or name in frame.cells
        value = m.memory.load(*_place(frame, name), name) if is_own else UNSET
        if type(value) is Choice and any(option is UNSET for option in value.options):
            value = m.decided(value)
        if value is not UNSET:
            found[name] = load(m, frame, name)
    return found
