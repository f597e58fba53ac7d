"""Where a guard finds an outside value, for Python and for native code."""

from __future__ import annotations

import enum
import gc
import sys
import types
from collections.abc import Hashable
from typing import Any, NamedTuple

from hybridize._host.probes import Fact, Probe


class Root(enum.Enum):
    """What an origin starts from."""

    OUTSIDE = enum.auto()
    DEFAULTS = enum.auto()  # those of a function's positional parameters
    ARGUMENT = enum.auto()
    CALL = enum.auto()  # the call as a whole, or something computed from an argument


class Origin(NamedTuple):
    """`expression` is Python over `args`, `kwargs` and named objects."""

    key: Hashable
    expression: str
    label: str
    root: Root = Root.OUTSIDE
    # The object itself, if the expression is no more than its name.
    subject: Any = None
    # A probe that lacks only its value, if native code can look there.
    place: Probe | None = None

    @property
    def is_argument(self) -> bool:
        return self.root is Root.ARGUMENT

    def through(self, expression: str) -> Origin:
        """The same value, as other code reads or converts it."""
        return Origin(
            self.key, expression, self.label, Root.CALL if self.is_argument else self.root
        )

    def attribute(self, name: str) -> Origin:
        root = self.root
        place = None
        if type(self.subject) is types.FunctionType:
            root = Root.DEFAULTS if name == "__defaults__" else root
            place = Probe(Fact.ATTRIBUTE, self.subject, sys.intern(name))
        expression = f"{self.expression}.{name}"
        return Origin((self.key, name), expression, f"{self.label}.{name}", root, place=place)


THE_CALL = Origin("call", "args", "the call", Root.CALL)


def item_place(space: object, key: object) -> Probe | None:
    """Native code can look up a string in a plain dict, also through a class's view of one."""
    if type(space) is types.MappingProxyType:
        (space,) = gc.get_referents(space)
    is_plain = type(space) is dict
    return Probe(Fact.ITEM, space, sys.intern(key)) if is_plain and type(key) is str else None
