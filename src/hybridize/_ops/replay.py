"""Running a graph's nodes through the dispatcher again.

On arrays this is the NumPy evaluation of the graph, and the tape can differentiate it. Under a trace
it inlines the graph; a subclass that overrides `node` is a pass.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext

import numpy as np

from hybridize._errors import HybridizeError, ShapeError
from hybridize._ir import Block, Dim, Graph, Node, Symbol, Value, dtypes, sizes
from hybridize._ops import checks, control, creation, dispatch, movement, scalar
from hybridize._ops.mode import eagerly, mode, no_grad
from hybridize._ops.op import Array
from hybridize._ops.tensor import Tensor, array_of, wrap
from hybridize._ops.trace import Trace


def blame(error: BaseException, node: Node) -> None:
    """Make an error from a running graph name the user's line for that node."""
    if not isinstance(error, HybridizeError):
        if node.source.location is not None and not getattr(error, "__notes__", None):
            error.add_note(f"Raised in a graph, at {node.source.location}")
    elif not node.regions:
        error.location = node.source.location or error.location
        error.layer = node.source.module or error.layer


class Replay:
    def __init__(self) -> None:
        self.values: dict[Value, Tensor] = {}
        self.sizes: dict[Symbol, Dim] = {}

    def bind(self, value: Value, tensor: Tensor) -> None:
        self.values[value] = tensor
        for symbol, axis in value.defines.items():
            if axis is not None:
                self.sizes[symbol] = tensor.type.shape[axis]
            elif isinstance(tensor._data, Value) and None in tensor._data.defines.values():
                self.sizes[symbol] = next(iter(tensor._data.defines))
            else:
                self.sizes[symbol] = scalar.as_size(tensor, symbol.signed)

    def call(self, graph: Graph, arguments: Sequence[Tensor]) -> list[Tensor]:
        """Run a whole graph, after checking the arguments against its parameters."""
        pairs = list(zip(graph.parameters, arguments, strict=True))
        for position, (parameter, argument) in enumerate(pairs):
            name = checks.literal(repr(parameter.name) if parameter.name else str(position))
            message = f"Input {name} must be {parameter.dtype} of shape {{}}, "
            message += f"not {argument.dtype} of shape {{}}."
            if (argument.dtype, argument.ndim) != (parameter.dtype, parameter.type.rank):
                raise ShapeError(checks.fill(message, [parameter.shape, argument.type.shape]))
            self.bind(parameter, argument)
            shapes = (sizes.substitute_shape(parameter.shape, self.sizes), argument.type.shape)
            checks.require_same_shape(*shapes, message, *shapes)
        return [result._snapshot() for result in self.block(graph, arguments)]

    def block(self, block: Block, arguments: Sequence[Tensor] = ()) -> list[Tensor]:
        for parameter, argument in zip(block.parameters, arguments, strict=True):
            self.bind(parameter, argument)
        for node in block.nodes:
            self.step(node)
        return [self.values[result] for result in block.results]

    def step(self, node: Node) -> None:
        trace = mode.trace
        try:
            with nullcontext() if trace is None else trace.attributed_to(node.source):
                results = self.node(node, [self.values[value] for value in node.operands])
                for value, result in zip(node.results, results, strict=True):
                    self.bind(value, result)
        except Exception as error:
            blame(error, node)
            raise

    def node(self, node: Node, operands: list[Tensor]) -> Sequence[Tensor]:
        op = node.op.substitute(self.sizes)
        if isinstance(op, control.If):
            first, second = node.regions
            return control.branch(
                operands[0], lambda: self.region(first), lambda: self.region(second)
            )
        if isinstance(op, control.While):
            return self.loop(node.regions[0], operands)
        if isinstance(op, checks.CheckSize):
            checks.enforce(op)
            return ()
        if isinstance(op, scalar.AsSize) and mode.trace is not None:
            size = scalar.as_size(operands[0], op.signed)
            origin = mode.trace.definitions.get(size) if isinstance(size, Symbol) else None
            defined = origin is not None and None in origin.defines.values()
            return [mode.trace.wrap(origin) if origin and defined else creation.size_value(size)]
        return dispatch.apply_all(op, operands)

    def varying_axes(self, parameter: Value) -> list[int]:
        """Those of a value that a loop carries."""
        return [axis for axis in parameter.defines.values() if axis is not None]

    def loop(self, body: Block, operands: list[Tensor]) -> list[Tensor]:
        carried = body.parameters[1:]
        varying = {(i, axis) for i, p in enumerate(carried) for axis in self.varying_axes(p)}

        def trip(counter: Tensor, state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
            go_on, *results = self.region(body, [counter, *state])
            for index, (old, new) in enumerate(zip(state, results, strict=True)):
                pairs = enumerate(zip(old.type.shape, new.type.shape, strict=True))
                shape = tuple(b if (index, axis) in varying else a for axis, (a, b) in pairs)
                if shape != new.type.shape:  # equal, though the expressions no longer show it
                    results[index] = movement.reshape_unchecked(new, shape)
            return go_on, results

        limit, go_on, *state = operands
        trips, final = control.loop(trip, state, limit=limit, go_on=go_on, varying=varying)
        return [trips, *final]

    def region(self, block: Block, arguments: Sequence[Tensor] = ()) -> list[Tensor]:
        """Run a region. One that cannot succeed with these sizes fails only if it is reached."""
        trace = mode.trace
        if trace is None:
            return self.block(block, arguments)
        try:
            return self.block(block, arguments)
        except Exception as error:
            if not checks.is_size_failure(error):
                raise
            never = creation.number(False, dtypes.bool_)
            checks.check(never, type(error), checks.literal(getattr(error, "message", str(error))))
        if arguments:
            return [never, *arguments[1:]]
        inner = dict.fromkeys(block.definitions(), 0)
        types = [result.type.substitute(self.sizes | inner) for result in block.results]
        return [creation.full([sizes.larger(d, 0) for d in t.shape], 0, t.dtype) for t in types]  # type: ignore[arg-type]


def run_graph(graph: Graph, arguments: Sequence[Tensor]) -> list[Tensor]:
    """Call a graph on tensors in the current mode."""
    return Replay().call(graph, arguments)


def evaluate_graph(graph: Graph, arrays: Sequence[Array]) -> list[Array]:
    """The NumPy evaluation of a graph, without any native kernel: the oracle for the compiler."""
    previous, mode.use_kernels = mode.use_kernels, False
    try:
        with eagerly(), no_grad():
            results = run_graph(graph, [wrap(np.asarray(array)) for array in arrays])
            return [array_of(result) for result in results]
    finally:
        mode.use_kernels = previous


def rebuild(graph: Graph, replay: Replay | None = None, trace: Trace | None = None) -> Graph:
    """A new graph with the same parameters, made by replaying this one."""
    replay = replay or Replay()
    trace = trace or Trace()
    with trace.active():
        arguments = [trace.parameter(value.type, value.name) for value in graph.parameters]
        return trace.finish(replay.block(graph, arguments))
