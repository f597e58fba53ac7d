"""Bounding the memory that a request implies."""

from __future__ import annotations

from collections.abc import Sequence

from hybridize._compiler.backend import GeneratedCode
from hybridize._errors import AllocationError
from hybridize._ir import Dim, Graph, Node, Size, Symbol, Value, sizes
from hybridize._ops import Tensor, checks
from hybridize._ops.replay import Replay, rebuild

Shapes = tuple[tuple[int, ...], ...]


def _bytes(value: Value) -> Dim:
    return value.type.size * value.dtype.itemsize


def _input_symbols(graph: Graph) -> set[Symbol]:
    return {symbol for value in graph.parameters for symbol in value.defines}


def _known(inputs: Sequence[Value], shapes: Shapes) -> dict[Symbol, Dim]:
    pairs = zip(inputs, shapes, strict=False)
    return {
        s: shape[axis] for v, shape in pairs for s, axis in v.defines.items() if axis is not None
    }


class Footprint:
    """The greater of a graph's scratch memory and its largest tensor, from its inputs' shapes."""

    def __init__(self, graph: Graph, code: GeneratedCode) -> None:
        self.graph = graph
        self.code = code
        given, found = _input_symbols(graph), {_bytes(value) for value in graph.values()}
        self.tensors = [d for d in found if isinstance(d, Size) and given.issuperset(d.symbols)]

    def __call__(self, shapes: Shapes) -> int:
        known = _known(self.graph.parameters, shapes)
        tensors = [sizes.substitute(dim, known) for dim in self.tensors]
        scratch = self.code.scratch_bytes(_known(self.code.inputs, shapes))
        return max([scratch, *(size for size in tensors if isinstance(size, int))])


def bounded(graph: Graph, limit: int) -> Graph:
    """The graph with a check before each tensor whose size only the data can tell."""
    given = _input_symbols(graph)
    if given.issuperset(graph.definitions()):
        return graph
    return rebuild(graph, _Bounding(given, limit))


class _Bounding(Replay):
    def __init__(self, given: set[Symbol], limit: int) -> None:
        super().__init__()
        self.given, self.limit = given, limit

    def node(self, node: Node, operands: list[Tensor]) -> Sequence[Tensor]:
        for value in node.results:
            symbols = sizes.symbols_in(value.shape)
            if not self.given.issuperset(symbols) and all(s in self.sizes for s in symbols):
                size = sizes.substitute(_bytes(value), self.sizes)
                message = "It would make a tensor of {} bytes; the limit is {}."
                checks.require_at_least(
                    self.limit, size, message, size, self.limit, error=AllocationError
                )
        return super().node(node, operands)
