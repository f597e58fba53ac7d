"""Which modules a function to be saved belongs to: they set its mode and name its weights."""

from __future__ import annotations

import contextlib
import dis
import functools
import types
from collections.abc import Iterator, Mapping
from typing import Any

from hybridize._capture import front_ends
from hybridize._capture.static_function import StaticFunction
from hybridize._errors import is_library_file
from hybridize._formats.running.module import EntryPoint
from hybridize.nn import Module

_DEPTH = 6


def modules_behind(targets: Mapping[str, Any]) -> dict[str, Module]:
    """The outermost modules, each by the prefix of its keys. A lone module has no prefix."""
    found: dict[int, tuple[str, Module]] = {}
    for name, target in targets.items():
        for label, module in _search(target, name, _DEPTH, set()):
            found.setdefault(id(module), (label, module))
    inner = {id(m) for _, root in found.values() for m in root.modules() if m is not root}
    roots = [pair for key, pair in found.items() if key not in inner]
    if len(roots) == 1:
        return {"": roots[0][1]}
    prefixed: dict[str, Module] = {}
    for label, module in roots:
        label += str(len(prefixed)) if f"{label}." in prefixed else ""
        prefixed[f"{label}."] = module
    return prefixed


def _search(value: Any, label: str, depth: int, seen: set[int]) -> Iterator[tuple[str, Module]]:
    if isinstance(value, Module) or front_ends.is_module(value):
        yield label, value
    elif depth and id(value) not in seen:
        seen.add(id(value))
        for name, part in _parts(value, label):
            yield from _search(part, name, depth - 1, seen)


def _parts(value: Any, label: str) -> list[tuple[str, Any]]:
    """What a callable or a container refers to."""
    if isinstance(value, StaticFunction):
        return [(label, value.function)]
    if isinstance(value, EntryPoint):
        return [(label, value.model)]
    if isinstance(value, types.MethodType):
        return [(label, value.__self__)]
    if isinstance(value, functools.partial):
        return [(label, value.func), (label, value.args), *value.keywords.items()]
    if isinstance(value, types.FunctionType):
        return _variables(value, label)
    if isinstance(value, list | tuple | dict):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return [(f"{label}.{key}", item) for key, item in items]
    if isinstance(value, type | types.ModuleType):
        return []
    return list(getattr(value, "__dict__", {}).items())


def _variables(function: types.FunctionType, label: str) -> list[tuple[str, Any]]:
    code = function.__code__
    if is_library_file(code.co_filename):
        return [(label, getattr(function, "__wrapped__", None))]
    found = [(label, function.__defaults__)]
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # an empty cell
            found.append((name, cell.cell_contents))
    scope = function.__globals__
    return found + [(name, scope[name]) for name in _global_names(code) if name in scope]


def _global_names(code: types.CodeType) -> Iterator[str]:
    yield from (op.argval for op in dis.get_instructions(code) if op.opname == "LOAD_GLOBAL")
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _global_names(constant)
