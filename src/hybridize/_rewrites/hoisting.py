"""Moving what is the same on every trip out of a loop, so that its gradient is taken only once."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress

from hybridize._errors import HybridizeError
from hybridize._ir import Block, Node, Symbol, TensorType
from hybridize._ops import checks, creation, elementwise, movement, products, reductions
from hybridize._ops.op import Op
from hybridize._ops.trace import Scope, Trace
from hybridize._rewrites import editing

# Ops that cannot fail on operands that their type rule accepts. Fills are cheaper where they are.
_HARMLESS = (
    *(creation.Constant, creation.SizeValue),
    *(elementwise.Elementwise, elementwise.Where, elementwise.Cast),
    *(movement.Reshape, movement.Transpose, movement.Slice, movement.Concat),
    *(products.MatMul, reductions.Reduce),
)


def knowledge_after(passed: Iterable[checks.CheckSize]) -> Scope:
    trace = Trace()
    with trace.active(), suppress(HybridizeError):  # checks that contradict: no run gets there
        for check in passed:
            checks.enforce(check)
    return trace.scope


def needs_no_check(op: Op, types: Iterable[TensorType], known: Scope | None = None) -> bool:
    """Whether an op can run ahead of the checks that stand before it, or on no trip at all."""
    trace = Trace(strict=True)
    if known is not None:
        trace.scope.facts, trace.scope.checked = known.facts, set(known.checked)
    try:
        with trace.active():
            op.substitute(trace.scope.facts).infer(*map(trace.refine_type, types))
    except HybridizeError:
        return False
    return not trace.graph.nodes


def are_outer(trace: Trace, body: Block, symbols: Iterable[Symbol]) -> bool:
    return all(trace.definitions[symbol].block is not body for symbol in symbols)


def hoist_invariants(trace: Trace, loop: Node, known: Scope) -> None:
    body, outside = loop.regions[0], editing.block_of(loop)
    state = zip(loop.operands[2:], body.parameters[1:], body.results[1:], strict=True)
    unchanged = {
        now: first for first, now, after in state if now is after and now.type == first.type
    }
    if unchanged:
        editing.substitute(body, unchanged, {})
    staying, leaving = [], []
    for node in body.nodes:
        if (
            isinstance(node.op, _HARMLESS)
            and all(value.block is not body for value in node.operands)
            and are_outer(trace, body, node.symbols())
            and needs_no_check(node.op, [value.type for value in node.operands], known)
        ):
            node.result.block = outside
            leaving.append(node)
        else:
            staying.append(node)
    position = outside.nodes.index(loop)
    outside.nodes[position:position] = leaving
    body.nodes = staying
