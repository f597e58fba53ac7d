"""A graph that compiles on first use, for the back end that its options name."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, NoReturn

import numpy as np

from hybridize._compiler.backend import (
    Evicted,
    GeneratedCode,
    Monitor,
    NeedsPlan,
    Spent,
    channels_first,
)
from hybridize._compiler.options import DEFAULTS, TO_LAST, Options
from hybridize._errors import ArgumentError, ShapeError
from hybridize._host.long_work import long_work
from hybridize._ir import Graph, sizes
from hybridize._locks import new_lock
from hybridize._ops import yielding
from hybridize._ops.device_array import CPU, DeviceArray
from hybridize._ops.devices import moved_array
from hybridize._ops.dispatch import hooks
from hybridize._ops.op import Array
from hybridize._ops.replay import evaluate_graph
from hybridize._runtime import plan_cache
from hybridize._runtime.backends import backend_for
from hybridize._runtime.locating import Location, locate

if TYPE_CHECKING:
    from hybridize._compiler.pipeline import Plan

_MOST_LAYOUTS = 8


def _binaries(plan: Plan[GeneratedCode]) -> plan_cache.Binaries:
    prologue = plan.prologue.binary() if plan.prologue.schedule.graph.results else None
    return plan_cache.Binaries(
        prologue, plan.main.binary(), plan.channels_last_results, plan.reads_weights
    )


class Variant:
    """The code for one place and layout of the inputs. If it is cached, the plan is made on demand."""

    def __init__(
        self,
        owner: Executable,
        channels_last: tuple[int, ...],
        monitored: bool,
        location: Location,
        use_cache: bool,
    ) -> None:
        self._weights = owner.weights
        self._count = len(owner.graph.parameters)
        self._make_plan = owner.planner(channels_last, monitored, location.device)
        self._destinations = location.results
        self._plan: Plan[GeneratedCode] | None = None
        self._lock = new_lock()
        # The weights last seen, and what `prepare` made of them.
        self.prepared: tuple[Sequence[Array], object] | None = None
        options = owner.options
        backend = backend_for(location.device)
        name = None
        if use_cache and location.device == CPU and not monitored and options.after_pass is None:
            settings = (owner.weights, options.precision, sorted(options.disabled), channels_last)
            name = plan_cache.entry_name(owner.graph, backend, *settings)
        if name and (found := plan_cache.find(name, backend)):
            with contextlib.suppress(Evicted):
                self._load(found)
                return
        count = sum(1 for _ in owner.graph.walk())
        with long_work(lambda: f"compiling {count:,} operations"):
            self._load(_binaries(self.plan))
        if name:
            plan_cache.store(name, self.binaries)

    @property
    def plan(self) -> Plan[GeneratedCode]:
        with self._lock:
            if self._plan is None:
                self._plan = self._make_plan()
            return self._plan

    def _load(self, binaries: plan_cache.Binaries) -> None:
        self.binaries = binaries
        self.main = binaries.main.load()
        self._prologue = None if binaries.prologue is None else binaries.prologue.load()
        self._transposes = any(binaries.channels_last_results)

    def prepare(self, weights: Sequence[Array]) -> object:
        derived: list[Array] | None = []
        if self._prologue is not None:
            derived = self._prologue([], self._prologue.bind(weights))
            self._prologue.free_scratch()
        assert derived is not None
        pairs = zip(weights, self.binaries.reads_weights, strict=True)
        read = [weight if is_read else None for weight, is_read in pairs]
        expected = [0] * self._count
        for position, weight in zip(self._weights, weights, strict=True):
            expected[position] = id(weight)
        return self.main.bind([*read, *derived], expected)

    def run(
        self,
        arrays: list[Array],
        prepared: object,
        monitor: Monitor | None = None,
        spent: Spent | None = None,
    ) -> list[Array] | None:
        """None if the arrays do not fit this variant and these weights."""
        if spent is not None:
            spent.expect_layouts(self.binaries.channels_last_results)
        results = self.main(arrays, prepared, monitor, spent)
        if self._destinations and results is not None:
            return list(map(moved_array, results, self._destinations))
        if not self._transposes or results is None:
            return results
        return channels_first(results, self.binaries.channels_last_results)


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
        self._variants: dict[tuple[tuple[int, ...], bool, Location], Variant] = {}
        self._home = Location(options.device)
        self._locations: dict[tuple[str, ...], Location] = {}  # by the devices of the arguments
        self._use_cache = True
        self._plain: Variant | None = None  # for contiguous inputs, once it has run
        self._lock = new_lock()

    def planner(
        self, channels_last: Sequence[int] = (), monitored: bool = False, device: str = ""
    ) -> Callable[[], Plan[GeneratedCode]]:
        """What makes a plan for these inputs. It does not keep this executable alive."""
        device = device or self.options.device
        backend = backend_for(device)
        request = (self.graph, self.weights, self.options, backend, channels_last, monitored)

        def make() -> Plan[GeneratedCode]:
            # Importing the compiler takes a good part of a start that does not need it.
            from hybridize._compiler.pipeline import make_plan

            return make_plan(*request, dense_results=device != CPU)

        return make

    def variant(
        self,
        channels_last: tuple[int, ...] = (),
        monitored: bool = False,
        at: Location | None = None,
    ) -> Variant:
        key = (channels_last, monitored, at or self._home)
        if key not in self._variants:
            with self._lock:
                if key not in self._variants:
                    self._variants[key] = Variant(self, *key, self._use_cache)
        return self._variants[key]

    @property
    def plan(self) -> Plan[GeneratedCode]:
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
        if any(
            arrays[i].ndim != rank or arrays[i].dtype != dtype for i, dtype, rank in self._inputs
        ):
            self._reject(arrays)
        if (location := self.location(arrays)).device != CPU:
            return self.variant((), monitored, location), list(arrays)
        last = self.channels_last_inputs(arrays)
        if (last, monitored, self._home) not in self._variants and len(
            self._variants
        ) >= _MOST_LAYOUTS:
            last = ()
        laid_out = list(arrays)
        for position, _, _ in self._inputs:
            array = arrays[position]
            moved = array.transpose(TO_LAST) if position in last else array
            laid_out[position] = np.asarray(moved, order="C")
        return self.variant(last, monitored), laid_out

    def location(self, arrays: Sequence[Array]) -> Location:
        """Where a call with these arguments runs."""
        if not DeviceArray.in_use:
            return self._home
        given = tuple([array.device for array in arrays])
        if given not in self._locations:
            self._locations[given] = locate(self.graph, given, self.options.device)
        return self._locations[given]

    def channels_last_inputs(self, arrays: Sequence[Array]) -> tuple[int, ...]:
        """The positions of the arguments that are NHWC in memory."""
        if self.location(arrays).device != CPU:
            return ()
        images = (
            i for i, _, rank in self._inputs if rank == 4 and not arrays[i].flags.c_contiguous
        )
        return tuple(i for i in images if arrays[i].transpose(TO_LAST).flags.c_contiguous)

    def __call__(
        self, arrays: Sequence[Array], monitor: Monitor | None = None, spent: Spent | None = None
    ) -> list[Array]:
        """Results may be written over the arrays of `spent`, once all checks pass."""
        if monitor is not None:
            return self.run(arrays, monitor, spent)
        if hooks.run_graph is not None:
            return hooks.run_graph(self, arrays)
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
        self, arrays: Sequence[Array], monitor: Monitor | None = None, spent: Spent | None = None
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
        self._plain = self._variants.get(((), False, self._home))
        if spent is not None:
            spent.holders += 1  # `laid_out`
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
                    self._variants[key] = Variant(self, *key, False)
        if yielding.this_thread.listener is not None:
            yielding.this_thread.listener.rewind()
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
