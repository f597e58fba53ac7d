"""A model without the nodes of its graphs, as the cache keeps it for a file that was read before."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hybridize._formats import extras
from hybridize._formats.hz.size_table import SizeReader, SizeWriter
from hybridize._formats.model import Entry, Model, Outline, Port, Routine, RoutineGraph
from hybridize._ir import Graph, TensorType, Value
from hybridize._ops.mode import eagerly
from hybridize._ops.tensor import Tensor
from hybridize._runtime.known_graphs import FEWEST_NODES, KnownGraph

_MODES = ("inference", "training")
_PLAIN = ("output_names", "has_training_mode", "training_error", "arguments", "results")


def outline_of(key: str, model: Model) -> dict[str, Any] | None:
    """None if that would not pay. `key` determines the graphs, which go by it from now on."""
    entries = model.entries.values()
    nodes = sum(1 for entry in entries for r in entry.routines for _ in r.graph.walk())
    if nodes < FEWEST_NODES or any(entry.inference is None for entry in entries):
        return None
    return {
        "entries": {name: _write_entry((key, name), e) for name, e in model.entries.items()},
        "keys": model.keys,
        "trainable": sorted(model.trainable),
        "frozen": sorted(model.frozen),
        "extras": extras.as_metadata(model),
    }


def _write_entry(key: object, entry: Entry) -> dict[str, Any]:
    record = {name: getattr(entry, name) for name in _PLAIN}
    for mode in _MODES:
        if routine := getattr(entry, mode):
            routine.graph = KnownGraph.of((key, mode), routine.graph)
            record[mode] = _write_routine(routine)
    return record | {"inputs": [port.name for port in entry.inputs], "builds": bool(entry.build)}


def _write_routine(routine: Routine) -> dict[str, Any]:
    parameters = routine.graph.parameters
    size = SizeWriter(symbol for value in parameters for symbol in value.defines)

    def type_of(type: TensorType) -> list[Any]:
        return [type.dtype.str, *map(size, type.shape)]

    return {
        "fields": [routine.state, routine.writes, routine.is_stored],
        "parameters": [
            [type_of(v.type), v.name, {size(s): axis for s, axis in v.defines.items()}]
            for v in parameters
        ],
        "outputs": [*map(type_of, routine.output_types)],
        "demanded": {size(s): size(dim) for s, dim in routine.demanded_sizes().items()},
        "is_generator": routine.is_generator,
        "sizes": size.rows,
    }


def model_from(
    key: str, outline: Any, tensors: dict[str, Tensor], source: str, read: Callable[[], Model]
) -> Model:
    """`read` gives the whole model, and is called once if a graph is needed after all."""
    trainable, frozen = set(outline["trainable"]), set(outline["frozen"])
    model = Model({}, tensors, outline["keys"], trainable, source, frozen)
    extras.restore(model, outline["extras"])

    @functools.cache
    def whole() -> Model:
        with eagerly():
            return read()

    def graph(name: str, mode: str) -> Graph:
        routine: Routine = getattr(whole().entries[name], mode)
        return routine.graph

    def build(name: str, types: Sequence[TensorType], training: bool) -> Routine:
        builder = whole().entries[name].build
        assert builder is not None
        routine = builder(types, training)
        tensors.update(whole().tensors | tensors)  # it may have brought constants of its own
        return routine

    for name, record in outline["entries"].items():
        routines = {
            mode: _read_routine(
                ((key, name), mode), record[mode], functools.partial(graph, name, mode)
            )
            for mode in _MODES
            if mode in record
        }
        pairs = zip(record["inputs"], routines["inference"].input_types, strict=True)
        fields: dict[str, Any] = {field: record[field] for field in _PLAIN} | routines
        fields["build"] = functools.partial(build, name) if record["builds"] else None
        model.entries[name] = Entry([Port(port, *type) for port, type in pairs], **fields)
    return model


def _read_routine(key: object, record: Any, make: Callable[[], Graph]) -> Routine:
    size: Any = SizeReader(record["sizes"])

    def type_of(parts: list[Any]) -> TensorType:
        return TensorType(np.dtype(parts[0]), tuple(map(size, parts[1:])))

    unset = Graph()
    parameters = [
        Value(type_of(type), unset, None, name, {size(s): axis for s, axis in defines.items()})
        for type, name, defines in record["parameters"]
    ]
    graph = RoutineGraph(key, parameters, make)
    demanded = {size(symbol): size(dim) for symbol, dim in record["demanded"].items()}
    graph.outline = Outline([*map(type_of, record["outputs"])], demanded, record["is_generator"])
    state, writes, is_stored = record["fields"]
    return Routine(graph, tuple(state), tuple(writes), is_stored)
