"""Getting the values of a forward block to the reverse block that needs them.

A reverse block is first written as if it could read the forward block directly. `Residuals.connect`
then finds what it did read, and saves that or, if it is cheap, computes it again.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable

from hybridize._ir import Block, Dim, Node, Symbol, TensorType, Value, sizes
from hybridize._ops import creation, elementwise, gathering, movement, scalar
from hybridize._ops.lists import UniformList
from hybridize._ops.tensor import Tensor, value_of
from hybridize._ops.trace import Trace
from hybridize._rewrites import editing
from hybridize._rewrites.dead_code import remove_dead_code

# A value is computed again if that takes at most this many passes of simple arithmetic.
_BUDGET = 4.0
_NEARLY_FREE = 0.1
_SIMPLE = frozenset(
    ["negative", "abs", "relu", "add", "subtract", "multiply", "maximum", "minimum"]
    + ["equal", "not_equal", "less", "less_equal", "bitwise_and", "bitwise_or", "bitwise_invert"]
)

# What each branch or loop has been made to save, so that a second gradient saves nothing twice.
Saved = dict[tuple[Node, Value | Symbol], Value]


def _is_view(value: Value) -> bool:
    op = value.producer and value.producer.op
    if isinstance(op, elementwise.Elementwise):
        return op.function in ("identity", "stop_gradient")
    return isinstance(op, movement.Reshape | movement.Transpose | movement.BroadcastTo)


class Residuals:
    def __init__(self, trace: Trace, forward: Block, reverse: Block) -> None:
        self.trace, self.forward, self.reverse = trace, forward, reverse
        self.values: dict[Value, Value] = {}
        self.sizes: dict[Symbol, Dim] = {}
        self._recomputed: set[Value] = set()

    def load(self, item: Value | Symbol) -> Tensor:
        """Have the forward block save a value, or a size as a scalar, and fetch it."""
        raise NotImplementedError

    def is_at_hand(self, value: Value) -> bool:
        """Whether the reverse block can get a value without saving it."""
        return value.block is not self.forward

    def is_inner(self, symbol: Symbol) -> bool:
        return self.trace.definitions[symbol].block is self.forward

    def connect(self) -> None:
        reverse = self.reverse
        remove_dead_code(reverse)
        wanted = [value for value in reverse.free_values() if value.block is self.forward]
        symbols = editing.symbols_used(reverse.nodes, reverse.results)
        self._choose(wanted)
        with editing.inserting(self.trace, reverse, reverse.nodes[0] if reverse.nodes else None):
            self._fetch_sizes(symbols)
            for value in wanted:
                self.value(value)
        editing.substitute(reverse, self.values, self.sizes)

    def value(self, value: Value) -> Value:
        """The reverse block's copy of a value."""
        if value.block is not self.forward:
            return value
        if value not in self.values:
            type, node = self.type(value.type), value.producer
            if node is not None and value in self._recomputed:
                self._fetch_sizes(sizes.symbols_in(node.op.sizes()))
                operands = [self.value(operand) for operand in node.operands]
                copy = self.trace.add_node(node.op.substitute(self.sizes), operands, [type]).result
            else:
                copy = self.trace.retype(self.trace.read(self.load(value)), type)
            self.values[value] = copy
        return self.values[value]

    def type(self, type: TensorType) -> TensorType:
        self._fetch_sizes(sizes.symbols_in(type.shape))
        return type.substitute(self.sizes)

    def _fetch_sizes(self, symbols: Iterable[Symbol]) -> None:
        for symbol in symbols:
            if symbol not in self.sizes and self.is_inner(symbol):
                origin = self.trace.definitions[symbol]
                is_number = origin.defines[symbol] is None
                number = self.trace.wrap(self.value(origin)) if is_number else self.load(symbol)
                self.sizes[symbol] = scalar.as_size(number, symbol.signed)

    def in_forward(self, item: Value | Symbol) -> Tensor:
        return self.trace.wrap(item) if isinstance(item, Value) else creation.size_value(item)

    def _choose(self, wanted: Iterable[Value]) -> None:
        roots = set()
        for value in wanted:
            while value.block is self.forward and value.producer and _is_view(value):
                value = value.producer.operands[0]
            roots.add(value)
        costs: dict[Value, float] = dict.fromkeys(roots.intersection(self.forward.parameters), 0)
        for node in self.forward.nodes:
            cost = self._own_cost(node)
            cost += sum(0 if self.is_at_hand(v) else costs.get(v, math.inf) for v in node.operands)
            for value in node.results:
                if cost <= _BUDGET or _is_view(value):
                    self._recomputed.add(value)
                costs[value] = 0 if value in roots else cost

    def _own_cost(self, node: Node) -> float:
        op = node.op
        if isinstance(op, creation.Constant | creation.SizeValue | creation.Iota):
            return 0
        if isinstance(op, gathering.Take | movement.Slice):
            # An enclosing loop would have to save the whole tensor, and on every trip.
            return 1 if node.operands[0].block in (self.forward, self.trace.graph) else math.inf
        if isinstance(
            op, elementwise.Elementwise | elementwise.Where | elementwise.Cast | scalar.AsSize
        ):
            if not node.result.shape or _is_view(node.result):
                return _NEARLY_FREE
            is_costly = isinstance(op, elementwise.Elementwise) and op.function not in _SIMPLE
            return math.inf if is_costly else 1
        return _NEARLY_FREE if node.results and _is_view(node.results[0]) else math.inf


class _RegionResiduals(Residuals):
    def __init__(self, trace: Trace, node: Node, forward: Block, reverse: Block, saved: Saved):
        super().__init__(trace, forward, reverse)
        self.node, self.saved = node, saved

    def is_plain(self, dim: Dim) -> bool:
        """Whether a size is known, and is a valid one, on a run that skips the region."""
        inner = any(map(self.is_inner, sizes.symbols_in([dim])))
        return not inner and bool(sizes.known_at_least(dim, 0))

    def result_for(self, item: Value | Symbol) -> Tensor:
        if (self.node, item) not in self.saved:
            self.saved[self.node, item] = self.save(item)
        return self.trace.wrap(self.saved[self.node, item])

    def save(self, item: Value | Symbol) -> Value:
        """Make the node give one more result, which holds the item."""
        raise NotImplementedError


class BranchResiduals(_RegionResiduals):
    """A saved value is a result of the branch, for which the other arm gives a blank."""

    def load(self, item: Value | Symbol) -> Tensor:
        return self.result_for(item)

    def save(self, item: Value | Symbol) -> Value:
        with editing.inserting(self.trace, self.forward):
            value = self.trace.read(self.in_forward(item))
        blank = value.type.with_shape(dim if self.is_plain(dim) else 0 for dim in value.shape)
        for arm in self.node.regions:
            with editing.inserting(self.trace, arm):
                arm.results.append(
                    value if arm is self.forward else value_of(creation.zeros(blank))
                )
        shape = [dim if self.is_plain(dim) else Symbol() for dim in value.shape]
        return editing.add_result(self.trace, self.node, value.type.with_shape(shape))


class LoopResiduals(_RegionResiduals):
    """A saved value is pushed on a stack that the loop carries: flat, if its shape changes."""

    def is_at_hand(self, value: Value) -> bool:
        return value is self.forward.parameters[0] or super().is_at_hand(value)

    def _is_uniform(self, item: Value | Symbol) -> bool:
        return isinstance(item, Symbol) or all(map(self.is_plain, item.shape))

    def load(self, item: Value | Symbol) -> Tensor:
        trace, counter = self.trace, self.forward.parameters[0]
        if item is counter:
            return trace.wrap(self.node.results[0]) - 1 - trace.wrap(self.reverse.parameters[0])
        stack = self.result_for(item)
        if isinstance(item, Symbol) or self._is_uniform(item):
            return UniformList(stack).get(trace.wrap(self.value(counter)))
        carried = self.forward.parameters[self.node.results.index(value_of(stack))]
        (start,) = self.type(carried.type).shape
        return movement.narrow(stack, 0, start, self.type(item.type).size)

    def save(self, item: Value | Symbol) -> Value:
        with editing.inserting(self.trace, self.forward):
            rows = self.in_forward(item)
            shape = (1, *rows.type.shape) if self._is_uniform(item) else (rows.type.size,)
            rows = movement.reshape_unchecked(rows, shape)
        empty = value_of(rows).type.with_shape((0, *shape[1:]))
        return self._carry(empty, lambda stack: movement.concat([stack, rows]))

    def _carry(self, empty: TensorType, push: Callable[[Tensor], Tensor]) -> Value:
        trace, node, body = self.trace, self.node, self.forward
        with editing.inserting(trace, editing.block_of(node), node):
            node.operands += (value_of(creation.zeros(empty)),)
        stack = trace.parameter(empty.with_shape((Symbol(), *empty.shape[1:])), block=body)
        with editing.inserting(trace, body):
            body.results.append(value_of(push(stack)))
        return editing.add_result(trace, node, empty.with_shape((Symbol(), *empty.shape[1:])))
