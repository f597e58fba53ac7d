"""From whatever the user names, to the graphs that calling it would run. Nothing is run."""

from __future__ import annotations

from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from hybridize._capture.export import capture, static_function_of
from hybridize._capture.spec import InputSpec
from hybridize._capture.static_function import to_static
from hybridize._errors import ArgumentError
from hybridize._formats.model import RANDOM_STATE
from hybridize._formats.random_state import random_state
from hybridize._formats.running.module import EntryPoint, LoadedModel, snapshot
from hybridize._formats.save import as_model
from hybridize._inspect.wording import describe, short_location
from hybridize._ops import Tensor
from hybridize._ops.mode import mode
from hybridize._ops.tensor import array_of
from hybridize._ops.yielding import Yield
from hybridize._runtime.runner import GraphRunner
from hybridize.nn import Parameter
from hybridize.static import Program


@dataclass
class Subject:
    """`examples` are the graph's first parameters, or None where only their types are known."""

    runner: GraphRunner
    examples: list[Tensor] | None
    outside: list[Tensor]
    inference: bool
    specialized: list[str] = field(default_factory=list)
    guards: list[str] = field(default_factory=list)

    @property
    def needed(self) -> list[bool]:
        """Which parameters a later `backward()` could ask the gradient of."""
        count = len(self.runner.graph.parameters)
        if self.inference or not mode.grad_enabled:
            return [False] * count
        if self.examples is not None and len(self.examples) == count:
            return [tensor.requires_grad for tensor in self.examples]
        flags = [tensor.requires_grad for tensor in self.outside]
        return [False] * (count - len(flags)) + flags

    @property
    def parameter_count(self) -> int:
        sizes = (
            array_of(t).size for t in self.outside if isinstance(t, Parameter) or t.requires_grad
        )
        return int(sum(sizes))

    @property
    def python_calls(self) -> list[str]:
        nodes = self.runner.graph.walk()
        calls = (node for node in nodes if node.op.runs_on_host and not isinstance(node.op, Yield))
        return [describe(node.source) for node in calls]


def name_of(model: Any) -> str:
    if isinstance(model, EntryPoint):
        return f"{name_of(model.model)}: {model.name}"
    if isinstance(model, LoadedModel):
        return model._program.model.source or type(model).__name__
    return str(getattr(model, "__name__", type(model).__name__))


def require_callable(model: Any, user: str) -> Any:
    """The model itself, or what `hz.save` would make of a program."""
    if isinstance(model, Program):
        return LoadedModel(as_model(model))
    if not callable(model):
        hint = " Open a file with hz.load first." if isinstance(model, str) else ""
        raise ArgumentError(
            f"{user} takes a module, a function or a loaded model, "
            f"not {type(model).__name__}.{hint}"
        )
    return model


def runs_stored_graph(model: Any) -> bool:
    """Whether calling the model runs a graph from a file, with no capture around it."""
    is_plain = isinstance(model, LoadedModel) and static_function_of(model) is None
    return is_plain or isinstance(model, EntryPoint)


def compiled(model: Any) -> Any:
    """The model if calling it runs a graph already, and otherwise a hybridized stand-in."""
    is_compiled = runs_stored_graph(model) or static_function_of(model) is not None
    return model if is_compiled else to_static(model)


def whole_call(model: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Callable[[], Any]:
    """What calls a model as a graph. A generator is run to its end, and gives a list."""
    function = compiled(model)

    def call() -> Any:
        result = function(*args, **kwargs)
        return list(result) if isinstance(result, Generator) else result

    return call


def subject_of(
    model: Any, args: Sequence[Any], kwargs: Mapping[str, Any], input_spec: Any
) -> Subject:
    if runs_stored_graph(model):
        entry = model if isinstance(model, EntryPoint) else model.entry_point()
        if args and all(isinstance(item, InputSpec) for item in args):
            args, input_spec = (), list(args)
        return _loaded(entry, args, kwargs, input_spec)
    given = bool(args or kwargs)
    found = capture(
        model,
        tuple(args) if given else None,
        dict(kwargs) if given else None,
        input_spec=input_spec,
        portable=False,
    )
    specialized = [
        f"axis {s.axis} of {s.input} is {s.value}: {s.reason} ({short_location(s.location)})"
        for s in found.specialized
    ]
    return Subject(
        found.runner, found.tensors, found.outside, found.inference, specialized, found.guards
    )


def _loaded(
    entry: EntryPoint, args: Sequence[Any], kwargs: Mapping[str, Any], input_spec: Any
) -> Subject:
    model = entry.model
    if not (args or kwargs):
        model = LoadedModel(snapshot(model, {entry.name: entry.name}, input_spec, model.training))
        model.train(entry.model.training)
    function = model._program.functions[entry.name]
    last_used = function.last_used
    inputs = function.leaves(args, kwargs) if args or kwargs else None
    if inputs is None:
        assert last_used is not None
        types = last_used.input_types
    else:
        types = [x.type for x in inputs]
    routine = function.routine(types, model.training)
    function.last_used = last_used
    state = model._program.model.tensors | model._state() | {RANDOM_STATE: random_state()}
    outside = [state[name] for name in routine.state]
    inference = not model.training and not any(x.requires_grad for x in inputs or ())
    examples = None if inputs is None else inputs + outside
    return Subject(function.runner(routine), examples, outside, inference)
