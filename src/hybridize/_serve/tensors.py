"""Checking what a client sent against a model's inputs, and arrays to and from JSON."""

from __future__ import annotations

import itertools
import json
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from hybridize._formats.model import Port
from hybridize._ir import DType, Symbol, dtypes
from hybridize._ops.op import Array
from hybridize._serve.limits import Refusal, shown

MOST_AXES = 32
_CHUNK = 1 << 15
_JSON_TYPES: dict[str, set[type]] = {"b": {bool}, "i": {int}, "u": {int}, "f": {int, float}}


def parse_json(data: bytes) -> Any:
    try:
        return json.loads(data)
    except json.JSONDecodeError as error:
        raise Refusal(400, f"The body is not valid JSON: {error}.") from None
    except (ValueError, RecursionError):
        raise Refusal(400, "The body is not valid JSON.") from None


def listed_shape(port: Port) -> list[int]:
    """A shape with -1 for a free size. An unknown rank has no other spelling than `[-1]`."""
    return [-1] if port.shape is None else [d if isinstance(d, int) else -1 for d in port.shape]


def match_names(ports: Sequence[Port], given: Collection[str]) -> list[str]:
    """The client's name for each port. One that has no declared type has no declared name."""
    names = [port.name for port in ports]
    if len(ports) == len(given) == 1 and ports[0].dtype is None:
        return list(given)
    for name in given:
        if name not in names:
            raise Refusal(400, f"There is no input {shown(name)}. The model takes {names}.")
    for name in names:
        if name not in given:
            raise Refusal(400, f"Input {name!r} is missing. The model takes {names}.")
    return names


def check_shape(port: Port, shape: Sequence[int], seen: dict[Symbol, tuple[str, int]]) -> None:
    """`seen` holds the free sizes that earlier inputs have set, and gets this one's."""
    if port.shape is None:
        return
    pairs = list(zip(port.shape, shape, strict=False))
    if len(port.shape) != len(shape) or any(isinstance(a, int) and a != b for a, b in pairs):
        raise Refusal(
            400, f"Input {port.name!r} must have shape {listed_shape(port)}, not {list(shape)}."
        )
    for axis, (dim, size) in enumerate(pairs):
        if isinstance(dim, Symbol):
            other, needed = seen.setdefault(dim, (port.name, size))
            if size != needed:
                raise Refusal(
                    400,
                    f"Axis {axis} of input {port.name!r} must have size {needed}, as in "
                    f"{other!r}, not {size}.",
                )


def from_json(name: str, data: Any, dtype: DType | None) -> Array:
    """Nested lists as an array. Nothing is rounded to an integer, wrapped or read from a string."""
    shape: list[int] = []
    items = [data]
    while (types := set(map(type, items))) == {list}:
        lengths = set(map(len, items))
        if len(lengths) > 1 or len(shape) == MOST_AXES:
            raise Refusal(400, f"The lists of input {name!r} are of unequal lengths, or too deep.")
        shape.append(lengths.pop())
        items = items[0] if len(items) == 1 else list(itertools.chain.from_iterable(items))
    if dtype is None:
        dtype = dtypes.DEFAULTS[next(iter(types)) if types in ({bool}, {int}) else float]
    if not types <= _JSON_TYPES[dtype.kind]:
        wrong = next(item for item in items if type(item) not in _JSON_TYPES[dtype.kind])
        raise Refusal(400, f"Input {name!r} must hold {dtype} values, not {shown(wrong)}.")
    try:
        with np.errstate(over="raise"):
            return np.array(items, dtype).reshape(shape)
    except (OverflowError, FloatingPointError):
        raise Refusal(400, f"Input {name!r} has a value that {dtype} cannot hold.") from None


def flat_json(array: Array) -> str:
    """The elements as a JSON list, made in pieces so that other threads get their turns."""
    flat = array.reshape(-1)
    pieces = (flat[at : at + _CHUNK].tolist() for at in range(0, flat.size, _CHUNK))
    return f"[{','.join(json.dumps(piece, separators=(',', ':'))[1:-1] for piece in pieces)}]"


def nested_json(array: Array) -> str:
    if array.ndim == 1:
        return flat_json(array)
    if array.size <= _CHUNK:
        return json.dumps(array.tolist(), separators=(",", ":"))
    step = _CHUNK // array[0].size
    if not step:
        return f"[{','.join(map(nested_json, array))}]"
    pieces = (nested_json(array[at : at + step])[1:-1] for at in range(0, len(array), step))
    return f"[{','.join(pieces)}]"
