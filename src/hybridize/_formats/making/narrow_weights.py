"""A model with its large weights stored narrow, for inference."""

from __future__ import annotations

import dataclasses
from collections import defaultdict

from hybridize._errors import ArgumentError
from hybridize._formats.model import Entry, Model, Routine
from hybridize._ops.narrow import Dequantize
from hybridize._ops.tensor import array_of, wrap
from hybridize._rewrites import narrow_weights
from hybridize._rewrites.narrow_weights import Narrowing, Use

_NO_TRAINING = "its weights are narrow, which is for inference."


def _state(routine: Routine) -> dict[int, str]:
    return dict(enumerate(routine.state, len(routine.input_types)))


def _choices(model: Model, routines: list[Routine], format: str) -> dict[str, Narrowing]:
    uses: dict[str, set[Use]] = defaultdict(set)
    for routine in routines:
        state = _state(routine)
        for position, found in narrow_weights.uses_of(routine.graph, state).items():
            uses[state[position]] |= found
    written = {name for routine in routines for name in routine.writes}
    choices = {
        name: narrow_weights.choose(tensor.type, uses[name], format)
        for name, tensor in model.tensors.items()
        if name not in written
    }
    return {name: choice for name, choice in choices.items() if choice is not None}


def _narrowed_entry(entry: Entry, choices: dict[str, Narrowing]) -> Entry:
    assert entry.inference is not None
    chosen = {at: choices[name] for at, name in _state(entry.inference).items() if name in choices}
    graph = narrow_weights.with_narrow_weights(entry.inference.graph, chosen)
    return dataclasses.replace(
        entry,
        inference=dataclasses.replace(entry.inference, graph=graph),
        training=None,
        training_error=_NO_TRAINING if entry.has_training_mode else None,
    )


def narrowed_model(model: Model, format: str) -> Model:
    """Every entry has its routine for inference."""
    routines = [entry.inference for entry in model.entries.values() if entry.inference]
    ops = (node.op for routine in routines for node in routine.graph.walk())
    if (
        present := {op.format for op in ops if isinstance(op, Dequantize)}
    ) and format not in present:
        raise ArgumentError(
            f"This model's weights are {' and '.join(sorted(present))} already, and to round them "
            f"again would lose accuracy. Make the {format} model from the original."
        )
    choices = _choices(model, routines, format)
    arrays = {name: array_of(tensor) for name, tensor in model.tensors.items()}
    # The others are copied, since they may be views that keep all of a file's weights in memory.
    tensors = {
        name: wrap(choices[name].stored(array) if name in choices else array.copy())
        for name, array in arrays.items()
    }
    return dataclasses.replace(
        model,
        entries={name: _narrowed_entry(entry, choices) for name, entry in model.entries.items()},
        tensors=tensors,
        trainable=model.trainable - set(choices),
        frozen=model.frozen - set(choices),
    )
