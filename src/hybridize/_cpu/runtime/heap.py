"""The native allocator: reference-counted blocks, recycled by size class.

A block is a 64-byte header followed by its data. While a call runs, its blocks are on a list in the
context, so that a failed call can free them all.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from hybridize._cpu.codegen.builder import Builder, Val

HEADER = 64
# The words of a header. A context begins with the same four, as the head of the list.
COUNT, CAPACITY, PREVIOUS, NEXT = range(4)
LARGEST = 1 << 46

_CLASSES = 4 * 48
_LOCK, _CACHED, _LIVE, _PEAK, _LISTS = range(5)
_ALWAYS_KEPT = 64 << 20
_NEVER_KEPT = 1 << 30
_HUGE_PAGE = 2 << 20


def _state(b: Builder) -> Val:
    return b.symbol(
        "heap", f"internal global [{_LISTS + _CLASSES} x i64] zeroinitializer, align 64"
    )


@contextmanager
def _locked(b: Builder) -> Iterator[Val]:
    state = _state(b)
    with b.forever() as acquired:
        b.leave_if(b.emit("i64", f"atomicrmw xchg {state}, i64 1 acquire").eq(0), acquired)
        b.call("sched_yield", "i32")
    yield state
    b.line(f"store atomic i64 0, {state} release, align 8")


def _add(b: Builder, address: Val, amount: Val | int) -> Val:
    total: Val = b.load(address) + amount
    b.store(total, address)
    return total


def _size_class(b: Builder, size: Val) -> tuple[Val, Val]:
    """The class of a size and its capacity. There are four to each power of two."""
    last = b.most(size, 256) - 1
    shift = 61 - b.call("llvm.ctlz.i64", "i64", last, b.value(0, "i1"))
    return shift * 4 + (last >> shift & 3), (last >> shift) + 1 << shift


def _trim() -> Builder:
    """Give every recycled block back to the system."""
    b = Builder([])
    with _locked(b) as state:
        with b.loop(_LISTS, _LISTS + _CLASSES) as index, b.forever() as emptied:
            block = b.load(state.at(index), "ptr")
            b.leave_if(block.eq(0), emptied)
            b.store(b.load(block.at(NEXT), "ptr"), state.at(index))
            b.call("free", "void", block)
        b.store(0, state.at(_CACHED))
    return b


def _new(is_linux: bool) -> Builder:
    """A block of at least this many bytes that is on no list, or null."""
    b = Builder(["i64"], "ptr")
    with b.when(~b.parameters[0].within(LARGEST)):
        b.finish(0)
    index, capacity = _size_class(b, b.parameters[0])
    found = b.variable(0, "ptr")
    with _locked(b) as state:
        found.set(b.load(state.at(index + _LISTS), "ptr"))
        with b.when(found.get().ne(0)):
            b.store(b.load(found.get().at(NEXT), "ptr"), state.at(index + _LISTS))
            _add(b, state.at(_CACHED), -capacity)
        is_hoarding = b.load(state.at(_CACHED)) > b.load(state.at(_PEAK)) + _ALWAYS_KEPT
    with b.when(found.get().eq(0)):
        with b.when(is_hoarding):
            b.call("hz_trim", "void")
        is_huge = capacity >= _HUGE_PAGE
        alignment = b.select(is_huge, _HUGE_PAGE, HEADER)
        with b.when(
            b.call("posix_memalign", "i32", found.address, alignment, capacity + HEADER).ne(0)
        ):
            b.call("hz_trim", "void")
            b.finish(0)
        if is_linux:
            with b.when(is_huge):
                b.call("madvise", "i32", found.get(), capacity, b.value(14, "i32"))  # MADV_HUGEPAGE
    with _locked(b) as state:
        live = _add(b, state.at(_LIVE), capacity)
        b.store(b.most(live, b.load(state.at(_PEAK))), state.at(_PEAK))
    block = found.get()
    for word, value in ((COUNT, 1), (CAPACITY, capacity), (PREVIOUS, block), (NEXT, block)):
        b.store(value, block.at(word))
    b.finish(block)
    return b


def unlink(b: Builder, block: Val) -> None:
    """Take a block off its call's list, so that it outlives the call."""
    previous, following = b.load(block.at(PREVIOUS), "ptr"), b.load(block.at(NEXT), "ptr")
    b.store(following, previous.at(NEXT))
    b.store(previous, following.at(PREVIOUS))
    b.store(block, block.at(PREVIOUS))
    b.store(block, block.at(NEXT))


def _allocate() -> Builder:
    b = Builder(["ptr", "i64"], "ptr")
    context, size = b.parameters
    block = b.call("hz_new", "ptr", size)
    with b.when(block.ne(0)):
        following = b.load(context.at(NEXT), "ptr")
        for first, second in ((context, block), (block, following)):
            b.store(second, first.at(NEXT))
            b.store(first, second.at(PREVIOUS))
    b.finish(block)
    return b


def _retain() -> Builder:
    b = Builder(["ptr"])
    with b.when(b.parameters[0].ne(0)):
        _add(b, b.parameters[0].at(COUNT), 1)
    return b


def _release() -> Builder:
    b = Builder(["ptr"])
    (block,) = b.parameters
    with b.when(block.eq(0)):
        b.finish()
    with b.when(_add(b, block.at(COUNT), -1) > 0):
        b.finish()
    unlink(b, block)
    index, capacity = _size_class(b, b.load(block.at(CAPACITY)))
    with _locked(b) as state:
        _add(b, state.at(_LIVE), -capacity)
        for is_kept in b.either(capacity < _NEVER_KEPT):
            if is_kept:
                b.store(b.load(state.at(index + _LISTS), "ptr"), block.at(NEXT))
                b.store(block, state.at(index + _LISTS))
                _add(b, state.at(_CACHED), capacity)
            else:
                b.call("free", "void", block)
    return b


def _release_all() -> Builder:
    b = Builder(["ptr"])
    (context,) = b.parameters
    with b.forever() as emptied:
        block = b.load(context.at(NEXT), "ptr")
        b.leave_if(block.eq(context), emptied)
        b.store(1, block.at(COUNT))
        b.call("hz_release", "void", block)
    return b


def _claim() -> Builder:
    """`(context, block, data, used, needed, wanted)`: a block that the caller alone holds.

    It starts with the `used` bytes at `data` and has room for `needed`, or for `wanted` if it must
    be new. It takes over the reference to `block`.
    """
    b = Builder(["ptr", "ptr", "ptr", "i64", "i64", "i64"], "ptr")
    context, block, data, used, needed, wanted = b.parameters
    with b.when(block.ne(0)):
        is_sole = b.load(block.at(COUNT)).eq(1) & data.eq(block.at(HEADER, "i8"))
        with b.when(is_sole & needed.within(b.load(block.at(CAPACITY)) + 1)):
            b.finish(block)
    fresh = b.call(
        "hz_allocate", "ptr", context, b.select(needed < 0, needed, b.most(needed, wanted))
    )
    with b.when(fresh.ne(0)):
        b.call("memcpy", "ptr", fresh.at(HEADER, "i8"), data, used)
        b.call("hz_release", "void", block)
    b.finish(fresh)
    return b


def _reserve() -> Builder:
    """`(slot, size)`: the data of the block that a slot keeps, grown if need be; or null."""
    b = Builder(["ptr", "i64"], "ptr")
    slot, size = b.parameters
    block = b.load(slot, "ptr")
    with b.when(block.ne(0)), b.when(size.within(b.load(block.at(CAPACITY)) + 1)):
        b.finish(block.at(HEADER, "i8"))
    b.call("hz_release", "void", block)
    block = b.call("hz_new", "ptr", size)
    b.store(block, slot)
    b.finish(b.select(block.eq(0), block, block.at(HEADER, "i8")))
    return b


def _after_fork() -> Builder:
    """Another thread may have been changing the lists, so the child starts with none."""
    b = Builder([])
    b.call("memset", "ptr", _state(b), b.value(0, "i32"), 8 * (_LISTS + _CLASSES))
    return b


def functions(is_linux: bool) -> dict[str, Builder]:
    return {
        "hz_trim": _trim(),
        "hz_new": _new(is_linux),
        "hz_allocate": _allocate(),
        "hz_retain": _retain(),
        "hz_release": _release(),
        "hz_release_all": _release_all(),
        "hz_claim": _claim(),
        "hz_reserve": _reserve(),
        "hz_heap_after_fork": _after_fork(),
    }
