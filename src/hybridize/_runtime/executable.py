"""A graph compiled for this CPU."""

from __future__ import annotations

import contextlib
import operator
import threading
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, NoReturn

from hybridize._compiler.options import DEFAULTS, TO_FIRST, TO_LAST, Options
from hybridize._cpu import binaries, units
from hybridize._cpu.function import Function, NeedsPlan, Table, dense
from hybridize._cpu.host import Monitor
from hybridize._cpu.target import host_target
from hybridize._errors import ArgumentError, ShapeError
from hybridize._ir import Graph, sizes
from hybridize._ops.op import Array
from hybridize._ops.replay import evaluate_graph

if TYPE_CHECKING:
    from hybridize._cpu.plan import Plan

_MOST_LAYOUTS = 8


class _Hooks:
    # Stands in for every call of every executable, for logs, profiles and debugging modes.
    call: Callable[[Executable, Sequence[Array]], list[Array]] | None = None


hooks = _Hooks()


class Variant:
    """The code for one layout of the inputs. If that is in the cache, the plan is made on demand."""

    def __init__(
        self,
        graph: Graph,
        weights: Sequence[int],
        options: Options,
        channels_last: tuple[int, ...],
        monitored: bool,
        use_cache: bool,
    ) -> None:
        self.weights, self._count = weights, len(graph.parameters)
        target, self._lock = host_target(), threading.RLock()
        self._request = (graph, weights, options, target, channels_last, monitored)
        self._plan: Plan | None = None
        # The weights last seen, and the table made from them.
        self.prepared: tuple[Sequence[Array], Table] | None = None
        name = None
        if use_cache and not monitored and options.after_pass is None:
            settings = (weights, options.precision, sorted(options.disabled), channels_last)
            name = binaries.entry_name(graph, target, *settings)
        if name and (found := binaries.find(name)):
            with contextlib.suppress(units.Evicted):
                self._load(found)
                return
        self._load(self.plan.binaries())
        if name:
            binaries.store(name, self.binaries)

    @property
    def plan(self) -> Plan:
        # Importing the compiler takes a good part of a start that does not need it.
        from hybridize._cpu.plan import make_plan

        with self._lock:
            if self._plan is None:
                self._plan = make_plan(*self._request)
            return self._plan

    def _load(self, code: binaries.Binaries) -> None:
        self.binaries, self.main = code, Function(code.main)
        self._prologue = None if code.prologue is None else Function(code.prologue)
        self._transposes = any(code.channels_last_results)

    def prepare(self, weights: Sequence[Array]) -> Table:
        derived: list[Array] | None = []
        if self._prologue is not None:
            derived = self._prologue([], Table([*weights, *self._prologue.binary.constants]))
            self._prologue.free_scratch()
        assert derived is not None
        pairs = zip(weights, self.binaries.reads_weights, strict=True)
        read = [weight if is_read else None for weight, is_read in pairs]
        expected = [0] * self._count
        for position, weight in zip(self.weights, weights, strict=True):
            expected[position] = id(weight)
        return Table([*read, *derived, *self.main.binary.constants], expected)

    def run(
        self,
        arrays: list[Array],
        table: Table,
        monitor: Monitor | None = None,
        spent: Collection[int] = (),
    ) -> list[Array] | None:
        """None if the arrays do not fit this variant and this table."""
        results = self.main(arrays, table, monitor, spent)
        if not self._transposes or results is None:
            return results
        flagged = zip(results, self.binaries.channels_last_results, strict=True)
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
        options: Options = DEFAULTS,
    ) -> None:
        self.graph = graph
        self.options = options
        parameters = graph.parameters
        self.weights = sorted(i for i in weights if not sizes.symbols_in(parameters[i].shape))
        others = sorted(set(range(len(parameters))).difference(self.weights))
        self._inputs = [(i, parameters[i].dtype, parameters[i].type.rank) for i in others]
        self._variants: dict[tuple[tuple[int, ...], bool], Variant] = {}
        self._use_cache = True
        self._plain: Variant | None = None  # for contiguous inputs, once it has run
        self._lock = threading.RLock()

    def variant(self, channels_last: tuple[int, ...] = (), monitored: bool = False) -> Variant:
        key = (channels_last, monitored)
        if key not in self._variants:
            with self._lock:
                if key not in self._variants:
                    self._variants[key] = Variant(
                        self.graph, self.weights, self.options, *key, self._use_cache
                    )
        return self._variants[key]

    @property
    def plan(self) -> Plan:
        """The plan for contiguous inputs."""
        return self.variant().plan

    def select(
        self, arrays: Sequence[Array], monitored: bool = False
    ) -> tuple[Variant, list[Array]]:
        """The variant that runs on these arguments, and the arguments in its layout."""
        if len(arrays) != len(self.graph.parameters):
            raise ArgumentError(
                f"The graph takes {len(self.graph.parameters)} inputs, not {len(arrays)}."
            )
        laid_out = list(arrays)
        last: tuple[int, ...] = ()
        for position, dtype, rank in self._inputs:
            array = arrays[position]
            if array.ndim != rank or array.dtype != dtype:
                self._reject(arrays)
            if not array.flags.c_contiguous:
                if rank == 4 and (moved := array.transpose(TO_LAST)).flags.c_contiguous:
                    array, last = moved, (*last, position)
                laid_out[position] = dense(array)
        if (
            last
            and (last, monitored) not in self._variants
            and len(self._variants) >= _MOST_LAYOUTS
        ):
            for position in last:
                laid_out[position] = dense(arrays[position])
            last = ()
        return self.variant(last, monitored), laid_out

    def __call__(
        self, arrays: Sequence[Array], monitor: Monitor | None = None, spent: Collection[int] = ()
    ) -> list[Array]:
        """Results may be written over the arrays whose ids are in `spent`, once all checks pass."""
        if monitor is not None:
            return self.run(arrays, monitor, spent)
        if hooks.call is not None:
            return hooks.call(self, arrays)
        # A call like the last one needs no look at its arguments here: native code checks them.
        variant = self._plain
        if variant is not None and (prepared := variant.prepared) and type(arrays) is list:
            try:
                results = variant.run(arrays, prepared[1], None, spent)
            except (ShapeError, NeedsPlan) as error:
                return self._after(error, arrays)
            if results is not None:
                return results
            del prepared  # so that the old packed weights can go before new ones are made
        return self.run(arrays, None, spent)

    def run(
        self, arrays: Sequence[Array], monitor: Monitor | None = None, spent: Collection[int] = ()
    ) -> list[Array]:
        """A call that no hook sees."""
        variant, laid_out = self.select(arrays, monitor is not None)
        weights, prepared = [arrays[position] for position in self.weights], variant.prepared
        if prepared is None or not all(map(operator.is_, weights, prepared[0])):
            prepared = variant.prepared = None  # frees the old packed weights first
            for position, weight in zip(self.weights, weights, strict=True):
                if (weight.dtype, weight.shape) != self.graph.parameters[position].type:
                    self._reject(arrays)
            prepared = variant.prepared = (weights, variant.prepare(weights))
        self._plain = self._variants.get(((), False))
        try:
            results = variant.run(laid_out, prepared[1], monitor, spent)
        except (ShapeError, NeedsPlan) as error:
            return self._after(error, arrays)
        if results is None:
            self._reject(arrays)
        return results

    def _after(self, error: Exception, arrays: Sequence[Array]) -> list[Array]:
        """Raise the clearest error for a call that has failed."""
        if isinstance(error, ShapeError):
            self._check_arguments(arrays)
            raise error
        with self._lock:
            if self._use_cache:
                self._use_cache, self._plain = False, None
                for key in self._variants:
                    self._variants[key] = Variant(
                        self.graph, self.weights, self.options, *key, False
                    )
        try:
            return self.run(arrays)
        except BaseException as cause:
            raise cause from None

    def _check_arguments(self, arrays: Sequence[Array]) -> None:
        try:
            evaluate_graph(Graph(self.graph.parameters), arrays)
        except ShapeError as error:
            raise error from None

    def _reject(self, arrays: Sequence[Array]) -> NoReturn:
        self._check_arguments(arrays)
        raise ShapeError("The inputs do not fit the graph.")
