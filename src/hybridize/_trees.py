"""Walking nested arguments and results: tuples, lists, dicts and dataclasses."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import UnionType
from typing import Any

Kinds = type | UnionType
# Most arguments are of these, and the adapters walk the arguments of every operation.
ATOMS = frozenset((int, float, bool, str, slice, type(None)))


def is_dataclass_instance(value: object) -> bool:
    return hasattr(type(value), "__dataclass_fields__")


def remake_tuple(kind: type[Any], items: Iterable[object]) -> Any:
    """A tuple of this class, named or not."""
    items = tuple(items)
    try:
        return tuple.__new__(kind, items)  # which runs no code of a class written in Python
    except TypeError:
        return kind(items)  # one written in C, such as `torch.Size`, has to make its own


def _parts(value: Any) -> Mapping[Any, Any] | None:
    """A container's items by key, index or field. None for anything else."""
    if isinstance(value, tuple | list):
        return dict(enumerate(value))
    if isinstance(value, dict):
        return value
    if is_dataclass_instance(value):
        names = (field.name for field in dataclasses.fields(value))
        return {name: getattr(value, name) for name in names if hasattr(value, name)}
    return None


def named_leaves(value: object, name: str) -> Iterator[tuple[str, Any]]:
    """All that is no container nor any other mapping, each with the expression that leads to it."""
    parts = value if isinstance(value, Mapping) else _parts(value)
    if parts is None:
        yield name, value
        return
    step = "[{!r}]" if isinstance(value, tuple | list | Mapping) else ".{}"
    for key, item in parts.items():
        yield from named_leaves(item, name + step.format(key))


def leaves(value: object, kinds: Kinds) -> Iterator[Any]:
    """The instances of `kinds` in a value. A dataclass, which may be a graph's node, counts once."""
    pending: list[tuple[object, tuple[int, ...]]] = [(value, ())]
    records: set[int] = set()
    while pending:
        item, within = pending.pop()
        if isinstance(item, kinds):
            yield item
        elif type(item) in ATOMS:
            continue
        elif type(item) is tuple:  # which can hold itself only through another container
            pending += [(part, within) for part in reversed(item)]
        elif id(item) not in within and id(item) not in records and (parts := _parts(item)):
            if is_dataclass_instance(item):
                records.add(id(item))
            inside = (*within, id(item))
            pending += [(part, inside) for part in reversed(list(parts.values()))]


def replaced(
    value: Any,
    kinds: Kinds,
    change: Callable[[Any], Any],
    *,
    in_dataclasses: bool = True,
    copies_all: bool = False,
) -> Any:
    """`value` with each instance of `kinds` changed.

    A container without one is shared with the original, unless `copies_all`. Subclasses of list and
    dict may hold more than their items, so they are left as they are.
    """
    return _Replacing(kinds, change, in_dataclasses, copies_all).walk(value)


class _Replacing:
    def __init__(
        self, kinds: Kinds, change: Callable[[Any], Any], in_dataclasses: bool, copies_all: bool
    ) -> None:
        self.kinds = kinds
        self.change = change
        self.in_dataclasses = in_dataclasses
        self.copies_all = copies_all
        self.visited: dict[int, Any] = {}  # the containers being walked, and all dataclasses so far

    def walk(self, item: Any) -> Any:
        if isinstance(item, self.kinds):
            return self.change(item)
        if type(item) in ATOMS:
            return item
        if id(item) in self.visited:
            return self.visited[id(item)]
        is_plain = isinstance(item, tuple) or type(item) in (list, dict)
        is_record = self.in_dataclasses and is_dataclass_instance(item)
        if not (is_plain or (is_record and not isinstance(item, dict))):
            return item
        self.visited[id(item)] = item
        old = _parts(item) or {}
        new = {key: self.walk(part) for key, part in old.items()}
        is_same = not self.copies_all and all(new[key] is part for key, part in old.items())
        made = self.visited[id(item)] = item if is_same else _remade(item, new)
        if is_plain:
            del self.visited[id(item)]
        return made


def _remade(sample: Any, parts: dict[Any, Any]) -> Any:
    if isinstance(sample, tuple):
        return remake_tuple(type(sample), parts.values())
    if isinstance(sample, list | dict):
        return parts if isinstance(sample, dict) else list(parts.values())
    made = copy.copy(sample)
    for key, item in parts.items():
        object.__setattr__(made, key, item)
    return made
