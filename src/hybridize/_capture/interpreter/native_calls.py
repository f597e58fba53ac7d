"""Calls that are not interpreted: the library's own functions, and pure functions of constants."""

from __future__ import annotations

import collections
import enum
import functools
import operator
import re
import types
from typing import Any, NoReturn

import numpy as np

from hybridize._capture.atoms import UNSET, Held, Keywords, Positional, is_atom
from hybridize._capture.interpreter import (
    call_rules,
    calls,
    generators,
    iteration,
    loops,
    numbers,
    raising,
)
from hybridize._capture.merging import lane_forms, long_lists
from hybridize._capture.merging.paths import distributes
from hybridize._capture.prelude import py_builtins, py_numbers
from hybridize._capture.state import memory
from hybridize._capture.state.machine import Machine
from hybridize._capture.state.stand_ins import LongTuple, Rows, Text
from hybridize._errors import CaptureError, HybridizeError
from hybridize._ir import dtypes
from hybridize._ops import checks, creation, elementwise, movement
from hybridize._ops.scalar import Scalar
from hybridize._ops.tensor import Tensor
from hybridize._trees import remake_tuple

# What pure native code can be given without running the user's code or reading changeable state.
_INERT = (
    enum.Enum, type, types.ModuleType, types.BuiltinFunctionType, types.UnionType,
    types.GenericAlias, frozenset, re.Pattern, re.Match, np.ufunc, np.finfo, np.iinfo,
    int, float, str,
)  # fmt: skip
# Public names, which NumPy's and the adapters' functions of the same meaning share.
_CONVERTERS = ("tensor", "asarray", "as_tensor", "Tensor")
# These join their items along an axis, once each has the rank that it has in the result.
_STACKS = {"vstack": 0, "hstack": 1}
# A container is exported as one of these, so text that is made from any other would be wrong.
_PLAIN_CONTAINERS = (list, dict, set, collections.deque, collections.OrderedDict)
_MAKERS_OF_TEXT = (ascii, format, repr, str, operator.mod, str.__mod__, str.format, str.format_map)


class Exporter:
    """Makes real objects for native code. With `keeps_symbols`, that code understands a graph."""

    def __init__(self, m: Machine, keeps_symbols: bool, use: str = "This call") -> None:
        self.m, self.keeps_symbols, self.use = m, keeps_symbols, use
        self.originals: dict[int, tuple[Any, Any]] = {}
        self.numbers: list[Scalar] = []
        self.is_for_text = False

    def value(self, value: object) -> Held:
        m = self.m
        value = m.outside.settled(m.decided(value))
        if is_atom(value):
            return value
        if type(value) is Scalar:
            self.numbers.append(value)
            return value if self.keeps_symbols else m.trace.require_number(value, self.use)
        if isinstance(value, Tensor):
            if not self.keeps_symbols:
                raise CaptureError(m.trace.explain_missing_value(self.use))
            return value
        if type(value) is Text:
            known = Exporter(m, False, "A string").value(value.values)
            return checks.fill(value.template, known)
        if isinstance(value, tuple):
            return remake_tuple(type(value), map(self.value, value))
        if type(value) is slice:
            return slice(*map(self.value, (value.start, value.stop, value.step)))
        made = self._object(value)
        self.originals[id(made)] = (made, value)
        return made

    def _object(self, value: object) -> Held:
        m = self.m
        if type(value) is LongTuple:
            raise loops.refuse_unbounded(self.use)
        if isinstance(value, np.ndarray):
            return self._array(value)
        if type(value) is py_builtins.Range:
            bounds = tuple(m.memory.load(value, key) for key in ("start", "stop", "step"))
            return range(*Exporter(m, False, self.use).value(bounds))
        if memory.container_type(value):
            return self._container(value)
        if isinstance(value, _INERT) or call_rules.is_native_object(value):
            return value
        if not self.keeps_symbols:
            raise CaptureError(
                f"{self.use} is not interpreted, so it cannot be given a {type(value).__name__}. "
                "Wrap the call in hz.eager."
            )
        if isinstance(value, types.FunctionType | types.MethodType | functools.partial):
            return self._callback(value)
        if id(value) in m.memory.records and not isinstance(value, BaseException):
            made = memory.blank(value)
            for name in m.memory.attribute_names(value):
                if (part := self.value(m.memory.load(value, name))) is not UNSET:
                    object.__setattr__(made, name, part)
            return made
        return value

    def _array(self, array: np.ndarray) -> Held:
        outside = self.m.outside
        if self.m.memory.is_outside(array):
            if self.keeps_symbols and array.dtype.kind in "biuf":
                return outside.array_input(array)
            array = outside.array_constant(array)
        view = array.view()
        view.flags.writeable = False
        return view

    def _container(self, value: object) -> Held:
        held = self.m.decided(self.m.memory.load(value, memory.CONTENT))
        if type(held) is Rows:
            raise loops.refuse_unbounded(self.use)
        if self.is_for_text and type(value) not in _PLAIN_CONTAINERS:
            raise CaptureError(
                f"This way of making text from a {type(value).__name__} cannot be captured. "
                "Convert it to a plain dict, list or set first."
            )
        data: Any
        if isinstance(held.data, dict):
            data = {key: self.value(item) for key, item in held.data.items()}
        else:
            data = type(held.data)(map(self.value, held.data))
        if isinstance(value, collections.deque) and not self.keeps_symbols:
            return collections.deque(data, value.maxlen)
        return collections.OrderedDict(data) if type(value) is collections.OrderedDict else data

    def _callback(self, function: object) -> Held:
        def call_back(*args: object, **kwargs: object) -> Held:
            m.memory.adopt((args, tuple(kwargs.values())))
            return Exporter(m, True).value(calls.call(m, function, args, kwargs))

        m = self.m
        call_back.__wrapped__ = function  # type: ignore[attr-defined]
        return call_back

    def result(self, value: object) -> Held:
        """What native code returned. An argument that it hands back is the original again."""
        if id(value) in self.originals and not isinstance(value, Tensor):
            return self.originals[id(value)][1]
        if type(value) is tuple:
            return tuple(map(self.result, value))
        return self.m.memory.adopt(value)


def _listed(m: Machine, args: Positional) -> list[Any]:
    iterators = (generators.Generator, py_builtins.Cursor, LongTuple)
    return [iteration.as_list(m, x) if type(x) in iterators else x for x in args]


def name_of(function: object) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


def call_pure(m: Machine, function: object, args: Positional, kwargs: Keywords) -> Held:
    """Call a function that only computes a result, now, on values that are known."""
    if written := numbers.written_version(m, function, args, kwargs):
        return calls.interpret(m, written, args, kwargs)
    return _call_pure(m, function, _listed(m, args), kwargs)


@distributes
def _call_pure(m: Machine, function: Held, args: Positional, kwargs: Keywords) -> Held:
    export = Exporter(m, False, f"{name_of(function)}()")
    export.is_for_text = any(function is maker for maker in _MAKERS_OF_TEXT)
    given, named = export.value(tuple(args)), {k: export.value(v) for k, v in kwargs.items()}

    def run() -> Held:
        try:
            return function(*given, **named)
        except ValueError as error:
            if "read-only" in str(error):
                _refuse_array_write()
            raise

    result = raising.native(m, run)
    if hasattr(result, "__next__"):
        return iteration.new_cursor(m, m.memory.adopt(tuple(result)))
    return export.result(result)


def _refuse_array_write() -> NoReturn:
    raise CaptureError(
        "This changes a NumPy array in place, which a graph cannot repeat. Use a tensor instead."
    )


@distributes
def change_array(m: Machine, function: Held, array: Held, *args: object) -> Held:
    """Change a NumPy array for real, which is safe only while no other path can see it."""
    given = Exporter(m, False, "Changing a NumPy array").value(args)
    if not (m.memory.born_after(id(array), m.last_fork) and array.flags.writeable):
        _refuse_array_write()
    return raising.native(m, function, array, *given)


def as_tensor(m: Machine, array: np.ndarray) -> Tensor:
    tensor: Tensor = call_trusted(m, creation.as_tensor, [array], {})
    return tensor


def as_index(m: Machine, key: object) -> Held:
    """An index into a tensor. A tuple has an item for each axis, so its length must be known."""
    key = m.decided(key)
    return tuple(iteration.fixed_items(m, key, "An index")) if type(key) is LongTuple else key


def call_trusted(
    m: Machine, function: object, args: Positional, kwargs: Keywords, name: str = ""
) -> Held:
    """Call one of the library's functions, which adds its nodes to the graph."""
    named = dict(zip(kwargs, _listed(m, list(kwargs.values())), strict=True))
    return _call_trusted(m, function, _listed(m, args), named, name or name_of(function).strip("_"))


@distributes
def _call_trusted(
    m: Machine, function: Held, args: Positional, kwargs: Keywords, name: str
) -> Held:
    export = Exporter(m, True, f"{name}()")
    tables = [_table(m, value) for value in args]
    if name in _CONVERTERS and tables and tables[0] and _is_nested(tables[0]):
        return calls.call(m, py_numbers.convert_rows, [function, *args], kwargs)
    if name in _STACKS and tables and tables[0]:
        return calls.call(m, py_numbers.stack_rows, [function, _STACKS[name], *args], kwargs)
    given = [
        value if table else export.value(value) for value, table in zip(args, tables, strict=True)
    ]
    named = {key: _keyword(m, export, value) for key, value in kwargs.items()}

    def run() -> Held:
        try:
            if any(tables):
                return _like_items(
                    _call_on_rows(m, function, name, tables, given, named), tables[0]
                )
            return function(*given, **named)
        except TypeError as error:
            if export.numbers:
                _retry_with_numbers(m, export, error)
            raise

    with m.trace.operation(name), m.trace.branching_on(export.numbers):
        return export.result(raising.native(m, run))


def _like_items(result: Held, table: Rows | None) -> Held:
    """What is made of a list's items is of the narrow dtype that they stand for, if any."""
    kind: Held = getattr(table and table.form.item, "kind", None)
    if hasattr(kind, "_shown_dtype") and type(result) is Tensor:
        result.__class__ = kind
    return result


def _retry_with_numbers(m: Machine, export: Exporter, error: TypeError) -> None:
    """A function has rejected a type, perhaps only because it got a `Scalar` for a number."""
    try:
        for number in export.numbers:
            m.trace.require_number(number, export.use)
    except CaptureError:
        if not isinstance(error, HybridizeError):
            raise


def _is_nested(table: Rows) -> bool:
    return isinstance(table.form.item, lane_forms.Parts | lane_forms.Record)


def _table(m: Machine, value: object) -> Rows | None:
    value = m.decided(value)
    held = m.decided(m.memory.load(value, memory.CONTENT)) if isinstance(value, list) else None
    if type(held) is Rows and isinstance(item := held.form.item, lane_forms.OneOf):
        # Such as `[None] * n`, filled in later. What is left of the wrong kind raises.
        is_numbers = all(isinstance(option, lane_forms.Number) for option in item.options)
        alike = calls.call(
            m, py_builtins.converted, [value, float if is_numbers else creation.as_tensor], {}
        )
        held = m.memory.load(alike, memory.CONTENT)
    return held if type(held) is Rows else None


def _call_on_rows(
    m: Machine,
    function: Held,
    name: str,
    tables: list[Any],
    args: list[Any],
    kwargs: Keywords,
) -> Held:
    """A call that is given a list whose length only the run knows."""
    use = f"{name}()"
    first = tables[0]
    if name in ("stack", "concat", "cat", "concatenate"):
        axis = args[1] if len(args) > 1 else kwargs.get("axis", kwargs.get("dim", 0))
        if axis is None:
            return movement.reshape(long_lists.stacked(m, first, use), (-1,))
        if name != "stack":
            return long_lists.concatenated(m, first, axis, use)
        items = _with_default_dtype(first, long_lists.stacked(m, first, use))
        return movement.move_axis(items, 0, checks.normal_axis(axis, items.ndim))
    has_dtype = name in _CONVERTERS and (args[1:2] or [kwargs.get("dtype")])[0] is not None
    for position, table in enumerate(tables):
        if table is None:
            continue
        if name not in _CONVERTERS and not _holds_numbers(table):
            raise loops.refuse_unbounded(use)
        items = long_lists.stacked(m, table, use, may_be_empty=True)
        args[position] = items if has_dtype else _with_default_dtype(table, items)
    return function(*args, **kwargs)


def _holds_numbers(table: Rows) -> bool:
    """Whether a vector can stand for the list. A 0-d tensor of floats has a gradient of its own."""
    item = table.form.item
    if isinstance(item, lane_forms.Array):
        return not item.shape and item.dtype.kind in "iu"
    return isinstance(item, lane_forms.Number)


def _keyword(m: Machine, export: Exporter, value: object) -> Held:
    """A keyword argument. A list of numbers whose length only the run knows becomes a vector."""
    table = _table(m, value)
    if table is None or not _holds_numbers(table):
        return export.value(value)
    return _with_default_dtype(table, long_lists.stacked(m, table, export.use, may_be_empty=True))


def _with_default_dtype(table: Rows, items: Tensor) -> Tensor:
    item = table.form.item
    is_number = isinstance(item, lane_forms.Number)
    return elementwise.astype(items, dtypes.DEFAULTS[item.kind]) if is_number else items
