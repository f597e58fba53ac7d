"""Capturing without running, for saving, explaining and static programs."""

from __future__ import annotations

import re
import types
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hybridize._capture.driver import arguments, attempts
from hybridize._capture.driver.entries import CacheEntry
from hybridize._capture.driver.saved_state import StateUse
from hybridize._capture.results import python_calls
from hybridize._capture.spec import InputSpec, spec_of
from hybridize._capture.state.outside_reads import Input
from hybridize._capture.state.policy import Policy, Specialized
from hybridize._capture.static_function import StaticFunction
from hybridize._capture.structure import Structure
from hybridize._compiler.options import DEFAULTS
from hybridize._errors import ArgumentError
from hybridize._ir import Graph, Node
from hybridize._marks import OUR_MODULES
from hybridize._ops import creation
from hybridize._ops.mode import eagerly
from hybridize._ops.tensor import Tensor
from hybridize._runtime.runner import GraphRunner
from hybridize._trees import leaves


@dataclass
class Captured:
    """The graph takes the `inputs`, then the `outside` tensors.

    It returns the `result_count` leaves of `result`, then the new value of each of `writes`, then
    what the `effects` need.
    """

    graph: Graph
    runner: GraphRunner
    inputs: list[InputSpec]
    argument_names: list[str]
    arguments: list[Structure]
    outside: list[Tensor]
    result: Structure
    result_count: int
    writes: list[Tensor]
    effects: list[str]
    state_use: StateUse
    specialized: list[Specialized]
    guards: list[str]
    eager_calls: list[Node]
    inference: bool
    # All the graph's inputs for the example arguments, if there were any.
    tensors: list[Tensor] | None


def static_function_of(target: Any) -> StaticFunction | None:
    """The function that runs a target's graphs, if it has been hybridized."""
    candidates = (target, getattr(target, "_static", None), getattr(target, "forward", None))
    for candidate in candidates:
        found = candidate.__func__ if isinstance(candidate, types.MethodType) else candidate
        if isinstance(found, StaticFunction):
            return found
    return None


def _receiver(target: Any, static: StaticFunction | None) -> tuple[Any, ...]:
    """The `self` that a method decorated with `to_static` takes as its first argument."""
    for candidate in (target, getattr(target, "forward", None)):
        if isinstance(candidate, types.MethodType) and candidate.__func__ is static:
            return (candidate.__self__,)
    return ()


def _does_more_than_forward(target: Any) -> bool:
    """Whether calling a module runs the user's code around `forward`."""
    if isinstance(target, StaticFunction) or not hasattr(target, "forward"):
        return False
    has_hooks = any(getattr(target, h, None) for h in ("_forward_hooks", "_forward_pre_hooks"))
    home = getattr(type(target).__call__, "__module__", None)
    return has_hooks or (home is not None and home not in OUR_MODULES)


def _example(target: Any, static: StaticFunction | None, names: Any, specs: dict[str, Any]) -> Any:
    if specs:
        positional: list[str] = []
        while arguments.name_at(names, len(positional)) in specs:
            positional.append(arguments.name_at(names, len(positional)))
        return [specs[n] for n in positional], {
            k: v for k, v in specs.items() if k not in positional
        }
    if static is not None and static.example is not None:
        return static.example[0][len(_receiver(target, static)) :], static.example[1]
    if names or not callable(target):
        raise ArgumentError(
            "The inputs are not known. Pass input_spec=[hz.InputSpec(...)], or call the "
            "hybridized model once first."
        )
    return (), {}


def capture(
    target: Any,
    args: Sequence[Any] | None = None,
    kwargs: dict[str, Any] | None = None,
    *,
    input_spec: Any = None,
    portable: bool = True,
) -> Captured:
    """Capture a function or a module for example arguments, for specs, or as it was last called.

    A `portable` graph has its number arguments as inputs, and a result that a file can describe.
    """
    static = static_function_of(target)
    receiver = _receiver(target, static)
    function = getattr(target, "forward", target) if static is None else static.function
    function = types.MethodType(function, *receiver) if receiver else function
    names = arguments.parameter_names(function)
    own_spec = static.input_spec if static is not None else None
    specs = arguments.specs_by_name(names, own_spec if input_spec is None else input_spec)
    if args is None and kwargs is None:
        args, kwargs = _example(target, static, names, specs)
    args, kwargs = list(args or ()), dict(kwargs or {})
    while len(args) < len(names) and names[len(args)] in kwargs:
        args.append(kwargs.pop(names[len(args)]))
    options = DEFAULTS if static is None else static.options
    if _does_more_than_forward(target):
        function = target  # its own graphs hold `forward` alone
        static = None
    if static is not None and not portable and input_spec is None:
        for entry in static.entries:
            if (fetched := entry.check((*receiver, *args), kwargs)) is not None:
                return _describe(entry, fetched, names, args, kwargs)
    policy = Policy(portable=portable) if static is None or portable else static.policy
    entry = attempts.capture(
        attempts.Request(function, args, kwargs, names, specs, options), policy
    )
    fetched = None if any(leaves((args, kwargs), InputSpec)) else entry.check(args, kwargs)
    return _describe(entry, fetched, names, args, kwargs)


def _input_specs(inputs: Sequence[Input]) -> list[InputSpec]:
    specs: dict[str, InputSpec] = {}
    for entry in inputs:
        label = entry.origin.label
        name = re.sub(r"\W+", "_", label).strip("_") if re.search(r"[\[\]]", label) else label
        while name in specs:
            name += "_"
        entry.parameter.name = name
        specs[name] = spec_of(entry.parameter.type, name)
    return list(specs.values())


def _outside_tensor(source: Input | Tensor) -> Tensor:
    if isinstance(source, Tensor):
        return source
    with eagerly():
        return creation.as_tensor(source.sample, source.parameter.dtype)


def _describe(entry: CacheEntry, fetched: Any, names: Any, args: Any, kwargs: Any) -> Captured:
    graph = entry.runner.graph
    inputs = [s for s in entry.sources if isinstance(s, Input) and s.is_argument]
    tensors = fetched and fetched[0] + entry.grads.inputs(fetched[2])
    outside = [_outside_tensor(source) for source in entry.sources[len(inputs) :]]
    if entry.grads.parameters:
        outside += (
            tensors[len(entry.sources) :] if tensors else entry.grads.inputs(entry.grads.owners)
        )
    writes = [tensor for tensor in entry.writes if tensor._trace is None]
    leaves = [{"kind": "tensor"}] * entry.result_count
    effects = [effect.description for effect in entry.effects[len(writes) :]]
    return Captured(
        graph=graph,
        runner=entry.runner,
        inputs=_input_specs(inputs),
        argument_names=[*(arguments.name_at(names, i) for i in range(len(args))), *kwargs],
        arguments=entry.arguments,
        outside=outside,
        result=entry.result
        or (leaves[0] if len(leaves) == 1 else {"kind": "tuple", "items": leaves}),
        result_count=entry.result_count,
        writes=writes,
        effects=[*effects, "writes .grad"] if entry.grads else effects,
        state_use=entry.state_use,
        specialized=entry.specialized,
        guards=[guard.description for guard in entry.guards.all.values()],
        eager_calls=[node for node in graph.walk() if isinstance(node.op, python_calls.Eager)],
        inference=entry.wants_inference(tensors)
        if tensors
        else not any(m.training for m in entry.modules),
        tensors=tensors or None,
    )
