"""Running a symbol's nodes: into a graph, one by one, or only to find their types."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from hybridize._errors import ShapeError
from hybridize._formats.mxnet.interpreter import SymbolInterpreter, unsupported
from hybridize._formats.mxnet.ops import OPERATORS
from hybridize._formats.mxnet.params import DTYPES
from hybridize._formats.mxnet.symbol import SymbolGraph, SymbolNode
from hybridize._formats.operators import table
from hybridize._formats.operators.values import integers
from hybridize._ir import TensorType, dtypes
from hybridize._ops import Tensor
from hybridize._ops.mode import eagerly
from hybridize._ops.trace import Trace
from hybridize.compat.mxnet._array import NDArray, invoke, unwrap, wrap
from hybridize.compat.mxnet._deferred import Deferred, merged_shape
from hybridize.compat.mxnet._gradients import RECORDED
from hybridize.compat.mxnet._recording import gradient_mode, switched


class Recorded(SymbolInterpreter):
    """With MXNet's own gradients."""

    def _apply(self, node: SymbolNode, inputs: list[Tensor]) -> Any:
        if node.op in RECORDED:
            attributes = {key: value for key, value in node.attributes.items() if key != "is_int"}
            return RECORDED[node.op](*inputs, **attributes)
        return super()._apply(node, inputs)


class Stepping(SymbolInterpreter):
    """As `nd` would run them, so a parameter gets its shape from the first node that reads it."""

    def _apply(self, node: SymbolNode, inputs: list[Any]) -> Any:
        inputs = [x._known() if isinstance(x, Deferred) else x for x in inputs]
        if node.op in OPERATORS:
            return unwrap(invoke(node.op, *wrap(inputs), **node.attributes))
        return super()._apply(node, unwrap(inputs))

    def _foreach(self, node: SymbolNode, inputs: list[Any]) -> list[Tensor]:
        if any(isinstance(x, Deferred) for x in inputs):  # one step gives them their shapes
            roles = [node.attributes[f"{role}_locs"] for role in ("in_data", "in_state", "remain")]
            count = len(integers(roles[0]))
            places = [place for role in roles for place in integers(role)]
            given = dict(zip(places, [x[0] for x in inputs[:count]] + inputs[count:], strict=True))
            self._call(node.subgraphs[0], [given[place] for place in sorted(given)])
            inputs = [x.data().tensor if isinstance(x, Deferred) else x for x in inputs]
        return super()._foreach(node, inputs)


def run(interpreter: SymbolInterpreter, graph: SymbolGraph, values: Mapping[str, Any]) -> list[Any]:
    problems = (problem for node in graph.walk(graph.heads) for problem in unsupported(node))
    table.refuse_unsupported(interpreter.path, problems)
    bound = {i: values[node.name] for i, node in enumerate(graph.nodes) if node.is_variable}
    with gradient_mode():
        found: list[Any] = interpreter.run(graph, bound, graph.heads)
    return [x.data().tensor if isinstance(x, Deferred) else x for x in found]


class _Variable(Deferred):
    """It becomes a parameter of a trace once its shape is known."""

    def __init__(self, trace: Trace, node: SymbolNode, shape: Any, dtype: Any) -> None:
        self.name, self._trace, self._shape = node.name, trace, None
        declared = DTYPES.get(node.attributes.get("__dtype__", 0), "float32")
        self._dtype = dtypes.as_dtype(np.dtype(declared if dtype is None else dtype))
        self._array = None
        if shape := shape or node.attributes.get("__shape__"):
            self._complete(shape)

    def _complete(self, shape: tuple[int, ...]) -> None:
        self._shape = whole = merged_shape(self.name, self._shape, shape)
        if self._array is None and all(whole):
            self._array = NDArray(self._trace.parameter(TensorType(self._dtype, whole)))

    def data(self) -> Any:
        if self._array is None:
            raise ShapeError(f"The shape of {self.name} cannot be inferred. Give it.")
        return self._array


def infer(
    path: Any, graph: SymbolGraph, shapes: Mapping[str, Any], kinds: Mapping[str, Any]
) -> tuple[dict[str, TensorType], list[TensorType]]:
    """The types of the variables and of the outputs. Nothing is computed."""
    trace = Trace()
    with eagerly(), trace.active(), switched(recording=False, training=False):
        variables = {
            node.name: _Variable(trace, node, shapes.get(node.name), kinds.get(node.name))
            for node in graph.nodes
            if node.is_variable
        }
        known = {name: unwrap(variable._known()) for name, variable in variables.items()}
        outputs = run(Stepping(path, False), graph, known)
    inputs = {name: variable.data().tensor.type for name, variable in variables.items()}
    return inputs, [x.type for x in outputs]
