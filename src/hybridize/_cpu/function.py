"""A graph's machine code, callable on arrays."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from hybridize._cpu import bridge, cpython, runtime, units
from hybridize._cpu.host import Context, Monitor, Site
from hybridize._cpu.runtime import Status
from hybridize._host import threads
from hybridize._ops.op import Array


class NeedsPlan(Exception):
    """Code from the cache has failed, and only its plan can say why. It has changed nothing."""


@dataclass
class Binary:
    """All that it takes to run a compiled graph. That from the cache has no `sites`."""

    unit: units.Unit | units.Cached
    inputs: bridge.Kinds
    results: bridge.Kinds
    # The inputs, by position among them, that a result may be written over.
    reusable: Sequence[int]
    slots: int
    constants: Sequence[Array]
    sites: Sequence[Site] | None


def dense(array: Array) -> Array:
    return array if array.flags.c_contiguous else np.asarray(array, order="C")


class Table:
    """The addresses of fixed arrays, which it keeps alive, for calls with certain weights.

    `expected` has, for each array of such a call, its id, or 0 for an input. The table must not
    outlive those weights.
    """

    def __init__(self, arrays: Sequence[Array | None], expected: Sequence[int] = ()) -> None:
        self.arrays = [None if array is None else dense(array) for array in arrays]
        self.expected = expected
        self._fixed = cpython.words(
            [0 if a is None else cpython.address_of(a) for a in self.arrays]
        )
        self.words = bridge.table_words(self._fixed, expected)


class Function:
    def __init__(self, binary: Binary) -> None:
        self.binary = binary
        self._loaded = units.load(binary.unit)
        self._idle: list[tuple[Any, Context, bridge.Bridge]] = []

    def __call__(
        self,
        arrays: list[Array],
        table: Table,
        monitor: Monitor | None = None,
        spent: Collection[int] = (),
    ) -> list[Array] | None:
        """None unless the weights are the table's, and the inputs contiguous and of the right kind.

        `spent` holds the ids of arrays that nobody will read again, and so may be overwritten.
        """
        try:
            state = self._idle.pop()
        except IndexError:
            state = self._new_state()
        if monitor is not None:
            state[1].callback.monitor = monitor
        found = state[0](arrays, table.words, threads.chosen or threads.get_num_threads(), spent)
        if type(found) is int:
            if found != bridge.MISFIT:
                self._fail(state[1], found)
            found = None
        if monitor is not None:
            state[1].callback.monitor = None
        self._idle.append(state)
        return found

    def _new_state(self) -> tuple[Any, Context, bridge.Bridge]:
        binary = self.binary
        context = Context(binary.sites, binary.slots)
        code = self._loaded.addresses[binary.unit.exports[0]]
        made = bridge.Bridge(code, context.address, binary.inputs, binary.results, binary.reusable)
        return made.call, context, made

    def free_scratch(self) -> None:
        self._idle = []

    def _fail(self, context: Context, status: int) -> NoReturn:
        """The context is dropped, and its scratch memory with it."""
        error, context.callback.error = context.callback.error, None
        if error is None and status == Status.STOPPED:
            raise NeedsPlan
        if error is None:
            kind, message = runtime.FAILURES[Status(status)]
            error = kind(message)
        try:
            raise error.with_traceback(None) if isinstance(error, KeyboardInterrupt) else error
        finally:
            del error
