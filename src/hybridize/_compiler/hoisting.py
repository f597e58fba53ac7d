"""Moving work out of loops, and work on weights alone out of the call altogether."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from hybridize._ir import Block, Graph, Node, Value
from hybridize._ops.checks import CheckSize
from hybridize._ops.control import While
from hybridize._ops.creation import Iota
from hybridize._ops.gathering import Take
from hybridize._ops.movement import BroadcastTo
from hybridize._ops.replay import rebuild
from hybridize._ops.trace import Scope
from hybridize._rewrites.dead_code import remove_dead_code
from hybridize._rewrites.hoisting import needs_no_check


def _is_safe(node: Node, checked: set[Any]) -> bool:
    """Whether a node cannot fail, given only these size checks."""
    if node.regions or node.op.has_effect or node.op.runs_on_host or isinstance(node.op, Take):
        return False
    if any(result.defines for result in node.results):
        return False
    types = [operand.type for operand in node.operands]
    return not node.symbols() or needs_no_check(node.op, types, Scope(checked=checked))


def _is_worth_storing(node: Node) -> bool:
    """Fills and ranges cost nothing inside the kernel that reads them, but much once stored."""
    return not isinstance(node.op, BroadcastTo | Iota)


class _Hoister:
    def __init__(self, graph: Graph, weights: Collection[int]) -> None:
        self.definitions = graph.definitions()
        self.fixed = {graph.parameters[position] for position in weights}
        self.lifted: set[Value] = set()

    def block(self, block: Block, checked: set[Any], repeated: list[Block]) -> None:
        """`repeated` holds the blocks from the innermost loop's body down to this one."""
        nodes, checked = [], set(checked)
        for node in block.nodes:
            if isinstance(node.op, CheckSize):
                checked.add((node.op.size, node.op.exact))
            for region in node.regions:
                inner = [region] if isinstance(node.op, While) else repeated and [*repeated, region]
                self.block(region, checked, inner)
                nodes += self._take_from(region, block, checked, inner)
            if _is_fixed(node, self.fixed):
                self.fixed.update(node.results)
            nodes.append(node)
        block.nodes = nodes

    def _take_from(
        self, region: Block, outer: Block, checked: set[Any], repeated: list[Block]
    ) -> list[Node]:
        moved, kept = [], []
        for node in region.nodes:
            needs = [*node.operands, *(self.definitions[symbol] for symbol in node.symbols())]
            is_ready = all(value.block is not region for value in needs)
            is_invariant = bool(repeated) and all(
                v.block not in repeated or v in self.lifted for v in needs
            )
            is_worthwhile = is_invariant or self.fixed.issuperset(node.results)
            if is_ready and is_worthwhile and _is_worth_storing(node) and _is_safe(node, checked):
                for result in node.results:
                    result.block = outer
                self.lifted.update(node.results)
                moved.append(node)
            else:
                kept.append(node)
        region.nodes = kept
        return moved


def _is_fixed(node: Node, fixed: set[Value]) -> bool:
    return fixed.issuperset(node.operands) and not node.symbols() and _is_safe(node, set())


def fixed_values(graph: Graph, weights: Collection[int]) -> set[Value]:
    """The values that depend on the weights alone."""
    fixed = {graph.parameters[position] for position in weights}
    for node in graph.walk():
        if _is_fixed(node, fixed):
            fixed.update(node.results)
    return fixed


def hoist_invariants(graph: Graph, weights: Collection[int]) -> Graph:
    """Move loop invariants out of loops, and work on weights out of branches too, in place."""
    _Hoister(graph, weights).block(graph, set(), [])
    return graph


def split_prologue(graph: Graph, weights: Collection[int], enabled: bool) -> Graph:
    """Take the work that depends on weights alone out of `graph`, in place.

    Returns it as a graph from the weights. Its results become further parameters of `graph`.
    """
    parameters = [graph.parameters[position] for position in weights]
    fixed, derived, nodes = set(parameters), set(parameters), []
    for node in graph.nodes:
        if enabled and _is_fixed(node, fixed):
            fixed.update(node.results)
            nodes.append(node)
            if derived.intersection(node.operands) and _is_worth_storing(node):
                derived.update(node.results)
    moved = {node for node in nodes if derived.issuperset(node.results)}
    graph.nodes = [node for node in graph.nodes if node not in moved]
    used = {value for node in graph.nodes for value in node.reads()}.union(graph.results)
    results = [value for node in nodes if node in moved for value in node.results if value in used]
    prologue = rebuild(Block(parameters, nodes, results))
    remove_dead_code(prologue)
    for value in results:
        value.producer = None
    graph.parameters += results
    return prologue
