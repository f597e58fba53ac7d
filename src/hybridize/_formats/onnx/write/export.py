"""A model as an ONNX `ModelProto`."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import helper

from hybridize._errors import ArgumentError, UnsupportedError
from hybridize._formats.extras import as_metadata
from hybridize._formats.hz.guards import with_guards
from hybridize._formats.model import RANDOM_STATE, Model, Routine
from hybridize._formats.onnx.write.builder import OnnxBuilder, Wire, element_type
from hybridize._formats.onnx.write.lowering import lower
from hybridize._formats.onnx.write.regions import BlockWriter
from hybridize._formats.random_state import random_state
from hybridize._ir import Dim, Graph, Shape, Symbol, dtypes, sizes
from hybridize._ops import checks
from hybridize._ops.replay import rebuild
from hybridize._ops.tensor import array_of
from hybridize._rewrites.dead_code import remove_dead_code
from hybridize._version import __version__

OPSET = 20
IR_VERSION = 9
_PROTOBUF_LIMIT = 2**31 - 2**24


def export_onnx(model: Model) -> Any:
    if len(model.entries) != 1:
        raise ArgumentError(
            f"An ONNX file has one entry point, but this model has {list(model.entries)}. "
            "Save each to a file of its own."
        )
    ((name, entry),) = model.entries.items()
    assert entry.inference is not None
    routine = entry.inference
    inputs = [port.name for port in entry.inputs]
    _require_exportable(model, routine)
    outputs = _distinct(entry.output_names, inputs)
    graph = lower(rebuild(with_guards(routine.graph) if routine.is_stored else routine.graph))
    del graph.results[len(outputs) :]
    remove_dead_code(graph)
    if any(isinstance(node.op, checks.Print) for node in graph.walk()):
        warnings.warn("ONNX cannot print, so the exported model is silent.", stacklevel=3)
    proto = helper.make_model(
        _write_graph(name, graph, inputs, outputs, routine.state, model),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="hybridize",
        producer_version=__version__,
    )
    helper.set_model_props(proto, as_metadata(model))
    return proto


def _require_exportable(model: Model, routine: Routine) -> None:
    if routine.yields:
        raise UnsupportedError(
            "This model is a generator, but an ONNX model cannot yield. Return a list of the "
            "items, or save as .hz."
        )
    written = [name for name in routine.writes if name != RANDOM_STATE]
    if written:
        raise UnsupportedError(
            f"This model changes {', '.join(written)} as it runs, but an ONNX model has no state. "
            "Take that state as an argument and return its new value, or save as .hz."
        )
    if not routine.output_types:
        raise UnsupportedError("An ONNX model needs an output. Return a tensor or a number.")
    size = sum(
        array_of(model.tensors[name]).nbytes for name in routine.state if name in model.tensors
    )
    if size > _PROTOBUF_LIMIT:
        raise UnsupportedError(f"{size} bytes of weights do not fit one ONNX file. Save as .hz.")


def _distinct(names: Sequence[str], taken: Sequence[str]) -> list[str]:
    """The names, changed where ONNX's one name space would hold them twice."""
    used = {"", *taken}
    found = []
    for name in names:
        while name in used:
            name += "_"
        used.add(name)
        found.append(name)
    return found


def _write_graph(
    title: str,
    graph: Graph,
    inputs: list[str],
    outputs: list[str],
    state: Sequence[str],
    model: Model,
) -> Any:
    stored = _distinct(state, inputs + outputs)
    b = OnnxBuilder(reserved=[*inputs, *outputs, *stored])
    fed = graph.parameters[: len(inputs)]
    wires = [Wire(name, value.dtype) for name, value in zip(inputs, fed, strict=True)]
    writer = BlockWriter(b, {})
    writer.bind(fed, wires)
    for value in fed:
        writer.check_input(value)
    users = graph.users()
    for value, name, alias in zip(graph.parameters[len(inputs) :], state, stored, strict=True):
        if users[value] or value.defines:
            wire = (
                _fresh_seed(b)
                if name == RANDOM_STATE
                else b.constant(array_of(model.tensors[name]), alias)
            )
            writer.bind([value], [wire])
    results = [writer.after_checks(wire) for wire in writer.write(graph)]
    finals = [Wire(name, wire.dtype) for name, wire in zip(outputs, results, strict=True)]
    b.label = "output"
    for result, final in zip(results, finals, strict=True):
        b.node("Identity", [result], [final])
    names = _size_names(graph, inputs, outputs)
    known = Routine(graph, ()).demanded_sizes()
    takes, gives = [
        [
            _declare(wire, value.type.substitute(known).shape, names)
            for wire, value in zip(*side, strict=True)
        ]
        for side in ((wires, fed), (finals, graph.results))
    ]
    return helper.make_graph(b.nodes, title, takes, gives, b.initializers)


def _fresh_seed(b: OnnxBuilder) -> Wire:
    """ONNX keeps no state between runs, so each run seeds our generator from the runtime's."""
    state = random_state().type
    drawn = b.fresh(dtypes.float64)
    b.node("RandomUniform", [], [drawn], shape=state.shape, dtype=element_type(drawn.dtype))
    return b.cast(
        b.cast(b.op("Mul", drawn, float(np.iinfo(np.uint32).max)), dtypes.int64), state.dtype
    )


def _size_names(graph: Graph, inputs: list[str], outputs: list[str]) -> dict[Symbol, str]:
    wanted: dict[Symbol, str] = {}
    for name, value in zip(
        inputs + outputs, graph.parameters[: len(inputs)] + graph.results, strict=True
    ):
        for axis, dim in enumerate(value.shape):
            for symbol in sizes.symbols_in([dim]):
                wanted.setdefault(symbol, symbol.name or f"{name}_{axis}")
    return dict(zip(wanted, _distinct(list(wanted.values()), ()), strict=True))


def _declare(wire: Wire, shape: Shape, names: dict[Symbol, str]) -> Any:
    def declared(dim: Dim) -> int | str:
        return dim if isinstance(dim, int) else sizes.format_dim(dim, names.__getitem__)

    return helper.make_tensor_value_info(
        wire.name, element_type(wire.dtype), [*map(declared, shape)]
    )
