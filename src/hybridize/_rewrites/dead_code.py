"""Removal of what no result and no effect needs, unused loop state and branch results included."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from hybridize._ir import Block, Dim, Node, Value, sizes
from hybridize._ops.control import If, While

Item = Value | Node


class _Needs:
    """What each value and node of a block needs. The block's parameters and outer values need nothing."""

    def __init__(self, block: Block) -> None:
        self.definitions = block.definitions()
        self.owners = {region: node for node in block.walk() for region in node.regions}
        self.homes = {node: home for home in (block, *self.owners) for node in home.nodes}

    def _defining(self, dims: Iterable[Dim]) -> list[Item]:
        found = (self.definitions.get(symbol) for symbol in sizes.symbols_in(dims))
        return [value for value in found if value is not None]

    def of_node(self, node: Node) -> list[Item]:
        needs = self._defining(node.op.sizes())
        if owner := self.owners.get(self.homes[node]):
            needs.append(owner)
        if isinstance(node.op, While):
            body = node.regions[0]
            return [
                *needs,
                *node.operands[:2],
                body.results[0],
                body.parameters[0],
                node.results[0],
            ]
        return [*needs, *node.operands, *(() if node.regions else node.results)]

    def of_value(self, value: Value) -> list[Item]:
        needs = self._defining(value.shape)
        node = value.producer or self.owners.get(value.block)
        if node is None or node not in self.homes:
            return needs
        if not node.regions:
            return [*needs, node]
        index = (node.results if value.producer else value.block.parameters).index(value)
        if isinstance(node.op, If):
            return [*needs, node, *(arm.results[index] for arm in node.regions)]
        body = node.regions[0]
        lane = [node.operands[index + 1], body.parameters[index], body.results[index]]
        return [*needs, node, node.results[index], *(lane if index else ())]


def needed_by(block: Block, roots: Iterable[Item]) -> set[Item]:
    """The roots, and the block's values and nodes that they are computed from."""
    needs, pending = _Needs(block), list(roots)
    live: set[Item] = set()
    while pending:
        item = pending.pop()
        if item not in live:
            live.add(item)
            pending += needs.of_node(item) if isinstance(item, Node) else needs.of_value(item)
    return live


def _sweep(block: Block, live: set[Item]) -> None:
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
            _sweep(region, live)


def remove_dead_code(block: Block, silenced: Collection[Node] = ()) -> set[Item]:
    """Prune a block in place, but for its parameters. The `silenced` effects do not count.

    Returns what is still in use, so a parameter that is not among it is unused.
    """
    effects = [node for node in block.walk() if node.op.has_effect and node not in silenced]
    live = needed_by(block, [*block.results, *effects])
    _sweep(block, live)
    return live
