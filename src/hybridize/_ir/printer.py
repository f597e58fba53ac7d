"""Graphs as text."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from hybridize._ir.graph import Block, Node, TensorType, Value
from hybridize._ir.sizes import Size, Symbol, format_dim


class Printer:
    """Numbers values and symbols in order of appearance, so equal graphs print alike."""

    def __init__(self, sources: bool = True) -> None:
        self.sources = sources
        self._values: dict[Value, str] = {}
        self._symbols: dict[Symbol, str] = {}

    def symbol(self, symbol: Symbol) -> str:
        if symbol not in self._symbols:
            taken = symbol.name is None or symbol.name in self._symbols.values()
            self._symbols[symbol] = f"s{len(self._symbols)}" if taken else str(symbol.name)
        return self._symbols[symbol]

    def value(self, value: Value) -> str:
        return self._values.setdefault(value, f"%{len(self._values)}")

    def attribute(self, item: Any) -> str:
        if isinstance(item, TensorType):
            return f"{item.dtype}[{', '.join(map(self.attribute, item.shape))}]"
        if isinstance(item, Size):
            return format_dim(item, self.symbol)
        if isinstance(item, tuple):
            return f"({', '.join(map(self.attribute, item))})"
        if isinstance(item, np.ndarray):
            return str(item.tolist()) if item.size <= 8 else "..."
        return repr(item) if isinstance(item, str) else getattr(item, "__name__", str(item))

    def _declare(self, values: Sequence[Value]) -> str:
        def one(value: Value) -> str:
            named = f" {value.name!r}" if value.name else ""
            bound = [f" is {self.symbol(s)}" for s, axis in value.defines.items() if axis is None]
            return f"{self.value(value)}{named}: {self.attribute(value.type)}{''.join(bound)}"

        return ", ".join(map(one, values))

    def node(self, node: Node) -> Iterator[str]:
        arguments = [self.value(value) for value in node.operands]
        arguments += [f"{k}={self.attribute(v)}" for k, v in node.op.attributes().items()]
        results = f"{self._declare(node.results)} = " if node.results else ""
        comment = f"  # {node.source}" if self.sources else ""
        yield f"{results}{node.op.name}({', '.join(arguments)}){comment}"
        for region in node.regions:
            yield from (f"  {line}" for line in self.block(region, "region"))

    def block(self, block: Block, title: str = "graph") -> Iterator[str]:
        yield f"{title}({self._declare(block.parameters)}):"
        for node in block.nodes:
            yield from (f"  {line}" for line in self.node(node))
        yield f"  return {', '.join(map(self.value, block.results))}"


def format_graph(graph: Block, sources: bool = True) -> str:
    return "\n".join(Printer(sources).block(graph))
