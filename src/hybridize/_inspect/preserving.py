"""Running a model for real, then putting back all that it changed."""

from __future__ import annotations

import functools
import operator
import sys
import sysconfig
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from types import (
    CellType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

from hybridize._array.generator import Generator
from hybridize._capture import front_ends
from hybridize._capture.static_function import StaticFunction
from hybridize._errors import is_library_file
from hybridize._formats.random_state import random_state
from hybridize._formats.running.module import EntryPoint
from hybridize._marks import STATEFUL_MODULES
from hybridize._ops import Tensor
from hybridize._ops.op import Array
from hybridize._ops.tensor import array_of
from hybridize.nn import Module

_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_PLAIN = (str, bytes, int, float, type(None))
_MACHINERY = ("__builtins__", "__loader__", "__spec__")
_Members = Iterator[tuple[str, Any]]


class Snapshot:
    """The tensors, containers, attributes and variables that some objects can reach.

    It follows the user's code and hybridize's layers and optimisers, and no other library.
    """

    def __init__(self, roots: Mapping[str, Any]) -> None:
        self.tensors: dict[Tensor, str] = {}
        self._foreign: list[tuple[Any, str]] = []
        self._undo: list[Callable[[], Any]] = []
        seen: dict[int, Any] = {}
        pending = deque([*roots.items(), ("the random state", random_state())])
        while pending:
            name, item = pending.popleft()
            if not isinstance(item, _PLAIN) and id(item) not in seen:
                seen[id(item)] = item
                pending += self._visit(name, item)

    def restore(self) -> None:
        for undo in self._undo:
            undo()

    def __enter__(self) -> Snapshot:
        return self

    def __exit__(self, *exception: object) -> None:
        self.restore()

    def arrays(self) -> dict[tuple[int, str], Array | None]:
        """What the tensors and their gradients hold now, by their position and name."""
        found: dict[tuple[int, str], Array | None] = {}
        for position, (tensor, name) in enumerate(self.tensors.items()):
            found[position, name] = array_of(tensor)
            found[position, f"{name}.grad"] = (
                None if (grad := tensor._gradient()) is None else array_of(grad)
            )
        for position, (tensor, name) in enumerate(self._foreign, len(self.tensors)):
            grad = tensor.grad if tensor.is_leaf else None
            for label, part in ((name, tensor), (f"{name}.grad", grad)):
                found[position, label] = (
                    None if part is None else array_of(front_ends.as_ours(part))
                )
        return found

    def _visit(self, name: str, item: Any) -> _Members:
        if isinstance(item, Tensor):
            self._keep_tensor(name, item)
        elif front_end := front_ends.for_tensor(item):
            self._undo.append(front_end.keep(item))
            self._foreign.append((item, name))
        elif isinstance(item, dict | list | set | deque | tuple):
            self._keep_contents(item)
            pairs = item.items() if isinstance(item, dict) else enumerate(item)
            yield from ((f"{name}[{key!r}]", member) for key, member in pairs)
        elif isinstance(item, MethodType):
            yield from (("self", item.__self__), (name, item.__func__))
        elif isinstance(item, functools.partial):
            yield from ((name, part) for part in (item.func, item.args, item.keywords))
        elif isinstance(item, FunctionType):
            yield from self._visit_function(item)
        elif isinstance(item, type | ModuleType):
            if not _is_installed(item):
                names = [key for key in vars(item) if key not in _MACHINERY]
                yield from self._visit_attributes(
                    item.__name__, item, {k: vars(item)[k] for k in names}
                )
        elif _holds_state(item):
            attributes = getattr(item, "__dict__", {})
            self._keep_contents(attributes)
            yield from ((f"{name}.{key}".lstrip("."), part) for key, part in attributes.items())
            yield from self._visit_attributes(name, item, _slots(item))
            yield from ((name, base) for base in type(item).__mro__)
        elif isinstance(item, StaticFunction):
            yield name, item.function

    def _visit_attributes(self, name: str, owner: Any, attributes: dict[str, Any]) -> _Members:
        self._undo.append(functools.partial(_reset, owner, attributes))
        yield from ((f"{name}.{key}", member) for key, member in attributes.items())

    def _keep_tensor(self, name: str, tensor: Tensor) -> None:
        for kept in (tensor, tensor._gradient()):
            if kept is not None and kept._trace is None:
                for slot in ("_data", "_edge", "_grad"):
                    self._undo.append(functools.partial(setattr, kept, slot, getattr(kept, slot)))
        if tensor._trace is None:
            self.tensors[tensor] = name

    def _keep_contents(self, container: Any) -> None:
        if not isinstance(container, tuple):
            self._undo.append(functools.partial(_refill, container, _contents(container)))

    def _visit_function(self, function: FunctionType) -> _Members:
        code = function.__code__
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if cell != CellType():  # an empty cell equals only another empty one
                contents = cell.cell_contents
                self._undo.append(functools.partial(setattr, cell, "cell_contents", contents))
                yield name, contents
        if not is_library_file(code.co_filename) and not code.co_filename.startswith(_INSTALLED):
            variables = function.__globals__
            used = {name: variables[name] for name in _names(code) if name in variables}
            self._undo.append(functools.partial(variables.update, used))
            yield from used.items()
            yield from (("default", part) for part in (function.__defaults__ or ()))


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _is_installed(item: Any) -> bool:
    """Whether a class or a Python module is a library's, and not the user's own."""
    module = item if isinstance(item, ModuleType) else sys.modules.get(item.__module__)
    if module is None or module.__name__ == "__main__":
        return False
    file = vars(module).get("__file__")
    return file is None or is_library_file(file) or file.startswith(_INSTALLED)


def _holds_state(item: Any) -> bool:
    is_ours = type(item).__module__ in STATEFUL_MODULES
    is_known = isinstance(item, Module | Generator | EntryPoint | SimpleNamespace)
    return is_ours or is_known or front_ends.is_module(item) or not _is_installed(type(item))


def _slots(item: Any) -> dict[str, Any]:
    members = (pair for base in type(item).__mro__ for pair in vars(base).items())
    names = [name for name, member in members if isinstance(member, MemberDescriptorType)]
    return {n: getattr(item, n) for n in names if not n.startswith("__") and hasattr(item, n)}


def _reset(owner: Any, attributes: dict[str, Any]) -> None:
    now = vars(owner) if isinstance(owner, type | ModuleType) else _slots(owner)
    for name, old in attributes.items():
        if name not in now or now[name] is not old:
            setattr(owner, name, old)


def _contents(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


def _refill(container: Any, old: list[Any]) -> None:
    now = _contents(container)
    if len(now) == len(old) and all(map(operator.is_, now, old)):
        return
    container.clear()
    if isinstance(container, dict):
        half = len(old) // 2
        for key, value in zip(old[:half], old[half:], strict=True):
            container[key] = value
    elif isinstance(container, set):
        container.update(old)
    else:
        container.extend(old)
