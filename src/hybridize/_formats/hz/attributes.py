"""Ops as JSON. The declared type of each of an op's fields says how it is written and checked."""

from __future__ import annotations

import builtins
import functools
import math
import re
import string
import typing
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from hybridize import _errors
from hybridize._formats.hz.schema import Malformed, expect, look_up, require_shallow, required
from hybridize._formats.hz.size_table import SizeReader, SizeWriter
from hybridize._ir import Dim, DType, Size, dtypes
from hybridize._ops import OPS, checks
from hybridize._ops.attention import Attention
from hybridize._ops.op import Array, Op

# The format's vocabulary. Any other op may change or be absent when the file is read.
_STORED_NAMES = """
    arg_reduce argsort as_size astype attention batch_norm batch_norm_grad batch_norm_training
    broadcast_to check check_size concat constant conv2d conv2d_weight_grad conv_transpose2d
    cumulative dequantize elementwise flat_nonzero gelu if iota layer_norm log_softmax matmul pad pool2d
    pool2d_grad print reduce reshape scatter size slice softmax take transpose update_slice where
    while yield
"""
STORED_OPS = {name: OPS[name] for name in _STORED_NAMES.split()}
_OP_NAMES = {op: name for name, op in STORED_OPS.items()}
_PLAIN = Attention()  # all that version 1 has, where it takes no attributes
DTYPES = {dtype.name: dtype for dtype in dtypes.ALL}


def _takes_a_message(kind: Any) -> bool:
    special = (UnicodeDecodeError, UnicodeEncodeError, UnicodeTranslateError, BaseExceptionGroup)
    return isinstance(kind, type) and issubclass(kind, Exception) and not issubclass(kind, special)


_EXCEPTIONS = {
    kind.__name__: kind
    for module in (builtins, _errors)
    for kind in vars(module).values()
    if _takes_a_message(kind)
}


def is_stored(op: Op) -> bool:
    return type(op) in _OP_NAMES


def first_version(op: Op) -> int:
    """The oldest version of the format that has this op, with these attributes."""
    return 2 if op.name in ("dequantize", "yield") or op.name == "attention" and op != _PLAIN else 1


def _nearest_exception(kind: type) -> str:
    known = (base.__name__ for base in kind.__mro__ if _EXCEPTIONS.get(base.__name__) is base)
    return next(known, "RuntimeError")


@functools.cache
def _field_types(op: Any) -> dict[str, Any]:
    hints = typing.get_type_hints(op)
    return {name: hints[name] for name in op.__match_args__}


def _item_types(hint: Any, count: int) -> tuple[Any, ...]:
    items = typing.get_args(hint)
    return items[:1] * count if items[-1] is ... else items


class OpWriter:
    def __init__(self, size: SizeWriter, store: Callable[[Array], str]) -> None:
        self.size, self.store = size, store

    def __call__(self, op: Op) -> dict[str, Any]:
        kind: Any = type(op)
        hints = _field_types(kind)
        given = {} if op == _PLAIN else op.attributes()
        attributes = {key: self._write(value, hints[key]) for key, value in given.items()}
        return {"op": _OP_NAMES[kind], "attributes": attributes}

    def _write(self, value: Any, hint: Any) -> Any:
        if typing.get_origin(hint) is tuple:
            pairs = zip(value, _item_types(hint, len(value)), strict=True)
            return [self._write(*pair) for pair in pairs]
        if hint is float:
            return float(value) if math.isfinite(value) else str(float(value))
        if hint in (bool, int, str):
            return hint(value)
        if hint == Dim:
            return self.size(value)
        if hint == DType:
            return value.name
        if hint == Array:
            return self.store(value)
        if typing.get_origin(hint) is type:
            return _nearest_exception(value)
        return self._detail(value)

    def _detail(self, value: Any) -> Any:
        """A part of a message: sizes, tuples of them, or text."""
        if type(value) in (tuple, list):
            return [self._detail(item) for item in value]
        if isinstance(value, Size | np.integer) or type(value) is int:
            return self.size(value)  # type: ignore[arg-type]
        return {"text": str(value)}


class OpReader:
    def __init__(self, size: SizeReader, arrays: Mapping[str, Array]) -> None:
        self.size, self.arrays = size, arrays

    def __call__(self, record: Any) -> Op:
        name = required(record, "op", str)
        kind = look_up(STORED_OPS, name, "op")
        values = {}
        for key, value in required(record, "attributes", dict).items():
            hint = look_up(_field_types(kind), key, f"attribute of {name} called")
            values[key] = self._read(value, hint, f"{key!r} of {name}")
        try:
            op: Op = kind(**values)
        except TypeError:
            raise Malformed(f"{name} needs the attributes {list(_field_types(kind))}") from None
        if isinstance(op, checks.CheckSize):
            _check_template(op.message, len(op.details))
        elif isinstance(op, checks.Check | checks.Print):
            _check_template(op.message, len(op.numbers))
        return op

    def _read(self, value: Any, hint: Any, what: str) -> Any:
        if typing.get_origin(hint) is tuple:
            hints = _item_types(hint, len(expect(value, list, what)))
            if len(hints) != len(value):
                raise Malformed(f"{what} should have {len(hints)} items")
            return tuple(self._read(*pair, what) for pair in zip(value, hints, strict=True))
        if hint is float and (type(value) is int or value in ("inf", "-inf", "nan")):
            return float(value if isinstance(value, str) else expect(value, int, what))
        if hint in (bool, int, float, str):
            return expect(value, hint, what)
        if hint == Dim:
            return self.size(value)
        if hint == DType:
            return look_up(DTYPES, value, "dtype")
        if hint == Array:
            return look_up(self.arrays, value, "tensor")
        if typing.get_origin(hint) is type:
            return look_up(_EXCEPTIONS, value, "exception")
        return self._detail(value, 0)

    def _detail(self, value: Any, depth: int) -> Any:
        require_shallow(depth, "the parts of a message")
        if isinstance(value, list):
            return tuple(self._detail(item, depth + 1) for item in value)
        return required(value, "text", str) if isinstance(value, dict) else self.size(value)


def _check_template(template: str, count: int) -> None:
    """A message may show its own values, at a sane width, and nothing else."""
    try:
        fields = [part[1:3] for part in string.Formatter().parse(template) if part[1] is not None]
    except ValueError as error:
        raise Malformed(f"a message is not a template ({error})") from None
    for position, (name, spec) in enumerate(fields):
        index = name or str(position)
        known = index.isdecimal() and len(index) < 9 and int(index) < count
        if not known or re.search(r"\d{5}|[{}]", spec or ""):
            raise Malformed(f"a message has the bad field {{{name}:{spec}}}")
