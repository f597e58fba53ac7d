"""Walking nested arguments and results: tuples, lists, dicts and dataclasses."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterable, Iterator
from types import UnionType
from typing import Any

Kinds = type | UnionType


def is_dataclass_instance(value: object) -> bool:
    return hasattr(type(value), "__dataclass_fields__")


def remake_tuple(kind: type[Any], items: Iterable[object]) -> Any:
    """A tuple of this class, named or not."""
    return tuple.__new__(kind, items)


def _parts(value: Any) -> dict[Any, Any] | None:
    """A container's items by key, index or field. None for anything else."""
    if isinstance(value, tuple | list):
        return dict(enumerate(value))
    if isinstance(value, dict):
        return value
    if is_dataclass_instance(value):
        names = (field.name for field in dataclasses.fields(value))
        return {name: getattr(value, name) for name in names if hasattr(value, name)}
    return None


def named_leaves(
    value: object, name: str, within: tuple[int, ...] = ()
) -> Iterator[tuple[str, Any]]:
    """All that is no container, each with the expression that leads to it from `name`."""
    parts = _parts(value)
    if parts is None:
        yield name, value
    elif id(value) not in within:
        step = "[{!r}]" if isinstance(value, tuple | list | dict) else ".{}"
        for key, item in parts.items():
            yield from named_leaves(item, name + step.format(key), (*within, id(value)))


def leaves(value: object, kinds: Kinds, within: tuple[int, ...] = ()) -> Iterator[Any]:
    """The instances of `kinds` in a value."""
    if isinstance(value, kinds):
        yield value
    elif (parts := _parts(value)) and id(value) not in within:
        for item in parts.values():
            yield from leaves(item, kinds, (*within, id(value)))


def replaced(
    value: Any, kinds: Kinds, change: Callable[[Any], Any], within: tuple[int, ...] = ()
) -> Any:
    """`value` with each instance of `kinds` changed. A container without one is not copied.

    Subclasses of list and dict may hold more than their items, so they are left as they are.
    """
    if isinstance(value, kinds):
        return change(value)
    is_opaque = isinstance(value, list | dict) and type(value) not in (list, dict)
    if is_opaque or not (old := _parts(value)) or id(value) in within:
        return value
    new = {key: replaced(item, kinds, change, (*within, id(value))) for key, item in old.items()}
    if all(new[key] is item for key, item in old.items()):
        return value
    if isinstance(value, tuple):
        return remake_tuple(type(value), new.values())
    if isinstance(value, list | dict):
        return new if isinstance(value, dict) else list(new.values())
    made = copy.copy(value)
    for key, item in new.items():
        object.__setattr__(made, key, item)
    return made
