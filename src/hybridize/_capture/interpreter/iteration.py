"""Iterables. A sequence is one that can be asked for its length and for the item at a position."""

from __future__ import annotations

import collections
import operator
from typing import Any

import numpy as np

from hybridize._capture.atoms import UNSET, Held
from hybridize._capture.interpreter import (
    attributes,
    calls,
    generators,
    loops,
    native_calls,
    numbers,
    operators,
    raising,
    sequences,
)
from hybridize._capture.merging import paths
from hybridize._capture.merging.paths import distributes
from hybridize._capture.prelude import py_builtins
from hybridize._capture.prelude.py_builtins import Cursor, Enumerated, Range, Reversed, Zipped
from hybridize._capture.state.machine import Exit, Handler, Machine
from hybridize._capture.state.memory import CONTENT
from hybridize._capture.state.stand_ins import (
    Choice,
    Conflict,
    Content,
    LongTuple,
    Rows,
    clock,
    type_of,
)
from hybridize._ir import sizes
from hybridize._ops import scalar
from hybridize._ops.scalar import Scalar
from hybridize._ops.tensor import Tensor

_INDEXED = (list, tuple, collections.deque)
# The position of an iterator that has run out: beyond any length that its list can grow to.
_BEYOND = 1 << 60
_IN_USE = Conflict("belongs to an iterator that a loop has begun to use. Wrap it in iter() first.")


def is_sequence(value: object) -> bool:
    if isinstance(value, _INDEXED):
        return any(type(value).__iter__ is kind.__iter__ for kind in _INDEXED)
    own = (range, str, bytes, LongTuple, Range, Enumerated, Reversed, Zipped)
    return type(value) in own or isinstance(value, Tensor | np.ndarray)


def is_sequence_of_known_length(m: Machine, value: object) -> bool:
    return is_sequence(value) and type(length(m, value)) is int


def _slots(m: Machine, record: object, *keys: str) -> list[Any]:
    return [m.memory.load(record, key) for key in keys]


def holds_range(m: Machine, sequence: object) -> bool:
    return any(type(part) is range for part in _parts(m, sequence))


def _parts(m: Machine, sequence: object) -> list[Any]:
    """The sequences that one is made from."""
    if type(sequence) in (Enumerated, Reversed, Zipped):
        return [leaf for part in _slots(m, sequence, "parts")[0] for leaf in _parts(m, part)]
    return [sequence]


def can_roll(m: Machine, sequence: object) -> bool:
    """Whether the items are so alike that one traced body serves for all."""

    def is_alike(part: object) -> bool:
        if isinstance(part, list):
            content = m.memory.load(part, CONTENT)
            is_long = type(content) is Content and len(content.data) > 64
            return type(content) is Rows or (
                is_long and sequences.number_table(content.data) is not None
            )
        return type(part) in (range, Range, LongTuple) or isinstance(part, Tensor)

    return all(map(is_alike, _parts(m, sequence)))


def cursor_can_roll(m: Machine, iterator: object) -> bool:
    return type(iterator) is not Cursor or can_roll(m, _slots(m, iterator, "items")[0])


def has_fixed_length(m: Machine, sequence: object) -> bool:
    return not any(
        isinstance(part, list | collections.deque | Choice) for part in _parts(m, sequence)
    )


@distributes
def length(m: Machine, value: object) -> Held:
    value = m.decided(value)
    if isinstance(value, Tensor):
        return value.shape[0] if value.ndim else raising.native(m, len, value)
    if isinstance(value, np.ndarray) and value.ndim:
        return attributes.get_attribute(m, value, "shape")[0]
    if type(value) in (Range, Reversed):
        return _slots(m, value, "_length")[0]
    if type(value) in (Enumerated, Zipped):
        return numbers.extreme(m, min, [length(m, part) for part in _slots(m, value, "parts")[0]])
    return operators.call_special(m, value, "__len__")


@distributes
def reach(m: Machine, sequence: object, index: object) -> Held:
    """The length, for an iterator that has come to `index`.

    A reversed list ends early if it has shrunk past the item that is due.
    """
    sequence = m.decided(sequence)
    if type(sequence) in (Enumerated, Zipped):
        parts = _slots(m, sequence, "parts")[0]
        return numbers.extreme(m, min, [reach(m, part, index) for part in parts])
    count = length(m, sequence)
    if type(sequence) is not Reversed:
        return count
    part = m.decided(_slots(m, sequence, "parts")[0][0])
    if not isinstance(part, list):
        return count
    total, passed, left = map(scalar.to_dim, (count, index, length(m, part)))
    return scalar.from_dim(total * sizes.is_negative(total - 1 - passed - left))


@distributes
def item_at(m: Machine, sequence: object, index: object) -> Held:
    """The item at a position that is known to be in range."""
    sequence = m.decided(sequence)
    kind = type(sequence)
    if kind in (range, Range):
        start, step = (
            (sequence.start, sequence.step)
            if kind is range
            else _slots(m, sequence, "start", "step")
        )
        return operators.binary(
            m, operator.add, start, operators.binary(m, operator.mul, index, step)
        )
    if kind is Zipped:
        return tuple(item_at(m, part, index) for part in _slots(m, sequence, "parts")[0])
    if kind is Enumerated:
        (part,), start = _slots(m, sequence, "parts", "start")
        return operators.binary(m, operator.add, start, index), item_at(m, part, index)
    if kind is Reversed:
        (part,), count = _slots(m, sequence, "parts", "_length")
        return item_at(m, part, count - 1 - index)
    if isinstance(sequence, (*_INDEXED, LongTuple)):
        return sequences.get(m, sequence, index)
    return operators.get_item(m, sequence, index)


@distributes
def new_range(
    m: Machine, start: object, stop: object, step: object, is_symbolic: bool = False
) -> Held:
    bounds = [m.decided(part) for part in (start, stop, step)]
    bounds = [numbers.index(m, part) for part in bounds]
    dims = [scalar.to_dim(part) for part in bounds]
    if all(isinstance(dim, int) for dim in dims) and not is_symbolic:
        return raising.native(m, range, *dims)
    first, last, stride = dims
    is_zero = operators.binary(m, operator.eq, scalar.from_dim(stride), 0)
    paths.when(
        m, is_zero, lambda: raising.throw_new(m, ValueError, "range() arg 3 must not be zero")
    )
    sign = 1 - 2 * sizes.is_negative(stride)
    count = sizes.larger(sizes.ceil_div((last - first) * sign, stride * sign), 0)
    start, stop, step, count = map(scalar.from_dim, (*dims, count))
    return m.memory.add_record(Range, start=start, stop=stop, step=step, _length=count)


# Iterators.


def new_cursor(m: Machine, sequence: object, is_private: bool = False) -> Held:
    """An iterator over a sequence. A loop may take the sequence out of a private one."""
    return m.memory.add_record(Cursor, items=sequence, position=0, is_private=is_private)


def take_sequence(m: Machine, value: object) -> Held:
    """The sequence behind an iterator that nothing has used yet, or None."""
    if type(value) is not Cursor:
        return None
    items, position, is_private = _slots(m, value, "items", "position", "is_private")
    if is_private is not True or type(position) is not int or position:
        return None
    m.memory.store(value, "position", _IN_USE)
    return items


def mark_exhausted(m: Machine, cursor: object) -> None:
    m.memory.store(cursor, "items", ())
    m.memory.store(cursor, "position", 0)


@distributes
def as_sequence(m: Machine, iterable: object) -> Held:
    """A sequence with the same items if there is one; else an iterator."""
    iterable = m.decided(iterable)
    if is_sequence(iterable):
        return iterable
    iterator = iterable if is_iterator(m, iterable) else own_iterator(m, iterable)
    sequence = take_sequence(m, iterator)
    return iterator if sequence is None else sequence


def is_iterator(m: Machine, value: object) -> bool:
    if type(value) in (generators.Generator, Cursor):
        return True
    return attributes.find_in_class(m, type(value), "__next__") is not UNSET


def own_iterator(m: Machine, iterable: object) -> Held:
    """An iterator over something that is none, which nothing else can advance."""
    before = next(clock)
    iterator = make_iterator(m, iterable)
    if type(iterator) is Cursor and m.memory.born_after(id(iterator), before):
        m.memory.store(iterator, "is_private", True)
    return iterator


@distributes
def make_iterator(m: Machine, iterable: object) -> Held:
    iterable = m.decided(iterable)
    if is_sequence(iterable):
        length(m, iterable)
        return new_cursor(m, iterable)
    if type(iterable) is Cursor:
        m.memory.store(iterable, "is_private", False)
    if type(iterable) in (generators.Generator, Cursor):
        return iterable
    if type(iterable) is frozenset or isinstance(iterable, type):
        return new_cursor(m, native_calls.call_pure(m, tuple, [iterable], {}))
    if attributes.find_in_class(m, type_of(iterable), "__iter__") is not UNSET:
        return operators.call_special(m, iterable, "__iter__")
    if attributes.find_in_class(m, type_of(iterable), "__getitem__") is UNSET:
        raising.throw_new(m, TypeError, f"{type_of(iterable).__name__!r} object is not iterable")
    return calls.call(m, py_builtins.by_index, [iterable], {})


@distributes
def advance(m: Machine, iterator: object, exhausted: Exit) -> Held:
    """The next item. The paths on which there is none wait at `exhausted`."""
    iterator = m.decided(iterator)
    if type(iterator) is generators.Generator:
        finished, done = Exit(), Exit()
        m.run_to(done, lambda: generators.resume(m, iterator, finished))
        m.run_to(exhausted, lambda: (paths.join(m, finished), None)[1])
        return paths.join(m, done)
    if type(iterator) is not Cursor:
        with m.handling(Handler(StopIteration, target=exhausted)):
            return operators.call_special(m, iterator, "__next__")
    items, position = _slots(m, iterator, "items", "position")

    def run_out() -> None:
        if not has_fixed_length(m, m.narrowed(items)):
            m.memory.store(iterator, "position", _BEYOND)
        m.suspend(exhausted)

    paths.when(m, operators.binary(m, operator.ge, position, reach(m, items, position)), run_out)
    m.memory.store(iterator, "position", position + 1)
    return item_at(m, items, position)


def next_item(m: Machine, iterator: object, default: object = UNSET) -> Held:
    def fall_back() -> Held:
        paths.join(m, exhausted)
        if default is UNSET:
            raising.throw(m, raising.adopt(m, StopIteration()))
        return default

    if default is UNSET and type(iterator) is generators.Generator:
        return generators.method(m, iterator, "__next__")
    exhausted, done = Exit(), Exit()
    m.run_to(done, lambda: advance(m, iterator, exhausted))
    m.run_to(done, fall_back)
    return paths.join(m, done)


# All the items at once.


def as_list(m: Machine, iterable: object) -> Held:
    """A list of the items, which may be the iterable itself."""
    iterable = m.narrowed(iterable)
    if type(iterable) is list:
        return iterable
    return calls.call(m, list, [iterable], {})


def fixed_items(m: Machine, iterable: object, use: str = "Unpacking with *") -> list[Any]:
    """The items, where their number must be known now."""
    iterable = m.narrowed(iterable)
    if type(iterable) is Choice:
        iterable = paths.cases(m, iterable, lambda option: tuple(fixed_items(m, option, use)))
    if isinstance(iterable, tuple):
        return list(iterable)
    if is_sequence(iterable) and not isinstance(iterable, list):
        count = length(m, iterable)
        count = m.trace.require_number(count, use) if type(count) is Scalar else count
        return [item_at(m, iterable, index) for index in range(count)]
    if type(iterable) is Choice:
        raise loops.refuse_unbounded(use)
    content = m.memory.load(as_list(m, iterable), CONTENT)
    if type(content) is not Content:
        raise loops.refuse_unbounded(use)
    return list(content.data)


@distributes
def unpack(m: Machine, value: object, count: int, star: int | None) -> tuple[Any, ...]:
    """The values for the targets of `a, *b, c = value`."""
    value = m.decided(value)
    if type(value) is tuple and len(value) == count and star is None:
        return value
    if star is None and not is_sequence(value):
        value = calls.call(m, py_builtins.exactly, [value, count], {})
    items = value if star is None else calls.call(m, list, [value], {})
    found = length(m, items)
    needed = count - (star is not None)

    def fail() -> None:
        raising.throw(
            m, calls.call(m, py_builtins.unpacking_error, [needed, found, star is not None], {})
        )

    wrong = operators.binary(m, operator.ne if star is None else operator.lt, found, needed)
    paths.when(m, wrong, fail)
    if star is None:
        return tuple(item_at(m, items, index) for index in range(count))
    rest = operators.get_item(m, items, slice(star, star - needed or None))
    front = [item_at(m, items, index) for index in range(star)]
    return (*front, rest, *(item_at(m, items, found + i) for i in range(star - needed, 0)))
