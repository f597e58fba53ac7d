"""The gradients of branches and loops.

What a region reads from outside has its gradient so far handed in, and gets it back with the
region's share added. A partial read then costs only its own size.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from hybridize._autodiff.residuals import BranchResiduals, LoopResiduals
from hybridize._autodiff.totals import (
    Flags,
    Product,
    Term,
    Totals,
    cleaned,
    either,
    flag_of,
    masked,
)
from hybridize._ir import Node, Symbol, TensorType, Value, dtypes, sizes
from hybridize._ops import control, creation, movement
from hybridize._ops.tensor import Tensor
from hybridize._ops.trace import Trace

if TYPE_CHECKING:
    from hybridize._autodiff.reverse import Reverse


def _active_free_values(reverse: Reverse, node: Node) -> list[Value]:
    free = dict.fromkeys(value for region in node.regions for value in region.free_values())
    return [value for value in free if value in reverse.active]


def _exported(trace: Trace, term: Term | None, type: TensorType) -> Value:
    """A gradient as it leaves a region: zeros where there is none."""
    grad = creation.zeros(type) if term is None else cleaned(trace, term).grad
    return trace.retype(trace.read(grad), type)


def _exported_flag(trace: Trace, term: Term | None) -> Value:
    flag = creation.number(False, dtypes.bool_) if term is None else flag_of(trace, term.flags)
    return trace.read(flag)


def _is_certain(term: Term | None) -> bool:
    return term is not None and not term.flags


def reverse_branch(reverse: Reverse, node: Node, totals: Totals) -> None:
    trace, outer = reverse.trace, _active_free_values(reverse, node)
    incoming = [totals.pop(result) for result in node.results]
    before = {value: totals.pop_all_but_products(value) for value in outer}
    blocks, after = [], []
    for arm in node.regions:
        blocks.append(trace.new_block())
        with trace.inside(blocks[-1]):
            inner = Totals(trace)
            for value, term in [*before.items(), *zip(arm.results, incoming, strict=False)]:
                if term is not None and value in reverse.active:
                    inner.add(value, term)
            reverse.sweep(arm.nodes, inner)
            after.append({value: inner.pop(value) for value in outer})
    changed = [v for v in outer if any(found[v] is not before[v] for found in after)]
    flagged = [v for v in changed if not all(_is_certain(found[v]) for found in after)]
    types = [trace.refine_type(value.type) for value in changed]
    for arm, block, found in zip(node.regions, blocks, after, strict=True):
        with trace.inside(block):
            grads = [_exported(trace, found[v], t) for v, t in zip(changed, types, strict=True)]
            block.results = grads + [_exported_flag(trace, found[value]) for value in flagged]
        BranchResiduals(trace, node, arm, block, reverse.saved).connect()
    if changed:
        types += [control.FLAG] * len(flagged)
        results = trace.add_node(control.If(), node.operands, types, blocks).results
        flags = dict(zip(flagged, results[len(changed) :], strict=True))
        for value, grad in zip(changed, results, strict=False):
            before[value] = Term(trace.wrap(grad), (flags[value],) if value in flags else ())
    for value, term in before.items():
        if term is not None:
            totals.add(value, term)


@dataclass
class _Carried:
    """A piece of the reverse loop's state."""

    parameter: Value
    initial: Value
    following: Value


class _ReverseLoop:
    """The loop that takes a forward loop's trips from the last to the first.

    `certain` has the positions of the state that gets a gradient, and whether it does on every
    trip. That is a guess, which `build` tests.
    """

    def __init__(self, reverse: Reverse, node: Node, certain: dict[int, bool]) -> None:
        self.reverse, self.trace, self.node, self.certain = reverse, reverse.trace, node, certain
        self.body, self.outside = node.regions[0], self.trace.block
        self.block = self.trace.new_block()
        self.counter = self._parameter(control.COUNTER)
        self.totals = Totals(self.trace)
        self.given: dict[int | Value, Term] = {}
        self.left: dict[int, Term | None] = {}
        self.state: list[_Carried] = []
        self.stacks: dict[tuple[Value, Flags], Value] = {}

    def _parameter(self, type: TensorType) -> Value:
        return self.trace.read(self.trace.parameter(type, block=self.block))

    def _receive(self, type: TensorType, certain: bool) -> Term:
        grad = self.trace.wrap(self._parameter(type))
        return Term(grad, () if certain else (self._parameter(control.FLAG),))

    def build(self, before: dict[Value, Term | None]) -> dict[int, bool]:
        """Write one trip. Returns the guess, widened by what the trip turned out to do."""
        trace, body = self.trace, self.body
        for value, term in before.items():
            self.given[value] = self._receive(trace.refine_type(value.type), _is_certain(term))
        for position, certain in self.certain.items():
            forward = body.parameters[position]
            type = forward.type.substitute({symbol: Symbol() for symbol in forward.defines})
            self.given[position] = self._receive(trace.refine_type(type), certain)
        with trace.inside(self.block):
            for key, term in self.given.items():
                value = body.results[key] if isinstance(key, int) else key
                if value in self.reverse.active:
                    self.totals.add(value, term)
            self.reverse.sweep(body.nodes, self.totals)
            self.left = {i: self.totals.pop(value) for i, value in enumerate(body.parameters)}
        return {
            position: self.certain.get(position, False) and _is_certain(term)
            for position, term in self.left.items()
            if term is not None or position in self.certain
        }

    def finish(
        self, incoming: dict[int, Term], before: dict[Value, Term | None], totals: Totals
    ) -> None:
        """Add the loop to the graph, and its results to the totals."""
        pending: list[tuple[Value, Callable[[dict[Value, Value]], Term]]] = []
        for position in self.certain:
            first = incoming.get(position), self.node.results[position].type
            last = self.left[position], self.body.parameters[position].type
            carried = self._carry(self.given[position], first, last)
            pending.append((self.node.operands[position + 1], carried))
        for value, term in before.items():
            pending += [(value, self._defer(value, p)) for p in self.totals.pop_products(value)]
            with self.trace.inside(self.block):
                after = self.totals.pop(value)
            if after is not self.given[value]:
                carried = self._carry(self.given[value], (term, value.type), (after, value.type))
                pending.append((value, carried))
            elif term is not None:
                totals.add(value, term)
        results = self._emit() if pending else {}
        for value, outcome in pending:
            if value in self.reverse.active:
                totals.add(value, outcome(results))

    def _carry(
        self,
        given: Term,
        first: tuple[Term | None, TensorType],
        last: tuple[Term | None, TensorType],
    ) -> Callable[[dict[Value, Value]], Term]:
        trace, parameter = self.trace, self.trace.read(given.grad)

        def export(term: Term | None, type: TensorType) -> list[Value]:
            pairs = zip(parameter.shape, type.shape, strict=True)
            type = type.with_shape(b if a in parameter.defines else a for a, b in pairs)
            return [
                _exported(trace, term, type),
                *(_exported_flag(trace, term) for _ in given.flags),
            ]

        initial = export(*first)
        with trace.inside(self.block):
            following = export(*last)
        self.state += map(_Carried, [parameter, *given.flags], initial, following)
        return lambda ends: Term(trace.wrap(ends[parameter]), tuple(ends[f] for f in given.flags))

    def _defer(self, value: Value, product: Product) -> Callable[[dict[Value, Value]], Term]:
        """Collect the factors of a weight's gradient, to multiply them once after the loop."""
        trace, flags = self.trace, () if product.clean else product.flags
        rows, columns = trace.refine_type(value.type).shape
        left = self._stack(product.left, flags, rows)
        right = self._stack(product.grad, flags, columns)
        seen = self._parameter(control.FLAG)
        with trace.inside(self.block):
            now = flag_of(trace, either([product, Term(product.grad, (seen,))]))
        self.state.append(_Carried(seen, _exported_flag(trace, None), trace.read(now)))

        def outcome(ends: dict[Value, Value]) -> Term:
            grads = trace.retype(ends[right], value.type.with_shape((ends[left].shape[0], columns)))
            return Product(trace.wrap(grads), (ends[seen],), left=trace.wrap(ends[left]))

        return outcome

    def _stack(self, rows: Tensor, flags: Flags, width: sizes.Dim) -> Value:
        trace, key = self.trace, (self.trace.read(rows), flags)
        if key not in self.stacks:
            stack = self.stacks[key] = self._parameter(TensorType(rows.dtype, (Symbol(), width)))
            with trace.inside(self.block):
                rows = movement.reshape_unchecked(rows, (rows.type.shape[0], width))
                longer = movement.concat([trace.wrap(stack), masked(trace, rows, flags)])
            empty = creation.full((0, width), 0, rows.dtype)
            self.state.append(_Carried(stack, trace.read(empty), trace.read(longer)))
        return self.stacks[key]

    def _emit(self) -> dict[Value, Value]:
        trace, block = self.trace, self.block
        go_on = trace.read(flag_of(trace, ()))
        with trace.inside(block):
            block.results = [trace.read(flag_of(trace, ())), *(c.following for c in self.state)]
        block.parameters = [self.counter, *(carried.parameter for carried in self.state)]
        LoopResiduals(trace, self.node, self.body, block, self.reverse.saved).connect()
        operands = [self.node.results[0], go_on, *(carried.initial for carried in self.state)]
        results = control.emit_loop(trace, operands, block)
        return dict(zip(block.parameters, results, strict=True))


def reverse_loop(reverse: Reverse, node: Node, totals: Totals) -> None:
    incoming = {i: term for i, value in enumerate(node.results) if (term := totals.pop(value))}
    before = {v: totals.pop_all_but_products(v) for v in _active_free_values(reverse, node)}
    certain = {position: _is_certain(term) for position, term in incoming.items()}
    while True:
        loop = _ReverseLoop(reverse, node, certain)
        certain = loop.build(before)
        if certain == loop.certain:
            break
    loop.finish(incoming, before, totals)
