"""Values that never change, and when one value can stand for another."""

from __future__ import annotations

import enum
import threading
import types
from collections.abc import Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np

from hybridize._ir import Size
from hybridize._ops.scalar import Scalar

# Whatever captured code can hold: any Python object, or the interpreter's stand-in for one. It is for
# places where only tests that mypy cannot follow tell the type. Elsewhere `object` says the same.
Held: TypeAlias = Any
Positional = Sequence[Held]
Keywords = dict[str, Held]


class _Unset:
    def __repr__(self) -> str:
        return "<unset>"


UNSET: Any = _Unset()


_ATOMS = (
    type(None), bool, int, float, complex, str, bytes, range, type(...), type(NotImplemented),
    np.dtype, np.generic, Size, _Unset,
)  # fmt: skip
_EXACT_ATOMS = set(_ATOMS)


def add_atoms(*kinds: type) -> None:
    """For a front end's constants, such as its dtypes."""
    _EXACT_ATOMS.update(kinds)


def is_atom(value: object) -> bool:
    """Whether a value is immutable, holds no other object and runs no user code."""
    return type(value) in _EXACT_ATOMS or isinstance(value, np.dtype | np.generic | Size)


def is_constant(value: Held) -> bool:
    if type(value) in (tuple, frozenset):
        return all(map(is_constant, value))
    return is_atom(value)


def identity_key(value: object) -> Held:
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
    return (type(value), value) if is_atom(value) and isinstance(value, Hashable) else id(value)


def namespace_of(owner: object) -> dict[str, Any] | None:
    """An instance's `__dict__`, found without running its class's code."""
    base: Any = threading.local if issubclass(type(owner), threading.local) else object
    try:
        space = base.__getattribute__(owner, "__dict__")
    except (AttributeError, TypeError):
        return None
    return None if type(space) is types.MappingProxyType else space


def has_namespace(kind: type) -> bool:
    return bool(kind.__dictoffset__) or issubclass(kind, threading.local)
