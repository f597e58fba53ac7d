"""The walk back through a graph's nodes, which appends their gradient rules to a trace."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from hybridize._autodiff import activity, regions, segments
from hybridize._autodiff.list_reads import ListReads
from hybridize._autodiff.residuals import Saved
from hybridize._autodiff.totals import Picks, Product, Term, Totals, Window, cleaned
from hybridize._ir import Node, Source, Value
from hybridize._ops import control, elementwise, gathering, movement, products, reductions
from hybridize._ops.op import Composite, Op, as_tuple
from hybridize._ops.replay import blame
from hybridize._ops.tensor import Tensor
from hybridize._ops.trace import Trace

_MOVES = (movement.Reshape, movement.Transpose, movement.BroadcastTo, movement.Concat)
_WRITES = (movement.UpdateSlice, gathering.Scatter)


def _keeps_zeros(op: Op) -> bool:
    """Whether the op's rule turns zeros into zeros, whatever its operands hold."""
    if isinstance(op, elementwise.Elementwise):
        return op.function in ("identity", "negative", "add", "subtract")
    if isinstance(op, reductions.Reduce):
        return op.kind == "sum"
    return isinstance(op, (*_MOVES, *_WRITES, elementwise.Where, elementwise.Cast))


class Reverse:
    """One backward pass, to the `targets`. It goes on beyond those that are not `leaves`."""

    def __init__(
        self,
        trace: Trace,
        targets: Collection[Value],
        leaves: Collection[Value] = (),
        saved: Saved | None = None,
    ) -> None:
        self.trace, self.targets, self.leaves = trace, set(targets), set(leaves)
        self.saved: Saved = {} if saved is None else saved
        self.active = set(targets)
        self.loop_depth = 0
        self._reads = ListReads(trace)
        self._found: dict[Value, Term] = {}
        self._sources: dict[Source, Source] = {}

    def run(self, nodes: Sequence[Node], seeds: Iterable[tuple[Value, Term]]) -> dict[Value, Term]:
        """The gradients of the targets that the seeds reach, as plain terms that are clean."""
        activity.spread(self.active, nodes)
        totals = Totals(self.trace)
        for value, seed in seeds:
            if value in self.active:
                totals.add(value, seed)
        self.sweep(nodes, totals)
        for value in list(totals.terms):
            self._note(value, totals)
        return {value: cleaned(self.trace, term) for value, term in self._found.items()}

    def _note(self, value: Value, totals: Totals) -> None:
        if value in self.targets and (term := totals.pop(value)) is not None:
            self._found[value] = term
            if value not in self.leaves:
                totals.add(value, term)

    def sweep(self, nodes: Sequence[Node], totals: Totals) -> None:
        runs = [(key, list(run)) for key, run in itertools.groupby(nodes, self._segment_of)]
        for segment, run in reversed(runs):
            if segment is not None:
                self._through_segment(run, totals)
                continue
            for node in reversed(run):
                if any(value in totals for value in node.results):
                    self._step(node, totals)

    def _backward_source(self, forward: Source) -> Source:
        if forward not in self._sources:
            backward = Source(f"{forward.operation}_backward", forward.location, forward.module)
            # Reversing a composite's definition, which this pass wrote, is the same operation.
            self._sources[forward] = self._sources[backward] = backward
        return self._sources[forward]

    def _step(self, node: Node, totals: Totals) -> None:
        try:
            with self.trace.attributed_to(self._backward_source(node.source)):
                for value in node.results:
                    self._note(value, totals)
                if any(value in totals for value in node.results):
                    self._reads.visit(node, totals)
                    self._through(node, totals)
                for value in node.results:
                    totals.terms.pop(value, None)
        except Exception as error:
            blame(error, node)
            raise

    def _through(self, node: Node, totals: Totals) -> None:
        op = node.op
        if isinstance(op, control.If):
            regions.reverse_branch(self, node, totals)
        elif isinstance(op, control.While):
            regions.reverse_loop(self, node, totals)
        elif self.active.isdisjoint(node.operands):
            return
        elif isinstance(op, Composite) and not op.has_gradient_rule:
            self._through_definition(node, totals)
        elif isinstance(op, movement.Reshape) and node.result.type == node.operands[0].type:
            _transfer(totals, node.result, node.operands[0])
        else:
            if isinstance(op, movement.Transpose) and op.axes == (1, 0):
                for product in totals.pop_products(node.result):
                    totals.add(node.operands[0], product.transposed())
            self._through_rule(node, totals)

    def _through_rule(self, node: Node, totals: Totals) -> None:
        incoming = [totals.pop(value) for value in node.results]
        pairs = zip(node.operands, activity.smooth_operands(node), strict=True)
        needed = [smooth and operand in self.active for operand, smooth in pairs]
        operands = [self.trace.wrap(value) for value in node.operands]
        # Results that count on different runs go through the rule one set at a time.
        for flags in dict.fromkeys(term.flags for term in incoming if term is not None):
            terms = [
                term if term is not None and term.flags == flags else None for term in incoming
            ]
            for position, term in self._apply_rule(node, terms, operands, list(needed)):
                totals.add(node.operands[position], self._reads.narrowed(node, position, term))

    def _apply_rule(
        self, node: Node, terms: list[Term | None], operands: list[Tensor], needed: list[bool]
    ) -> list[tuple[int, Term]]:
        op, first = node.op, next(term for term in terms if term is not None)
        grad, flags = first.grad, first.flags
        if isinstance(op, movement.Slice):
            return [(0, Window(grad, flags, first.clean, op=op))]
        if isinstance(op, gathering.Take):
            return [(0, Picks(grad, flags, first.clean, axis=op.axis, indices=operands[1]))]
        found: list[tuple[int, Term]] = []
        if isinstance(op, products.MatMul):
            for position, left, right in _factors(grad, operands, needed):
                zeroed = (left, right)[position] if first.clean else None
                found.append((position, Product(right, flags, not flags, left=left, zeroed=zeroed)))
                needed[position] = False
        # The update's gradient is read first, so that the other can be written in place.
        masks = [needed]
        if isinstance(op, _WRITES):
            masks = [[False, *needed[1:]], [needed[0], *(False for _ in needed[1:])]]
        grads = [None if term is None else term.grad for term in terms]
        results = [self.trace.wrap(value) for value in node.results]
        for mask in filter(any, masks):
            for position, part in enumerate(op.gradients(grads, results, operands, mask)):
                if mask[position] and part is not None:
                    clean = first.clean and _keeps_zeros(op)
                    found.append((position, replace(first, grad=part, clean=clean)))
        return found

    def _through_definition(self, node: Node, totals: Totals) -> None:
        """The forward pass keeps the composite whole. Its definition is run here, and reversed."""
        start = len(self.trace.block.nodes)
        results = as_tuple(node.op_as(Composite).decompose(*map(self.trace.wrap, node.operands)))
        self._through_copy(start, zip(node.results, results, strict=True), totals)

    def _through_copy(
        self, start: int, results: Iterable[tuple[Value, Tensor]], totals: Totals
    ) -> None:
        nodes = self.trace.block.nodes[start:]
        activity.spread(self.active, nodes)
        for value, copy in results:
            term = totals.pop(value)
            if term is not None and self.trace.read(copy) in self.active:
                totals.add(self.trace.read(copy), term)
        self.sweep(nodes, totals)

    def _segment_of(self, node: Node) -> object:
        segment = segments.segment_of(node)
        if segment is None or not self.targets.isdisjoint(node.results):
            return None
        return segment if segments.can_repeat(node) else None

    def _through_segment(self, nodes: list[Node], totals: Totals) -> None:
        wanted = [value for node in nodes for value in node.results if value in totals]
        if not wanted:
            return
        repetition = segments.Repetition(self.trace, nodes)
        copies = {old: new for old, new in repetition.copies.items() if old in self.active}
        self.active.update(copies.values())
        start = len(self.trace.block.nodes)
        for node in nodes:
            repetition.step(node)
        self._through_copy(start, [(value, repetition.values[value]) for value in wanted], totals)
        for value, copy in copies.items():
            _transfer(totals, copy, value)


def _transfer(totals: Totals, source: Value, destination: Value) -> None:
    """Hand a gradient to a value with the same contents, term by term where the types allow."""
    if source.type == destination.type:
        for term in totals.terms.pop(source, []):
            totals.add(destination, term)
    elif (total := totals.pop(source)) is not None:
        totals.add(destination, total)


def _factors(
    grad: Tensor, operands: Sequence[Tensor], needed: Sequence[bool]
) -> list[tuple[int, Tensor, Tensor]]:
    """The operands of a product that look like weights, with the factors of their gradients."""
    a, b = operands
    found = []
    if needed[0] and a.ndim == b.ndim == 2 and b.type.shape[1] == 1:
        found.append((0, products.matrix_transpose(grad), products.matrix_transpose(b)))
    if needed[1] and b.ndim == 2:
        found.append((1, products.as_rows(a), products.as_rows(grad)))
    return found
