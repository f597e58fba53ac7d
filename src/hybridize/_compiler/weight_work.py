"""Moving work on weights alone out of loops and branches, and then out of the call altogether."""

from __future__ import annotations

import functools
from collections.abc import Collection

from hybridize._compiler.placement import behind
from hybridize._ir import Block, Graph, Node, Value
from hybridize._ops.checks import CheckSize
from hybridize._ops.control import While
from hybridize._ops.creation import Iota
from hybridize._ops.movement import BroadcastTo, Reshape
from hybridize._ops.replay import rebuild
from hybridize._ops.trace import Scope
from hybridize._rewrites import editing
from hybridize._rewrites.dead_code import remove_dead_code
from hybridize._rewrites.hoisting import cannot_fail, lift_out, needs_of


def _is_worth_storing(node: Node) -> bool:
    """Fills and ranges cost nothing inside the kernel that reads them, but much once stored."""
    return not isinstance(node.op, BroadcastTo | Iota)


class _Hoister:
    def __init__(self, graph: Graph, weights: Collection[int]) -> None:
        self.definitions = graph.definitions()
        self.fixed = {graph.parameters[position] for position in weights}
        self.lifted: set[Value] = set()

    def block(self, block: Block, known: Scope, repeated: list[Block]) -> None:
        """`repeated` holds the blocks from the innermost loop's body down to this one."""
        known = Scope(checked=set(known.checked))
        nodes: list[Node] = []
        for node in block.nodes:
            if isinstance(node.op, CheckSize):
                known.checked.add((node.op.size, node.op.exact))
            for region in node.regions:
                inner = [region] if isinstance(node.op, While) else repeated and [*repeated, region]
                self.block(region, known, inner)
                is_wanted = functools.partial(self._is_worth_lifting, repeated=inner)
                for lifted in lift_out(region, block, self.definitions, known, is_wanted):
                    self.lifted.update(lifted.results)
                    nodes.append(lifted)
            if _is_fixed(node, self.fixed):
                self.fixed.update(node.results)
            nodes.append(node)
        block.nodes = nodes

    def _is_worth_lifting(self, node: Node, repeated: list[Block]) -> bool:
        is_invariant = bool(repeated) and all(
            value.block not in repeated or value in self.lifted
            for value in needs_of(node, self.definitions)
        )
        return (is_invariant or self.fixed.issuperset(node.results)) and _is_worth_storing(node)


def _is_fixed(node: Node, fixed: set[Value]) -> bool:
    return fixed.issuperset(node.operands) and not node.symbols() and cannot_fail(node)


def fixed_values(graph: Graph, weights: Collection[int]) -> set[Value]:
    """The values that depend on the weights alone."""
    fixed = {graph.parameters[position] for position in weights}
    for node in graph.walk():
        if _is_fixed(node, fixed):
            fixed.update(node.results)
    return fixed


def hoist(graph: Graph, weights: Collection[int]) -> Graph:
    """Move loop invariants out of loops, and work on weights out of branches too, in place."""
    hoister = _Hoister(graph, weights)
    hoister.block(graph, Scope(), [])
    if hoister.lifted:
        _merge_equal_work(graph, hoister.fixed)
    return graph


def _merge_equal_work(graph: Graph, fixed: set[Value]) -> None:
    """Each branch and loop that uses a weight has brought its own packing of it."""
    first: dict[object, Node] = {}
    same: dict[Value, Value] = {}
    for node in graph.nodes:
        if node.results and fixed.issuperset(node.results):
            operands = (same.get(operand, operand) for operand in node.operands)
            earlier = first.setdefault((node.op, *operands), node)
            if earlier is not node:
                same.update(zip(node.results, earlier.results, strict=True))
    if same:
        editing.substitute(graph, same, {})
        remove_dead_code(graph)


def _is_alias(node: Node) -> bool:
    """A weight under another shape, which to store would be to copy."""
    return isinstance(node.op, Reshape) and behind(node.result, (Reshape,)).producer is None


def split_prologue(graph: Graph, weights: Collection[int], enabled: bool) -> Graph:
    """Take the work that depends on weights alone out of `graph`, in place.

    Returns it as a graph from the weights. Its results become further parameters of `graph`.
    """
    parameters = [graph.parameters[position] for position in weights]
    fixed = set(parameters)
    derived = set(parameters)
    nodes = []
    for node in graph.nodes:
        if enabled and _is_fixed(node, fixed):
            fixed.update(node.results)
            nodes.append(node)
            if derived.intersection(node.operands) and _is_worth_storing(node):
                derived.update(node.results)
    moved = {node for node in nodes if derived.issuperset(node.results) and not _is_alias(node)}
    graph.nodes = [node for node in graph.nodes if node not in moved]
    used = {value for node in graph.nodes for value in node.reads()}.union(graph.results)
    results = [value for node in nodes if node in moved for value in node.results if value in used]
    prologue = rebuild(Block(parameters, nodes, results))
    remove_dead_code(prologue)
    for value in results:
        value.producer = None
    graph.parameters += results
    return prologue
