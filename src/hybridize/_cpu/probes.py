"""Facts about Python objects, as a table that native code checks much faster than Python can."""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from hybridize._cpu import cpython, runtime, units
from hybridize._cpu.builder import Val
from hybridize._cpu.cpython import PythonBuilder
from hybridize._cpu.target import host_target
from hybridize._ops.op import Array

_WORDS = 4


class Fact(enum.IntEnum):
    ITEM = 0  # the dict `subject` has the very object `value` under the string `key`
    NO_ITEM = 1
    ATTRIBUTE = 2  # the attribute `key` is the very object `value`
    TYPE = 3
    LENGTH = 4  # `len(subject)` is the number `value`
    ARRAY = 5  # the attribute `key` is an array, and `value` is its dtype and shape


class Probe(NamedTuple):
    fact: Fact
    subject: Any
    key: str | None = None
    value: Any = None


class _Check(PythonBuilder):
    """`(start)`: the first probe from there on that does not hold, or the number of probes."""

    def __init__(self) -> None:
        super().__init__()
        count, failed = self.load(self.state.at(1)), self.label()
        current, self.held = self.variable(0), self.variable(self.null)
        with self.loop(self.integer(self.argument(0)), count) as index:
            current.set(index)
            record = self.state.at(index * _WORDS + 2)
            subject, key, value = (self.load(record.at(n), "ptr") for n in (1, 2, 3))
            self._probe(self.load(record), subject, key, value, failed)
        current.set(count)
        self.jump(failed)
        self.begin(failed)
        self.drop(self.held.get())
        self.call("PyErr_Clear", "void")
        self.finish_with_integer(current.get())

    def _probe(self, fact: Val, subject: Val, key: Val, value: Val, failed: str) -> None:
        with self.when(fact <= Fact.NO_ITEM.value):
            found = self.call("PyDict_GetItemWithError", "ptr", subject, key)
            self.leave_if(found.ne(value), failed)
            with self.when(found.eq(0)):
                self.leave_if(self.call("PyErr_Occurred", "ptr").ne(0), failed)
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
    target = runtime.runtime_unit(host_target()).target
    loaded = units.load(units.library_unit(target, {"hz_probe": _Check()}))
    cpython.keep_forever(loaded)
    return cpython.builtin(loaded.addresses["hz_probe"], b"first_failure")


class Probes:
    """`first_failure(start)` is the first probe from `start` on that fails, or their number."""

    def __init__(self, probes: Sequence[Probe]) -> None:
        self._kept: list[Any] = list(probes)  # the table holds only addresses
        records = [(p.fact, id(p.subject), id(p.key), self._word(p)) for p in probes]
        state = [cpython.numpy_table(), len(probes), *(w for record in records for w in record)]
        self.first_failure: Callable[[int], int] = _binder()(cpython.words(state))

    def _word(self, probe: Probe) -> int:
        if probe.fact == Fact.ARRAY:
            dtype, shape = probe.value
            self._kept.append(cpython.words([id(dtype), len(shape), *shape]))
            return cpython.address_of(self._kept[-1])
        if probe.fact == Fact.LENGTH:
            return int(probe.value)
        return 0 if probe.fact == Fact.NO_ITEM else id(probe.value)
