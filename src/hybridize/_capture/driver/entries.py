"""`CacheEntry`: one captured graph, with its guards and all that a call must do around it."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from hybridize._autodiff.slots import GradEffects
from hybridize._capture.atoms import Held, Keywords, Positional
from hybridize._capture.driver.saved_state import StateUse
from hybridize._capture.driver.yields import CapturedStream, Stop
from hybridize._capture.guards.checking import Guards
from hybridize._capture.results import python_calls
from hybridize._capture.results.effects import OutsideEffect
from hybridize._capture.results.rebuilding import Builder, Run
from hybridize._capture.state.memory import Globals
from hybridize._capture.state.outside_reads import Input
from hybridize._capture.state.policy import Specialized
from hybridize._capture.structure import Structure
from hybridize._compiler.backend import Spent
from hybridize._host import turns
from hybridize._ops.mode import mode
from hybridize._ops.tensor import Tensor, array_of, wrap
from hybridize._runtime.runner import GraphRunner

# The tensors for the graph, the objects that results and effects refer to, and the owners of grads.
Fetched = tuple[list[Tensor], Sequence[Any], Sequence[Tensor]]


@dataclass(eq=False)
class CacheEntry:
    """The graph's results are those of the call, then the written tensors, then the rest."""

    runner: GraphRunner
    guards: Guards
    check: Callable[[Any, Any], Fetched | None]
    # For each parameter but those of `grads`: the input, or the outside tensor, behind it.
    sources: list[Input | Tensor]
    build: Builder
    result_count: int
    writes: list[Tensor]
    effects: list[OutsideEffect]
    grads: GradEffects
    specialized: list[Specialized]
    modules: list[Any]
    took_backward: bool
    calls_python: bool
    state_use: StateUse
    result: Structure | None = None  # of a generator: each of its items
    stops: list[Stop] | None = None  # a generator's yields, by site
    arguments: list[Structure] = field(default_factory=list)

    seeds_itself: ClassVar[bool] = False  # the default generator is neither read nor changed

    def __post_init__(self) -> None:
        sources = enumerate(self.sources)
        self._arguments = [i for i, s in sources if isinstance(s, Input) and s.is_argument]
        self._call_graph: Callable[..., list[Any]] = self.runner
        self._is_plain = not (self.effects or self.grads) and self.stops is None
        self._passes_gradients_on = not all(effect.is_leaf for effect in self.grads.effects)

    def wants_inference(self, tensors: Sequence[Tensor]) -> bool:
        if self.took_backward or not self.modules:
            return self.took_backward
        # Plain loops, since `any` would take a tenth of a small model's call.
        for module in self.modules:
            if module.training:
                return False
        for position in self._arguments:  # noqa: SIM110
            if tensors[position]._edge is not None:
                return False
        return True

    def run(
        self, args: Positional, kwargs: Keywords, fetched: Fetched, version: object = None
    ) -> Held:
        """The call's result, or `turns.OUTDATED` if another thread's writes have broken a guard.

        `fetched` is what `check` gave, and `version` what `turns.version` was before that.
        """
        tensors, objects, _ = fetched
        if self._is_plain:
            inference = mode.grad_enabled and self.wants_inference(tensors)
            return self.build(Run(self._call_graph(tensors, inference), objects))
        if self.stops is not None:
            return CapturedStream(self, args, kwargs).items()
        turn = turns.Turn(self._written_ids(fetched), self.calls_python)
        run = turn.take(self._step, args, kwargs, fetched, version)
        return turns.OUTDATED if run is None else self.build(run)

    def prepare_inputs(self, tensors: list[Tensor]) -> None:
        """Make what `check` gave fit for the graph, in place."""

    def hand_back(
        self, run: Callable[[list[Tensor]], list[Tensor]], inputs: list[Tensor]
    ) -> list[Any]:
        """The results of `run(inputs)`, as the tensors that the caller works with."""
        return run(inputs)

    def _written_ids(self, fetched: Fetched) -> set[int]:
        run = Run((), fetched[1])
        ids = set(map(id, fetched[2]))
        for effect in self.effects:
            target = effect.target(run)
            ids.add(id(target.names if type(target) is Globals else target))
        return ids

    def _step(
        self, turn: turns.Turn, args: Positional, kwargs: Keywords, found: Fetched, version: object
    ) -> Run | None:
        fetched = found if version is turns.version else self.check(args, kwargs)
        if fetched is None or (fetched is not found and self._written_ids(fetched) != turn.keys):
            return None
        tensors, objects, owners = fetched
        inference = mode.grad_enabled and self.wants_inference(tensors)
        if self.grads:
            tensors = tensors + self.grads.inputs(owners)
        spent = self._spent(objects) if self.took_backward else None
        if spent is not None:
            turn.recover = functools.partial(self._rest_of_step, spent, objects, owners)
        elif self.calls_python and (log := python_calls.running.log) is not None:
            log.fetched = objects
            turn.recover = functools.partial(_taking_back, log)
        run = Run(self._call_graph(tensors, inference, spent), objects)
        turn.writes = self._writes(run, owners)
        if self._passes_gradients_on:  # a backward pass, which must not be made twice
            self._apply_grads(run, owners)
        return run

    def _spent(self, objects: Sequence[Any]) -> Spent | None:
        """The tensors that a training step replaces and whose arrays nothing else can see."""
        if self.calls_python or mode.trace is not None:
            return None
        run = Run((), objects)
        written = ((e.target(run), e.position) for e in self.effects if e.position is not None)
        cells = {
            id(array_of(tensor)): (tensor, position)
            for tensor, position in written
            if isinstance(tensor, Tensor) and tensor._is_sole_holder()
        }
        return Spent(cells) if cells else None

    def _writes(self, run: Run, owners: Sequence[Tensor]) -> list[turns.Write]:
        writes = [effect.prepare(run) for effect in self.effects]
        if owners and not self._passes_gradients_on:
            writes.insert(0, functools.partial(self._apply_grads, run, owners))
        return writes

    def _apply_grads(self, run: Run, owners: Sequence[Tensor]) -> None:
        self.grads.apply(owners, run.results[len(run.results) - len(self.grads.results) :])

    def _rest_of_step(
        self, spent: Spent, objects: Sequence[Any], owners: Sequence[Tensor]
    ) -> list[turns.Write]:
        """Once native code has finished, the old weights are gone, so the only way is forward."""
        arrays = spent.results()
        return [] if arrays is None else self._writes(Run(list(map(wrap, arrays)), objects), owners)


def _taking_back(log: python_calls.Log) -> list[turns.Write]:
    """After Ctrl-C, undo what calls to Python were shown. After their own error it stays."""
    return [*reversed(log.written)] if isinstance(sys.exception(), KeyboardInterrupt) else []
