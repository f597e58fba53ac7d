"""One compiled graph of a served model, run on one request or on several joined."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import threading
import time
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence

import numpy as np

from hybridize._array.generator import Generator
from hybridize._capture.spec import spec_of
from hybridize._errors import AllocationError, CancelledError, HybridizeError
from hybridize._formats.model import RANDOM_STATE, Port, Routine
from hybridize._formats.random_state import random_state
from hybridize._formats.running.inputs import made_up
from hybridize._formats.running.module import EntryPoint
from hybridize._host import deadlines
from hybridize._ops import checks, control
from hybridize._ops.devices import moved, moved_array
from hybridize._ops.op import Array
from hybridize._ops.tensor import Tensor, array_of, wrap
from hybridize._runtime.locating import Location
from hybridize._serve import memory, rows
from hybridize._serve.limits import Limits, Refusal, public_text, too_late

_WARMING_SECONDS = 1.0
# A model's entry points share its buffers, and all models the random state.
_writing: weakref.WeakKeyDictionary[object, threading.Lock] = weakref.WeakKeyDictionary()
_drawing = threading.Lock()


class ServedGraph:
    """With `example`, an input that the model takes, the caller vouches for the memory of all."""

    def __init__(
        self, point: EntryPoint, routine: Routine, limits: Limits, example: Sequence[Array] = ()
    ) -> None:
        function = point.model._program.functions[point.name]
        self.limits, self.source, self.writes = limits, function.source, routine.writes
        known = routine.demanded_sizes()
        self.inputs, self.outputs = (
            [Port(name, *type.substitute(known)) for name, type in zip(names, types, strict=True)]
            for names, types in (
                ([port.name for port in function.entry.inputs], routine.input_types),
                (function.entry.output_names, routine.output_types),
            )
        )
        self.types = routine.input_types
        proof = rows.prove(routine) if limits.batch > 1 else "the largest batch is 1"
        self.batching = None if isinstance(proof, str) else proof
        self.unbatched_because = proof if isinstance(proof, str) else None

        self.is_generator = routine.is_generator
        own = _writing.setdefault(point.model._program, threading.Lock())
        self.locks = [own] if set(self.writes) - {RANDOM_STATE} else []
        self.locks += [_drawing] if RANDOM_STATE in self.writes and not self.is_generator else []

        graph = routine.graph if example else memory.bounded(routine.graph, limits.memory)
        self.graph = graph
        late = point.model._program.model.tensors.items()
        tensors = point.model.to(limits.device)._state()
        tensors |= {n: moved(x, limits.device) for n, x in late if n not in tensors}
        self.state = {**tensors, RANDOM_STATE: random_state()}
        self.reads = routine.state
        self.executable = function.runner(dataclasses.replace(routine, graph=graph)).executable
        self.footprint: Callable[[memory.Shapes], int] = lambda shapes: 0
        if not example:  # this needs the compiler, even if the code is in the cache
            plan = self.executable.variant(at=Location(limits.device)).plan
            footprint = memory.Footprint(graph, plan.main)
            self.footprint = functools.lru_cache(256)(footprint)
        self._warm(example or self._made_up())

    # These two read the graph's nodes, which a warm start has not made.

    @functools.cached_property
    def has_loop(self) -> bool:
        return any(isinstance(node.op, control.While) for node in self.graph.walk())

    @functools.cached_property
    def complaints(self) -> tuple[type[BaseException], ...]:
        ops = (node.op for node in self.graph.walk())
        raised = {op.error for op in ops if isinstance(op, checks.Check | checks.CheckSize)}
        return (HybridizeError, *raised)

    def _made_up(self) -> list[Array]:
        pairs = zip(self.inputs, self.types, strict=True)
        return made_up([spec_of(type.with_shape(port.shape)) for port, type in pairs])

    def _warm(self, arrays: Sequence[Array]) -> None:
        """Pack the weights and touch the code. The model may well reject made-up inputs."""
        if self.footprint(tuple(array.shape for array in arrays)) <= self.limits.memory:
            stop = time.monotonic() + _WARMING_SECONDS
            try:
                with deadlines.deadline(stop):
                    self._execute(arrays, self.state)
            except self.complaints:
                return

    def _execute(self, arrays: Sequence[Array], state: Mapping[str, Tensor]) -> list[Array]:
        given = [moved_array(array, self.limits.device) for array in arrays]
        return self.executable([*given, *(array_of(state[name]) for name in self.reads)])

    def accepts(self, arrays: Sequence[Array]) -> bool:
        return all(
            (array.dtype, array.ndim) == (type.dtype, type.rank)
            and all(
                a == b for a, b in zip(type.shape, array.shape, strict=True) if isinstance(a, int)
            )
            for type, array in zip(self.types, arrays, strict=True)
        )

    def check_memory(self, arrays: Sequence[Array]) -> None:
        needed = self.footprint(tuple(array.shape for array in arrays))
        if needed > self.limits.memory:
            raise Refusal(
                413,
                f"{self._described(arrays)} would need {needed} bytes of memory; the limit is "
                f"{self.limits.memory}. Send smaller inputs.",
            )

    def grouping(self, arrays: Sequence[Array]) -> tuple[Hashable, int]:
        """A key that is equal for requests that can be joined, and this one's number of rows."""
        if self.batching is not None:
            pairs = list(zip(arrays, self.batching.joined, strict=True))
            count, *others = {len(array) for array, joined in pairs if joined}
            if count and not others:
                rest = [a.shape[1:] if joined else (a.shape, a.tobytes()) for a, joined in pairs]
                return (self, *rest), count
        return object(), self.limits.batch

    def has_room(self, arrays: Sequence[Array], count: int) -> bool:
        """Whether a batch of `count` rows like these is within the limits."""
        if self.batching is None or count > self.limits.batch:
            return False
        pairs = zip(arrays, self.batching.joined, strict=True)
        shapes = tuple((count, *a.shape[1:]) if joined else a.shape for a, joined in pairs)
        return self.footprint(shapes) <= self.limits.memory

    def run(self, arrays: Sequence[Array], deadline: float) -> list[Array]:
        """The outputs. A generator has none, and gives its items to the thread's listener."""
        state, count = self.state, 0 if self.is_generator else len(self.outputs)
        if self.is_generator:  # it may run for long, so it draws from a stream of its own
            state = state | {RANDOM_STATE: Generator()._state}
        try:
            with deadlines.deadline(deadline), contextlib.ExitStack() as held:
                for lock in self.locks:
                    held.enter_context(lock)
                results = self._execute(arrays, state)
                for name, new in zip(self.writes, results[count:], strict=True):
                    state[name]._assign(wrap(new))
        except CancelledError:
            raise too_late() from None
        except self.complaints as error:
            status = 413 if isinstance(error, AllocationError) else 400
            text = f"{self._described(arrays)} was rejected: {public_text(error, self.source)}"
            raise Refusal(status, text) from None
        return list(map(np.asarray, results[:count]))

    def run_joined(self, requests: Sequence[Sequence[Array]], deadline: float) -> list[list[Array]]:
        """The outputs of each request. All have one `grouping` key."""
        assert self.batching is not None
        joined, split = self.batching
        columns = zip(zip(*requests, strict=True), joined, strict=True)
        results = self.run([np.concatenate(c) if join else c[0] for c, join in columns], deadline)
        ends = np.cumsum([len(arrays[joined.index(True)]) for arrays in requests])
        parts = [
            [result] * len(requests)
            if axis is None
            else np.split(result, ends[:-1] * (result.shape[axis] // ends[-1]), axis)
            for result, axis in zip(results, split, strict=True)
        ]
        return [[part[index] for part in parts] for index in range(len(requests))]

    def _described(self, arrays: Sequence[Array]) -> str:
        pairs = zip(self.inputs, arrays, strict=True)
        return "Input " + " with ".join(f"{p.name!r} of shape {list(a.shape)}" for p, a in pairs)
