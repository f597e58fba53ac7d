"""Calling one entry point of a model: arguments in, the right graph, results out."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hybridize._capture import structure
from hybridize._errors import ArgumentError, CaptureError, DTypeError, ShapeError
from hybridize._formats.hz.guards import with_guards
from hybridize._formats.model import Entry, Port, Routine, readable
from hybridize._host.turns import Turn
from hybridize._ir import TensorType, dtypes
from hybridize._locks import new_lock
from hybridize._ops import Tensor, checks, creation, elementwise, reductions
from hybridize._ops.mode import eagerly, mode, no_grad
from hybridize._runtime.known_graphs import derived
from hybridize._runtime.runner import GraphRunner

_TENSOR = {"kind": "tensor"}
# An argument that no output needs. Any value is taken for it, or none.
_UNUSED = {"kind": "constant", "value": "@unused"}


def declare_inputs(entry: Entry, names: Sequence[str]) -> None:
    """Let calls give all these inputs, in this order, though the entry has ports only for some."""
    ports = {port.name for port in entry.inputs}
    if not ports.issuperset(names):
        entry.arguments = {name: _TENSOR if name in ports else _UNUSED for name in names}


class EntryCall:
    """An entry point with its compiled graphs. It holds no weights, so copies can share it."""

    def __init__(self, entry: Entry, source: str, default_float: dtypes.DType) -> None:
        self.entry, self.source, self.default_float = entry, source, default_float
        declared = entry.arguments or {port.name: _TENSOR for port in entry.inputs}
        self.declared = list(declared)
        self.unused = {name for name, described in declared.items() if described == _UNUSED}
        self.arguments = {name: declared[name] for name in declared if name not in self.unused}
        self.results = entry.results or _plain_results(len(entry.output_names))
        self.built = {
            training: [routine] if routine else []
            for training, routine in ((False, entry.inference), (True, entry.training))
        }
        self.runners: dict[Routine, GraphRunner] = {}
        self.last_used = entry.inference
        self.lock = new_lock()

    def leaves(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Tensor]:
        """The flat inputs, from arguments in their saved structure or from one for each port."""
        ports = [port.name for port in self.entry.inputs]
        names = list(self.arguments)
        if self.unused:
            args, kwargs = self._without_unused(args, kwargs)
        if len(args) > len(names) or not set(kwargs) <= set(names):
            leaves = self._by_port(ports, args, kwargs)
        else:
            leaves = self._by_argument(names, args, kwargs)
        return [self._fitted(*pair) for pair in zip(self.entry.inputs, leaves, strict=True)]

    def _without_unused(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[Sequence[Any], Mapping[str, Any]]:
        """Positions count the unused inputs too, unless there are just enough for the others."""
        kwargs = {name: value for name, value in kwargs.items() if name not in self.unused}
        if len(args) + len(kwargs) <= len(self.arguments):
            return args, kwargs
        given = self._named(self.declared, args, kwargs)
        return (), {name: value for name, value in given.items() if name not in self.unused}

    def _named(
        self, names: list[str], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> dict[str, Any]:
        given = dict(zip(names, args, strict=False))
        if len(args) > len(names) or not set(kwargs) <= set(names) - set(given):
            raise self._mismatch(args, kwargs)
        return given | dict(kwargs)

    def _by_port(
        self, ports: list[str], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> list[Tensor]:
        given = self._named(ports, args, kwargs)
        if len(given) < len(ports):
            raise self._mismatch(args, kwargs)
        return [self._tensor(port, given[port.name]) for port in self.entry.inputs]

    def _by_argument(
        self, names: list[str], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> list[Tensor]:
        given, leaves = self._named(names, args, kwargs), list[Tensor]()
        for name, described in self.arguments.items():
            if name not in given:
                if structure.count_leaves(described):
                    raise self._mismatch(args, kwargs)
            elif described == _TENSOR:
                leaves.append(self._tensor(self.entry.inputs[len(leaves)], given[name]))
            else:
                leaves += structure.leaves_of(described, given[name], name)
        return leaves

    def _mismatch(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> ArgumentError:
        named = f" and {list(kwargs)} by name" if kwargs else ""
        return ArgumentError(
            f"{self.source} takes the inputs {self.declared}, "
            f"but got {len(args)} by position{named}."
        )

    @staticmethod
    def _tensor(port: Port, value: Any) -> Tensor:
        # Python's floats would otherwise pass through float32.
        exact = port.dtype == dtypes.float64 and isinstance(value, float | list | tuple)
        return creation.as_tensor(value, dtypes.float64 if exact else None)

    def _fitted(self, port: Port, x: Tensor) -> Tensor:
        if port.shape is not None and x.type.shape != port.shape:
            self._check_shape(port, x.type)
        dtype = port.dtype or (self.default_float if x.dtype.kind == "f" else x.dtype)
        if x.dtype == dtype:
            return x
        integers = x.dtype.kind in "iu" and dtype.kind in "iu"
        if not integers and not np.can_cast(x.dtype, dtype, "same_kind"):
            raise DTypeError(f"Input {port.name!r} must be {dtype}, not {x.dtype}. Use astype.")
        converted = elementwise.astype(x, dtype)
        if integers and not np.can_cast(x.dtype, dtype):
            kept = (elementwise.astype(converted, x.dtype) == x) & ((converted < 0) == (x < 0))
            message = f"Input {port.name!r} must be {dtype}, which cannot hold its values."
            checks.check(reductions.all(kept), DTypeError, checks.literal(message))
        return converted

    def _check_shape(self, port: Port, given: TensorType) -> None:
        shape = port.shape or ()
        pairs = zip(shape, given.shape, strict=False)
        differs = any(type(a) is type(b) is int and a != b for a, b in pairs)
        if differs or len(shape) != given.rank:
            hint = " Add a batch axis with x[None]." if len(shape) == given.rank + 1 else ""
            raise ShapeError(
                f"Input {port.name!r} of {self.source} must have shape {readable(shape)}, "
                f"not {given.shape}.{hint}"
            )

    def routine(self, types: Sequence[TensorType], training: bool) -> Routine:
        entry = self.entry
        training = training and entry.has_training_mode
        if training and entry.training_error:
            raise CaptureError(
                f"{self.source} was saved without a training mode: {entry.training_error} "
                "Call eval(), in which it can be fine-tuned too."
            )
        built = self.built[training]
        if entry.build is None:
            return built[0]
        with self.lock:
            routine = next((routine for routine in built if _accepts(routine, types)), None)
            if routine is None:
                routine = entry.build(types, training)
                built.append(routine)
        self.last_used = routine
        return routine

    def runner(self, routine: Routine) -> GraphRunner:
        with self.lock, eagerly():
            if routine not in self.runners:
                graph = derived(routine.graph, with_guards) if routine.is_stored else routine.graph
                state = enumerate(routine.state, len(self.entry.inputs))
                weights = [position for position, name in state if name not in routine.writes]
                self.runners[routine] = GraphRunner(graph, weights)
            return self.runners[routine]

    def run(
        self, routine: Routine, inputs: list[Tensor], state: Mapping[str, Tensor], training: bool
    ) -> list[Tensor]:
        runner = self.runners.get(routine) or self.runner(routine)
        inference = not training and not any(x.requires_grad for x in inputs)
        count = len(self.entry.output_names)
        if not routine.writes:
            return runner([*inputs, *map(state.__getitem__, routine.state)], inference)[:count]
        written = [state[name] for name in routine.writes]

        def step(turn: Turn) -> list[Tensor]:
            results = runner([*inputs, *map(state.__getitem__, routine.state)], inference)
            pairs = zip(written, results[count:], strict=True)
            turn.writes = [functools.partial(_store, *pair) for pair in pairs]
            return results[:count]

        # A graph that is being built writes nothing for real, and so waits for nobody.
        return Turn(set() if mode.trace else set(map(id, written))).take(step)


def _store(tensor: Tensor, new: Tensor) -> None:
    with no_grad():
        tensor._assign(new)


def _plain_results(count: int) -> structure.Structure:
    return _TENSOR if count == 1 else {"kind": "tuple", "items": [_TENSOR] * count}


def _accepts(routine: Routine, types: Sequence[TensorType]) -> bool:
    return all(
        (mine.dtype, mine.rank) == (given.dtype, given.rank)
        and all(a == b for a, b in zip(mine.shape, given.shape, strict=True) if isinstance(a, int))
        for mine, given in zip(routine.input_types, types, strict=True)
    )
