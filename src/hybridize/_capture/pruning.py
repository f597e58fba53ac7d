"""Removing what no result or effect needs. Merging paths leaves much of that behind."""

from __future__ import annotations

from hybridize._ir import Block, Graph, Node, Value, sizes
from hybridize._ops import control


class _Marker:
    def __init__(self, graph: Graph) -> None:
        self.definitions = graph.definitions()
        self.owners = {region: node for node in graph.walk() for region in node.regions}
        self.live: set[Value | Node] = set()
        self.pending: list[Value | Node] = [*graph.results]
        self.pending += [node for node in graph.walk() if node.op.has_effect]
        self.homes = {node: block for block in (graph, *self.owners) for node in block.nodes}

    def run(self) -> set[Value | Node]:
        while self.pending:
            item = self.pending.pop()
            if item not in self.live:
                self.live.add(item)
                self.pending += (
                    self._of_node(item) if isinstance(item, Node) else self._of_value(item)
                )
        return self.live

    def _of_node(self, node: Node) -> list[Value | Node]:
        needs: list[Value | Node] = [self.definitions[s] for s in sizes.symbols_in(node.op.sizes())]
        needs += [owner] if (owner := self.owners.get(self.homes[node])) else []
        if isinstance(node.op, control.While):
            return [*needs, *node.operands[:2], node.regions[0].results[0]]
        return [*needs, *node.operands, *(() if node.regions else node.results)]

    def _of_value(self, value: Value) -> list[Value | Node]:
        needs: list[Value | Node] = [self.definitions[s] for s in sizes.symbols_in(value.shape)]
        node = value.producer or self.owners.get(value.block)
        if node is None or not node.regions:
            return [*needs, node] if node else needs
        index = (node.results if value.producer else value.block.parameters).index(value)
        if isinstance(node.op, control.If):
            return [*needs, node, *(arm.results[index] for arm in node.regions)]
        body = node.regions[0]
        lane = [node.operands[index + 1], body.parameters[index], body.results[index]]
        return [*needs, node, node.results[index], *(lane if index else ())]


def _sweep(block: Block, live: set[Value | Node]) -> None:
    block.nodes[:] = [node for node in block.nodes if node in live]
    for node in (node for node in block.nodes if node.regions):
        is_loop = isinstance(node.op, control.While)
        kept = [i for i, value in enumerate(node.results) if value in live or (is_loop and not i)]
        node.results = tuple(node.results[i] for i in kept)
        for region in node.regions:
            region.results = [region.results[i] for i in kept]
            _sweep(region, live)
        if is_loop:
            node.regions[0].parameters = [node.regions[0].parameters[i] for i in kept]
            node.operands = (node.operands[0], *(node.operands[i + 1] for i in kept))


def prune(graph: Graph) -> set[Value]:
    """Prune the graph in place, but for its parameters. Returns those that it uses."""
    live = _Marker(graph).run()
    _sweep(graph, live)
    return {parameter for parameter in graph.parameters if parameter in live}
