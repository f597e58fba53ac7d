"""Removal of what no result and no effect needs, unused loop state and branch results included."""

from __future__ import annotations

from typing import Any

from hybridize._ir import Block, Graph, Node, Value, sizes
from hybridize._ops.control import If, While


def _live(graph: Graph) -> set[Any]:
    definitions = graph.definitions()
    owners = {region: node for node in graph.walk() for region in node.regions}
    homes = {node: block for block in (graph, *owners) for node in block.nodes}
    pending: list[Any] = [*graph.results, *(n for n in graph.walk() if n.op.has_effect)]
    live: set[Any] = set()
    while pending:
        item = pending.pop()
        if item in live:
            continue
        live.add(item)
        if isinstance(item, Value):
            pending += [definitions[symbol] for symbol in sizes.symbols_in(item.shape)]
            pending += _sources(item, item.producer or owners.get(item.block))
            continue
        pending += [definitions[symbol] for symbol in sizes.symbols_in(item.op.sizes())]
        pending += [owners[homes[item]]] if homes[item] in owners else []
        if isinstance(item.op, While):
            body = item.regions[0]
            pending += [*item.operands[:2], body.results[0], body.parameters[0], item.results[0]]
        else:
            pending += item.operands
    return live


def _sources(value: Value, node: Node | None) -> list[Any]:
    if node is None or not node.regions:
        return [] if node is None else [node]
    index = (node.results if value.producer else value.block.parameters).index(value)
    if isinstance(node.op, If):
        return [node, *(arm.results[index] for arm in node.regions)]
    body = node.regions[0]
    carried = [node.operands[index + 1], body.results[index], body.parameters[index]]
    return [node, *carried, node.results[index]] if index else [node]


def _prune(block: Block, live: set[Any]) -> None:
    block.nodes = [node for node in block.nodes if node in live]
    for node in block.nodes:
        if not node.regions:
            continue
        kept = [index for index, result in enumerate(node.results) if result in live]
        node.results = tuple(node.results[index] for index in kept)
        if isinstance(node.op, While):
            node.operands = (node.operands[0], *(node.operands[index + 1] for index in kept))
            node.regions[0].parameters = [node.regions[0].parameters[index] for index in kept]
        for region in node.regions:
            region.results = [region.results[index] for index in kept]
            _prune(region, live)


def remove_dead_code(graph: Graph) -> Graph:
    """Prune a graph in place. Its parameters stay."""
    _prune(graph, _live(graph))
    return graph
