"""The methods of lists and tuples. Those that compare items are in the prelude."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hybridize._capture.atoms import Held
from hybridize._capture.interpreter import iteration, loops, numbers, raising
from hybridize._capture.merging import long_lists, packing, paths
from hybridize._capture.merging.paths import distributes
from hybridize._capture.state.machine import Machine
from hybridize._capture.state.memory import CONTENT
from hybridize._capture.state.stand_ins import Choice, Content, LongTuple, Rows, number_kind
from hybridize._ir import Size, dtypes, sizes
from hybridize._ops import creation, dispatch, gathering, indexing, scalar
from hybridize._ops.scalar import STORAGE, Scalar
from hybridize._ops.tensor import Tensor


def content(m: Machine, owner: object) -> Content | Rows:
    if type(owner) is LongTuple:
        return m.decided(owner.content)
    return Content(owner) if isinstance(owner, tuple) else m.decided(m.memory.load(owner, CONTENT))


def new_list(m: Machine, held: Content | Rows) -> Held:
    made = m.memory.add([], record=True)
    m.memory.store(made, CONTENT, held)
    return made


def new_tuple(held: Content | Rows) -> Held:
    return tuple(held.data) if isinstance(held, Content) else LongTuple(held)


@distributes
def tuple_of(m: Machine, items: object) -> Held:
    return new_tuple(content(m, items))


def _is_tuple(value: object) -> bool:
    return isinstance(value, tuple | LongTuple)


def _like(m: Machine, owner: object, held: Content | Rows) -> Held:
    return new_tuple(held) if _is_tuple(owner) else new_list(m, held)


def _count(held: Content | Rows) -> Held:
    return len(held.data) if isinstance(held, Content) else scalar.from_dim(held.length)


def _joined(m: Machine, *parts: Content | Rows) -> Content | Rows:
    if all(isinstance(part, Content) for part in parts):
        return Content([item for part in parts for item in part.data])  # type: ignore[union-attr]
    return long_lists.joined(m, parts)


def _changed(m: Machine, owner: object, held: Content, name: str, *args: object) -> Held:
    data = list(held.data)
    result = raising.native(m, getattr(data, name), *args)
    m.memory.store(owner, CONTENT, Content(data))
    return result


def _key(m: Machine, key: object) -> Held:
    """An index or a slice, made of ints and `Scalar`s."""
    key = m.decided(key)
    if type(key) is not slice:
        return numbers.index(m, key)
    parts = [m.decided(part) for part in (key.start, key.stop, key.step)]
    return slice(*(part if part is None else numbers.index(m, part) for part in parts))


def _is_known(key: object) -> bool:
    parts = (key.start, key.stop, key.step) if type(key) is slice else (key,)
    return not any(type(part) is Scalar for part in parts)


def _position(
    m: Machine, index: object, count: object, message: str = "list index out of range"
) -> Held:
    """An index counted from the front. The paths on which it is out of range raise."""
    at, size = scalar.to_dim(index), scalar.to_dim(count)
    room = scalar.from_dim(size - 1 - sizes.larger(at, -1 - at))
    paths.when(m, size == 0 or room < 0, lambda: raising.throw_new(m, IndexError, message))
    return scalar.from_dim(at + size * sizes.is_negative(at))


def _tensor(position: object) -> Tensor:
    return creation.number(position, dtypes.int64)


def _unroll_if_possible(m: Machine, key: object) -> None:
    """A loop of fixed length that picks from unlike things is better unrolled."""
    parts = (key.start, key.stop, key.step) if type(key) is slice else (key,)
    dims: list[Any] = [part.dim for part in parts if type(part) is Scalar]
    symbols = sizes.symbols_in(dims)
    if symbols and None not in dims and all(symbol in m.fixed_loops for symbol in symbols):
        m.trace.pin(symbols, "An index")


def number_table(items: Sequence[Any]) -> Held:
    """The items as an array if they are all Python numbers of one kind, else None."""
    kinds = {None if type(item) is Scalar else number_kind(item) for item in items}
    return np.array(items, STORAGE[kinds.pop()]) if len(kinds) == 1 and None not in kinds else None  # type: ignore[index]


def _select(m: Machine, items: Sequence[Any], index: Scalar) -> Held:
    table = number_table(items)
    if table is None:
        _unroll_if_possible(m, index)
    position = _position(m, index, len(items))
    if type(position) is not Scalar:
        return items[position]
    if table is not None:
        return scalar.item(
            dispatch.apply(gathering.Take(0), creation.constant(table), _tensor(position))
        )
    choice = Choice(scalar.item(_tensor(position)), tuple(items))
    return paths.cases(m, choice, lambda option: option)


def for_each_tensor_meant(
    m: Machine, owner: object, key: object, action: Callable[[Any], None]
) -> None:
    """Act on `owner[key]`. Where the run picks one of several tensors, each gets its own branch.

    The action may then change the tensor in place.
    """
    is_dynamic = type(owner) is list and isinstance(key, Scalar | Tensor)
    held = m.memory.load(owner, CONTENT) if is_dynamic else None
    if type(held) is not Content or not any(isinstance(item, Tensor) for item in held.data):
        action(key)
        return
    _unroll_if_possible(m, key)
    position = _tensor(_position(m, numbers.index(m, key), len(held.data)))
    paths.cases(m, Choice(scalar.item(position), tuple(range(len(held.data)))), action)


def _window(m: Machine, held: Content | Rows, key: slice) -> Content | Rows:
    if isinstance(held, Content):
        if _is_known(key):
            return Content(list(raising.native(m, operator.getitem, held.data, key)))
        _unroll_if_possible(m, key)
        held = long_lists.as_rows(m, held) if held.data else held
    if isinstance(held, Content):
        return held
    start, step, count = raising.native(m, indexing.slice_window, key, held.length)
    return long_lists.gathered(held, creation.iota(count) * _tensor(step) + _tensor(start))


@distributes
def get(m: Machine, owner: object, key: object) -> Held:
    held, key = content(m, owner), _key(m, key)
    if type(key) is slice:
        if isinstance(owner, tuple):
            return raising.native(m, tuple.__getitem__, owner, key)
        return _like(m, owner, _window(m, held, key))
    if isinstance(held, Rows):
        return packing.item_at(m, held, _tensor(_position(m, key, _count(held))))
    if type(key) is Scalar:
        return _select(m, list(held.data), key)
    base = tuple if isinstance(owner, tuple) else list
    return raising.native(m, base.__getitem__, held.data, key)


def _set(m: Machine, owner: object, key: object, value: object) -> None:
    if type(m.decided(key)) is slice:
        _set_slice(m, owner, key, iteration.as_list(m, value))
        return
    held, key = content(m, owner), _key(m, key)
    if isinstance(held, Content) and _is_known(key):
        _changed(m, owner, held, "__setitem__", key, value)
        return
    if isinstance(held, Content):
        _unroll_if_possible(m, key)
    position = _position(m, key, _count(held), "list assignment index out of range")
    if isinstance(held, Rows) or len(held.data) > 16:
        m.memory.store(
            owner,
            CONTENT,
            long_lists.replaced(m, long_lists.as_rows(m, held), _tensor(position), value),
        )
    else:
        places = Choice(scalar.item(_tensor(position)), tuple(range(len(held.data))))
        paths.cases(m, places, lambda at: _changed(m, owner, held, "__setitem__", at, value))


@distributes
def _set_slice(m: Machine, owner: object, key: object, items: object) -> None:
    held, key, new = content(m, owner), _key(m, key), content(m, items)
    if isinstance(held, Content) and isinstance(new, Content) and _is_known(key):
        _changed(m, owner, held, "__setitem__", key, new.data)
        return
    if key.step is not None:
        raise loops.refuse_unbounded("Changing a slice with a step")
    start, _, count = indexing.slice_window(key, scalar.to_dim(_count(held)))
    ends = [slice(scalar.from_dim(start)), slice(scalar.from_dim(start + count), None)]
    front, back = (_window(m, held, end) for end in ends)
    m.memory.store(owner, CONTENT, _joined(m, front, new, back))


def _pop(m: Machine, owner: object, index: object = -1) -> Held:
    held, index = content(m, owner), _key(m, index)
    if isinstance(held, Content) and _is_known(index):
        return _changed(m, owner, held, "pop", index)
    is_last = type(index) is int and index == -1
    message = "pop from empty list" if is_last else "pop index out of range"
    position = _position(m, index, _count(held), message)
    held = long_lists.as_rows(m, held)
    item = packing.item_at(m, held, _tensor(position))
    if is_last:
        rest = long_lists.without_last(held)
    else:
        order = creation.iota(held.length - 1)
        rest = long_lists.gathered(held, order + (order >= _tensor(position)))
    m.memory.store(owner, CONTENT, rest)
    return item


def _delete(m: Machine, owner: object, key: object) -> None:
    held, key = content(m, owner), _key(m, key)
    if isinstance(held, Content) and _is_known(key):
        _changed(m, owner, held, "__delitem__", key)
    elif type(key) is slice:
        _set_slice(m, owner, key, ())
    else:
        _pop(m, owner, key)


def _append(m: Machine, owner: object, item: object) -> None:
    owner = m.memory.for_adding(owner)
    m.memory.store(owner, CONTENT, _joined(m, content(m, owner), Content([item])))


def _extend(m: Machine, owner: object, iterable: object) -> Held:
    iterable = m.decided(iterable)
    if type(iterable) in (list, tuple, LongTuple):
        target, more = m.memory.for_adding(owner), content(m, iterable)
        m.memory.store(target, CONTENT, _joined(m, content(m, target), more))
    else:
        loops.collect(m, iterable, lambda item: distributes(_append)(m, owner, item))


def _initialize(m: Machine, owner: object, iterable: object = ()) -> None:
    m.memory.store(owner, CONTENT, Content([]))
    _extend(m, owner, iterable)


def _add(m: Machine, owner: object, other: object) -> Held:
    other = m.decided(other)
    if not (_is_tuple(other) if _is_tuple(owner) else isinstance(other, list)):
        return NotImplemented
    return _like(m, owner, _joined(m, content(m, owner), content(m, other)))


def _multiply(m: Machine, owner: object, times: object) -> Held:
    held, times = content(m, owner), m.decided(times)
    if not isinstance(times, Scalar | Tensor | int | np.integer):
        return NotImplemented
    count = scalar.to_dim(numbers.index(m, times))
    if isinstance(owner, tuple):
        return tuple.__mul__(owner, scalar.fixed(count, "Repeating a tuple"))
    if isinstance(held, Content) and not (held.data and isinstance(count, Size)):
        return _like(m, owner, Content(held.data * (count if held.data else 0)))
    table = long_lists.as_rows(m, held)
    size = table.length
    order = creation.iota(size * sizes.larger(count, 0)) % _tensor(sizes.larger(size, 1))
    return _like(m, owner, long_lists.gathered(table, order))


def _reverse(m: Machine, owner: object) -> None:
    m.memory.store(owner, CONTENT, _window(m, content(m, owner), slice(None, None, -1)))


METHODS: dict[str, Callable[..., Any]] = {
    "__len__": lambda m, owner: _count(content(m, owner)),
    "__getitem__": get,
    "__setitem__": _set,
    "__delitem__": _delete,
    "__iter__": lambda m, owner: iteration.new_cursor(m, owner),
    "__init__": _initialize,
    "__add__": _add,
    "__iadd__": lambda m, owner, more: (_extend(m, owner, more), owner)[1],
    "__mul__": _multiply,
    "__rmul__": _multiply,
    "append": _append,
    "extend": _extend,
    "insert": lambda m, owner, at, item: _set_slice(m, owner, slice(at, at), (item,)),
    "pop": _pop,
    "clear": lambda m, owner: m.memory.store(owner, CONTENT, Content([])),
    "copy": lambda m, owner: new_list(m, content(m, owner)),
    "reverse": _reverse,
}
