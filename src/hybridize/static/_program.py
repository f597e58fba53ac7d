"""`Program`."""

from __future__ import annotations

import copy
import difflib
from collections.abc import Sequence
from typing import Any

from hybridize._errors import ArgumentError, DTypeError
from hybridize._ir import Graph, Value
from hybridize._ir.printer import format_graph
from hybridize._ops.scalar import Scalar
from hybridize._ops.tensor import Tensor, value_of
from hybridize.static import _slicing
from hybridize.static._slicing import Slice, Update
from hybridize.static._startup import Startup
from hybridize.static._tracing import ProgramTrace


class Program:
    """A graph that is built from variables, and that an `Executor` runs."""

    def __init__(self) -> None:
        self._trace = ProgramTrace(self)
        self._startup = Startup()
        self._for_test = False
        self._written: dict[Tensor, Value] = {}
        self._updates: dict[Tensor, Update] = {}
        self._results: dict[Value, None] = {}
        self._inputs: list[Value] | None = None
        self._outputs: list[Value] | None = None
        self._revision = 0
        self._compiled: dict[Any, Any] = {}

    def clone(self, for_test: bool = False) -> Program:
        """A program with the same variables and weights, which can be extended separately.

        With `for_test` it drops nothing out, uses running statistics and changes no weight.
        """
        twin = copy.copy(self)
        twin._for_test = for_test or self._for_test
        twin._written = {tensor: value for tensor, (_, value) in self._due().items()}
        twin._updates, twin._results = dict(self._updates), dict(self._results)
        twin._compiled = {}
        return twin

    def with_outputs(self, outputs: Any, inputs: Any = None) -> Program:
        """A clone whose `outputs`, and `inputs` if given, are these variables or names."""
        twin = self.clone()
        twin._outputs = [self._value(item, "output") for item in listed(outputs)]
        if inputs is not None:
            twin._inputs = [self._value(item, "input") for item in listed(inputs)]
        return twin

    @property
    def inputs(self) -> list[Tensor]:
        """The data variables."""
        values = self._trace.data.values() if self._inputs is None else self._inputs
        return [self._trace.wrap(value) for value in values]

    @property
    def outputs(self) -> list[Tensor]:
        """What `hz.save` writes: unless chosen, the variables that nothing else is made from."""
        values = self._outputs
        if values is None:
            needs = _slicing.Needs(self._trace, (), False)
            for value in self._results:
                needs.add(needs.reads(value.producer) if value.producer else ())
            values = [value for value in self._results if value not in needs.values]
        return [self._trace.wrap(value) for value in values]

    def parameters(self) -> list[Tensor]:
        """The tensors that the program reads and that require a gradient."""
        return [tensor for tensor in self._trace.lifted if tensor.requires_grad]

    def var(self, name: str) -> Tensor:
        """The variable or weight with a name."""
        trace = self._trace
        if name in trace.named:
            return trace.wrap(trace.named[name], True)
        weights = {known: tensor for tensor, known in trace.weight_names.items()}
        weights |= {own: t for t in trace.lifted if (own := getattr(t, "name", None))}
        if name in weights:
            return weights[name]
        names = difflib.get_close_matches(name, [*trace.named, *weights], 8, 0)
        known = f"The nearest are {', '.join(map(repr, names))}." if names else "It has none."
        raise ArgumentError(f"The program has no variable named {name!r}. {known}")

    def _value(self, item: Any, role: str) -> Value:
        tensor = self.var(item) if isinstance(item, str) else item
        if isinstance(tensor, Scalar):
            tensor = self._trace.call(tensor.tensor, (), {})
        if not isinstance(tensor, Tensor):
            raise DTypeError(f"Each {role} is a variable or its name, not a {type(item).__name__}.")
        if tensor._trace is None and tensor.is_leaf:
            self._trace.read(tensor)
            return self._trace.lifted[tensor].parameter
        value = self._trace.read(tensor)
        if value.block is not self._trace.graph:
            raise ArgumentError(
                f"This {role} was made inside a branch or a loop. Return it from there."
            )
        return value

    def _due(self) -> dict[Tensor, tuple[Update, Value]]:
        """For each tensor that this clone may change: when it does, and the new value."""
        written = self._trace.written() if self._trace.program is self else self._written
        return {tensor: (self._updates[tensor], value) for tensor, value in written.items()}

    def _cut(
        self,
        fetches: Sequence[Value],
        fed: Sequence[Value],
        for_test: bool,
        trains: bool = True,
        inputs: Sequence[Value] | None = None,
    ) -> Slice:
        updates = {
            tensor: (update, value)
            for tensor, (update, value) in self._due().items()
            if update.is_random or not (for_test or (update.always and not trains))
        }
        return _slicing.cut(self._trace, fetches, fed, updates, for_test, inputs or ())

    def _graph(self) -> Graph:
        values = dict.fromkeys([*(value_of(v) for v in self.outputs), *self._trace.data.values()])
        return self._cut(list(values), (), self._for_test).graph

    def __str__(self) -> str:
        graph = self._graph()
        graph.results = [value for value in graph.results if value.producer is not None]
        return format_graph(graph)

    def __repr__(self) -> str:
        return f"<Program with inputs {self.inputs}>"


def listed(items: Any) -> list[Any]:
    """The leaves of nested lists; none for None."""
    if items is None:
        return []
    is_nested = isinstance(items, list | tuple)
    return [leaf for item in items for leaf in listed(item)] if is_nested else [items]
