"""Products in a counted loop that do not depend on its state become one large product before it."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Sequence

from hybridize._ir import Dim, Graph, Node, Size, Symbol, Value, sizes
from hybridize._ops import control, creation, dispatch, elementwise, movement, products, scalar
from hybridize._ops.checks import CheckSize
from hybridize._ops.gathering import Take
from hybridize._ops.reductions import Reduce
from hybridize._ops.replay import rebuild
from hybridize._ops.tensor import Tensor, value_of
from hybridize._ops.trace import Scope, Trace
from hybridize._rewrites import editing
from hybridize._rewrites.dead_code import needed_by
from hybridize._rewrites.hoisting import knowledge_after, lift_out, needs_no_check

# The results of all trips are held at once, so a count that no tensor's size bounds must be small.
_MOST_TRIPS = 4096
_POINTWISE = (elementwise.Elementwise, elementwise.Where, elementwise.Cast)
# Fills are cheaper where they are, and composites may hide checks.
_WORTH_LIFTING = (
    *(creation.Constant, creation.SizeValue, *_POINTWISE),
    *(movement.Reshape, movement.Transpose, movement.Slice, movement.Concat),
    *(products.MatMul, Reduce),
)
_CALLS = {"min": elementwise.minimum, "max": elementwise.maximum}


def batch_loop_products(graph: Graph) -> Graph:
    """An equal graph in which `x[t] @ w` inside a loop has become `(x @ w)[t]`."""
    bodies = [node.regions[0] for node in graph.walk() if isinstance(node.op, control.While)]
    if not any(isinstance(node.op, products.MatMul) for body in bodies for node in body.nodes):
        return graph
    trace = Trace()
    graph = rebuild(graph, trace=trace)
    with trace.active():
        streamline_loops(trace, graph.nodes)
    return graph


def streamline_loops(trace: Trace, nodes: Sequence[Node], passed: Sequence[CheckSize] = ()) -> None:
    """Hoist invariants and batch products in the loops among these nodes and within them."""
    passed = list(passed)
    for node in list(nodes):
        if isinstance(node.op, CheckSize):
            passed.append(node.op)
        for region in node.regions:
            streamline_loops(trace, region.nodes, passed)
        if isinstance(node.op, control.While):
            _lift_invariants(trace, node, knowledge_after(passed))
            _batch_products(trace, node)


def _lift_invariants(trace: Trace, loop: Node, known: Scope) -> None:
    """So that products find their weights outside, and each invariant's gradient is taken once."""
    body = loop.regions[0]
    state = zip(loop.operands[2:], body.parameters[1:], body.results[1:], strict=True)
    unchanged = {
        now: first for first, now, after in state if now is after and now.type == first.type
    }
    if unchanged:
        editing.substitute(body, unchanged, {})
    outer = editing.block_of(loop)
    position = outer.nodes.index(loop)
    outer.nodes[position:position] = lift_out(
        body, outer, trace.definitions, known, lambda node: isinstance(node.op, _WORTH_LIFTING)
    )


def _trip_count(trace: Trace, loop: Node) -> Dim | None:
    """The number of trips of a loop that, once begun, makes them all."""
    producer = loop.operands[0].producer
    if producer is None or not editing.constant_flag(loop.regions[0].results[0]):
        return None
    if isinstance(producer.op, creation.Constant):
        return int(producer.op.value) if 1 < producer.op.value <= _MOST_TRIPS else None
    if not isinstance(producer.op, creation.SizeValue):
        return None
    count = producer.op.size
    axes = [trace.definitions[symbol].defines[symbol] for symbol in sizes.symbols_in([count])]
    return None if None in axes else sizes.larger(count, 0)


def _batch_products(trace: Trace, loop: Node) -> None:
    body, count = loop.regions[0], _trip_count(trace, loop)
    if count is None:
        return
    trips = _AllTrips(trace, loop)
    found = [n for n in body.nodes if isinstance(n.op, products.MatMul) and n.result in trips.known]
    if not found:
        return
    needed = needed_by(body, found)
    with editing.inserting(trace, editing.block_of(loop), loop):
        trips.compute([node for node in body.nodes if node in needed], count)
    for node in found:
        node.op, node.operands = Take(0), (value_of(trips.batched[node.result]), body.parameters[0])


class _AllTrips:
    """Computes values of a loop's body for all trips at once, along a new first axis.

    This runs ahead of the body's checks. So indices are clamped, and sizes that do not fit make
    the batch empty: either way the loop then raises before it reads a wrong row.
    """

    def __init__(self, trace: Trace, loop: Node) -> None:
        self.trace, self.loop, self.body = trace, loop, loop.regions[0]
        self.batched: dict[Value, Tensor] = {}
        self.count: Dim = 0
        # The values that depend on the counter alone, each with a size that must not be negative.
        self.known: dict[Value, Dim] = {self.body.parameters[0]: 0}
        for node in self.body.nodes:
            if len(node.results) == 1 and self._reads_known(node):
                room = self._room(node)
                if room is not None:
                    self.known[node.result] = room

    def _is_outer(self, value: Value) -> bool:
        return value.block is not self.body

    def _are_outer(self, dims: Iterable[Dim]) -> bool:
        return all(self._is_outer(self.trace.definitions[s]) for s in sizes.symbols_in(dims))

    def _reads_known(self, node: Node) -> bool:
        origins = [self.trace.definitions[s] for s in sizes.symbols_in(node.op.sizes())]
        shape = node.result.shape
        return (
            all(self._is_outer(v) or v in self.known for v in (*node.operands, *origins))
            and self._are_outer(shape)
            and all(sizes.known_at_least(dim, 0) for dim in shape)
        )

    def _room(self, node: Node) -> Dim | None:
        """None if the node cannot be batched."""
        op, outer = node.op, [self._is_outer(value) for value in node.operands]
        types = [value.type for value in node.operands]
        if isinstance(op, creation.SizeValue):
            return 0
        if isinstance(op, movement.Slice) and outer[0]:
            axis = self._moving_axis(op)
            if axis is None or not needs_no_check(_whole_along(node, axis), types):
                return None
            return types[0].shape[axis] - 1
        if all(outer):
            return None
        if isinstance(op, Take) and outer[0]:
            return types[0].shape[op.axis] - 1
        if isinstance(op, movement.Reshape):
            excess = types[0].size - node.result.type.size
            return sizes.smaller(excess, -excess)
        is_product = isinstance(op, products.MatMul) and outer[1] and types[1].rank == 2
        fits = is_product or isinstance(op, (*_POINTWISE, scalar.AsSize))
        return 0 if fits and needs_no_check(op, types) else None

    def _moving_axis(self, op: movement.Slice) -> int | None:
        axes = [axis for axis, start in enumerate(op.starts) if not self._are_outer([start])]
        is_row = len(axes) == 1 and op.shape[axes[0]] == 1 and self._are_outer(op.steps)
        return axes[0] if is_row else None

    def compute(self, nodes: Sequence[Node], count: Dim) -> None:
        rooms = dict.fromkeys(self.known[node.result] for node in nodes)
        doubts = [room for room in rooms if not sizes.known_at_least(room, 0)]
        tests = [creation.size_value(room) >= 0 for room in doubts]
        if not editing.constant_flag(self.loop.operands[1]):
            tests.append(self.trace.wrap(self.loop.operands[1]))
        if tests:
            runs = functools.reduce(operator.and_, tests)
            count = scalar.as_size(elementwise.where(runs, creation.size_value(count), 0), False)
        self.count = count
        self.batched[self.body.parameters[0]] = creation.iota(count)
        for node in nodes:
            with self.trace.attributed_to(node.source):
                result, shape = self._node(node), (count, *node.result.shape)
                if result.type.shape != shape:
                    result = movement.reshape_unchecked(result, shape)
                self.batched[node.result] = result

    def _node(self, node: Node) -> Tensor:
        op = node.op
        operands = [self.batched.get(v, self.trace.wrap(v)) for v in node.operands]
        if isinstance(op, creation.SizeValue):
            return movement.broadcast_to(self._size(op.size), (self.count,))
        if isinstance(op, scalar.AsSize):
            return operands[0] if op.signed else elementwise.maximum(operands[0], 0)
        if isinstance(op, movement.Reshape):
            return operands[0]
        if isinstance(op, Take):
            return _rows(operands[0], operands[1], op.axis)
        if isinstance(op, movement.Slice):
            axis = self._moving_axis(op)
            assert axis is not None
            window = _whole_along(node, axis)
            is_all = window.shape == operands[0].type.shape and set(window.steps) == {1}
            source = operands[0] if is_all else dispatch.apply(window, operands[0])
            return _rows(source, self._size(op.starts[axis]), axis)
        for position, value in enumerate(node.operands):
            if value in self.batched and value.type.rank < node.result.type.rank:
                ones = (1,) * (node.result.type.rank - value.type.rank)
                shape = (self.count, *ones, *value.shape)
                operands[position] = movement.reshape_unchecked(operands[position], shape)
        return dispatch.apply(op, *operands)

    def _size(self, dim: Dim) -> Tensor:
        if self._are_outer([dim]):
            return creation.size_value(dim)
        if isinstance(dim, Symbol):
            return self.batched[self.trace.definitions[dim]]
        if isinstance(dim, sizes.Call):
            return functools.reduce(
                _CALLS.get(dim.function, functools.partial(_other_call, dim.function)),
                map(self._size, dim.arguments),
            )
        assert isinstance(dim, Size)
        parts = [
            functools.reduce(operator.mul, map(self._size, factors), creation.size_value(scale))
            for factors, scale in sizes.terms(dim).items()
        ]
        return functools.reduce(operator.add, parts)


def _other_call(function: str, a: Tensor, b: Tensor) -> Tensor:
    if function == "floordiv":
        return dispatch.apply(elementwise.Elementwise("floor_divide"), a, b)
    return elementwise.where(a == 1, b, a)


def _whole_along(node: Node, axis: int) -> movement.Slice:
    """A slice's window, widened to all of one axis."""
    op = node.op_as(movement.Slice)
    parts = (op.starts, op.steps, op.shape)
    whole = (0, 1, node.operands[0].shape[axis])
    return movement.Slice(
        *((*part[:axis], dim, *part[axis + 1 :]) for part, dim in zip(parts, whole, strict=True))
    )


def _rows(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    last = creation.size_value(x.type.shape[axis] - 1)
    indices = elementwise.maximum(elementwise.minimum(indices, last), 0)
    return movement.move_axis(dispatch.apply(Take(axis), x, indices), axis, 0)
