"""What a call does to the world outside it, to be done again after each run of its graph."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from hybridize._capture.atoms import UNSET, Held, identity_key
from hybridize._capture.results import rebuilding
from hybridize._capture.results.rebuilding import Builder, Rebuilder, Run
from hybridize._capture.state import memory
from hybridize._capture.state.machine import Machine
from hybridize._capture.state.memory import BORN, CONTENT, RESULT, STALE, VALUE
from hybridize._capture.state.signals import Restart
from hybridize._capture.state.stand_ins import Choice, Content, number_kind
from hybridize._host.turns import Write
from hybridize._ir import sizes
from hybridize._ops.devices import put_array
from hybridize._ops.mode import mode, set_grad_enabled
from hybridize._ops.tensor import Tensor, array_of, contents_of, wrap


class OutsideEffect(NamedTuple):
    description: str
    # Builds the new value and changes nothing. What it returns makes the change.
    prepare: Callable[[Run], Write]
    target: Builder
    key: str
    position: int | None = None  # of a tensor's new value among the graph's results

    def apply(self, run: Run) -> None:
        self.prepare(run)()

    def undoer(self, run: Run) -> Callable[[], None]:
        """What restores the target to its present state."""
        owner = self.target(run)
        if self.key == VALUE:
            old_cell = wrap(contents_of(owner) if isinstance(owner, Tensor) else np.array(owner))
            return functools.partial(_store, owner, old_cell, False)
        old = (
            memory.copy_content(owner) if self.key == CONTENT else memory.read_real(owner, self.key)
        )
        return functools.partial(rebuilding.set_slot, owner, self.key, old)


def written_tensors(m: Machine) -> list[Tensor]:
    """The outside tensors and the arguments whose values the call changes."""
    trace = m.trace
    return [
        tensor
        for tensor, first in trace.first.items()
        if m.memory.is_observable(tensor) and id(tensor) in m.memory.written
        if trace.read(tensor) is not contents_of(first)
    ]


def _store(target: object, new: Tensor, with_grad: bool) -> None:
    if not isinstance(target, Tensor):
        if isinstance(target, np.ndarray) and mode.trace is None:  # a NumPy scalar cannot change
            target[...] = array_of(new)
    elif mode.trace is not None or (with_grad and mode.grad_enabled):
        with set_grad_enabled(with_grad and mode.grad_enabled):
            target._assign(new, quietly=True)  # the capture has warned
    else:
        put_array(target, array_of(new))


def tensor_effect(m: Machine, rebuilder: Rebuilder, tensor: Tensor) -> OutsideEffect:
    index = rebuilder.output(tensor)
    with_grad = tensor in m.trace.written_with_grad
    origin = m.outside.origin_of(tensor)
    target = _constant(tensor) if tensor._trace is None else rebuilder.fetched(tensor)
    store: Callable[..., None] = _store
    if m.foreign and m.hands_back:
        source = m.foreign.sources.get(id(tensor))
        target = target if source is None else _constant(source)
        # Any other tensor is the state of our generator, which such a call does not use.
        is_theirs = source is not None or tensor._trace is not None
        store = m.foreign.front_end.store if is_theirs else lambda *unused: None

    def prepare(run: Run) -> Write:
        return functools.partial(store, target(run), run.results[index], with_grad)

    return OutsideEffect(f"changes {origin.label}", prepare, target, VALUE, index)


def changed_slots(m: Machine) -> list[tuple[Any, str, Any]]:
    store = m.memory
    found = []
    tails = set(map(id, store.tails.values()))
    for (identity, key), value in m.state.heap.items():
        if key in (VALUE, STALE, BORN, RESULT) or identity in tails:
            continue
        owner = store.objects[identity]
        is_back = (identity, key) in store.initial and identity_key(
            store.initial[identity, key]
        ) == identity_key(value)
        # A yield may have shown the slot with another value.
        if store.is_observable(owner) and (m.is_streaming or not is_back):
            found.append((owner, key, value))
    return found


def slot_effects(m: Machine, rebuilder: Rebuilder) -> list[OutsideEffect]:
    effects = []
    rebuilder.is_storing = True
    for owner, key, value in changed_slots(m):
        label = m.outside.slot_label(owner, key)
        fetched = id(owner) in m.outside.fetched
        target = rebuilder.fetched(owner) if fetched else _constant(owner)
        prepare = functools.partial(_set, target, key, rebuilder.plan(value, f"'{label}'"))
        effects.append(OutsideEffect(f"sets {label}", prepare, target, key))
    for identity, tail in m.memory.tails.items():
        owner = m.memory.objects[identity]
        label = m.outside.label(owner)
        more = rebuilder.plan(m.memory.peek((id(tail), CONTENT), m.state), f"'{label}'")
        prepare = functools.partial(_extend, owner, more)
        effects.append(OutsideEffect(f"adds to {label}", prepare, _constant(owner), CONTENT))
    rebuilder.is_storing = False
    return effects


def _constant(value: object) -> Builder:
    return lambda run: value


def _set(target: Builder, key: str, value: Builder, run: Run) -> Write:
    return functools.partial(rebuilding.set_slot, target(run), key, value(run))


def _extend(owner: Held, more: Builder, run: Run) -> Write:
    # The container's own method, since to append again after an interruption would append twice.
    return functools.partial(owner.update if isinstance(owner, dict) else owner.extend, more(run))


def expect_changes(m: Machine) -> None:
    """What the call both reads and replaces will differ next time, so it must be an input."""
    policy = m.policy
    known = (len(m.policy.changing), len(m.policy.free_axes))
    for owner, key, new in changed_slots(m):
        old = m.memory.initial.get((id(owner), key), UNSET)
        if id(owner) in m.outside.fetched or old is UNSET or policy.portable:
            continue
        if key == CONTENT:
            _expect_in_parts(m, id(owner), old, new)
        else:
            _expect(m, (id(memory.real(owner)), key), old, new)
    if known != (len(policy.changing), len(policy.free_axes)):
        raise Restart


def _options(value: object) -> tuple[Any, ...]:
    return value.options if type(value) is Choice else (value,)


def _expect(m: Machine, key: object, old: object, new: object) -> None:
    if identity_key(old) == identity_key(new):
        return
    can_vary = isinstance(old, Tensor | tuple | list | dict) or number_kind(old) in (int, float)
    if can_vary or hasattr(old, "__dataclass_fields__"):
        m.policy.changing.add(key)
    if isinstance(old, Tensor):
        for option in _options(new):
            if isinstance(option, Tensor) and option.ndim == old.ndim:
                for axis, pair in enumerate(zip(old.type.shape, option.type.shape, strict=True)):
                    if isinstance(pair[0], int) and not sizes.known_equal(*pair):
                        m.policy.free_axes.add((key, axis))
    elif isinstance(old, tuple):
        _expect_in_parts(m, key, Content(old), new)
    elif id(old) in m.outside.fetched and memory.container_type(old):
        for option in filter(memory.container_type, _options(new)):
            contents = (m.memory.peek((id(c), CONTENT), m.state) for c in (old, option))
            _expect_in_parts(m, key, *contents)


def _expect_in_parts(m: Machine, key: object, old: Content, new: object) -> None:
    before = old.data
    for option in _options(new):
        after = option.data if type(option) is Content else option
        if isinstance(before, dict) and isinstance(after, dict):
            for name in before.keys() & after.keys():
                part = name if type(name) in (int, str) else id(name)
                _expect(m, (key, part), before[name], after[name])
        elif isinstance(before, list | tuple) and isinstance(after, list | tuple):
            for index, pair in enumerate(zip(before, after, strict=False)):
                _expect(m, (key, index), *pair)
