"""Calling a graph on tensors: natively, as one entry on the tape."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from hybridize._cpu.executable import Executable
from hybridize._ir import Graph
from hybridize._ops.mode import mode
from hybridize._ops.replay import run_graph
from hybridize._ops.tensor import Tensor, wrap


class GraphRunner:
    """`weights` are the positions of the parameters that seldom change."""

    def __init__(
        self, graph: Graph, weights: Collection[int] = (), precision: str = "float32"
    ) -> None:
        self.graph = graph
        self.executable = Executable(graph, weights, precision)

    def __call__(self, tensors: Sequence[Tensor], inference: bool = False) -> list[Tensor]:
        """With `inference`, the inference plan runs, and a backward pass recomputes."""
        if mode.trace is not None:
            return run_graph(self.graph, tensors)
        return [wrap(array) for array in self.executable([tensor._data for tensor in tensors])]
