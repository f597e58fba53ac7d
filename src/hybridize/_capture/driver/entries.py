"""`CacheEntry`: one captured graph, with its guards and all that a call must do around it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from hybridize._autodiff.slots import GradEffects
from hybridize._capture.atoms import Held
from hybridize._capture.guards.checking import Guards
from hybridize._capture.results.effects import OutsideEffect
from hybridize._capture.results.rebuilding import Builder, Run
from hybridize._capture.state.memory import VALUE
from hybridize._capture.state.outside_reads import Input
from hybridize._capture.state.policy import Specialized
from hybridize._capture.structure import Structure
from hybridize._ops.mode import mode
from hybridize._ops.tensor import Tensor, array_of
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
    result: Structure | None = None
    arguments: list[Structure] = field(default_factory=list)

    def __post_init__(self) -> None:
        sources = enumerate(self.sources)
        self._arguments = [i for i, s in sources if isinstance(s, Input) and s.is_argument]
        self._has_effects = bool(self.effects or self.grads)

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

    def _spent(self, tensors: Sequence[Tensor], fetched: Sequence[Any]) -> set[int]:
        """The ids of the arrays that a training step replaces and that nothing else can see."""
        if not self.took_backward or self.calls_python or mode.trace is not None:
            return set()
        run = Run((), fetched)
        passed = Counter(map(id, tensors))
        written = (effect.target(run) for effect in self.effects if effect.key == VALUE)
        return {id(array_of(t)) for t in written if passed[id(t)] == 1 and t._is_sole_holder()}

    def run(self, tensors: list[Tensor], fetched: Sequence[Any], owners: Sequence[Tensor]) -> Held:
        inference = mode.grad_enabled and self.wants_inference(tensors)
        if not self._has_effects:
            return self.build(Run(self.runner(tensors, inference), fetched))
        tensors = tensors + self.grads.inputs(owners)
        results = self.runner(tensors, inference, self._spent(tensors, fetched))
        run = Run(results, fetched)
        self.grads.apply(owners, results[len(results) - len(self.grads.results) :])
        for effect in self.effects:
            effect.apply(run)
        return self.build(run)
