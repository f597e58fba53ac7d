"""What all passes share: a replay whose output is simplified and deduplicated as it is emitted."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from hybridize._compiler import simplify
from hybridize._errors import Location
from hybridize._ir import Block, Graph, Node, Source, TensorType, Value
from hybridize._ops.mode import mode
from hybridize._ops.op import Op
from hybridize._ops.replay import Replay, rebuild
from hybridize._ops.trace import Trace
from hybridize._rewrites.dead_code import remove_dead_code


@dataclass(frozen=True)
class Declined:
    """A fusion that was not made. `other` is the operation that stood in its way, if one did."""

    fusion: str
    source: Source
    reason: str
    other: Source | None = None

    @property
    def location(self) -> Location | None:
        return (self.other and self.other.location) or self.source.location


class SimplifyingTrace(Trace):
    """Applies the simplification rules to each new node, and reuses an equal earlier one."""

    def __init__(self, *, strict: bool = False) -> None:
        super().__init__(strict=strict)
        self._emitted: dict[Any, Node] = {}

    def emit(self, op: Op, operands: Sequence[Value]) -> Sequence[Value]:
        simpler = simplify.simplified(self, op.substitute(self.scope.facts), operands)
        return super().emit(op, operands) if simpler is None else [simpler]

    def add_node(
        self,
        op: Op,
        operands: Sequence[Value],
        types: Sequence[TensorType],
        regions: Sequence[Block] = (),
    ) -> Node:
        if regions or op.has_effect or op.runs_on_host or not types:
            return super().add_node(op, operands, types, regions)
        key = (op, *operands)
        node = self._emitted.get(key)
        if node is None or not self.is_visible(node.results[0]):
            node = self._emitted[key] = super().add_node(op, operands, types)
        return node


class Pass(Replay):
    """A pass overrides `node`, and records in `declined` what it could not do."""

    def __init__(self, declined: list[Declined]) -> None:
        super().__init__()
        self.declined = declined
        self.users: dict[Value, list[Node | Block]] = {}

    def new_trace(self) -> SimplifyingTrace:
        return SimplifyingTrace()

    def applies_to(self, graph: Graph) -> bool:
        """A pass that few graphs need says so, since to rebuild a graph takes time."""
        return True

    def run(self, graph: Graph) -> Graph:
        if not self.applies_to(graph):
            return graph
        self.users = graph.users()
        graph = rebuild(graph, self, self.new_trace())
        remove_dead_code(graph)
        return graph


def own_operation(name: str) -> Any:
    """A context for nodes that the compiler adds for the current operation, to be reported apart."""
    trace = mode.trace
    assert trace is not None and trace.source is not None
    return trace.attributed_to(replace(trace.source, operation=name))


def describe_user(user: Node | Block) -> tuple[str, Source | None]:
    if isinstance(user, Block):
        return "the result of the graph or of its branch or loop", None
    return str(user.source), user.source
