"""Converts ONNX nodes one by one, under a `FoldingTrace`.

A name stands for a tensor, a sequence (see `sequences`), or None, which is an empty optional.
"""

from __future__ import annotations

import functools
from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from onnx import FunctionProto, GraphProto, NodeProto

from hybridize._errors import FormatError, HybridizeError, Location, UnsupportedError
from hybridize._formats.onnx.read import dataflow, functions, known, patterns, protos
from hybridize._formats.onnx.read.document import Document
from hybridize._formats.onnx.read.registry import CONVERTERS, Site, operation_name
from hybridize._formats.onnx.read.survey import Survey, UnsupportedModelError
from hybridize._ir import Source
from hybridize._ops import creation

# What a converter raises when a node's inputs or attributes break the specification.
_MALFORMED = (HybridizeError, ValueError, TypeError, LookupError, AttributeError, ArithmeticError)


class _Scope(NamedTuple):
    values: ChainMap[str, Any]
    opsets: Mapping[str, int]
    prefix: str = ""  # the names of the calls that led here
    source: Source | None = None  # of the standard operator whose body this is


class Walker:
    def __init__(self, document: Document, training: bool = False) -> None:
        self.document = document
        self.training = training

    def main(self, inputs: Mapping[str, Any]) -> list[Any]:
        scope = _Scope(ChainMap(), self.document.opsets)
        return self._graph(scope, self.document.graph, inputs, self.document.outputs)

    def _subgraph(self, outer: _Scope, graph: GraphProto, arguments: Sequence[Any]) -> list[Any]:
        stored = {tensor.name for tensor in graph.initializer}
        names = [value.name for value in graph.input]
        names = names if len(names) == len(arguments) else [n for n in names if n not in stored]
        if len(names) != len(arguments):
            raise ValueError(f"its body takes {len(names)} values but is given {len(arguments)}")
        inputs = dict(zip(names, arguments, strict=True))
        return self._graph(outer, graph, inputs, [value.name for value in graph.output])

    def _graph(
        self, outer: _Scope, graph: GraphProto, inputs: Mapping[str, Any], results: Sequence[str]
    ) -> list[Any]:
        nodes, free = dataflow.needed(graph.node, results)
        values = {}
        folder = self.document.folder
        for tensor in graph.initializer:
            if tensor.name in self.document.weights and tensor.name in free:
                values[tensor.name] = self.document.weights[tensor.name]
            elif tensor.name in free:
                values[tensor.name] = creation.constant(protos.to_array(tensor, folder))
        for sparse in graph.sparse_initializer:
            if sparse.values.name in free:
                values[sparse.values.name] = creation.constant(
                    protos.sparse_to_array(sparse, folder)
                )
        scope = outer._replace(values=outer.values.new_child(values | dict(inputs)))
        return self._nodes(scope, nodes, results)

    def _nodes(self, scope: _Scope, nodes: Sequence[NodeProto], names: Sequence[str]) -> list[Any]:
        for node in nodes:
            inputs = _look_up(scope, node.input)
            try:
                results = self._node(scope, node, inputs)
                for position, name in enumerate(node.output):
                    if name:
                        scope.values[name] = results[position]
            except FormatError:
                raise
            except _MALFORMED as error:
                if scope.source is not None:
                    raise
                raise _explained(error, node) from error
        return _look_up(scope, names)

    def _node(self, scope: _Scope, node: NodeProto, inputs: list[Any]) -> Sequence[Any]:
        name = scope.prefix + (node.name or node.output[0])
        key = functions.key_of(node)
        if key in self.document.functions:
            inner = scope._replace(prefix=f"{name}/")
            return self._call(inner, self.document.functions[key], node, inputs)
        converter = CONVERTERS.get(f"{key[0]}.{key[1]}" if key[0] else key[1])
        operation = converter.operation if converter else operation_name(node.op_type)
        if "{" in operation:
            operation = operation.format(spatial=inputs[0].ndim - 2)
        source = scope.source or Source(operation, Location(self.document.name, 0), name)
        if converter is None:
            body = functions.standard_body(functions.schema_of(node, scope.opsets), node, inputs)
            return self._call(scope._replace(source=source), body, node, inputs)
        folder = self.document.folder
        attributes = {a.name: protos.attribute_value(a, folder) for a in node.attribute}
        if "site" in converter.keywords:
            wanted = list(map(bool, node.output))
            run = functools.partial(self._subgraph, scope)
            version = scope.opsets[key[0]]
            statistics = self.document.statistics
            attributes["site"] = Site(version, wanted, self.training, statistics, run)
        with known.current_trace().attributed_to(source):
            results = converter.function(*inputs, **attributes)
        if isinstance(results, list):
            return results
        return [patterns.recognise(node.op_type, results, source)]

    def _call(
        self, scope: _Scope, function: FunctionProto, node: NodeProto, inputs: list[Any]
    ) -> list[Any]:
        opsets = {**scope.opsets, **protos.opsets_of(function)}
        outputs = zip(function.output, node.output, strict=False)
        wanted = [inner if outer else "" for inner, outer in outputs]
        nodes, _ = dataflow.needed(functions.instantiate(function, node), filter(None, wanted))
        if scope.source is not None:  # a standard body exists only now, so it is not yet surveyed
            survey = Survey({})
            survey.nodes(nodes, opsets)
            if survey.missing:
                raise UnsupportedError(f"Its definition needs {', '.join(sorted(survey.missing))}.")
        values = dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
        # A graph that is passed as an attribute may read the caller's values.
        outer = scope.values if any(protos.subgraphs(node)) else ChainMap()
        return self._nodes(
            scope._replace(values=outer.new_child(values), opsets=opsets), nodes, wanted
        )


def _look_up(scope: _Scope, names: Sequence[str]) -> list[Any]:
    try:
        return [scope.values[name] if name else None for name in names]
    except KeyError as error:
        raise FormatError(f"the value {error} is used, but nothing defines it.") from None


def _explained(error: Exception, node: NodeProto) -> FormatError:
    subject = f"node {node.name or node.output[0]!r} ({node.op_type})"
    if isinstance(error, UnsupportedError):
        return UnsupportedModelError(f"{subject}: {error.message}")
    if isinstance(error, HybridizeError):
        return FormatError(f"{subject}: {error.message}")
    return FormatError(f"{subject} has invalid inputs or attributes: {error}.")
