"""From the state at the end of a capture to a `CacheEntry`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from hybridize._autodiff.slots import GradEffects
from hybridize._capture.driver import aliasing, saved_state, saved_structure
from hybridize._capture.driver.entries import CacheEntry
from hybridize._capture.driver.foreign_entries import ForeignEntry
from hybridize._capture.driver.yields import Yields
from hybridize._capture.guards.kinds import Holds
from hybridize._capture.guards.origins import THE_CALL
from hybridize._capture.interpreter.library_models import require_context_restored
from hybridize._capture.results import effects
from hybridize._capture.results.rebuilding import Rebuilder
from hybridize._capture.state.machine import Machine
from hybridize._capture.state.open_generators import require_closed
from hybridize._capture.state.outside_reads import Input
from hybridize._compiler.options import Options
from hybridize._errors import CaptureError
from hybridize._ir import Value
from hybridize._ops.mode import mode
from hybridize._ops.tensor import Tensor
from hybridize._rewrites.dead_code import remove_dead_code
from hybridize._runtime.runner import GraphRunner


class Ending:
    """The part that needs the trace to be active. A call that always raises has no result."""

    def __init__(self, m: Machine, result: object, returns: bool) -> None:
        self.m = m
        self.structure = None
        rebuilder = Rebuilder(m)
        self.writes = effects.written_tensors(m) if returns else []
        if returns:
            require_closed(m, m.state)
            require_context_restored(m)
            effects.expect_changes(m)
        self.state_use = saved_state.StateUse()
        if m.policy.portable:
            self.structure = saved_structure.describe_result(m, result, rebuilder.outputs)
            self.state_use = saved_state.drop_needless_writes(m) if returns else self.state_use
            result = None
        self.build = rebuilder.plan(result, "The result")
        self.result_count = len(rebuilder.outputs)
        self.writes.sort(key=lambda tensor: tensor._trace is not None)
        self.effects = [effects.tensor_effect(m, rebuilder, tensor) for tensor in self.writes]
        self.effects += effects.slot_effects(m, rebuilder) if returns else []
        self.grads = m.trace.grad_effects() if returns else GradEffects()
        m.trace.finish([*rebuilder.outputs, *self.grads.results])

    def entry(self, options: Options, yields: Yields | None) -> CacheEntry:
        m, graph = self.m, self.m.trace.graph
        used = remove_dead_code(graph)
        origins: dict[Value, Input | Tensor] = dict(m.outside.inputs)
        origins |= {lifted.parameter: tensor for tensor, lifted in m.trace.lifted.items()}
        kept = {
            parameter: source
            for parameter in graph.parameters
            if (source := origins.get(parameter)) is not None
            if parameter in used or self._is_kept(source)
        }
        graph.parameters = [*kept, *self.grads.parameters]
        sources = list(kept.values())
        aliasing.guard_aliases(m)
        aliasing.guard_written_arrays(m, self.writes)
        self._guard_leaves()
        self._guard_given_gradients()
        m.policy.by_identity.clear()
        self._guard_gradients()
        weights = [i for i, source in enumerate(sources) if self._is_weight(source)]
        make: Callable[..., CacheEntry] = CacheEntry
        if m.foreign and m.hands_back:
            make = functools.partial(ForeignEntry, front_end=m.foreign.front_end)
        return make(
            GraphRunner(graph, weights, options),
            m.outside.guards,
            self._compile_check(sources),
            sources,
            self.build,
            self.result_count,
            self.writes,
            self.effects,
            self.grads,
            m.outside.specialized,
            m.modules,
            m.trace.took_backward,
            bool(m.policy.eager_results),
            self.state_use,
            yields.saved_structure(graph) if yields and m.policy.portable else self.structure,
            yields and yields.stops,
        )

    def _is_kept(self, source: Input | Tensor) -> bool:
        if isinstance(source, Input):
            return source.is_argument and not source.is_steady
        return any(source is tensor for tensor in self.writes)

    def _is_weight(self, source: Input | Tensor) -> bool:
        if isinstance(source, Input):
            return source.is_steady and not source.is_argument
        return id(source) not in self.m.memory.written

    def _expression(self, tensor: Tensor) -> str:
        outside = self.m.outside
        if tensor._trace is None:
            return outside.guards.name(tensor)
        return next(entry.fetch for entry in outside.inputs.values() if entry.stand_in is tensor)

    def _compile_check(self, sources: list[Input | Tensor]) -> Any:
        outside, name = self.m.outside, self.m.outside.guards.name
        if any(isinstance(source, Input) and not source.fetch for source in sources):
            return lambda args, kwargs: None  # captured from specs, with nothing to call it on
        tensors = ", ".join(s.fetch if isinstance(s, Input) else name(s) for s in sources)
        fetched = "".join(f"{origin.expression}, " for origin, _ in outside.fetched.values())
        owners = "(" + "".join(f"{self._expression(t)}, " for t in self.grads.owners) + ")"
        if self.grads:
            test = f"{name(self.grads)}.holds({owners})"
            outside.guards.add(Holds(THE_CALL, "finds the same .grad", test))
        return outside.guards.compile(f"[{tensors}], ({fetched}), {owners}")

    def _guard_leaves(self) -> None:
        """A tensor with a history may lead back to another, whose gradient it would add to."""
        outside = self.m.outside
        if not self.m.trace.took_gradients or self.m.trace.took_backward:
            return  # `backward()` makes them all owners of `grads`, which checks this
        given = [(t, t) for t in self.m.trace.lifted]
        given += [(entry.stand_in, entry.sample) for entry in outside.inputs.values()]
        for cell, tensor in given:
            if getattr(tensor, "requires_grad", False):
                origin = outside.origin_of(cell)
                test = f"{origin.expression}.is_leaf is {tensor.is_leaf}"
                outside.guards.add(Holds(origin, f"has is_leaf={tensor.is_leaf}", test))

    def _guard_given_gradients(self) -> None:
        """A graph holds `.grad` apart from its inputs, so neither would see a write to the other."""
        m, outside = self.m, self.m.outside
        cells = [e.stand_in for e in outside.inputs.values() if id(e.stand_in) in outside.fetched]
        cells = [cell for cell in cells if m.trace.changes_grad or id(cell) in m.memory.written]
        if not (self.grads and cells) or m.policy.portable:
            return
        owners = (outside.fetched.get(id(owner), (None, owner))[1] for owner in self.grads.owners)
        grads = {id(getattr(owner, "_grad", None)) for owner in owners}
        for origin, given in (outside.fetched[id(cell)] for cell in cells):
            if id(given) in grads:
                raise CaptureError(
                    f"{origin.label} is a .grad that the function also uses as such, and changes "
                    "in place. Reach it in one way only."
                )
        name = outside.guards.name
        listed = "".join(f"{self._expression(owner)}, " for owner in self.grads.owners)
        inputs = "".join(f"{outside.origin_of(cell).expression}, " for cell in cells)
        test = f"not {name(aliasing.has_grad_among)}(({listed}), ({inputs}))"
        outside.guards.add(Holds(THE_CALL, "is given no .grad that it uses", test))

    def _guard_gradients(self) -> None:
        m, guards = self.m, self.m.outside.guards
        outside = (
            [*m.outside.tensors.values(), *m.trace.lifted] if m.uses_gradients else self.writes
        )
        for tensor in (tensor for tensor in outside if tensor._trace is None):
            test = f"{guards.name(tensor)}._edge is {'not ' if tensor.requires_grad else ''}None"
            claim = f"has requires_grad={tensor.requires_grad}"
            guards.add(Holds(m.outside.origin_of(tensor), claim, test))
        if not (m.uses_gradients or m.policy.follows_grad_mode):
            return
        test = f"{guards.name(mode)}.grad_enabled is {m.caller_grad_mode}"
        if m.foreign:
            test = f"{guards.name(m.foreign.front_end)}.is_grad_enabled() is {m.caller_grad_mode}"
        guards.add(Holds(THE_CALL, f"has gradients {'on' if m.caller_grad_mode else 'off'}", test))
        for entry in m.outside.inputs.values():
            if isinstance(entry.sample, Tensor) and id(entry.stand_in) in m.outside.fetched:
                wanted = entry.sample.requires_grad
                test = f"getattr({entry.origin.expression}, 'requires_grad', False) is {wanted}"
                guards.add(Holds(entry.origin, f"has requires_grad={wanted}", test))
