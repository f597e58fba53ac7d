"""A captured graph in the ops that every release knows."""

from __future__ import annotations

from collections.abc import Sequence

from hybridize._errors import CaptureError
from hybridize._formats.hz.attributes import is_stored
from hybridize._ir import Graph, Node
from hybridize._ops import Tensor
from hybridize._ops.op import Composite, as_tuple
from hybridize._ops.replay import Replay, rebuild
from hybridize._rewrites.dead_code import remove_dead_code


def portable_graph(graph: Graph, result_count: int | None = None) -> Graph:
    """A copy with the first results only, without dead code or composites from outside the core."""
    graph = rebuild(graph, _Decomposing())
    while not all(is_stored(node.op) for node in graph.walk()):
        graph = rebuild(graph, _Decomposing())
    graph.results = graph.results[:result_count]
    remove_dead_code(graph)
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
