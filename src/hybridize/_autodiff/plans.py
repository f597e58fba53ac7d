"""The graphs that give the gradient of a call of a finished graph."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from hybridize._autodiff import activity
from hybridize._autodiff.residuals import Residuals
from hybridize._autodiff.reverse import Reverse
from hybridize._autodiff.totals import Term, flag_of
from hybridize._errors import GradientError
from hybridize._ir import Block, Graph, Symbol, TensorType, Value, sizes
from hybridize._ops import control
from hybridize._ops.replay import rebuild
from hybridize._ops.tensor import Tensor, value_of
from hybridize._ops.trace import Trace
from hybridize._rewrites import editing
from hybridize._rewrites.dead_code import needed_by, remove_dead_code
from hybridize._rewrites.loop_products import streamline_loops


@dataclass
class Backward:
    """A graph from `(*inputs, *seeds, *seed flags, *residuals)` to `(*gradients, *their flags)`.

    `inputs`, `reached` and `flagged` are positions among the forward graph's parameters: those that
    it takes, gives gradients for, and says at run time whether these count.
    """

    graph: Graph
    inputs: list[int]
    reached: list[int]
    flagged: list[int]


@dataclass
class Split:
    """`residuals` are positions among the results of `forward`, which begin with the usual ones."""

    forward: Graph
    backward: Backward
    residuals: list[int]


def smooth_results(graph: Graph, needed: Sequence[bool]) -> list[int]:
    """The positions of the results that have a derivative by a needed parameter."""
    active = {value for value, wanted in zip(graph.parameters, needed, strict=True) if wanted}
    activity.spread(active, graph.nodes)
    return [position for position, value in enumerate(graph.results) if value in active]


def inputs_behind(graph: Graph, results: Sequence[int]) -> list[int]:
    """The positions of the parameters that the gradients of some results may be computed from."""
    values = [graph.results[position] for position in results]
    for position, value in enumerate(values):
        # An updated parameter hands its gradient straight on, so the optimiser's state is not kept.
        if value.producer is not None and isinstance(value.producer.op, activity.Reattach):
            values[position] = value.producer.operands[1]
    used = needed_by(graph, values)
    return [i for i, value in enumerate(graph.parameters) if value in used or value.defines]


class _Differentiation:
    """A copy of a graph, open for its gradient to be written."""

    def __init__(self, graph: Graph) -> None:
        self.trace = Trace()
        self.graph = rebuild(graph, trace=self.trace)
        self.parameters = list(self.graph.parameters)
        with self.trace.active():
            streamline_loops(self.trace, self.graph.nodes)

    def parameter(self, type: TensorType) -> Tensor:
        """A new parameter of the current block, with new symbols for sizes that nodes define."""
        given = {symbol for value in self.parameters for symbol in value.defines}
        shape = [d if given.issuperset(sizes.symbols_in([d])) else Symbol() for d in type.shape]
        return self.trace.parameter(type.with_shape(shape), block=self.trace.block)

    def write(
        self, needed: Sequence[bool], seeded: Sequence[int], flags: bool
    ) -> tuple[list[int], list[int]]:
        """Make the current block give the gradients. Returns which, and which have a flag."""
        trace, outputs = self.trace, [self.graph.results[position] for position in seeded]
        grads = [self.parameter(output.type) for output in outputs]
        seeds = [Term(g, (value_of(self.parameter(control.FLAG)),) if flags else ()) for g in grads]
        targets = {i: value for i, value in enumerate(self.parameters) if needed[i]}
        reverse = Reverse(trace, targets.values())
        found = reverse.run(list(self.graph.nodes), zip(outputs, seeds, strict=True))
        if trace.lifted:
            raise GradientError(
                "A custom backward reads a tensor that its forward did not save, or draws random "
                "numbers, which a graph cannot follow. Pass it to ctx.save_for_backward."
            )
        terms = {i: found[value] for i, value in targets.items() if value in found}
        flagged = [i for i, term in terms.items() if term.flags]
        results = [term.grad for term in terms.values()]
        results += [flag_of(trace, terms[i].flags) for i in flagged]
        trace.block.results = [trace.read(result) for result in results]
        return list(terms), flagged


class _CallResiduals(Residuals):
    """A saved value is a result of the forward graph and a parameter of the backward graph."""

    def __init__(self, owner: _Differentiation, reverse: Block) -> None:
        super().__init__(owner.trace, owner.graph, reverse)
        self.owner = owner
        self.positions: list[int] = []
        self.inputs: dict[Value, Value] = {}
        for value in owner.parameters:
            if value.defines:
                self.load(value)

    def is_at_hand(self, value: Value) -> bool:
        return value.producer is None

    def is_inner(self, symbol: Symbol) -> bool:
        return super().is_inner(symbol) and self.trace.definitions[symbol].producer is not None

    def load(self, item: Value | Symbol) -> Tensor:
        if isinstance(item, Value) and item.producer is None:
            copy = Value(item.type, self.reverse, None, item.name, dict(item.defines))
            return self.trace.wrap(self.inputs.setdefault(item, copy))
        with editing.inserting(self.trace, self.forward):
            value = self.trace.read(self.in_forward(item))
        if value not in self.forward.results:
            self.forward.results.append(value)
        self.positions.append(self.forward.results.index(value))
        return self.owner.parameter(value.type)


def split(graph: Graph, needed: Sequence[bool], seeded: Sequence[int]) -> Split:
    """A forward graph that saves what its backward graph needs.

    Of several seeds any may be absent on a call, so each then has a flag.
    """
    work = _Differentiation(graph)
    trace, block = work.trace, work.trace.new_block()
    with trace.active(), trace.inside(block):
        reached, flagged = work.write(needed, seeded, flags=len(seeded) > 1)
        residuals = _CallResiduals(work, block)
        residuals.connect()
    inputs = [i for i, value in enumerate(work.parameters) if value in residuals.inputs]
    block.parameters[:0] = [residuals.inputs[work.parameters[i]] for i in inputs]
    return Split(work.graph, Backward(block, inputs, reached, flagged), residuals.positions)


def recomputing(graph: Graph, needed: Sequence[bool], seeded: Sequence[int]) -> Backward:
    """A backward graph that takes no residuals, since it silently repeats the forward pass."""
    work = _Differentiation(graph)
    graph = work.graph
    done = {node for node in graph.walk() if node.op.has_effect}
    with work.trace.active():
        reached, flagged = work.write(needed, seeded, flags=False)
    used = remove_dead_code(graph, silenced=done)
    for node in graph.walk():
        if node in done:
            raise GradientError(
                "This gradient needs the forward pass to run again, which would call Python a "
                "second time. Take first derivatives in training mode, or run imperatively.",
                location=node.source.location,
            )
    inputs = [i for i, value in enumerate(work.parameters) if value in used or value.defines]
    graph.parameters[: len(work.parameters)] = [work.parameters[i] for i in inputs]
    return Backward(graph, inputs, reached, flagged)
