"""Which code is interpreted, which is called natively, and which is refused."""

from __future__ import annotations

import inspect
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from hybridize import _marks
from hybridize._array.generator import Generator
from hybridize._capture.atoms import Held, Keywords, Positional
from hybridize._capture.guards import kinds
from hybridize._capture.interpreter import calls, native_calls, raising
from hybridize._capture.state.machine import Machine
from hybridize._capture.state.memory import CONTENT
from hybridize._capture.state.stand_ins import Choice
from hybridize._errors import CaptureError
from hybridize._ops import creation, tape
from hybridize._ops.mode import eagerly, mode
from hybridize._ops.tensor import Tensor, array_of
from hybridize._trees import replaced

_GRAD = inspect.getattr_static(Tensor, "grad")
_marks.USES_GRADIENTS.update((tape.grad, tape.backward, Tensor.backward, _GRAD.fget, _GRAD.fset))
_PURE_MODULES = ("builtins", "cmath", "math", "numpy", "re", "string")
_IMPURE_FUNCTIONS = (
    "breakpoint", "compile", "eval", "exec", "exit", "globals", "input", "open", "quit",
    "__import__", "fromfile", "genfromtxt", "load", "loadtxt", "memmap", "save", "savetxt", "savez",
    "savez_compressed", "tofile", "dump", "seterr", "set_printoptions", "empty", "empty_like",
    # These change an array although it is read-only.
    "at", "resize", "setflags",
)  # fmt: skip
_ADVICE = {
    "random": "Use hz.random, which draws afresh on each call of the graph.",
    "numpy.random": "Use hz.random, which draws afresh on each call of the graph.",
    "logging": "Set logging up outside the function, or wrap the call in hz.eager.",
    "warnings": "Set filters inside `with warnings.catch_warnings()`, or outside the function.",
}


def module_of(thing: object) -> str:
    if isinstance(thing, types.FunctionType):
        return str(thing.__globals__.get("__name__") or "")
    owner = getattr(thing, "__objclass__", None) or getattr(thing, "__self__", None)
    if owner is not None and not isinstance(owner, types.ModuleType):
        return str((owner if isinstance(owner, type) else type(owner)).__module__)
    return str(getattr(thing, "__module__", None) or type(thing).__module__)


def is_trusted(thing: Held) -> bool:
    """Whether a function or a class of the library touches nothing but tensors."""
    key = thing if isinstance(thing, type) else thing.__code__
    if module_of(thing) in _marks.TRUSTED_MODULES and key not in _marks.INTERPRETED:
        return True
    return not isinstance(thing, type) and key in _marks.TRUSTED


def is_fixed_class(kind: type) -> bool:
    """Whether a class is ours and so will not be changed, which saves guarding it."""
    return kind.__module__ in _marks.TRUSTED_MODULES or kind.__module__ in _marks.CAPTURE_MODULES


def binds_natively(descriptor: object) -> bool:
    kind = type(descriptor)
    return kind.__module__ in ("enum", "types") or is_transparent(kind)


def is_transparent(kind: type) -> bool:
    return type(kind) is type and kind in _marks.TRANSPARENT  # a metaclass may forbid hashing


def is_native_object(value: object) -> bool:
    kind = type(value)
    if isinstance(value, Tensor | BaseException | tuple | type):
        return False
    return is_trusted(kind) or kind in (np.finfo, np.iinfo) or kind.__module__ == "re"


def is_pure(function: object) -> bool:
    module = module_of(function)
    is_known = module.partition(".")[0] in _PURE_MODULES and advice_for(function) is None
    return is_known and native_calls.name_of(function) not in _IMPURE_FUNCTIONS


def advice_for(function: object) -> str | None:
    module = f"{module_of(function).lstrip('_')}."
    return next((text for name, text in _ADVICE.items() if module.startswith(f"{name}.")), None)


def refuse_call(function: object) -> CaptureError:
    module, name = module_of(function), native_calls.name_of(function)
    module = "np.random" if module.startswith("numpy.random") else module.lstrip("_")
    advice = advice_for(function) or "Wrap the call in hz.eager, or move it out of the function."
    error = CaptureError(
        f"{name if module == 'builtins' else f'{module}.{name}'}() would run only once, during "
        f"capture, and not on each call: it may have effects or give a new result. {advice}"
    )
    error._library = module_of(function).partition(".")[0]
    return error


def read_mode(m: Machine, name: str) -> Held:
    if name == "grad_enabled":
        m.note_gradient_use()
    return raising.native(m, getattr, mode, name)


def make_native_object(m: Machine, kind: type, args: Positional, kwargs: Keywords) -> Held:
    """An instance of one of the library's own classes. Tensors that it makes start afresh."""
    if kind is Generator and all(value is None for value in (*args, *kwargs.values())):
        raise CaptureError("A Generator made in a graph needs a seed. Create it outside.")
    made = native_calls.call_trusted(m, kind, args, kwargs)
    if kind is Generator:
        made._state = creation.constant(array_of(made._state))
    return made


def _real_arguments(
    m: Machine, args: Positional, kwargs: Keywords
) -> tuple[list[Any], dict[str, Any]]:
    def real(value: object) -> Held:
        value = m.narrowed(value)
        if id(value) in m.outside.fetched and not isinstance(value, Tensor):
            return m.outside.fetched[id(value)][1]
        return (
            value if m.memory.is_observable(value) else native_calls.Exporter(m, True).value(value)
        )

    return [real(value) for value in args], {key: real(value) for key, value in kwargs.items()}


def call_outside_graph(m: Machine, function: Held, args: Positional, kwargs: Keywords) -> Held:
    """Run a function for real. If that changes what has been read, the capture starts again."""
    given, named = _real_arguments(m, args, kwargs)
    result = raising.native(m, function, *given, **named)
    m.has_run_for_real = True
    return m.memory.adopt(result)


def call_guarded(
    m: Machine, function: Held, args: Positional, kwargs: Keywords, test: str = "=="
) -> Held:
    given, named = _real_arguments(m, args, kwargs)
    with eagerly():
        result = raising.native(m, function, *given, **named)
    name = m.outside.guards.name
    shown = [*map(name, given), *(f"{key}={name(value)}" for key, value in named.items())]
    origin = m.outside.origin_of(function)._replace(label=f"{native_calls.name_of(function)}()")
    test = "==" if type(result) is str else test  # a guard spells a string out
    call = f"{name(function)}({', '.join(shown)})"
    m.outside.guards.add(
        kinds.Holds(origin, "gives the same result", f"{call} {test} {name(result)}")
    )
    return (
        replaced(result, m.foreign.front_end.tensor_class, m.foreign.twin) if m.foreign else result
    )


# Capture's versions of the functions that are marked as shortcuts.


def _begin_call(m: Machine, module: object, args: Positional, kwargs: Keywords) -> Held:
    def converted(value: Held) -> Held:
        is_array = isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
        return native_calls.as_tensor(m, value) if is_array else value

    named = m.memory.load(kwargs, CONTENT).data
    return tuple(map(converted, args)), m.memory.add_container(
        {k: converted(v) for k, v in named.items()}
    )


def _members(m: Machine, module: object, kind: type) -> Held:
    names: dict[str, None] = {}
    if m.memory.is_outside(module):
        names = {name: None for name, value in vars(module).items() if isinstance(value, kind)}
        claim = f"has the same members of type {kind.__name__}"
        m.outside.guards.add(
            kinds.HasMembers(m.outside.origin_of(module), claim, kind, list(names))
        )
    written = (key for key in m.memory.keys[id(module)] if (id(module), key) in m.state.heap)
    values = {key: m.memory.load(module, key) for key in (*names, *written)}
    options = (o for v in values.values() if type(v) is Choice for o in v.options)
    if any(isinstance(option, kind) for option in options):
        raise CaptureError("Which members this module has depends on the data. Keep them fixed.")
    return m.memory.add_container([pair for pair in values.items() if isinstance(pair[1], kind)])


def _unless_inside(m: Machine, module: object, purpose: object, action: object) -> Held:
    visit = id(m.decided(module)), id(m.decided(purpose))
    if visit in m.visits:
        return None
    m.visits.add(visit)
    try:
        return calls.call(m, action, (), {})
    finally:
        m.visits.remove(visit)


SHORTCUTS: dict[_marks.Shortcut, Callable[..., object]] = {
    _marks.Shortcut.BEGIN_CALL: _begin_call,
    _marks.Shortcut.MEMBERS: _members,
    _marks.Shortcut.UNLESS_INSIDE: _unless_inside,
}
