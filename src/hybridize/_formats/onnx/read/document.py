"""An ONNX model that has been checked, with its weights read."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import onnx
from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto

from hybridize._errors import ArgumentError, FormatError, UnsupportedError
from hybridize._formats.onnx.read import dataflow, functions, protos
from hybridize._formats.onnx.read.survey import Survey, UnsupportedModelError
from hybridize._formats.onnx.scanning import NOT_A_MODEL, Scanned
from hybridize._formats.untrusted_files import format_error
from hybridize._ops import Tensor
from hybridize._ops.op import Array
from hybridize._ops.tensor import wrap

# Inputs that are settings rather than learned, and inputs that are running statistics.
_SETTINGS = {("Resize", 1), ("Resize", 2), ("Upsample", 1), ("OneHot", 1), ("OneHot", 2)}
_STATISTICS = {("BatchNormalization", 3), ("BatchNormalization", 4)}
# Integer tensors up to this size are shapes, axes and indices, which the importer must see.
_MOST_INDICES = 1024


class Document:
    """`needed` names the inputs and initializers of the main graph that the `outputs` depend on."""

    def __init__(self, model: Scanned | ModelProto, outputs: Sequence[str] | None = None) -> None:
        self.folder = None if isinstance(model, ModelProto) else model.path.parent
        self.name = "the ONNX model" if isinstance(model, ModelProto) else str(model.path)
        proto, raw_data = (model, {}) if isinstance(model, ModelProto) else _parsed(model)
        self._index(proto)
        self.outputs = [value.name for value in self.graph.output]
        with self.blamed():
            self._require_model()
            protos.require_text(self.proto)
            self.outputs = self._chosen(outputs) if outputs else self.outputs
            _, self.needed = dataflow.needed(self.graph.node, self.outputs)
            survey = self._surveyed()
            self._read_weights(survey, raw_data)
        self.has_training_mode = bool(survey.op_types & {"Dropout", "BatchNormalization"})
        if self.folder is not None:
            self._release_weight_data(survey.initializers)

    def _index(self, proto: ModelProto) -> None:
        self.proto = proto
        self.graph = proto.graph
        self.opsets = protos.opsets_of(proto)
        self.functions = {functions.key_of(function): function for function in proto.functions}
        stored = {tensor.name for tensor in self.graph.initializer}
        stored.update(sparse.values.name for sparse in self.graph.sparse_initializer)
        self.inputs = [value for value in self.graph.input if value.name not in stored]

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Put the file's name in front of what is wrong with it."""
        try:
            yield
        except (FormatError, UnsupportedError) as error:
            kind = UnsupportedModelError if isinstance(error, UnsupportedError) else FormatError
            raise kind(f"Cannot read {self.name}: {error.message}") from error
        except RecursionError:
            raise FormatError(f"Cannot read {self.name}: it is nested too deeply.") from None

    def _require_model(self) -> None:
        if not self.outputs or not self.opsets:
            raise FormatError(
                "it is truncated, or is not an ONNX model: it lacks a graph or opset."
            )
        versions = [
            ("opset", self.opsets.get("", 0), onnx.defs.onnx_opset_version()),
            ("IR version", self.proto.ir_version, onnx.IR_VERSION),
        ]
        for what, found, newest in versions:
            if found > newest:
                raise FormatError(
                    f"it has {what} {found}, which is newer than {newest}. "
                    f"Upgrade onnx and hybridize, or export it for an older {what}."
                )

    def _chosen(self, outputs: Sequence[str]) -> list[str]:
        names = {name for node in self.graph.node for name in node.output if name}
        names.update(value.name for value in (*self.graph.input, *self.graph.initializer))
        if unknown := [name for name in outputs if name not in names]:
            raise ArgumentError(
                f"{self.name} has no value named {unknown}. Its outputs are {self.outputs}, and "
                "the output of any node of its main graph may be named."
            )
        return list(outputs)

    def _surveyed(self) -> Survey:
        survey = Survey(self.functions)
        survey.graph(self.graph, self.outputs, self.opsets)
        for value in self.inputs:
            type = value.type
            while (kind := type.WhichOneof("value")) in ("sequence_type", "optional_type"):
                type = getattr(type, kind).elem_type
            if value.name in self.needed and kind not in (None, "tensor_type"):
                survey.missing[f"input {value.name!r} of {kind.replace('_', ' ')}"] = 1
            elif value.name in self.needed and type.tensor_type.elem_type:
                survey.element_type(type.tensor_type.elem_type)
        survey.raise_if_unsupported()
        return survey

    def _read_weights(self, survey: Survey, raw_data: dict[int, Array]) -> None:
        """Initializers that may be changed. Others, and any that share a name, are constants."""
        counts = Counter(tensor.name for tensor in survey.initializers)
        order = {tensor.name: index for index, tensor in enumerate(self.graph.initializer)}
        taken = [(self.graph.initializer[index], data) for index, data in raw_data.items()]
        taken = [(tensor, data) for tensor, data in taken if tensor.name in self.needed]
        by_name = {tensor.name: data for tensor, data in taken}
        self.weights: dict[str, Tensor] = {}
        self.trainable: list[str] = []
        # Exporters merge equal tensors. Only statistics that have one use can be updated.
        self.statistics: set[Tensor] = set()
        for tensor in sorted(survey.initializers, key=lambda t: order.get(t.name, -1)):
            uses = survey.uses[tensor.name]
            if counts[tensor.name] > 1 or _SETTINGS.issuperset(uses) or not _is_weight(tensor):
                continue
            array = protos.to_array(tensor, self.folder, by_name.get(tensor.name))
            weight = self.weights[tensor.name] = wrap(array)
            if weight.dtype.kind == "f" and _STATISTICS.isdisjoint(uses):
                self.trainable.append(tensor.name)
            elif weight.dtype.kind == "f" and len(uses) == 1:
                self.statistics.add(weight)
        for tensor, data in taken:
            if tensor.name not in self.weights:  # a constant is read from its message when used
                tensor.raw_data = data.tobytes()

    def _release_weight_data(self, initializers: Sequence[TensorProto]) -> None:
        """Protobuf frees only whole messages, so keep a copy that lacks the weights."""
        for tensor in initializers:
            if tensor.name in self.weights:
                tensor.ClearField("raw_data")
                tensor.ClearField("float_data")
        lean = ModelProto()
        lean.CopyFrom(self.proto)
        self._index(lean)


def _parsed(file: Scanned) -> tuple[ModelProto, dict[int, Array]]:
    try:
        return ModelProto.FromString(file.lean), file.raw_data
    except (DecodeError, ValueError):
        raise format_error(file.path, NOT_A_MODEL) from None


def _is_weight(tensor: TensorProto) -> bool:
    floating = "float" in (name := protos.type_name(tensor.data_type)) or name == "double"
    return bool(tensor.dims) and math.prod(tensor.dims) > (0 if floating else _MOST_INDICES)
