"""The guards on which inputs of a call are one object, or share their memory."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from hybridize._capture.guards.checking import alias_pattern, overlaps
from hybridize._capture.guards.kinds import Holds
from hybridize._capture.guards.origins import THE_CALL
from hybridize._capture.state.machine import Machine
from hybridize._capture.state.signals import Restart
from hybridize._errors import CaptureError
from hybridize._ops.tensor import Tensor


def _matters(m: Machine) -> bool:
    """Code that only reads values cannot tell one object from two, and needs no guard."""
    store = m.memory
    has_written = any(
        store.is_observable(store.objects[i]) for i in store.written & store.objects.keys()
    )
    return (
        has_written
        or bool(store.tails)
        or m.trace.took_gradients
        or m.uses_gradients
        or m.compares_identities
        or m.outside.has_shared
    )


def _fixed_objects(m: Machine) -> dict[int, object]:
    """By id, the outside objects that the graph uses by their identity."""
    store, outside = m.memory, m.outside
    held = [o for o in store.objects.values() if store.is_outside(o)]
    held += [*m.trace.lifted, *outside.guarded_arrays.values(), *store.namespaces.reached.values()]
    held += m.foreign.sources.values() if m.foreign else ()
    return {id(o): o for o in held if store.is_observable(o) and id(o) not in outside.fetched}


def settle(m: Machine) -> None:
    """Start again if the attempt took for a plain tensor of its own what is not one."""
    if not m.policy.portable:
        _settle_aliases(m)
        _settle_writes(m)


def _settle_writes(m: Machine) -> None:
    """What a write to an argument does depends on whether that is an array, a view or `.data`."""
    outside, written = m.outside, m.memory.written
    for tensor in (t for t in m.trace.first if id(t) in written and id(t) in outside.fetched):
        given = outside.fetched[id(tensor)][1]
        if isinstance(given, Tensor) and type(given)._assign is not type(tensor)._assign:
            m.policy.by_identity[id(given)] = given
            raise Restart
        outside.require_kind(tensor)
    changed = [base for view, (base, _) in outside.views.items() if id(view) in written]
    for base in (*changed, *outside.changed_under_views):
        outside.require_kind(base)
        if outside.is_given_array(base):
            label = outside.origin_of(base).label
            raise CaptureError(
                f"A view of the NumPy array {label} is in use while one of the two is changed "
                f"in place. Index the array in one step, as in {label}[i] += v, or make a copy."
            )


def _settle_aliases(m: Machine) -> None:
    policy = m.policy
    if not _matters(m):
        return
    given = [value for _, value in m.outside.fetched.values()]
    fixed = _fixed_objects(m)
    also_outside = {id(value): value for value in given if id(value) in fixed}
    has_repeats = len(set(map(id, given))) < len(given)
    if also_outside.keys() - policy.by_identity.keys() or (
        has_repeats and not policy.shares_aliases
    ):
        policy.by_identity |= also_outside
        policy.shares_aliases |= has_repeats
        raise Restart


def guard_aliases(m: Machine) -> None:
    outside = m.outside
    if not outside.fetched or not _matters(m):
        return
    fixed = _fixed_objects(m)
    known = {identity: -1 - i for i, identity in enumerate(fixed)}
    origins, samples = zip(*outside.fetched.values(), strict=True)
    name = outside.guards.name
    objects = "".join(f"{o.expression}, " for o in origins)
    name(fixed)  # keeps their ids in use
    test = f"alias_pattern(({objects}), {name(known)}) == {alias_pattern(samples, known)}"
    outside.guards.add(Holds(THE_CALL, "has the same arguments that are one object", test))


def has_grad_among(owners: Sequence[Tensor], inputs: Sequence[object]) -> bool:
    return not {id(owner._grad) for owner in owners}.isdisjoint(map(id, inputs))


def guard_written_arrays(m: Machine, writes: Sequence[Tensor]) -> None:
    for tensor in writes:
        if m.outside.is_given_array(tensor) and not m.policy.portable:
            _guard_written_array(m, tensor)


def _guard_written_array(m: Machine, tensor: Tensor) -> None:
    outside = m.outside
    origin, array = outside.fetched[id(tensor)]
    if not array.flags.writeable:
        raise CaptureError(
            f"The NumPy array {origin.label} is read-only, and is changed in place. Pass a copy."
        )
    others = [(outside.origin_of(a), a) for a in outside.guarded_arrays.values()]
    others += [pair for pair in outside.fetched.values() if isinstance(pair[1], np.ndarray)]
    if overlaps(array, [other for _, other in others]):
        raise CaptureError(
            f"The NumPy array {origin.label} is changed in place, and shares its memory with "
            "another that the function reads. Pass a copy."
        )
    where = origin.expression
    listed = "".join(f"{other.expression}, " for other, _ in others)
    test = f"{where}.flags.writeable and not overlaps({where}, ({listed}))"
    outside.guards.add(Holds(origin, "can be changed by itself", test))
