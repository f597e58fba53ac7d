"""Symbols point at what they read, so adding one is cheap. To run or save them, they are listed."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from hybridize._formats.mxnet.symbol import SymbolGraph, SymbolNode

serials = itertools.count()


@dataclasses.dataclass(eq=False, repr=False)
class Vertex:
    """`sources` stand in for the inputs of `node`."""

    node: SymbolNode
    sources: Sequence[Head] = ()
    serial: int = dataclasses.field(default_factory=lambda: next(serials))


Head = tuple[Vertex, int]

# From the attributes, for the operators that can have several results.
_OUTPUTS: dict[str, Callable[[Any], Any]] = {
    "topk": lambda a: 1 + (a.get("ret_typ") == "both"),
    "RNN": lambda a: 2 + (a["mode"] == "lstm") if a.get("state_outputs") else 1,
    "_split_v2": lambda a: a.get("sections") or len(a["indices"]),
    "_contrib_Proposal": lambda a: 1 + bool(a.get("output_score")),
    "_contrib_MultiProposal": lambda a: 1 + bool(a.get("output_score")),
    "_contrib_MultiBoxTarget": lambda a: 3,
    "_contrib_bipartite_matching": lambda a: 2,
    "_contrib_box_encode": lambda a: 2,
}


def outputs_of(vertex: Vertex) -> list[Head]:
    count = _OUTPUTS.get(vertex.node.op, lambda a: a.get("num_outputs", 1))(vertex.node.attributes)
    return [(vertex, output) for output in range(int(count))]


def in_order(heads: Sequence[Head], oldest: int = 0) -> list[Vertex]:
    """What the heads depend on, depth first as in MXNet. Older serials are left out."""
    done: dict[Vertex, None] = {}
    pending = [(vertex, False) for vertex, _ in reversed(heads)]
    while pending:
        vertex, is_ready = pending.pop()
        if is_ready:
            done[vertex] = None
        elif vertex not in done and vertex.serial >= oldest:
            pending += [(vertex, True), *((source, False) for source, _ in vertex.sources[::-1])]
    return list(done)


def graph_of(heads: Sequence[Head]) -> SymbolGraph:
    """Variables of one name become one."""
    nodes: list[SymbolNode] = []
    places: dict[Vertex, int] = {}
    variables: dict[str, int] = {}
    for vertex in in_order(heads):
        node = vertex.node
        place = variables.setdefault(node.name, len(nodes)) if node.is_variable else len(nodes)
        places[vertex] = place
        if place == len(nodes):
            inputs = [(places[source], output) for source, output in vertex.sources]
            nodes.append(dataclasses.replace(node, inputs=inputs))
    return SymbolGraph(nodes, [(places[vertex], output) for vertex, output in heads])


def heads_of(graph: SymbolGraph) -> list[Head]:
    made: list[Vertex] = []
    for node in graph.nodes:
        made.append(Vertex(node, [(made[index], output) for index, output in node.inputs]))
    return [(made[index], output) for index, output in graph.heads]


def rebuilt(heads: Sequence[Head], swap: Callable[[Head], Head], oldest: int = 0) -> list[Head]:
    """A copy of the operators from that serial on. What else they read goes through `swap`."""
    copies: dict[Vertex, Vertex] = {}

    def copied(head: Head) -> Head:
        return (copies[head[0]], head[1]) if head[0] in copies else swap(head)

    for vertex in in_order(heads, oldest):
        if not vertex.node.is_variable:
            copies[vertex] = Vertex(vertex.node, [copied(head) for head in vertex.sources])
    return [copied(head) for head in heads]
