"""Splitting a value into the lanes of a form, and making a value from lanes."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from hybridize._capture.atoms import Held
from hybridize._capture.merging import lane_forms
from hybridize._capture.merging.lane_forms import Form, LaneType, Table
from hybridize._capture.state import memory
from hybridize._capture.state.machine import Machine
from hybridize._capture.state.memory import State
from hybridize._capture.state.stand_ins import Choice, Content, LongTuple, Rows
from hybridize._ir import Block, Dim, Symbol, TensorType, Value, dtypes, sizes
from hybridize._ops import control, creation, movement
from hybridize._ops.lists import READ_ITEM, RaggedList, UniformList
from hybridize._ops.scalar import STORAGE, Scalar
from hybridize._ops.tensor import Tensor, value_of

Columns = tuple[Any, ...]
Sources = frozenset[int]


class Lane(NamedTuple):
    value: Value | None
    # The ids of the mutable objects that the lane may have come from.
    sources: frozenset[int] = frozenset()


def filler(lane: LaneType) -> Value | None:
    """A value for a lane that nothing will read."""
    if lane is None:
        return None
    shape = tuple(0 if dim is None else sizes.larger(dim, 0) for dim in lane[1])
    value: Value = value_of(
        creation.full(shape, 0, lane[0]) if shape else creation.number(0, lane[0])
    )
    return value


def retyped(m: Machine, value: Held, lane: LaneType) -> Any:
    """The value with the sizes that its lane is known to have."""
    if value is None or lane is None:
        return value
    shape = [old if new is None else new for old, new in zip(value.shape, lane[1], strict=True)]
    return m.trace.retype(value, value.type.with_shape(shape))


def pack(m: Machine, form: Form, value: object) -> list[Lane]:
    """The lanes of a value on the current path."""
    pairs = zip(_pack(m, form, value), form.lanes(), strict=True)
    return [Lane(retyped(m, lane.value, type), lane.sources) for lane, type in pairs]


def _source(m: Machine, value: object) -> frozenset[int]:
    owners = [value, m.trace.root(value)] if isinstance(value, Tensor) else [value]
    m.memory.objects.update({id(owner): owner for owner in owners})
    return frozenset(map(id, owners))


def _pack(m: Machine, form: Form, value: object) -> list[Lane]:
    if isinstance(form, lane_forms.Same | lane_forms.Broken):
        return []
    value = m.narrowed(value)
    if type(value) is Choice:
        return _pack_choice(m, form, value, m.state.possible(value))
    if isinstance(form, lane_forms.Number):
        return [Lane(value_of(creation.number(value, STORAGE[form.kind])))]
    if isinstance(form, lane_forms.Array):
        if isinstance(value, Tensor):
            return [Lane(m.trace.read(value), _source(m, value))]
        return [Lane(value_of(creation.number(value, form.dtype)))]
    if isinstance(form, lane_forms.Parts):
        split: Any = lane_forms.take_apart(
            lane_forms.as_long_tuple(value) if form.kind is LongTuple else value
        )
        return [lane for pair in zip(form.parts, split[1], strict=True) for lane in _pack(m, *pair)]
    if isinstance(form, lane_forms.Record):
        lanes = [Lane(None, _source(m, value))]
        for key, part in form.slots.items():
            lanes += _pack(m, part, m.memory.peek((id(value), key), m.state))
        return lanes
    if isinstance(form, lane_forms.Table):
        table, sources = pack_list(m, value, form)
        tensors = [tensor for column in table for tensor in column]
        return [Lane(None, sources), *(Lane(m.trace.read(tensor)) for tensor in tensors)]
    assert isinstance(form, lane_forms.OneOf)
    if (lane_forms.Parts, LongTuple) in form.positions:
        value = lane_forms.as_long_tuple(value)
    by_identity = (lane_forms.Same, id(value))
    position = form.positions[
        by_identity if by_identity in form.positions else lane_forms.group_key(m, value)
    ]
    lanes = [Lane(value_of(creation.number(position, dtypes.int64)))]
    for index, option in enumerate(form.options):
        absent = index != position
        lanes += [Lane(filler(t)) for t in option.lanes()] if absent else _pack(m, option, value)
    return lanes


def _pack_choice(m: Machine, form: Form, choice: Choice, possible: list[int]) -> list[Lane]:
    if len(possible) == 1:
        return pack(m, form, choice.options[possible[0]])
    trace = m.trace
    half = len(possible) // 2
    condition = value_of(choice.selector.tensor() < possible[half])
    arms, packed = [trace.new_block(), trace.new_block()], []
    for arm, indices in zip(arms, (possible[:half], possible[half:]), strict=True):
        with trace.inside(arm):
            packed.append(_pack_choice(m, form, choice, indices))
        arm.results = [lane.value for lane in packed[-1] if lane.value is not None]
    values = iter(control.emit_if(trace, condition, arms))
    return [
        Lane(None if a.value is None else next(values), a.sources | b.sources)
        for a, b in zip(*packed, strict=True)
    ]


class Unpacker:
    """Makes values from lanes. It keeps track of which new objects are, or may be, the same."""

    def __init__(self, m: Machine, state: State, shares: bool = True) -> None:
        self.m, self.state, self.shares = m, state, shares
        self._lanes: Any = iter(())
        # Each new mutable object, with its form and with its sources on each path.
        self.made: list[tuple[Any, Form, tuple[frozenset[int], ...]]] = []
        self._by_sources: dict[Any, tuple[Any, Form]] = {}
        self.sharing: list[int] = []
        # The option of each enclosing `Choice` that is being made, and that of each new object.
        self._options: dict[Value, int] = {}
        self._options_of: list[dict[Value, int]] = []

    def unpack(self, form: Form, values: Sequence[Any], sources: Iterable[Any]) -> Held:
        """`sources` has, for each lane, its sources on each path."""
        self._lanes = zip(values, sources, strict=False)
        return self._unpack(form)

    def _object(
        self, form: Form, sources: tuple[frozenset[int], ...], make: Callable[[], Any]
    ) -> Held:
        certain = self.shares and any(sources) and all(len(s) < 2 for s in sources)
        if certain and not isinstance(form, lane_forms.Table):
            found = self._by_sources.get(sources)
            if found is not None and found[1] == form:
                self.sharing.append(next(i for i, e in enumerate(self.made) if e[0] is found[0]))
                self._options_of[self.sharing[-1]] = {}
                return found[0]
        made = make()
        self._by_sources[sources] = (made, form)
        self.sharing.append(len(self.made))
        self.made.append((made, form, sources))
        self._options_of.append(self._options)
        return made

    def _unpack(self, form: Form) -> Held:
        m = self.m
        if isinstance(form, lane_forms.Same):
            return form.value
        if isinstance(form, lane_forms.Broken):
            return form.conflict
        if isinstance(form, lane_forms.Parts):
            return form.assemble([self._unpack(part) for part in form.parts])
        value, sources = next(self._lanes)
        if isinstance(form, lane_forms.Number):
            return Scalar(form.kind, m.trace, value=value)
        if isinstance(form, lane_forms.Array):
            return self._object(form, sources, lambda: self._tensor(form, value))
        if isinstance(form, lane_forms.OneOf):
            return self._choice(form, value)
        if isinstance(form, lane_forms.Record):
            return self._record(form, sources)
        assert isinstance(form, lane_forms.Table)
        members = self._object(form, sources, lambda: m.memory.add(object(), state=self.state))
        wanted = lane_forms.needs_gradient(form.item)
        tensors = [m.trace.wrap(next(self._lanes)[0], wanted) for _ in form.lanes()[1:]]
        return Rows(form, columns_of(form, tensors), members)

    def _choice(self, form: lane_forms.OneOf, selector: Value) -> Choice:
        outer = self._options
        options = []
        for index, option in enumerate(form.options):
            self._options = outer | {selector: index}
            options.append(self._unpack(option))
        self._options = outer
        return Choice(Scalar(int, self.m.trace, value=selector), tuple(options))

    def _can_meet(self, a: int, b: int) -> bool:
        """Objects in different options of one choice never exist together."""
        mine, theirs = self._options_of[a], self._options_of[b]
        return a != b and all(theirs.get(key, index) == index for key, index in mine.items())

    def _tensor(self, form: lane_forms.Array, value: Value) -> Tensor:
        tensor: Tensor = self.m.memory.add(self.m.trace.wrap(value, form.requires_grad))
        tensor.__class__, tensor._is_view = form.kind, form.is_view
        if form.numberlike:
            self.m.memory.numberlike.add(id(tensor))
        return tensor

    def _record(self, form: lane_forms.Record, sources: tuple[frozenset[int], ...]) -> Held:
        store = self.m.memory
        made = self._object(
            form, sources, lambda: store.add(memory.blank(form.sample), True, self.state)
        )
        for key, part in form.slots.items():
            store.keys[id(made)][key] = None
            self.state.heap.setdefault((id(made), key), self._unpack(part))
        return made

    def links(self) -> tuple[list[set[int]], set[tuple[int, int]]]:
        """What each new object may be, and the pairs of new objects that may be one."""
        reach = self.m.memory.reach
        holders: dict[tuple[int, int], list[int]] = {}
        for index, (_, _, sources) in enumerate(self.made):
            for path, found in enumerate(sources):
                for source in found:
                    holders.setdefault((path, source), []).append(index)
        older, pairs = [], set()
        for index, (_, _, sources) in enumerate(self.made):
            reached = [reach(found) for found in sources]
            older.append(set().union(*reached))
            for path, objects in enumerate(reached):
                others = (other for source in objects for other in holders.get((path, source), ()))
                pairs |= {(index, other) for other in others if self._can_meet(index, other)}
        return older, pairs

    def link(self) -> None:
        older, pairs = self.links()
        for (made, _, _), others in zip(self.made, older, strict=True):
            for other in others:
                self.m.memory.link(id(made), other)
        for a, b in pairs:
            self.m.memory.link(id(self.made[a][0]), id(self.made[b][0]))


def fresh_type(lane: LaneType) -> TensorType:
    assert lane is not None
    return TensorType(lane[0], tuple(Symbol() if dim is None else dim for dim in lane[1]))


def placeholders(m: Machine, form: Form) -> list[Any]:
    """Values of the lanes' types that belong to no graph."""
    return [lane and Value(fresh_type(lane), Block()) for lane in form.lanes()]


def prototype(m: Machine, table: Rows, scratch: State) -> tuple[Any, list[Value]]:
    """A value that stands for any item of a list, and what stands for each column in it."""
    values = placeholders(m, table.form.item)
    item = Unpacker(m, scratch).unpack(table.form.item, values, [()] * len(values))
    return item, [value for value in values if value]


# Lists, whose items' lanes are kept in columns.


def columns_of(form: Table, tensors: Sequence[Tensor]) -> Columns:
    rest = iter(tensors)
    return tuple(
        RaggedList(next(rest), next(rest)) if None in shape else UniformList(next(rest))
        for _, shape in form.columns()
    )


def _flat(columns: Columns) -> list[Tensor]:
    return [tensor for column in columns for tensor in column]


def _empty(form: Table) -> Columns:
    return tuple(
        RaggedList.empty(dtype, len(shape))
        if None in shape
        else UniformList.empty(TensorType(dtype, shape))  # type: ignore[arg-type]
        for dtype, shape in form.columns()
    )


def _cells(m: Machine, form: Table, item: object) -> tuple[list[Tensor], Sources]:
    """An item as one tensor for each column, and the mutable objects in it."""
    lanes = pack(m, form.item, item)
    wanted = lane_forms.needs_gradient(form.item)
    cells = [m.trace.wrap(lane.value, wanted) for lane in lanes if lane.value is not None]
    sources = frozenset().union(*(lane.sources for lane in lanes))
    return cells or [creation.number(0, dtypes.int64)], sources


def _appended(columns: Columns, cells: Sequence[Tensor]) -> Columns:
    return tuple(column.append(cell) for column, cell in zip(columns, cells, strict=True))


def build_columns(form: Table, count: Dim, row: Callable[[Tensor], Sequence[Tensor]]) -> Columns:
    def step(position: Tensor, state: list[Tensor]) -> tuple[bool, list[Tensor]]:
        return True, _flat(_appended(columns_of(form, state), row(position)))

    start = _flat(_empty(form))
    varying = {(index, 0) for index in range(len(start))}
    return columns_of(form, control.loop(step, start, limit=count, varying=varying)[1])


def pack_list(m: Machine, value: Content | Rows, form: Table) -> tuple[Columns, Sources]:
    """The columns of a list's content in a form that covers it."""
    if isinstance(value, Content):
        packed = [_cells(m, form, item) for item in value.data]
        columns = list(_empty(form))
        for index, column in enumerate(columns if packed else ()):
            cells = [row[index] for row, _ in packed]
            if isinstance(column, UniformList):
                columns[index] = UniformList(movement.stack(cells))
            else:
                for cell in cells:
                    columns[index] = columns[index].append(cell)
        return tuple(columns), frozenset().union(*(sources for _, sources in packed))
    sources = frozenset([id(value.members)])
    refine = m.trace.refine_dim
    old, new = (
        [(dtype, [d if d is None else refine(d) for d in shape]) for dtype, shape in f.columns()]
        for f in (value.form, form)
    )
    if value.form == form or (old == new and not lane_forms.has_options(form.item)):
        return value.columns, sources
    return build_columns(
        form, value.length, lambda at: _cells(m, form, item_at(m, value, at))[0]
    ), sources


def item_at(m: Machine, table: Rows, position: Tensor) -> Held:
    """The item at a position that is in range."""
    m.memory.require_fresh(table.members, "This list")
    item = table.form.item
    columns = iter(table.columns)
    with m.trace.operation(READ_ITEM):
        values = [
            lane and retyped(m, m.trace.read(next(columns).get(position)), lane)
            for lane in item.lanes()
        ]
    unpacker = Unpacker(m, m.state, shares=False)
    value = unpacker.unpack(item, values, itertools.repeat((frozenset([id(table.members)]),)))
    unpacker.link()
    return value
