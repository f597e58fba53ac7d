"""How an importer turns a function over named tensors into a `Model`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from hybridize._errors import ArgumentError, CaptureError
from hybridize._formats.model import MAIN, RANDOM_STATE, Entry, Model, Port, Routine, readable
from hybridize._formats.random_state import random_state
from hybridize._ir import Dim, Graph, Shape, Size, Symbol, TensorType, dtypes
from hybridize._ops import Tensor, scalar
from hybridize._ops.mode import eagerly
from hybridize._ops.trace import Trace

# From the inputs by name, and whether in training mode, to the outputs in order.
Function = Callable[[dict[str, Tensor], bool], Sequence[Tensor]]


def build_model(
    function: Function,
    inputs: Sequence[Port],
    output_names: Sequence[str],
    weights: Mapping[str, Tensor],
    *,
    source: str,
    trainable: Collection[str] | None = None,
    has_training_mode: bool = False,
    input_spec: Any = None,
) -> Model:
    """Trace `function` now if the inputs' ranks are known, else when the model is first called.

    `weights` become the `state_dict`. By default every floating one is trainable.
    """
    if trainable is None:
        trainable = [name for name, tensor in weights.items() if tensor.dtype.kind == "f"]
    keys = {name: name for name in weights}
    model = Model({}, dict(weights), keys, set(trainable), source)
    ports = apply_spec(inputs, input_spec, source)
    tracer = _Tracer(function, ports, weights, model)
    entry = Entry(ports, list(output_names), has_training_mode=has_training_mode, build=tracer)
    if all(port.shape is not None for port in ports):
        entry.inputs = tracer.ports = [p._replace(dtype=p.dtype or dtypes.float32) for p in ports]
        types = [TensorType(p.dtype or dtypes.float32, p.shape or ()) for p in entry.inputs]
        with contextlib.suppress(_SizeNeeded):
            entry.inference = tracer.trace(types, training=False)
    model.entries[MAIN] = entry
    return model


def apply_spec(inputs: Sequence[Port], input_spec: Any, source: str) -> list[Port]:
    """The ports, with the shapes and dtypes that the user gave by name or by position."""
    ports = {port.name: port for port in inputs}
    if input_spec is None:
        return list(inputs)
    if isinstance(input_spec, Mapping):
        given = list(input_spec.items())
    else:
        listed = input_spec if isinstance(input_spec, list | tuple) else [input_spec]
        if len(listed) > len(inputs):
            raise ArgumentError(
                f"{source} has the inputs {list(ports)}, but got {len(listed)} specs."
            )
        pairs = zip(inputs, listed, strict=False)
        given = [(getattr(spec, "name", None) or port.name, spec) for port, spec in pairs]
    symbols: dict[str, Symbol] = {}
    for name, spec in given:
        if name not in ports:
            raise ArgumentError(f"{source} has no input {name!r}. Its inputs are {list(ports)}.")
        port, shape = ports[name], getattr(spec, "shape", spec)
        if not isinstance(shape, list | tuple):
            raise ArgumentError(f"The spec of {name!r} must be an InputSpec, not {spec!r}.")
        dtype = port.dtype or (dtypes.as_dtype(spec.dtype) if hasattr(spec, "dtype") else None)
        dims = tuple(_dim_from_spec(size, symbols) for size in shape)
        ports[name] = Port(name, dtype, _merged(port, dims))
    return list(ports.values())


def _dim_from_spec(size: Any, symbols: dict[str, Symbol]) -> Dim:
    if isinstance(size, str):
        return symbols.setdefault(size, Symbol(size))
    return Symbol() if size is None or size < 0 else int(size)


def _merged(port: Port, shape: Shape) -> Shape:
    """The user's sizes win, since files often record a batch of one that is not meant."""
    if port.shape is not None and len(port.shape) != len(shape):
        raise ArgumentError(
            f"Input {port.name!r} has shape {readable(port.shape)}; "
            f"the spec gives {readable(shape)}."
        )
    return shape


def return_writes(trace: Trace, graph: Graph) -> list[Tensor]:
    """Add to the results the new value of each outside tensor that changed, and list those."""
    written = [item for item in trace.lifted.values() if item.current is not item.parameter]
    graph.results += [item.current for item in written]
    return [item.tensor for item in written]


class _SizeNeeded(BaseException):
    """Stops a trace that needs the numbers behind these symbols; importers must not catch it."""

    def __init__(self, symbols: Sequence[Symbol], reason: str) -> None:
        self.symbols, self.reason = symbols, reason


class _ImportTrace(Trace):
    def specialize(self, dim: Size, reason: str) -> int:
        if any(
            self.definitions[s].producer or self.definitions[s].block is not self.graph
            for s in dim.symbols
        ):
            raise CaptureError(f"{reason} needs a fixed size, but {dim} depends on the data.")
        raise _SizeNeeded(dim.symbols, reason)


class _Tracer:
    """Builds routines that leave as many sizes free as the function allows."""

    def __init__(
        self, function: Function, ports: list[Port], weights: Mapping[str, Tensor], model: Model
    ) -> None:
        self.function, self.ports, self.model = function, ports, model
        self.names = {tensor: name for name, tensor in weights.items()}

    def __call__(self, given: Sequence[TensorType], training: bool) -> Routine:
        types, actual = [], {}
        for port, type in zip(self.ports, given, strict=True):
            shape = tuple(Symbol() for _ in type.shape) if port.shape is None else port.shape
            types.append(TensorType(port.dtype or type.dtype, shape))
            pairs = zip(shape, type.shape, strict=True)
            actual.update({mine: real for mine, real in pairs if isinstance(mine, Symbol)})
        while True:
            try:
                return self.trace(types, training)
            except _SizeNeeded as needed:
                reason = f"{self.model.source}: {needed.reason}"
                known = {s: scalar.fixed(actual[s], reason) for s in needed.symbols}
                types = [type.substitute(known) for type in types]

    def trace(self, types: Sequence[TensorType], training: bool) -> Routine:
        trace = _ImportTrace()
        with eagerly(), trace.active():
            pairs = zip(self.ports, types, strict=True)
            inputs = {port.name: trace.parameter(type, port.name) for port, type in pairs}
            graph = trace.finish(list(self.function(inputs, training)))
        written = return_writes(trace, graph)
        state = tuple(self.name_of(tensor) for tensor in trace.lifted)
        return Routine(graph, state, tuple(self.name_of(tensor) for tensor in written))

    def name_of(self, tensor: Tensor) -> str:
        if tensor is random_state():
            return RANDOM_STATE
        if tensor not in self.names:
            self.names[tensor] = name = f"@constant{len(self.names)}"
            self.model.tensors[name] = tensor
        return self.names[tensor]
