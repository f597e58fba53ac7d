"""Parts of Python's built-ins, written in Python. They are only ever interpreted, never run.

So their loops and tests become loops and branches of the graph, like the user's own.
"""

# mypy: ignore-errors
# The shorter spellings would call the very built-ins that are being defined.
# ruff: noqa: SIM110

import collections
import math
import operator
import sys

from hybridize._marks import ON_BEHALF_MODULES
from hybridize._ops.tensor import Tensor

ON_BEHALF_MODULES.add(__name__)

MISSING = object()
_IS_EMPTY = (
    "iterable argument is empty" if sys.version_info >= (3, 12) else "arg is an empty sequence"
)
NAMES_THE_ITEM = sys.version_info < (3, 14)
# The terms for which `sum` keeps track of what adding them to a float rounds away.
_COMPENSATED = (
    (float, int, bool)
    if sys.version_info >= (3, 14)
    else (float,)
    if sys.version_info >= (3, 12)
    else ()
)


# The interpreter supplies these.


def is_sequence(value): ...
def as_sequence(iterable): ...
def item_at(sequence, index): ...
def cursor(kind, *parts, **slots): ...
def keys_of(mapping): ...
def is_known(number): ...
def place_of(value): ...
def initial_fields(record): ...
def copy_attributes(value, copy_part): ...
def attribute_names(owner): ...
def stored_attribute(owner, name): ...
def store_attribute(owner, name, *value): ...
def generator_method(generator, name, argument=None): ...


class Enumerated:
    pass


class Zipped:
    pass


class Reversed:
    pass


class Cursor:
    def __iter__(self):
        return self

    def __next__(self):
        return next(self)


class Range:
    def __len__(self):
        return self._length

    def __getitem__(self, index):
        if isinstance(index, slice):
            first, last, step = _slice_indices(index, len(self))
            start, stride = self.start, self.step
            return range(start + first * stride, start + last * stride, step * stride)
        index = operator.index(index)
        if not -len(self) <= index < len(self):
            raise IndexError("range object index out of range")
        return item_at(self, index % len(self))

    def __contains__(self, item):
        offset = item - self.start
        return offset % self.step == 0 and 0 <= offset // self.step < len(self)

    def count(self, item):
        return int(item in self)

    def index(self, item):
        if item not in self:
            if not NAMES_THE_ITEM:
                raise ValueError("range.index(x): x not in range")
            raise ValueError(f"{item} is not in range")
        return int((item - self.start) // self.step)

    def __eq__(self, other):
        return list(self) == list(other) if isinstance(other, range) else NotImplemented

    def __repr__(self):
        step = "" if self.step == 1 else f", {self.step}"
        return f"range({self.start}, {self.stop}{step})"


def _slice_indices(key, length):
    """`key.indices(length)`."""
    step = 1 if key.step is None else operator.index(key.step)
    if step == 0:
        raise ValueError("slice step cannot be zero")
    low, high = (-1, length - 1) if step < 0 else (0, length)

    def clamped(bound, default):
        if bound is None:
            return default
        bound = operator.index(bound)
        return max(bound + length, low) if bound < 0 else min(bound, high)

    first, last = (high, low) if step < 0 else (low, high)
    return clamped(key.start, first), clamped(key.stop, last), step


def type_method(owner):
    """What `owner.type(...)` calls. In a graph, a tensor's `type` itself is a plain record."""
    is_ours = isinstance(owner, Tensor) and type(owner).type is Tensor.type
    return owner._converted if is_ours else owner.type


def size_method(owner):
    """What `owner.size(...)` calls. In a graph, a tensor's `size` itself is a plain number."""
    is_ours = isinstance(owner, Tensor) and type(owner).size is Tensor.size
    return owner._sizes if is_ours else owner.size


def identity(value):
    return value


def itemgetter(*keys):
    return lambda owner: owner[keys[0]] if len(keys) == 1 else tuple([owner[k] for k in keys])


def call_with_placeholders(placeholder, partial, /, *args, **kwargs):
    """A call of a `functools.partial` that leaves some of its first arguments open."""
    given = list(args)
    if len(given) < len([part for part in partial.args if part is placeholder]):
        raise TypeError("missing positional arguments in 'partial' call")
    filled = [given.pop(0) if part is placeholder else part for part in partial.args]
    return partial.func(*filled, *given, **{**partial.keywords, **kwargs})


def attrgetter(*names):
    def get(owner):
        found = [reduce(getattr, name.split("."), owner) for name in names]
        return found[0] if len(names) == 1 else tuple(found)

    return get


# Iterators.


def enumerate_(iterable, start=0):
    items = as_sequence(iterable)
    if is_sequence(items):
        return cursor(Enumerated, items, start=operator.index(start))
    return _counted(items, operator.index(start))


def _counted(items, number):
    for item in items:
        yield number, item
        number += 1


def zip_(*iterables, strict=False):
    parts = [as_sequence(iterable) for iterable in iterables]
    if not parts:
        return iter(())
    if not all(is_sequence(part) for part in parts):
        return _in_step([iter(part) for part in parts], strict)
    for part in parts[1:] if strict else ():
        if len(part) != len(parts[0]):
            raise ValueError("zip() arguments differ in length")
    return cursor(Zipped, *parts)


def _in_step(iterators, strict):
    while True:
        items = []
        for iterator in iterators:
            item = next(iterator, MISSING)
            if item is MISSING:
                if strict and (
                    items or any(next(i, MISSING) is not MISSING for i in iterators[1:])
                ):
                    raise ValueError("zip() arguments differ in length")
                return
            items.append(item)
        yield tuple(items)


def reversed_(items):
    is_builtin = isinstance(items, range | Tensor) or not hasattr(type(items), "__reversed__")
    if is_builtin and is_sequence(items):
        return cursor(Reversed, items, _length=len(items))
    return _backwards(items, len(items)) if is_builtin else items.__reversed__()


def _backwards(items, length):
    for index in range(length - 1, -1, -1):
        if index >= len(items):
            return
        yield items[index]


def map_(function, *iterables, strict=False):
    if len(iterables) == 1:
        return (function(item) for item in iterables[0])
    return (function(*items) for items in zip(*iterables, strict=strict))


def filter_(function, iterable):
    return (item for item in iterable if (item if function is None else function(item)))


def converted(items, convert):
    return [convert(item) for item in items]


def zip_of_list(rows, strict=False):
    if not rows:
        return iter(())
    width = len(rows[0])  # stays a known number if all rows are as long
    for row in rows:
        width = min(width, len(row))
    if strict and any(len(row) != width for row in rows):
        raise ValueError("zip() arguments differ in length")
    return iter([tuple([row[i] for row in rows]) for i in range(width)])


def print_lists(values, sep, end, file):
    """`print` for values among which are lists of any length."""
    for position, value in enumerate(values):
        print(end=sep if position else "", file=file)
        if type(value) is not list:
            print(value, end="", file=file)
            continue
        print(end="[", file=file)
        for index, item in enumerate(value):
            print(end=", " if index else "", file=file)
            print(end=repr(item), file=file)
        print(end="]", file=file)
    print(end=end, file=file)


def by_index(items):
    index = 0
    while True:
        try:
            item = items[index]
        except IndexError:
            return
        yield item
        index += 1


def exactly(iterable, count):
    """The items for `count` targets. Raising at once keeps their number known on the other paths."""
    items, iterator = [], iter(iterable)
    for _ in (None,) * count:
        try:
            items.append(next(iterator))
        except StopIteration:
            raise unpacking_error(count, len(items), False) from None
    if next(iterator, MISSING) is not MISSING:
        raise unpacking_error(count, count + 1, False)
    return items


def unpacking_error(needed, found, has_star):
    if found > needed:
        return ValueError(f"too many values to unpack (expected {needed})")
    least = "at least " if has_star else ""
    return ValueError(f"not enough values to unpack (expected {least}{needed}, got {found})")


# Reductions.


def sum_(iterable, start=0):
    lost = 0.0
    for item in iterable:
        is_compensating = _COMPENSATED and type(start) is float
        if is_compensating and type(item) in _COMPENSATED:
            lost += rounded_away(start, float(item))
        elif is_compensating and type(item) not in (int, bool):
            start, lost = _corrected(start, lost), 0.0
        start = start + item
    return _corrected(start, lost) if _COMPENSATED and type(start) is float else start


def rounded_away(a, b):
    """What the float `a + b` lacks of the exact sum (Knuth's two-sum)."""
    total = a + b
    added = total - a
    return (a - (total - added)) + (b - added)


def _corrected(total, lost):
    return total + lost if lost and math.isfinite(lost) else total


def reduce(function, iterable, initial=MISSING):
    total = initial
    for item in iterable:
        total = item if total is MISSING else function(total, item)
    if total is MISSING:
        raise TypeError("reduce() of empty iterable with no initial value")
    return total


def any_(iterable):
    for item in iterable:
        if item:
            return True
    return False


def all_(iterable):
    for item in iterable:
        if not item:
            return False
    return True


def extreme(name, beats, items, key=None, default=MISSING):
    best = best_rank = MISSING
    for item in items:
        rank = item if key is None else key(item)
        if best is MISSING or beats(rank, best_rank):
            best, best_rank = item, rank
    if best is not MISSING:
        return best
    if default is MISSING:
        raise ValueError(f"{name}() {_IS_EMPTY}")
    return default


def sorted_(iterable, *, key=None, reverse=False):
    items = list(iterable)
    ranks = items if key is None else [key(item) for item in items]
    return [items[index] for index in order_of(ranks, reverse)]


def order_of(ranks, reverse):
    """The positions of the items in sorted order, by a stable insertion sort."""
    order = []
    for index, rank in enumerate(ranks):
        place = 0
        for earlier in ranks[:index]:
            place += 0 if (earlier < rank if reverse else rank < earlier) else 1
        order.insert(place, index)
    return order


def tolist(tensor):
    return [part.tolist() for part in tensor] if tensor.ndim else tensor.item()


def search(items, wanted):
    for item in items:
        if equal_items(item, wanted):
            return True
    return False


def equal_items(a, b):
    return True if a is b else bool(a == b)


def find_entry(entries, wanted, defaults):
    for key, value in entries:
        if isinstance(key, int | float) and key == wanted:
            return value
    return defaults[0]


def replace(record, /, **changes):
    kept = {name: getattr(record, name) for name in initial_fields(record) if name not in changes}
    return type(record)(**kept, **changes)


def copy(value):
    if hasattr(type(value), "__copy__"):
        return value.__copy__()
    is_plain = type(value) in (list, dict, set, collections.OrderedDict)
    return value.copy() if is_plain else copy_attributes(value, identity)


def deepcopy(value):
    return _deep_copy(value, {})


def _deep_copy(value, copies):
    """An object that is met twice is copied once. `copies` has those made so far."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if copies is None:
        return _copy_parts(value, None)
    if place_of(value) not in copies:
        # The items of a list of run-time length cannot be changed, so they need not be shared.
        is_long = type(value) in (list, tuple) and not is_known(len(value))
        copies[place_of(value)] = _copy_parts(value, None if is_long else copies)
    return copies[place_of(value)]


def _copy_parts(value, copies):
    if type(value) in (list, tuple):
        return type(value)([_deep_copy(item, copies) for item in value])
    if type(value) is dict:
        return {key: _deep_copy(item, copies) for key, item in value.items()}
    return copy_attributes(value, lambda part: _deep_copy(part, copies))
