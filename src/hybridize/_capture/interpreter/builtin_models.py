"""What the interpreter does in place of built-in functions and methods.

A model takes the machine first, unless it comes from the prelude and is itself interpreted.
"""

from __future__ import annotations

import collections
import copy
import dataclasses
import functools
import itertools
import math
import operator
import types
import typing
from collections.abc import Callable
from typing import Any

from hybridize._array import joining, shaping
from hybridize._capture import explicit, prelude
from hybridize._capture.atoms import UNSET, Held, is_constant
from hybridize._capture.interpreter import (
    attributes,
    calls,
    generators,
    iteration,
    library_models,
    mappings,
    native_calls,
    numbers,
    operators,
    raising,
    reports,
    sequences,
    text,
    variables,
)
from hybridize._capture.merging import long_lists, paths
from hybridize._capture.merging.paths import distributes
from hybridize._capture.prelude import py_builtins, py_containers, py_itertools, py_numbers
from hybridize._capture.state import memory
from hybridize._capture.state.machine import Machine
from hybridize._capture.state.signals import Restart
from hybridize._capture.state.stand_ins import Choice, Generator, LongTuple, Text, type_of
from hybridize._errors import CaptureError, is_library_file
from hybridize._marks import OUR_MODULES, changing
from hybridize._ops.mode import eagerly
from hybridize._ops.scalar import Scalar
from hybridize._ops.tensor import Tensor
from hybridize._ops.variables import builder_of

Model = Callable[..., Any]
_STAND_INS: dict[type, type] = {
    Generator: types.GeneratorType,
    py_builtins.Range: range,
    py_containers.Items: type({}.items()),
    py_containers.Keys: type({}.keys()),
    py_containers.Namespace: dict,
    py_containers.Values: type({}.values()),
}
_ITERTOOLS = (
    "accumulate", "chain", "combinations", "count", "cycle", "islice", "pairwise", "product",
    "repeat", "starmap", "takewhile", "zip_longest",
)  # fmt: skip
_MATH = ("comb", "erfc", "exp2", "factorial", "fsum", "gcd", "isclose", "isqrt", "lcm", "prod")
_PLACEHOLDER = getattr(functools, "Placeholder", UNSET)  # from 3.14


def is_interpreted(model: Model) -> bool:
    return getattr(model, "__module__", "").startswith(prelude.__name__)


def _known(m: Machine, value: object) -> Held:
    return native_calls.Exporter(m, False).value(value)


def _require_exact_type(m: Machine, value: object) -> None:
    """The user's code asks for the type of what is a number on one path and a tensor on another."""
    if id(value) in m.memory.numberlike and not is_library_file(m.frames[-1].location.file):
        m.policy.keeps_numbers = True
        raise Restart


def _foreign_class(m: Machine, value: object) -> type | None:
    """The class that a front end's stand-in has for the user's code. Ours sees its own."""
    if m.foreign is None or (
        m.frames and m.frames[-1].globals.names.get("__name__") in OUR_MODULES
    ):
        return None
    return m.foreign.front_end.class_of(m, value)


def _type(m: Machine, value: object) -> type:
    _require_exact_type(m, m.decided(value))
    kind = _foreign_class(m, m.decided(value)) or type_of(m.decided(value))
    return _STAND_INS.get(kind, kind)


def _isinstance(m: Machine, value: object, kinds: object) -> bool:
    value, kinds = m.decided(value), m.decided(kinds)
    _require_exact_type(m, value)
    if _foreign_class(m, value) and m.foreign and isinstance(value, Tensor):
        return m.foreign.front_end.is_instance(m, value, kinds)
    if type(value) in (Scalar, Text, LongTuple, *_STAND_INS) or _foreign_class(m, value):
        return bool(raising.native(m, issubclass, _type(m, value), kinds))
    return bool(raising.native(m, isinstance, value, kinds))


def _getattr(m: Machine, owner: object, name: object, default: object = UNSET) -> Held:
    read = functools.partial(attributes.get_attribute, m, owner, _known(m, name))
    return (
        read() if default is UNSET else raising.catching(m, AttributeError, read, lambda: default)
    )


def _hasattr(m: Machine, owner: object, name: object) -> Held:
    owner, name = m.decided(owner), _known(m, name)
    _require_exact_type(m, owner)
    if type(owner) in (Scalar, Text, LongTuple):
        return hasattr(type_of(owner), name)
    return raising.catching(m, AttributeError, lambda: (_getattr(m, owner, name), True)[1], bool)


def _super(m: Machine, after: Held = None, instance: Held = None) -> Held:
    if after is None:
        frame = m.frames[-1]
        after = variables.load(m, frame, "__class__")
        instance = variables.load(m, frame, frame.scope.code.co_varnames[0])
    return m.memory.add(attributes.Super(after, m.decided(instance)))


@distributes
def _locals(m: Machine) -> Held:
    return m.memory.add_container(variables.bound_in(m, m.frames[-1]))


def _range(m: Machine, first: object, stop: object = UNSET, step: object = 1) -> Held:
    start, stop = (0, first) if stop is UNSET else (first, stop)
    return iteration.new_range(m, start, stop, step)


def _extreme(
    function: object, m: Machine, first: object, *others: object, **options: object
) -> Held:
    if others and not options:
        return numbers.extreme(m, function, [first, *others])
    if type(first) is tuple and not options:
        return numbers.extreme(m, function, first)
    return numbers.search_extreme(m, function, (first, *others) if others else first, options)


def _order_of(m: Machine, ranks: object, reverse: object) -> Held:
    held: Any = sequences.content(m, ranks)
    if text.is_symbolic(m, (ranks, reverse)) or not is_constant(tuple(held.data)):
        return calls.interpret(m, py_builtins.order_of, [ranks, reverse], {})
    known = _known(m, ranks)
    return tuple(
        raising.native(m, sorted, range(len(known)), key=known.__getitem__, reverse=reverse)
    )


def _id(m: Machine, value: object) -> int:
    value = m.decided(value)
    operators.require_identity(m, value)
    return id(value)


def _partial(m: Machine, function: object, /, *args: object, **kwargs: object) -> Held:
    made = m.memory.add(functools.partial(m.decided(function), *args, **kwargs))
    m.memory.adopt(made.keywords)
    return made


def _wraps(m: Machine, wrapped: object, *ignored: object) -> Held:
    return _partial(m, functools.update_wrapper, wrapped=wrapped)


def _update_wrapper(m: Machine, wrapper: object, wrapped: object) -> Held:
    if m.memory.is_outside(wrapper) or not isinstance(wrapper, types.FunctionType):
        raise CaptureError("Only a function that is defined in the graph can be wrapped there.")
    for name in ("__name__", "__qualname__", "__doc__"):
        setattr(wrapper, name, getattr(wrapped, name, getattr(wrapper, name)))
    return wrapper


def _copy_attributes(m: Machine, value: object, copy_part: object) -> Held:
    value = m.decided(value)
    if is_constant(value) or type(value) in (Scalar, Text):
        return value
    if isinstance(value, Tensor) and not value.requires_grad:
        m.note_gradient_use()
        return native_calls.call_trusted(m, Tensor.clone, [value], {})
    hooks = ("__deepcopy__", "__reduce__", "__reduce_ex__", "__getstate__", "__setstate__")
    is_custom = any(getattr(type(value), h, None) is not getattr(object, h, None) for h in hooks)
    if is_custom or memory.native_base(type(value)) is not object or not hasattr(value, "__dict__"):
        raise CaptureError(
            f"A copy of a {type(value).__name__} cannot be captured. Build it by hand; for a "
            "tensor, use .clone()."
        )
    parts = {name: m.memory.load(value, name) for name in m.memory.attribute_names(value)}
    for name, part in parts.items():
        if type(part) is Choice and any(option is UNSET for option in part.options):
            parts[name] = m.decided(part)
    made = m.memory.add_record(type(value))
    for name, part in parts.items():
        if part is not UNSET:  # deleted
            m.memory.store(made, name, calls.call(m, copy_part, [part], {}))
    return made


def _fields(m: Machine, record: object) -> Held:
    return raising.native(m, dataclasses.fields, m.decided(record))


def _stored_attribute(m: Machine, owner: object, name: object) -> Held:
    return variables.or_else(m, m.memory.load(owner, _known(m, name)), lambda: py_builtins.MISSING)


def _cursor(m: Machine, kind: type, *parts: object, **slots: object) -> Held:
    return iteration.new_cursor(m, m.memory.add_record(kind, parts=parts, **slots), True)


def _generator_method(
    m: Machine, generator: Held, name: str, argument: Held = None, *_: object
) -> Held:
    if name == "throw" and _ and isinstance(_[0], BaseException):
        argument = _[0]
    elif name == "throw" and isinstance(argument, type):
        argument = calls.call(m, argument, (), {})
    return generator if name == "__iter__" else generators.method(m, generator, name, argument)


def _changing(m: Machine, mapping: object, key: object) -> Held:
    if type(mapping) is dict and (value := mappings.lookup(m, mapping, key, True)) is not UNSET:
        return value
    return operators.get_item(m, mapping, key)


def _refuse_eagerly(m: Machine) -> None:
    raise CaptureError(
        "A layer with weights cannot be created inside a graph. Create it in __init__, or call "
        "the model once before hybridizing it."
    )


def _divmod(m: Machine, a: object, b: object) -> Held:
    return tuple(operators.binary(m, f, a, b) for f in (operator.floordiv, operator.mod))


@distributes
def _unstack(m: Machine, x: object, /, axis: object = 0, *, dim: object = None) -> Held:
    x, axis = m.decided(x), _known(m, axis if dim is None else dim)
    moved = native_calls.call_trusted(m, shaping.moveaxis, [x, axis, 0], {}, "unstack")
    if type(moved.shape[0]) is int:
        return native_calls.call_trusted(m, joining.unstack, [x, axis], {})
    return LongTuple(long_lists.of_tensor(m, moved))


def _arithmetic(
    function: object, written: object, m: Machine, *args: object, **kwargs: object
) -> Held:
    if is_constant((*args, *kwargs.values())):  # the result may then be too large for a graph
        return native_calls.call_pure(m, function, args, kwargs)
    return calls.interpret(m, written, args, kwargs)


def _with(model: Model, first: object) -> Model:
    return lambda m, *args: model(m, first, *args)


def _written(function: Model, *first: object) -> Model:
    """A function of the prelude, with its first arguments given."""
    return lambda m, /, *args, **kwargs: calls.interpret(m, function, [*first, *args], kwargs)


@functools.cache
def _functions() -> dict[Any, Model]:
    table: dict[Any, Model] = {
        abs: _with(operators.unary, operator.abs),
        bool: lambda m, value=False: operators.truth(m, value),
        callable: lambda m, value: callable(m.decided(value)),
        delattr: lambda m, o, name: attributes.set_attribute(m, o, _known(m, name), UNSET),
        divmod: _divmod,
        float: numbers.to_float,
        format: lambda m, value, spec="": text.formatted(m, value, spec),
        getattr: _getattr,
        hasattr: _hasattr,
        id: _id,
        int: numbers.to_int,
        isinstance: _isinstance,
        iter: lambda m, iterable: iteration.make_iterator(m, iterable),
        len: iteration.length,
        max: functools.partial(_extreme, max),
        min: functools.partial(_extreme, min),
        next: iteration.next_item,
        pow: functools.partial(_arithmetic, pow, py_numbers.pow_),
        print: text.print_,
        range: _range,
        repr: text.represent,
        round: numbers.rounded,
        setattr: lambda m, o, name, value: attributes.set_attribute(m, o, _known(m, name), value),
        slice: lambda m, *parts: raising.native(m, slice, *parts),
        str: lambda m, value="": text.to_text(m, value),
        super: _super,
        locals: _locals,
        type: _type,
        vars: lambda m, owner: attributes.get_attribute(m, owner, "__dict__"),
        copy.copy: py_builtins.copy,
        copy.deepcopy: py_builtins.deepcopy,
        dataclasses.fields: _fields,
        dataclasses.is_dataclass: lambda m, value: dataclasses.is_dataclass(m.decided(value)),
        dataclasses.replace: py_builtins.replace,
        dict.fromkeys: py_containers.fromkeys,
        eagerly: _refuse_eagerly,
        functools.partial: _partial,
        functools.reduce: py_builtins.reduce,
        functools.update_wrapper: _update_wrapper,
        functools.wraps: _wraps,
        itertools.chain.from_iterable: py_itertools.chain_from_iterable,
        joining.unstack: _unstack,
        changing: _changing,
        builder_of: lambda m, *values: None,
        explicit.is_building: lambda m, *values: False,
        operator.attrgetter: py_builtins.attrgetter,
        operator.contains: operators.contains,
        operator.delitem: lambda m, o, key: operators.call_special(m, o, "__delitem__", key),
        operator.getitem: operators.get_item,
        operator.index: numbers.index,
        operator.is_: operators.is_same,
        operator.is_not: lambda m, a, b: paths.negate(m, operators.is_same(m, a, b)),
        operator.itemgetter: py_builtins.itemgetter,
        operator.not_: lambda m, value: paths.negate(m, operators.truth(m, value)),
        operator.setitem: operators.set_item,
        operator.truth: operators.truth,
        typing.cast: lambda m, kind, value: value,
        Tensor.tolist: py_builtins.tolist,
        Tensor.__len__: iteration.length,
        py_builtins.as_sequence: iteration.as_sequence,
        py_builtins.attribute_names: lambda m, owner: tuple(m.memory.attribute_names(owner)),
        py_builtins.copy_attributes: _copy_attributes,
        py_builtins.cursor: _cursor,
        py_builtins.generator_method: _generator_method,
        py_builtins.initial_fields: lambda m, r: tuple(f.name for f in _fields(m, r) if f.init),
        py_builtins.is_known: lambda m, number: type(m.decided(number)) is not Scalar,
        py_builtins.is_sequence: lambda m, value: iteration.is_sequence(m.decided(value)),
        py_builtins.item_at: iteration.item_at,
        py_builtins.keys_of: mappings.keys_of,
        py_builtins.order_of: _order_of,
        py_builtins.place_of: lambda m, value: id(m.narrowed(value)),
        py_builtins.store_attribute: lambda m, o, name, v=UNSET: m.memory.store(
            o, _known(m, name), v
        ),
        py_builtins.stored_attribute: _stored_attribute,
    }
    table |= library_models.MODELS
    function: Any
    for function in (all, any, enumerate, filter, map, reversed, sorted, sum, zip):
        table[function] = getattr(py_builtins, f"{function.__name__}_")
    for name in _ITERTOOLS:
        table[getattr(itertools, name)] = getattr(py_itertools, name)
    for name in _MATH:
        function = getattr(math, name)
        table[function] = functools.partial(_arithmetic, function, getattr(py_numbers, name))
    table |= {getattr(math, n): _with(numbers.math_function, n) for n in numbers.MATH_FUNCTIONS}
    for function in (*operators.BINARY.values(), *operators.COMPARISONS.values()):
        table[function] = _with(numbers.binary, function)
    for function in operators.BINARY.values():
        table[operators.augmented(function)] = _with(operators.in_place, function)
    for function in (*operators.UNARY.values(), operator.abs):
        table[function] = _with(operators.unary, function)
    for kind in (object, tuple, Exception, BaseException, *memory.CONTAINERS):
        table[kind.__new__] = calls.new_object
    return table | reports.models()


_HASHED_NATIVELY = (types.FunctionType, types.BuiltinFunctionType, types.MethodDescriptorType, type)


def find(function: object) -> Model | None:
    if type(function) in _HASHED_NATIVELY:
        return _functions().get(function)
    if type(function) is functools.partial and any(x is _PLACEHOLDER for x in function.args):
        return _written(py_builtins.call_with_placeholders, _PLACEHOLDER, function)
    return reports.cached_model(function) if hasattr(type(function), "cache_info") else None


def _initialize_exception(m: Machine, error: object, *args: object) -> None:
    m.memory.store(error, "args", args)


def _initialize_namespace(m: Machine, owner: object, /, **named: object) -> None:
    for name, value in named.items():
        m.memory.store(owner, name, value)


def _differs(m: Machine, a: object, b: object) -> Held:
    equal = operators.call_special(m, a, "__eq__", b)
    return equal if equal is NotImplemented else paths.negate(m, operators.truth(m, equal))


def _declined(m: Machine, a: object, b: object) -> Held:
    return NotImplemented


_OF_OBJECT: dict[str, Model] = {
    "__init__": lambda m, owner, *args, **kwargs: None,
    "__getattribute__": lambda m, o, name: attributes.plain_attribute(m, o, _known(m, name)),
    "__setattr__": lambda m, o, n, value: attributes.set_plain_attribute(m, o, _known(m, n), value),
    "__delattr__": lambda m, o, name: attributes.set_plain_attribute(m, o, _known(m, name), UNSET),
    "__ne__": _differs,
    **dict.fromkeys(("__eq__", "__lt__", "__le__", "__gt__", "__ge__"), _declined),
}
# A list's versions of these would ignore `maxlen`, or give a list.
_NOT_FOR_DEQUES = ("__add__", "__imul__", "__mul__", "__rmul__")


@functools.cache
def find_method(kind: type, name: str) -> Model | None:
    """The model of a method that a built-in class defines."""
    written = py_containers
    if kind is object or name in ("__getattribute__", "__setattr__", "__delattr__"):
        return _OF_OBJECT.get(name)
    if kind is collections.deque and name in _NOT_FOR_DEQUES:
        return _refuser(kind, name)
    tables: list[Any] = []
    if kind in (list, tuple, collections.deque):
        tables = [vars(written.DequeMethods)] if kind is collections.deque else []
        tables += [sequences.METHODS, vars(written.SequenceMethods)]
    elif issubclass(kind, dict):
        tables = [mappings.DICT_METHODS, vars(written.DictMethods)]
    if tables:
        return next((table[name] for table in tables if table.get(name)), _refuser(kind, name))
    if kind is types.MappingProxyType:
        return _with(library_models.through_proxy, name)
    if kind in (set, frozenset):
        return _with(mappings.set_method, name)
    if name == "__init__" and issubclass(kind, BaseException | types.SimpleNamespace):
        return _initialize_exception if issubclass(kind, BaseException) else _initialize_namespace
    if kind is type and name == "__call__":
        return calls.instantiate
    of_str: dict[str, Model] = {"format": text.format_method, "join": text.join_method}
    return of_str.get(name) if kind is str else None


def _refuser(kind: type, name: str) -> Model:
    def refuse(m: Machine, *args: object, **kwargs: object) -> None:
        raise CaptureError(f"{kind.__name__}.{name}() cannot be captured. Write it as a loop.")

    return refuse
