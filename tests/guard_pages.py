"""A pytest plugin under which every native buffer touches a page that may not be read or written.

Inputs, scratch and results end at such a page; with GUARD_SIDE=before, inputs and scratch begin at
one. A stray access ends the process.
"""

import ctypes
import mmap
import os

import numpy as np

from hybridize._cpu.runtime import abi, heap, loaded_code

BEFORE = os.environ.get("GUARD_SIDE") == "before"
_libc = ctypes.CDLL(None)
_libc.mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
_kept = []


def guarded(size, before=False):
    length = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    _kept.append(mmap.mmap(-1, length + 2 * mmap.PAGESIZE))
    start = ctypes.addressof(ctypes.c_char.from_buffer(_kept[-1])) + mmap.PAGESIZE
    for page in (start - mmap.PAGESIZE, start + length):
        assert _libc.mprotect(page, mmap.PAGESIZE, 0) == 0
    return start if before else start + length - size


def allocate(context, size):
    block = guarded(heap.HEADER + size)
    (ctypes.c_int64 * 4).from_address(block)[:] = [1, size, block, block]
    return block


def claim(context, block, data, used, needed, wanted):
    fresh = allocate(context, needed)
    ctypes.memmove(fresh + heap.HEADER, data, used)
    return fresh


def guarded_copy(array):
    memory = (ctypes.c_char * array.nbytes).from_address(guarded(array.nbytes, BEFORE))
    copy = np.ndarray(array.shape, array.dtype, memory)
    copy[...] = array
    return copy


_REPLACEMENTS = {
    "hz_allocate": (allocate, 2),
    "hz_claim": (claim, 6),
    "hz_reserve": (lambda slot, size: guarded(size, BEFORE), 2),
    "hz_release": (lambda block: 0, 1),
}
_callbacks = {
    name: ctypes.CFUNCTYPE(*[ctypes.c_int64] * (count + 1))(replacement)
    for name, (replacement, count) in _REPLACEMENTS.items()
}
for name, callback in _callbacks.items():
    abi.runtime()._loaded.addresses[name] = ctypes.cast(callback, ctypes.c_void_p).value
abi.runtime().release = lambda block: None
_call = loaded_code.LoadedGraph.__call__
loaded_code.dense = guarded_copy


def call_on_copies(self, arrays, table, *rest):
    copies = [
        a if weight else guarded_copy(a) for a, weight in zip(arrays, table.expected, strict=True)
    ]
    return _call(self, copies, table, *rest)


loaded_code.LoadedGraph.__call__ = call_on_copies


def pytest_runtest_setup():
    _kept.clear()
