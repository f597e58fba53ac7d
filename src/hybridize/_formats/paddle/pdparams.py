"""`.pdparams`, a pickle. Its instructions are read as data, so nothing in it is ever called."""

from __future__ import annotations

import io
import math
import pickletools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hybridize._formats.operators.storage import from_bfloat16
from hybridize._formats.operators.table import parsing
from hybridize._formats.paddle.program import MAX_NESTING
from hybridize._formats.untrusted_files import format_error, read_bytes, valid_booleans
from hybridize._ops.op import Array

PROGRAM_NAMES = "StructuredToParameterName@@"
_PIECES = "UnpackBigParamInfor@@"
_ALLOWED = re.compile(
    r"numpy (ndarray|dtype)|numpy\._?core\.multiarray (_reconstruct|scalar)|_codecs encode"
    r"|collections OrderedDict|(builtins|__builtin__) (tuple|bytes)"
)
_LITERAL = re.compile(r"(SHORT_)?BIN(INT[12]?|UNICODE8?|BYTES8?|STRING|FLOAT)|LONG[14]|BYTEARRAY8")
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}


class _Global(NamedTuple):
    name: str


@dataclass(eq=False)
class _Object:
    """A call that would have made an array, a dtype or a NumPy scalar."""

    maker: str
    arguments: Any
    state: Any = None


class _Machine:
    """The part of pickle's stack machine that protocols 2 to 4 use for plain data."""

    def __init__(self, path: Any) -> None:
        self.path = path
        self.stack: list[Any] = []
        self.marks: list[int] = []
        self.memo: dict[int, Any] = {}

    def pop(self, count: int | None = None) -> list[Any]:
        """The top `count` items, or those since the last mark."""
        start = self.marks.pop() if count is None else len(self.stack) - count
        if start < 0:
            raise ValueError("an instruction lacks its operands")
        items, self.stack[start:] = self.stack[start:], []
        return items

    def lookup(self, name: str) -> _Global:
        if not _ALLOWED.fullmatch(name):
            cause = f"it refers to {name.replace(' ', '.')}, and code from a file is never run."
            raise format_error(self.path, f"{cause} Save a state dict of arrays instead.")
        return _Global(name.split()[1])

    def step(self, code: str, argument: Any) -> None:
        stack = self.stack
        if _LITERAL.fullmatch(code) or code in _CONSTANTS:
            stack.append(_CONSTANTS.get(code, argument))
        elif code in ("EMPTY_DICT", "EMPTY_LIST"):
            stack.append({} if code == "EMPTY_DICT" else [])
        elif code == "MARK":
            self.marks.append(len(stack))
        elif code in ("MEMOIZE", "BINPUT", "LONG_BINPUT"):
            self.memo[len(self.memo) if argument is None else argument] = stack[-1]
        elif code in ("BINGET", "LONG_BINGET"):
            stack.append(self.memo[argument])
        elif code.startswith("TUPLE"):
            stack.append(tuple(self.pop(int(code[5:]) if code[5:] else None)))
        elif code in ("APPEND", "APPENDS"):
            items = self.pop(1 if code == "APPEND" else None)
            stack[-1].extend(items)
        elif code in ("SETITEM", "SETITEMS"):
            items = self.pop(2 if code == "SETITEM" else None)
            if not all(isinstance(key, str | int) for key in items[::2]):
                raise ValueError("a key is neither text nor a number")
            stack[-1].update(zip(items[::2], items[1::2], strict=True))
        elif code in ("GLOBAL", "STACK_GLOBAL"):
            stack.append(self.lookup(argument or " ".join(self.pop(2))))
        elif code == "REDUCE":
            stack.append(_call(*self.pop(2)))
        elif code == "BUILD":
            (state,) = self.pop(1)
            stack[-1].state = state
        elif code not in ("PROTO", "FRAME", "STOP"):
            raise ValueError(f"it has the pickle instruction {code}")


def _call(function: _Global, arguments: Any) -> Any:
    if function.name == "OrderedDict":
        return {}
    if function.name in ("encode", "bytes"):
        return arguments[0].encode("latin1") if arguments else b""
    return arguments[0] if function.name == "tuple" else _Object(function.name, arguments)


def _array(stored: _Object) -> Array:
    shape: Any
    if stored.maker == "scalar":
        (kind, data) = stored.arguments
        shape = ()
        fortran = False
    else:
        _, shape, kind, fortran, data = stored.state
    code = kind.arguments[0]
    order = kind.state[1]
    if not re.fullmatch(r"[<>|=][biuf][1248]", order + code):
        raise ValueError(f"an array has the dtype {code!r}")
    dtype = np.dtype(order + code)
    data = data.encode("latin1") if isinstance(data, str) else data
    if not all(type(n) is int for n in shape) or math.prod(shape) * dtype.itemsize != len(data):
        raise ValueError("an array's shape does not match its data")
    array = np.frombuffer(data, dtype).reshape(shape, order="F" if fortran else "C")
    array = array.astype(dtype.newbyteorder("="), order="C")
    return from_bfloat16(array) if array.dtype == np.uint16 else valid_booleans(array)


def _arrays(item: Any, path: tuple[str, ...], seen: set[int]) -> Iterator[tuple[str, Array]]:
    if isinstance(item, tuple) and len(item) == 2 and isinstance(item[0], str):
        item = item[1]  # a tensor, with its name in programs
    if isinstance(item, _Object):
        yield ".".join(path), _array(item)
    elif isinstance(item, dict | list) and item:
        if id(item) in seen or len(path) > MAX_NESTING:
            raise ValueError("its containers repeat, or are nested too deeply")
        seen.add(id(item))
        for key, value in item.items() if isinstance(item, dict) else enumerate(item):
            if key != _PIECES:
                yield from _arrays(value, (*path, str(key)), seen)


def _unpickled(path: Any) -> Any:
    machine = _Machine(path)
    source = path if isinstance(path, io.BytesIO) else read_bytes(path)
    for opcode, argument, _ in pickletools.genops(source):
        machine.step(opcode.name, argument)
    (root,) = machine.stack
    return root


def _state_dict(root: Any) -> dict[str, Array]:
    """The arrays, with those that were too large for one pickle put together again."""
    if not isinstance(root, dict):
        raise ValueError("it holds no dict of arrays")
    arrays = dict(_arrays(root, (), set()))
    for key, whole in root.get(_PIECES, {}).items():
        pieces = [arrays.pop(name) for name in whole["slices"]]
        arrays[key] = np.concatenate(pieces).reshape(whole["OriginShape"])
    return arrays


def read_with_names(path: Any) -> tuple[dict[str, Array], dict[str, str]]:
    """The arrays, and what programs call each of them."""
    with parsing(path, "a .pdparams file"):
        root = _unpickled(path)
        arrays = _state_dict(root)
        names = root.get(PROGRAM_NAMES, {})
        return arrays, {key: name for key, name in names.items() if isinstance(name, str)}


def read_pdparams(path: Any) -> dict[str, Array]:
    """The arrays by name. The keys of nested dicts are joined with dots."""
    return read_with_names(path)[0]


def _plain(item: Any, depth: int, seen: set[int]) -> Any:
    if isinstance(item, tuple) and len(item) == 2 and isinstance(item[0], str):
        item = item[1] if isinstance(item[1], _Object) else item
    if isinstance(item, _Object):
        return _array(item)
    if not isinstance(item, dict | list | tuple) or not item:
        return item
    if id(item) in seen or depth > MAX_NESTING:
        raise ValueError("its containers repeat, or are nested too deeply")
    seen.add(id(item))
    if isinstance(item, dict):
        return {key: _plain(value, depth + 1, seen) for key, value in item.items()}
    return type(item)(_plain(value, depth + 1, seen) for value in item)


def read_object(path: Any) -> Any:
    """What `paddle.save` was given, with arrays for its tensors."""
    with parsing(path, "a file of paddle.save"):
        root = _unpickled(path)
        if isinstance(root, dict):
            root.pop(PROGRAM_NAMES, None)
            if _PIECES in root:
                return _state_dict(root)
        return _plain(root, 0, set())
