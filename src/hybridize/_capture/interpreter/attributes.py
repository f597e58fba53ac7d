"""Python's rules for attributes: instances, classes, descriptors, modules and `super`."""

from __future__ import annotations

import contextlib
import enum
import functools
import types
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from hybridize._autodiff.grads import read_gradient
from hybridize._capture.atoms import UNSET, Held, has_namespace, is_atom
from hybridize._capture.guards import kinds
from hybridize._capture.interpreter import (
    call_rules,
    calls,
    generators,
    identity,
    native_calls,
    raising,
    variables,
)
from hybridize._capture.merging import paths
from hybridize._capture.merging.paths import distributes
from hybridize._capture.prelude import py_builtins, py_containers, py_numbers
from hybridize._capture.state import memory
from hybridize._capture.state.machine import Machine
from hybridize._capture.state.outside_reads import is_library
from hybridize._capture.state.stand_ins import LongTuple, Text
from hybridize._errors import CaptureError
from hybridize._marks import OUR_MODULES
from hybridize._ops.mode import mode
from hybridize._ops.scalar import Scalar
from hybridize._ops.tensor import Tensor

_METHODS = (types.FunctionType, types.MethodDescriptorType, types.WrapperDescriptorType)
_STORED = (types.MemberDescriptorType, types.GetSetDescriptorType)
_ABOUT_GRADIENTS = frozenset({"requires_grad", "requires_grad_", "grad", "is_leaf", "backward"})
# NumPy's methods of these names change the array, and a tensor's do not, or are missing.
_CHANGE_ARRAYS = frozenset({"fill", "partition", "put", "resize", "sort"})
_ABOUT_LAYOUT = frozenset({"shape", "ndim", "dtype", "size"})


@dataclass(eq=False)
class Super:
    after: type
    instance: Any


def find_in_class(m: Machine, kind: type, name: str, after: type | None = None) -> Held:
    """What a class or its bases define under a name, or UNSET."""
    if after is not None or m.eager_calls:
        return _search_classes(m, kind, name, after)
    # Each attribute of each layer asks three times, and classes are hardly ever written to.
    key = (id(kind), name)
    bases = kind.__mro__
    if not m.memory.written.isdisjoint(map(id, bases)):
        return _search_classes(m, kind, name, None)
    if key not in m.class_attributes or m.class_attributes[key][0] is not bases:
        m.class_attributes[key] = bases, _search_classes(m, kind, name, None)
    return m.class_attributes[key][1]


def _search_classes(m: Machine, kind: type, name: str, after: type | None) -> Held:
    bases = kind.__mro__
    for base in bases[bases.index(after) + 1 :] if after else bases:
        is_fixed = call_rules.is_fixed_class(base) and base is not Tensor  # users patch that one
        if memory.is_python_class(base) and not is_fixed:
            m.outside.labels.setdefault(id(base), base.__name__)
            found = m.memory.load(base, name)
        else:
            found = vars(base).get(name, UNSET)
        if found is not UNSET:
            return found
    return UNSET


def _missing(m: Machine, owner: object, name: str) -> NoReturn:
    what = (
        f"type object {owner.__name__!r}"
        if isinstance(owner, type)
        else f"{type(owner).__name__!r} object"
    )
    raising.throw_new(m, AttributeError, f"{what} has no attribute {name!r}")


def bind(m: Machine, found: object, instance: object, kind: type) -> Held:
    """What the descriptor protocol makes of something found in a class. No instance is UNSET."""
    if isinstance(found, _METHODS):
        return found if instance is UNSET else types.MethodType(found, instance)
    if isinstance(found, staticmethod):
        return found.__func__
    if isinstance(found, classmethod):
        return types.MethodType(found.__func__, kind)
    if isinstance(found, property | functools.cached_property) and instance is UNSET:
        return found
    if type(found) is property:
        return calls.call(m, found.fget, [instance], {})
    if type(found) is functools.cached_property:
        value = calls.call(m, found.func, [instance], {})
        m.memory.store(instance, str(found.attrname), value)
        return value
    getter = getattr(type(found), "__get__", None)
    if getter is None:
        return found
    arguments = (found, None if instance is UNSET else instance, kind)
    if isinstance(getter, types.FunctionType) and not call_rules.binds_natively(found):
        return calls.call(m, getter, arguments, {})
    return raising.native(m, getter, *arguments)


@distributes
def get_attribute(m: Machine, owner: object, name: str) -> Held:
    owner = identity.behind_proxy(m.decided(owner))
    if isinstance(owner, types.ModuleType):
        return _of_module(m, owner, name)
    if type(owner) is LongTuple:
        return types.MethodType(raising.native(m, getattr, tuple, name), owner)
    if type(owner) is Super:
        kind = owner.instance if isinstance(owner.instance, type) else type(owner.instance)
        found = find_in_class(m, kind, name, owner.after)
        if found is UNSET:
            _missing(m, owner, name)
        return bind(m, found, UNSET if kind is owner.instance else owner.instance, kind)
    if isinstance(owner, type):
        return _of_class(m, owner, name)
    if type(owner) in (Scalar, Text, generators.Generator) or isinstance(owner, np.ndarray):
        return _of_stand_in(m, owner, name)
    if type(owner) is types.MethodType and name not in ("__self__", "__func__"):
        return get_attribute(m, owner.__func__, name)
    if owner is mode:
        return call_rules.read_mode(m, name)
    if is_atom(owner) or call_rules.is_native_object(owner):
        found = vars(type(owner)).get(name)
        if isinstance(found, _METHODS):
            return types.MethodType(found, owner)
        return m.memory.adopt(raising.native(m, getattr, owner, name))
    if isinstance(owner, Tensor) and (dialect := m.dialect):
        return dialect.attribute(m, owner, name)
    if name in _CHANGE_ARRAYS and isinstance(owner, Tensor) and id(owner) in m.outside.fetched:
        return _changing_method(m, owner, name)
    if isinstance(owner, Tensor) and name in _ABOUT_GRADIENTS:
        m.note_gradient_use()
        found = raising.native(m, read_gradient, owner) if name == "grad" else None
        if found is not None and found.reached is not True:  # only the run knows if it is None
            return paths.branch(m, found.reached.item(), lambda: found.value, lambda: None, True)
    return _of_instance(m, owner, name)


def _changing_method(m: Machine, argument: Tensor, name: str) -> Held:
    if not m.policy.portable:
        m.outside.require_kind(argument)
    if m.policy.portable or not m.outside.is_given_array(argument):
        return _of_instance(m, argument, name)
    if name == "fill":
        return _of_instance(m, argument, "fill_")
    raise CaptureError(
        f"{name}() changes a NumPy argument in place, which cannot be captured. Assign the result "
        "of a function instead, as in x[...] = hz.sort(x)."
    )


def _of_stand_in(m: Machine, owner: object, name: str) -> Held:
    if type(owner) is generators.Generator:
        if name not in ("__next__", "__iter__", "send", "throw", "close"):
            raise CaptureError(f"The {name} of a generator cannot be captured.")
        return m.memory.add(functools.partial(py_builtins.generator_method, owner, name))
    if type(owner) is Scalar and owner.kind is not float and name == "bit_length":
        return types.MethodType(py_numbers.bit_length, owner)
    if type(owner) is Scalar and name in ("real", "item"):
        return owner if name == "real" else types.MethodType(py_builtins.identity, owner)
    if isinstance(owner, np.ndarray) and name in _ABOUT_LAYOUT:
        if m.memory.is_outside(owner):
            m.outside.guard_array(owner)
        return getattr(owner, name)
    method = getattr(type(owner), name, None) if isinstance(owner, np.ndarray) else None
    if isinstance(method, _METHODS):
        return types.MethodType(method, owner)
    return native_calls.call_pure(m, getattr, [owner, name], {})


def _of_module(m: Machine, module: types.ModuleType, name: str) -> Held:
    inherited = find_in_class(m, type(module), name)
    if isinstance(inherited, _STORED):
        return raising.native(m, getattr, module, name)
    if _is_data_descriptor(inherited):
        return bind(m, inherited, module, type(module))
    if inherited is UNSET and name not in vars(module):
        with contextlib.suppress(Exception):  # it is raised below
            getattr(module, name)  # a lazy name is imported, and from then on is a variable
    names = m.memory.globals_of(vars(module))

    def computed() -> Held:
        if inherited is not UNSET:
            return bind(m, inherited, module, type(module))
        if name in names.names:  # the call has deleted it
            _missing(m, module, name)
        if is_library(module.__name__):
            return raising.native(m, getattr, module, name)
        home = m.outside.origin_of(module)
        origin = home.attribute(name).through(f"getattr({home.expression}, {name!r}, UNSET)")
        if not raising.native(m, hasattr, module, name):
            m.outside.guards.add(kinds.Is(origin, "is not set", UNSET))
        return m.outside.take(origin, raising.native(m, getattr, module, name))

    return variables.or_else(m, m.memory.load(names, name), computed)


def _of_class(m: Machine, kind: type, name: str) -> Held:
    inherited = find_in_class(m, type(kind), name)
    if isinstance(kind, enum.EnumType) or isinstance(inherited, _STORED):
        return raising.native(m, getattr, kind, name)
    found = find_in_class(m, kind, name)
    if found is not UNSET:
        return variables.or_else(m, bind(m, found, UNSET, kind), lambda: _missing(m, kind, name))
    if inherited is not UNSET:
        return bind(m, inherited, kind, type(kind))
    fallback = find_in_class(m, type(kind), "__getattr__")
    return (
        _missing(m, kind, name) if fallback is UNSET else calls.call(m, fallback, [kind, name], {})
    )


def _of_instance(m: Machine, owner: object, name: str) -> Held:
    kind = type(owner)
    custom = find_in_class(m, kind, "__getattribute__")
    if isinstance(custom, types.FunctionType):
        lookup = functools.partial(calls.call, m, custom, [owner, name], {})
    else:
        lookup = functools.partial(plain_attribute, m, owner, name)
    fallback = find_in_class(m, kind, "__getattr__")
    if fallback is UNSET:
        return lookup()
    return raising.catching(
        m, AttributeError, lookup, lambda: calls.call(m, fallback, [owner, name], {})
    )


def _is_slot(found: Held, owner: Held) -> bool:
    """Whether a descriptor does no more than store a value, so that the capture can instead."""
    if isinstance(owner, BaseException) and isinstance(found, types.GetSetDescriptorType):
        return found.__name__ == "args"
    is_member = isinstance(found, types.MemberDescriptorType)
    if not is_member or not memory.is_python_class(found.__objclass__):
        return False
    return not isinstance(owner, Tensor) or found.__objclass__.__module__ not in OUR_MODULES


def _is_data_descriptor(found: object) -> bool:
    return hasattr(type(found), "__set__") or hasattr(type(found), "__delete__")


def plain_attribute(m: Machine, owner: object, name: str) -> Held:
    """`object.__getattribute__`."""
    kind = type(owner)
    found = find_in_class(m, kind, name)
    if name == "__dict__" and has_namespace(kind):
        return m.memory.add_record(py_containers.Namespace, owner=owner)
    is_slot = _is_slot(found, owner) and not (name == "args" and m.memory.is_outside(owner))
    if _is_data_descriptor(found) and not is_slot:
        if isinstance(found, _STORED):
            return _native_field(m, owner, name)
        return bind(m, found, owner, kind)

    def from_class() -> Held:
        if found is UNSET or is_slot:
            _require_truly_missing(m, owner, name)
            _missing(m, owner, name)
        return bind(m, found, owner, kind)

    if not has_namespace(kind):
        identity.guard_class(m, owner)  # otherwise the guard of its `__dict__` does that
    if not is_slot and not has_namespace(kind):
        return from_class()
    return variables.or_else(m, m.memory.load(owner, name), from_class)


def _require_truly_missing(m: Machine, owner: object, name: str) -> None:
    """Refuse an attribute that Python may find where the rules above do not look."""
    if isinstance(owner, Tensor):
        others = (m.memory.objects[o] for o in m.memory.aliases.get(id(owner), ()))
        for other in (o for o in others if isinstance(o, Tensor) and type(o) is not type(owner)):
            is_stored = has_namespace(type(other)) and m.memory.load(other, name) is not UNSET
            if is_stored or find_in_class(m, type(other), name) is not UNSET:
                raise CaptureError(
                    f"Which tensor this is depends on the data, so its {name!r} is not known. "
                    "Read it before the branch or loop, or in each arm."
                )
    elif m.memory.is_outside(owner) and memory.read_real(owner, name) is UNSET:
        try:
            memory.native_base(type(owner)).__getattribute__(owner, name)
        except (AttributeError, TypeError):
            return
        raise CaptureError(
            f"Native code computes the {name!r} of a {type(owner).__name__}, so a graph would not "
            "see it change. Pass it as an argument, or read it in hz.eager."
        )


def _native_field(m: Machine, owner: object, name: str) -> Held:
    if isinstance(owner, BaseException) and name in ("__cause__", "__context__"):
        raise CaptureError(f"A graph does not keep {name}. Hold that exception in a variable.")
    value = raising.native(m, getattr, owner, name)
    is_plain = (
        isinstance(owner, Tensor | types.MethodType | types.CodeType | slice) or name == "__class__"
    )
    if is_plain or not m.memory.is_outside(owner):
        return value
    return m.outside.take(m.outside.origin_of(owner).attribute(name), value)


@distributes
def set_attribute(m: Machine, owner: object, name: str, value: object) -> None:
    """Set an attribute or, with UNSET, delete it."""
    owner = identity.behind_proxy(m.decided(owner))
    if isinstance(owner, types.ModuleType):
        m.memory.store(m.memory.globals_of(vars(owner)), name, value)
        return
    if isinstance(owner, type) and memory.is_python_class(owner):
        m.outside.labels.setdefault(id(owner), owner.__name__)
        m.memory.store(owner, name, value)
        return
    if isinstance(owner, Tensor) and (dialect := m.dialect):
        dialect.set_attribute(m, owner, name, value)
        return
    custom = find_in_class(m, type(owner), "__delattr__" if value is UNSET else "__setattr__")
    if isinstance(custom, types.FunctionType):
        calls.call(m, custom, [owner, name] if value is UNSET else [owner, name, value], {})
    else:
        set_plain_attribute(m, owner, name, value)


def set_plain_attribute(m: Machine, owner: object, name: str, value: object) -> None:
    """`object.__setattr__`."""
    found = find_in_class(m, type(owner), name)
    if isinstance(owner, Tensor) and name in _ABOUT_GRADIENTS:
        m.note_gradient_use()
    if isinstance(owner, BaseException) and name.startswith("__"):
        return
    is_slot = _is_slot(found, owner)
    if _is_data_descriptor(found) and not is_slot:
        _set_through(m, found, owner, name, value)
        return
    if (
        is_atom(owner)
        or type(owner) in (Scalar, Text)
        or not (is_slot or has_namespace(type(owner)))
    ):
        _missing(m, owner, name)
    is_own_tensor = isinstance(owner, Tensor) and owner._trace is not None
    is_copy = isinstance(owner, tuple) and m.outside.source_of(owner) is not None
    if (
        (is_own_tensor and id(owner) not in m.outside.fetched)
        or is_copy
        or call_rules.is_native_object(owner)
    ):
        raise CaptureError(f"Setting {name!r} on a {type(owner).__name__} cannot be captured.")
    if value is UNSET:
        variables.or_else(m, m.memory.load(owner, name), lambda: _missing(m, owner, name))
    m.memory.store(owner, name, value)


def _set_through(m: Machine, descriptor: object, owner: object, name: str, value: object) -> None:
    arguments = [owner] if value is UNSET else [owner, value]
    if type(descriptor) is property:
        function = descriptor.fdel if value is UNSET else descriptor.fset
    else:
        function = getattr(descriptor, "__delete__" if value is UNSET else "__set__", None)
    if function is None or isinstance(owner, tuple):
        raising.throw_new(m, AttributeError, f"{name!r} of {type(owner).__name__!r} cannot be set")
    calls.call(m, function, arguments, {})
