"""Stretches of a graph that the backward pass computes again, in place of saving their values."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from hybridize._ir import Node, Source, Value
from hybridize._ops import checks, elementwise
from hybridize._ops.replay import Replay
from hybridize._ops.tensor import Tensor
from hybridize._ops.trace import Trace


@dataclass(frozen=True, eq=False)
class SegmentSource(Source):
    """The source of a node in a segment. Replaying a graph keeps sources, and so its segments."""

    segment: object = None


def segment_of(node: Node) -> object:
    return getattr(node.source, "segment", None)


def mark_segment(nodes: Sequence[Node]) -> None:
    segment, sources = object(), {node.source for node in nodes}
    marked = {s: SegmentSource(s.operation, s.location, s.module, segment) for s in sources}
    for node in nodes:
        node.source = marked[node.source]


def is_remark(node: Node) -> bool:
    """Whether a node is an effect that gives nothing, such as a check or a print."""
    return bool(node.op.has_effect) and not node.results


def can_repeat(node: Node) -> bool:
    """Whether a node gives the same results again, and does no more if its remarks are left out."""
    inner = (n for region in node.regions for n in region.walk())
    return all(is_remark(n) or not n.op.has_effect for n in (node, *inner))


class Repetition(Replay):
    """Runs a segment a second time, silently."""

    def __init__(self, trace: Trace, nodes: Sequence[Node]) -> None:
        super().__init__()
        self.trace = trace
        self.plain: dict[Source, Source] = {}
        made = {value for node in nodes for value in node.results}
        inputs = [v for v in dict.fromkeys(v for n in nodes for v in n.reads()) if v not in made]
        self.values.update({value: trace.wrap(value) for value in inputs})
        floats = [value for value in inputs if value.dtype.kind == "f" and value.shape]
        # The compiler would merge the two runs if it could see that their inputs are the same.
        # Weights are parameters of the graph, and are spared the copy where other inputs will do.
        self.copies: dict[Value, Value] = {}
        for value in [value for value in floats if value.producer] or floats:
            self.values[value] = elementwise.maximum(trace.wrap(value), trace.wrap(value))
            self.copies[value] = trace.read(self.values[value])

    def node(self, node: Node, operands: list[Tensor]) -> Sequence[Tensor]:
        if is_remark(node) and not isinstance(node.op, checks.CheckSize):
            return ()
        old = node.source
        source = self.plain.setdefault(old, Source(old.operation, old.location, old.module))
        with self.trace.attributed_to(source):
            return super().node(node, operands)
