"""What the interpreted code can still reach. A capture itself keeps every object to its end."""

from __future__ import annotations

import collections
import types
from collections.abc import Iterable

from hybridize._capture.state import machine
from hybridize._capture.state.memory import VALUE
from hybridize._capture.state.stand_ins import Choice, Content, Generator


def is_reachable(m: machine.Machine, target: object) -> bool:
    """Whether Python would still hold the object on this path: by a variable, or from outside."""
    memory = m.memory
    if memory.is_observable(target):
        return True
    slots = collections.defaultdict(list)
    for (owner, key), value in m.state.heap.items():
        if key != VALUE:
            slots[owner].append(value)
    # Outside objects, and those that stand for them, hold whatever was stored in them.
    lasting = (o for o in slots if not memory.births.get(o) or o in m.outside.fetched)
    pending = [*m.frames, *(value for owner in lasting for value in slots[owner])]
    wanted = memory.reach([id(target)])
    seen = set()
    while pending:
        value = pending.pop()
        if id(value) in wanted:
            return True
        if id(value) not in seen:
            seen.add(id(value))
            pending += [*slots.get(id(value), ()), *_parts(m, value)]
    return False


def _parts(m: machine.Machine, value: object) -> Iterable[object]:
    """What an object holds other than in slots."""
    if isinstance(value, tuple):
        return tuple.__iter__(value)
    if type(value) is Content:
        return value.data.values() if isinstance(value.data, dict) else value.data
    if type(value) is Choice:
        return [value.options[index] for index in m.state.possible(value)]
    if type(value) is Generator:
        return [value.frame]
    if type(value) is types.MethodType:
        return [value.__self__]
    if type(value) is types.FunctionType:
        return value.__closure__ or ()
    return value.cells.values() if type(value) is machine.Frame else ()
