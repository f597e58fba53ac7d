"""A captured graph in the ops that every release knows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from hybridize._errors import CaptureError
from hybridize._formats.hz.attributes import is_stored
from hybridize._ir import Block, Graph, Node, Value, sizes
from hybridize._ops import Tensor
from hybridize._ops.op import Composite, as_tuple
from hybridize._ops.replay import Replay, rebuild


def portable_graph(graph: Graph, result_count: int | None = None) -> Graph:
    """A copy with the first results only, without dead code or composites from outside the core."""
    graph = rebuild(graph, _Decomposing())
    while not all(is_stored(node.op) for node in graph.walk()):
        graph = rebuild(graph, _Decomposing())
    graph.results = graph.results[:result_count]
    remove_dead_nodes(graph)
    return graph


class _Decomposing(Replay):
    def node(self, node: Node, operands: list[Tensor]) -> Sequence[Tensor]:
        if is_stored(node.op):
            return super().node(node, operands)
        if not isinstance(node.op, Composite):
            raise CaptureError(
                f"{node.source.operation} runs as Python code, so it cannot be saved. "
                "Call it before or after the model."
            )
        return as_tuple(node.op.substitute(self.sizes).decompose(*operands))


def remove_dead_nodes(graph: Graph) -> None:
    """Drop, in place, the nodes that no result and no effect needs."""
    definitions, live = graph.definitions(), set[Value]()

    def sweep(block: Block) -> None:
        def need(values: Any, symbols: Any) -> None:
            live.update(values, (definitions[symbol] for symbol in symbols))

        need(block.results, sizes.symbols_in(d for v in block.results for d in v.shape))
        kept = []
        for node in reversed(block.nodes):
            if node.has_effect or live.intersection(node.results):
                for region in node.regions:
                    sweep(region)
                need(node.operands, node.symbols())
                kept.append(node)
        need((), sizes.symbols_in(d for v in block.parameters for d in v.shape))
        block.nodes = kept[::-1]

    sweep(graph)
