"""The kinds of guard. Each gives its test as Python and, if it can, as probes for native code.

A guard holds whenever all its probes do. It may still hold if one fails, as when a number is replaced
by an equal one, so then its test decides.
"""

from __future__ import annotations

import collections
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from hybridize._capture.guards.origins import Origin, item_place
from hybridize._host.probes import Fact, Probe
from hybridize._ir import TensorType

# Gives an expression for an object.
Namer = Callable[[object], str]
_SIZED = (dict, list, set, tuple, collections.OrderedDict)


@dataclass(eq=False)
class Guard:
    """`claim` ends a sentence that begins with the origin's label."""

    origin: Origin
    claim: str

    @property
    def description(self) -> str:
        return f"{self.origin.label} {self.claim}"

    def test(self, where: str, name: Namer) -> str:
        """Python that is true while the guard holds. `where` is the origin's expression."""
        raise NotImplementedError

    def probes(self) -> list[Probe]:
        return []


@dataclass(eq=False)
class Holds(Guard):
    """Any test, for a fact that is too rare to need probes."""

    expression: str

    def test(self, where: str, name: Namer) -> str:
        return self.expression


@dataclass(eq=False)
class Is(Guard):
    value: object

    def test(self, where: str, name: Namer) -> str:
        return f"{where} is {name(self.value)}"

    def probes(self) -> list[Probe]:
        place = self.origin.place
        return [] if place is None else [place._replace(value=self.value)]


class SameObject(Is):
    """An object that, if it keeps being replaced, can be fetched on each call instead."""


class SameConstant(Is):
    """A value that, once it has changed, can be an input instead."""

    def test(self, where: str, name: Namer) -> str:
        return f"{where} is {name(self.value)} or alike({where}, {name(self.value)})"


class SameText(Is):
    def test(self, where: str, name: Namer) -> str:
        return f"{where} == {name(self.value)}"


@dataclass(eq=False)
class Lacks(Guard):
    """A dict, or a class's view of one, has no such key."""

    space: object
    key: object

    def test(self, where: str, name: Namer) -> str:
        if isinstance(self.space, dict) and type(self.space) is not dict:
            return f"not dict.__contains__({name(self.space)}, {name(self.key)})"
        return f"{name(self.key)} not in {name(self.space)}"

    def probes(self) -> list[Probe]:
        place = item_place(self.space, self.key)
        return [] if place is None else [place._replace(fact=Fact.NO_ITEM)]


@dataclass(eq=False)
class HasLength(Guard):
    length: int

    def test(self, where: str, name: Namer) -> str:
        return f"len({where}) == {self.length}"

    def probes(self) -> list[Probe]:
        subject = self.origin.subject
        return [Probe(Fact.LENGTH, subject, None, self.length)] if type(subject) in _SIZED else []


@dataclass(eq=False)
class HasKeys(Guard):
    keys: tuple[object, ...]

    def test(self, where: str, name: Namer) -> str:
        if not self.keys:
            return f"not {where}"
        if all(type(key) is str for key in self.keys):
            return f"tuple({where}) == {name(self.keys)}"
        return f"same_keys({where}, {name(self.keys)})"

    def probes(self) -> list[Probe]:
        return [] if self.keys else HasLength(self.origin, self.claim, 0).probes()


@dataclass(eq=False)
class HasClass(Guard):
    kind: type

    def test(self, where: str, name: Namer) -> str:
        return f"type({where}) is {name(self.kind)}"

    def probes(self) -> list[Probe]:
        subject = self.origin.subject
        return [] if subject is None else [Probe(Fact.TYPE, subject, None, self.kind)]


@dataclass(eq=False)
class HasNamespace(HasClass):
    """An object has the same class, and the very same `__dict__`."""

    space: object

    def test(self, where: str, name: Namer) -> str:
        return f"{super().test(where, name)} and {where}.__dict__ is {name(self.space)}"

    def probes(self) -> list[Probe]:
        return [
            *super().probes(),
            Probe(Fact.ATTRIBUTE, self.origin.subject, "__dict__", self.space),
        ]


@dataclass(eq=False)
class HasMembers(Guard):
    """Just these attributes of an object are of a class, in this order."""

    kind: type
    names: list[str]

    def test(self, where: str, name: Namer) -> str:
        found = f"[k for k, v in {where}.__dict__.items() if isinstance(v, {name(self.kind)})]"
        return f"{found} == {self.names}"

    def probes(self) -> list[Probe]:
        space = vars(self.origin.subject)
        layout = [(key, type(value)) for key, value in space.items()]
        if type(space) is not dict or type(self.kind) is not type:
            return []
        if [key for key, kind in layout if issubclass(kind, self.kind)] != self.names:
            return []
        return [
            Probe(Fact.ATTRIBUTE, self.origin.subject, "__dict__", space),
            Probe(Fact.LAYOUT, space, None, layout),
        ]


@dataclass(eq=False)
class HasTensorType(Guard):
    type: TensorType

    def test(self, where: str, name: Namer) -> str:
        dtype, shape = self.type
        return f"{where}._data.shape == {shape} and {where}._data.dtype == {name(dtype)}"

    def probes(self) -> list[Probe]:
        return [Probe(Fact.ARRAY, self.origin.subject, "_data", self.type)]


@dataclass(eq=False)
class HasSize(Guard):
    """`shape` is the sample's, from which a miss shows which axes vary."""

    axis: int
    size: int
    shape: tuple[Any, ...]

    def test(self, where: str, name: Namer) -> str:
        return f"{where}.shape[{self.axis}] == {self.size}"
