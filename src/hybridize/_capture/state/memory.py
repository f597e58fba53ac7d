"""The state of Python objects during a capture.

Real objects are never changed. Each path has a `State` with its own values for the slots that it
has written: variables, attributes, the contents of containers and the values of tensors.
"""

from __future__ import annotations

import collections
import types
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from hybridize._capture.atoms import UNSET, Held, namespace_of
from hybridize._capture.state.heap import Heap, Slot
from hybridize._capture.state.history import History
from hybridize._capture.state.namespaces import Namespaces
from hybridize._capture.state.signals import Restart
from hybridize._capture.state.stand_ins import Choice, Conflict, Content, Rows, clock
from hybridize._errors import CaptureError
from hybridize._ir import Dim, Symbol
from hybridize._ops.tensor import Tensor

if TYPE_CHECKING:
    from hybridize._capture.state.machine import Machine

# Keys that are not attribute names.
CONTENT, CELL, VALUE, STALE, BORN = "<content>", "<cell>", "<value>", "<stale>", "<born>"
RESULT = "<result>"  # of an `Exit`: what the path that waits there hands over
CONTAINERS = (collections.OrderedDict, dict, list, set, collections.deque)


@dataclass
class State:
    heap: Heap = field(default_factory=Heap)
    # The options that each `Choice` may still have, and the truth of flags that were tested.
    known: dict[Any, Any] = field(default_factory=dict)
    facts: dict[Symbol, Dim] = field(default_factory=dict)
    grad_modes: tuple[bool, ...] = ()

    def copy(self) -> State:
        return State(Heap(self.heap), dict(self.known), self.facts, self.grad_modes)

    def conflict(self, value: object) -> Conflict | None:
        """Why a value cannot be used on this path, if it cannot."""
        if type(value) is Conflict:
            return value
        stale = self.heap.get((id(value.members if type(value) is Rows else value), STALE), UNSET)
        return None if stale is UNSET else stale

    def possible(self, choice: Choice) -> list[int]:
        return sorted(self.known.get(choice, range(len(choice.options))))


@dataclass(eq=False)
class Globals:
    """The owner of a module's variables."""

    names: dict[str, Any]


def real(owner: object) -> Held:
    return owner.names if isinstance(owner, Globals) else owner


def container_type(value: object) -> Held:
    """The built-in container that a value is an instance of, or None."""
    return next((kind for kind in CONTAINERS if isinstance(value, kind)), None)


def copy_content(container: Held) -> Held:
    """The items in a built-in container (a list for a deque), without running a subclass's code."""
    kind = container_type(container)
    if issubclass(kind, dict):
        return kind(kind.items(container))
    return list(kind.__iter__(container)) if kind is collections.deque else kind.copy(container)


def native_base(kind: type) -> Held:
    """The nearest base class that is not written in Python."""
    return next(base for base in kind.__mro__ if not is_python_class(base))


def is_python_class(kind: type) -> bool:
    heap_type, immutable = 1 << 9, 1 << 8
    return kind.__flags__ & (heap_type | immutable) == heap_type and not isinstance(
        vars(kind).get("__new__"), types.BuiltinFunctionType
    )


def blank(sample: object) -> Held:
    """An empty object of the same class."""
    made = native_base(type(sample)).__new__(type(sample))
    if isinstance(sample, collections.defaultdict):
        object.__setattr__(made, "default_factory", sample.default_factory)
    if isinstance(sample, collections.deque):
        collections.deque.__init__(made, (), sample.maxlen)
    return made


def member_descriptor(owner: object, key: str) -> Held:
    """The descriptor of an attribute that is declared in `__slots__`, or None."""
    if not isinstance(owner, type):
        for kind in type(owner).__mro__:
            found = vars(kind).get(key)
            if isinstance(found, types.MemberDescriptorType):
                return found
    return None


def read_real(owner: object, key: str) -> Held:
    try:
        if isinstance(owner, types.CellType):
            return owner.cell_contents
        if isinstance(owner, Globals):
            return owner.names[key]
        if isinstance(owner, type):
            return vars(owner)[key]
        if member := member_descriptor(owner, key):
            return member.__get__(owner)
        return dict.get(namespace_of(owner) or {}, key, UNSET)
    except (ValueError, KeyError, AttributeError):
        return UNSET


class Memory:
    def __init__(self, m: Machine) -> None:
        self.m = m
        self.objects: dict[int, Any] = {}  # keeps every id in use
        self.births: dict[int, int] = {}
        # Objects that are no more than their slots, and so can be copied; and those slots' keys.
        self.records: set[int] = set()
        self.keys: dict[int, dict[str, None]] = collections.defaultdict(dict)
        self.initial: dict[Slot, Any] = {}
        # For each object that a merge made or used: the others that it may be at run time.
        self.aliases: dict[int, set[int]] = collections.defaultdict(set)
        self.written: set[int] = set()
        self.has_stale_objects = False
        # Tensors that stand for a Python number on some path.
        self.numberlike: set[int] = set()
        # For outside lists and dicts that are only added to, never read: the new items.
        self.tails: dict[int, Any] = {}
        self.read_containers: set[int] = set()
        self.history = History(m)
        self.namespaces = Namespaces(m.policy)
        self._globals: dict[int, Globals] = {}

    def globals_of(self, names: dict[str, Any]) -> Globals:
        return self._globals.setdefault(id(names), Globals(names))

    # Objects made during the capture.

    def add(self, made: object, record: bool = False, state: State | None = None) -> Held:
        self.objects[id(made)] = made
        self.births[id(made)] = next(clock)
        if record:
            self.records.add(id(made))
        if not isinstance(made, Tensor):
            (state or self.m.state).heap[id(made), BORN] = True
        return made

    def add_container(self, data: object) -> Held:
        made = self.add(blank(data), record=True)
        self.store(made, CONTENT, Content(data))
        return made

    def add_ancient(self, made: object, slots: dict[str, Any]) -> None:
        """An object of the capture that is taken to exist on every path."""
        self.objects[id(made)] = made
        self.births[id(made)] = 0
        self.records.add(id(made))
        self.keys[id(made)].update(dict.fromkeys(slots))
        self.initial.update({(id(made), key): value for key, value in slots.items()})

    def add_record(self, kind: type, **slots: object) -> Held:
        made = self.add(object.__new__(kind), record=True)
        for key, value in slots.items():
            self.store(made, key, value)
        return made

    def adopt(self, value: object) -> Held:
        """Take over what a native call has made."""
        if isinstance(value, tuple):
            for item in value:
                self.adopt(item)
        elif id(value) in self.births:
            pass
        elif isinstance(value, Tensor):
            if value._trace is not None:
                self.add(value)
        elif type(value) in CONTAINERS:
            data = copy_content(value)
            for item in data.values() if isinstance(data, dict) else data:
                self.adopt(item)
            self.store(self.add(value, record=True), CONTENT, Content(data))
        elif isinstance(value, np.ndarray):
            self.add(value)
        return value

    def is_outside(self, value: object) -> bool:
        return id(value) not in self.births

    def is_observable(self, value: object) -> bool:
        """Whether the caller can see the object after the call."""
        if id(value) in self.m.outside.fetched:
            return True
        return value._trace is None if isinstance(value, Tensor) else self.is_outside(value)

    def born_after(self, identity: int, time: int) -> bool:
        return self.births.get(identity, 0) > time

    # Slots.

    def peek(self, slot: Slot, state: State) -> Held:
        """The value of a slot on a path, be it a `Conflict`."""
        if slot in state.heap:
            return state.heap[slot]
        if slot[1] == VALUE:
            return self.m.trace.first[self.objects[slot[0]]]
        if slot not in self.initial:
            is_made = slot[0] in self.births and slot[0] not in self.m.outside.fetched
            if is_made or slot[1] in (STALE, BORN):
                return UNSET
            self.initial[slot] = self.m.outside.read_slot(self.objects[slot[0]], slot[1])
        return self.initial[slot]

    def load(self, owner: object, key: str, name: str = "") -> Held:
        self.objects[id(owner)] = owner
        if key == CONTENT:
            self.note_read(owner)
        elif (space := self._shared_namespace(owner, key, False)) is not None:
            return self.m.narrowed(self._items(space).get(key, UNSET))
        self.require_fresh(owner)
        self.m.note_read(owner, key)
        value = self.peek((id(owner), key), self.m.state)
        # If every path has written the slot, its first value has never been looked up.
        if self._keeps_history(owner) and (id(owner), key) in self.initial:
            self.history.note_load((id(owner), key))
        if type(value) is Conflict:
            what = f"This {type(owner).__name__}" if key == CONTENT else f"'{name or key}'"
            raise CaptureError(f"{what} {value.reason}")
        return self.m.narrowed(value)

    def _keeps_history(self, owner: object) -> bool:
        return self.m.policy.portable and self.is_outside(owner)

    def _shared_namespace(self, owner: object, key: str, is_write: bool) -> Held:
        """The dict that holds an attribute, if the attribute is kept as one of its items."""
        if id(owner) in self.births or id(owner) in self.m.outside.fetched or key[0:1] == "<":
            return None
        space = owner.names if type(owner) is Globals else namespace_of(owner)
        if space is None or not self.namespaces.is_shared(space, owner, is_write):
            return None
        return None if member_descriptor(owner, key) else space

    def _items(self, space: object) -> Held:
        return self.m.decided(self.load(space, CONTENT)).data

    def _note_keyed(self, container: Held, is_write: bool) -> None:
        if issubclass(type(container), dict) and self.is_outside(container):
            self.namespaces.is_shared(container, None, is_write)

    def is_unread(self, container: object) -> bool:
        """Whether this is an outside container whose content has not been taken in."""
        slot = (id(container), CONTENT)
        is_untouched = slot not in self.initial and slot not in self.m.state.heap
        return self.is_outside(container) and is_untouched

    def note_read(self, container: object) -> None:
        if id(container) in self.tails:
            self.m.policy.read_containers.add(id(container))
            raise Restart
        self.objects[id(container)] = container
        self._note_keyed(container, False)
        if self._keeps_history(container):
            self.history.read_first.add((id(container), CONTENT))
        self.read_containers.add(id(container))
        self.m.note_read(container, CONTENT)

    def for_adding(self, container: Held) -> Held:
        """Where to add an item. A log that only grows need not be guarded, however long it is."""
        policy = self.m.policy
        self._note_keyed(container, True)
        known = (policy.read_containers, policy.shared_namespaces, self.read_containers)
        is_read = any(id(container) in identities for identities in known)
        if is_read or policy.eager_results or type(container) not in (list, dict):
            return container
        if self.is_outside(container) and id(container) not in self.tails:
            self.objects[id(container)] = container
            tail = self.tails[id(container)] = type(container)()
            self.add_ancient(tail, {CONTENT: Content(tail.copy())})
        return self.tails.get(id(container), container)

    def store(self, owner: object, key: str, value: object) -> None:
        if key == CONTENT and id(owner) in self.tails:
            self.note_read(owner)  # what was added so far would come after this
        if key == CONTENT:
            self._note_keyed(owner, True)
        elif (space := self._shared_namespace(owner, key, True)) is not None:
            items = self._items(space) | {key: value}
            kept = {name: item for name, item in items.items() if item is not UNSET}
            self.store(space, CONTENT, Content(kept))
            return
        self.objects[id(owner)] = owner
        self.keys[id(owner)][key] = None
        self.note_write(owner)
        if self._keeps_history(owner):
            slot = (id(owner), key)
            old = self.m.state.heap.get(slot, self.initial.get(slot, read_real(owner, key)))
            self.history.note_store(slot, self.m.narrowed(old), value)
        self.m.state.heap[id(owner), key] = value

    def forget(self, owner: object) -> None:
        for key in (*self.keys.get(id(owner), ()), BORN):
            self.m.state.heap.pop((id(owner), key), None)

    def attribute_names(self, owner: object) -> list[str]:
        """The names that an object's `__dict__` may have."""
        if (space := self._shared_namespace(owner, "", False)) is not None:
            return list(self._items(space))
        is_real = self.is_outside(owner) or id(owner) in self.m.outside.fetched
        outer = self.m.outside.read_names(owner) if is_real else ()
        names = dict.fromkeys([*outer, *self.keys[id(owner)]])
        return [name for name in names if not name.startswith("<")]

    # Objects that may be one another.

    def link(self, a: int, b: int) -> None:
        if a != b:
            self.aliases[a].add(b)
            self.aliases[b].add(a)

    def reach(self, identities: Iterable[int]) -> set[int]:
        """These objects, and all that they may be."""
        return {other for one in identities for other in (one, *self.aliases.get(one, ()))}

    def note_write(self, owner: object) -> None:
        """After a write, whatever may or may not be the same object has no known value."""
        self.written.add(id(owner))
        self.history.changed_at[id(owner)] = len(self.history.stores)
        if id(owner) not in self.aliases:
            return
        self.has_stale_objects = True
        kind = "tensor" if isinstance(owner, Tensor) else type(owner).__name__
        fix = "Make a copy first, or write x = x + y for x += y."
        for other in self.aliases[id(owner)]:
            if self.is_observable(self.objects[other]):
                raise CaptureError(
                    f"This changes a {kind} in place that, on some paths only, is an argument or "
                    f"belongs to an outside object. {fix}"
                )
        stale = Conflict(
            f"is, on some paths only, the {kind} that was changed in place at "
            f"{self.m.location()}. {fix}"
        )
        for other in self.aliases[id(owner)]:
            self.m.state.heap[other, STALE] = stale

    def require_fresh(self, owner: object, what: str = "This value") -> None:
        stale = self.m.state.heap.get((id(owner), STALE), UNSET)
        if stale is not UNSET:
            raise CaptureError(f"{what} {stale.reason}")
