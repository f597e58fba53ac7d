"""Entry points with narrower inputs or fewer outputs than their file gives them."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from hybridize._errors import ArgumentError
from hybridize._formats.importing import apply_spec
from hybridize._formats.model import Entry, Port, Routine
from hybridize._ir import Block, Graph, Symbol, TensorType, Value, dtypes, sizes
from hybridize._ops.replay import run_graph
from hybridize._ops.trace import Trace


def specs_by_entry(names: list[str], input_spec: Any) -> dict[str, Any]:
    """One spec, or None, for each entry point."""
    if input_spec is None:
        return dict.fromkeys(names)
    if isinstance(input_spec, Mapping) and set(input_spec) <= set(names):
        return {name: input_spec.get(name) for name in names}
    if len(names) > 1:
        raise ArgumentError(f"input_spec must be a dict with specs for the entry points {names}.")
    return {names[0]: input_spec}


def with_spec(entries: dict[str, Entry], input_spec: Any, source: str) -> dict[str, Entry]:
    specs = specs_by_entry(list(entries), input_spec)
    return {
        name: entry if specs[name] is None else _narrowed(entry, specs[name], source)
        for name, entry in entries.items()
    }


def _narrowed(entry: Entry, input_spec: Any, source: str) -> Entry:
    ports = apply_spec(entry.inputs, input_spec, source)
    for port in ports:
        if port.shape is None:
            raise ArgumentError(f"{source} has no shape for {port.name!r}. Add it to input_spec.")
    types = [TensorType(port.dtype or dtypes.float32, port.shape or ()) for port in ports]
    inference = _retyped(entry.build(types, False) if entry.build else entry.inference, types)
    training = (
        entry.build(types, True) if entry.build and entry.has_training_mode else entry.training
    )
    assert inference is not None
    ports = [Port(p.name, *type) for p, type in zip(ports, inference.input_types, strict=True)]
    return dataclasses.replace(
        entry, inputs=ports, inference=inference, training=_retyped(training, types), build=None
    )


def _retyped(routine: Routine | None, types: list[TensorType]) -> Routine | None:
    """The routine for these types. A size that the graph has fixed stays so."""
    if routine is None:
        return None
    fixed: dict[Symbol, Any] = {}
    for mine, wanted in zip(routine.input_types, types, strict=True):
        pairs = zip(mine.shape, wanted.shape, strict=True)
        fixed |= {
            new: old for old, new in pairs if isinstance(old, int) and isinstance(new, Symbol)
        }
    parameters, trace = routine.graph.parameters, Trace()
    types = [type.substitute(fixed) for type in types] + [p.type for p in parameters[len(types) :]]
    with trace.active():
        arguments = [trace.parameter(t, p.name) for t, p in zip(types, parameters, strict=True)]
        graph = trace.finish(run_graph(routine.graph, arguments))
    return dataclasses.replace(routine, graph=graph)


def with_outputs(entries: dict[str, Entry], names: list[str], source: str) -> dict[str, Entry]:
    """The entry points that have these outputs, returning them alone."""
    able = {k: entry for k, entry in entries.items() if set(names) <= set(entry.output_names)}
    if not able:
        known = " and ".join(str(entry.output_names) for entry in entries.values())
        raise ArgumentError(
            f"{source} does not have the outputs {names}. A .hz file names only {known}: "
            "save a function that returns the values that you need."
        )
    return {key: _selected(entry, names) for key, entry in able.items()}


def _selected(entry: Entry, names: list[str]) -> Entry:
    def select(routine: Routine | None) -> Routine | None:
        if routine is not None:
            results = routine.graph.results
            chosen = [results[entry.output_names.index(name)] for name in names]
            routine.graph.results = chosen + results[len(entry.output_names) :]
        return routine

    inference, training = select(entry.inference), select(entry.training)
    return dataclasses.replace(
        entry, output_names=names, results=None, inference=inference, training=training
    )


def remove_dead_nodes(graph: Graph) -> None:
    """Drop, in place, the nodes that no result and no effect needs."""
    definitions, live = graph.definitions(), set[Value]()

    def sweep(block: Block) -> None:
        def need(values: Any, symbols: Any) -> None:
            live.update(values, (definitions[symbol] for symbol in symbols))

        need(block.results, sizes.symbols_in(d for v in block.results for d in v.shape))
        kept = []
        for node in reversed(block.nodes):
            if node.has_effect or live.intersection(node.results):
                for region in node.regions:
                    sweep(region)
                need(node.operands, node.symbols())
                kept.append(node)
        need((), sizes.symbols_in(d for v in block.parameters for d in v.shape))
        block.nodes = kept[::-1]

    sweep(graph)
