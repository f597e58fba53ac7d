"""What goes into a library: a plan for each entry point, and the arrays of the weights file."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hybridize._compiler.options import Options
from hybridize._compiler.pipeline import Plan, make_plan
from hybridize._cpu.backend import CpuBackend
from hybridize._cpu.driver import GraphCode
from hybridize._cpu.target import Target
from hybridize._errors import ArgumentError, UnsupportedError
from hybridize._formats.hz.guards import with_guards
from hybridize._formats.model import RANDOM_STATE, Entry, Model, Routine
from hybridize._formats.random_state import random_state
from hybridize._ir import TensorType, dtypes
from hybridize._ops.checks import Print
from hybridize._ops.op import Array
from hybridize._ops.tensor import array_of
from hybridize._ops.yielding import Yield

MOST_AXES = 8
ALIGNMENT = 64
# The words of an hz_tensor. The dtype and the rank share one.
DATA, KIND, SHAPE, OWNER, TENSOR = 0, 1, 2, 2 + MOST_AXES, 3 + MOST_AXES


def kind_of(type: TensorType) -> int:
    return dtypes.ALL.index(type.dtype) | type.rank << 32


class WeightsFile:
    """A stamp of 64 bytes, then the arrays, each at a multiple of 64.

    The stamp is a digest of the arrays' types. It ties the file to the libraries that can read it.
    """

    def __init__(self) -> None:
        self.size = ALIGNMENT
        self._arrays: dict[int, tuple[int, Array]] = {}

    def offset(self, array: Array) -> int:
        if id(array) not in self._arrays:
            self._arrays[id(array)] = (self.size, array)
            self.size += array.nbytes + -array.nbytes % ALIGNMENT
        return self._arrays[id(array)][0]

    @property
    def stamp(self) -> bytes:
        types = [(array.dtype.str, array.shape) for _, array in self._arrays.values()]
        return (
            b"hybridize weights 1".ljust(32, b"\0") + hashlib.sha256(repr(types).encode()).digest()
        )

    def pieces(self) -> Iterator[bytes]:
        yield self.stamp
        for _, array in self._arrays.values():
            yield np.asarray(array, order="C").tobytes() + bytes(-array.nbytes % ALIGNMENT)


@dataclass
class LibraryEntry:
    """One entry point. The lists hold offsets in the weights file."""

    name: str
    entry: Entry
    routine: Routine
    plan: Plan[GraphCode]
    weights: list[int]
    prologue_constants: list[int]
    constants: list[int]
    # State that some entry point writes is an input of the graph, after the caller's.
    variables: list[int]
    writes: list[int]


class Library:
    def __init__(self, model: Model, name: str, target: Target) -> None:
        self.name, self.target, self.weights = name, target, WeightsFile()
        routines = {key: _routine(key, entry) for key, entry in model.entries.items()}
        self._written = {name for routine in routines.values() for name in routine.writes}
        tensors = {**model.tensors, RANDOM_STATE: random_state()}
        # Views, so that two tensors which hold one array now still get a place each.
        self._arrays = {key: array_of(tensor).view() for key, tensor in tensors.items()}
        self.functions = [
            self._function(key if len(routines) > 1 else "", model.entries[key], routine)
            for key, routine in routines.items()
        ]

    def _function(self, name: str, entry: Entry, routine: Routine) -> LibraryEntry:
        graph = with_guards(routine.graph) if routine.is_stored else routine.graph
        places = {
            key: self.weights.offset(self._arrays[key]) for key in routine.state + routine.writes
        }
        state = dict(enumerate(routine.state, len(routine.input_types)))
        fixed = [position for position, key in state.items() if key not in self._written]
        plan = make_plan(graph, fixed, Options(), CpuBackend(self.target), dense_results=True)
        return LibraryEntry(
            name,
            entry,
            routine,
            plan,
            [places[state[position]] for position in fixed],
            [self.weights.offset(array) for array in plan.prologue.constants],
            [self.weights.offset(array) for array in plan.main.constants],
            [places[key] for key in routine.state if key in self._written],
            [places[key] for key in routine.writes],
        )


def _routine(name: str, entry: Entry) -> Routine:
    routine = entry.inference
    if routine is None:
        raise ArgumentError(
            f"The shapes of the inputs of {name} are unknown. Give them with --input."
        )
    if any(type.rank > MOST_AXES for type in routine.input_types + routine.output_types):
        raise UnsupportedError(f"A library's inputs and outputs have at most {MOST_AXES} axes.")
    for node in routine.graph.walk():
        if node.op.runs_on_host and not isinstance(node.op, Print | Yield):
            raise UnsupportedError(f"{node.source} needs Python, which a library does not have.")
    return routine
