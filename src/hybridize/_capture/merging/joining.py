"""Closing open forks: the states of the paths below them become results of `If` nodes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from hybridize._capture.atoms import UNSET, Held
from hybridize._capture.merging import lane_forms, packing
from hybridize._capture.merging.lane_forms import Form
from hybridize._capture.merging.meeting import Meeting
from hybridize._capture.state.heap import Heap, Slot
from hybridize._capture.state.machine import Exit, Machine, Path
from hybridize._capture.state.memory import BORN, RESULT, STALE, VALUE, State
from hybridize._capture.state.stand_ins import Choice
from hybridize._errors import CaptureError
from hybridize._ir import Source, Value, dtypes
from hybridize._ops import control, creation, scalar
from hybridize._ops.tensor import value_of

# For each lane, by its key: its value at the end of each path that has one.
Lanes = dict[Any, dict["Path", Value]]
SELECTOR = "selector"


def lane_key(slot: Slot, index: int, lane: Any) -> Any:
    """Exits share a lane where they can, so a buffer has one holder and is updated in place."""
    return slot, index, lane[0], len(lane[1])


def slot_form(meeting: Meeting, slot: Slot, states: Sequence[State]) -> Form:
    m = meeting.m
    witnesses = [(m.memory.peek(slot, state), state) for state in states]
    if slot[1] != VALUE:
        return meeting.form_of(witnesses)
    first = m.trace.first[m.memory.objects[slot[0]]]
    is_same = not meeting.forces and all(held is witnesses[0][0] for held, _ in witnesses)
    if is_same and m.trace.sees_tensor(witnesses[0][0]):
        return lane_forms.Same(witnesses[0][0])
    wanted = any(held.requires_grad for held, _ in witnesses)
    return lane_forms.Array(first.dtype, first.type.shape, wanted)


def install(m: Machine, slot: Slot, value: Held) -> None:
    """Give a slot its merged value on the current path."""
    if slot[1] == VALUE:
        m.trace.install(m.memory.objects[slot[0]], value)
    else:
        m.state.heap[slot] = value


class Group:
    """The paths that wait at one exit, on their way to becoming one."""

    def __init__(self, meeting: Meeting, leaves: list[Path], before: State) -> None:
        self.m = meeting.m
        self.leaves = leaves
        self.exit = leaves[0].exit
        meeting = meeting.but(lenient=bool(self.exit and self.exit.follows_peeling))
        heap = Heap(before.heap)
        self.state = State(heap, _common_knowledge(leaves), before.facts, _common_modes(leaves))
        self.forms: dict[Slot, Form] = {}
        self.holders: dict[Slot, list[Path]] = {}
        self.sources: dict[Slot, list[Any]] = {}
        heaps = [leaf.state.heap for leaf in leaves]
        for slot in dict.fromkeys(s for own in heaps for s in own.differences(before.heap)):
            heap.pop(slot, None)
            if not any(slot in own for own in heaps):
                continue
            if slot[1] == BORN:
                heap[slot] = True
            else:
                self._plan(meeting, slot, before)

    def _plan(self, meeting: Meeting, slot: Slot, before: State) -> None:
        m, holders = self.m, self.leaves
        if slot[1] == VALUE and not m.trace.sees_tensor(m.memory.objects[slot[0]]):
            return  # whoever still holds this tensor gets a new one
        is_young = m.memory.born_after(slot[0], 0) and (slot[0], BORN) not in before.heap
        if slot[1] not in (VALUE, STALE) and is_young:
            holders = [leaf for leaf in holders if (slot[0], BORN) in leaf.state.heap]
            meeting = meeting.but(optional=len(holders) < len(self.leaves))
        if holders:
            lenient = slot == (id(self.exit), RESULT) and self.exit and self.exit.lenient
            meeting = meeting.but(lenient=True) if lenient else meeting
            self.forms[slot] = slot_form(meeting, slot, [leaf.state for leaf in holders])
            self.holders[slot] = holders

    def pack(self, lanes: Lanes, rename: Any = None) -> None:
        """Put the values of each path into the lanes. `rename` may choose other lanes."""
        m = self.m
        self.keys = {
            slot: [
                lane and (rename or lane_key)(slot, index, lane)
                for index, lane in enumerate(form.lanes())
            ]
            for slot, form in self.forms.items()
        }
        found: dict[Slot, list[Any]] = {slot: [] for slot in self.forms}
        for leaf in self.leaves:
            m.resume(leaf)
            for slot, form in self.forms.items():
                if leaf in self.holders[slot]:
                    packed = packing.pack(m, form, m.memory.peek(slot, leaf.state))
                else:
                    packed = [packing.Lane(packing.filler(lane)) for lane in form.lanes()]
                found[slot].append([lane.sources for lane in packed])
                for key, lane in zip(self.keys[slot], packed, strict=True):
                    if lane.value is not None:
                        lanes.setdefault(key, {})[leaf] = lane.value
        self.sources = {slot: list(zip(*rows, strict=True)) for slot, rows in found.items()}

    def unpack(self, values: dict[Any, Value]) -> None:
        """Give the current path the merged state."""
        m, path = self.m, self.m.path
        self.state.known |= path.state.known
        path.state = self.state
        m.resume(path)
        unpacker = packing.Unpacker(m, self.state)
        for slot, form in self.forms.items():
            pairs = zip(self.keys[slot], form.lanes(), strict=True)
            lanes = [packing.retyped(m, values.get(key), lane) for key, lane in pairs]
            value = unpacker.unpack(form, lanes, self.sources[slot])
            if value is not UNSET or slot[1] != STALE:
                install(m, slot, value)
        unpacker.link()


def _common_modes(leaves: Sequence[Path]) -> tuple[bool, ...]:
    modes = {leaf.state.grad_modes for leaf in leaves}
    if len(modes) > 1:
        raise CaptureError(
            "Whether gradients are on depends on the data here. Write an if, with the "
            "`with hz.no_grad():` block inside one of its arms."
        )
    return modes.pop()


def _common_knowledge(leaves: Sequence[Path]) -> dict[Any, Any]:
    known: dict[Any, Any] = {}
    for subject in leaves[0].state.known:
        answers = [leaf.state.known.get(subject) for leaf in leaves]
        if type(subject) is Choice and None not in answers:
            known[subject] = frozenset().union(*answers)  # type: ignore[arg-type]
        elif len(set(answers)) == 1:
            known[subject] = answers[0]
    return known


def by_exit(leaves: Sequence[Path]) -> dict[Exit, list[Path]]:
    found: dict[Any, list[Path]] = {}
    for leaf in leaves:
        found.setdefault(leaf.exit, []).append(leaf)
    return found


def thread(m: Machine, path: Path, lanes: Lanes, defaults: dict[Any, Value]) -> dict[Any, Value]:
    """Emit the `If` nodes below a path. Returns the value of each lane at the end of its block."""
    while len(path.arms) == 1:
        path = path.arms[0]
    if not path.arms:
        return defaults | {key: lane[path] for key, lane in lanes.items() if path in lane}
    trace = m.trace
    blocks = [arm.block for arm in path.arms]
    sides = [thread(m, arm, lanes, defaults) for arm in path.arms]
    merged: dict[Any, Value] = {}
    pairs: dict[tuple[Value, Value], list[Any]] = {}
    with trace.inside(path.block), trace.attributed_to(Source("if", path.location, trace.module)):
        for key in sides[0] | sides[1]:
            a, b = (side.get(key) for side in sides)
            only: Any = a or b
            if (a is b or a is None or b is None) and trace.is_visible(only):
                merged[key] = only
                continue
            if a is None or b is None:
                shape = tuple(d if trace.sees(d) and trace.is_size(d) else None for d in only.shape)
                with trace.inside(blocks[0 if a is None else 1]):
                    spare: Any = packing.filler((only.dtype, shape))
                a, b = a or spare, b or spare
            pairs.setdefault((a, b), []).append(key)
        for side, block in enumerate(blocks):
            block.results = [pair[side] for pair in pairs]
        assert path.condition is not None
        results = control.emit_if(trace, path.condition, blocks)
    return merged | {
        key: value for keys, value in zip(pairs.values(), results, strict=True) for key in keys
    }


def number_groups(m: Machine, groups: Sequence[Sequence[Path]], lanes: Lanes) -> None:
    """Add a lane that tells which group's path was taken."""
    for index, leaves in enumerate(groups):
        for leaf in leaves:
            with m.trace.inside(leaf.block):
                lanes.setdefault(SELECTOR, {})[leaf] = value_of(
                    creation.number(index, dtypes.int64)
                )


def spread(m: Machine, groups: Sequence[tuple[int, Any]], values: dict[Any, Value]) -> None:
    """Fork the current path on the selector, and leave each group waiting at its exit again."""
    for index, group in groups:
        rest = None
        if group is not groups[-1][1]:
            assert values[SELECTOR].dtype == dtypes.int64
            mine, rest = m.fork(scalar.item(m.trace.wrap(values[SELECTOR]) == index))
            m.resume(mine)
        group.unpack(values)
        group.exit.paths[:] = [path for path in group.exit.paths if path not in group.leaves]
        group.exit.paths.append(m.pause())
        m.path.exit = group.exit
        if rest is not None:
            m.resume(rest)


def collapse(m: Machine, top: Path, first: Exit) -> None:
    """Close the forks at and below `top`, so that one path is left for each exit."""
    waiting = by_exit(top.leaves())
    place = f"after the branch at {top.location}"
    with m.trace.inside(top.block):
        meeting = Meeting(m, top.forked, place)
        exits = [first, *(exit for exit in waiting if exit is not first)]
        groups = [Group(meeting, waiting[exit], top.state) for exit in exits]
    lanes: Lanes = {}
    for group in groups:
        group.pack(lanes)
    if len(groups) > 1:
        number_groups(m, [group.leaves for group in groups], lanes)
    values = thread(m, top, lanes, {})
    top.arms, top.condition = (), None
    m.resume(top)
    spread(m, list(enumerate(groups)), values)
