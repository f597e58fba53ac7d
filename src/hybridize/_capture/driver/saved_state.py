"""The writes to Python objects that a saved graph can do without.

A file has no objects to write to. That loses nothing for a scratch attribute, which a call sets
before it reads it, nor for a table that is rebuilt from sizes when an input outgrows it.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from hybridize._capture.atoms import UNSET, Held, identity_key, is_constant
from hybridize._capture.results import effects
from hybridize._capture.state import memory
from hybridize._capture.state.heap import Slot
from hybridize._capture.state.history import Store
from hybridize._capture.state.machine import Machine
from hybridize._capture.state.memory import CONTENT
from hybridize._capture.state.stand_ins import Content, number_kind
from hybridize._ir import Symbol, Value, sizes
from hybridize._ops.scalar import Scalar
from hybridize._ops.tensor import Tensor, value_of


@dataclass
class StateUse:
    """What one graph must not share with another in the same file. Slots have their owners' ids."""

    scratch: dict[Slot, str] = field(default_factory=dict)  # each with its label
    read_first: set[Slot] = field(default_factory=set)


def drop_needless_writes(m: Machine) -> StateUse:
    store, history = m.memory, m.memory.history

    def lasting(slot: Slot) -> Slot:
        return id(memory.real(store.objects[slot[0]])), slot[1]

    use = StateUse(read_first=set(map(lasting, history.read_first)))
    changed = [
        (id(o), key) for o, key, _ in effects.changed_slots(m) if id(o) not in m.outside.fetched
    ]
    carried = {slot for slot in changed if slot in history.read_first}
    for slot in (slot for slot in changed if slot not in carried):
        use.scratch[lasting(slot)] = m.outside.slot_label(store.objects[slot[0]], slot[1])
        del m.state.heap[slot]
    for identity, tail in list(store.tails.items()):
        if type(tail) is dict:
            use.scratch[identity, CONTENT] = m.outside.label(store.objects[identity])
            m.state.heap.pop((id(store.tails.pop(identity)), CONTENT), None)
    for slot in carried - _Tables(m).true_state(carried):
        del m.state.heap[slot]
    return use


def _parts(store: Store) -> Iterator[Store]:
    """A write of a tuple or a container as writes of the items that it changes."""
    old: Held = store.old.data if type(store.old) is Content else store.old
    new: Held = store.new.data if type(store.new) is Content else store.new
    if isinstance(new, tuple):
        olds = old if isinstance(old, tuple) and len(old) == len(new) else [None] * len(new)
        pairs: Iterable[tuple[object, object]] = zip(olds, new, strict=True)
    elif type(store.new) is Content and isinstance(new, dict) and isinstance(old, dict):
        pairs = [(old.get(key, UNSET), new.get(key, UNSET)) for key in old | new]
    else:
        is_same_set = type(new) is set and new == old
        if not is_same_set and identity_key(old) != identity_key(new):
            yield store
        return
    for before, after in pairs:
        yield from _parts(store._replace(old=before, new=after))


class _Tables:
    """Tells tables, and the sizes and flags that go with them, from counters and memories."""

    def __init__(self, m: Machine) -> None:
        self.m = m
        trace = m.trace
        inputs = m.outside.inputs.items()
        self.data = {
            value for value, i in inputs if i.is_argument and type(i.stand_in) is not Scalar
        }
        self.data |= {x.parameter for t, x in trace.lifted.items() if id(t) in m.memory.written}

    def true_state(self, slots: set[Slot]) -> set[Slot]:
        """Those of the slots through which one call tells the next more than it could work out."""
        stores = enumerate(self.m.memory.history.stores)
        parts = [(time, part) for time, store in stores for part in _parts(store)]
        if not any(part.slot in slots for _, part in parts):
            return set()
        sound = [part for time, part in parts if self._is_from_sizes(part, time)]
        tables = [part for part in sound if self._is_table(part, part.slot in slots)]
        harmless = {id(p) for p in sound if any(p is t or self._goes_with(p, t) for t in tables)}
        return {part.slot for _, part in parts if id(part) not in harmless}

    def _is_from_sizes(self, store: Store, time: int) -> bool:
        """Whether sizes and weights decide that it is written, and what it holds from then on."""
        new, held = store.new, self.m.memory
        if any(held.history.changed_at.get(i, 0) > time for i in held.reach([id(new)])):
            return False
        behind = self._behind([*store.conditions, *self._values(new)])
        is_carried = any(v.producer is None and v.block is not self.m.trace.graph for v in behind)
        return self.data.isdisjoint(behind) and not (is_carried and isinstance(new, Tensor))

    def _is_table(self, store: Store, is_read_first: bool) -> bool:
        old, new = store.old, store.new
        is_in_loop = len(store.blocks) > len(store.conditions) + 1
        if not isinstance(new, Tensor) or not new.ndim or is_in_loop:
            return False
        if not isinstance(old, Tensor):
            return is_read_first and (old is None or old is UNSET)
        return old.type != new.type and (bool(store.conditions) or not self._builds_on_old(store))

    def _goes_with(self, store: Store, table: Store) -> bool:
        new: Held = store.new
        if table.blocks[0] not in store.blocks:
            return False
        if isinstance(new, Tensor):
            return not self._builds_on_old(store)
        if type(new) is Scalar:
            return bool(table.conditions) or number_kind(store.old) is None
        if number_kind(new) is int and table.conditions and len(store.blocks) > len(table.blocks):
            return True  # a step of the search for a size that is large enough
        if number_kind(new) is int:
            return new > 1 and isinstance(table.new, Tensor) and new in table.new.type.shape
        return is_constant(new) and number_kind(new) is not float

    def _builds_on_old(self, store: Store) -> bool:
        return not self._behind(self._values(store.new)).isdisjoint(self._values(store.old))

    def _values(self, item: object) -> list[Value | Symbol]:
        if isinstance(item, Tensor) and item._trace is None:
            lifted = self.m.trace.lifted.get(item)
            return [] if lifted is None else [lifted.parameter]
        if isinstance(item, Tensor):
            return [value_of(item)]
        if type(item) is not Scalar:
            return []
        if item._dim is not None:
            return [*sizes.symbols_in([item._dim])]
        return [] if item.value is None else [item.value]

    def _behind(self, roots: Iterable[Value | Symbol]) -> set[Value]:
        """The values whose elements these are computed from. An input's size is not an element."""
        trace = self.m.trace
        seen: set[Value | Symbol] = set()
        pending = list(roots)
        while pending:
            item = pending.pop()
            if item in seen:
                continue
            seen.add(item)
            if isinstance(item, Symbol):
                value = trace.definitions[item]
                is_input_size = value.producer is None and value.defines[item] is not None
                pending += [] if is_input_size else [value]
            elif (node := item.producer) is not None:
                pending += node.reads()
                for inner in (node, *(n for region in node.regions for n in region.walk())):
                    pending += sizes.symbols_in(inner.op.sizes())
        return {item for item in seen if isinstance(item, Value)}
