"""The gradients of branches and loops.

What a region reads from outside has its gradient so far handed in, and gets it back with the
region's share added. A partial read then costs only its own size.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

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
from hybridize._ir import Block, Node, Symbol, TensorType, Value, dtypes, sizes
from hybridize._ops import control, creation, movement
from hybridize._ops.tensor import Tensor, value_of
from hybridize._ops.trace import Trace

if TYPE_CHECKING:
    from hybridize._autodiff.reverse import Reverse

T = TypeVar("T")
# A term, given the results of a node that has yet to be added.
Outcome = Callable[[Any], Term]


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


class _ReverseBranch:
    """The branch that reverses whichever arm the forward one took."""

    def __init__(self, reverse: Reverse, node: Node) -> None:
        self.reverse, self.trace, self.node = reverse, reverse.trace, node
        self.blocks = [self.trace.new_block() for _ in node.regions]
        self.types: list[TensorType] = []
        self.factors: dict[tuple[Any, ...], int] = {}
        self.row_counts: dict[tuple[sizes.Dim, ...], Symbol] = {}

    def _in_each_arm(self, make: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
        made = []
        for block, item in zip(self.blocks, items, strict=True):
            with self.trace.inside(block):
                made.append(make(item))
        return made

    def _add_result(self, type: TensorType, values: Sequence[Value]) -> int:
        for block, value in zip(self.blocks, values, strict=True):
            block.results.append(value)
        self.types.append(type)
        return len(self.types) - 1

    def _flags(self, terms: Sequence[Term | None]) -> list[int]:
        if all(map(_is_certain, terms)):
            return []
        flags = self._in_each_arm(lambda term: _exported_flag(self.trace, term), terms)
        return [self._add_result(control.FLAG, flags)]

    def _total(self, value: Value, terms: Sequence[Term | None]) -> Outcome:
        trace, type = self.trace, self.trace.refine_type(value.type)
        grads = self._in_each_arm(lambda term: _exported(trace, term, type), terms)
        grad, flags = self._add_result(type, grads), self._flags(terms)
        return lambda ends: Term(trace.wrap(ends[grad]), tuple(ends[flag] for flag in flags))

    def _product(self, value: Value, terms: Sequence[Product | None]) -> Outcome:
        """Hand the factors on to the enclosing loop. An arm that has none gives no rows."""
        trace, type = self.trace, self.trace.refine_type(value.type)
        counts = tuple(0 if term is None else term.left.type.shape[0] for term in terms)

        def factor(name: str, width: sizes.Dim) -> int:
            parts = [term and (x := getattr(term, name), term.mask_for(x)) for term in terms]
            key = (counts, width, *(part and (value_of(part[0]), part[1]) for part in parts))
            if key not in self.factors:
                rows = self.row_counts.setdefault(counts, Symbol())
                arms = [
                    (p, type.with_shape((n, width))) for p, n in zip(parts, counts, strict=True)
                ]
                values = self._in_each_arm(lambda arm: export(*arm), arms)
                self.factors[key] = self._add_result(type.with_shape((rows, width)), values)
            return self.factors[key]

        def export(part: tuple[Tensor, Flags] | None, type: TensorType) -> Value:
            return _exported(trace, part and Term(*part, clean=False), type)

        left, right = factor("left", type.shape[0]), factor("grad", type.shape[1])
        flags = self._flags(terms)
        return lambda ends: Product(
            trace.wrap(ends[right]), tuple(ends[f] for f in flags), left=trace.wrap(ends[left])
        )

    def run(self, totals: Totals) -> None:
        reverse, node = self.reverse, self.node
        incoming = [totals.pop(result) for result in node.results]
        before = {v: totals.pop_all_but_products(v) for v in _active_free_values(reverse, node)}

        def sweep(arm: Block) -> Totals:
            inner = Totals(self.trace)
            for value, term in [*before.items(), *zip(arm.results, incoming, strict=False)]:
                if term is not None and value in reverse.active:
                    inner.add(value, term)
            reverse.sweep(arm.nodes, inner)
            return inner

        arms = self._in_each_arm(sweep, node.regions)
        pending: list[tuple[Value, Outcome]] = []
        for value, term in before.items():
            if reverse.loop_depth:
                pairs = itertools.zip_longest(*(arm.pop_products(value) for arm in arms))
                pending += [(value, self._product(value, pair)) for pair in pairs]
            after = self._in_each_arm(operator.methodcaller("pop", value), arms)
            if any(found is not term for found in after):
                pending.append((value, self._total(value, after)))
            elif term is not None:
                totals.add(value, term)
        if not pending:
            return
        for arm, block in zip(node.regions, self.blocks, strict=True):
            BranchResiduals(self.trace, node, arm, block, reverse.saved).connect()
        results = self.trace.add_node(control.If(), node.operands, self.types, self.blocks).results
        for value, outcome in pending:
            totals.add(value, outcome(results))


def reverse_branch(reverse: Reverse, node: Node, totals: Totals) -> None:
    _ReverseBranch(reverse, node).run(totals)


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
            self.reverse.loop_depth += 1
            self.reverse.sweep(body.nodes, self.totals)
            self.reverse.loop_depth -= 1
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
        pending: list[tuple[Value, Outcome]] = []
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
    ) -> Outcome:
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

    def _defer(self, value: Value, product: Product) -> Outcome:
        """Collect the factors of a weight's gradient, to multiply them once after the loop."""
        trace = self.trace
        rows, columns = trace.refine_type(value.type).shape
        left = self._stack(product.left, product.mask_for(product.left), rows)
        right = self._stack(product.grad, product.mask_for(product.grad), columns)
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
