"""Which object a value is, and of which class, where the interpreter holds a stand-in for it."""

from __future__ import annotations

import types
import weakref

import numpy as np

from hybridize._capture.atoms import Held, Positional
from hybridize._capture.guards import kinds
from hybridize._capture.state import memory
from hybridize._capture.state.machine import Machine
from hybridize._errors import CaptureError, is_library_file
from hybridize._marks import OUR_MODULES
from hybridize._ops import sharing
from hybridize._ops.tensor import Tensor, value_of


def _could_be_one(a: object, b: object) -> bool:
    """Whether one guard on classes lets both pass. Tensors and arrays share their graphs."""
    return type(a) is type(b) or all(isinstance(x, Tensor | np.ndarray) for x in (a, b))


def are_one(m: Machine, left: object, right: object) -> bool:
    """`left is right`, for two objects that the interpreter holds apart."""
    outside = m.outside
    if m.policy.portable or not _could_be_one(left, right):
        return False
    if any(id(x) in m.memory.aliases for x in (left, right)):
        for x in filter(m.memory.is_observable, (left, right)):
            m.memory.objects[id(x)] = x
        m.compares_identities = True
        return False
    sources = [outside.source_of(x) for x in (left, right)]
    if sources == [None, None]:
        return False
    if any(
        s is None and not m.memory.is_observable(x)
        for s, x in zip(sources, (left, right), strict=True)
    ):
        return False
    origin, one = sources[0] or (outside.origin_of(left), left)
    second, other = sources[1] or (outside.origin_of(right), right)
    verb = "is" if one is other else "is not"
    test = f"{origin.expression} {verb} {second.expression}"
    outside.guards.add(kinds.Holds(origin, f"{verb} {second.label}", test))
    return one is other


def asked_about(m: Machine, function: object, args: Positional) -> Positional:
    """The arguments for a call. A built-in that asks what an object is gets the real one."""
    if (function is isinstance and len(args) == 2) or (function is type and len(args) == 1):
        return [_for_class_test(m, *args), *args[1:]]
    if function is id and len(args) == 1:
        return [_real_tuple(m, args[0])]
    if function is dir and len(args) == 1 and isinstance(args[0], type | types.ModuleType):
        origin = m.outside.origin_of(args[0])
        test = f"dir({origin.expression}) == {m.outside.guards.name(dir(args[0]))}"
        m.outside.guards.add(kinds.Holds(origin, "has the same names", test))
    return args


def _real_tuple(m: Machine, value: object) -> object:
    """The caller's own tuple, for one that was made anew to hold stand-ins. Else the value."""
    value = m.decided(value)
    source = m.outside.source_of(value) if isinstance(value, tuple) else None
    if source is None:
        return value
    m.outside.guards.add(kinds.Is(source[0], "is the same tuple", source[1]))
    return source[1]


def _for_class_test(m: Machine, value: object, kinds_asked: Held = None) -> object:
    """What to ask for its class: the caller's own array, if the user's code asks about that."""
    value = m.decided(value)
    if not m.frames or is_library_file(m.frames[-1].location.file):
        return value
    if not isinstance(value, Tensor):
        guard_class(m, value)
        return value
    kinds_asked = m.decided(kinds_asked)

    def answer(x: object) -> object:
        return type(x) if kinds_asked is None else isinstance(x, kinds_asked)

    if id(value) not in m.outside.fetched:
        others = (m.memory.objects[o] for o in m.memory.aliases.get(id(value), ()))
        if any(isinstance(o, Tensor) and answer(o) != answer(value) for o in others):
            raise CaptureError(
                "Which tensor this is depends on the data, so its class is not known. "
                "Ask before the branch or loop, or in each arm."
            )
        return value
    given = m.outside.fetched[id(value)][1]
    if m.policy.portable or answer(np.empty(0)) == answer(given) == answer(value):
        return value
    m.outside.require_kind(value)
    return given if isinstance(given, np.ndarray | np.generic) else value


def converted(m: Machine, value: object) -> object:
    """What is left of an argument that has become a tensor: if it was an array, a copy."""
    if m.policy.tells_kinds and m.outside.is_given_array(value):
        return m.memory.adopt(value._snapshot())  # type: ignore[attr-defined]
    return value


def note_view(m: Machine, source: object, result: Held) -> Held:
    """Remember a view of an argument: were that a NumPy array, a write would go through."""
    views = m.outside.views
    if isinstance(source, Tensor) and isinstance(result, Tensor) and result._is_view:
        base = views[source][0] if source in views else source
        if id(base) not in m.outside.fetched or result is base:
            return result
        if result.ndim:
            views[result] = base, value_of(base)
        elif isinstance(m.outside.fetched[id(base)][1], np.ndarray):
            sharing.disown(result)  # an array's element is a copy
    return result


def note_use(m: Machine, value: object) -> None:
    """A view of a NumPy array would show what has been written to that since it was made."""
    if isinstance(value, Tensor) and value in m.outside.views:
        base, before = m.outside.views[value]
        if value_of(base) is not before:
            m.outside.changed_under_views.append(base)


def guard_class(m: Machine, value: object) -> None:
    """An outside object can be given another `__class__`."""
    kind = type(value)
    if (
        memory.is_python_class(kind)
        and kind.__module__ not in OUR_MODULES
        and m.memory.is_outside(value)
    ):
        m.outside.guards.add(
            kinds.HasClass(m.outside.origin_of(value), f"is a {kind.__name__}", kind)
        )


def behind_proxy(value: Held) -> Held:
    """The object that a `weakref.proxy` stands for, or else the value itself."""
    return value.__getattribute__.__self__ if type(value) in weakref.ProxyTypes else value
