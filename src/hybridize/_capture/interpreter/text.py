"""Strings with parts that only the run knows, and `print`."""

from __future__ import annotations

import collections
import dataclasses
import enum
import operator
import re
import string
import sys
import types
from collections.abc import Iterable, Sequence
from typing import Any

from hybridize._capture.atoms import Held, is_constant
from hybridize._capture.interpreter import (
    attributes,
    calls,
    iteration,
    native_calls,
    numbers,
    raising,
)
from hybridize._capture.merging import lane_forms
from hybridize._capture.merging.paths import distributes
from hybridize._capture.prelude import py_builtins
from hybridize._capture.results import python_calls
from hybridize._capture.state.machine import Machine
from hybridize._capture.state.memory import CONTENT, container_type
from hybridize._capture.state.stand_ins import Choice, Content, LongTuple, Rows, Text
from hybridize._capture.structure import is_named_tuple
from hybridize._errors import CaptureError, HybridizeError
from hybridize._ops import checks, dispatch
from hybridize._ops.scalar import Scalar
from hybridize._ops.tensor import Tensor
from hybridize._trees import is_dataclass_instance

# The fields that `format` can express. It has no precision for integers.
_PERCENT_FIELD = re.compile(r"%([-+ 0]*)(\d*(?:\.\d+(?![\ddioxX]))?)([srdioxXeEfFgG%])")


def is_symbolic(m: Machine, value: object) -> bool:
    """Whether a value is, or holds, something that only the run knows."""
    value = m.narrowed(value)
    if isinstance(value, Tensor | Scalar | Text | Choice | Rows | LongTuple):
        return True
    if container_type(value):
        return is_symbolic(m, m.memory.load(value, CONTENT))
    parts = lane_forms.take_apart(value)
    return parts is not None and any(is_symbolic(m, part) for part in parts[1])


@distributes
def concatenate(m: Machine, pieces: Iterable[Any]) -> Held:
    pieces = [m.decided(piece) for piece in pieces]
    if not any(type(piece) is Text for piece in pieces):
        return "".join(pieces)
    templates = [p.template if type(p) is Text else checks.literal(p) for p in pieces]
    return Text("".join(templates), tuple(v for p in pieces for v in getattr(p, "values", ())))


def _separated(
    m: Machine, start: str, pieces: Sequence[Any], end: str, between: object = ", "
) -> Held:
    spaced = [part for piece in pieces for part in (between, piece)][1:]
    return concatenate(m, [start, *spaced, end])


@distributes
def formatted(m: Machine, value: object, spec: object = "", conversion: str = "") -> Held:
    """`format(value, spec)`, after `!r`, `!s` or `!a`."""
    value = m.outside.settled(m.decided(value))
    spec = native_calls.Exporter(m, False, "A format").value(spec)
    if isinstance(value, Tensor | Scalar):
        held = value._snapshot() if isinstance(value, Tensor) else value
        return Text(f"{{{'!s' if conversion else ''}:{spec}}}", (held,))
    if conversion == "a":
        return formatted(m, native_calls.call_pure(m, ascii, [value], {}), spec)
    if conversion:
        value = to_text(m, value) if conversion == "s" else represent(m, value)
        return formatted(m, value, spec) if spec else value
    method = attributes.find_in_class(m, type(value), "__format__")
    if isinstance(method, types.FunctionType) and not isinstance(value, enum.Enum):
        return calls.call(m, method, [value, spec], {})
    return native_calls.call_pure(m, format, [value, spec], {}) if spec else to_text(m, value)


@distributes
def to_text(m: Machine, value: object = "") -> Held:
    value = m.decided(value)
    if type(value) is Text:
        return value
    if is_constant(value) or isinstance(value, enum.Enum | type | HybridizeError):
        return str(value)
    method = attributes.find_in_class(m, type(value), "__str__")
    if isinstance(method, types.FunctionType):
        return calls.call(m, method, [value], {})
    if isinstance(value, BaseException):
        args = attributes.get_attribute(m, value, "args")
        shown = represent if isinstance(value, KeyError) else to_text
        return "" if not args else shown(m, args[0]) if len(args) == 1 else represent(m, args)
    return represent(m, value, str)


@distributes
def represent(m: Machine, value: Held, show: Held = repr) -> Held:
    value = m.decided(value)
    if isinstance(value, Tensor | Scalar):
        return formatted(m, value)
    if type(value) in (Text, LongTuple):
        return native_calls.call_pure(m, show, [value], {})
    method = attributes.find_in_class(m, type(value), "__repr__")
    is_generated = hasattr(method, "__wrapped__") and is_dataclass_instance(value)
    if is_generated or is_named_tuple(value):
        names = (
            [f.name for f in dataclasses.fields(value) if f.repr] if is_generated else value._fields
        )
        shown = [represent(m, attributes.get_attribute(m, value, name)) for name in names]
        pieces = [concatenate(m, [f"{n}=", s]) for n, s in zip(names, shown, strict=True)]
        return _separated(m, f"{type(value).__qualname__}(", pieces, ")")
    if isinstance(method, types.FunctionType) and not isinstance(value, enum.Enum):
        return calls.call(m, method, [value], {})
    if type(value) is tuple:
        return _separated(
            m, "(", [represent(m, v) for v in value], ",)" if len(value) == 1 else ")"
        )
    if (
        method in (list.__repr__, dict.__repr__, collections.defaultdict.__repr__)
        and type(held := m.decided(m.memory.load(value, CONTENT))) is Content
    ):
        return _represent_container(m, value, held.data)
    return (
        show(value) if method is object.__repr__ else native_calls.call_pure(m, show, [value], {})
    )


def _represent_container(m: Machine, value: object, data: Held) -> Held:
    if isinstance(value, list):
        return _separated(m, "[", [represent(m, item) for item in data], "]")
    pairs = [(represent(m, key), ": ", represent(m, item)) for key, item in data.items()]
    entries = _separated(m, "{", [concatenate(m, pair) for pair in pairs], "}")
    if not isinstance(value, collections.defaultdict):
        return entries
    factory = represent(m, attributes.get_attribute(m, value, "default_factory"))
    return _separated(m, f"{type(value).__name__}(", [factory, entries], ")")


def operate(m: Machine, function: object, left: object, right: object) -> Held:
    """An operator with a string on one side, or NotImplemented."""
    is_text = [type(side) in (str, Text) for side in (left, right)]
    if function is operator.add and all(is_text):
        return concatenate(m, [left, right])
    if function is operator.mod and type(left) is str and not isinstance(right, dict):
        return _percent(m, left, list(right) if isinstance(right, tuple) else [right])
    if all(is_text) or function in (operator.mul, operator.mod):
        return native_calls.call_pure(m, function, [left, right], {})
    return NotImplemented


def _percent(m: Machine, template: str, values: list[Any]) -> Held:
    parts = _PERCENT_FIELD.split(template)
    pieces = []
    if "%" in "".join(parts[::4]):
        return native_calls.call_pure(m, operator.mod, [template, tuple(values)], {})
    if sum(kind != "%" for kind in parts[3::4]) != len(values):
        return raising.native(m, operator.mod, template, (0,) * len(values))  # it raises
    for before, flags, width, kind in zip(*(parts[i::4] for i in range(4)), strict=False):
        value = "%" if kind == "%" else values.pop(0)
        if kind in "sr%":
            spec = ("<" if "-" in flags else ">") + width if width else ""
            pieces += [before, formatted(m, value, spec, "r" if kind == "r" else "s")]
        else:
            sign = "+" if "+" in flags else " " if " " in flags else ""
            spec = (f"<{sign}" if "-" in flags else f"{sign}0" if "0" in flags else sign) + width
            number = numbers.to_float(m, value) if kind in "eEfFgG" else numbers.to_int(m, value)
            pieces += [before, formatted(m, number, spec + kind.replace("i", "d"))]
    return concatenate(m, [*pieces, parts[-1]])


def format_method(m: Machine, template: Held, /, *args: Held, **kwargs: Held) -> Held:
    pieces, position = [], 0
    for before, name, spec, conversion in string.Formatter().parse(template):
        pieces.append(before)
        if name is None:
            continue
        if not (name == "" or name.isalnum() or name.isidentifier()) or "{" in (spec or ""):
            return native_calls.call_pure(m, str.format, [template, *args], kwargs)
        key: Any = position if not name else int(name) if name.isdigit() else name
        value = raising.native(m, operator.getitem, kwargs if type(key) is str else args, key)
        pieces.append(formatted(m, value, spec, conversion or ""))
        position += 1
    return concatenate(m, pieces)


def join_method(m: Machine, separator: str, pieces: object) -> Held:
    items = [m.narrowed(item) for item in iteration.fixed_items(m, pieces, "join")]
    if all(type(item) in (str, Text, Choice) for item in items):
        return _separated(m, "", items, "", separator)
    return native_calls.call_pure(m, str.join, [separator, tuple(items)], {})


def fields(m: Machine, message: object) -> tuple[str, list[Tensor], tuple[bool, ...]]:
    """A string as the template, the operands and the `numbers` of a check or a print."""
    message = m.decided(message)
    if type(message) is not Text:
        return checks.literal(message), [], ()
    values = [m.decided(value) for value in message.values]
    kinds = tuple(not isinstance(value, Tensor) for value in values)
    return (
        message.template,
        [v if isinstance(v, Tensor) else numbers.as_tensor(v) for v in values],
        kinds,
    )


def print_(
    m: Machine,
    *values: Held,
    sep: Held = None,
    end: Held = None,
    file: Held = None,
    flush: object = False,
) -> None:
    if not any(file is known for known in (None, sys.stdout, sys.stderr)):
        raise CaptureError(
            "A graph can print only to standard output and standard error. "
            "Wrap this call in hz.eager."
        )
    sep, end = " " if sep is None else sep, "\n" if end is None else end
    if any(type(v) is list and type(m.memory.load(v, CONTENT)) is Rows for v in values):
        calls.call(m, py_builtins.print_lists, [values, sep, end, file], {})
        return
    _emit_print(m, _separated(m, "", [to_text(m, v) for v in values], end, sep), file is sys.stderr)


@distributes
def _emit_print(m: Machine, message: object, to_stderr: bool) -> None:
    template, values, kinds = fields(m, message)
    kind = python_calls.PrintOnce if m.policy.eager_results else checks.Print
    with m.trace.operation("print"):
        dispatch.apply_all(kind(template, kinds, to_stderr), values)
