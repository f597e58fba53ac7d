"""Moving nodes out of the region of a loop or a branch. Callers say which are worth it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress

from hybridize._errors import HybridizeError
from hybridize._ir import Block, Node, Symbol, TensorType, Value
from hybridize._ops import checks
from hybridize._ops.gathering import Take
from hybridize._ops.op import Op
from hybridize._ops.trace import Scope, Trace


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


def cannot_fail(node: Node, known: Scope | None = None) -> bool:
    """Whether a node is safe to run early and needlessly, given only what is `known` of sizes."""
    if node.regions or node.op.has_effect or node.op.runs_on_host or isinstance(node.op, Take):
        return False
    if any(result.defines for result in node.results):
        return False
    return not node.symbols() or needs_no_check(node.op, [x.type for x in node.operands], known)


def needs_of(node: Node, definitions: Mapping[Symbol, Value]) -> list[Value]:
    """A node's operands, and the values that define its sizes."""
    return [*node.operands, *(definitions[symbol] for symbol in node.symbols())]


def lift_out(
    region: Block,
    outer: Block,
    definitions: Mapping[Symbol, Value],
    known: Scope,
    is_wanted: Callable[[Node], bool],
) -> Iterator[Node]:
    """Take out of a region the wanted nodes that can run before it, for the caller to place there."""
    staying = []
    for node in region.nodes:
        is_ready = all(value.block is not region for value in needs_of(node, definitions))
        if is_ready and is_wanted(node) and cannot_fail(node, known):
            for result in node.results:
                result.block = outer
            yield node
        else:
            staying.append(node)
    region.nodes = staying
