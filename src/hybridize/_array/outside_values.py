"""What a custom `backward` can read from outside itself. It runs once for a graph, unwatched."""

from __future__ import annotations

import dis
import functools
import hashlib
import inspect
import os
import sys
from collections.abc import Iterator, Sequence
from types import CodeType, FunctionType, GeneratorType, ModuleType
from typing import Any

import numpy as np

from hybridize._marks import OUR_MODULES, Modules, guarded

# What these define gives a new result on each call.
_UNREPEATABLE = Modules("_random", "numpy.random", "random", "secrets", "time", "uuid")
_DEPTH = 7


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


@functools.lru_cache(maxsize=1024)
def _uses(code: CodeType) -> tuple[frozenset[str], list[list[str]], dict[str, str]]:
    """The names in some code, its dotted names such as `np.random.rand`, and what it imports."""
    chains: list[list[str]] = [[""]]
    imports: dict[str, str] = {}
    imported = ""
    for step in (step for part in _codes(code) for step in dis.get_instructions(part)):
        name = step.argval[-1] if type(step.argval) is tuple and step.argval else step.argval
        if step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            chains[-1].append(name)
        elif step.opname.startswith("LOAD_"):
            chains.append(["" if step.opname == "LOAD_CONST" else str(name)])
        elif step.opname == "IMPORT_NAME":
            imported = name
        elif imported and step.opname.startswith("STORE_"):
            imports[name] = imported
            imported = ""
    names = frozenset(name for part in _codes(code) for name in part.co_names)
    return names, [chain for chain in chains if chain[0]], imports


def _read_by(function: FunctionType) -> list[object]:
    """A function's defaults and outer variables, and what it takes from modules."""
    _, chains, imports = _uses(function.__code__)
    outer = {name: sys.modules.get(module) for name, module in imports.items()}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            outer[name] = cell.cell_contents
        except ValueError:
            outer[name] = None
    found: list[object] = [function.__defaults__, function.__kwdefaults__]
    for first, *rest in chains:
        item = outer[first] if first in outer else function.__globals__.get(first)
        while rest and isinstance(item, ModuleType):
            item = getattr(item, rest.pop(0), None)
        found.append(item)
    return found


def _home(item: object) -> str:
    """The module that defines a function, or the class of an object or of a method's owner."""
    if isinstance(item, ModuleType):
        return item.__name__
    owner = getattr(item, "__self__", None) if inspect.isroutine(item) else None
    if owner is not None and not isinstance(owner, ModuleType | type):
        return _home(owner)
    is_named = inspect.isroutine(item) or isinstance(item, type)
    return str(getattr(item if is_named else type(item), "__module__", ""))


def _reached(item: Any, names: frozenset[str], seen: set[int], depth: int) -> Iterator[object]:
    """`item`, and all that code which uses these names could reach from it."""
    yield item
    if item is None or isinstance(item, int | float | str) or not depth or id(item) in seen:
        return
    home = _home(item)
    is_our_code = home in OUR_MODULES and (
        inspect.isroutine(item) or isinstance(item, type | ModuleType)
    )
    if is_our_code or home in _UNREPEATABLE or home.partition(".")[0] == "numpy":
        return
    seen.add(id(item))
    if inspect.ismethod(item):
        names = _uses(item.__code__)[0] if hasattr(item, "__code__") else names
        inner = [item.__func__, item.__self__]
    elif isinstance(item, staticmethod | classmethod):
        inner = [item.__func__]
    elif isinstance(item, functools.partial):
        inner = [item.func, item.args, item.keywords]
    elif isinstance(item, FunctionType):
        names = _uses(item.__code__)[0]
        inner = _read_by(item)
    elif isinstance(item, list | tuple | dict):
        inner = [*item, *item.values()] if isinstance(item, dict) else list(item)
    else:
        inner = [inspect.getattr_static(item, name, None) for name in (*sorted(names), "__call__")]
    for each in inner:
        yield from _reached(each, names, seen, depth - 1)


def _version(item: object) -> str:
    if item is None or isinstance(item, int | float | str | np.generic):
        return repr(item)
    if isinstance(item, np.ndarray):
        return f"{item.dtype}{item.shape}{hashlib.blake2b(item.tobytes()).hexdigest()}"
    return str(id(item.__code__)) if isinstance(item, FunctionType) else type(item).__name__


def _within_reach(function: Any, objects: Sequence[object]) -> Iterator[object]:
    code = getattr(function.backward, "__code__", None)
    names = frozenset() if code is None else _uses(code)[0]
    return _reached([function.backward, *objects], names, set(), _DEPTH)


@guarded
def backward_settings(function: Any, *objects: object) -> str:
    """What `backward` may read from outside, and from the objects in its context.

    A graph holds that fixed, so capture guards this.
    """
    return " ".join(map(_version, _within_reach(function, objects)))


def unrepeatable_source(function: Any, context: dict[str, Any]) -> str | None:
    """The source of random numbers, the clock or the iterator that `backward` uses, if any."""
    for item in _within_reach(function, list(context.values())):
        if item is os.urandom or _home(item) in _UNREPEATABLE:
            return _home(item).lstrip("_").partition(".mtrand")[0].partition("._")[0]
        if isinstance(item, GeneratorType) or type(item).__module__ == "itertools":
            return "an iterator"
    return None
