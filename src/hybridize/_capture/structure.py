"""Nested arguments and results as a flat list of tensors, and a description that JSON can hold.

A description is a dict whose "kind" is one of:

    tensor                            one leaf
    number      type                  one 0-d leaf; "bool", "int" or "float"
    constant    value                 None, a bool, a number or a string
    tuple, list items
    dict        keys, items
    namedtuple, dataclass
                name, keys, items
    rows        item                  a list of any length: each leaf of `item`, stacked on axis 0
"""

from __future__ import annotations

import collections
import dataclasses
import functools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from hybridize._errors import ArgumentError, DTypeError
from hybridize._ops import creation
from hybridize._ops.scalar import STORAGE, Scalar
from hybridize._ops.tensor import Tensor
from hybridize._trees import is_dataclass_instance

Structure = dict[str, Any]
NUMBER_TYPES = {"bool": bool, "int": int, "float": float}


def is_named_tuple(value: Any) -> bool:
    return isinstance(value, tuple) and hasattr(value, "_fields")


def flatten(value: Any) -> tuple[list[Tensor], Structure]:
    """The leaves of a value and its description. Python numbers become 0-d leaves."""
    leaves: list[Tensor] = []
    return leaves, _describe(value, leaves)


def _describe(value: Any, leaves: list[Tensor]) -> Structure:
    if isinstance(value, Tensor | np.ndarray | np.generic):
        leaves.append(creation.as_tensor(value))
        return {"kind": "tensor"}
    if isinstance(value, bool | int | float | Scalar):
        kind = value.kind if isinstance(value, Scalar) else type(value)
        kind = next(known for known in STORAGE if issubclass(kind, known))
        leaves.append(creation.number(value, STORAGE[kind]))
        return {"kind": "number", "type": kind.__name__}
    if value is None or isinstance(value, str):
        return {"kind": "constant", "value": value}
    head, items = _open(value)
    return head | {"items": [_describe(item, leaves) for item in items]}


def _open(value: Any) -> tuple[Structure, Iterable[Any]]:
    name = type(value).__name__
    if is_named_tuple(value):
        return {"kind": "namedtuple", "name": name, "keys": list(value._fields)}, value
    if isinstance(value, tuple | list):
        return {"kind": "tuple" if isinstance(value, tuple) else "list"}, value
    if isinstance(value, dict):
        return {"kind": "dict", "keys": list(value)}, value.values()
    if is_dataclass_instance(value):
        keys = [field.name for field in dataclasses.fields(value)]
        return {"kind": "dataclass", "name": name, "keys": keys}, [getattr(value, k) for k in keys]
    raise DTypeError(
        f"A {name} cannot be passed to or from a graph. Use tensors, numbers, strings and None, "
        "in tuples, lists, dicts, named tuples and dataclasses."
    )


def leaves_of(structure: Structure, value: Any, path: str = "the input") -> list[Tensor]:
    """The leaves of a value that must have this structure. Records match by their fields' names."""
    kind = structure["kind"]
    if kind == "tensor":
        return [creation.as_tensor(value)]
    if kind == "number":
        wanted = STORAGE[NUMBER_TYPES[structure["type"]]]
        given = creation.as_tensor(value, np.float64 if isinstance(value, float) else None)
        if given.ndim or not np.can_cast(given.dtype, wanted, "same_kind"):
            raise DTypeError(f"{path} must be one {structure['type']}, not {value!r}.")
        return [creation.as_tensor(given, wanted)]
    if kind == "constant":
        if type(value) is not type(structure["value"]) or value != structure["value"]:
            raise ArgumentError(f"{path} was fixed as {structure['value']!r}, not {value!r}.")
        return []
    parts = zip(structure["items"], _parts(structure, value, path), strict=True)
    return [
        leaf for item, (key, part) in parts for leaf in leaves_of(item, part, f"{path}[{key!r}]")
    ]


def _parts(structure: Structure, value: Any, path: str) -> list[tuple[Any, Any]]:
    keys = structure.get("keys")
    count = len(structure["items"])
    if isinstance(value, tuple | list) and structure["kind"] != "dict" and len(value) == count:
        return list(enumerate(value))
    if keys is not None and isinstance(value, Mapping) and set(value) == set(keys):
        return [(key, value[key]) for key in keys]
    if keys is not None and is_dataclass_instance(value) and all(hasattr(value, k) for k in keys):
        return [(key, getattr(value, key)) for key in keys]
    contents = f"the keys {keys}" if keys is not None else f"{count} items"
    raise ArgumentError(f"{path} must be a {structure['kind']} with {contents}.")


def count_leaves(structure: Structure) -> int:
    if structure["kind"] == "rows":
        return count_leaves(structure["item"])
    if structure["kind"] in ("tensor", "number"):
        return 1
    return sum(map(count_leaves, structure.get("items", ())))


def unflatten(structure: Structure, leaves: Iterable[Tensor]) -> Any:
    """The value with these leaves. Named tuples and dataclasses get classes of the same name."""
    return _build(structure, iter(leaves))


def _build(structure: Structure, leaves: Iterator[Tensor]) -> Any:
    kind = structure["kind"]
    if kind == "tensor":
        return next(leaves)
    if kind == "number":
        return next(leaves).item()
    if kind == "constant":
        return structure["value"]
    if kind == "rows":
        columns = [next(leaves) for _ in range(count_leaves(structure))]
        return [unflatten(structure["item"], row) for row in zip(*columns, strict=True)]
    items = [_build(item, leaves) for item in structure["items"]]
    if kind in ("tuple", "list"):
        return tuple(items) if kind == "tuple" else items
    if kind == "dict":
        return dict(zip(structure["keys"], items, strict=True))
    return _record_class(kind, structure["name"], tuple(structure["keys"]))(*items)


@functools.cache
def _record_class(kind: str, name: str, keys: tuple[str, ...]) -> Any:
    # Both factories reject names that are not identifiers, so a file cannot smuggle code in.
    if kind == "namedtuple":
        return collections.namedtuple(name, keys, rename=True)
    return dataclasses.make_dataclass(name, keys)
