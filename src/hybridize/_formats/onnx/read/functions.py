"""Operators that are defined by other operators: a model's own functions, and ONNX's."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import onnx
from onnx import AttributeProto, FunctionProto, NodeProto
from onnx.defs import OpSchema

from hybridize._formats.onnx.read import protos
from hybridize._ops import Tensor

Key = tuple[str, str, str]


def key_of(item: NodeProto | FunctionProto) -> Key:
    name = item.op_type if isinstance(item, NodeProto) else item.name
    return protos.domain_of(item), name, item.overload


def schema_of(node: NodeProto, opsets: Mapping[str, int]) -> OpSchema | None:
    domain = protos.domain_of(node)
    try:
        return onnx.defs.get_schema(node.op_type, opsets[domain], domain)
    except (onnx.defs.SchemaError, KeyError, TypeError):
        return None


def has_body(schema: OpSchema) -> bool:
    return bool(schema.has_function or schema.has_context_dependent_function)  # type: ignore[attr-defined]


def _type_of(value: Any) -> onnx.TypeProto:
    if value is None:
        return onnx.TypeProto()
    if not isinstance(value, Tensor):
        code = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
        return onnx.helper.make_sequence_type_proto(onnx.helper.make_tensor_type_proto(code, None))
    shape = [size if isinstance(size, int) else None for size in value.type.shape]
    code = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
    return onnx.helper.make_tensor_type_proto(code, shape)


def standard_body(schema: Any, node: NodeProto, inputs: Sequence[Any]) -> FunctionProto:
    """The body that ONNX gives for this node, which may depend on its attributes and types."""
    if schema.has_context_dependent_function:
        data = schema.get_context_dependent_function_with_opset_version(
            min(schema.context_dependent_function_opset_versions),
            node.SerializeToString(),
            [_type_of(value).SerializeToString() for value in inputs],
        )
    else:
        data = schema.get_function_with_opset_version(min(schema.function_opset_versions))
    body = FunctionProto.FromString(data)
    if not body.node:
        raise ValueError("ONNX does not define it for these inputs and attributes")
    for name, attribute in schema.attributes.items():
        if attribute.default_value.name:
            body.attribute_proto.append(attribute.default_value)
            body.attribute_proto[-1].name = name
    return body


def instantiate(function: FunctionProto, node: NodeProto) -> Sequence[NodeProto]:
    """The function's nodes, with the caller's attributes in place of references to them."""
    given = {a.name: a for a in (*function.attribute_proto, *node.attribute)}
    copy = FunctionProto()
    copy.CopyFrom(function)
    _resolve(copy.node, given)
    return copy.node


def _resolve(nodes: Iterable[NodeProto], given: Mapping[str, AttributeProto]) -> None:
    for node in nodes:
        for graph in protos.subgraphs(node):
            _resolve(graph.node, given)
        for index, attribute in reversed(list(enumerate(node.attribute))):
            name = attribute.name
            reference = attribute.ref_attr_name
            if reference in given:
                attribute.CopyFrom(given[reference])
                attribute.name = name
            elif reference:
                del node.attribute[index]
