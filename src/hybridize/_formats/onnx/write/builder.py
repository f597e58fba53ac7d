"""Builds one ONNX graph or subgraph: nodes, constants and run-time sizes."""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import helper, numpy_helper

from hybridize._ir import Dim, DType, Size, Symbol, dtypes, sizes

_TESTS = {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN", "IsInf"}
_INDICES = {"Shape", "ArgMax", "ArgMin", "NonZero"}
# ONNX Runtime selects only among these, and int64 holds the bits of all the others.
_SELECTABLE = (dtypes.float32, dtypes.float64, dtypes.int32, dtypes.int64, dtypes.uint8)


class Wire(NamedTuple):
    """A value in an ONNX graph."""

    name: str
    dtype: DType


def element_type(dtype: DType) -> int:
    return int(helper.np_dtype_to_tensor_dtype(dtype))


class OnnxBuilder:
    def __init__(self, outer: OnnxBuilder | None = None, reserved: Sequence[str] = ()) -> None:
        self.nodes: list[Any] = []
        self.initializers: list[Any] = []
        self.counter: Any = outer.counter if outer else itertools.count()
        self.reserved: frozenset[str] = outer.reserved if outer else frozenset(reserved)
        # A subgraph sees what the graphs around it have computed so far.
        self.cache: ChainMap[Any, Wire] = outer.cache.new_child() if outer else ChainMap()
        self.symbols: dict[Symbol, tuple[Wire, int | None]] = outer.symbols if outer else {}
        self.label: str = outer.label if outer else ""

    def fresh(self, dtype: DType) -> Wire:
        names = (f"v{number}" for number in self.counter)
        return Wire(next(name for name in names if name not in self.reserved), dtype)

    def node(
        self, op: str, inputs: Sequence[Wire], outputs: Sequence[Wire], /, **attributes: Any
    ) -> None:
        name = f"{self.label}/{op}_{next(self.counter)}"
        reads, writes = ([wire.name for wire in wires] for wires in (inputs, outputs))
        self.nodes.append(helper.make_node(op, reads, writes, name=name, **attributes))

    def op(self, op: str, first: Wire, /, *others: Any, **attributes: Any) -> Wire:
        """A node with one output. Python numbers become constants of the first input's dtype."""
        inputs = [first, *(self.wire(other, first.dtype) for other in others)]
        dtype = dtypes.bool_ if op in _TESTS else dtypes.int64 if op in _INDICES else first.dtype
        output = self.fresh(dtype)
        self.node(op, inputs, [output], **attributes)
        return output

    def wire(self, value: Any, dtype: DType) -> Wire:
        return value if isinstance(value, Wire) else self.constant(np.array(value, dtype))

    def constant(self, array: Any, name: str | None = None) -> Wire:
        array = np.asarray(array)
        key = name or (array.dtype, array.shape, array.tobytes())
        if key not in self.cache:
            wire = self.cache[key] = Wire(name, array.dtype) if name else self.fresh(array.dtype)
            self.initializers.append(numpy_helper.from_array(array, wire.name))
        return self.cache[key]

    def cast(self, x: Wire, dtype: DType) -> Wire:
        if x.dtype == dtype:
            return x
        return self.op("Cast", x, to=element_type(dtype))._replace(dtype=dtype)

    def where(self, condition: Wire, x: Any, y: Any) -> Wire:
        dtype = (x if isinstance(x, Wire) else y).dtype
        held = dtype if dtype in _SELECTABLE else dtypes.int64
        sides = [self.cast(self.wire(side, dtype), held) for side in (x, y)]
        output = self.fresh(held)
        self.node("Where", [condition, *sides], [output])
        return self.cast(output, dtype)

    def floor_divide(self, x: Wire, y: Any) -> Wire:
        """Integer division by a divisor that is neither 0 nor -1. `Div` rounds towards zero."""
        quotient, rest = self.op("Div", x, y), self.op("Mod", x, y)
        truncated_rest = self.op("Sub", x, self.op("Mul", quotient, y))
        rounded_up = self.op("Not", self.op("Equal", rest, truncated_rest))
        return self.op("Sub", quotient, self.cast(rounded_up, x.dtype))

    # Sizes are int64 vectors of one element, ready to be joined into shapes.

    def size(self, dim: Dim) -> Wire:
        if not isinstance(dim, Size):
            return self.constant(np.array([dim], np.int64))
        if dim not in self.cache:
            self.cache[dim] = self._compute(dim)
        return self.cache[dim]

    def scalar(self, dim: Dim) -> Wire:
        if not isinstance(dim, Size):
            return self.constant(np.array(dim, np.int64))
        return self.op("Squeeze", self.size(dim))

    def vector(self, dims: Sequence[Dim | Wire]) -> Wire:
        if not any(isinstance(dim, Size | Wire) for dim in dims):
            return self.constant(np.array(dims, np.int64))
        key = tuple(dims)
        if key not in self.cache:
            parts = [dim if isinstance(dim, Wire) else self.size(dim) for dim in dims]
            self.cache[key] = self.fold("Concat", parts, axis=0)
        return self.cache[key]

    def fold(self, op: str, wires: Sequence[Wire], **attributes: Any) -> Wire:
        if len(wires) == 1:
            return wires[0]
        if op == "Concat":
            return self.op(op, *wires, **attributes)
        return self.op(op, self.fold(op, wires[:-1]), wires[-1])

    def reshape(self, x: Wire, shape: Sequence[Dim]) -> Wire:
        return self.op("Reshape", x, self.vector(shape), allowzero=1)

    def iota(self, length: Dim) -> Wire:
        return self.op("Range", self.scalar(0), self.scalar(length), 1)

    def _compute(self, size: Size) -> Wire:
        if isinstance(size, Symbol):
            wire, axis = self.symbols[size]
            if axis is None:
                return self.reshape(wire, (1,))
            return self.op("Shape", wire, start=axis, end=axis + 1)
        if isinstance(size, sizes.Call):
            return self._call(size)
        terms = []
        for factors, scale in sizes.terms(size).items():
            dims: list[Dim] = [*factors] if factors and scale == 1 else [*factors, scale]
            terms.append(self.fold("Mul", [self.size(dim) for dim in dims]))
        return self.fold("Add", terms)

    def _call(self, call: sizes.Call) -> Wire:
        first, *rest = map(self.size, call.arguments)
        if call.function == "broadcast":
            for other in rest:
                first = self.where(self.op("Equal", first, 1), other, first)
            return first
        (second,) = rest
        if call.function != "floordiv":
            return self.op(call.function.capitalize(), first, second)
        top, bottom = call.arguments
        if sizes.known_at_least(bottom, 1):
            exact = sizes.known_at_least(top, 0)
            return self.op("Div", first, second) if exact else self.floor_divide(first, second)
        zero = self.op("Equal", second, 0)
        return self.where(zero, 0, self.floor_divide(first, self.where(zero, 1, second)))
