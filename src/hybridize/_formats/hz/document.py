"""A whole model as the JSON of `graph.json` and the arrays of `weights.safetensors`."""

from __future__ import annotations

import keyword
from collections.abc import Iterator, Mapping
from typing import Any

from hybridize._capture.structure import NUMBER_TYPES, Structure
from hybridize._errors import ArgumentError
from hybridize._formats import extras
from hybridize._formats.hz import schema
from hybridize._formats.hz.attributes import first_version
from hybridize._formats.hz.graphs import read_graph, write_graph
from hybridize._formats.hz.schema import Malformed, expect, list_of, look_up, optional, required
from hybridize._formats.model import RANDOM_STATE, Entry, Model, Port, Routine
from hybridize._formats.random_state import random_state
from hybridize._ir import TensorType, sizes
from hybridize._ops import Tensor
from hybridize._ops.creation import Constant
from hybridize._ops.op import Array
from hybridize._ops.scalar import STORAGE
from hybridize._ops.tensor import array_of, wrap
from hybridize._ops.yielding import item_types
from hybridize._version import __version__

FORMAT = "hybridize"
_PLAIN = (str, int, float, bool, type(None))


class ConstantStore:
    """Names the arrays of `Constant` ops, each once."""

    def __init__(self) -> None:
        self.names: dict[Constant, str] = {}

    def __call__(self, array: Array) -> str:
        return self.names.setdefault(Constant(array), f"@literal{len(self.names)}")


def write_routine(routine: Routine, store: ConstantStore) -> dict[str, Any]:
    names = {"state": list(routine.state), "writes": list(routine.writes)}
    return names | write_graph(routine.graph, store)


def write_document(model: Model) -> tuple[dict[str, Any], dict[str, Array]]:
    store = ConstantStore()
    # Stored names are ours: safetensors reserves one name, and a key could look like a literal's.
    clashes = [n for n in model.tensors if n == "__metadata__" or n.startswith("@literal")]
    if clashes:
        raise Malformed(f"the name {clashes[0]!r} of a tensor is reserved")
    document = {
        "format": FORMAT,
        "version": _version_for(model),
        "producer": f"hybridize {__version__}",
        "state_dict": model.keys,
        "trainable": sorted(model.trainable),
        "frozen": sorted(model.frozen),
        "preprocess": model.preprocess,
        "labels": model.labels,
        "entries": {name: _write_entry(entry, store) for name, entry in model.entries.items()},
    }
    arrays = {name: array_of(tensor) for name, tensor in model.tensors.items()}
    return document, arrays | {name: op.value for op, name in store.names.items()}


def _version_for(model: Model) -> int:
    """The oldest version that can hold a model, so that older releases open what they can run."""
    routines = (routine for entry in model.entries.values() for routine in entry.routines)
    ops = (node.op for routine in routines for node in routine.graph.walk())
    return max(map(first_version, ops), default=1)


def _write_entry(entry: Entry, store: ConstantStore) -> dict[str, Any]:
    assert entry.inference is not None
    return {
        "inputs": [port.name for port in entry.inputs],
        "outputs": entry.output_names,
        "arguments": entry.arguments,
        "results": entry.results,
        "inference": write_routine(entry.inference, store),
        "training": entry.training and write_routine(entry.training, store),
        "training_error": entry.training_error,
    }


def tensors_among(arrays: Mapping[str, Array]) -> dict[str, Tensor]:
    return {name: wrap(a) for name, a in arrays.items() if not name.startswith("@literal")}


def read_document(document: Any, arrays: Mapping[str, Array], source: str) -> Model:
    tensors = tensors_among(arrays)
    keys = required(document, "state_dict", dict)
    trainable, frozen = (set(list_of(document, key, str)) for key in ("trainable", "frozen"))
    for name in keys.values():
        look_up(tensors, name, "tensor")
    for name in trainable:
        if look_up(tensors, name, "tensor").dtype.kind != "f" and name not in frozen:
            raise Malformed(f"the trainable tensor {name!r} is not of floats")
    records = required(document, "entries", dict)
    if not records:
        raise Malformed("it has no entry point")
    entries = {name: _read_entry(record, tensors, arrays) for name, record in records.items()}
    model = Model(entries, tensors, keys, trainable, source, frozen)
    if document.get("labels") is not None:
        model.labels = list_of(document, "labels", str)
    try:
        settings = optional(document, "preprocess", dict)
        model.preprocess = None if settings is None else extras.checked_preprocess(settings)
    except ArgumentError as error:
        raise Malformed(error.message.rstrip(".")) from None
    return model


def _read_entry(record: Any, tensors: dict[str, Tensor], arrays: Mapping[str, Array]) -> Entry:
    names, outputs = list_of(record, "inputs", str), list_of(record, "outputs", str)
    inference = _read_routine(required(record, "inference", dict), tensors, arrays)
    if len(set(names)) != len(names) or len(names) != len(inference.input_types):
        raise Malformed("the names of its inputs do not fit its graph")
    if len(outputs) != len(inference.output_types):
        raise Malformed("the names of its outputs do not fit its graph")
    ports = [Port(name, *type) for name, type in zip(names, inference.input_types, strict=True)]
    entry = Entry(ports, outputs, inference, training_error=optional(record, "training_error", str))
    if (training := optional(record, "training", dict)) is not None:
        entry.training = _read_routine(training, tensors, arrays)
        if not same_interface(entry.training, inference):
            raise Malformed("its graphs for training and for inference differ in their types")
    entry.has_training_mode = bool(entry.training or entry.training_error)
    entry.arguments = optional(record, "arguments", dict)
    entry.results = optional(record, "results", dict)
    if entry.arguments is not None:
        together = {"kind": "tuple", "items": list(entry.arguments.values())}
        _check_structure(together, inference.input_types, has_rows=False)
    if entry.results is not None:
        _check_structure(entry.results, inference.output_types, has_rows=True)
    return entry


def same_interface(a: Routine, b: Routine) -> bool:
    def outline(types: list[TensorType]) -> list[Any]:
        return [(type.dtype, type.rank) for type in types]

    pairs = ((a.input_types, b.input_types), (a.output_types, b.output_types))
    is_same_kind = bool(a.yields) == bool(b.yields)
    return is_same_kind and all(outline(first) == outline(second) for first, second in pairs)


def _read_routine(record: Any, tensors: dict[str, Tensor], arrays: Mapping[str, Array]) -> Routine:
    state, writes = (tuple(list_of(record, key, str)) for key in ("state", "writes"))
    graph = read_graph(record, arrays)
    if len(state) > len(graph.parameters) or len(writes) > len(graph.results):
        raise Malformed("its graph names more tensors than it has")
    known = tensors | {RANDOM_STATE: random_state()}
    for names, values in ((state, graph.parameters), (writes, graph.results)):
        for name, value in zip(names[::-1], values[::-1], strict=False):
            stored = look_up(known, name, "tensor").type
            alike = (stored.dtype, stored.rank) == (value.dtype, value.type.rank)
            if not alike or False in map(sizes.known_equal, stored.shape, value.shape):
                raise Malformed(
                    f"the tensor {name!r} is {stored}, but the graph needs {value.type}"
                )
    routine = Routine(graph, state, writes, is_stored=True)
    items = {tuple((t.dtype, t.rank) for t in item_types(node)) for node in routine.yields}
    if len(items) > 1 or (items and len(graph.results) != len(writes)):
        raise Malformed("its generator yields items of different types, or has results too")
    return routine


def _check_structure(structure: Structure, types: list[TensorType], has_rows: bool) -> None:
    leaves = list(_leaves(structure, 0, 0 if has_rows else None))
    if len(leaves) != len(types):
        raise Malformed("the structure of its inputs or outputs does not fit its graph")
    for (leaf, rows), type in zip(leaves, types, strict=True):
        if leaf["kind"] == "number":
            kind = look_up(NUMBER_TYPES, leaf.get("type"), "type of number")
            fits = type.rank == rows and type.dtype.kind in STORAGE[kind].kind.replace("i", "iu")
        else:
            fits = type.rank >= rows
        if not fits:
            raise Malformed(f"a {leaf['kind']} among its inputs or outputs cannot be {type}")


def _leaves(structure: Any, depth: int, rows: int | None) -> Iterator[tuple[Structure, int]]:
    """Each leaf, with the number of lists of any length around it."""
    schema.require_shallow(depth, "its inputs or outputs")
    kind = required(structure, "kind", str)
    allowed = _FIELDS.get(kind) if kind != "rows" or rows is not None else None
    if allowed is None or set(structure) != {"kind", *allowed}:
        raise Malformed(f"a description of kind {kind!r} is not allowed, or has the wrong fields")
    if kind in ("tensor", "number"):
        yield structure, rows or 0
    elif kind == "rows":
        yield from _leaves(structure["item"], depth + 1, (rows or 0) + 1)
    elif kind == "constant":
        if type(structure["value"]) not in _PLAIN:
            raise Malformed("a constant is not None, a number or a string")
    else:
        _check_keys(structure, len(required(structure, "items", list)))
        for item in structure["items"]:
            yield from _leaves(item, depth + 1, rows)


_FIELDS = {
    "tensor": (),
    "number": ("type",),
    "constant": ("value",),
    "rows": ("item",),
    "tuple": ("items",),
    "list": ("items",),
    "dict": ("keys", "items"),
    "namedtuple": ("name", "keys", "items"),
    "dataclass": ("name", "keys", "items"),
}


def _check_keys(structure: Structure, count: int) -> None:
    if "keys" not in structure:
        return
    keys = required(structure, "keys", list)
    if any(type(key) not in _PLAIN for key in keys) or not len(set(keys)) == len(keys) == count:
        raise Malformed("the keys of a dict or record must be distinct strings or numbers")
    if "name" in structure:
        for name in (structure["name"], *keys):
            plain = expect(name, str, "a name").isidentifier() and not keyword.iskeyword(name)
            if not plain or name.startswith("__"):
                raise Malformed(f"{name!r} cannot name a record or one of its fields")
