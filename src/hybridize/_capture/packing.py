"""Splitting a value into the lanes of a form, and making a value from lanes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from hybridize._capture import forms, memory, rows
from hybridize._capture.memory import State
from hybridize._capture.values import Choice, LongTuple, Rows
from hybridize._ir import Block, Symbol, TensorType, Value, dtypes, sizes
from hybridize._ops import control, creation
from hybridize._ops.scalar import STORAGE, Scalar
from hybridize._ops.tensor import Tensor, value_of

if TYPE_CHECKING:
    from hybridize._capture.forms import Form, LaneType
    from hybridize._capture.machine import Machine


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


def retyped(m: Machine, value: Any, lane: LaneType) -> Any:
    """The value with the sizes that its lane is known to have."""
    if value is None or lane is None:
        return value
    shape = [old if new is None else new for old, new in zip(value.shape, lane[1], strict=True)]
    return m.trace.retype(value, value.type.with_shape(shape))


def pack(m: Machine, form: Form, value: Any) -> list[Lane]:
    """The lanes of a value on the current path."""
    pairs = zip(_pack(m, form, value), form.lanes(), strict=True)
    return [Lane(retyped(m, lane.value, type), lane.sources) for lane, type in pairs]


def _source(m: Machine, value: Any) -> frozenset[int]:
    m.memory.objects[id(value)] = value
    return frozenset([id(value)])


def _pack(m: Machine, form: Form, value: Any) -> list[Lane]:
    if isinstance(form, forms.Same | forms.Broken):
        return []
    value = m.narrowed(value)
    if type(value) is Choice:
        return _pack_choice(m, form, value, m.state.possible(value))
    if isinstance(form, forms.Number):
        return [Lane(value_of(creation.number(value, STORAGE[form.kind])))]
    if isinstance(form, forms.Array):
        if isinstance(value, Tensor):
            return [Lane(m.trace.read(value), _source(m, value))]
        return [Lane(value_of(creation.number(value, form.dtype)))]
    if isinstance(form, forms.Parts):
        split: Any = forms.take_apart(
            forms.as_long_tuple(value) if form.kind is LongTuple else value
        )
        return [lane for pair in zip(form.parts, split[1], strict=True) for lane in _pack(m, *pair)]
    if isinstance(form, forms.Record):
        lanes = [Lane(None, _source(m, value))]
        for key, part in form.slots.items():
            lanes += _pack(m, part, m.memory.peek((id(value), key), m.state))
        return lanes
    if isinstance(form, forms.Table):
        table, sources = rows.converted(m, value, form)
        tensors = [tensor for column in table for tensor in column]
        return [Lane(None, sources), *(Lane(m.trace.read(tensor)) for tensor in tensors)]
    assert isinstance(form, forms.Options)
    if (forms.Parts, LongTuple) in form.positions:
        value = forms.as_long_tuple(value)
    by_identity = (forms.Same, id(value))
    position = form.positions[
        by_identity if by_identity in form.positions else forms.group_key(m, value)
    ]
    lanes = [Lane(value_of(creation.number(position, dtypes.int64)))]
    for index, option in enumerate(form.options):
        absent = index != position
        lanes += [Lane(filler(t)) for t in option.lanes()] if absent else _pack(m, option, value)
    return lanes


def _pack_choice(m: Machine, form: Form, choice: Choice, possible: list[int]) -> list[Lane]:
    if len(possible) == 1:
        return pack(m, form, choice.options[possible[0]])
    trace, half = m.trace, len(possible) // 2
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

    def unpack(self, form: Form, values: Sequence[Any], sources: Iterable[Any]) -> Any:
        """`sources` has, for each lane, its sources on each path."""
        self._lanes = zip(values, sources, strict=False)
        return self._unpack(form)

    def _object(self, form: Form, sources: Any, make: Callable[[], Any]) -> Any:
        certain = self.shares and any(sources) and all(len(s) < 2 for s in sources)
        if certain and not isinstance(form, forms.Table):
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

    def _unpack(self, form: Form) -> Any:
        m = self.m
        if isinstance(form, forms.Same):
            return form.value
        if isinstance(form, forms.Broken):
            return form.conflict
        if isinstance(form, forms.Parts):
            return form.assemble([self._unpack(part) for part in form.parts])
        value, sources = next(self._lanes)
        if isinstance(form, forms.Number):
            return Scalar(form.kind, m.trace, value=value)
        if isinstance(form, forms.Array):
            return self._object(form, sources, lambda: self._tensor(form, value))
        if isinstance(form, forms.Options):
            return self._choice(form, value)
        if isinstance(form, forms.Record):
            return self._record(form, sources)
        assert isinstance(form, forms.Table)
        members = self._object(form, sources, lambda: m.memory.add(object(), state=self.state))
        wanted = rows.needs_gradient(form.item)
        tensors = [m.trace.wrap(next(self._lanes)[0], wanted) for _ in form.lanes()[1:]]
        return Rows(form, rows.columns_of(form, tensors), members)

    def _choice(self, form: forms.Options, selector: Value) -> Choice:
        outer, options = self._options, []
        for index, option in enumerate(form.options):
            self._options = outer | {selector: index}
            options.append(self._unpack(option))
        self._options = outer
        return Choice(Scalar(int, self.m.trace, value=selector), tuple(options))

    def _can_meet(self, a: int, b: int) -> bool:
        """Objects in different options of one choice never exist together."""
        mine, theirs = self._options_of[a], self._options_of[b]
        return a != b and all(theirs.get(key, index) == index for key, index in mine.items())

    def _tensor(self, form: forms.Array, value: Value) -> Tensor:
        tensor: Tensor = self.m.memory.add(self.m.trace.wrap(value, form.requires_grad))
        tensor.__class__, tensor._is_view = form.kind, form.is_view
        if form.numberlike:
            self.m.memory.numberlike.add(id(tensor))
        return tensor

    def _record(self, form: forms.Record, sources: Any) -> Any:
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
