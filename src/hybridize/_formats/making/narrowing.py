"""Entry points with narrower inputs or fewer outputs than their file gives them."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from hybridize._errors import ArgumentError, HybridizeError
from hybridize._formats.making.from_function import apply_spec
from hybridize._formats.making.stored_ops import portable_graph
from hybridize._formats.model import Entry, Port, Routine
from hybridize._ir import Symbol, TensorType, dtypes
from hybridize._ops.replay import rebuild, run_graph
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
    entry = completed(entry, types, with_training=True)
    inference, training = (_retyped(r, types) for r in (entry.inference, entry.training))
    return _with_routines(entry, inference, training)


def completed(entry: Entry, types: list[TensorType], with_training: bool) -> Entry:
    """An importer's entry with the routines for these types, in the form that files hold."""
    build = entry.build
    if build is None:
        return entry

    def built(training: bool) -> Routine:
        routine = (not training and entry.inference) or build(types, training)
        return dataclasses.replace(routine, graph=portable_graph(routine.graph))

    inference, training, failure = built(False), None, None
    if with_training and entry.has_training_mode:
        try:
            training = built(True)
        except HybridizeError as error:
            failure = error.message
    entry = dataclasses.replace(entry, build=None, training_error=failure)
    return _with_routines(entry, inference, training)


def _with_routines(entry: Entry, inference: Routine | None, training: Routine | None) -> Entry:
    assert inference is not None
    pairs = zip(entry.inputs, inference.input_types, strict=True)
    return dataclasses.replace(
        entry,
        inputs=[Port(port.name, *type) for port, type in pairs],
        inference=inference,
        training=training,
        has_training_mode=bool(training or entry.training_error),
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
    if any(routine.yields for routine in entry.routines):
        raise ArgumentError("The outputs of a generator cannot be chosen. It yields whole items.")

    def select(routine: Routine | None) -> Routine | None:
        if routine is None:
            return None
        graph = rebuild(routine.graph)
        chosen = [graph.results[entry.output_names.index(name)] for name in names]
        graph.results = chosen + graph.results[len(entry.output_names) :]
        return dataclasses.replace(routine, graph=graph)

    inference, training = select(entry.inference), select(entry.training)
    return dataclasses.replace(
        entry, output_names=names, results=None, inference=inference, training=training
    )
