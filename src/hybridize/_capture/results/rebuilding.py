"""Making real Python objects, after a run, from the values that the interpreter ended with."""

from __future__ import annotations

import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hybridize._capture.atoms import UNSET, Held, is_atom
from hybridize._capture.merging import lane_forms, packing
from hybridize._capture.state import memory
from hybridize._capture.state.machine import Machine
from hybridize._capture.state.memory import CONTENT, State
from hybridize._capture.state.signals import Restart
from hybridize._capture.state.stand_ins import Choice, Content, LongTuple, Rows, Text
from hybridize._errors import CaptureError
from hybridize._marks import CAPTURE_MODULES
from hybridize._ops import checks
from hybridize._ops.lists import RaggedList
from hybridize._ops.scalar import Scalar
from hybridize._ops.tensor import Tensor, value_of


class Run:
    """One call: the graph's results, the objects that were fetched, and those made so far."""

    __slots__ = ("fetched", "made", "results")

    def __init__(self, results: Sequence[Tensor], fetched: Sequence[Any]) -> None:
        self.results, self.fetched = results, fetched
        self.made: dict[int, Any] = {}


Builder = Callable[[Run], Any]


def fill_container(container: Held, data: Held) -> None:
    """Replace the items of a container without running a subclass's code."""
    kind = memory.container_type(container)
    kind.clear(container)
    if isinstance(container, dict):
        for key, value in data.items():
            kind.__setitem__(container, key, value)
    else:
        (kind.update if kind is set else kind.extend)(container, data)


def set_slot(owner: object, key: str, value: object) -> None:
    """Give a real object the value of one of its slots."""
    if key == CONTENT:
        fill_container(owner, value)
    elif value is UNSET and memory.read_real(owner, key) is UNSET:
        return
    elif isinstance(owner, memory.Globals):
        owner.names.pop(key) if value is UNSET else owner.names.update({key: value})
    else:
        base: Any = type if isinstance(owner, type) else memory.native_base(type(owner))
        key = "cell_contents" if isinstance(owner, types.CellType) else key
        base.__delattr__(owner, key) if value is UNSET else base.__setattr__(owner, key, value)


class Rebuilder:
    """Plans builders. `outputs` are the tensors that they need from the graph."""

    def __init__(self, m: Machine, state: State | None = None) -> None:
        self.m, self.state = m, state or m.state
        self.outputs: list[Tensor] = []
        self.is_storing = False  # what it plans now is kept in outside objects
        self._builders: dict[int, Builder] = {}

    def output(self, tensor: Tensor) -> int:
        self.outputs.append(tensor._snapshot())
        return len(self.outputs) - 1

    def fetched(self, stand_in: object) -> Builder:
        index = list(self.m.outside.fetched).index(id(stand_in))
        return lambda run: run.fetched[index]

    def plan(self, value: object, what: str) -> Builder:
        """`what` names the value in a refusal."""
        value = self.m.narrowed(value)
        if (conflict := self.state.conflict(value)) is not None:
            raise CaptureError(f"{what} {conflict.reason}")
        if self.is_storing and self._is_view_of_state(value):
            raise CaptureError(
                f"{what} would keep a view of an outside tensor, and a graph can store only a copy. "
                "Store a .clone(), or make the view before the call."
            )
        if self.is_storing and self._may_be_an_outside_tensor(value):
            self.m.policy.keeps_outside_tensors = True
            raise Restart
        if id(value) not in self._builders:
            self.m.memory.objects[id(value)] = value
            self._builders[id(value)] = self._plan(value, what)
        return self._builders[id(value)]

    def _may_be_an_outside_tensor(self, value: object) -> bool:
        """A merge has made a copy of it, and another attempt could keep the tensor itself."""
        policy, store = self.m.policy, self.m.memory
        if policy.keeps_outside_tensors or policy.portable or not isinstance(value, Tensor):
            return False
        others = (store.objects.get(other) for other in store.aliases.get(id(value), ()))
        return not store.is_observable(value) and any(
            isinstance(other, Tensor) and store.is_observable(other) for other in others
        )

    def _is_view_of_state(self, value: object) -> bool:
        m = self.m
        if not (m.hands_back and isinstance(value, Tensor) and value in m.trace.views):
            return False
        root = m.trace.root(value)
        return m.memory.is_observable(root) and not m.outside.origin_of(root).is_argument

    def _plan(self, value: object, what: str) -> Builder:
        m = self.m
        if isinstance(value, Tensor) and value._trace is not None:
            return self._foreign_tensor(value, m.foreign) if m.hands_back else self._tensor(value)
        if id(value) in m.outside.fetched:
            return self.fetched(value)
        if m.foreign and m.hands_back and isinstance(value, Tensor):
            source = m.foreign.front_end.source_of(value)
            return lambda run: source
        if type(value) is Scalar:
            index = self.output(value.tensor())
            return lambda run: run.results[index].item()
        if type(value) is Choice:
            return self._choice(value, what)
        if type(value) is Rows:
            return self._rows(value, what)
        if not m.memory.is_outside(type(value)):
            raise CaptureError(
                f"{what} holds a {type(value).__name__}, whose class is made during the call and "
                "cannot leave a graph. Define the class outside."
            )
        if (split := lane_forms.take_apart(value)) is not None:
            assemble = (m.foreign and m.foreign.front_end.maker(type(value))) or split[2]
            return self._composite(value, [self.plan(part, what) for part in split[1]], assemble)
        if is_atom(value) or m.memory.is_outside(value):
            return lambda run: value
        if isinstance(value, np.ndarray):
            return lambda run: value.copy()
        if id(value) in m.memory.records and type(value).__module__ not in CAPTURE_MODULES:
            return self._record(value, what)
        raise CaptureError(
            f"{what} holds a {type(value).__name__.lower()} that is made during the call, which "
            "cannot leave a graph. Use tensors, numbers, strings and containers of them."
        )

    def _tensor(self, tensor: Tensor) -> Builder:
        index = self.output(tensor)
        kind = getattr(tensor, "_result_class", None)
        original = self.fetched(tensor) if id(tensor) in self.m.outside.fetched else None
        if original is None and kind is None:
            return lambda run: run.results[index]

        def build(run: Run) -> Held:
            if original is not None and isinstance(given := original(run), Tensor):
                return given
            run.results[index].__class__ = kind or Tensor
            return run.results[index]

        return build

    def _foreign_tensor(self, tensor: Tensor, foreign: Held) -> Builder:
        index = self.output(tensor)
        given = self.m.outside.fetched.get(id(tensor))
        if given is not None and foreign.is_tensor(given[1]):
            return self.fetched(tensor)
        narrow = foreign.front_end.narrowing(tensor)
        names = list(self.m.memory.keys.get(id(tensor), ()))
        return self._with_slots(tensor, lambda run: narrow(run.results[index]), names, "A tensor")

    def _choice(self, choice: Choice, what: str) -> Builder:
        selector = self.plan(choice.selector, what)
        options = {i: self.plan(choice.options[i], what) for i in self.state.possible(choice)}
        return lambda run: options[selector(run)](run)

    def _composite(
        self, value: object, parts: list[Builder], assemble: Callable[[list[Held]], Held]
    ) -> Builder:
        if type(value) is Text:
            return lambda run: checks.fill(value.template, [part(run) for part in parts])
        if type(value) is LongTuple:
            return lambda run: tuple(parts[0](run))
        if type(value) is tuple and len(parts) == 2:  # as recurrent layers give, and nest
            first, second = parts
            return lambda run: (first(run), second(run))
        if type(value) is Content:
            for key in value.data if isinstance(value.data, dict | set) else ():
                if id(key) in self.m.memory.births:
                    raise CaptureError("An object made in a graph cannot leave it as a key.")
            return lambda run: assemble([part(run) for part in parts]).data
        return lambda run: assemble([part(run) for part in parts])

    def _record(self, value: object, what: str) -> Builder:
        names = list(self.m.memory.keys[id(value)])
        return self._with_slots(value, lambda run: memory.blank(value), names, what)

    def _with_slots(self, value: object, make: Builder, names: Sequence[str], what: str) -> Builder:
        key = id(value)
        slots: list[tuple[str, Builder]] = []

        def build(run: Run) -> Held:
            if key not in run.made:
                made = run.made[key] = make(run)
                for name, part in slots:
                    set_slot(made, name, part(run))
            return run.made[key]

        self._builders[key] = build  # first, as the object may hold itself
        for name in names:
            slots.append((name, self.plan(self.m.memory.peek((key, name), self.state), what)))
        return build

    def _rows(self, table: Rows, what: str) -> Builder:
        scratch = State()
        sample, cells = packing.prototype(self.m, table, scratch)
        inner = Rebuilder(self.m, scratch)
        item = inner.plan(sample, what)
        order = [cells.index(value_of(tensor)) for tensor in inner.outputs]
        places = [
            (type(column), [self.output(part) for part in column]) for column in table.columns
        ]

        def build(run: Run) -> list[Any]:
            columns = [_split(kind, [run.results[i] for i in parts]) for kind, parts in places]
            rows = zip(*columns, strict=True)
            return [item(Run([row[i] for i in order], run.fetched)) for row in rows]

        return build


def _split(kind: type, parts: list[Tensor]) -> list[Tensor]:
    """The items of one column of a list, each a tensor of its own."""
    if kind is RaggedList:
        data, layout = parts
        ends = [(start, start + int(np.prod(shape)), shape) for start, *shape in layout.tolist()]
        items = [data[start:stop].reshape(shape) for start, stop, shape in ends]
    else:
        items = list(parts[0])
    for item in items:
        if isinstance(item, Tensor):
            item._is_view = False
    return items
