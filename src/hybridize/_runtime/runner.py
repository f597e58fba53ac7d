"""Calling a graph on tensors: natively, as one entry on the tape."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from hybridize._autodiff import plans
from hybridize._compiler.backend import Spent
from hybridize._compiler.options import DEFAULTS, Options
from hybridize._errors import GradientError
from hybridize._ir import Graph
from hybridize._locks import new_lock
from hybridize._ops import tape
from hybridize._ops.devices import moved_array
from hybridize._ops.mode import mode
from hybridize._ops.op import Array, Op
from hybridize._ops.replay import run_graph
from hybridize._ops.tensor import Tensor, array_of, wrap
from hybridize._runtime.executable import Executable
from hybridize._runtime.known_graphs import remembered

Mask = tuple[bool, ...]
T = TypeVar("T")


class _Memo:
    """Things that are made on first use, once, however many threads ask."""

    def __init__(self) -> None:
        self._made: dict[Any, Any] = {}
        self._lock = new_lock()

    def get(self, make: Callable[..., T], *arguments: Any) -> T:
        key = (make.__name__, *arguments)
        if key not in self._made:
            with self._lock:
                if key not in self._made:
                    self._made[key] = make(*arguments)
        return self._made[key]


class Training:
    """A forward executable that also returns residuals, and the backward one that takes them."""

    def __init__(self, split: plans.Split, weights: Collection[int], options: Options) -> None:
        self.split, self._weights, self._options = split, weights, options
        self.forward = Executable(split.forward, weights, options)
        self._memo = _Memo()

    @property
    def backward(self) -> Executable:
        return self._memo.get(self._compile_backward)

    def _compile_backward(self) -> Executable:
        plan = self.split.backward
        weights = [new for new, old in enumerate(plan.inputs) if old in self._weights]
        return Executable(plan.graph, weights, self._options)


class GraphRunner:
    """`weights` are the positions of the parameters that seldom change."""

    def __init__(
        self, graph: Graph, weights: Collection[int] = (), options: Options = DEFAULTS
    ) -> None:
        self.graph, self.weights, self.options = graph, frozenset(weights), options
        self._memo = _Memo()
        self._executable: Executable | None = None
        # The edges of the last call for inference, which are its weights', and its op on the tape.
        self._steady: tuple[list[tape.Edge | None], GraphCall] | None = None

    def __call__(
        self, tensors: Sequence[Tensor], inference: bool = False, spent: Spent | None = None
    ) -> list[Tensor]:
        """With `inference`, the inference plan runs, and a backward pass recomputes.

        Results may be written over the arrays of `spent`.
        """
        if mode.trace is not None:
            return run_graph(self.graph, tensors)
        arrays = [array_of(tensor) for tensor in tensors]
        if not mode.grad_enabled:
            return list(map(wrap, (self._executable or self.executable)(arrays, None, spent)))
        edges, steady = [tensor._edge for tensor in tensors], self._steady
        if inference and not spent and steady is not None and edges == steady[0]:
            return _recorded(
                steady[1], arrays, edges, (self._executable or self.executable)(arrays)
            )
        if not any(edges):
            return list(map(wrap, (self._executable or self.executable)(arrays, None, spent)))
        return self._call_on_tape(tensors, arrays, edges, inference, spent)

    @property
    def executable(self) -> Executable:
        """The inference executable."""
        self._executable = self._memo.get(self._compile)
        return self._executable

    def training(self, needed: Sequence[bool]) -> Training | None:
        """The executables for the needed parameters' gradients; None if some op has no rule."""
        return self._memo.get(self._compile_training, tuple(needed))

    def _compile(self) -> Executable:
        if self.options.weights is not None:
            from hybridize._runtime.narrowing import NarrowExecutable  # few programs need it

            return NarrowExecutable(self.graph, self.weights, self.options)
        return Executable(self.graph, self.weights, self.options)

    def _compile_training(self, needed: Mask) -> Training | None:
        try:
            split = plans.split(self.graph, needed, self._memo.get(self._bare_call, needed).outputs)
        except GradientError:
            return None  # as on the tape, that is an error only if a gradient gets there
        frozen = [position for position in sorted(self.weights) if not needed[position]]
        return Training(split, frozen, self.options)

    def _bare_call(self, needed: Mask) -> GraphCall:
        def ends() -> tuple[Sequence[int], Sequence[int]]:
            outputs = tuple(plans.smooth_results(self.graph, needed))
            return tuple(plans.inputs_behind(self.graph, outputs)), outputs

        inputs, outputs = remembered(self.graph, ("tape", needed), ends)
        return GraphCall(self, tuple(inputs), tuple(outputs))

    def _call_on_tape(
        self,
        tensors: Sequence[Tensor],
        arrays: list[Array],
        edges: list[tape.Edge | None],
        inference: bool,
        spent: Spent | None,
    ) -> list[Tensor]:
        needed = tuple([edge is not None for edge in edges])
        call = self._memo.get(self._bare_call, needed)
        training = None if inference or not call.outputs else self.training(needed)
        if training is not None:
            outputs = training.forward(arrays)
            residuals = [outputs[position] for position in training.split.residuals]
            call = GraphCall(self, call.inputs, call.outputs, training, residuals)
            return _recorded(call, arrays, edges, outputs[: len(self.graph.results)])
        outputs = self.executable(arrays, None, spent)
        if not spent:
            if inference and all(edge is None or type(edge[0]) is tape.Leaf for edge in edges):
                self._steady = (edges, call)
            return _recorded(call, arrays, edges, outputs)
        # What a backward pass would recompute from is gone, and must not be kept alive.
        results = list(map(wrap, outputs))
        operands = [_without_value(tensors[i]) for i in call.inputs if needed[i]]
        tape.record(FinishedStep(), operands, [results[i] for i in call.outputs])
        return results

    def recomputing(
        self, needed: frozenset[int], seeded: tuple[int, ...]
    ) -> tuple[plans.Backward, GraphRunner]:
        """A backward pass that starts from the inputs alone, and so can be differentiated."""
        return self._memo.get(self._plan_recomputing, needed, seeded)

    def _plan_recomputing(
        self, needed: frozenset[int], seeded: tuple[int, ...]
    ) -> tuple[plans.Backward, GraphRunner]:
        mask = [position in needed for position in range(len(self.graph.parameters))]
        plan = plans.recomputing(self.graph, mask, seeded)
        weights = [new for new, old in enumerate(plan.inputs) if old in self.weights]
        return plan, GraphRunner(plan.graph, weights, self.options)


@dataclass(frozen=True, eq=False)
class GraphCall(Op):
    """One call on the tape. Its operands and results are the graph's at `inputs` and `outputs`."""

    runner: GraphRunner
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    training: Training | None = None
    residuals: Sequence[Array] = ()

    def without_residuals(self) -> GraphCall:
        return GraphCall(self.runner, self.inputs, self.outputs)

    def gradients(
        self,
        grads: Sequence[Tensor | None],
        results: Sequence[Tensor],
        operands: Sequence[Tensor],
        needed: Sequence[bool],
    ) -> Sequence[Tensor | None]:
        tensors = dict(zip(self.inputs, operands, strict=True))
        # Residuals have no history, so a gradient that is to be differentiated cannot use them.
        if self.training is None or mode.grad_enabled:
            wanted = frozenset(i for i, need in zip(self.inputs, needed, strict=True) if need)
            seeds = {i: g for i, g in zip(self.outputs, grads, strict=True) if g is not None}
            plan, runner = self.runner.recomputing(wanted, tuple(seeds))
            found = runner([*(tensors[i] for i in plan.inputs), *seeds.values()])
        else:
            plan = self.training.split.backward
            arrays = [array_of(tensors[i]) for i in plan.inputs] + _seed_arrays(grads, results)
            found = list(map(wrap, self.training.backward([*arrays, *self.residuals])))
        by_position = dict(zip(plan.reached, found, strict=False))
        for position, flag in zip(plan.flagged, found[len(plan.reached) :], strict=True):
            if not array_of(flag):
                del by_position[position]
        return [by_position.get(position) for position in self.inputs]


@dataclass(frozen=True)
class FinishedStep(Op):
    """Stands on the tape for a training step that has updated its weights in place."""

    def gradients(self, *arguments: Any) -> Any:
        raise GradientError(
            "This tensor comes from a to_static step that has already called backward() and "
            "updated its weights. Take all gradients inside the step."
        )


def _recorded(
    call: GraphCall, arrays: list[Array], edges: list[tape.Edge | None], outputs: list[Array]
) -> list[Tensor]:
    results, entry = list(map(wrap, outputs)), tape.CallEntry(call, arrays, edges, outputs)
    for index, position in enumerate(call.outputs):
        results[position]._edge = (entry, index)
    return results


def _without_value(tensor: Tensor) -> Tensor:
    ghost = wrap(np.zeros((), tensor.dtype))
    ghost._edge = tensor._edge
    return ghost


def _zeros_like(array: Array) -> Array:
    return moved_array(np.zeros(array.shape, array.dtype), array.device)


def _seed_arrays(grads: Sequence[Tensor | None], results: Sequence[Tensor]) -> list[Array]:
    pairs = zip(grads, results, strict=True)
    seeds = [_zeros_like(array_of(r)) if grad is None else array_of(grad) for grad, r in pairs]
    return seeds + [np.array(grad is not None) for grad in grads] if len(grads) > 1 else seeds
