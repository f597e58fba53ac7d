"""Graphs as JSON, and back."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any

from hybridize._errors import InvalidGraphError, Location
from hybridize._formats.hz import schema
from hybridize._formats.hz.attributes import DTYPES, OpReader, OpWriter
from hybridize._formats.hz.schema import Malformed, expect, list_of, look_up, optional, required
from hybridize._formats.hz.size_table import SizeReader, SizeWriter
from hybridize._ir import Block, Graph, Node, Source, Symbol, TensorType, Value
from hybridize._ops.op import Array
from hybridize._ops.verifier import verify


def write_graph(graph: Graph, store: Callable[[Array], str]) -> dict[str, Any]:
    """`store` keeps a constant with the weights, and returns its name there."""
    writer = _Writer(graph, store)
    body = writer.block(graph)
    return {"sizes": writer.size.rows, "sources": [*map(_write_source, writer.sources)], **body}


def read_graph(record: Any, arrays: Mapping[str, Array]) -> Graph:
    graph = _Reader(record, arrays).block(record, 0)
    try:
        verify(graph, thorough=True)
    except InvalidGraphError as error:
        raise Malformed(f"its graph is not valid. {error.message.rstrip('.')}") from None
    return graph


def _write_source(source: Source) -> dict[str, Any]:
    record: dict[str, Any] = {"operation": source.operation, "module": source.module}
    if source.location is not None:
        # The folder would mean nothing on another machine, and may be private.
        file, line, function = source.location
        record |= {"file": os.path.basename(file), "line": line, "function": function}
    return record


def _read_source(record: Any) -> Source:
    file, location = optional(record, "file", str), None
    if file is not None:
        location = Location(file, required(record, "line", int), required(record, "function", str))
    return Source(required(record, "operation", str), location, required(record, "module", str))


class _Writer:
    def __init__(self, graph: Graph, store: Callable[[Array], str]) -> None:
        self.size = SizeWriter(graph.definitions())
        self.op = OpWriter(self.size, store)
        self.ids: dict[Value, int] = {}
        self.sources: dict[Source, int] = {}

    def block(self, block: Block) -> dict[str, Any]:
        return {
            "parameters": [self.value(value) for value in block.parameters],
            "nodes": [self.node(node) for node in block.nodes],
            "results": [self.ids[value] for value in block.results],
        }

    def node(self, node: Node) -> dict[str, Any]:
        record = self.op(node.op)
        record["operands"] = [self.ids[value] for value in node.operands]
        if node.regions:
            record["regions"] = [self.block(region) for region in node.regions]
        record["results"] = [self.value(value) for value in node.results]
        record["source"] = self.sources.setdefault(node.source, len(self.sources))
        return record

    def value(self, value: Value) -> dict[str, Any]:
        self.ids[value] = len(self.ids)
        shape = [self.size(dim) for dim in value.shape]
        record: dict[str, Any] = {"id": self.ids[value], "dtype": value.dtype.name, "shape": shape}
        if value.name:
            record["name"] = value.name
        if value.defines:
            record["defines"] = {self.size(s): axis for s, axis in value.defines.items()}
        return record


class _Reader:
    def __init__(self, record: Any, arrays: Mapping[str, Array]) -> None:
        self.size = SizeReader(required(record, "sizes", dict))
        self.op = OpReader(self.size, arrays)
        self.sources = dict(enumerate(map(_read_source, list_of(record, "sources", dict))))
        self.values: dict[int, Value] = {}

    def block(self, record: Any, depth: int) -> Block:
        schema.require_shallow(depth, "its branches and loops")
        block = Block()
        block.parameters = [
            self.value(item, block) for item in required(record, "parameters", list)
        ]
        block.nodes = [self.node(item, block, depth) for item in required(record, "nodes", list)]
        block.results = self.uses(record, "results")
        return block

    def node(self, record: Any, block: Block, depth: int) -> Node:
        source = look_up(self.sources, required(record, "source", int), "source")
        node = Node(self.op(record), tuple(self.uses(record, "operands")), source)
        node.regions = tuple(self.block(r, depth + 1) for r in list_of(record, "regions", dict))
        node.results = tuple(self.value(r, block, node) for r in list_of(record, "results", dict))
        return node

    def uses(self, record: Any, key: str) -> list[Value]:
        return [look_up(self.values, id, "earlier value") for id in list_of(record, key, int)]

    def value(self, record: Any, block: Block, producer: Node | None = None) -> Value:
        id, shape = required(record, "id", int), required(record, "shape", list)
        if id in self.values:
            raise Malformed(f"the value {id} is defined twice")
        if len(shape) > schema.MAX_RANK:
            raise Malformed(f"the value {id} has more than {schema.MAX_RANK} axes")
        dtype = look_up(DTYPES, required(record, "dtype", str), "dtype")
        type = TensorType(dtype, tuple(map(self.size, shape)))
        value = self.values[id] = Value(type, block, producer, optional(record, "name", str))
        for name, axis in (optional(record, "defines", dict) or {}).items():
            symbol = self.size(name)
            if not isinstance(symbol, Symbol):
                raise Malformed(f"the value {id} defines {name}, which is not a symbol")
            value.defines[symbol] = None if axis is None else expect(axis, int, "an axis")
        return value
