"""A graph compiled for this CPU."""

from __future__ import annotations

import dataclasses
import operator
import threading
from collections.abc import Callable, Collection, Sequence
from typing import NoReturn

from hybridize._compiler.layout import TO_FIRST, TO_LAST
from hybridize._compiler.pipeline import Options
from hybridize._cpu.function import Function, Table, dense
from hybridize._cpu.host import Monitor
from hybridize._cpu.plan import Plan, make_plan
from hybridize._cpu.target import host_target
from hybridize._errors import ArgumentError, ShapeError
from hybridize._ir import Graph, sizes
from hybridize._ops.op import Array
from hybridize._ops.replay import evaluate_graph

_MOST_LAYOUTS = 8


class _Hooks:
    # Stands in for every call of every executable, for logs, profiles and debugging modes.
    call: Callable[[Executable, Sequence[Array]], list[Array]] | None = None


hooks = _Hooks()


class Variant:
    """A plan in memory."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.main = Function(plan.main)
        self._prologue = Function(plan.prologue) if plan.prologue.schedule.graph.results else None
        self._transposes = any(plan.channels_last_results)
        # The weights last seen, and the table made from them.
        self.prepared: tuple[Sequence[Array], Table] | None = None

    def prepare(self, weights: Sequence[Array]) -> Table:
        derived = []
        if self._prologue is not None:
            derived = self._prologue((), Table([*weights, *self.plan.prologue.constants]))
            self._prologue.free_scratch()
        read = [
            w if used else None for w, used in zip(weights, self.plan.reads_weights, strict=True)
        ]
        return Table([*read, *derived, *self.plan.main.constants])

    def run(
        self,
        inputs: Sequence[Array],
        table: Table,
        monitor: Monitor | None = None,
        spent: Collection[int] = (),
    ) -> list[Array]:
        results = self.main(inputs, table, monitor, spent)
        if not self._transposes:
            return results
        flagged = zip(results, self.plan.channels_last_results, strict=True)
        return [result.transpose(TO_FIRST) if last else result for result, last in flagged]


class Executable:
    """Runs a graph on arrays, as one native call. It compiles on first use, and is thread-safe.

    `weights` are the positions of parameters that seldom change. Work on them alone is redone only
    when another array is passed, so those arrays must never be written to. Results are read-only,
    and may be channels-last views; passed to another executable, those are read without a copy.
    """

    def __init__(
        self,
        graph: Graph,
        weights: Collection[int] = (),
        precision: str = "float32",
        options: Options | None = None,
    ) -> None:
        self.graph = graph
        self.options = dataclasses.replace(options or Options(), precision=precision)
        parameters = graph.parameters
        self.weights = sorted(i for i in weights if not sizes.symbols_in(parameters[i].shape))
        others = sorted(set(range(len(parameters))).difference(self.weights))
        self._inputs = [(i, parameters[i].dtype, parameters[i].type.rank) for i in others]
        self._variants: dict[tuple[tuple[int, ...], bool], Variant] = {}
        self._lock = threading.RLock()

    def variant(self, channels_last: tuple[int, ...] = (), monitored: bool = False) -> Variant:
        key = (channels_last, monitored)
        if key not in self._variants:
            with self._lock:
                if key not in self._variants:
                    plan = make_plan(self.graph, self.weights, self.options, host_target(), *key)
                    self._variants[key] = Variant(plan)
        return self._variants[key]

    @property
    def plan(self) -> Plan:
        """The plan for contiguous inputs."""
        return self.variant().plan

    def select(
        self, arrays: Sequence[Array], monitored: bool = False
    ) -> tuple[Variant, list[Array]]:
        """The variant that runs on these arguments, and its inputs."""
        if len(arrays) != len(self.graph.parameters):
            raise ArgumentError(
                f"The graph takes {len(self.graph.parameters)} inputs, not {len(arrays)}."
            )
        inputs: list[Array] = []
        last: tuple[int, ...] = ()
        for position, dtype, rank in self._inputs:
            array = arrays[position]
            if array.ndim != rank or array.dtype != dtype:
                self._reject(arrays)
            if not array.flags.c_contiguous:
                if rank == 4 and (moved := array.transpose(TO_LAST)).flags.c_contiguous:
                    array, last = moved, (*last, position)
                array = dense(array)
            inputs.append(array)
        if (
            last
            and (last, monitored) not in self._variants
            and len(self._variants) >= _MOST_LAYOUTS
        ):
            inputs, last = [dense(arrays[position]) for position, _, _ in self._inputs], ()
        return self.variant(last, monitored), inputs

    def __call__(
        self, arrays: Sequence[Array], monitor: Monitor | None = None, spent: Collection[int] = ()
    ) -> list[Array]:
        """Results may be written over the arrays whose ids are in `spent`, once all checks pass."""
        if hooks.call is not None and monitor is None:
            return hooks.call(self, arrays)
        return self.run(arrays, monitor, spent)

    def run(
        self, arrays: Sequence[Array], monitor: Monitor | None = None, spent: Collection[int] = ()
    ) -> list[Array]:
        """A call that no hook sees."""
        variant, inputs = self.select(arrays, monitor is not None)
        weights, prepared = [arrays[position] for position in self.weights], variant.prepared
        if prepared is None or not all(map(operator.is_, weights, prepared[0])):
            prepared = variant.prepared = None  # frees the old packed weights first
            for position, weight in zip(self.weights, weights, strict=True):
                if (weight.dtype, weight.shape) != self.graph.parameters[position].type:
                    self._reject(arrays)
            prepared = variant.prepared = (weights, variant.prepare(weights))
        try:
            return variant.run(inputs, prepared[1], monitor, spent)
        except ShapeError:
            self._check_arguments(arrays)
            raise

    def _check_arguments(self, arrays: Sequence[Array]) -> None:
        try:
            evaluate_graph(Graph(self.graph.parameters), arrays)
        except ShapeError as error:
            raise error from None

    def _reject(self, arrays: Sequence[Array]) -> NoReturn:
        self._check_arguments(arrays)
        raise ShapeError("The inputs do not fit the graph.")
