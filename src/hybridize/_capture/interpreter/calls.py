"""Calling things: functions, methods, classes and objects."""

from __future__ import annotations

import collections
import enum
import functools
import inspect
import types
import weakref
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from hybridize import _marks
from hybridize._capture import eager_calls, front_ends
from hybridize._capture.atoms import Held, Keywords, Positional, is_constant
from hybridize._capture.guards import kinds
from hybridize._capture.interpreter import (
    attributes,
    builtin_models,
    bytecode,
    call_rules,
    classes,
    generators,
    identity,
    iteration,
    native_calls,
    numbers,
    operators,
    raising,
    sequences,
    statements,
    variables,
)
from hybridize._capture.merging import paths
from hybridize._capture.merging.paths import distributes
from hybridize._capture.results import python_calls
from hybridize._capture.state import foreign, memory
from hybridize._capture.state.machine import Exit, Frame, Machine
from hybridize._capture.state.stand_ins import Choice, Content, number_kind, type_of
from hybridize._capture.syntax import scopes
from hybridize._errors import CaptureError, HybridizeError
from hybridize._ops.scalar import Scalar
from hybridize._ops.tensor import Tensor

DEFAULTS = "<defaults>"
_DESCRIPTORS = (types.MethodDescriptorType, types.WrapperDescriptorType)
_BOUND_NATIVES = (types.BuiltinFunctionType, types.MethodWrapperType)
# By the id of a built-in function: the method that a subclass of `Tensor` may have for it.
_SPECIAL_METHODS = {id(f): f"__{f.__name__}__" for f in (float, int, iter, len)}
_MOST_FRAMES = 600
_MOST_UNDECIDED_RECURSION = 20


def call_method(m: Machine, owner: object, name: str, *args: object) -> Held:
    return call(m, attributes.get_attribute(m, owner, name), args, {})


def keywords_in(m: Machine, mapping: object) -> Held:
    """The content of `**mapping`, which is a `Choice` if its keys depend on the data."""
    mapping = m.narrowed(mapping)
    mapping = mapping if type(mapping) is dict else call(m, dict, [mapping], {})
    return m.memory.load(mapping, memory.CONTENT)


def add_keywords(m: Machine, kwargs: Keywords, name: str | None, value: object) -> None:
    """Add one keyword argument or, without a name, those of `**value`."""
    held = Content({name: value}) if name else keywords_in(m, value)
    if type(held) is not Content:
        raise CaptureError("The keys of this ** argument depend on the data. Keep them fixed.")
    _add_items(m, kwargs, held.data)


def _add_items(m: Machine, kwargs: Keywords, items: Keywords) -> None:
    for key, item in items.items():
        if key in kwargs:
            raising.throw_new(m, TypeError, f"got multiple values for keyword argument {key!r}")
        kwargs[key] = item


@distributes
def call_with(
    m: Machine, function: object, args: Positional, named: Sequence[tuple[str | None, Held]]
) -> Held:
    """`named` has each keyword with its value, or None with what `keywords_in` gave."""
    kwargs: Keywords = {}
    for items in [{name: value} if name else m.decided(value).data for name, value in named]:
        _add_items(m, kwargs, items)
    return call(m, function, args, kwargs)


@distributes
def call(m: Machine, function: object, args: Positional, kwargs: Keywords) -> Held:
    function = identity.behind_proxy(m.decided(function))
    if args and id(function) in _SPECIAL_METHODS:
        special = _SPECIAL_METHODS[id(function)]
        if operators.is_overridden(m, m.narrowed(args[0]), special):
            return operators.call_special(m, args[0], special)
    args = identity.asked_about(m, function, args)
    if type(function) is types.MethodType:
        return call(m, function.__func__, [function.__self__, *args], kwargs)
    if m.foreign and (model := m.foreign.front_end.model(function)) is not None:
        return model(m, *args, **kwargs)
    if (model := builtin_models.find(function)) is not None:
        return _call_model(m, model, args, kwargs)
    if type(function) is types.FunctionType:
        return _call_function(m, function, args, kwargs)
    if isinstance(function, _DESCRIPTORS) and args:
        owner = m.decided(args[0])
        if model := builtin_models.find_method(function.__objclass__, function.__name__):
            return _call_model(m, model, [owner, *args[1:]], kwargs)
    elif isinstance(function, _BOUND_NATIVES) and (unbound := _unbound(function)) is not None:
        return call(m, unbound, [function.__self__, *args], kwargs)
    if isinstance(function, type):
        return _construct(m, function, args, kwargs)
    return _call_object(m, function, args, kwargs)


def _unbound(method: Held) -> Held:
    found = getattr(type(method.__self__), method.__name__, None)
    is_instance = not isinstance(method.__self__, types.ModuleType | type | None)
    return found if is_instance and isinstance(found, _DESCRIPTORS) else None


def _call_model(m: Machine, model: Held, args: Positional, kwargs: Keywords) -> Held:
    is_interpreted = builtin_models.is_interpreted(model)
    try:  # a model may take fewer arguments than the built-in does, which is no TypeError
        _signature(model).bind(*(args if is_interpreted else (m, *args)), **kwargs)
    except TypeError as error:
        raise CaptureError(f"This call cannot be captured with these arguments: {error}.") from None
    return interpret(m, model, args, kwargs) if is_interpreted else model(m, *args, **kwargs)


_signature = functools.lru_cache(maxsize=1024)(inspect.signature)


def _call_function(m: Machine, function: Held, args: Positional, kwargs: Keywords) -> Held:
    code = function.__code__
    if code in _marks.SHORTCUTS:
        return call_rules.SHORTCUTS[_marks.SHORTCUTS[code]](m, *args, **kwargs)
    if code is eager_calls.MARK:
        return python_calls.call(
            m, m.memory.load(function.__closure__[0], memory.CELL), args, kwargs
        )
    if code in _marks.OUTSIDE_GRAPH:
        return call_rules.call_outside_graph(m, function, args, kwargs)
    if code in _marks.GUARDED:
        return call_rules.call_guarded(m, function, args, kwargs)
    if call_rules.is_trusted(function):
        if function in _marks.USES_GRADIENTS:
            m.note_gradient_use()
        result = native_calls.call_trusted(m, function, args, kwargs)
        is_in_place = function.__name__.endswith("_") or "out" in kwargs or "inplace" in kwargs
        if is_in_place or not args:
            return result
        return identity.note_view(m, args[0], identity.converted(m, result))
    package = call_rules.module_of(function).partition(".")[0]
    if package in ("numpy", "re", "string") or call_rules.advice_for(function):
        return _call_native(m, function, args, kwargs)
    return interpret(m, function, args, kwargs)


def _call_native(m: Machine, function: object, args: Positional, kwargs: Keywords) -> Held:
    if not call_rules.is_pure(function):
        foreign.offer(m, front_ends.for_module(call_rules.module_of(function)))
        raise call_rules.refuse_call(function)
    given = [m.outside.settled(m.decided(value)) for value in args]
    if call_rules.module_of(function).startswith("numpy"):
        if any(isinstance(value, Tensor) for value in given):
            return native_calls.call_trusted(m, function, given, kwargs)
        is_on_numbers = all(map(number_kind, given)) and any(type(x) is Scalar for x in given)
        if isinstance(function, np.ufunc) and is_on_numbers and not kwargs:
            return numbers.ufunc_on_numbers(m, function, given)
    return native_calls.call_pure(m, function, given, kwargs)


def _call_object(m: Machine, function: Held, args: Positional, kwargs: Keywords) -> Held:
    kind = type(function)
    if call_rules.is_transparent(kind):
        return call(m, function.function, args, kwargs)
    if kind is functools.partial:
        keywords: Keywords = {}
        bound, named = (attributes.get_attribute(m, function, k) for k in ("args", "keywords"))
        add_keywords(m, keywords, None, named)
        return call(m, function.func, [*bound, *args], keywords | kwargs)
    if kind is weakref.ref and not args:
        origin = m.outside.origin_of(function)
        return m.outside.take(origin.through(f"{origin.expression}()"), function())
    if hasattr(kind, "cache_info"):
        if is_constant((*args, *kwargs.values())):
            return call_rules.call_guarded(m, function, args, kwargs, "is")
        return call(m, function.__wrapped__, args, kwargs)
    if not callable(function) or type(function) is Scalar:
        raising.throw_new(m, TypeError, f"{type_of(function).__name__!r} object is not callable")
    method = attributes.find_in_class(m, kind, "__call__")
    if isinstance(method, _DESCRIPTORS):
        return _call_native(m, function, args, kwargs)
    bound = attributes.bind(m, method, function, kind)
    if not hasattr(kind, "named_modules"):
        return call(m, bound, args, kwargs)
    args = [identity.converted(m, value) for value in args]
    kwargs = {key: identity.converted(m, value) for key, value in kwargs.items()}
    if m.foreign:
        _decide_optional_tensor(m, (*args, *kwargs.values()))
    outer, m.trace.module = m.trace.module, module_path(m, function)
    try:
        return call(m, bound, args, kwargs)
    except HybridizeError as error:
        error.layer = error.layer or m.trace.module
        raise
    finally:
        m.trace.module = outer


def _decide_optional_tensor(m: Machine, arguments: Positional) -> None:
    """Have a layer captured once with a tensor that may be None, such as a mask, and once without.

    Libraries test such an argument again and again. Joining the arms of each test would lose the
    sizes that they disagree on, and capture combinations that no run takes.
    """
    for value in map(m.narrowed, arguments):
        is_choice = type(value) is Choice and any(option is None for option in value.options)
        if is_choice and any(isinstance(option, Tensor) for option in value.options):
            m.decided(value)


def module_path(m: Machine, module: Held) -> str:
    """The dotted name of a layer within the outermost one that has been called."""
    if id(module) not in m.module_paths and m.memory.is_outside(module):
        m.modules.append(module)
        for path, inner in module.named_modules():
            m.module_paths.setdefault(id(inner), path)
    return m.module_paths.get(id(module), m.trace.module)


# Classes.


def _construct(m: Machine, kind: type, args: Positional, kwargs: Keywords) -> Held:
    if issubclass(kind, Tensor) and kind is not Tensor:
        raise CaptureError(
            f"A {kind.__name__} cannot be created inside a graph. Create it in __init__, or call "
            "the model once before hybridizing it."
        )
    if kind in classes.METHOD_WRAPPERS and not kwargs:
        return m.memory.add(raising.native(m, kind, *map(m.decided, args)))
    if issubclass(kind, HybridizeError) and kind.__init__ is HybridizeError.__init__:
        error = raising.adopt(m, kind(args[0] if args and type(args[0]) is str else ""))
        for key, value in (("args", tuple(args)), ("message", args[0] if args else "")):
            m.memory.store(error, key, value)
        return error
    if call_rules.is_trusted(kind) and not issubclass(kind, BaseException):
        if kind in _marks.USES_GRADIENTS:
            m.note_gradient_use()
        return call_rules.make_native_object(m, kind, args, kwargs)
    if isinstance(kind, enum.EnumType):
        return native_calls.call_pure(m, kind, args, kwargs)
    maker = attributes.find_in_class(m, type(kind), "__call__")
    if isinstance(maker, types.FunctionType):
        return call(m, maker, [kind, *args], kwargs)
    if call_rules.advice_for(kind) or not (memory.is_python_class(kind) or _is_modelled(kind)):
        return _call_native(m, kind, args, kwargs)
    return instantiate(m, kind, *args, **kwargs)


def _is_modelled(kind: type) -> bool:
    plain = (object, tuple, types.SimpleNamespace)
    return kind in plain or issubclass(kind, (BaseException, *memory.CONTAINERS))


def instantiate(m: Machine, kind: type, /, *args: object, **kwargs: object) -> Held:
    """`type.__call__`."""
    new = attributes.find_in_class(m, kind, "__new__")
    if isinstance(new, staticmethod):
        made = call(m, new.__func__, [kind, *args], kwargs)
    else:
        made = new_object(m, kind, *args, **kwargs)
    if isinstance(made, kind) and kind is not tuple:
        rest = args[1:] if kind is collections.defaultdict else args
        call(m, attributes.find_in_class(m, kind, "__init__"), [made, *rest], kwargs)
    return made


def new_object(m: Machine, kind: Held, /, *args: Held, **kwargs: object) -> Held:
    """`__new__` of a built-in class."""
    base = memory.native_base(kind)
    if kind is tuple and args and not iteration.is_sequence_of_known_length(m, args[0]):
        return sequences.tuple_of(m, iteration.as_list(m, args[0]))
    if base is tuple:
        return tuple.__new__(kind, iteration.fixed_items(m, args[0], "A tuple") if args else ())
    if not _is_modelled(base):
        raise CaptureError(f"A {kind.__name__} cannot be created in a graph. Create it outside.")
    made = m.memory.add(raising.native(m, base.__new__, kind), record=True)
    if isinstance(made, BaseException):
        m.memory.store(made, "args", args)
    if isinstance(made, collections.defaultdict):
        made.default_factory = args[0] if args and kind is base else None
    if isinstance(made, collections.deque):
        limit = args[1] if len(args) > 1 else kwargs.get("maxlen")
        collections.deque.__init__(made, (), native_calls.Exporter(m, False, "maxlen").value(limit))
    if memory.container_type(made):
        m.memory.store(made, memory.CONTENT, Content(memory.copy_content(made)))
    return made


# Functions that are interpreted.


def _defaults(m: Machine, function: Held) -> tuple[tuple[Any, ...], Keywords]:
    if not m.memory.is_outside(function):
        positional, named = m.memory.load(function, DEFAULTS)
        return positional, dict(named)
    if call_rules.module_of(function) in _marks.CAPTURE_MODULES:
        return function.__defaults__ or (), function.__kwdefaults__ or {}
    keywords: Keywords = {}
    if function.__code__.co_kwonlyargcount and function.__kwdefaults__:
        add_keywords(m, keywords, None, attributes.get_attribute(m, function, "__kwdefaults__"))
    return attributes.get_attribute(m, function, "__defaults__") or (), keywords


def _bind(m: Machine, function: Held, args: Positional, kwargs: Keywords) -> Keywords:
    code = function.__code__
    count = code.co_argcount
    names = code.co_varnames
    declared = names[: count + code.co_kwonlyargcount]
    extras = iter(names[len(declared) :])  # the names of `*args` and `**kwargs`
    bound = dict(zip(names[:count], args, strict=False))
    spare: Keywords = {}

    def fail(problem: str) -> NoReturn:
        raising.throw_new(m, TypeError, f"{code.co_qualname}() {problem}")

    if code.co_flags & inspect.CO_VARARGS:
        bound[next(extras)] = tuple(args[count:])
    elif len(args) > count:
        fail(f"takes {count} positional arguments but {len(args)} were given")
    for key, value in kwargs.items():
        if key not in declared[code.co_posonlyargcount :]:
            spare[key] = value
        elif bound.setdefault(key, value) is not value or key in names[: min(count, len(args))]:
            fail(f"got multiple values for argument {key!r}")
    if code.co_flags & inspect.CO_VARKEYWORDS:
        bound[next(extras)] = m.memory.add_container(spare)
    elif spare:
        fail(f"got an unexpected keyword argument {next(iter(spare))!r}")
    if missing := [name for name in declared if name not in bound]:
        positional, named = _defaults(m, function)
        defaults = dict(zip(names[:count][::-1], positional[::-1], strict=False)) | named
        for name in missing:
            bound[name] = defaults[name] if name in defaults else fail(f"missing argument {name!r}")
    return bound


def _require_bounded(m: Machine, code: types.CodeType) -> None:
    depths = {frame.depth for frame in m.frames if frame.scope.code is code}
    if len(depths) > _MOST_UNDECIDED_RECURSION or len(m.frames) > _MOST_FRAMES:
        raise CaptureError(
            f"{code.co_name}() calls itself, and how deep the recursion goes depends on the data. "
            "Write it as a loop, with a list as the stack if need be."
        )


def run_body(m: Machine, frame: Frame) -> None:
    """Run a function's code. The paths that return wait at the frame's exit."""
    body = frame.scope.body
    if body is None:
        bytecode.run(m, frame)
    else:
        m.run_to(frame.jumps["return"], lambda: statements.run_block(m, frame, body))


def interpret(m: Machine, function: Held, args: Positional, kwargs: Keywords) -> Held:
    code = function.__code__
    if code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        raise CaptureError(f"{code.co_name}() is async, which a graph cannot be. Use a plain def.")
    if m.memory.is_outside(function) and call_rules.module_of(function) not in _marks.OUR_MODULES:
        origin = m.outside.origin_of(function).attribute("__code__")
        origin = origin._replace(label=code.co_qualname)
        m.outside.guards.add(kinds.Is(origin, "has the same code", code))
    _require_bounded(m, code)
    bound = _bind(m, function, args, kwargs)
    scope = scopes.scope_of(code, function.__globals__)
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    frame = variables.new_frame(m, scope, function.__globals__, cells)
    for key, value in bound.items():
        variables.store(m, frame, key, value)
    if scope.is_generator:
        return generators.new_generator(m, frame)
    frame.jumps = {"return": Exit()}
    with m.running(frame):
        run_body(m, frame)
        for path in frame.jumps["return"].paths:
            m.path = path
            m.memory.forget(frame)
        return paths.join(m, frame.jumps["return"])
