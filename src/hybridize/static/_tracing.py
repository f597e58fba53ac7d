"""The trace behind a program and its clones. It only grows; a run takes what it needs."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

from hybridize._array.generator import default_generator
from hybridize._autodiff.grads import Gradient
from hybridize._autodiff.slots import Slot
from hybridize._autodiff.tracing import GradientTrace
from hybridize._errors import ArgumentError, CaptureError, UnsupportedError, user_location
from hybridize._ir import Node, Size, Source, Symbol, TensorType, Value, dtypes
from hybridize._ops import creation, dispatch, tape, variables
from hybridize._ops.elementwise import STOP_GRADIENT, Elementwise
from hybridize._ops.mode import eagerly, mode, no_grad, set_grad_enabled
from hybridize._ops.op import OPS, Array, Op
from hybridize._ops.scalar import Scalar
from hybridize._ops.tensor import Tensor, array_of, contents_of, value_of
from hybridize._ops.trace import Scope
from hybridize._rewrites import editing
from hybridize._trees import leaves
from hybridize.static import _slicing
from hybridize.static._phase import Phase
from hybridize.static._slicing import Update
from hybridize.static._variable import Variable, as_number

# What may be asked of a variable that depends on weights. A Python test would freeze them.
_READINGS = ("numpy()", "tolist()", "Setting up a weight", "Feeding")
_COPIES = (STOP_GRADIENT, Elementwise("identity"))


class ProgramTrace(GradientTrace, variables.Builder):
    def __init__(self, program: Any) -> None:
        super().__init__()
        variables.Builder.exists = True
        self.program = program  # the clone that is being built
        self.data: dict[str, Value] = {}
        self.named: dict[str, Value] = {}
        self.size_names: dict[str, Symbol] = {}
        self.weight_names: dict[Tensor, str] = {}
        # Inputs that Python supplies on each run: a function, and a place in its result.
        self.numbers: dict[Value, tuple[Callable[[], Sequence[float]], int]] = {}
        self.training_only: set[Source] = set()
        # The operations so far of each layer that is being called, outermost first.
        self._layers: list[tuple[Any, set[Source]]] = []
        self._paths: dict[int, str] = {}
        self._calls = 0

    @contextmanager
    def active(self) -> Iterator[None]:
        previous, mode.trace = mode.trace, self
        try:
            yield
        finally:
            mode.trace = previous

    def wrap(self, value: Value, requires_grad: bool = False) -> Tensor:
        variable = super().wrap(value, requires_grad)
        variable.__class__ = Variable
        return variable

    # Calls.

    def call(
        self, function: Any, args: Any, kwargs: Mapping[str, Any], name: str | None = None
    ) -> Any:
        """Call a function as part of the program; with a name, as one operation."""
        self._calls += 1
        try:
            with self.active(), self.operation(name) if name else nullcontext():
                result = function(*args, **kwargs)
        finally:
            self._calls -= 1
        if not self._calls and self.block is self.graph:
            self.program._results.update(dict.fromkeys(self._values_in(result)))
        return as_number(result)

    def _values_in(self, result: Any) -> list[Value]:
        return [value_of(tensor) for tensor in leaves(result, Tensor) if tensor._trace is self]

    def is_calling(self, layer: Any) -> bool:
        return bool(self._layers) and self._layers[-1][0] is layer

    def call_layer(self, layer: Any, args: Any, kwargs: Mapping[str, Any]) -> Any:
        if not self._layers:
            self._paths = {id(inner): path for path, inner in layer.named_modules()}
            for key, tensor in layer.state_dict(keep_vars=True).items():
                self.weight_name(tensor, key)
        outer, self.module = self.module, self._paths.get(id(layer), self.module)
        self._layers.append((layer, set()))
        try:
            return self.call(layer, args, kwargs)
        finally:
            self._layers.pop()
            self.module = outer

    def apply_from_outside(self, op: Op, operands: Sequence[Tensor]) -> list[Tensor]:
        return self.call(self.apply, (op, operands), {})

    def operation(self, name: str) -> Any:
        if self.source is None and self.block is self.graph:
            # A run may leave out the check that taught a fact, so each operation starts afresh.
            self.scopes[self.graph] = Scope()
        return super().operation(name)

    def learn(self, difference: Size) -> None:
        if self.source is not None or self.block is not self.graph:
            super().learn(difference)

    def add_node(self, *args: Any, **kwargs: Any) -> Node:
        node = super().add_node(*args, **kwargs)
        for _, sources in self._layers:
            sources.add(node.source)
        return node

    def by_phase(self, training: Callable[[], Tensor], testing: Callable[[], Tensor]) -> Tensor:
        """The result of one function, and in a test clone that of the other."""
        with no_grad():
            other = testing()
        trace = mode.trace or self  # a capture's, if its graph is meant for this program
        source = dataclasses.replace(trace.source or Source("phase", user_location(), trace.module))
        self.training_only.add(source)
        with trace.attributed_to(source):
            result = training()
        return dispatch.apply(Phase(), result, other)

    # Names.

    def free_name(self, wanted: str) -> str:
        taken = {*self.named, *self.weight_names.values()}
        names = (f"{wanted}_{count}" if count else wanted for count in range(len(taken) + 1))
        return next(name for name in names if name not in taken)

    def weight_name(self, tensor: Tensor, key: str = "weight") -> str:
        if tensor not in self.weight_names:
            self.weight_names[tensor] = self.free_name(getattr(tensor, "name", None) or key)
        return self.weight_names[tensor]

    def name_of(self, variable: Tensor) -> str:
        value: Value = value_of(variable)
        if value.name is None:
            origin = value.producer.source.operation if value.producer else "variable"
            self.set_name(variable, self.free_name(origin))
        return str(value.name)

    def set_name(self, variable: Tensor, name: str) -> None:
        value: Value = value_of(variable)
        if self.named.setdefault(name, value) is not value:
            raise ArgumentError(f"The program already has a variable {name!r}. Use another name.")
        if value.producer is not None or value.name is None:  # a data variable keeps its first
            value.name = name

    # Tensors from outside.

    def read(self, tensor: Tensor) -> Value:
        if tensor._trace is None and not tensor.is_leaf and tensor not in self.lifted:
            return self.read(self._recomputed(tensor, {}))
        if isinstance(tensor._trace, ProgramTrace) and tensor._trace is not self:
            raise CaptureError(
                f"The variable {tensor._trace.name_of(tensor)!r} belongs to another program. "
                "Use it under that program's program_guard, or declare it again in this one."
            )
        return super().read(tensor)

    def _recomputed(self, tensor: Tensor, done: dict[Any, list[Tensor]]) -> Tensor:
        """What was computed from parameters before it met a variable must follow their updates."""
        origin, position = tensor._edge or (None, 0)
        if isinstance(origin, tape.Leaf):
            leaf = origin.tensor()
            return leaf if leaf is not None and contents_of(leaf) is contents_of(tensor) else tensor
        if origin is None:
            return tensor
        if type(origin.op) not in OPS.values():
            raise CaptureError(
                "A tensor that was computed from parameters outside the program is used in it. "
                "Compute it under program_guard, or pass its .detach()."
            )
        if origin not in done:
            operands = [self._recomputed(operand, done) for operand in origin.operands]
            with self.active(), set_grad_enabled(True):
                done[origin] = self.apply(origin.op, operands)
        return done[origin][position]

    def lift(self, tensor: Tensor) -> Any:
        lifted = super().lift(tensor)
        # It may be unfrozen before `minimize`.
        if tensor.dtype.kind == "f":
            self._anchors[tensor], self._versions[lifted.parameter] = lifted.parameter, tensor
        return lifted

    def assign(self, tensor: Tensor, new: Tensor) -> None:
        with self.active():
            if tensor._trace is not None:
                return super().assign(tensor, new)
            is_random = tensor.type == default_generator._state.type
            causes = {self.source} if self.source else None
            if self._layers and not (is_random and causes):
                causes = self._layers[-1][1]
            with no_grad():
                super().assign(tensor, new if is_random else dispatch.apply(Phase(), new, tensor))
        update = self.program._updates.get(tensor, Update())
        self.program._updates[tensor] = update.with_cause(causes, is_random)
        self.program._revision += 1

    def set_requires_grad(self, tensor: Tensor, wanted: bool) -> None:
        if tensor._trace is None:
            tensor._edge = (tape.Leaf(tensor), 0) if wanted else None
        else:
            with self.active():
                super().set_requires_grad(tensor, wanted)

    def switch_to(self, program: Any) -> None:
        """Go on building another clone, from the values that it has left in the weights."""
        self.program._written = self.written()
        self.program = program
        for tensor, lifted in self.lifted.items():
            lifted.current = program._written.get(tensor, lifted.parameter)

    def written(self) -> dict[Tensor, Value]:
        lifted = self.lifted.values()
        return {item.tensor: item.current for item in lifted if item.current is not item.parameter}

    # Training.

    def _slot(self, tensor: Tensor) -> Slot:
        """Each run starts without gradients."""
        if tensor not in self._slots:
            type: TensorType = self.read(tensor).type
            block = self._anchors.get(tensor, self.read(tensor)).block
            with editing.inserting(self, block), self.active():
                cells = creation.zeros(type), creation.number(False, dtypes.bool_)
            self._slots[tensor] = Slot(*cells, (value_of(cells[0]), value_of(cells[1])))
        return self._slots[tensor]

    def read_gradient(self, tensor: Tensor) -> Gradient | None:
        return super().read_gradient(tensor) if tensor.requires_grad else None

    def backward(self, output: Tensor, seed: Tensor, create_graph: bool = False) -> None:
        everything = self._versions
        self._versions = {v: cell for v, cell in everything.items() if cell.requires_grad}
        try:
            super().backward(output, seed, create_graph)
        finally:
            self._versions = everything | self._versions

    def live_numbers(self, function: Callable[..., Sequence[float]], *args: Any) -> list[Scalar]:
        """The floats that a function returns, asked for again before each run."""

        def current() -> Sequence[float]:
            return function(*args)

        values = [value_of(self.parameter(TensorType(dtypes.float64, ()))) for _ in current()]
        self.numbers |= {value: (current, place) for place, value in enumerate(values)}
        return [Scalar(float, self, value=value) for value in values]

    def minimize(self, optimizer: Any, loss: Tensor) -> None:
        if self.program._for_test:
            raise ArgumentError("A test clone never trains. Call minimize in the original program.")
        # A schedule must reach an optimiser that reads its rate straight from the group.
        rates = [(group, group["lr"]) for group in optimizer.param_groups if "lr" in group]
        with self.active(), set_grad_enabled(True):
            try:
                for group, _ in rates:
                    (group["lr"],) = self.live_numbers(lambda group: [group["lr"]], group)
                self.call(_step, (optimizer, loss), {})
            finally:
                for group, rate in rates:
                    group["lr"] = rate
        kept = (value for state in optimizer.state.values() for value in state.values())
        if not all(isinstance(value, Tensor) and value._trace is None for value in kept):
            raise UnsupportedError(
                f"{type(optimizer).__name__} keeps state that a program cannot carry from run to "
                "run. Make it tensors, create them beforehand, and change them in place."
            )

    # Values that Python asks for.

    def explain_missing_value(self, use: str) -> str:
        return (
            f"{use} needs a value, but a program's variable has one only while an Executor runs "
            "it. To branch on it use hz.cond, or write plain Python in a function and use "
            "hz.to_static. To see it, put it in fetch_list."
        )

    def specialize(self, dim: Size, reason: str) -> int:
        raise CaptureError(
            f"{reason} needs a fixed size, but this one is free. Give it in static.data."
        )

    def _copied(self, value: Value) -> Tensor | None:
        """The real tensor that a value is a `detach()` or `clone()` of."""
        held = {lifted.current: lifted.tensor for lifted in self.lifted.values()}
        while value not in held and value.producer and value.producer.op in _COPIES:
            value = value.producer.operands[0]
        return held.get(value)

    def present_value(self, tensor: Tensor, use: str) -> Array:
        """The value of a real tensor, or of a variable that needs no feed."""
        if tensor._trace is None:
            if use in _READINGS or not tensor.requires_grad:
                return array_of(tensor)
        elif use in _READINGS and (original := self._copied(value_of(tensor))) is not None:
            return array_of(original)
        elif value_of(tensor).block is self.graph:
            with eagerly():
                found = _slicing.evaluate_now(tensor._trace, value_of(tensor), use in _READINGS)
            if found is not None:
                return found
        raise CaptureError(self.explain_missing_value(use))


def _step(optimizer: Any, loss: Tensor) -> None:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
