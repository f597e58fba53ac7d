"""Probes as a table that native code checks, much faster than Python can."""

from __future__ import annotations

import functools
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from hybridize._cpu.codegen import cpython, units
from hybridize._cpu.codegen.builder import Val
from hybridize._cpu.codegen.cpython import PythonBuilder
from hybridize._cpu.runtime import abi
from hybridize._cpu.target import host_target
from hybridize._host.probes import Fact, Probe
from hybridize._ops.op import Array
from hybridize._ops.tensor import contents_of

_WORDS = 4
# Up to Python 3.11, each change of a dict gives this word of its struct a new value (PEP 509).
_HAS_VERSIONS, _VERSION = sys.version_info < (3, 12), 1
_NEVER = -1
_LINE = 64
_FEW_LINES = 256  # so few belong to a model that leaves them in the cache


class _Check(PythonBuilder):
    """`(start)`: the first probe from there on that does not hold, or the number of probes."""

    def __init__(self) -> None:
        super().__init__()
        count, failed = self.load(self.state.at(1)), self.label()
        self._prefetch()
        current, self.held = self.variable(0), self.variable(self.null)
        current.set(self.integer(self.argument(0)))
        version = self.variable(_NEVER)
        with self.forever():
            self.leave_if(current.get() >= count, failed)
            record = self.state.at(current.get() * _WORDS + 3)
            fact = self.load(record)
            subject, key, value = (self.load(record.at(n), "ptr") for n in (1, 2, 3))
            with self.when(fact.eq(Fact.BEGIN.value)):
                version.set(self.field(subject, _VERSION, "i64"))
                skipped, last = self.load(record.at(2)), self.load(record.at(3))
                current.set(current.get() + self.select(version.get().eq(last), skipped, 0))
            with self.when(fact.eq(Fact.END.value)):
                self.store(version.get(), record.at(self.load(record.at(2)) * -_WORDS + 3))
            self._probe(fact, subject, key, value, failed)
            current.set(current.get() + 1)
        self.jump(failed)
        self.begin(failed)
        self.drop(self.held.get())
        self.call("PyErr_Clear", "void")
        self.finish_with_integer(current.get())

    def _prefetch(self) -> None:
        """A model's run has pushed its objects out of the cache, and one by one they come slowly."""
        lines = self.load(self.state.at(2), "ptr")
        with self.when(self.integer(self.argument(0)).eq(0)), self.loop(0, self.load(lines)) as n:
            self.prefetch(self.load(lines.at(n + 1), "ptr"))

    def _require_layout(self, subject: Val, wanted: Val, failed: str) -> None:
        count = self.load(wanted)
        self.leave_if(self.call("PyDict_Size", "i64", subject).ne(count), failed)
        place, key, value = self.variable(0), self.variable(self.null), self.variable(self.null)
        with self.loop(0, count) as n:
            self.call("PyDict_Next", "i32", subject, place.address, key.address, value.address)
            self.leave_if(key.get().ne(self.load(wanted.at(2 * n + 1), "ptr")), failed)
            self.leave_if(
                self.type_of(value.get()).ne(self.load(wanted.at(2 * n + 2), "ptr")), failed
            )

    def _probe(self, fact: Val, subject: Val, key: Val, value: Val, failed: str) -> None:
        with self.when(fact <= Fact.NO_ITEM.value):
            found = self.call("PyDict_GetItemWithError", "ptr", subject, key)
            self.leave_if(found.ne(value), failed)
            with self.when(found.eq(0)):
                self.leave_if(self.call("PyErr_Occurred", "ptr").ne(0), failed)
        with self.when(fact.eq(Fact.LAYOUT.value)):
            self._require_layout(subject, value, failed)
        with self.when(fact.eq(Fact.TYPE.value)):
            self.leave_if(self.type_of(subject).ne(value), failed)
        with self.when(fact.eq(Fact.LENGTH.value)):
            length = self.call("PyObject_Size", "i64", subject)
            self.leave_if(length.ne(value.to("i64", "ptrtoint")), failed)
        with self.when(fact.eq(Fact.ATTRIBUTE.value) | fact.eq(Fact.ARRAY.value)):
            found = self.call("PyObject_GetAttr", "ptr", subject, key)
            self.held.set(found)
            self.leave_if(found.eq(0), failed)
            for is_array in self.either(fact.eq(Fact.ARRAY.value)):
                if is_array:
                    self._require_type(found, value, failed)
                else:
                    self.leave_if(found.ne(value), failed)
            self.held.set(self.null)
            self.drop(found)

    def _require_type(self, array: Val, wanted: Val, failed: str) -> None:
        rank = self.load(wanted.at(1))
        self.require_array(array, self.load(wanted, "ptr"), rank, failed)
        with self.loop(0, rank) as axis:
            size = self.load(self.extents(array).at(axis))
            self.leave_if(size.ne(self.load(wanted.at(axis + 2))), failed)


@functools.cache
def _binder() -> Callable[[Array], Any]:
    target = abi.runtime_unit(host_target()).target
    loaded = units.load(units.library_unit(target, {"hz_probe": _Check()}))
    cpython.keep_forever(loaded)
    return cpython.builtin(loaded.addresses["hz_probe"], b"first_failure")


def _places(probes: Sequence[Probe]) -> Iterator[int]:
    """Addresses that a check is likely to read. They are only prefetched, so they may be wrong."""
    for fact, subject, _, _ in probes:
        yield id(subject)
        if fact == Fact.ARRAY and isinstance(array := contents_of(subject), np.ndarray):
            yield from (
                id(subject) + _LINE,
                id(array),
                id(array) + _LINE,
                cpython.extents_of(array),
            )


def _by_dict(probes: Sequence[Probe]) -> Iterator[tuple[int, Probe]]:
    """The probes, each with its position, and with those of each dict between `BEGIN` and `END`."""
    groups: dict[int, list[tuple[int, Probe]]] = defaultdict(list)
    for position, probe in enumerate(probes):
        if _HAS_VERSIONS and probe.fact in (Fact.ITEM, Fact.NO_ITEM):
            groups[id(probe.subject)].append((position, probe))
        else:
            yield position, probe
    for group in groups.values():
        subject, span = group[0][1].subject, len(group) + 1
        yield from [
            (0, Probe(Fact.BEGIN, subject, span)),
            *group,
            (0, Probe(Fact.END, subject, span)),
        ]


class Probes:
    """`first_failure(start)` is the first record from `start` on that fails, or else `end`.

    `positions` tells which of the probes a record is.
    """

    def __init__(self, probes: Sequence[Probe]) -> None:
        arranged = list(_by_dict(probes))
        self.positions, self.end = [position for position, _ in arranged], len(arranged)
        self._kept: list[Any] = list(probes)  # the table holds only addresses
        self._details: list[int] = []
        records = [self._record(probe) for _, probe in arranged]
        lines = sorted({at & -_LINE for at in (*self._details, *_places(probes))})
        self._lines = cpython.words([len(lines), *lines] if len(lines) > _FEW_LINES else [0])
        state = [cpython.numpy_table(), self.end, cpython.address_of(self._lines)]
        state += [word for record in records for word in record]
        self.first_failure: Callable[[int], int] = _binder()(cpython.words(state))

    def _address_of(self, words: list[int]) -> int:
        self._kept.append(cpython.words(words))
        self._details.append(cpython.address_of(self._kept[-1]))
        return self._details[-1]

    def _record(self, probe: Probe) -> tuple[int, int, int, int]:
        if probe.fact in (Fact.BEGIN, Fact.END):
            return probe.fact, id(probe.subject), probe.key, _NEVER
        return probe.fact, id(probe.subject), id(probe.key), self._word(probe)

    def _word(self, probe: Probe) -> int:
        if probe.fact == Fact.ARRAY:
            dtype, shape = probe.value
            return self._address_of([id(dtype), len(shape), *shape])
        if probe.fact == Fact.LAYOUT:
            return self._address_of(
                [len(probe.value), *(id(x) for pair in probe.value for x in pair)]
            )
        if probe.fact == Fact.LENGTH:
            return int(probe.value)
        return 0 if probe.fact == Fact.NO_ITEM else id(probe.value)
