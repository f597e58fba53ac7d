"""ONNX's standard backend interface: `prepare(model).run(inputs)`.

A tensor is a NumPy array, a sequence a list of them, and an empty optional None.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from hybridize._errors import ArgumentError, FormatError, UnsupportedError
from hybridize._formats.onnx.read.document import Document
from hybridize._formats.onnx.read.session import Session
from hybridize._formats.onnx.scanning import scan
from hybridize._formats.untrusted_files import as_path

__all__ = [
    "Backend",
    "BackendRep",
    "is_compatible",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]


class BackendRep(base.BackendRep):
    """A prepared model. It is compiled when it first runs."""

    def __init__(self, document: Document) -> None:
        self._session = Session(document)
        self._names = [value.name for value in document.inputs]
        self._outputs = base.namedtupledict("Outputs", document.outputs)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """The outputs, by position or by name, from a list, a dict or one array."""
        if not isinstance(inputs, Mapping):
            listed = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
            if len(listed) > len(self._names):
                raise ArgumentError(f"The inputs are {self._names}, but {len(listed)} were given.")
            inputs = dict(zip(self._names, listed, strict=False))
        return self._outputs(*self._session.run(inputs))


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.split(":")[0] == "CPU"

    @classmethod
    def prepare(cls, model: Any, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """Check a `ModelProto` or a file. One error lists all that is not implemented."""
        if not cls.supports_device(device):
            raise UnsupportedError(f"Models run on the device 'CPU' alone, not on {device!r}.")
        given = model if isinstance(model, onnx.ModelProto) else scan(as_path(model))
        return BackendRep(Document(given))

    @classmethod
    def is_compatible(cls, model: Any, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            cls.prepare(model, device)
        except (FormatError, UnsupportedError):
            return False
        return True

    @classmethod
    def run_model(
        cls, model: Any, inputs: Any, device: str = "CPU", **kwargs: Any
    ) -> tuple[Any, ...]:
        return cls.prepare(model, device).run(inputs)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[Any] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Run one node, at the opset `opset_version` or else the newest."""
        names = [name for name in node.input if name]
        given = inputs if isinstance(inputs, Mapping) else dict(zip(names, inputs, strict=False))
        graph = onnx.helper.make_graph(
            [node],
            node.op_type,
            [_declared(name, given.get(name)) for name in dict.fromkeys(names)],
            [_declared(name, None) for name in node.output if name],
        )
        version = kwargs.get("opset_version", onnx.defs.onnx_opset_version())
        opsets = [onnx.helper.make_opsetid(node.domain, version)]
        return cls.run_model(onnx.helper.make_model(graph, opset_imports=opsets), given, device)


def _declared(name: str, value: Any) -> onnx.ValueInfoProto:
    if isinstance(value, list) and value and isinstance(value[0], np.ndarray):
        code = onnx.helper.np_dtype_to_tensor_dtype(value[0].dtype)
        return onnx.helper.make_tensor_sequence_value_info(name, code, None)
    return onnx.helper.make_empty_tensor_value_info(name)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
