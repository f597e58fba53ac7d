"""Finding the form that covers a slot's values on all the paths that meet."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from hybridize._capture.atoms import Held, identity_key
from hybridize._capture.merging import packing
from hybridize._capture.merging.lane_forms import (
    Array,
    Broken,
    Form,
    Number,
    OneOf,
    Parts,
    Record,
    Same,
    Table,
    as_long_tuple,
    group_key,
    take_apart,
)
from hybridize._capture.state.machine import Machine
from hybridize._capture.state.memory import State
from hybridize._capture.state.stand_ins import Choice, Conflict, Content, LongTuple, Rows
from hybridize._ir import Dim, DType, dtypes, sizes
from hybridize._ops.scalar import Scalar
from hybridize._ops.tensor import Tensor, contents_of

Witness = tuple[Any, State]
_MOST_OPTIONS = 64
_DEEPEST = 24


def _is_list(value: object) -> bool:
    return type(value) is Rows or (type(value) is Content and type(value.data) is list)


@dataclass(frozen=True)
class Meeting:
    """Where paths meet: the trace's current block. Objects born after `since` are young."""

    m: Machine
    since: int
    place: str
    # Between the trips of a loop, and in lists, one young object stands for many.
    repeats: bool = False
    # Give lanes even to what is the same on every path.
    forces: bool = False
    lenient: bool = False
    # The value may be absent, so its sizes must make sense without it.
    optional: bool = False
    depth: int = 0

    def but(self, **changes: Held) -> Meeting:
        changed = vars(self) | changes
        return self if changed == vars(self) else Meeting(**changed)

    def broken(self, reason: str, fix: str) -> Broken:
        return Broken(Conflict(f"{reason} {self.place}. {fix}"))

    def form_of(self, witnesses: Sequence[Witness]) -> Form:
        first = witnesses[0][0]
        if all(value is first for value, _ in witnesses) and self._is_old_choice(first):
            return Same(first)
        if self.depth > _DEEPEST:
            fix = "Keep the data in a list or a tensor."
            return self.broken("is a cyclic or ever deeper structure", fix)
        lenient = self.lenient or any(type(value) is Choice for value, _ in witnesses)
        groups: dict[Any, list[Witness]] = {}
        for value, state in self._with_long_tuples(list(_flattened(witnesses))):
            conflict = state.conflict(value)
            if conflict is not None:
                return Broken(conflict)
            groups.setdefault(group_key(self.m, value), []).append((value, state))
        groups = self._keeping_identities(groups)
        ranks = [members[0][0] for key, members in groups.items() if key[0] is Tensor]
        if len(ranks) > 1 and not lenient:
            a, b = (f"{t.dtype} with {t.ndim} axes" for t in ranks[:2])
            fix = "A graph needs one dtype and one rank for it: reshape or convert one of them."
            return self.broken(f"is {a} on one path and {b} on another,", fix)
        return self._combined(groups)

    def _with_long_tuples(self, witnesses: list[Witness]) -> list[Witness]:
        """A tuple that grows in a loop is kept as a list is."""
        lengths = {len(value) for value, _ in witnesses if type(value) is tuple}
        is_long = any(type(value) is LongTuple for value, _ in witnesses)
        if is_long or (self.repeats and len(lengths) > 2):
            return [(as_long_tuple(value), state) for value, state in witnesses]
        return witnesses

    def _keeping_identities(self, groups: dict[Any, list[Witness]]) -> dict[Any, list[Witness]]:
        """A `Choice` between objects that exist on every path is exact, where a copy is not."""
        found: dict[Any, list[Witness]] = {}
        born_after = self.m.memory.born_after
        keeps_young = self.m.policy.keeps_identities and not self.repeats
        for key, members in groups.items():
            is_young = any(born_after(id(value), self.since) for value, _ in members)
            is_kept = key[0] is Record and (keeps_young or not is_young)
            for value, state in members:
                stays = is_kept or (key[0] is Tensor and self._is_kept_tensor(value))
                found.setdefault((Same, id(value)) if stays else key, []).append((value, state))
        return found

    def _is_kept_tensor(self, tensor: Tensor) -> bool:
        is_wanted = self.m.policy.keeps_outside_tensors and not self.forces
        return is_wanted and self.m.memory.is_observable(tensor)

    def _is_old_choice(self, value: object) -> bool:
        return type(value) is Choice and value.born < self.since and not self.forces

    def _combined(self, groups: dict[Any, list[Witness]]) -> Form:
        """The form of all the groups: lists may share a `Table`, and numbers a 0-d tensor."""
        inner = self.but(depth=self.depth + 1)
        homes = {key: key for key in groups}
        scalars = [key for key in groups if key[0] is Tensor and key[2] == 0]
        for key in groups:
            if key[0] is Number and len(scalars) == 1 and not self.m.policy.keeps_numbers:
                fits = dtypes.promote_weak(scalars[0][1], key[1]) == scalars[0][1]
                homes[key] = scalars[0] if fits else key
        lists = [key for key, members in groups.items() if _is_list(members[0][0])]
        table = None
        if len(lists) > 1 or (Rows,) in groups:
            table = inner.table([member for key in lists for member in groups[key]], len(lists))
            homes.update(dict.fromkeys(lists, (Rows,)) if table else {})
        order = list(dict.fromkeys(homes.values()))
        if len(order) > _MOST_OPTIONS:
            return self.broken("has too many possible values", "Keep it in a tensor.")
        inner = inner.but(optional=self.optional or len(order) > 1)
        found = []
        for home in order:
            members = [member for key in groups if homes[key] == home for member in groups[key]]
            found.append(table if table and home == (Rows,) else inner._single(home, members))
        broken = [form for form in found if isinstance(form, Broken)]
        if broken or len(found) == 1:
            return (broken or found)[0]
        return OneOf(found, {key: order.index(home) for key, home in homes.items()})

    def table(self, lists: Sequence[Witness], lengths: int = 0) -> Form | None:
        """The form of lists of any length; None where a `Choice` between `lengths` is better."""
        items: list[Witness] = []
        for value, state in lists:
            if type(value) is Rows:
                scratch = State(facts=state.facts)
                items.append((packing.prototype(self.m, value, scratch)[0], scratch))
            else:
                items += [(item, state) for item in value.data]
        meeting = self.but(since=0, repeats=True, forces=True, optional=True, lenient=False)
        item = meeting.form_of(items)
        if (
            lengths
            and lengths <= 8
            and not self.repeats
            and all(type(v) is Content for v, _ in lists)
        ):
            plain = isinstance(item, Number | Array) and None not in getattr(item, "shape", ())
            if not plain or any(isinstance(v, Tensor) and v._trace is None for v, _ in items):
                return None
        if isinstance(item, Broken):
            return Broken(Conflict(f"has an item that {item.conflict.reason}"))
        return Table(item)

    def _single(self, key: Held, members: list[Witness]) -> Form:
        first = members[0][0]
        if key[0] is Parts:
            return self._parts(members)
        wanted = identity_key(first)
        same = all(value is first or identity_key(value) == wanted for value, _ in members)
        if key[0] is Same or (same and not self.forces and self._outlasts(first)):
            if self._outlasts(first):
                return Same(first)
            fix = "Create it before the loop, or keep only tensors and numbers between trips."
            return self.broken(f"is a new {type(first).__name__} on each trip", fix)
        if key[0] is Number:
            return Number(key[1])
        return self._array(key[1], members) if key[0] is Tensor else self._record(members)

    def _outlasts(self, value: object) -> bool:
        """Whether the very object can be used where the paths meet."""
        young = self.repeats and self.m.memory.born_after(id(value), self.since)
        if isinstance(value, Tensor):
            return self.m.trace.sees_tensor(value) and not young
        return self.m.trace.sees_number(value) if type(value) is Scalar else not young

    def _parts(self, members: list[Witness]) -> Form:
        split: list[Any] = [take_apart(value) for value, _ in members]
        kind, first, assemble = split[0]
        parts = [
            self.form_of([(s[1][i], state) for s, (_, state) in zip(split, members, strict=True)])
            for i in range(len(first))
        ]
        broken = [part for part in parts if isinstance(part, Broken)]
        if broken:
            return Broken(Conflict(f"has an item that {broken[0].conflict.reason}"))
        return Parts(kind, parts, assemble)

    def _record(self, members: list[Witness]) -> Form:
        memory, first = self.m.memory, members[0][0]
        keys = dict.fromkeys(key for value, _ in members for key in memory.keys[id(value)])
        slots = {}
        for key in keys:
            slots[key] = self.form_of([(memory.peek((id(v), key), s), s) for v, s in members])
            broken = slots[key]
            if isinstance(broken, Broken) and "ever deeper" in broken.conflict.reason:
                return broken  # going on through a cycle would take exponential time
        return Record(type(first), slots, first)

    def _array(self, dtype: DType, members: list[Witness]) -> Array:
        trace, numberlike = self.m.trace, self.m.memory.numberlike
        tensors = [(v, trace.held(v, s), s) for v, s in members if isinstance(v, Tensor)]
        shape = tuple(
            self._size([(contents_of(held).shape[axis], state) for _, held, state in tensors])
            for axis in range(tensors[0][0].ndim)
        )
        return Array(
            dtype,
            shape,
            any(held.requires_grad for _, held, _ in tensors),
            len(tensors) < len(members) or any(id(v) in numberlike for v, _, _ in tensors),
            all(value._is_view for value, _, _ in tensors),
            next((c for v, _, _ in tensors if (c := getattr(v, "_result_class", None))), Tensor),
        )

    def _size(self, dims: list[tuple[Dim, State]]) -> Dim | None:
        """A size that is known here and equals each path's own, given what that path knows."""
        trace = self.m.trace
        for candidate in dict.fromkeys(dim for dim, _ in dims):
            usable = trace.sees(candidate) and (not self.optional or trace.is_size(candidate))
            if usable and all(
                dim == candidate
                or sizes.substitute(candidate, state.facts) == sizes.substitute(dim, state.facts)
                for dim, state in dims
            ):
                return trace.refine_dim(candidate)
        return None


def _flattened(witnesses: Sequence[Witness]) -> Iterator[Witness]:
    for value, state in witnesses:
        if type(value) is Choice:
            yield from _flattened([(value.options[i], state) for i in state.possible(value)])
        else:
            yield value, state
