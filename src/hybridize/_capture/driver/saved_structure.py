"""Describing the arguments and the result of a graph that is to be saved."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

from hybridize._capture.atoms import Held
from hybridize._capture.interpreter import raising
from hybridize._capture.merging import packing, paths
from hybridize._capture.state import memory
from hybridize._capture.state.machine import Machine
from hybridize._capture.state.memory import CONTENT, State
from hybridize._capture.state.stand_ins import Choice, Conflict, Content, Rows, number_kind
from hybridize._capture.structure import Structure, is_named_tuple
from hybridize._errors import ArgumentError, CaptureError
from hybridize._marks import CAPTURE_MODULES
from hybridize._ops import creation
from hybridize._ops.lists import UniformList
from hybridize._ops.scalar import STORAGE, Scalar
from hybridize._ops.tensor import Tensor, value_of
from hybridize._trees import is_dataclass_instance


def describe(
    m: Machine,
    value: object,
    leaves: list[Tensor],
    state: State | None = None,
    keeps_numbers: bool = False,
) -> Structure:
    """The structure of a value. Its leaves are added to `leaves`.

    With `keeps_numbers`, a number is a leaf even if it is known.
    """
    state = state or m.state
    value = m.narrowed(value)
    if isinstance(value, Tensor):
        leaves.append(value._snapshot())
        return {"kind": "tensor"}
    if type(value) is Scalar:
        leaves.append(value.tensor())
        return {"kind": "number", "type": value.kind.__name__}
    if keeps_numbers and (kind := number_kind(value)):
        leaves.append(creation.number(value, STORAGE[kind]))
        return {"kind": "number", "type": kind.__name__}
    if value is None or type(value) is str or number_kind(value):
        return {"kind": "constant", "value": value}
    held = m.memory.peek((id(value), CONTENT), state) if memory.container_type(value) else None
    if type(held := m.narrowed(held)) is Rows:
        return _describe_rows(m, held, leaves)
    head, items = _open(m, value, held, state)
    return head | {"items": [describe(m, item, leaves, state, keeps_numbers) for item in items]}


def _open(m: Machine, value: Held, held: object, state: State) -> tuple[Structure, Any]:
    name = type(value).__name__
    if is_named_tuple(value):
        return {"kind": "namedtuple", "name": name, "keys": list(value._fields)}, value
    if isinstance(value, tuple):
        return {"kind": "tuple"}, value
    if type(held) is Content and isinstance(held.data, list):
        return {"kind": "list"}, held.data
    if type(held) is Content and isinstance(held.data, dict):
        if all(type(key) in (str, int) for key in held.data):
            return {"kind": "dict", "keys": list(held.data)}, held.data.values()
    elif is_dataclass_instance(value) and type(value).__module__ not in CAPTURE_MODULES:
        keys = [field.name for field in dataclasses.fields(value)]
        m.memory.objects[id(value)] = value
        items = [m.memory.peek((id(value), key), state) for key in keys]
        return {"kind": "dataclass", "name": name, "keys": keys}, items
    elif m.foreign and id(value) in m.memory.records and hasattr(value, "__dict__"):
        # A library's own object, such as a cache of keys, which the reader may not have.
        parts = {
            key: m.memory.peek((id(value), key), state) for key in m.memory.attribute_names(value)
        }
        parts = {key: part for key, part in parts.items() if _is_data(m, part)}
        return {"kind": "dict", "keys": list(parts)}, parts.values()
    reason = getattr(value, "reason", None) if type(value) is Conflict else None
    what = (
        "a value whose type depends on the data"
        if Choice in (type(value), type(held))
        else f"a {name}"
    )
    raise CaptureError(
        f"The result {reason}"
        if reason
        else f"A saved graph cannot take or return {what}. Use tensors, numbers, strings and None, "
        "in tuples, lists, dicts, named tuples and dataclasses."
    )


def _is_data(m: Machine, value: object) -> bool:
    """Whether an attribute is made by the call, and is no setting such as a dtype or a function."""
    return isinstance(value, Tensor | Scalar | tuple) or id(value) in m.memory.records


def _describe_rows(m: Machine, table: Rows, leaves: list[Tensor]) -> Structure:
    scratch = State()
    sample, cells = packing.prototype(m, table, scratch)
    inner: list[Tensor] = []
    item = describe(m, sample, inner, scratch)
    if not inner or not all(isinstance(column, UniformList) for column in table.columns):
        raise CaptureError(
            "A saved graph cannot return a list of tensors whose shapes differ from item to item. "
            "Join them with hz.concat, or pad them."
        )
    leaves += [table.columns[cells.index(value_of(tensor))].stack() for tensor in inner]
    return {"kind": "rows", "item": item}


def _rank(value: object) -> float:
    if value is None or number_kind(value):
        return -1
    return value.ndim if isinstance(value, Tensor) else math.inf


def _settled(m: Machine, value: object) -> Held:
    """A file has one type for each result. `total = 0` before a loop that never ran is not it."""
    value = m.narrowed(value)
    if type(value) is tuple:
        return tuple(_settled(m, item) for item in value)
    if type(value) is not Choice:
        return value
    possible = m.state.possible(value)
    ranks = {i: _rank(value.options[i]) for i in possible}
    others = [i for i in possible if ranks[i] < max(ranks.values())]
    if len(others) == len(possible) - 1:
        message = "With these inputs the result is None, a number or a tensor with too few axes."
        paths.when(
            m,
            paths.is_among(m, value, others),
            lambda: raising.throw_new(m, ArgumentError, message),
        )
    return m.narrowed(value)


def describe_result(m: Machine, value: object, leaves: list[Tensor]) -> Structure:
    return describe(m, _settled(m, value), leaves)
