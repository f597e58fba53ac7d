"""From ONNX's messages to Python: tensors, types and attributes."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import Message
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto

from hybridize._errors import FormatError, UnsupportedError
from hybridize._formats.untrusted_files import read_buffer, valid_booleans
from hybridize._ir import DType, Shape, Symbol, dtypes
from hybridize._ops.op import Array

DTYPES: dict[int, DType] = {onnx.helper.np_dtype_to_tensor_dtype(d): d for d in dtypes.ALL}
# The dtype that values of each element type have here. Half floats are widened.
COMPUTED = DTYPES | dict.fromkeys((TensorProto.FLOAT16, TensorProto.BFLOAT16), dtypes.float32)
# A sparse tensor's size is not bounded by the file's.
_MOST_SPARSE_ELEMENTS = 1 << 28


def require_text(message: Any) -> None:
    """Protobuf hands over a name that is not UTF-8 as bytes, which only damage can cause."""
    if isinstance(message, TensorProto):  # listing its fields would copy its data
        fields = [(message.DESCRIPTOR.fields_by_name["name"], message.name)]
        fields.append((message.DESCRIPTOR.fields_by_name["external_data"], message.external_data))
    else:
        fields = message.ListFields()
    for field, value in fields:
        if field.type == field.TYPE_MESSAGE:
            for item in [value] if isinstance(value, Message) else value:
                require_text(item)
        elif field.type == field.TYPE_STRING and field.name != "doc_string":
            texts = [value] if isinstance(value, str | bytes) else value
            if any(isinstance(text, bytes) for text in texts):
                raise FormatError(f"it is damaged: a {field.name} is not valid text.")


def type_name(code: int) -> str:
    known = code in TensorProto.DataType.values()
    return TensorProto.DataType.Name(code).lower() if known else f"number {code}"


def to_dtype(code: int) -> DType:
    if code not in COMPUTED:
        raise UnsupportedError(f"The element type {type_name(code)} is not supported.")
    return COMPUTED[code]


def declared_shape(type: onnx.TypeProto, symbols: dict[str, Symbol]) -> Shape | None:
    """Sizes of one name are one symbol, but for the names that exporters give to any free size."""
    if not type.tensor_type.HasField("shape"):
        return None
    shape: list[Any] = []
    for size in type.tensor_type.shape.dim:
        name = size.dim_param
        if size.HasField("dim_value") and size.dim_value >= 0:
            shape.append(size.dim_value)
        elif name in ("", "?", "*", "-1", "None", "unk", "unknown", "dynamic"):
            shape.append(Symbol())
        else:
            shape.append(symbols.setdefault(name, Symbol(name if name.isidentifier() else None)))
    return tuple(shape)


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def domain_of(item: Any) -> str:
    return "" if item.domain == "ai.onnx" else str(item.domain)


def opsets_of(owner: ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {domain_of(entry): entry.version for entry in owner.opset_import}


def _external_data(tensor: TensorProto, folder: Path | None) -> Array:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    subject = f"tensor {tensor.name!r} is stored in {location!r}"
    if folder is None:
        raise FormatError(f"{subject}. Give the model's path, so that its folder is known.")
    try:
        path = (folder / location).resolve()
        if not _is_inside(folder, location, path):
            raise FormatError(f"{subject}, which is outside the model's folder.")
        if not path.is_file():
            raise FormatError(f"{subject}, which is missing. Put it beside the model.")
        size = path.stat().st_size
        offset = int(entries.get("offset", 0))
        length = int(entries.get("length", size - offset))
        if min(offset, length) < 0 or offset + length > size:
            raise FormatError(f"{subject} at {offset}+{length}, but that file has {size} bytes.")
        with open(path, "rb") as file:
            file.seek(offset)
            return read_buffer(file, length)
    except FormatError:
        raise
    except (OSError, ValueError, RuntimeError) as error:
        raise FormatError(f"{subject}, which cannot be read ({error}).") from None


def _is_inside(folder: Path, location: str, target: Path) -> bool:
    if os.path.isabs(location) or ".." in Path(location).parts:
        return False
    # The Hugging Face cache makes each file of a snapshot a link into its model's `blobs`.
    folder = folder.resolve()
    stores = [p.parent / "blobs" for p in folder.parents if p.name == "snapshots"]
    stores = [store for store in stores if store.parent.name.startswith("models--")]
    return any(target.is_relative_to(allowed) for allowed in (folder, *stores))


def to_array(tensor: TensorProto, folder: Path | None, raw_data: Array | None = None) -> Array:
    """A tensor's data. Element types that we lack are widened, which loses nothing.

    `raw_data` holds the bytes that were taken from the message. The result may share them.
    """
    if min(tensor.dims, default=0) < 0:
        raise FormatError(f"tensor {tensor.name!r} has the negative shape {list(tensor.dims)}.")
    if tensor.data_location == TensorProto.EXTERNAL:
        raw_data = _external_data(tensor, folder)
    try:
        array = _decoded(tensor, raw_data)
    except FormatError:
        raise
    except (ValueError, TypeError, KeyError, OverflowError) as error:
        described = f"{type_name(tensor.data_type)}{list(tensor.dims)}"
        raise FormatError(f"the data of {tensor.name!r} is not {described} ({error}).") from None
    if tensor.data_type in DTYPES:
        return valid_booleans(np.require(array, DTYPES[tensor.data_type], "A"))
    if not can_widen(tensor.data_type):
        to_dtype(tensor.data_type)
    name = type_name(tensor.data_type)
    return array.astype(np.float32 if "float" in name else np.uint8 if "u" in name else np.int8)


def _decoded(tensor: TensorProto, raw_data: Array | None) -> Array:
    name = tensor.name
    dims = tensor.dims
    code = tensor.data_type
    if raw_data is not None and code in DTYPES:
        return raw_data.view(DTYPES[code]).reshape(tuple(dims))
    if raw_data is not None:
        tensor = TensorProto(dims=dims, data_type=code, raw_data=raw_data.tobytes())
    # Packed types are unpacked into a buffer of the declared size; a byte holds 8 at most.
    if code not in DTYPES and math.prod(dims) > 8 * tensor.ByteSize():
        raise FormatError(f"tensor {name!r} has less data than its shape needs.")
    return onnx.numpy_helper.to_array(tensor)


def can_widen(code: int) -> bool:
    return type_name(code).startswith(("float", "bfloat", "int", "uint"))


def sparse_to_array(sparse: onnx.SparseTensorProto, folder: Path | None) -> Array:
    values = to_array(sparse.values, folder)
    indices = to_array(sparse.indices, folder)
    if not 0 <= math.prod(sparse.dims) <= _MOST_SPARSE_ELEMENTS:
        raise FormatError(f"a sparse tensor of shape {list(sparse.dims)} is too large to expand.")
    dense = np.zeros(tuple(sparse.dims), values.dtype)
    if indices.ndim == 2:
        dense[tuple(indices.T)] = values
    else:
        dense.flat[indices] = values
    return dense


def attribute_value(attribute: AttributeProto, folder: Path | None) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    if attribute.type == AttributeProto.STRING:
        return value.decode()
    if attribute.type == AttributeProto.STRINGS:
        return [item.decode() for item in value]
    if attribute.type == AttributeProto.SPARSE_TENSOR:
        return sparse_to_array(value, folder)
    return to_array(value, folder) if attribute.type == AttributeProto.TENSOR else value
