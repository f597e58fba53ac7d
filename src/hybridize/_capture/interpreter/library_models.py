"""What the interpreter does in place of the standard library's reflection and hidden state."""

from __future__ import annotations

import contextvars
import gc
import inspect
import types
import weakref
from collections.abc import Callable
from typing import Any

from hybridize._capture.atoms import Held
from hybridize._capture.interpreter import attributes, call_rules, calls, raising
from hybridize._capture.prelude import py_library
from hybridize._capture.state.machine import Machine
from hybridize._errors import CaptureError


def _context_slot(m: Machine, variable: object) -> Held:
    if id(variable) not in m.context_slots:
        m.context_slots[id(variable)] = slot = types.SimpleNamespace(variable=variable)
        m.memory.add_ancient(slot, {"values": ()})
    return m.context_slots[id(variable)]


def require_context_restored(m: Machine) -> None:
    for slot in m.context_slots.values():
        if m.memory.peek((id(slot), "values"), m.state) != ():
            raise CaptureError(
                f"A graph cannot leave the context variable {slot.variable.name!r} set. "
                "Reset it before the function returns."
            )


def _outside(m: Machine, value: object, use: str) -> Held:
    value = m.decided(value)
    owner = value.__self__ if type(value) is types.MethodType else value
    if not m.memory.is_outside(owner):
        raise CaptureError(f"{use} cannot be captured for an object that the call itself makes.")
    return value


def _signature(m: Machine, function: object) -> Held:
    """Reading what a function's signature is made of guards it, far cheaper than making it anew."""
    function = m.decided(function)
    inner = function.__func__ if type(function) is types.MethodType else function
    if not (isinstance(inner, types.FunctionType) and m.memory.is_outside(inner)):
        given = _outside(m, function, "inspect.signature")
        return call_rules.call_guarded(m, inspect.signature, [given], {})
    while isinstance(inner, types.FunctionType):
        for name in ("__code__", "__defaults__", "__kwdefaults__"):
            attributes.get_attribute(m, inner, name)
        m.memory.load(inner, "__signature__")
        inner = m.memory.load(inner, "__wrapped__")
    return raising.native(m, inspect.signature, function)


def _weak_reference(m: Machine, target: object) -> Held:
    return raising.native(m, weakref.ref, _outside(m, target, "A weak reference"))


def through_proxy(m: Machine, name: str, proxy: object, *args: object) -> Held:
    """A method of a read-only view of a mapping."""
    (mapping,) = gc.get_referents(proxy)
    return calls.call_method(m, mapping, name, *args)


MODELS: dict[Any, Callable[..., Any]] = {
    contextvars.ContextVar.get: py_library.get_in_context,
    contextvars.ContextVar.set: py_library.set_in_context,
    contextvars.ContextVar.reset: py_library.reset_in_context,
    py_library.context_slot: _context_slot,
    py_library.value_in_context: lambda m, *args: call_rules.call_guarded(
        m, contextvars.ContextVar.get, args, {}, "is"
    ),
    inspect.signature: _signature,
    weakref.ref: _weak_reference,
}
