"""Forms: what the values that a slot has on several paths have in common.

A form splits a value into lanes, which are graph values that branches and loops can carry, and the
rest, which is the same on every path. `packing` does the splitting.
"""

from __future__ import annotations

import collections
import types
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from hybridize._capture.atoms import Held, identity_key
from hybridize._capture.state.machine import Machine
from hybridize._capture.state.stand_ins import Conflict, Content, LongTuple, Rows, Text, number_kind
from hybridize._ir import Dim, DType, dtypes
from hybridize._ops.scalar import STORAGE
from hybridize._ops.tensor import Tensor
from hybridize._trees import remake_tuple

# A size of None differs between paths. A lane of type None carries only an object's identity.
LaneType = tuple[DType, tuple[Dim | None, ...]] | None


class Form:
    def lanes(self) -> list[LaneType]:
        return []

    @property
    def is_constant(self) -> bool:
        return False


@dataclass(eq=False)
class Same(Form):
    value: Any

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Same) and identity_key(self.value) == identity_key(other.value)

    @property
    def is_constant(self) -> bool:
        return True


@dataclass
class Broken(Form):
    conflict: Conflict = field(compare=False)


@dataclass
class Number(Form):
    kind: type

    def lanes(self) -> list[LaneType]:
        return [(STORAGE[self.kind], ())]


@dataclass
class Array(Form):
    dtype: DType
    shape: tuple[Dim | None, ...]
    requires_grad: bool
    numberlike: bool = False
    is_view: bool = False
    # Adapters have subclasses of `Tensor` whose results are of their own class.
    kind: type = Tensor

    def lanes(self) -> list[LaneType]:
        return [(self.dtype, self.shape)]


@dataclass
class Parts(Form):
    """An immutable value made of others, such as a tuple."""

    kind: Any
    parts: list[Form]
    assemble: Callable[[list[Any]], Any] = field(compare=False)

    def lanes(self) -> list[LaneType]:
        return [lane for part in self.parts for lane in part.lanes()]

    @property
    def is_constant(self) -> bool:
        return all(part.is_constant for part in self.parts)


@dataclass
class Record(Form):
    """One of several mutable objects of one class."""

    kind: type
    slots: dict[str, Form]
    sample: Any = field(compare=False)

    def lanes(self) -> list[LaneType]:
        return [None, *(lane for part in self.slots.values() for lane in part.lanes())]


@dataclass
class Table(Form):
    """The items of a list of any length."""

    item: Form

    def columns(self) -> list[tuple[DType, tuple[Dim | None, ...]]]:
        # Items that are all the same still need a column, to count them.
        return [lane for lane in self.item.lanes() if lane] or [(dtypes.int64, ())]

    def lanes(self) -> list[LaneType]:
        found: list[LaneType] = [None]
        for dtype, shape in self.columns():
            ragged = [(dtype, (None,)), (dtypes.int64, (None, len(shape) + 1))]
            found += ragged if None in shape else [(dtype, (None, *shape))]
        return found


@dataclass
class OneOf(Form):
    options: list[Form]
    positions: dict[Any, int] = field(compare=False)

    def lanes(self) -> list[LaneType]:
        return [(dtypes.int64, ()), *(lane for part in self.options for lane in part.lanes())]


def take_apart(value: object) -> tuple[Any, Sequence[Any], Callable[[list[Any]], Any]] | None:
    """For an immutable value made of others: its kind, its parts, and how to make another."""
    if isinstance(value, tuple):
        return (type(value), len(value)), value, lambda parts: remake_tuple(type(value), parts)
    if type(value) is LongTuple:
        return LongTuple, (value.content,), lambda parts: LongTuple(*parts)
    if type(value) is slice:
        return slice, (value.start, value.stop, value.step), lambda parts: slice(*parts)
    if type(value) is types.MethodType:
        kind = (types.MethodType, id(value.__func__))
        return kind, (value.__self__,), lambda parts: types.MethodType(value.__func__, *parts)
    if type(value) is Text:
        return (Text, value.template), value.values, lambda p: Text(value.template, tuple(p))
    if type(value) is not Content:
        return None
    data, cls = value.data, type(value.data)
    if isinstance(data, set):
        return (Content, set, frozenset(map(identity_key, data))), (), lambda _: value
    if isinstance(data, dict):
        keys = (Content, cls, tuple(map(identity_key, data)))
        return keys, list(data.values()), lambda p: Content(cls(zip(data, p, strict=True)))
    return (Content, cls, len(data)), data, Content


def as_long_tuple(value: object) -> Held:
    return LongTuple(Content(list(value))) if type(value) is tuple else value


def group_key(m: Machine, value: object) -> Any:
    """Values with the same key can share a form that is no `OneOf`."""
    if isinstance(value, Tensor):
        return Tensor, value.dtype, value.ndim, getattr(value, "_shown_dtype", None)
    if kind := number_kind(value):
        return Number, kind
    if type(value) is Rows:
        return (Rows,)
    if parts := take_apart(value):
        return Parts, parts[0]
    if id(value) in m.memory.records:
        limit = value.maxlen if isinstance(value, collections.deque) else None
        factory = value.default_factory if isinstance(value, collections.defaultdict) else None
        return Record, type(value), limit, id(factory)
    return Same, identity_key(value)


def needs_gradient(form: Form) -> bool:
    if isinstance(form, Array):
        return form.requires_grad
    return any(map(needs_gradient, _children(form)))


def _children(form: Form) -> list[Form]:
    if isinstance(form, Table):
        return [form.item]
    if isinstance(form, Record):
        return list(form.slots.values())
    return [*getattr(form, "parts", ()), *getattr(form, "options", ())]


def has_options(form: Form) -> bool:
    return isinstance(form, OneOf) or any(map(has_options, _children(form)))
