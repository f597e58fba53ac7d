"""A static program as a `Model`."""

from __future__ import annotations

from typing import Any

import numpy as np

from hybridize._errors import ArgumentError
from hybridize._formats.making.from_capture import differs
from hybridize._formats.making.stored_ops import portable_graph
from hybridize._formats.model import MAIN, RANDOM_STATE, Entry, Model, Port, Routine
from hybridize._formats.random_state import random_state
from hybridize._ops import Tensor
from hybridize._ops.tensor import array_of, value_of, wrap
from hybridize.static import Program


def program_model(program: Program, input_spec: Any, with_training: bool) -> Model:
    """What computes the program's `outputs`. Its optimiser is left out."""
    if input_spec is not None:
        raise ArgumentError("A program's inputs are its data variables. Leave out input_spec.")
    outputs = program.outputs
    if not outputs:
        raise ArgumentError("This program has no outputs. Choose some with with_outputs(...).")
    trace, fetches = program._trace, [value_of(output) for output in outputs]
    chosen = program._inputs
    fed = [value for value in chosen or () if value.producer is not None]
    model = Model({}, {}, {}, set())

    def name_of(tensor: Tensor) -> str:
        if tensor is random_state():
            return RANDOM_STATE
        is_weight = tensor in trace.weight_names or tensor.requires_grad
        name = trace.weight_name(tensor) if is_weight else f"@tensor{id_of[tensor]}"
        model.tensors[name] = wrap(np.asarray(array_of(tensor)))
        model.keys |= {name: name} if is_weight else {}
        model.trainable |= {name} if tensor.requires_grad else set()
        return name

    def routine(for_test: bool) -> tuple[Routine, list[Any]]:
        part = program._cut(fetches, fed, for_test, trains=False, inputs=chosen)
        state, writes = (tuple(map(name_of, tensors)) for tensors in (part.state, part.writes))
        return Routine(portable_graph(part.graph), state, writes), part.inputs + part.numbers

    id_of = {tensor: position for position, tensor in enumerate(trace.lifted)}
    inference, inputs = routine(for_test=True)
    if extra := [
        repr(value.name) for value in inputs if chosen is not None and value not in chosen
    ]:
        raise ArgumentError(f"The outputs also need {', '.join(extra)}. Add it to the inputs.")
    names = [trace.name_of(trace.wrap(value)) for value in inputs]
    ports = [Port(name, *type) for name, type in zip(names, inference.input_types, strict=True)]
    entry = model.entries[MAIN] = Entry(ports, [trace.name_of(x) for x in outputs], inference)
    if with_training and not program._for_test:
        training, needed = routine(for_test=False)
        if needed != inputs:
            entry.training_error = "it needs other inputs there than in inference mode."
        elif differs(training, inference):
            entry.training = training
        entry.has_training_mode = bool(entry.training or entry.training_error)
    return model
