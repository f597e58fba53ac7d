"""A graph compiled for this CPU."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from hybridize._ir import Graph
from hybridize._ops.op import Array
from hybridize._ops.replay import evaluate_graph
from hybridize._ops.verifier import verify


class Executable:
    def __init__(
        self, graph: Graph, weights: Collection[int] = (), precision: str = "float32"
    ) -> None:
        verify(graph)
        self.graph = graph

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        return [result.copy() for result in evaluate_graph(self.graph, arrays)]
