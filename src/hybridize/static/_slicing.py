"""The part of a program that a set of fetches needs, as a graph of its own."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hybridize._ir import Graph, Node, Source, Symbol, TensorType, Value, sizes
from hybridize._ops import movement
from hybridize._ops.mode import set_grad_enabled
from hybridize._ops.op import Array
from hybridize._ops.replay import Replay, evaluate_graph
from hybridize._ops.tensor import Tensor, array_of, set_array
from hybridize._ops.trace import Trace
from hybridize._rewrites.dead_code import remove_dead_code
from hybridize.static._phase import Phase


@dataclass(frozen=True)
class Update:
    """When a run changes a tensor: always, or when it runs an operation from one of `causes`."""

    always: bool = False
    causes: tuple[Collection[Source], ...] = ()
    is_random: bool = False

    def with_cause(self, cause: Collection[Source] | None, is_random: bool) -> Update:
        if cause is None:
            return Update(True, self.causes, is_random)
        return Update(self.always, (*self.causes, cause), is_random)

    def follows_from(self, sources: set[Source]) -> bool:
        return self.always or any(not sources.isdisjoint(cause) for cause in self.causes)


@dataclass(eq=False)
class Slice:
    """A graph `(*inputs, *numbers, *state) -> (*fetches, *writes)`, in the program's own terms."""

    graph: Graph
    inputs: list[Value]
    numbers: list[Value]
    state: list[Tensor]
    writes: list[Tensor]


def _within(node: Node) -> Iterator[Node]:
    yield node
    for region in node.regions:
        yield from region.walk()


class Needs:
    """What some values are computed from, going no further back than those that are fed."""

    def __init__(self, trace: Any, fed: Sequence[Value], for_test: bool) -> None:
        self.trace, self.fed, self.for_test = trace, set(fed), for_test
        self.values: set[Value] = set()
        self.nodes: set[Node] = set()
        self.sources: set[Source] = set()
        self._sized = {dim: v for v in fed for dim in v.shape if isinstance(dim, Symbol)}

    def reads(self, node: Node) -> list[Value]:
        if isinstance(node.op, Phase):
            return [node.operands[self.for_test]]
        symbols = sizes.symbols_in(size for inner in _within(node) for size in inner.op.sizes())
        origins = (self._sized.get(symbol) or self.trace.definitions[symbol] for symbol in symbols)
        return [*node.reads(), *(value for value in origins if value.block is self.trace.graph)]

    def add(self, values: Sequence[Value], node: Node | None = None) -> None:
        pending = [*values, *(self._take(node) if node else ())]
        while pending:
            value = pending.pop()
            if value not in self.values:
                self.values.add(value)
                if value.producer is not None and value not in self.fed:
                    pending += self._take(value.producer)

    def _take(self, node: Node) -> list[Value]:
        if node in self.nodes:
            return []
        self.nodes.add(node)
        self.sources.update(inner.source for inner in _within(node))
        return self.reads(node)

    def add_checks(self) -> None:
        """Take the checks of the operations that run, and any others that need no further feed."""
        nodes = self.trace.graph.nodes
        read = {value for node in nodes if node.results for value in node.reads()}
        owned = {n.source for n in nodes if any(v in read or v.dtype != bool for v in n.results)}
        missing = {*self.trace.data.values(), *self.trace.numbers} - self.values
        for node in nodes:
            is_blocked = not missing.isdisjoint(self.reads(node)) if missing else False
            if is_blocked:
                missing.update(set(node.results) - self.fed)
            if not node.results and node.has_effect:
                loose = not (node.source in owned or is_blocked)
                if loose or node.source in self.sources:
                    self.add([], node)


class _Resolving(Replay):
    def __init__(self, trace: Any, for_test: bool, fed: Collection[Value]) -> None:
        super().__init__()
        self.for_test, self.fed = for_test, fed
        self.skipped = trace.training_only if for_test else ()

    def bind(self, value: Value, tensor: Tensor) -> None:
        if value not in self.fed:
            super().bind(value, tensor)

    def step(self, node: Node) -> None:
        if isinstance(node.op, Phase):
            self.bind(node.result, self._chosen(node))
        elif node.results or node.source not in self.skipped:
            super().step(node)

    def _chosen(self, node: Node) -> Tensor:
        chosen = self.values[node.operands[self.for_test]]
        shape = sizes.substitute_shape(node.result.shape, self.sizes)
        is_known = all(symbol in self.sizes for symbol in sizes.symbols_in(node.result.shape))
        if self.for_test and is_known and shape != chosen.type.shape:
            return movement.reshape_unchecked(chosen, shape)
        return chosen


def _input_type(value: Value, known: dict[Symbol, Any]) -> TensorType:
    def own(dim: Any) -> Any:
        if isinstance(dim, Symbol):
            return known.setdefault(dim, Symbol(dim.name))
        return dim if isinstance(dim, int) else Symbol()

    return value.type.with_shape(map(own, value.shape))


def cut(
    trace: Any,
    fetches: Sequence[Value],
    fed: Sequence[Value] = (),
    updates: Mapping[Tensor, tuple[Update, Value]] | None = None,
    for_test: bool = False,
    first: Sequence[Value] = (),
) -> Slice:
    """`fed` are the values given besides data variables; `updates` the writes that may be due.

    The inputs start with `first`, needed or not.
    """
    needs = Needs(trace, fed, for_test)
    writes: dict[Tensor, Value] = {}
    needs.add([*fetches, *first])
    while due := {
        tensor: value
        for tensor, (update, value) in (updates or {}).items()
        if tensor not in writes and update.follows_from(needs.sources)
    }:
        writes |= due
        needs.add(list(due.values()))
    needs.add_checks()
    given = dict.fromkeys([*first, *trace.data.values(), *fed])
    inputs = [value for value in given if value in needs.values]
    numbers = [value for value in trace.numbers if value in needs.values]
    lifted = [
        item
        for item in trace.lifted.values()
        if item.parameter not in given and (item.parameter in needs.values or item.tensor in writes)
    ]
    # Sizes that were right by construction need not be once a value from the middle is fed.
    new, replay = Trace(strict=bool(fed)), _Resolving(trace, for_test, set(inputs))
    with new.active(), set_grad_enabled(True):
        for value in inputs:
            replay.values[value] = new.parameter(_input_type(value, replay.sizes), value.name)
        for value in numbers:
            replay.values[value] = new.parameter(value.type)
        for item in lifted:
            name = trace.weight_names.get(item.tensor)
            replay.values[item.parameter] = new.parameter(item.parameter.type, name)
        for node in trace.graph.nodes:
            if node in needs.nodes:
                replay.step(node)
        graph = new.finish([replay.values[value] for value in (*fetches, *writes.values())])
    state = [item.tensor for item in lifted]
    remove_dead_code(graph)
    return Slice(graph, inputs, numbers, state, list(writes))


def evaluate_now(trace: Any, value: Value, may_read_state: bool) -> Array | None:
    """A value that needs no feed, or None. Random numbers that it draws are used up."""
    draws = {t: pair for t, pair in trace.program._due().items() if pair[0].is_random}
    part = cut(trace, [value], updates=draws)
    if part.inputs or part.numbers or (part.state and not may_read_state):
        return None
    result, *states = evaluate_graph(part.graph, [array_of(tensor) for tensor in part.state])
    for tensor, state in zip(part.writes, states, strict=True):
        set_array(tensor, state)
    return result
