"""What each yield of a captured generator gives out, and the calls of such a graph."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hybridize._array.generator import default_generator
from hybridize._capture.atoms import Held, Keywords, Positional
from hybridize._capture.driver import saved_structure
from hybridize._capture.results import effects
from hybridize._capture.results.effects import OutsideEffect
from hybridize._capture.results.rebuilding import Builder, Rebuilder, Run
from hybridize._capture.state import memory
from hybridize._capture.state.machine import Machine
from hybridize._capture.state.memory import CONTENT, VALUE
from hybridize._capture.state.outside_reads import Input
from hybridize._capture.state.stand_ins import Content
from hybridize._capture.structure import Structure
from hybridize._errors import CaptureError, GradientError
from hybridize._host import turns
from hybridize._ir import Graph
from hybridize._ops import tape
from hybridize._ops.op import Array, Op
from hybridize._ops.tensor import Tensor, array_of, contents_of, wrap
from hybridize._ops.yielding import Yield, item_types, yields_in
from hybridize._runtime.executable import Executable
from hybridize._runtime.streams import Stream

if TYPE_CHECKING:
    from hybridize._capture.driver.entries import CacheEntry, Fetched


class Stop(NamedTuple):
    """One yield. Its operands make the item, and then the writes that Python would show by now."""

    build: Builder
    effects: Sequence[OutsideEffect]
    graded: Sequence[int]  # the operands that would have a gradient in Python


class Yields:
    """Collects the yields of one capture."""

    def __init__(self, m: Machine) -> None:
        self.m = m
        self.stops: list[Stop] = []
        self._structures: list[Structure] = []  # in place of `stops`, for a file

    def hand_out(self, item: object) -> tuple[int, list[Tensor]]:
        if self.m.policy.portable:
            return self._describe(item)
        m, rebuilder = self.m, Rebuilder(self.m)
        build = rebuilder.plan(item, "The item")
        if any(leaf.dtype.kind == "f" for leaf in rebuilder.outputs):
            m.note_gradient_use()
        graded = [i for i, leaf in enumerate(rebuilder.outputs) if leaf.requires_grad]
        pending = [effects.tensor_effect(m, rebuilder, tensor) for tensor in self._written()]
        pending += effects.slot_effects(m, rebuilder)
        for tail in m.memory.tails.values():  # these items have now been added
            m.memory.store(tail, CONTENT, Content(type(tail)()))
        self.stops.append(Stop(build, pending, graded))
        return len(self.stops) - 1, rebuilder.outputs

    def _written(self) -> list[Tensor]:
        m = self.m
        return [
            tensor
            for tensor, first in m.trace.first.items()
            if m.memory.is_observable(tensor) and tensor is not default_generator._state
            if m.trace.read(tensor) is not contents_of(first)
        ]

    def _describe(self, item: object) -> tuple[int, list[Tensor]]:
        leaves: list[Tensor] = []
        self._structures.append(saved_structure.describe(self.m, item, leaves, keeps_numbers=True))
        return len(self._structures) - 1, leaves

    def saved_structure(self, graph: Graph) -> Structure:
        """What all items are made of. Code that was traced and then dropped does not count."""
        nodes = yields_in(graph)
        if not nodes:
            raise CaptureError("This generator never yields, so there is nothing to save.")
        kinds = [
            (self._structures[n.op_as(Yield).site], [(t.dtype, t.rank) for t in item_types(n)])
            for n in nodes
        ]
        for node, kind in zip(nodes, kinds, strict=True):
            if kind != kinds[0]:
                raise CaptureError(
                    "The items of a saved generator must all have one structure, with the same "
                    f"dtypes and ranks, but this one differs from that at {nodes[0].source.location}.",
                    location=node.source.location,
                )
        return kinds[0][0]

    def require_supported(self, result: object) -> None:
        m = self.m
        if m.policy.eager_results:
            raise CaptureError(
                "A generator's graph cannot call hz.eager. Yield the value, and call that "
                "function in the loop that takes the items."
            )
        if m.trace.took_backward:
            raise CaptureError(
                "A generator's graph cannot call backward(). Capture the training step, and keep "
                "the loop that yields in Python."
            )
        if m.policy.portable and m.narrowed(result) is not None:
            raise CaptureError("A saved generator cannot return a value. Yield it instead.")


@dataclass(frozen=True)
class _Yielded(Op):
    def gradients(self, *arguments: Any) -> Any:
        raise GradientError(
            "No gradient flows through what a to_static generator gives. Return a list of the "
            "items instead."
        )


def _as_tensors(
    arrays: Sequence[Array], graded: Sequence[int], inputs: list[Tensor]
) -> list[Tensor]:
    results = list(map(wrap, arrays))
    if graded and (sources := [tensor for tensor in inputs if tensor.requires_grad]):
        tape.record(_Yielded(), sources, [results[position] for position in graded])
    return results


def _are_equal(a: Array, b: Array) -> bool:
    return a is b or (a.shape == b.shape and a.tobytes() == b.tobytes())


class _Seen(NamedTuple):
    """The outside world as a paused generator left it."""

    failures: list[str]  # the guards that its own writes have broken
    arrays: list[Array]
    slots: list[tuple[str, Any, str, Any]]


class CapturedStream(Stream):
    def __init__(self, entry: CacheEntry, args: Positional, kwargs: Keywords) -> None:
        super().__init__(default_generator._state)
        self.entry, self.args, self.kwargs = entry, args, kwargs

    def start(self) -> tuple[Executable, list[Array]]:
        fetched: Fetched | None = self.entry.check(self.args, self.kwargs)
        if fetched is None:
            raise CaptureError(
                "What this generator reads changed between its call and its first item. "
                "Call it again."
            )
        self.tensors, self.objects, _ = fetched
        self.seen = self._look(())
        self.entry.prepare_inputs(tensors := list(self.tensors))
        return self.entry.runner.executable, list(map(array_of, tensors))

    def item(self, op: Yield, arrays: Sequence[Array]) -> Held:
        assert self.entry.stops is not None
        stop = self.entry.stops[op.site]
        run = self._written(arrays, stop)
        if stop.effects:
            self.seen = self._look([(e.description, e.target(run), e.key) for e in stop.effects])
        elif op.draws:
            self._note_draws()
        return stop.build(run)

    def finish(self, results: Sequence[Array]) -> Held:
        entry = self.entry
        ending = Stop(entry.build, entry.effects, range(entry.result_count))
        return entry.build(self._written(results, ending))

    def _written(self, arrays: Sequence[Array], stop: Stop) -> Run:
        make = functools.partial(_as_tensors, arrays, stop.graded)
        run = Run(self.entry.hand_back(make, self.tensors if stop.graded else []), self.objects)
        if stop.effects:

            def write(turn: turns.Turn) -> None:
                turn.writes = [effect.prepare(run) for effect in stop.effects]

            turns.Turn({id(effect.target(run)) for effect in stop.effects}).take(write)
        return run

    def _note_draws(self) -> None:
        for position, source in enumerate(self.entry.sources):
            if source is self.random_state:
                self.seen.arrays[position] = array_of(source)

    def _present(self) -> tuple[list[str], list[Array]]:
        fetched = self.entry.check(self.args, self.kwargs)
        if fetched is not None:
            return [], list(map(array_of, fetched[0]))
        broken = self.entry.guards.failures(self.args, self.kwargs)
        return [guard.origin.label for guard in broken], list(map(array_of, self.tensors))

    def _look(self, written: Sequence[tuple[str, Any, str]]) -> _Seen:
        failures, arrays = self._present()
        for position, source in enumerate(self.entry.sources):
            if isinstance(source, Input) and source.is_argument:
                arrays[position] = np.array(arrays[position])  # PyTorch would write to it in place
        slots = [
            (description.removeprefix("sets "), owner, key, memory.read_real(owner, key))
            for description, owner, key in written
            if key not in (VALUE, CONTENT)
        ]
        return _Seen(failures, arrays, slots)

    def changed(self, op: Yield) -> str | None:
        failures, arrays = self._present()
        for label in failures:
            if label not in self.seen.failures:
                return label
        for label, owner, key, value in self.seen.slots:
            if memory.read_real(owner, key) is not value:
                return label
        for source, old, new in zip(self.entry.sources, self.seen.arrays, arrays, strict=True):
            if old is new or (
                source is self.random_state and (op.draws or self.entry.seeds_itself)
            ):
                continue
            if not _are_equal(old, new):
                if isinstance(source, Input):
                    return source.origin.label
                return "The random state" if source is self.random_state else "A weight or a buffer"
        return None
