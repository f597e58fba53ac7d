"""Capturing the user's modules and functions as a `Model`."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from hybridize._capture import front_ends
from hybridize._capture.export import Captured, capture, static_function_of
from hybridize._capture.structure import Structure, count_leaves
from hybridize._errors import CaptureError
from hybridize._formats.hz.document import ConstantStore, same_interface, write_routine
from hybridize._formats.making.owners import modules_behind
from hybridize._formats.making.stored_ops import portable_graph
from hybridize._formats.model import RANDOM_STATE, Entry, Model, Port, Routine
from hybridize._formats.random_state import random_state
from hybridize._ops import Tensor
from hybridize._ops.tensor import array_of, wrap
from hybridize.nn import Module, Parameter
from hybridize.nn._calls import last_call


def record(targets: Mapping[str, Any], specs: Mapping[str, Any], with_training: bool) -> Model:
    modules = modules_behind(targets)
    with _mode(modules, training=False):
        captured = {name: _capture(target, specs[name]) for name, target in targets.items()}
    for found in captured.values():
        _require_unshared(found, captured.values())
    names = _Names(modules)  # after the capture, which creates lazy parameters
    entries = {name: _entry(found, names) for name, found in captured.items()}
    if with_training and modules:
        with _mode(modules, training=True):
            for name, entry in entries.items():
                _add_training(entry, targets[name], specs[name], names, captured.values())
    names.model.entries = entries
    return names.model


@contextmanager
def _mode(roots: Mapping[str, Module], training: bool) -> Iterator[None]:
    before = [(module, module.training) for root in roots.values() for module in root.modules()]
    try:
        for root in roots.values():
            root.train(training)
        yield
    finally:
        for module, was_training in before:
            module.training = was_training


def _capture(target: Any, input_spec: Any) -> Captured:
    if input_spec is None and (static := static_function_of(target)) is not None:
        input_spec = static.input_spec
    example = last_call(target) if input_spec is None and isinstance(target, Module) else None
    captured = capture(target, *example or (), input_spec=input_spec)
    for node in captured.eager_calls:
        raise CaptureError(
            "A graph that calls Python through hz.eager cannot be saved. Write that function with "
            "tensor operations, or call it before or after the model.",
            location=node.source.location,
        )
    if captured.effects:
        raise CaptureError(
            f"This model {' and '.join(captured.effects)} as it runs, which a file cannot do. "
            "Return the value instead, or keep it in a buffer and change that in place. "
            "For an argument, write x = x + y, not x += y."
        )
    return captured


def _require_unshared(captured: Captured, others: Iterable[Captured]) -> None:
    """What one graph takes for a scratch attribute, another may read."""
    read = {slot for other in others for slot in other.state_use.read_first}
    for slot, label in captured.state_use.scratch.items():
        if slot in read:
            raise CaptureError(
                f"This model sets {label} for another entry point or mode to read, which a file "
                "cannot do. Return the value instead, or keep it in a buffer and change that in "
                "place."
            )


class _Names:
    """Gives each tensor its `state_dict` key, or a name of its own, and puts it in the model."""

    def __init__(self, modules: Mapping[str, Module]) -> None:
        self.model = Model({}, {}, {}, set())
        self.names: dict[Tensor, str] = {random_state(): RANDOM_STATE}
        for prefix, module in modules.items():
            for key, tensor in module.state_dict(prefix=prefix, keep_vars=True).items():
                if isinstance(tensor := front_ends.as_ours(tensor), Tensor):
                    self.model.keys[key] = self.names.get(tensor) or self._add(key, tensor)

    def __call__(self, tensor: Tensor) -> str:
        if tensor in self.names:
            return self.names[tensor]
        name = self._add(f"@tensor{len(self.names)}", tensor)
        if name in self.model.trainable:
            self.model.keys[name[1:]] = name
        return name

    def _add(self, name: str, tensor: Tensor) -> str:
        self.names[tensor], self.model.tensors[name] = name, wrap(np.asarray(array_of(tensor)))
        if isinstance(tensor, Parameter) or (tensor.requires_grad and tensor.is_leaf):
            self.model.trainable.add(name)
            if not tensor.requires_grad:
                self.model.frozen.add(name)
        return name


def _routine(captured: Captured, names: _Names) -> Routine:
    graph = portable_graph(captured.graph, captured.result_count + len(captured.writes))
    return Routine(graph, tuple(map(names, captured.outside)), tuple(map(names, captured.writes)))


def _entry(captured: Captured, names: _Names) -> Entry:
    routine = _routine(captured, names)
    pairs = zip(captured.inputs, routine.input_types, strict=True)
    return Entry(
        [Port(spec.name or "", *type) for spec, type in pairs],
        output_names(captured.result),
        routine,
        arguments=dict(zip(captured.argument_names, captured.arguments, strict=True)),
        results=captured.result,
    )


def _add_training(
    entry: Entry, target: Any, input_spec: Any, names: _Names, others: Iterable[Captured]
) -> None:
    """A model that cannot be captured in training mode is still worth saving for inference."""
    assert entry.inference is not None
    try:
        captured = _capture(target, input_spec)
        _require_unshared(captured, others)
        routine = _routine(captured, names)
    except Exception as error:
        entry.training_error = getattr(error, "message", None) or f"{error!r}."
    else:
        if captured.result != entry.results or not same_interface(routine, entry.inference):
            entry.training_error = "it returns other values there than in inference mode."
        elif differs(routine, entry.inference):
            entry.training = routine
    entry.has_training_mode = bool(entry.training or entry.training_error)


def differs(a: Routine, b: Routine) -> bool:
    store = ConstantStore()
    first, second = (json.dumps(write_routine(routine, store)) for routine in (a, b))
    return first != second


def output_names(structure: Structure) -> list[str]:
    """Leaves are named by their keys and fields, or else `output`, `output0`, `output1`..."""
    names = list(_paths(structure, ""))
    if len(set(names)) < len(names):
        return [f"output{position}" for position in range(len(names))]
    return names


def _paths(structure: Structure, path: str) -> Iterator[str]:
    if structure["kind"] == "rows":
        yield from _paths(structure["item"], path)
    elif "items" in structure:
        keys = structure.get("keys", range(len(structure["items"])))
        for key, item in zip(keys, structure["items"], strict=True):
            first = key if isinstance(key, str) else f"output{key}"
            yield from _paths(item, f"{path}.{key}" if path else first)
    elif count_leaves(structure):
        yield path or "output"
