"""An ONNX file as a `Model`."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from onnx import ModelProto, ValueInfoProto

from hybridize._errors import UnsupportedError
from hybridize._formats import extras
from hybridize._formats.making.from_function import build_model, return_writes
from hybridize._formats.model import MAIN, Model, Port
from hybridize._formats.onnx.read import protos
from hybridize._formats.onnx.read.document import Document
from hybridize._formats.onnx.read.folding import FoldingTrace
from hybridize._formats.onnx.read.walker import Walker
from hybridize._formats.onnx.scanning import Scanned
from hybridize._formats.running.entry_call import declare_inputs
from hybridize._ir import Symbol
from hybridize._ops import Tensor
from hybridize._ops.mode import mode, no_grad
from hybridize._ops.replay import run_graph
from hybridize._rewrites.dead_code import remove_dead_code


def import_onnx(
    model: Scanned | ModelProto, input_spec: Any = None, outputs: Sequence[str] | None = None
) -> Model:
    """`outputs` names the values to return, if not the file's."""
    document = Document(model, outputs)
    symbols: dict[str, Symbol] = {}
    with document.blamed():
        ports = [_port(v, symbols) for v in document.inputs if v.name in document.needed]
    imported = build_model(
        functools.partial(_run, document),
        ports,
        document.outputs,
        document.weights,
        source=document.name,
        trainable=document.trainable,
        has_training_mode=document.has_training_mode,
        input_spec=_needed_specs(input_spec, document),
    )
    declare_inputs(imported.entries[MAIN], [value.name for value in document.inputs])
    extras.restore(imported, {entry.key: entry.value for entry in document.proto.metadata_props})
    return imported


def _needed_specs(input_spec: Any, document: Document) -> Any:
    """The specs without those of inputs that no output needs."""
    declared = [value.name for value in document.inputs]
    unused = set(declared) - set(document.needed)
    if isinstance(input_spec, Mapping):
        return {name: spec for name, spec in input_spec.items() if name not in unused}
    if not isinstance(input_spec, list | tuple) or len(input_spec) > len(declared):
        return input_spec
    counts_unused = len(input_spec) > len(declared) - len(unused)
    order = [name for name in declared if counts_unused or name not in unused]
    pairs = zip(order, input_spec, strict=False)
    return [spec for name, spec in pairs if (getattr(spec, "name", None) or name) not in unused]


def _not_a_tensor(what: str) -> UnsupportedError:
    return UnsupportedError(
        f"{what} is not a tensor. Run a model that takes or returns sequences or optionals with "
        "hybridize.onnx_backend, or name tensors in `outputs`."
    )


def _port(value: ValueInfoProto, symbols: dict[str, Symbol]) -> Port:
    if value.type.WhichOneof("value") not in (None, "tensor_type"):
        raise _not_a_tensor(f"input {value.name!r}")
    dtype = protos.COMPUTED.get(value.type.tensor_type.elem_type)
    return Port(value.name, dtype, protos.declared_shape(value.type, symbols))


def _run(document: Document, inputs: dict[str, Tensor], training: bool) -> list[Tensor]:
    """Convert in a trace of our own, and hand the caller's trace only the nodes that are needed."""
    trace = FoldingTrace(mode.trace)
    with document.blamed(), trace.active():
        parameters = {name: trace.parameter(x.type, name) for name, x in inputs.items()}
        results = Walker(document, training).main(parameters)
        for name, result in zip(document.outputs, results, strict=True):
            if not isinstance(result, Tensor):
                raise _not_a_tensor(f"output {name!r}")
        graph = trace.finish(results)
    written = return_writes(trace, graph)
    remove_dead_code(graph)
    results = run_graph(graph, [*inputs.values(), *trace.lifted])
    with no_grad():
        for tensor, new in zip(written, results[len(document.outputs) :], strict=True):
            tensor._assign(new)
    return results[: len(document.outputs)]
