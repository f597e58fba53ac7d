"""What the interpreter holds beside ordinary Python objects."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hybridize._ir import Dim
from hybridize._ops.scalar import Scalar

# Orders the births of objects and the forks of paths.
clock = itertools.count(1)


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

    @property
    def length(self) -> Dim:
        return self.columns[0].length


@dataclass(eq=False)
class LongTuple:
    """A tuple whose length only the run knows."""

    content: Any


@dataclass(eq=False)
class Generator:
    frame: Any


def number_kind(value: object) -> type | None:
    """`bool`, `int` or `float` for a Python number that a graph can hold, else None."""
    if type(value) is Scalar:
        return value.kind
    if type(value) is int:
        return int if -(1 << 63) <= value < 1 << 63 else None
    return bool if type(value) is bool else float if type(value) in (float, np.float64) else None


def type_of(value: object) -> type:
    """The type that the value has in imperative mode."""
    if type(value) is Scalar:
        return value.kind
    return str if type(value) is Text else tuple if type(value) is LongTuple else type(value)
