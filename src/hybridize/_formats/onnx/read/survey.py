"""A scan of a whole model before any of it is converted, so that one error lists all it lacks."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, TensorProto

from hybridize._errors import FormatError, UnsupportedError
from hybridize._formats.onnx.read import dataflow, functions, protos
from hybridize._formats.onnx.read.registry import CONVERTERS

# Before the oldest, broadcasting and inference mode were attributes.
OLDEST_OPSET, NEWEST_OPSET = 7, 29
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")
# These read their first input at a wider type, so it may be stored in a type that we lack.
_WIDENING = ("Cast", "DequantizeLinear")
# ONNX Runtime writes these in the default domain, at any opset.
_RUNTIME_NORMS = ("LayerNormalization", "SimplifiedLayerNormalization")
_MOST_NESTING = 32


class UnsupportedModelError(FormatError, UnsupportedError):
    """A valid file that needs something we do not implement."""


class Survey:
    def __init__(self, local: Mapping[functions.Key, FunctionProto]) -> None:
        self.local = local
        self.missing: Counter[str] = Counter()
        self.initializers: list[TensorProto] = []
        # For each name, the operators that read it, with the position.
        self.uses: defaultdict[str, list[tuple[str, int]]] = defaultdict(list)
        self.op_types: set[str] = set()
        self._depth = 0
        self._seen_calls: set[tuple[functions.Key, tuple[bytes, ...]]] = set()

    def raise_if_unsupported(self) -> None:
        if self.missing:
            listed = [n if c == 1 else f"{n} ({c} times)" for n, c in sorted(self.missing.items())]
            text = f"it needs what is not implemented: {', '.join(listed)}."
            if "com.microsoft.nchwc" in text:
                text += " That layout is for one CPU. Optimise at the level ORT_ENABLE_EXTENDED."
            raise UnsupportedModelError(text)

    def graph(self, graph: GraphProto, results: Sequence[str], opsets: Mapping[str, int]) -> None:
        nodes, free = dataflow.needed(graph.node, results)
        self.nodes(nodes, opsets)
        for name in results:
            self.uses[name].append(("", 0))
        for tensor in graph.initializer:
            if tensor.name in free:
                self.initializers.append(tensor)
                self._stored_type(tensor.data_type, tensor.name)

    def element_type(self, code: int) -> None:
        if code not in protos.COMPUTED:
            self.missing[f"element type {protos.type_name(code)}"] = 1

    def _stored_type(self, code: int, name: str) -> None:
        widened = all(
            op_type in _WIDENING and (position == 0 or "int" in protos.type_name(code))
            for op_type, position in self.uses[name]
        )
        if not (widened and protos.can_widen(code)):
            self.element_type(code)

    def nodes(self, nodes: Iterable[NodeProto], opsets: Mapping[str, int]) -> None:
        for node in reversed(list(nodes)):  # so that a constant's uses are known when it is met
            self.op_types.add(node.op_type)
            for position, name in enumerate(node.input):
                self.uses[name].append((node.op_type, position))
            if functions.key_of(node) in self.local:
                self._call(node, opsets)
                continue
            self._operator(node, opsets)
            for graph in protos.subgraphs(node):
                self.graph(graph, [value.name for value in graph.output], opsets)

    def _call(self, node: NodeProto, opsets: Mapping[str, int]) -> None:
        key = functions.key_of(node)
        function = self.local[key]
        call = (key, tuple(a.SerializeToString() for a in node.attribute))
        if call in self._seen_calls:
            return
        if self._depth > _MOST_NESTING:
            raise FormatError(f"its function {node.op_type} calls itself, or is nested too deeply.")
        self._depth += 1
        body, _ = dataflow.needed(functions.instantiate(function, node), function.output)
        self.nodes(body, {**opsets, **protos.opsets_of(function)})
        self._depth -= 1
        self._seen_calls.add(call)

    def _operator(self, node: NodeProto, opsets: Mapping[str, int]) -> None:
        domain = protos.domain_of(node)
        schema = functions.schema_of(node, opsets)
        name = f"{domain}.{node.op_type}" if domain else node.op_type
        converter = CONVERTERS.get(name)
        if converter and schema is None and (domain or name in _RUNTIME_NORMS):
            # ONNX Runtime's own. Only their converters say what they take.
            unknown = [a.name for a in node.attribute if a.name not in converter.keywords]
            self.missing.update(f"attribute {attribute} of {name}" for attribute in unknown)
            return
        if schema is None or not (converter or functions.has_body(schema)):
            self.missing[name] += 1
            return
        if not domain and not _is_known_version(schema, opsets[""]):
            self.missing[f"{name} of opset {opsets['']}"] += 1
            return
        if not schema.min_input <= len(node.input) <= schema.max_input:
            raise FormatError(f"node {node.name!r} ({name}) has {len(node.input)} inputs.")
        for attribute in node.attribute:
            declared = schema.attributes.get(attribute.name)
            if declared is None or (converter and attribute.name not in converter.keywords):
                self.missing[f"attribute {attribute.name} of {name}"] += 1
            elif int(declared.type) != attribute.type:  # type: ignore[call-overload]
                raise FormatError(f"attribute {attribute.name} of {name} has the wrong type.")
            elif attribute.name in _TYPE_ATTRIBUTES and attribute.i:
                self.element_type(attribute.i)
            elif attribute.type == AttributeProto.TENSOR and node.op_type == "Constant":
                self._stored_type(attribute.t.data_type, node.output[0])
            elif attribute.type == AttributeProto.TENSOR:
                self.element_type(attribute.t.data_type)


def _is_known_version(schema: onnx.defs.OpSchema, opset: int) -> bool:
    if opset >= OLDEST_OPSET:
        return schema.since_version <= NEWEST_OPSET and (schema.name, opset) != ("Scan", 8)
    return onnx.defs.get_schema(schema.name, OLDEST_OPSET).since_version == schema.since_version
