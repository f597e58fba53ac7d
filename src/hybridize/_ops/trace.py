"""`Trace`: records ops as a graph. Capture, static programs, importers and passes all use it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from hybridize._errors import CaptureError, GradientError, Location, user_location
from hybridize._ir import Block, Dim, Graph, Node, Size, Source, Symbol, TensorType, Value, sizes
from hybridize._ops import tape
from hybridize._ops.callers import Caller
from hybridize._ops.device_array import CPU
from hybridize._ops.devices import Transfer
from hybridize._ops.elementwise import STOP_GRADIENT
from hybridize._ops.mode import mode, set_grad_enabled
from hybridize._ops.movement import Reshape
from hybridize._ops.op import Array, Op, as_tuple
from hybridize._ops.scalar import Scalar
from hybridize._ops.tensor import Tensor, value_of, wrap


@dataclass
class Scope:
    """What is known at the end of a block."""

    parent: Block | None = None
    facts: dict[Symbol, Dim] = field(default_factory=dict)
    checked: set[Any] = field(default_factory=set)
    refined: dict[tuple[Value, TensorType], Value] = field(default_factory=dict)


@dataclass
class Lifted:
    """A tensor from outside the graph: its input, and its value after the writes so far."""

    tensor: Tensor
    parameter: Value
    current: Value


class Trace:
    """Builds one graph from the ops that run while it is active.

    A tensor from outside becomes a parameter when first read, and writing to it changes only
    `lifted`. With `strict`, even sizes that are right by construction get run-time checks, so that
    no graph can make a kernel leave its buffers.
    """

    # Its tensors stand for another library's.
    is_foreign = False

    def __init__(self, *, strict: bool = False) -> None:
        self.graph = self.block = Graph()
        self.strict = strict
        self.scopes: dict[Block, Scope] = {self.graph: Scope()}
        self.definitions: dict[Symbol, Value] = {}
        self.lifted: dict[Tensor, Lifted] = {}
        # Every write to a tensor, with the value and the need for a gradient that it replaced.
        self.writes: list[tuple[Tensor, Value, bool]] = []
        self.source: Source | None = None
        self.module = ""
        self.finished = False
        # Calls of `set_grad_enabled` that no block has ended: their effect would outlast the graph.
        self.lasting_switches: dict[set_grad_enabled, Location | None] = {}

    @contextmanager
    def active(self) -> Iterator[None]:
        """Send this thread's ops here. Only a `no_grad` entered within cuts the gradient."""
        previous, mode.trace = mode.trace, self
        try:
            with set_grad_enabled(True):
                yield
        finally:
            mode.trace = previous

    def finish(self, results: Sequence[Tensor]) -> Graph:
        for location in self.lasting_switches.values():
            raise CaptureError(
                "A graph cannot switch gradients for the code that runs after it. "
                "Use a block: with hz.set_grad_enabled(...):",
                location=location,
            )
        self.graph.results = [self.read(result) for result in results]
        self.finished = True
        return self.graph

    # Blocks and values.

    @property
    def scope(self) -> Scope:
        return self.scopes[self.block]

    def new_block(self) -> Block:
        """A region for a node that will be added to the current block."""
        block = Block()
        outer = self.scope
        self.scopes[block] = Scope(self.block, dict(outer.facts), set(outer.checked))
        return block

    @contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        """Append to another block. A block may be entered more than once."""
        previous, self.block = self.block, block
        try:
            yield
        finally:
            self.block = previous

    def is_visible(self, value: Value) -> bool:
        block: Block | None = self.block
        while block is not None and block is not value.block:
            block = self.scopes[block].parent
        return block is not None

    def _new_value(self, type: TensorType, block: Block, producer: Node | None = None) -> Value:
        value = Value(type, block, producer)
        for axis, dim in enumerate(type.shape):
            if isinstance(dim, Symbol) and dim not in self.definitions:
                self.define(dim, value, axis)
        return value

    def define(self, symbol: Symbol, value: Value, axis: int | None) -> None:
        value.defines[symbol] = axis
        self.definitions[symbol] = value

    def parameter(
        self, type: TensorType, name: str | None = None, block: Block | None = None
    ) -> Tensor:
        """Add a parameter to the graph, or to a region. It defines the symbols that are new."""
        block = block or self.graph
        value = self._new_value(type, block)
        value.name = name
        block.parameters.append(value)
        return self.wrap(value)

    def wrap(self, value: Value, requires_grad: bool = False) -> Tensor:
        tensor = wrap(value)
        tensor._trace = self
        if requires_grad and value.dtype.kind == "f":
            tensor._edge = tape.IN_GRAPH
        return tensor

    # Tensors as cells.

    def read(self, tensor: Tensor) -> Value:
        """The graph value that a tensor holds now."""
        if tensor._trace is None:
            return (self.lifted.get(tensor) or self.lift(tensor)).current
        if tensor._trace is not self:
            raise CaptureError(
                "This tensor belongs to another graph and has no value here. "
                "Return it from that function, or pass it in as an argument."
            )
        return value_of(tensor)

    def lift(self, tensor: Tensor) -> Lifted:
        value = value_of(self.parameter(tensor.type))
        self.lifted[tensor] = Lifted(tensor, value, value)
        return self.lifted[tensor]

    def assign(self, tensor: Tensor, new: Tensor) -> None:
        """`Tensor._assign`. Under `no_grad` the tensor goes on needing a gradient if it did."""
        wanted = new.requires_grad if mode.grad_enabled else tensor.requires_grad
        self.write(tensor, self.read(new), wanted)

    def reshape_cell(self, tensor: Tensor, new: Tensor, method: str) -> None:
        """Give a tensor another shape, as if it had been made so.

        Nothing may know the old one: no caller, no record of a write, and no branch or loop.
        """
        maker = self.read(tensor).producer
        nodes = self.block.nodes
        since = nodes[nodes.index(maker) :] if maker is not None and maker in nodes else []
        is_new = bool(since) and not any(node.regions for node in since)
        if not is_new or any(cell is tensor for cell, _, _ in self.writes):
            raise CaptureError(
                f"In a graph, {method}_ takes only a tensor that was made in the function, with no "
                f"write, branch or loop since. Write x = x.{method}(...)."
            )
        Trace._store(self, tensor, self.read(new), new.requires_grad)

    def write(self, tensor: Tensor, value: Value, requires_grad: bool) -> None:
        self.writes.append((tensor, self.read(tensor), tensor.requires_grad))
        self._store(tensor, value, requires_grad)

    def _store(self, tensor: Tensor, value: Value, requires_grad: bool) -> None:
        if tensor._trace is None:
            self.lifted[tensor].current = value
            return
        tensor._data = value
        if requires_grad != tensor.requires_grad:
            tensor._edge = tape.IN_GRAPH if requires_grad else None

    def undo_writes(self, mark: int) -> dict[Tensor, Tensor]:
        """Undo the writes since `len(self.writes)` was `mark`.

        Returns what each tensor held before the undo, for those whose old value is visible here.
        """
        cells = dict.fromkeys(tensor for tensor, _, _ in self.writes[mark:])
        held = {cell: self.wrap(self.read(cell), cell.requires_grad) for cell in cells}
        while len(self.writes) > mark:
            self._store(*self.writes.pop())
        return {cell: new for cell, new in held.items() if self.is_visible(self.read(cell))}

    # Nodes.

    @contextmanager
    def attributed_to(self, source: Source | None) -> Iterator[None]:
        previous, self.source = self.source, source
        try:
            yield
        finally:
            self.source = previous

    def operation(self, name: str) -> Any:
        """A context whose nodes count as one user-level operation, unless one is open already."""
        return self.attributed_to(self.source or Source(name, user_location(), self.module))

    def add_node(
        self,
        op: Op,
        operands: Sequence[Value],
        types: Sequence[TensorType],
        regions: Sequence[Block] = (),
    ) -> Node:
        source = self.source or Source(op.name, user_location(), self.module)
        node = Node(op, tuple(operands), source, tuple(regions))
        node.results = tuple(self._new_value(type, self.block, node) for type in types)
        self.block.nodes.append(node)
        return node

    def emit(self, op: Op, operands: Sequence[Value]) -> Sequence[Value]:
        """Add a node, after the checks that its type rule asks for."""
        while True:
            facts = self.scope.facts
            known = len(facts)
            op = op.substitute(facts)
            operands = [self.refine(value) for value in operands]
            types = as_tuple(op.infer(*(value.type for value in operands)))
            if len(self.scope.facts) == known:
                return self.add_node(op, operands, types).results

    def apply(self, op: Op, operands: Sequence[Tensor]) -> list[Tensor]:
        values = [self.read(operand) for operand in operands]
        wanted = op is not STOP_GRADIENT and any(operand.requires_grad for operand in operands)
        with self.operation(op.name):
            results = self.emit(op, values)
            if not mode.grad_enabled and op is not STOP_GRADIENT and values:
                wanted = False
                results = [self._cut(result, values) for result in results]
        return [self.wrap(result, wanted) for result in results]

    def _cut(self, value: Value, operands: Sequence[Value]) -> Value:
        """Keep gradients from passing through a result to these operands."""
        return self.emit(STOP_GRADIENT, [value])[0] if value.dtype.kind == "f" else value

    def apply_from_outside(self, op: Op, operands: Sequence[Tensor]) -> list[Tensor]:
        """An op met one of our tensors while no trace was active."""
        raise CaptureError(
            "This tensor was made while a graph was being captured, and has no value outside it. "
            "Return it from the captured function."
        )

    # Knowledge about sizes.

    def learn(self, difference: Size) -> None:
        """Use the fact that a size is zero from here on, to replace one of its symbols."""
        for symbol in sorted(difference.symbols, key=lambda s: -s.serial):
            sign = sizes.terms(difference).get((symbol,))
            if sign not in (1, -1):
                continue
            value = symbol - difference * sign
            # Only older symbols may stand in: they are defined wherever this one is.
            if all(other.serial < symbol.serial for other in sizes.symbols_in([value])):
                known = {symbol: value}
                older = {s: sizes.substitute(dim, known) for s, dim in self.scope.facts.items()}
                self.scope.facts = older | known
                return

    def refine_dim(self, dim: Dim) -> Dim:
        return sizes.substitute(dim, self.scope.facts)

    def refine_type(self, type: TensorType) -> TensorType:
        return type.substitute(self.scope.facts) if self.scope.facts else type

    def refine(self, value: Value) -> Value:
        """The same data, typed with all that is known of its sizes."""
        return self.retype(value, self.refine_type(value.type))

    def retype(self, value: Value, type: TensorType) -> Value:
        """The same data under a type whose sizes are known to be equal at run time."""
        if type == value.type:
            return value
        cache = self.scope.refined
        if (value, type) not in cache:
            cache[value, type] = self.add_node(Reshape(type.shape), [value], [type]).result
        return cache[value, type]

    # What a trace that interprets the user's code knows better than Python does.

    def interpreted_callers(self) -> Iterator[Caller]:
        """The running lines that have no Python frames, from the innermost outwards."""
        return iter(())

    def is_in_use(self, tensor: Tensor) -> bool:
        """Whether the user's code can still reach a tensor that Python has not freed."""
        return True

    def device_of(self, tensor: Tensor) -> str:
        """That of the inputs and transfers behind a tensor or, if there are none, the graph's."""
        found = list(self._devices_behind([self.read(tensor)]))
        found = found or list(self._devices_behind(self.graph.parameters))
        return next((device for device in found if device != CPU), CPU)

    def _devices_behind(self, values: Sequence[Value]) -> Iterator[str]:
        pending, seen = list(values), set()
        while pending:
            if (value := pending.pop()) in seen:
                continue
            seen.add(value)
            node = value.producer
            if node is not None and isinstance(node.op, Transfer) and node.op.device:
                yield node.op.device
            elif node is not None:
                pending += node.reads()
            elif value.block is self.graph:
                device = self._device_of_input(value)
                if device != CPU or value.shape or value in values:  # a number is on no device
                    yield device
                if device != CPU:
                    return

    def _device_of_input(self, parameter: Value) -> str:
        return CPU

    # What only some kinds of trace can do.

    def specialize(self, dim: Size, reason: str) -> int:
        """The number that a free size must be, where nothing but a number will do."""
        raise CaptureError(f"{reason} needs a fixed size, but {dim} is free. Fix it in the spec.")

    def require_number(self, number: Scalar, use: str) -> Any:
        """The Python number that a `Scalar` is, where nothing else will do."""
        dim = number.dim
        if dim is None:
            raise CaptureError(self.explain_missing_value(use))
        return self.specialize(dim, use) if isinstance(dim, Size) else dim

    def present_value(self, tensor: Tensor, use: str) -> Array:
        """The array that a tensor holds, where nothing else will do."""
        raise CaptureError(self.explain_missing_value(use))

    def explain_missing_value(self, use: str) -> str:
        return (
            f"{use} needs a value that is not known while a graph is being built. "
            "Use hz.cond or hz.while_loop, or keep the value as a tensor."
        )

    def _no_gradients(self) -> GradientError:
        return GradientError("Gradients cannot be taken inside this graph. Take them outside it.")

    def backward(self, output: Tensor, seed: Tensor, create_graph: bool = False) -> None:
        raise self._no_gradients()

    def gradients(
        self,
        outputs: Sequence[Tensor],
        seeds: Sequence[Tensor],
        inputs: Sequence[Tensor],
        create_graph: bool,
    ) -> Sequence[Tensor | None]:
        raise self._no_gradients()

    def set_requires_grad(self, tensor: Tensor, wanted: bool) -> None:
        raise self._no_gradients()

    def read_grad(self, tensor: Tensor) -> Tensor | None:
        raise self._no_gradients()

    def write_grad(self, tensor: Tensor, grad: Tensor | None) -> None:
        raise self._no_gradients()


def trace_function(
    function: Callable[..., Any], types: Sequence[TensorType], trace: Trace | None = None
) -> Graph:
    """The graph of a function from tensors to one or several, by running it once."""
    trace = trace or Trace()
    with trace.active():
        results = function(*[trace.parameter(type) for type in types])
        return trace.finish([results] if isinstance(results, Tensor) else results)
