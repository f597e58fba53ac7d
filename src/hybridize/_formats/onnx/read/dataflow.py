"""Which of a graph's nodes and names its results need."""

from __future__ import annotations

import graphlib
from collections.abc import Iterable, Sequence

from onnx import GraphProto, NodeProto

from hybridize._errors import FormatError
from hybridize._formats.onnx.read import protos


def _outer_names(graph: GraphProto) -> list[str]:
    own = {value.name for value in (*graph.input, *graph.initializer)}
    own.update(sparse.values.name for sparse in graph.sparse_initializer)
    _, free = needed(graph.node, [value.name for value in graph.output])
    return [name for name in free if name not in own]


def reads(node: NodeProto) -> list[str]:
    inner = (name for graph in protos.subgraphs(node) for name in _outer_names(graph))
    return [name for name in (*node.input, *inner) if name]


def needed(
    nodes: Sequence[NodeProto], results: Iterable[str]
) -> tuple[list[NodeProto], dict[str, None]]:
    """The nodes behind these names in an order that runs, and the names that none of them makes."""
    makers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    before: dict[int, list[int]] = {}
    free: dict[str, None] = {}
    waiting = list(results)
    while waiting:
        name = waiting.pop()
        if name not in makers:
            free[name] = None
        elif makers[name] not in before:
            names = reads(nodes[makers[name]])
            before[makers[name]] = [makers[other] for other in names if other in makers]
            waiting += names
    order: Iterable[int] = sorted(before)
    if any(earlier >= index for index in before for earlier in before[index]):
        try:
            order = list(graphlib.TopologicalSorter(before).static_order())
        except graphlib.CycleError:
            raise FormatError("its nodes depend on each other in a cycle.") from None
    return [nodes[index] for index in order], free
