"""The built-in function that takes arrays to a graph's native code, and its results back.

`call(arrays, table, threads, spent)` gives a list of arrays; or the `Status` of a failure; or
`MISFIT`, having run nothing, if the arrays are not those that the code and the table are for.
A result's base is a capsule, which holds a reference to its block. `spent` is empty, or has the
`cells`, `holders` and `finished` of a `Spent`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from hybridize._cpu.codegen import cpython, units
from hybridize._cpu.codegen.builder import Builder, Val
from hybridize._cpu.codegen.cpython import ObjectBuilder, PythonBuilder
from hybridize._cpu.runtime import abi, heap
from hybridize._cpu.target import host_target
from hybridize._ir import DType
from hybridize._ops.op import Array

MISFIT = -1
Kinds = Sequence[tuple[DType, int]]  # dtypes and ranks

# The words of the state. A dtype, a rank and an item's size for each input and each result follow.
_CODE, _CONTEXT, _ARGUMENTS, _RESULTS, _SEEN, _INPUTS, _OUTPUTS, _REUSABLE, _KINDS = range(1, 10)
_KIND_WORDS = 3
_BLOCK = "hybridize.block"
# The words of the record at `abi.OFFER`. The thread's state is null once it has the GIL again.
_FUNCTION, _THREAD, _STATE, _SPENT, _OFFERS, _RECORD_WORDS = range(6)
_CELLS, _HOLDERS, _FINISHED = range(3)


def table_words(fixed: Array, expected: Sequence[int]) -> Array:
    """`expected` has, for each array of a call, the id that it must have, or 0 if it is an input."""
    return cpython.words([cpython.address_of(fixed), len(expected), *expected])


def _capsule_name(b: Builder) -> Val:
    return b.symbol("capsule", f'internal constant [{len(_BLOCK) + 1} x i8] c"{_BLOCK}\\00"')


def _cell_name(b: Builder) -> Val:
    return b.symbol("cell", 'internal constant [6 x i8] c"_data\\00"')


def _item(b: Builder, items: Val, position: int) -> Val:
    return b.call("PyTuple_GetItem", "ptr", items, position)


def _drop_block() -> Builder:
    """The capsules' destructor."""
    b = Builder(["ptr"])
    block = b.call("PyCapsule_GetPointer", "ptr", b.parameters[0], _capsule_name(b))
    b.call("hz_release", "void", block)
    return b


class _Call(PythonBuilder):
    def __init__(self) -> None:
        super().__init__()
        self.table, misfit = self.data(self.argument(1)), self.label()
        self.kind = self.variable(self.state.at(_KINDS))
        self.word = self.variable(self._pointer(_ARGUMENTS))
        self._take_arrays(misfit)
        # Made first: that can start the garbage collector, which runs Python.
        empty = self.call("PyList_New", "ptr", self._number(_OUTPUTS))
        with self.when(empty.eq(0)):
            self.finish(self.null)
        self.call("PyObject_GC_UnTrack", "void", empty)  # other threads must not find its gaps
        record = self._prepare_offers()
        context, fixed = self._pointer(_CONTEXT), self.load(self.table, "ptr")
        self.store(self.integer(self.argument(2)), context.at(abi.THREADS))
        arguments = (context, self._pointer(_ARGUMENTS), fixed, self._pointer(_RESULTS))
        self.store(self.call("PyEval_SaveThread", "ptr"), record.at(_THREAD))
        status = self.call(self._pointer(_CODE), "i64", *arguments)
        thread = self.load(record.at(_THREAD), "ptr")
        with self.when(thread.ne(0)):
            self.call("PyEval_RestoreThread", "void", thread)
        with self.when(status.ne(0)):
            self.drop(empty)
            self.finish_with_integer(status)
        self.call("PyObject_GC_Track", "void", empty)
        results = self._give_results(empty)
        with self.when(results.ne(0) & self._has_spent()):
            self._fill_cells(results)
        self.finish(results)
        self.jump(misfit)
        self.begin(misfit)
        self.finish_with_integer(MISFIT)

    def _pointer(self, word: int) -> Val:
        return self.load(self.state.at(word), "ptr")

    def _number(self, word: int) -> Val:
        return self.load(self.state.at(word))

    def _next_kind(self) -> tuple[Val, Val, Val]:
        at = self.kind.get()
        self.kind.set(at.at(_KIND_WORDS))
        return self.load(at, "ptr"), self.load(at.at(1)), self.load(at.at(2))

    def _push(self, word: Val) -> None:
        self.store(word, self.word.get())
        self.word.set(self.word.get().at(1))

    def _take_arrays(self, misfit: str) -> None:
        arrays, count = self.argument(0), self.load(self.table.at(1))
        self.leave_if(self.call("PyList_Size", "i64", arrays).ne(count), misfit)
        seen = self.variable(self._pointer(_SEEN))
        with self.loop(0, count) as position:
            array = self.call("PyList_GetItem", "ptr", arrays, position)
            expected = self.load(self.table.at(position + 2), "ptr")
            for is_weight in self.either(expected.ne(0)):
                if is_weight:
                    self.leave_if(array.ne(expected), misfit)
                    continue
                dtype, rank, _ = self._next_kind()
                self.require_array(array, dtype, rank, misfit)
                self.leave_if(~self.is_contiguous(array), misfit)
                self.store(array, seen.get())
                seen.set(seen.get().at(1))
                self._push(self.data(array))
                with self.loop(0, rank) as axis:
                    self._push(self.load(self.extents(array).at(axis)))

    def _has_spent(self) -> Val:
        return self.call("PyTuple_Size", "i64", self.argument(3)) > 0

    def _prepare_offers(self) -> Val:
        """No block is on offer until the graph asks."""
        record = self.stack("i64", _RECORD_WORDS)
        self.store(Val(self, "ptr", "@hz_offer"), record.at(_FUNCTION))
        self.store(self.state, record.at(_STATE))
        self.store(self.argument(3), record.at(_SPENT))
        self.store(self.word.get(), record.at(_OFFERS))
        with self.loop(0, self._number(_REUSABLE)):
            self._push(self.null)
        offered = self.select(self._has_spent(), record, self.null)
        self.store(offered, self._pointer(_CONTEXT).at(abi.OFFER))
        return record

    def _fill_cells(self, results: Val) -> None:
        spent = self.argument(3)
        cells = _item(self, spent, _CELLS)
        place, pair = self.variable(0), self.variable(self.null)
        with self.forever() as filled:
            more = self.call("PyDict_Next", "i32", cells, place.address, self.null, pair.address)
            self.leave_if(more.eq(0), filled)
            position = self.integer(_item(self, pair.get(), 1))
            array = self.call("PyList_GetItem", "ptr", results, position)
            # Not through a subclass's `__setattr__`, which would be Python.
            name = self.call("PyUnicode_InternFromString", "ptr", _cell_name(self))
            self.call("PyObject_GenericSetAttr", "i32", _item(self, pair.get(), 0), name, array)
            self.drop(name)
        self.call("PyList_Append", "i32", _item(self, spent, _FINISHED), results)

    def _give_results(self, empty: Val) -> Val:
        """The list, or null if an array cannot be made. Either way no block is lost."""
        results = self.variable(empty)
        self.word.set(self._pointer(_RESULTS))
        with self.loop(0, self._number(_OUTPUTS)) as position:
            (dtype, rank, size), words = self._next_kind(), self.word.get()
            self.word.set(words.at(self.select(rank.eq(0), 1, rank + 2)))
            block = self.variable(self.select(rank.eq(0), self.null, self.load(words, "ptr")))
            with self.when(results.get().ne(0)):
                array = self._result(dtype, rank, size, words, block)
                for is_made in self.either(array.ne(0)):
                    if is_made:
                        self.call("PyList_SetItem", "i32", results.get(), position, array)
                    else:
                        self.drop(results.get())
                        results.set(self.null)
            self.call("hz_release", "void", block.get())
        return results.get()

    def _result(self, dtype: Val, rank: Val, size: Val, words: Val, block: Any) -> Val:
        """An array or null. `block` is cleared once a capsule has taken it over."""
        data = self.select(rank.eq(0), self.null, self.load(words.at(1), "ptr"))
        array = self.variable(self.new_array(dtype, rank, words.at(2), data))
        with self.when(array.get().ne(0) & rank.eq(0)):
            self.call("memcpy", "ptr", self.data(array.get()), words, size)
        with self.when(array.get().ne(0) & rank.ne(0)):
            destructor = Val(self, "ptr", "@hz_drop_block")
            capsule = self.call(
                "PyCapsule_New", "ptr", block.get(), _capsule_name(self), destructor
            )
            for is_made in self.either(capsule.ne(0)):
                if is_made:
                    block.set(self.null)
                    self.call(self.numpy("SetBaseObject"), "i32", array.get(), capsule)
                else:
                    self.drop(array.get())
                    array.set(self.null)
        return array.get()


class _Offer(ObjectBuilder):
    """Takes the GIL for the rest of the call, and offers the blocks that nobody else can see."""

    def __init__(self) -> None:
        super().__init__(["ptr"])
        (record,) = self.parameters
        self.call("PyEval_RestoreThread", "void", self.load(record.at(_THREAD), "ptr"))
        self.store(self.null, record.at(_THREAD))
        state, offers = (self.load(record.at(word), "ptr") for word in (_STATE, _OFFERS))
        self.spent = self.load(record.at(_SPENT), "ptr")
        kinds = self.load(state.at(_INPUTS)) + self.load(state.at(_OUTPUTS))
        positions = state.at(kinds * _KIND_WORDS + _KINDS)
        seen = self.load(state.at(_SEEN), "ptr")
        with self.loop(0, self.load(state.at(_REUSABLE))) as index:
            array = self.load(seen.at(self.load(positions.at(index))), "ptr")
            with self.when(self._is_spent(array)):
                self.store(self._own_block(array), offers.at(index))

    def _is_spent(self, array: Val) -> Val:
        """Whether its tensor still holds it, and nothing else does but the call."""
        found = self.variable(self.null)
        identity = self.call("PyLong_FromVoidPtr", "ptr", array)
        with self.when(identity.ne(0)):
            pair = self.call("PyDict_GetItem", "ptr", _item(self, self.spent, _CELLS), identity)
            self.drop(identity)
            with self.when(pair.ne(0)):
                name = self.call("PyUnicode_InternFromString", "ptr", _cell_name(self))
                found.set(self.call("PyObject_GenericGetAttr", "ptr", _item(self, pair, 0), name))
                self.drop(found.get())
                self.drop(name)
        self.call("PyErr_Clear", "void")  # an input that is not reused costs only memory
        holders = self.integer(_item(self, self.spent, _HOLDERS))
        return found.get().eq(array) & self.references(array).eq(holders)

    def _own_block(self, array: Val) -> Val:
        """The block, if the array starts there and is its only holder; else null."""
        offered = self.variable(self.null)
        base, name = self.base(array), _capsule_name(self)
        with self.when(self.call("PyCapsule_IsValid", "i32", base, name).ne(0)):
            block = self.call("PyCapsule_GetPointer", "ptr", base, name)
            is_whole = self.data(array).eq(block.at(heap.HEADER, "i8"))
            is_sole = is_whole & self.load(block.at(heap.COUNT)).eq(1)
            offered.set(self.select(is_sole, block, self.null))
        return offered.get()


@functools.cache
def _binder() -> Callable[[Array], Any]:
    library = abi.runtime_unit(host_target())
    functions = {"hz_call": _Call(), "hz_offer": _Offer(), "hz_drop_block": _drop_block()}
    loaded = units.load(units.library_unit(library.target, functions, [library]))
    cpython.keep_forever(loaded)
    return cpython.builtin(loaded.addresses["hz_call"], b"native_graph")


class Bridge:
    """`call`, bound to one graph's code and one context, with the memory that it works in."""

    def __init__(
        self, code: int, context: int, inputs: Kinds, results: Kinds, reusable: Sequence[int]
    ) -> None:
        self._dtypes = [dtype for dtype, _ in (*inputs, *results)]
        self._buffers = [
            cpython.words([0] * count)
            for count in (
                sum(1 + rank for _, rank in inputs) + len(reusable),
                sum(2 + rank for _, rank in results),
                len(inputs),
            )
        ]
        head = [cpython.numpy_table(), code, context, *map(cpython.address_of, self._buffers)]
        head += [len(inputs), len(results), len(reusable)]
        kinds = [w for d, rank in (*inputs, *results) for w in (id(d), rank, d.itemsize)]
        self.call = _binder()(cpython.words([*head, *kinds, *reusable]))
