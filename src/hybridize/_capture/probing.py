"""Turning the commonest guards into probes, which native code checks.

A guard holds whenever all its probes do. It may still hold if one fails, as when a number is replaced
by an equal one, so then the guard itself is asked.
"""

from __future__ import annotations

import gc
import re
import sys
import types
from collections.abc import Callable
from typing import Any

from hybridize._host.probes import Fact, Probe

Names = dict[str, Any]
Rule = Callable[..., list[Probe] | None]
_RULES: list[tuple[re.Pattern[str], Rule]] = []
_NAME, _KEY = r"(c\d+)", r"'(\w*)'"
_LITERALS = {"None": None, "True": True, "False": False}
_SIZED = (dict, list, set, tuple)


def _rule(pattern: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.append((re.compile(pattern), rule))
        return rule

    return register


def _dict_behind(space: Any) -> dict[Any, Any] | None:
    if type(space) is types.MappingProxyType:
        (space,) = gc.get_referents(space)
    return space if type(space) is dict else None


def _item(space: Any, key: str, value: Any) -> list[Probe] | None:
    found = _dict_behind(space)
    return None if found is None else [Probe(Fact.ITEM, found, sys.intern(key), value)]


@_rule(rf"{_NAME}\[{_KEY}\] is (c\d+|None|True|False)(?: or .*)?")
def _same_item(names: Names, space: str, key: str, value: str) -> list[Probe] | None:
    return _item(names[space], key, _LITERALS[value] if value in _LITERALS else names[value])


@_rule(rf"{_KEY} not in {_NAME}")
def _no_item(names: Names, key: str, space: str) -> list[Probe] | None:
    found = _dict_behind(names[space])
    return None if found is None else [Probe(Fact.NO_ITEM, found, sys.intern(key))]


@_rule(rf"not {_NAME}")
def _empty(names: Names, container: str) -> list[Probe] | None:
    return _length(names, container, "0")


@_rule(rf"len\({_NAME}\) == (\d+)")
def _length(names: Names, container: str, length: str) -> list[Probe] | None:
    subject = names[container]
    return [Probe(Fact.LENGTH, subject, None, int(length))] if type(subject) in _SIZED else None


@_rule(rf"{_NAME}\._data\.shape == \(([\d, ]*)\) and \1\._data\.dtype == {_NAME}")
def _tensor_type(names: Names, tensor: str, shape: str, dtype: str) -> list[Probe]:
    extents = [int(size) for size in shape.replace(",", " ").split()]
    return [Probe(Fact.ARRAY, names[tensor], "_data", (names[dtype], extents))]


@_rule(rf"type\({_NAME}\) is {_NAME} and \1\.__dict__ is {_NAME}")
def _same_class(names: Names, owner: str, kind: str, space: str) -> list[Probe]:
    return [
        Probe(Fact.TYPE, names[owner], None, names[kind]),
        Probe(Fact.ATTRIBUTE, names[owner], "__dict__", names[space]),
    ]


@_rule(rf"{_NAME}\[{_KEY}\] == {_KEY}")
def _same_text(names: Names, space: str, key: str, text: str) -> list[Probe] | None:
    now = (_dict_behind(names[space]) or {}).get(key)
    return _item(names[space], key, now) if type(now) is str and now == text else None


@_rule(rf"{_NAME}\.(__code__|__defaults__) is {_NAME}(?: or .*)?")
def _same_attribute(names: Names, owner: str, key: str, value: str) -> list[Probe]:
    return [Probe(Fact.ATTRIBUTE, names[owner], sys.intern(key), names[value])]


@_rule(rf"cell_value\({_NAME}\) is {_NAME}(?: or .*)?")
def _same_cell(names: Names, cell: str, value: str) -> list[Probe]:
    return [Probe(Fact.ATTRIBUTE, names[cell], "cell_contents", names[value])]


@_rule(rf"\[k for k, v in {_NAME}\.__dict__\.items\(\) if isinstance\(v, {_NAME}\)\] == (.*)")
def _same_members(names: Names, owner: str, kind: str, expected: str) -> list[Probe] | None:
    space = vars(names[owner])
    if type(space) is not dict or type(names[kind]) is not type:
        return None
    if repr([k for k, v in space.items() if issubclass(type(v), names[kind])]) != expected:
        return None
    return [
        Probe(Fact.ATTRIBUTE, names[owner], "__dict__", space),
        Probe(Fact.LAYOUT, space, None, [(key, type(value)) for key, value in space.items()]),
    ]


def probes_for(test: str, names: Names) -> list[Probe] | None:
    for pattern, rule in _RULES:
        if match := pattern.fullmatch(test):
            return rule(names, *match.groups())
    return None
