"""Tracing a loop that only the run can count as a `While`.

The body is traced from a state that stands for every trip. If it ends in a state that this one does
not cover, the state is widened and the body traced again.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from hybridize._capture.atoms import UNSET
from hybridize._capture.merging import joining, lane_forms, packing, paths
from hybridize._capture.merging.lane_forms import Form, LaneType
from hybridize._capture.merging.meeting import Meeting
from hybridize._capture.merging.paths import Flag
from hybridize._capture.state.heap import Slot
from hybridize._capture.state.machine import Exit, Frame, Machine, Path
from hybridize._capture.state.memory import BORN, RESULT, STALE, VALUE, State
from hybridize._capture.state.open_generators import require_closed
from hybridize._capture.state.stand_ins import clock
from hybridize._errors import CaptureError
from hybridize._ir import Dim, Source, Value, dtypes
from hybridize._ops import control, creation, scalar
from hybridize._ops.tensor import Tensor, value_of

_MOST_PASSES = 12


class _Trip:
    """One tracing of the body."""

    def __init__(self, m: Machine, entry: Path) -> None:
        self.block = m.trace.new_block()
        self.root = Path(self.block, entry.state.copy())
        self.head = State()
        self.parameters: dict[Any, Value] = {}
        self.end = Exit()
        self.unpacker = packing.Unpacker(m, self.root.state)
        self.written: set[int] = set()


class Loop:
    """`body(counter)` runs one trip and returns whether to go on. Normal ends wait at `done`."""

    def __init__(self, m: Machine, body: Callable[[Any], Flag], done: Exit) -> None:
        m.outside.suspect_counts()
        self.m, self.body, self.done = m, body, done
        self.entry = m.pause()
        self.site = m.site()
        self.location = m.location()
        self.since = m.last_fork = next(clock)
        self.meeting = Meeting(m, self.since, f"in the loop at {self.location}", repeats=True)
        # The states that a trip can start from: the entry, and the end of each tracing so far.
        self.starts: list[Path] = [self.entry]
        self.forced: set[Slot] = set()
        self.forms: dict[Slot, Form] = {}
        self.sources: dict[Slot, list[Any]] = {}
        self.leaves: list[Path] = []
        self.exit = done
        self.is_fixed = False

    def run(self, controls: Callable[[], tuple[Flag, Dim | None]], may_peel: bool) -> bool:
        """`controls` gives, once the body is known, whether to start and the most trips.

        Returns False, having done nothing, if the first trip is better run before the loop.
        """
        m = self.m
        self._widen(self._remembered())
        for _ in range(_MOST_PASSES):
            trip = self._trace_trip()
            if self._covers(trip):
                self._remember()
                with m.trace.attributed_to(Source("while", self.location, m.trace.module)):
                    self._emit(trip, *controls())
                return True
            paths.withdraw(trip.root)
            if may_peel and len(self.starts) == 2 and self._settles_after_one_trip():
                return False
        names = sorted(
            key for (_, key), form in self.forms.items() if isinstance(form, lane_forms.OneOf)
        )
        raise CaptureError(
            f"A value takes a new form on every trip of this loop ({', '.join(names)}), as a "
            "growing string or dict does. Collect the items in a list.",
            location=self.location,
        )

    def _settles_after_one_trip(self) -> bool:
        """Whether a value such as `state = None` changes its kind once, on the first trip."""
        for slot, form in self.forms.items():
            entering = self.m.memory.peek(slot, self.entry.state)
            if isinstance(form, lane_forms.OneOf | lane_forms.Broken) and entering is not UNSET:
                later = joining.slot_form(self.meeting, slot, [self.starts[1].state])
                if not isinstance(later, lane_forms.OneOf | lane_forms.Same | lane_forms.Broken):
                    return True
        return False

    # An inner loop is met again on each tracing of the outer one. Starting from what it carried
    # last time keeps the work from doubling with each level.

    def _frames(self) -> dict[int, int]:
        return {id(frame): depth for depth, frame in enumerate(self.m.frames)}

    def _remember(self) -> None:
        frames = self._frames()
        self.m.carried[self.site] = {
            (frames[owner], key, True) if owner in frames else (owner, key, False)
            for (owner, key), form in self.forms.items()
            if isinstance(form, lane_forms.Number | lane_forms.Array | lane_forms.Table)
        }

    def _remembered(self) -> list[Slot]:
        m = self.m
        for owner, key, is_local in m.carried.get(self.site, ()):
            slot = (id(m.frames[owner]) if is_local else owner, key)
            if self._is_old(slot) and (key == VALUE or slot in self.entry.state.heap):
                self.forced.add(slot)
        return sorted(self.forced, key=lambda slot: slot[1])

    def _is_old(self, slot: Slot) -> bool:
        m = self.m
        if slot[1] == VALUE:
            return m.trace.sees_tensor(m.memory.objects[slot[0]])
        owner = m.memory.objects.get(slot[0])
        is_state = slot[1] != BORN and not isinstance(owner, Exit)
        return is_state and not m.memory.born_after(slot[0], self.since)

    def _widen(self, slots: Iterable[Slot]) -> None:
        """Find the forms of the carried slots, and where their objects come from."""
        m = self.m
        states = [path.state for path in self.starts]
        m.resume(self.entry)
        found = {}
        for slot in slots:
            value = m.memory.peek(slot, self.entry.state)
            plain = lane_forms.group_key(m, value)[0] in (lane_forms.Number, Tensor)
            meeting = self.meeting.but(forces=plain and slot in self.forced)
            found[slot] = joining.slot_form(meeting, slot, states)
        self.forms = {slot: form for slot, form in found.items() if not form.is_constant}
        rows = [self._sources_at(path) for path in self.starts]
        self.sources = {s: list(zip(*(r[s] for r in rows), strict=True)) for s in self.forms}
        m.resume(self.entry)

    def _sources_at(self, path: Path) -> dict[Slot, list[Any]]:
        m = self.m
        m.resume(path)
        with m.unhandled(), m.trace.inside(m.trace.new_block()):  # these nodes are thrown away
            packed = self._pack()
        return {slot: [lane.sources for lane in lanes] for slot, lanes in packed.items()}

    def _pack(self) -> dict[Slot, list[packing.Lane]]:
        m = self.m
        return {s: packing.pack(m, f, m.memory.peek(s, m.state)) for s, f in self.forms.items()}

    def _keys(self, slot: Slot) -> list[Any]:
        lanes = self.forms[slot].lanes()
        return [lane and joining.lane_key(slot, index, lane) for index, lane in enumerate(lanes)]

    def _install(self, unpacker: packing.Unpacker, values: dict[Any, Value]) -> None:
        for slot, form in self.forms.items():
            pairs = zip(self._keys(slot), form.lanes(), strict=True)
            lanes = [packing.retyped(self.m, values.get(key), lane) for key, lane in pairs]
            value = unpacker.unpack(form, lanes, self.sources[slot])
            if value is not UNSET or slot[1] != STALE:
                joining.install(self.m, slot, value)

    def _trace_trip(self) -> _Trip:
        m, trace = self.m, self.m.trace
        trip = _Trip(m, self.entry)
        m.resume(trip.root)
        counter = trace.parameter(control.COUNTER, block=trip.block)
        for slot, form in self.forms.items():
            for key, lane in zip(self._keys(slot), form.lanes(), strict=True):
                if lane is not None:
                    parameter = trace.parameter(packing.fresh_type(lane), block=trip.block)
                    trip.parameters[key] = value_of(parameter)
        self._install(trip.unpacker, trip.parameters)
        self.links = trip.unpacker.links()
        trip.unpacker.link()
        trip.head = m.state.copy()
        count = scalar.as_size(counter, signed=False)
        if self.is_fixed:
            m.fixed_loops[count] = self.site
        outer, m.memory.written = m.memory.written, trip.written
        m.depth += 1
        try:
            m.run_to(trip.end, lambda: self.body(scalar.from_dim(count)))
        finally:
            m.depth -= 1
            outer.update(trip.written)
            m.memory.written = outer
        return trip

    def _covers(self, trip: _Trip) -> bool:
        """Whether the state that the trip started from also stands for the one that it ends in."""
        m = self.m
        m.resume(self.entry)
        if not trip.end.paths:
            return True
        (end,) = trip.end.paths
        require_closed(m, end.state, self.since)
        self.starts.append(end)
        heap = end.state.heap
        changed = [s for s in heap.differences(trip.head.heap) if s in heap and self._is_old(s)]
        before = self.forms
        self._widen(dict.fromkeys([*before, *changed]))
        return self.forms == before and self._aliases_are_covered(trip)

    def _aliases_are_covered(self, trip: _Trip) -> bool:
        m = self.m
        probe = packing.Unpacker(self.m, State())
        for slot, form in self.forms.items():
            probe.unpack(form, packing.placeholders(m, form), self.sources[slot])
        if probe.sharing != trip.unpacker.sharing:
            return False
        # Which objects may be one matters only if the body changes one of them.
        written = {
            i for i, (made, _, _) in enumerate(trip.unpacker.made) if id(made) in trip.written
        }
        (older, pairs), (known_older, known_pairs) = probe.links(), self.links
        for index, (now, then) in enumerate(zip(older, known_older, strict=True)):
            new = {other for other in now - then if not m.memory.born_after(other, self.since)}
            if new and (index in written or new & trip.written):
                return False
        return not any(written.intersection(pair) for pair in pairs - known_pairs)

    # Emitting the node.

    def _emit(self, trip: _Trip, go_on: Flag, limit: Dim | None) -> None:
        m, trace = self.m, self.m.trace
        waiting = joining.by_exit(trip.root.leaves())
        waiting.pop(trip.end, None)
        meeting = self.meeting.but(repeats=False)
        groups = [joining.Group(meeting, leaves, self.entry.state) for leaves in waiting.values()]
        initial = self._by_key(self._pack())
        lanes, may_end = self._lanes(trip, groups, initial)
        results = joining.thread(m, trip.root, lanes, trip.parameters)
        with trace.inside(trip.block):
            flag = results.get("go_on") or value_of(creation.number(False, dtypes.bool_))
            trip.block.results = [
                flag,
                *(self._stable(results[k], p) for k, p in trip.parameters.items()),
            ]
        m.resume(self.entry)
        count = creation.size_value(control.NO_LIMIT if limit is None else limit)
        controls = [value_of(count), value_of(creation.number(go_on, dtypes.bool_))]
        final = control.emit_loop(
            trace, controls + [initial[k] for k in trip.parameters], trip.block
        )
        outcomes: list[tuple[int, Any]] = list(enumerate(groups, 1))
        if may_end or go_on is not True or limit is not None:
            outcomes.append((0, self))
        if not outcomes:
            # Only an exception, or Ctrl-C, ends this loop, so nothing comes after it.
            paths.end_unreachable(m)
        joining.spread(m, outcomes, dict(zip(trip.parameters, final[1:], strict=True)))

    def _stable(self, value: Value, parameter: Value) -> Value:
        varying = parameter.defines.values()
        shape = tuple(None if axis in varying else d for axis, d in enumerate(parameter.shape))
        return packing.retyped(self.m, value, (parameter.dtype, shape))

    def _by_key(self, packed: dict[Slot, list[packing.Lane]]) -> dict[Any, Value]:
        return {
            key: lane.value
            for slot, lanes in packed.items()
            for key, lane in zip(self._keys(slot), lanes, strict=True)
            if lane.value is not None
        }

    def _lanes(
        self, trip: _Trip, groups: list[joining.Group], initial: dict[Any, Value]
    ) -> tuple[joining.Lanes, bool]:
        """What each path hands on, and whether the loop's own test can end it."""
        m, trace = self.m, self.m.trace
        lanes: joining.Lanes = {"go_on": {}}
        may_end = False
        for end in trip.end.paths:
            m.resume(end)
            flag = end.state.heap[id(trip.end), RESULT]
            may_end = flag is not True
            lanes["go_on"][end] = value_of(creation.number(flag, dtypes.bool_))
            lanes |= {key: {end: value} for key, value in self._by_key(self._pack()).items()}

        def add_lane(key: object, lane: LaneType) -> None:
            with trace.inside(self.entry.block):
                initial[key] = packing.filler(lane)  # type: ignore[assignment]
            trip.parameters[key] = value_of(
                trace.parameter(packing.fresh_type(lane), block=trip.block)
            )

        def choose_lane(slot: Slot, index: int, lane: Any) -> Any:
            with trace.inside(self.entry.block):
                shape = tuple(d if d is not None and trace.is_size(d) else None for d in lane[1])
            key = joining.lane_key(slot, index, lane)
            if key in trip.parameters and not _fits(lane[1], trip.parameters[key]):
                key = (*key, shape)
            if key not in trip.parameters:
                add_lane(key, (lane[0], shape))
            return key

        for group in groups:
            group.pack(lanes, choose_lane)
            for leaf in group.leaves:
                with trace.inside(leaf.block):
                    lanes["go_on"][leaf] = value_of(creation.number(False, dtypes.bool_))
        if groups:
            add_lane(joining.SELECTOR, (dtypes.int64, ()))
            joining.number_groups(m, [[], *(group.leaves for group in groups)], lanes)
        return lanes, may_end

    def unpack(self, values: dict[Any, Value]) -> None:
        """Give the current path the state after the last trip, as a `merging.Group` does."""
        unpacker = packing.Unpacker(self.m, self.m.state)
        self._install(unpacker, values)
        unpacker.link()
        self.m.memory.objects[id(self.done)] = self.done
        self.m.state.heap[id(self.done), RESULT] = None


def _fits(shape: tuple[Any, ...], parameter: Value) -> bool:
    varying = parameter.defines.values()
    return all(a in varying or d == parameter.shape[a] for a, d in enumerate(shape))


class Checkpoint:
    """A moment to go back to, when a loop that was being unrolled turns out to need a `While`."""

    def __init__(self, m: Machine) -> None:
        self.m = m
        self.path = m.pause()
        self.state = m.state.copy()
        scope = m.trace.scope
        self.scope = (scope.facts, set(scope.checked), dict(scope.refined))
        self.nodes = list(self.path.block.nodes)
        self.node_count = m.trace.node_count

    @property
    def has_emitted(self) -> bool:
        return self.m.trace.node_count > self.node_count

    @property
    def has_forked(self) -> bool:
        """Whether some other path has left the loop."""
        return len(self.path.leaves()) > 1

    def restore(self) -> None:
        m, path = self.m, self.path
        paths.withdraw(path)
        nowhere = m.trace.new_block()
        # What differentiation has put in among the older nodes stays: they may use it now.
        nodes, older = path.block.nodes, set(self.nodes)
        kept = max((i + 1 for i, node in enumerate(nodes) if node in older), default=0)
        for value in (value for node in nodes[kept:] for value in node.results):
            value.block = nowhere
        del nodes[kept:]
        path.arms, path.condition, path.state = (), None, self.state
        m.resume(path)
        scope = m.trace.scope
        scope.facts, scope.checked, scope.refined = self.scope


def drop_variables(m: Machine, frame: Frame, names: Iterable[str]) -> None:
    """Unset variables that nothing will read, so that a loop does not carry them."""
    for name in names:
        m.state.heap.pop((id(frame), name), None)
