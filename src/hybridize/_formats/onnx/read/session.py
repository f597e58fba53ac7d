"""Runs a model on arrays, lists of arrays and None, building a graph for each form of input."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import onnx
from onnx import TypeProto

from hybridize._errors import ArgumentError, DTypeError, ShapeError, UnsupportedError
from hybridize._formats.model import readable
from hybridize._formats.onnx.read import protos
from hybridize._formats.onnx.read.document import Document
from hybridize._formats.onnx.read.folding import FoldingTrace, InputsNeeded
from hybridize._formats.onnx.read.sequences import FixedSequence, RunTimeSequence
from hybridize._formats.onnx.read.survey import UnsupportedModelError
from hybridize._formats.onnx.read.walker import Walker
from hybridize._ir import DType, Symbol, TensorType, dtypes
from hybridize._locks import new_lock
from hybridize._ops import Tensor, creation
from hybridize._ops.mode import eagerly
from hybridize._ops.op import Array
from hybridize._ops.tensor import array_of
from hybridize._rewrites.dead_code import remove_dead_code
from hybridize._runtime.executable import Executable

_MOST_GRAPHS = 32


def _inner_type(type: TypeProto) -> TypeProto:
    return type.optional_type.elem_type if type.HasField("optional_type") else type


def _as_arrays(name: str, value: Any, declared: TypeProto) -> Any:
    type = _inner_type(declared)
    if value is None and type is declared:
        raise ArgumentError(f"Input {name!r} is missing.")
    if value is None:
        return None
    if type.HasField("sequence_type"):
        item_type = type.sequence_type.elem_type
        if not item_type.HasField("tensor_type"):
            raise UnsupportedError(f"Input {name!r} is a sequence of other things than tensors.")
        return [_as_arrays(name, item, item_type) for item in value]
    dtype = _declared_dtype(type)
    array = np.asarray(value, None if hasattr(value, "dtype") else dtype)
    if dtype is not None and array.dtype != dtype:
        raise DTypeError(f"Input {name!r} must be {dtype}, not {array.dtype}. Convert it.")
    return array.astype(protos.COMPUTED.get(type.tensor_type.elem_type, array.dtype), copy=False)


def _declared_dtype(type: TypeProto) -> DType | None:
    code = type.tensor_type.elem_type
    return onnx.helper.tensor_dtype_to_np_dtype(code) if code in protos.COMPUTED else None


def _as_declared(value: Any, declared: TypeProto) -> Any:
    """An output with its half floats narrowed again."""
    type = _inner_type(declared)
    if isinstance(value, list):
        return [_as_declared(item, type.sequence_type.elem_type) for item in value]
    if value is None or type.tensor_type.elem_type in protos.DTYPES:
        return value
    with np.errstate(over="ignore"):
        return value.astype(_declared_dtype(type) or value.dtype, copy=False)


def _leaves(value: Any) -> list[Any]:
    """The tensors or arrays in a value."""
    if isinstance(value, FixedSequence | RunTimeSequence):
        return list(value.items)
    return value if isinstance(value, list) else [] if value is None else [value]


def _reader(value: Any) -> Callable[[Iterator[Array]], Any]:
    """How to take this output from the graph's results."""
    if isinstance(value, FixedSequence):
        count = len(value.items)
        return lambda arrays: [next(arrays) for _ in range(count)]
    if isinstance(value, RunTimeSequence):
        return lambda arrays: _items(next(arrays), next(arrays))
    return next if isinstance(value, Tensor) else lambda arrays: None


def _items(data: Array, layout: Array) -> list[Array]:
    return [data[row[0] : row[0] + row[1:].prod()].reshape(row[1:]) for row in layout]


class _Program:
    """The graph for one form of the inputs."""

    def __init__(self, session: Session, inputs: Mapping[str, Any]) -> None:
        self.session, self.trace = session, FoldingTrace()
        self.symbols: dict[str, Symbol] = {}
        self.names = [name for name in inputs if name not in session.bound]
        with eagerly(), self.trace.active():
            values = {name: self._input(name, value) for name, value in inputs.items()}
            results = Walker(session.document).main(values)
            graph = self.trace.finish([leaf for result in results for leaf in _leaves(result)])
        remove_dead_code(graph)
        if self.trace.writes:
            raise UnsupportedError("It draws random numbers. Open it with hz.load.")
        self.readers = [_reader(result) for result in results]
        self.weights = [array_of(tensor) for tensor in self.trace.lifted]
        count = len(graph.parameters)
        self.executable = Executable(graph, range(count - len(self.weights), count))

    def _input(self, name: str, value: Any) -> Any:
        type = _inner_type(self.session.types[name])
        if not isinstance(value, list):
            return None if value is None else self._tensor(name, value, type, self.symbols)
        item_type = type.sequence_type.elem_type
        items = tuple(self._tensor(name, item, TypeProto(), {}) for item in value)
        dtype = items[0].dtype if items else protos.to_dtype(item_type.tensor_type.elem_type)
        return FixedSequence(items, dtype)

    def _tensor(
        self, name: str, array: Array, type: TypeProto, symbols: dict[str, Symbol]
    ) -> Tensor:
        shape = protos.declared_shape(type, symbols)
        if shape is not None and (
            len(shape) != array.ndim
            or any(isinstance(a, int) and a != b for a, b in zip(shape, array.shape, strict=True))
        ):
            raise ShapeError(
                f"Input {name!r} must have shape {readable(shape)}, not {array.shape}."
            )
        if name in self.session.bound:
            return creation.constant(array.copy())
        if shape is None or self.session.fixes_sizes:
            shape = (
                array.shape if self.session.fixes_sizes else tuple(Symbol() for _ in array.shape)
            )
        return self.trace.parameter(TensorType(dtypes.as_dtype(array.dtype), shape), name)

    def __call__(self, inputs: Mapping[str, Any]) -> list[Any]:
        arrays = [leaf for name in self.names for leaf in _leaves(inputs[name])]
        results = iter(self.executable([*arrays, *self.weights]))
        return [read(results) for read in self.readers]


class Session:
    """Where an input decides a rank or an axis, it is `bound`: each of its values gets a graph."""

    def __init__(self, document: Document) -> None:
        self.document = document
        for output in document.graph.output:
            if output.type.tensor_type.elem_type == onnx.TensorProto.BFLOAT16:
                raise UnsupportedModelError(
                    f"Output {output.name!r} has the element type bfloat16, whose rounding is not "
                    "reproduced. hz.load runs the model in float32."
                )
        self.types = {value.name: value.type for value in document.graph.input}
        self.bound: set[str] = set()
        self.fixes_sizes = False
        self._programs: OrderedDict[Any, _Program] = OrderedDict()
        self._lock = new_lock()

    def run(self, given: Mapping[str, Any]) -> list[Any]:
        if unknown := [name for name in given if name not in self.types]:
            raise ArgumentError(f"There is no input {unknown}. The inputs are {list(self.types)}.")
        required = {value.name for value in self.document.inputs}
        inputs = {
            name: _as_arrays(name, given.get(name), type)
            for name, type in self.types.items()
            if name in self.document.needed and (name in required or name in given)
        }
        with self._lock, self.document.blamed():
            program = self._program(inputs)
        pairs = zip(program(inputs), self.document.graph.output, strict=True)
        return [_as_declared(value, output.type) for value, output in pairs]

    def _key(self, name: str, value: Any) -> Any:
        """What a graph for this input depends on."""
        if not isinstance(value, np.ndarray):
            return name, None if value is None else tuple(self._key(name, item) for item in value)
        if name in self.bound:
            return name, value.dtype, value.shape, value.tobytes()
        return name, value.dtype, value.shape if self.fixes_sizes else value.ndim

    def _program(self, inputs: Mapping[str, Any]) -> _Program:
        while True:
            key = tuple(self._key(name, value) for name, value in inputs.items())
            if key in self._programs:
                self._programs.move_to_end(key)
                return self._programs[key]
            try:
                self._programs[key] = _Program(self, inputs)
            except InputsNeeded as needed:
                self.bound.update(needed.inputs)
                self.fixes_sizes |= needed.fixed_sizes
            if len(self._programs) > _MOST_GRAPHS:
                self._programs.popitem(last=False)
