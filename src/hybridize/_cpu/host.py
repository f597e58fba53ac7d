"""Python's side of a native call: contexts, results as arrays, and the callback."""

from __future__ import annotations

import ctypes
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from hybridize._compiler.fusion import Kernel
from hybridize._cpu import heap, runtime
from hybridize._cpu.driver import Module, Site
from hybridize._errors import AllocationError, CancelledError, DTypeError
from hybridize._ir import DType, Node, Value
from hybridize._ops.mode import eagerly
from hybridize._ops.op import Array, as_tuple
from hybridize._ops.replay import blame

# Called after each kernel with its start and end in nanoseconds, and its outputs, which are valid
# only during the call.
Monitor = Callable[[Kernel, int, int, Sequence[Array]], None]
_word_at, _DATA_FIELD = ctypes.c_int64.from_address, object.__basicsize__
_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)


class _Limits(threading.local):
    deadline = float("inf")


_limits = _Limits()


@contextmanager
def deadline(when: float) -> Iterator[None]:
    """Stop this thread's native loops with `CancelledError` once `time.monotonic()` passes `when`."""
    previous, _limits.deadline = _limits.deadline, min(when, _limits.deadline)
    try:
        yield
    finally:
        _limits.deadline = previous


class _Memory:
    """Shows native memory to NumPy, and holds a reference to its block if it has one."""

    __slots__ = ("__array_interface__", "block", "release")

    def __del__(self) -> None:
        if self.block:
            self.release(self.block)

    __array_interface__: dict[str, Any]
    block: int
    release: Any


def native_array(block: int, address: int, shape: Sequence[int], dtype: DType) -> Array:
    memory = _Memory()
    memory.block, memory.release = block, runtime.runtime().release
    memory.__array_interface__ = {
        "data": (address, True),
        "shape": tuple(shape),
        "typestr": dtype.str,
        "version": 3,
    }
    return np.asarray(memory)


def sole_block(array: Array) -> int:
    """The block of a native result, if it starts there and is its only holder; else 0."""
    block = array.base.block if isinstance(array.base, _Memory) else 0
    if not block or address_of(array) != block + heap.HEADER:
        return 0
    return block if _word_at(block + 8 * heap.COUNT).value == 1 else 0


def address_of(array: Array) -> int:
    """`array.ctypes.data`, which is several times slower, from the first field of NumPy's struct."""
    return _word_at(id(array) + _DATA_FIELD).value


class _Callback:
    """Answers the sites of one context. It holds no reference to the context, which can then go."""

    def __init__(self, sites: Sequence[Site], words: Any) -> None:
        self.sites, self.words = sites, words
        self.error: BaseException | None = None
        self.monitor: Monitor | None = None

    def answer(self, index: int) -> None:
        if index == runtime.POLL:
            if time.monotonic() > _limits.deadline:
                raise CancelledError("The graph was still running at its deadline.")
            return
        site = self.sites[index]
        message = ctypes.cast(self.words[runtime.MESSAGE], ctypes.POINTER(ctypes.c_int64))
        at, arrays = len(site.symbols), []
        for value in site.values:
            end = at + 1 + value.type.rank
            arrays.append(native_array(0, message[at], message[at + 1 : end], value.dtype))
            at = end
        if isinstance(site.step, Node):
            known = dict(zip(site.symbols, message[: len(site.symbols)], strict=True))
            self._evaluate(site.step, known, arrays, message)
        elif self.monitor is not None:
            self.monitor(site.step, message[at], message[at + 1], arrays)

    def _evaluate(self, node: Node, known: Any, arrays: list[Array], message: Any) -> None:
        try:
            with eagerly():
                results = as_tuple(node.op.substitute(known).evaluate(*(a.copy() for a in arrays)))
            at = 0
            for value, result in zip(node.results, results, strict=True):
                for word in self._give(value, np.asarray(result, order="C")):
                    message[at] = word
                    at += 1
        except Exception as error:
            blame(error, node)
            raise

    def _give(self, value: Value, array: Array) -> tuple[int, ...]:
        if (array.dtype, array.ndim) != (value.dtype, value.type.rank):
            raise DTypeError(
                f"Python returned {array.dtype} of shape {array.shape}, not {value.type}."
            )
        block = runtime.runtime().allocate(ctypes.addressof(self.words), array.nbytes)
        if not block:
            raise AllocationError(f"There is no memory for {array.nbytes} bytes.")
        ctypes.memmove(block + heap.HEADER, address_of(array), array.nbytes)
        return block, *array.shape

    def serve(self) -> Generator[int, int, None]:
        """The callback is this generator's `send`. Python may raise KeyboardInterrupt on entering
        any frame; only a resumed one is inside a `try` by then."""
        status = 1
        while True:
            try:
                while True:
                    self.answer((yield status))
                    status = 1
            except GeneratorExit:
                return
            except BaseException as error:
                self.error, status = error, 0


class Context:
    """The state of one running call, kept for the next so that its slots stay allocated."""

    def __init__(self, module: Module, argument_words: int, result_words: int) -> None:
        self.words: Any = (ctypes.c_int64 * (runtime.SLOTS + len(module.slots.all)))()
        self.arguments: Any = (ctypes.c_int64 * argument_words)()
        self.results: Any = (ctypes.c_int64 * result_words)()
        self.scalars: dict[int, Array] = {}  # views of the results that have no axes
        self.addresses = [ctypes.addressof(w) for w in (self.words, self.arguments, self.results)]
        self.words[heap.PREVIOUS] = self.words[heap.NEXT] = self.addresses[0]
        self.callback = _Callback(module.sites, self.words)
        server = self.callback.serve()
        next(server)
        self._function, self._release = _CALLBACK(server.send), runtime.runtime().release
        self.words[runtime.HOST] = ctypes.cast(self._function, ctypes.c_void_p).value or 0

    # The default binds the number now: at exit, a module's globals are None before its objects go.
    def __del__(self, first_slot: int = runtime.SLOTS) -> None:
        for block in self.words[first_slot:]:
            self._release(block)
