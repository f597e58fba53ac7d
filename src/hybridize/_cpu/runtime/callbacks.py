"""Python's side of a native call: contexts, and the callback."""

from __future__ import annotations

import ctypes
import types
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from hybridize._compiler.backend import Monitor
from hybridize._cpu.codegen.cpython import address_of
from hybridize._cpu.runtime import abi, heap
from hybridize._errors import AllocationError, DTypeError
from hybridize._host import deadlines
from hybridize._ir import DType, Node, Symbol, Value
from hybridize._ops.mode import eagerly
from hybridize._ops.op import Array, as_tuple
from hybridize._ops.replay import blame

if TYPE_CHECKING:
    from hybridize._compiler.schedule import Step

_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)


@dataclass
class Site:
    """A place where native code calls the host.

    The message has the symbols' values, then each value's address and sizes. The host answers with
    a block and sizes for each result of the node; for a kernel the message ends in two times.
    """

    step: Step
    symbols: Sequence[Symbol]
    values: Sequence[Value]


def _view(address: int, shape: Sequence[int], dtype: DType) -> Array:
    """Native memory as a read-only array, which is valid only until the host has answered."""
    layout = {"data": (address, True), "shape": tuple(shape), "typestr": dtype.str, "version": 3}
    return np.asarray(types.SimpleNamespace(__array_interface__=layout))


class _Callback:
    """Answers the sites of one context. It holds no reference to the context, which can then go."""

    def __init__(self, sites: Mapping[int, Site], words: Any) -> None:
        self.sites, self.words = sites, words
        self.error: BaseException | None = None
        self.monitor: Monitor | None = None

    def answer(self, index: int) -> None:
        """Code from the cache has no sites for its checks, and stops after one whatever the answer."""
        if index == abi.POLL:
            deadlines.check()
            return
        if (site := self.sites.get(index)) is None:
            return
        message = ctypes.cast(self.words[abi.MESSAGE], ctypes.POINTER(ctypes.c_int64))
        at, arrays = len(site.symbols), []
        for value in site.values:
            end = at + 1 + value.type.rank
            arrays.append(_view(message[at], message[at + 1 : end], value.dtype))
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
        block = abi.runtime().allocate(ctypes.addressof(self.words), array.nbytes)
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

    words: Any = ()  # for `__del__`, if the constructor is interrupted

    def __init__(self, sites: Mapping[int, Site], slots: int) -> None:
        self._release = abi.runtime().release
        self.words = (ctypes.c_int64 * (abi.SLOTS + slots))()
        self.address = ctypes.addressof(self.words)
        self.words[heap.PREVIOUS] = self.words[heap.NEXT] = self.address
        self.callback = _Callback(sites, self.words)
        server = self.callback.serve()
        next(server)
        self._function = _CALLBACK(server.send)
        self.words[abi.HOST] = ctypes.cast(self._function, ctypes.c_void_p).value or 0

    # The default binds the number now: at exit, a module's globals are None before its objects go.
    def __del__(self, first_slot: int = abi.SLOTS) -> None:
        for block in self.words[first_slot:]:
            self._release(block)
