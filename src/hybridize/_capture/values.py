"""What the interpreter holds beside ordinary Python objects, and the signals that it raises."""

from __future__ import annotations

import enum
import itertools
import types
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hybridize._ir import Size
from hybridize._ops.scalar import Scalar

# Orders the births of objects and the forks of paths.
clock = itertools.count(1)


class _Unset:
    def __repr__(self) -> str:
        return "<unset>"


UNSET: Any = _Unset()


class PathEnded(BaseException):
    """The current path was suspended or has raised. Whoever forked it goes on with another."""


class Restart(BaseException):
    """The policy has learnt something, and the capture must begin again."""


class Undecided(BaseException):
    """An operation met a `Choice`, and must be repeated for each of its options."""

    def __init__(self, choice: Choice) -> None:
        self.choice = choice


@dataclass(eq=False)
class Choice:
    """One of several values that no graph value can stand for, such as None or a tensor."""

    selector: Scalar
    options: tuple[Any, ...]
    born: int = field(default_factory=clock.__next__)
    # The graph value that it spells out, if its options are the values of a number.
    number: Any = None


@dataclass(eq=False)
class Conflict:
    """A value that a graph cannot hold. That is an error only if something reads it."""

    reason: str


@dataclass(eq=False)
class Text:
    """A string with fields that are filled when the graph runs."""

    template: str
    values: tuple[Any, ...]


@dataclass(eq=False)
class Content:
    """What a list, dict, set or deque holds: a private container that is never changed."""

    data: Any


@dataclass(eq=False)
class Rows:
    """What a list holds when only the run knows its length: a column for each part of an item.

    `members` stands for the items in questions of aliasing.
    """

    form: Any
    columns: tuple[Any, ...]
    members: object


@dataclass(eq=False)
class LongTuple:
    """A tuple whose length only the run knows."""

    content: Any


@dataclass(eq=False)
class Generator:
    frame: Any


_ATOMS = (
    type(None), bool, int, float, complex, str, bytes, range, type(...), type(NotImplemented),
    np.dtype, np.generic, Size, _Unset,
)  # fmt: skip
_EXACT_ATOMS = frozenset(_ATOMS)


def is_atom(value: Any) -> bool:
    """Whether a value is immutable, holds no other object and runs no user code."""
    return type(value) in _EXACT_ATOMS or isinstance(value, np.dtype | np.generic | Size)


def is_constant(value: Any) -> bool:
    if type(value) in (tuple, frozenset):
        return all(map(is_constant, value))
    return is_atom(value)


def identity_key(value: Any) -> Any:
    """A key that is equal for two values just when one can stand for the other."""
    if isinstance(value, enum.Enum):
        return id(value)
    if isinstance(value, float | complex | np.generic):
        return type(value), repr(value)  # tells -0.0 from 0.0, and makes NaN equal to itself
    if type(value) is tuple:
        return tuple, *map(identity_key, value)
    if type(value) is frozenset:
        return frozenset(map(identity_key, value))
    if isinstance(value, Scalar):
        return Scalar, value.kind, value.value or value._dim
    if isinstance(value, types.MethodType):
        return types.MethodType, id(value.__func__), id(value.__self__)
    return (type(value), value) if is_atom(value) else id(value)


def number_kind(value: Any) -> type | None:
    """`bool`, `int` or `float` for a Python number that a graph can hold, else None."""
    if type(value) is Scalar:
        return value.kind
    if type(value) is int:
        return int if -(1 << 63) <= value < 1 << 63 else None
    return bool if type(value) is bool else float if type(value) in (float, np.float64) else None


def type_of(value: Any) -> type:
    """The type that the value has in imperative mode."""
    if type(value) is Scalar:
        return value.kind
    return str if type(value) is Text else tuple if type(value) is LongTuple else type(value)


def remake_tuple(kind: type[tuple[Any, ...]], items: Any) -> tuple[Any, ...]:
    return tuple.__new__(kind, items)
