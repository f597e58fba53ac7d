"""A loaded module, callable on arrays."""

from __future__ import annotations

import ctypes
from collections.abc import Collection, Sequence
from typing import NoReturn

import numpy as np

from hybridize._cpu import runtime, threads, units
from hybridize._cpu.driver import Module
from hybridize._cpu.host import Context, Monitor, address_of, native_array, sole_block
from hybridize._cpu.runtime import Status
from hybridize._ops.op import Array

_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * 4)


def dense(array: Array) -> Array:
    return array if array.flags.c_contiguous else np.asarray(array, order="C")


class Table:
    """The addresses of arrays, which it keeps alive."""

    def __init__(self, arrays: Sequence[Array | None]) -> None:
        self.arrays = [None if array is None else dense(array) for array in arrays]
        addresses = [0 if array is None else address_of(array) for array in self.arrays]
        self._words = (ctypes.c_int64 * len(addresses))(*addresses)
        self.address = ctypes.addressof(self._words)


class Function:
    """It trusts its caller for dtypes, ranks and contiguity. Sizes are checked natively."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self._loaded = units.load(module.unit)
        self._native = _SIGNATURE(self._loaded.addresses[module.unit.exports[0]])
        self._idle: list[Context] = []
        self._argument_words = sum(1 + value.type.rank for value in module.inputs)
        self._argument_words += len(module.reusable)
        self._results, self._result_words = [], 0
        for value in module.schedule.graph.results:
            self._results.append((self._result_words, value.type.rank, value.dtype))
            self._result_words += 2 + value.type.rank if value.shape else 1

    def __call__(
        self,
        arrays: Sequence[Array],
        fixed: Table,
        monitor: Monitor | None = None,
        spent: Collection[int] = (),
    ) -> list[Array]:
        """`spent` holds the ids of arrays that nobody will read again, and so may be overwritten."""
        try:
            context = self._idle.pop()
        except IndexError:
            context = self._new_context()
        words: list[int] = []
        for array in arrays:
            words.append(address_of(array))
            words += array.shape
        for position in self.module.reusable:
            words.append(sole_block(arrays[position]) if id(arrays[position]) in spent else 0)
        context.arguments[:] = words
        context.words[runtime.THREADS] = threads.get_num_threads()
        context.callback.monitor = monitor
        state, arguments, results = context.addresses
        status = self._native(state, arguments, fixed.address, results)
        if status:
            self._fail(context, status)
        out = context.results
        found = [
            native_array(out[at], out[at + 1], out[at + 2 : at + 2 + rank], dtype)
            if rank
            else context.scalars[at].copy()
            for at, rank, dtype in self._results
        ]
        self._idle.append(context)
        return found

    def _new_context(self) -> Context:
        context = Context(self.module, self._argument_words, self._result_words)
        for at, rank, dtype in self._results:
            if not rank:
                context.scalars[at] = np.ndarray((), dtype, context.results, 8 * at)
        return context

    def free_scratch(self) -> None:
        self._idle = []

    def _fail(self, context: Context, status: int) -> NoReturn:
        """The context is dropped, and its scratch memory with it."""
        error, context.callback.error = context.callback.error, None
        if error is None:
            kind, message = runtime.FAILURES[Status(status)]
            error = kind(message)
        try:
            raise error.with_traceback(None) if isinstance(error, KeyboardInterrupt) else error
        finally:
            del error
