"""A trace that works out small tensors as it goes, so that shape arithmetic becomes sizes.

ONNX computes shapes with ordinary operators on int64 vectors. Here each element of such a vector is
a number, a symbolic size, or an `Unknown` that remembers where it came from.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hybridize._errors import UnsupportedError
from hybridize._ir import Node, Size, Symbol, Value, dtypes, sizes
from hybridize._ops import checks, creation, dispatch, elementwise, gathering, movement, reductions
from hybridize._ops.mode import eagerly, mode
from hybridize._ops.op import Array, Composite, Op
from hybridize._ops.scalar import AsSize
from hybridize._ops.trace import Trace

# Larger tensors are left to the compiler: the most elements that are computed, and tracked singly.
MOST_FOLDED = 1024
MOST_TRACKED = 64
_MOVEMENTS = (
    movement.Reshape,
    movement.Transpose,
    movement.Slice,
    movement.UpdateSlice,
    movement.Concat,
    movement.BroadcastTo,
)


@dataclass(frozen=True, eq=False)
class Unknown:
    """The element at a flat index of a value that only the running graph has."""

    value: Value
    index: int


def _on_sizes(function: Callable[..., Any]) -> Callable[..., Any]:
    def rule(*items: Any) -> Any:
        return (
            function(*items) if all(type(i) is int or isinstance(i, Size) for i in items) else None
        )

    return rule


def _negated(answer: bool | None) -> bool | None:
    return None if answer is None else not answer


def _logical(decisive: bool) -> Callable[[Any, Any], bool | None]:
    """`and` or `or`, which one operand may decide alone."""
    return lambda a, b: decisive if a is decisive or b is decisive else None


# What can be said of one result element when some operand is not a number. None is "nothing".
_RULES: dict[str, Callable[..., Any]] = {
    "identity": lambda a: a,
    "negative": _on_sizes(operator.neg),
    "abs": _on_sizes(lambda a: sizes.larger(a, -a)),
    "relu": _on_sizes(lambda a: sizes.larger(a, 0)),
    "add": _on_sizes(operator.add),
    "subtract": _on_sizes(operator.sub),
    "multiply": _on_sizes(operator.mul),
    "floor_divide": _on_sizes(sizes.floor_div),
    "remainder": _on_sizes(operator.mod),
    "maximum": _on_sizes(sizes.larger),
    "minimum": _on_sizes(sizes.smaller),
    "equal": _on_sizes(sizes.known_equal),
    "not_equal": _on_sizes(lambda a, b: _negated(sizes.known_equal(a, b))),
    "less": _on_sizes(lambda a, b: _negated(sizes.known_at_least(a, b))),
    "less_equal": _on_sizes(lambda a, b: sizes.known_at_least(b, a)),
    "bitwise_and": _logical(False),
    "bitwise_or": _logical(True),
}


def is_number(item: Any) -> bool:
    return isinstance(item, int | float)


def _count(value: Value) -> float:
    shape: Any = value.shape
    return math.inf if sizes.symbols_in(shape) else math.prod(shape)


def _each(function: Callable[..., Any], items: Sequence[Array]) -> Array:
    return np.asarray(np.frompyfunc(function, len(items), 1)(*items), object)


def _evaluate(op: Op, arrays: Sequence[Array]) -> Array:
    previous = mode.use_kernels
    mode.use_kernels = False
    try:
        with eagerly():
            return dispatch.evaluate(op, arrays)[0]
    finally:
        mode.use_kernels = previous


def _element(op: Op, operands: Sequence[Value], *items: Any) -> Any:
    """One element of an elementwise op's result, or None."""
    if all(map(is_number, items)):
        arrays = [np.array(i).astype(v.dtype) for i, v in zip(items, operands, strict=True)]
        return _evaluate(op, arrays).item()
    if isinstance(op, elementwise.Where):
        return (items[1] if items[0] else items[2]) if is_number(items[0]) else None
    if isinstance(op, elementwise.Cast):
        holds_sizes = op.dtype in (dtypes.int32, dtypes.int64) and isinstance(items[0], Size)
        return items[0] if holds_sizes else None
    return _RULES[op.name](*items) if op.name in _RULES else None


def _reduced(op: reductions.Reduce, items: Array) -> Array | None:
    if not items.size or not all(type(i) is int or isinstance(i, Size) for i in items.flat):
        return None
    combine = np.frompyfunc(_RULES[reductions.COMBINERS[op.kind]], 2, 1)
    for axis in op.axes:
        items = np.asarray(combine.reduce(items, axis, keepdims=True), object)
    return items


class FoldingTrace(Trace):
    """It is strict, because the sizes in a file are not right by construction.

    `outer` is the trace of a loaded model, which can fix sizes; a `Session` gives none.
    """

    def __init__(self, outer: Trace | None = None) -> None:
        super().__init__(strict=True)
        self.outer = outer
        self.constants: dict[Value, Array] = {}
        self.tracked: dict[Value, Array] = {}
        self.symbols: dict[tuple[Value, int], Symbol] = {}

    def specialize(self, dim: Size, reason: str) -> int:
        self.demand([], reason, dim.symbols)
        raise UnsupportedError(f"{reason} must be fixed, but it depends on the data.")

    def demand(self, values: Sequence[Value], reason: str, symbols: Sequence[Symbol] = ()) -> None:
        """Start again with what lies behind these values fixed. Returns if that cannot be done."""
        parameters, free = self._origins(values, symbols)
        if not all(value.name and _count(value) <= MOST_TRACKED for value in parameters):
            return
        if self.outer is None and (parameters or free):
            raise InputsNeeded([str(value.name) for value in parameters], fixed_sizes=bool(free))
        if self.outer is not None and free and not parameters:
            self.outer.specialize(sum(free[1:], free[0]), reason)

    def _origins(
        self, values: Sequence[Value], symbols: Sequence[Symbol]
    ) -> tuple[list[Value], list[Symbol]]:
        """The parameters whose data, and the inputs' sizes, from which something is computed."""
        seen: dict[Any, None] = {}
        waiting: list[Any] = [*values, *symbols]
        while waiting:
            item = waiting.pop()
            if item in seen:
                continue
            seen[item] = None
            if isinstance(item, Symbol):
                waiting += [] if self._is_input_size(item) else [self.definitions[item]]
            elif item.producer is not None:
                waiting += [*item.producer.reads(), *sizes.symbols_in(item.producer.op.sizes())]
        parameters = [item for item in seen if isinstance(item, Value) and item.producer is None]
        return parameters, [i for i in seen if isinstance(i, Symbol) and self._is_input_size(i)]

    def _is_input_size(self, symbol: Symbol) -> bool:
        return self.definitions[symbol] in self.graph.parameters

    def elements(self, value: Value) -> Array | None:
        """An array of numbers, sizes and `Unknown`s, unless the value is large."""
        if value in self.tracked:
            return self.tracked[value]
        if _count(value) > MOST_TRACKED:
            return None
        if value in self.constants:
            return self.constants[value].astype(object)
        unknowns = [Unknown(value, index) for index in range(int(_count(value)))]
        return np.array(unknowns, object).reshape(value.shape)  # type: ignore[arg-type]

    def retype(self, value: Value, type: Any) -> Value:
        result = super().retype(value, type)
        for table in (self.constants, self.tracked):
            if value in table:
                table[result] = table[value]
        return result

    def emit(self, op: Op, operands: Sequence[Value]) -> Sequence[Value]:
        if isinstance(op, checks.Check) and self.constants.get(operands[0], False):
            return ()
        results = super().emit(op, operands)
        if len(results) != 1 or op.has_effect or isinstance(op, AsSize):
            return results
        node = self.block.nodes[-1]
        if isinstance(node.op, creation.Constant):
            self.constants[node.result] = node.op.value
            return results
        return [self._fold(node)]

    def _fold(self, node: Node) -> Value:
        result = node.result
        operands = node.operands
        if _count(result) > MOST_FOLDED:
            return result
        if not node.op.sizes() and all(value in self.constants for value in operands):
            array = _evaluate(node.op, [self.constants[value] for value in operands])
            return self._replace(creation.Constant(np.array(array)))
        items = self._track(node) if _count(result) <= MOST_TRACKED else None
        if items is None:
            return result
        listed = [Unknown(result, i) if item is None else item for i, item in enumerate(items.flat)]
        items = np.array(listed, object).reshape(items.shape)
        if all(map(is_number, listed)):
            exact = np.array(listed, object if result.dtype.kind == "f" else None)
            return self._replace(creation.Constant(exact.astype(result.dtype).reshape(items.shape)))
        if result.type == (dtypes.int64, ()) and isinstance(listed[0], Size):
            result = self._replace(creation.SizeValue(listed[0]))
        self.tracked[result] = items
        return result

    def _replace(self, op: creation.Constant | creation.SizeValue) -> Value:
        self.block.nodes.pop()
        value = self.add_node(op, [], [op.infer()]).result
        if isinstance(op, creation.Constant):
            self.constants[value] = op.value
        return value

    def _track(self, node: Node) -> Array | None:
        op = node.op
        operands = node.operands
        if isinstance(op, creation.SizeValue):
            return np.array(op.size, object)
        informed = any(v in self.tracked or v in self.constants for v in operands)
        if op.sizes() or isinstance(op, Composite):
            return None
        items: list[Any] = [self.elements(value) for value in operands]
        if any(item is None for item in items):
            return None
        if isinstance(op, _MOVEMENTS):
            return np.asarray(op.evaluate(*items), object)
        if isinstance(op, gathering.Take) and operands[1] in self.constants:
            indices = self.constants[operands[1]]
            inside = ((indices >= 0) & (indices < items[0].shape[op.axis])).all()
            return np.asarray(op.evaluate(items[0], indices), object) if inside else None
        if isinstance(op, reductions.Reduce):
            return _reduced(op, items[0])
        pointwise = (elementwise.Elementwise, elementwise.Where, elementwise.Cast)
        if informed and isinstance(op, pointwise):
            return _each(lambda *row: _element(op, operands, *row), items)
        return None


class InputsNeeded(Exception):
    """Asks a `Session` for a graph in which these inputs are constants, or all sizes are fixed."""

    def __init__(self, inputs: Sequence[str], fixed_sizes: bool) -> None:
        self.inputs = inputs
        self.fixed_sizes = fixed_sizes
