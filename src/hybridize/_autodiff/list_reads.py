"""Which items of a list were read, so that the others pass on no gradient.

A list is one tensor, whose gradient has zeros for an item that nothing read. The rules of the ops
that made the item could turn those into NaN, where the tape would not have visited them at all.
"""

from __future__ import annotations

from dataclasses import replace

from hybridize._autodiff.totals import Picks, Term, Totals, Window, flag_of
from hybridize._ir import Dim, Node, Value, dtypes
from hybridize._ops import control, creation, dispatch, elementwise, gathering, movement, reductions
from hybridize._ops.lists import READ_ITEM
from hybridize._ops.tensor import Tensor, value_of
from hybridize._ops.trace import Trace


class ListReads:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self._lists: set[Value] = set()
        self._used_whole: set[Value] = set()
        # For a list, or one that it grows into: the reads of that one, as 1 in each row.
        self._marks: dict[Value, Tensor] = {}

    def visit(self, node: Node, totals: Totals) -> None:
        """Follow lists back through a node, before its gradient is taken."""
        is_read = isinstance(node.op, gathering.Take | movement.Slice)
        if is_read and node.source.operation == READ_ITEM:
            self._lists.add(node.operands[0])
            return
        used_whole = set(node.operands)
        for position, result in enumerate(node.results):
            beginnings = _beginnings(node, position) if result in totals else []
            if result not in self._lists or result in self._used_whole:
                self._marks.pop(result, None)
                self._used_whole.update(beginnings)
                continue
            if beginnings and not self._is_marked(result):
                self._marks[result] = self._marked(result, totals)
            for earlier in beginnings:
                used_whole.discard(earlier)
                self._lists.add(earlier)
                if earlier not in totals:
                    self._marks[earlier] = self._marks[result]
        self._used_whole |= used_whole

    def _is_marked(self, value: Value) -> bool:
        return value in self._marks and self.trace.is_visible(value_of(self._marks[value]))

    def _marked(self, value: Value, totals: Totals) -> Tensor:
        # The last mark is for rows beyond the end.
        shape = (self.trace.refine_type(value.type).shape[0] + 1,)
        reads = [_rows_read(term) for term in totals.terms[value]]
        known = [rows for rows in reads if rows is not None]
        if len(known) < len(reads):
            # A branch or a loop has read it, and only the gradient shows where. If that is zero
            # throughout, all count, so that weights get zeros and not None.
            total = totals.pop(value)
            assert total is not None
            totals.add(value, total)
            is_zero = reductions.all(total.grad == 0)
            return creation.full(shape, 0, dtypes.int64) + is_zero.astype(dtypes.int64)
        marks = creation.full(shape, 0, dtypes.int64)
        for rows in known:
            ones = creation.full(rows.type.shape, 1, dtypes.int64)
            marks = dispatch.apply(gathering.Scatter(0, True), marks, rows, ones)
        return marks

    def narrowed(self, node: Node, position: int, term: Term) -> Term:
        """The gradient of what a node appends to a list, made to count only where it was read."""
        if (
            not isinstance(node.op, movement.Concat)
            or node.op.axis
            or not self._is_marked(node.result)
        ):
            return term
        lengths = [self.trace.refine_type(operand.type).shape[0] for operand in node.operands]
        if not position and not isinstance(lengths[0], int):
            return term
        start: Dim = sum(lengths[:position])
        marks = self._marks[node.result]
        # The list may have been longer at that time than it ended.
        rows = creation.iota(lengths[position]) + creation.size_value(start)
        rows = elementwise.minimum(rows, creation.size_value(marks.type.shape[0] - 1))
        was_read = reductions.any(dispatch.apply(gathering.Take(0), marks, rows) != 0)
        # The list may have had other readers before it grew.
        counts = (was_read | reductions.any(term.grad != 0)) & flag_of(self.trace, term.flags)
        return replace(term, flags=(self.trace.read(counts),), clean=term.clean or not term.flags)


def _rows_read(term: Term) -> Tensor | None:
    if isinstance(term, Picks) and not term.axis:
        return term.indices
    if isinstance(term, Window) and term.op.steps[0] == 1:
        return creation.iota(term.op.shape[0]) + creation.size_value(term.op.starts[0])
    return None


def _beginnings(node: Node, position: int) -> list[Value]:
    """The values that may be the first rows of one of a node's results."""
    op = node.op
    if isinstance(op, control.If):
        return [arm.results[position] for arm in node.regions]
    if isinstance(op, control.While):
        return [node.regions[0].results[position], node.operands[position + 1]]
    is_retyped = (
        isinstance(op, movement.Reshape) and node.result.type.rank == node.operands[0].type.rank
    )
    is_appended = isinstance(op, movement.Concat) and not op.axis
    return [node.operands[0]] if is_retyped or is_appended else []
