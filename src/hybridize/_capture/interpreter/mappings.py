"""The methods of dicts and sets, whose keys must be known during capture."""

from __future__ import annotations

import collections
import enum
import functools
import types
from collections.abc import Callable
from typing import Any

from hybridize._capture.atoms import UNSET, Held, is_atom
from hybridize._capture.interpreter import (
    attributes,
    calls,
    iteration,
    native_calls,
    operators,
    raising,
    variables,
)
from hybridize._capture.merging.paths import distributes
from hybridize._capture.prelude import py_builtins
from hybridize._capture.state.machine import Machine
from hybridize._capture.state.memory import CONTENT
from hybridize._capture.state.stand_ins import Content, Text
from hybridize._errors import CaptureError
from hybridize._ops.scalar import Scalar
from hybridize._ops.tensor import Tensor
from hybridize._trees import remake_tuple


def known_key(m: Machine, key: object) -> Held:
    """The key as an object that native code can hash and compare."""
    key = m.decided(key)
    if type(key) in (Scalar, Text, py_builtins.Range):
        return native_calls.Exporter(m, False, "A key of a dict or a set").value(key)
    if isinstance(key, tuple):
        return remake_tuple(type(key), [known_key(m, part) for part in key])
    if is_atom(key) or isinstance(key, enum.Enum):
        return key
    is_custom = isinstance(type(key).__hash__, types.FunctionType)
    if is_custom and not isinstance(key, Tensor) and not m.memory.is_outside(key):
        raise CaptureError(
            f"A {type(key).__name__} that is made during the call cannot be a key, as it has a "
            "__hash__ of its own. Use a tuple of its fields."
        )
    operators.require_identity(m, key)
    return key


def _data(m: Machine, owner: object) -> Held:
    return owner if type(owner) is frozenset else m.decided(m.memory.load(owner, CONTENT)).data


def _is_dynamic(m: Machine, key: object) -> bool:
    return type(m.outside.settled(m.decided(key))) is Scalar


def lookup(m: Machine, owner: Held, key: Held, changing: bool = False) -> Held:
    """The value under a key, or UNSET."""
    if _is_dynamic(m, key):
        return calls.call(
            m, py_builtins.find_entry, [tuple(_data(m, owner).items()), key, (UNSET,)], {}
        )
    key = known_key(m, key)
    raising.native(m, hash, key)
    if m.memory.is_unread(owner):
        m.memory.note_read(owner)
        return m.outside.read_item(owner, key, changing)
    return _data(m, owner).get(key, UNSET)


def _get_item(m: Machine, owner: object, key: object) -> Held:
    def missing() -> Held:
        if isinstance(owner, collections.defaultdict) and owner.default_factory is not None:
            value = calls.call(m, owner.default_factory, (), {})
            operators.set_item(m, owner, key, value)
            return value
        method = attributes.find_in_class(m, type(owner), "__missing__")
        if isinstance(method, types.FunctionType):
            return calls.call(m, method, [owner, key], {})
        raising.throw_new(m, KeyError, key)

    return variables.or_else(m, lookup(m, owner, key), missing)


def _contains(m: Machine, owner: object, key: object) -> Held:
    if isinstance(owner, dict) and not _is_dynamic(m, key):
        return lookup(m, owner, key) is not UNSET
    if _is_dynamic(m, key):
        return calls.call(m, py_builtins.search, [tuple(_data(m, owner)), key], {})
    return raising.native(m, _data(m, owner).__contains__, known_key(m, key))


def _change(
    name: str, keys: int, m: Machine, owner: object, /, *args: object, **kwargs: object
) -> Held:
    """Call a method, whose first arguments are keys, on a copy of the content."""
    owner = m.memory.for_adding(owner) if name == "__setitem__" else owner
    data = _data(m, owner).copy()
    given = [known_key(m, key) for key in args[:keys]]
    result = raising.native(m, getattr(data, name), *given, *args[keys:], **kwargs)
    m.memory.store(owner, CONTENT, Content(data))
    return result


def _copy(m: Machine, owner: object) -> Held:
    if isinstance(owner, collections.defaultdict):
        made = m.memory.add(collections.defaultdict(owner.default_factory), record=True)
        m.memory.store(made, CONTENT, Content(_data(m, owner)))
        return made
    return m.memory.add_container(_data(m, owner))


DICT_METHODS: dict[str, Callable[..., Any]] = {
    "__len__": lambda m, owner: len(_data(m, owner)),
    "__getitem__": _get_item,
    "__contains__": _contains,
    "get": lambda m, o, key, default=None: variables.or_else(m, lookup(m, o, key), lambda: default),
    "copy": _copy,
    **{name: functools.partial(_change, name, 0) for name in ("clear", "popitem")},
    **{
        name: functools.partial(_change, name, 1)
        for name in ("__setitem__", "__delitem__", "pop", "setdefault", "move_to_end")
    },
}


@distributes
def keys_of(m: Machine, owner: object) -> tuple[Any, ...]:
    return tuple(_data(m, m.decided(owner)))


def set_method(m: Machine, name: str, owner: object, *args: object) -> Held:
    if name in ("__contains__", "__iter__"):
        return _contains(m, owner, *args) if args else iteration.new_cursor(m, keys_of(m, owner))
    if name not in ("add", "remove", "discard"):
        args = tuple(
            x
            if isinstance(x, set | frozenset) or (name.startswith("__") and name != "__init__")
            else tuple(iteration.fixed_items(m, x, "A set"))
            for x in map(m.narrowed, args)
        )
    return _set_operation(m, name, owner, args)


@distributes
def _set_operation(m: Machine, name: str, owner: object, args: tuple[Any, ...]) -> Held:
    before = _data(m, owner)
    data = before.copy()
    given = [_data(m, x) if isinstance(x, set) else known_key(m, x) for x in map(m.decided, args)]
    result = raising.native(m, getattr(data, name), *given)
    is_query = name.startswith(("__len", "is")) or (
        result is not data and isinstance(result, set | bool)
    )
    if not is_query and type(owner) is not frozenset:
        m.memory.store(owner, CONTENT, Content(data))
    return owner if result is data else m.memory.adopt(result)
