"""The run-time library that every graph calls, and the context through which it is called.

A graph is `i64 graph(context, arguments, fixed, results)`, which returns a `Status`:

- `arguments` has, for each input, its address and then its sizes; after those, for each input that a
  result may be written over, its block or null;
- `fixed` has the address of each weight, result of the prologue and constant;
- `results` receives, for each result, its block, its address and its sizes; or a scalar's bytes.
"""

from __future__ import annotations

import ctypes
import dataclasses
import enum
import functools

from hybridize._cpu.codegen import cpython, units
from hybridize._cpu.runtime import heap, pool
from hybridize._cpu.target import Target, host_target, named_target
from hybridize._errors import AllocationError, IndexingError, ShapeError
from hybridize._locks import at_fork

# The words of a context, after the head of the heap's list. `HOST` is null or
# `i64 host(site, context)`, which finds its data at `MESSAGE` and returns 1 to go on.
# `OFFER` is null or a record that starts with `void offer(record)`, which the graph calls before it
# first looks for a block to write over.
HOST, MESSAGE, THREADS, LAST_POLL, FAILED_SITE, OFFER, SLOTS = range(4, 11)
POLL = -1  # the site with which a long loop lets the host handle signals and deadlines


class Status(enum.IntEnum):
    OK = 0
    STOPPED = 1  # by a failed check, or by the host
    BAD_ARGUMENT = 2
    NO_MEMORY = 3
    SIZE_OVERFLOW = 4
    BAD_INDEX = 5
    BAD_RESULT = 6  # the host answered with the wrong sizes


FAILURES = {
    Status.BAD_ARGUMENT: (ShapeError, "The sizes of the inputs do not fit the graph."),
    Status.NO_MEMORY: (
        AllocationError,
        "The graph needs more memory than there is. Use smaller inputs.",
    ),
    Status.SIZE_OVERFLOW: (AllocationError, "A size in the graph does not fit in 64 bits."),
    Status.BAD_INDEX: (IndexingError, "An index in the graph is out of range."),
    Status.BAD_RESULT: (
        ShapeError,
        "A call to Python returned sizes other than the graph expects.",
    ),
}


@functools.cache
def _unit(triple: str, name: str) -> units.Unit:
    target = dataclasses.replace(named_target(name), triple=triple)
    return units.library_unit(target, heap.functions("linux" in triple) | pool.functions(target))


def runtime_unit(target: Target) -> units.Unit:
    """One unit for each architecture, so that a process has one heap and one pool."""
    return _unit(
        target.triple, "neon" if target.triple.startswith(("aarch64", "arm64")) else "generic"
    )


class Runtime:
    def __init__(self) -> None:
        self._loaded = units.load(runtime_unit(host_target()))
        addresses = self._loaded.addresses
        # These keep the GIL, which guards the counts of blocks that Python holds.
        self.release = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(addresses["hz_release"])
        self.allocate = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)(
            addresses["hz_allocate"]
        )
        for name in ("hz_heap_after_fork", "hz_pool_after_fork"):
            at_fork(after_in_child=ctypes.PYFUNCTYPE(None)(addresses[name]))
        # Workers run this code for as long as the process lives, even while Python shuts down.
        cpython.keep_forever(self)


@functools.cache
def runtime() -> Runtime:
    return Runtime()
