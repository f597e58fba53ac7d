"""The bodies of the Open Inference Protocol (KServe v2), with its binary tensor extension."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from starlette.responses import Response

from hybridize._formats.model import Port
from hybridize._ir import DType, Symbol, dtypes
from hybridize._ops.op import Array
from hybridize._serve import tensors
from hybridize._serve.endpoints import Endpoint
from hybridize._serve.limits import Refusal, shown

VERSION = "1"
HEADER_LENGTH = "Inference-Header-Content-Length"
DATATYPES = {dtype: dtype.name.upper().replace("FLOAT", "FP") for dtype in dtypes.ALL}
_DTYPES = {name: dtype for dtype, name in DATATYPES.items()}
_KINDS = {dict: "an object", list: "a list", str: "a string", int: "an integer", bool: "a boolean"}


def metadata(endpoint: Endpoint) -> dict[str, Any]:
    inputs, outputs = (
        [
            {
                "name": port.name,
                "datatype": DATATYPES[port.dtype or dtypes.float32],
                "shape": tensors.listed_shape(port),
            }
            for port in ports
        ]
        for ports in endpoint.interface
    )
    about = {"name": endpoint.name, "versions": [VERSION], "platform": "hybridize"}
    return about | {"inputs": inputs, "outputs": outputs}


def _field(owner: dict[str, Any], key: str, kind: type, where: str, default: Any = ...) -> Any:
    value = owner.get(key)
    if value is None and default is not ...:
        return default
    if type(value) is not kind:
        raise Refusal(400, f"{key!r} of {where} must be {_KINDS[kind]}, not {shown(value)}.")
    return value


def _by_name(items: list[Any], role: str) -> dict[str, dict[str, Any]]:
    named = {}
    for item in items:
        if not isinstance(item, dict):
            raise Refusal(400, f"Each {role} must be an object with a name, not {shown(item)}.")
        name = _field(item, "name", str, f"an {role}")
        if name in named:
            raise Refusal(400, f"The {role} {shown(name)} is given twice.")
        item["parameters"] = _field(item, "parameters", dict, f"{role} {shown(name)}", {})
        for extension in ("classification", "shared_memory_region"):
            if item["parameters"].get(extension):
                raise Refusal(400, f"The {role} {shown(name)} uses {extension}: it is not offered.")
        named[name] = item
    return named


def json_length(headers: Mapping[str, str], body: bytes) -> int:
    """How much of the body is JSON. Binary tensors follow it."""
    length = headers.get(HEADER_LENGTH, str(len(body)))
    if not (length.isdecimal() and len(length) < 20 and int(length) <= len(body)):
        raise Refusal(400, f"{HEADER_LENGTH} must be from 0 to the body's {len(body)} bytes.")
    return int(length)


def _raw_request(endpoint: Endpoint, size: int) -> dict[str, Any]:
    """The JSON that a body of one bare tensor stands for. Its length gives one free size."""
    ports = endpoint.interface[0]
    if len(ports) != 1 or ports[0].shape is None or ports[0].dtype is None:
        raise Refusal(400, "A request without JSON needs a model with one input of a known rank.")
    shape = tensors.listed_shape(ports[0])
    if shape.count(-1) > 1 and shape[0] == -1:
        shape[0] = 1  # a batch of one
    if shape.count(-1) > 1:
        raise Refusal(400, f"The body's length cannot give the shape {shape}. Send it in JSON.")
    step = ports[0].dtype.itemsize * math.prod(n for n in shape if n != -1)
    item = {
        "name": ports[0].name,
        "datatype": DATATYPES[ports[0].dtype],
        "shape": [size // max(step, 1) if n == -1 else n for n in shape],
        "parameters": {"binary_data_size": size},
    }
    return {"inputs": [item], "parameters": {"binary_data_output": True}}


class Inference:
    """One request: its `arrays` in the model's order, and how it wants its reply."""

    def __init__(self, endpoint: Endpoint, headers: Mapping[str, str], body: bytes) -> None:
        self.endpoint = endpoint
        length = json_length(headers, body)
        is_raw = length == 0 and HEADER_LENGTH in headers
        document = (
            _raw_request(endpoint, len(body)) if is_raw else tensors.parse_json(body[:length])
        )
        if not isinstance(document, dict):
            raise Refusal(400, "The body must be a JSON object that has 'inputs'.")
        self.id = _field(document, "id", str, "the request", None)
        parameters = _field(document, "parameters", dict, "the request", {})
        microseconds = _field(parameters, "timeout", int, "the parameters", 0)
        self.timeout = microseconds / 1e6 if 0 < microseconds < 1 << 63 else math.inf
        self.binary = _field(parameters, "binary_data_output", bool, "the parameters", False)
        outputs = _by_name(_field(document, "outputs", list, "the request", []), "output")
        self.wanted = {
            name: _field(item["parameters"], "binary_data", bool, "an output", self.binary)
            for name, item in outputs.items()
        }
        inputs = _by_name(_field(document, "inputs", list, "the request"), "input")
        self.arrays = self._read(inputs, memoryview(body)[length:])

    def _read(self, inputs: dict[str, dict[str, Any]], rest: memoryview) -> list[Array]:
        needed = [name for name in inputs if name not in self.endpoint.unused]
        names = tensors.match_names(self.endpoint.ports, needed)
        ports = dict(zip(names, self.endpoint.ports, strict=True))
        arrays: dict[str, Array] = {}
        seen: dict[Symbol, tuple[str, int]] = {}
        for name, item in inputs.items():
            port = ports.get(name, Port(name))
            dtype, shape = _dtype(port, item), self._shape(port, item, seen)
            size = _field(item["parameters"], "binary_data_size", int, f"input {port.name!r}", None)
            if (size is None) == (item.get("data") is None):
                raise Refusal(400, f"Input {port.name!r} needs one of 'data' and binary data.")
            if size is None:
                arrays[name] = _from_json(port.name, item["data"], dtype, shape)
            else:
                arrays[name], rest = _from_bytes(port.name, rest, size, dtype, shape), rest[size:]
        if rest:
            raise Refusal(400, f"The body has {len(rest)} bytes more than the inputs {names} take.")
        return [arrays[name] for name in names]

    def _shape(
        self, port: Port, item: dict[str, Any], seen: dict[Symbol, tuple[str, int]]
    ) -> list[int]:
        shape: list[int] = _field(item, "shape", list, f"input {port.name!r}")
        if len(shape) > tensors.MOST_AXES or not all(type(n) is int and n >= 0 for n in shape):
            raise Refusal(
                400,
                f"The shape of input {port.name!r} must be sizes of 0 or more that fit "
                f"{tensors.listed_shape(port)}.",
            )
        tensors.check_shape(port, shape, seen)
        if math.prod(max(n, 1) for n in shape) > (limit := self.endpoint.limits.body):
            raise Refusal(
                400,
                f"The shape of input {port.name!r} is more than a body's {limit} bytes can fill.",
            )
        return shape

    def check_outputs(self, ports: Sequence[Port]) -> None:
        names = [port.name for port in ports]
        for name in self.wanted:
            if name not in names:
                raise Refusal(400, f"There is no output {shown(name)}. The model gives {names}.")

    def reply(self, outputs: dict[str, Array]) -> Response:
        items, blocks = [], []
        for name, is_binary in (self.wanted or dict.fromkeys(outputs, self.binary)).items():
            array = outputs[name]
            item = {"name": name, "datatype": DATATYPES[array.dtype], "shape": array.shape}
            if is_binary:
                blocks.append(array.tobytes())
                items.append(json.dumps(item | {"parameters": {"binary_data_size": array.nbytes}}))
            else:
                items.append(_with(item, "data", tensors.flat_json(array)))
        about = {"model_name": self.endpoint.name, "model_version": VERSION}
        about |= {} if self.id is None else {"id": self.id}
        text = _with(about, "outputs", f"[{','.join(items)}]").encode()
        if not blocks:
            return Response(text, media_type="application/json")
        headers = {HEADER_LENGTH: str(len(text))}
        return Response(b"".join([text, *blocks]), 200, headers, "application/octet-stream")


def _with(document: dict[str, Any], key: str, text: str) -> str:
    """An object in JSON, with one more member that is JSON already."""
    return f'{json.dumps(document)[:-1]}, "{key}": {text}}}'


def _dtype(port: Port, item: dict[str, Any]) -> DType:
    name = _field(item, "datatype", str, f"input {port.name!r}")
    allowed = list(_DTYPES) if port.dtype is None else [DATATYPES[port.dtype]]
    if name not in allowed:
        raise Refusal(
            400, f"Input {port.name!r} must be {' or '.join(allowed)}, not {shown(name)}."
        )
    return _DTYPES[name]


def _from_json(name: str, data: Any, dtype: DType, shape: list[int]) -> Array:
    array, count = tensors.from_json(name, data, dtype), math.prod(shape)
    if array.size != count or (array.ndim > 1 and list(array.shape) != shape):
        given = list(array.shape) if array.ndim > 1 else array.size
        raise Refusal(400, f"Input {name!r} of shape {shape} needs {count} values, not {given}.")
    return array.reshape(shape)


def _from_bytes(name: str, rest: memoryview, size: int, dtype: DType, shape: list[int]) -> Array:
    needed = math.prod(shape) * dtype.itemsize
    if size != needed or size > len(rest):
        given = shown(size if size != needed else len(rest))
        raise Refusal(400, f"Input {name!r} of shape {shape} needs {needed} bytes, not {given}.")
    if dtype.kind == "b":  # native code counts on a boolean being 0 or 1
        return np.frombuffer(rest[:size], np.uint8).astype(bool).reshape(shape)
    return np.require(np.frombuffer(rest[:size], dtype).reshape(shape), requirements="A")
