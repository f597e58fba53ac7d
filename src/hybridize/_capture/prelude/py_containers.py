"""Methods of the built-in containers, written in Python to be interpreted like the prelude."""

# mypy: ignore-errors

import collections.abc
import operator

from hybridize._capture.prelude.py_builtins import (
    MISSING,
    NAMES_THE_ITEM,
    Reversed,
    attribute_names,
    cursor,
    equal_items,
    keys_of,
    search,
    store_attribute,
    stored_attribute,
)
from hybridize._marks import ON_BEHALF_MODULES

ON_BEHALF_MODULES.add(__name__)


def _position(items, wanted, method):
    for position, item in enumerate(items):
        if equal_items(item, wanted):
            return position
    kind = "list" if isinstance(items, list) else "tuple" if isinstance(items, tuple) else "deque"
    if NAMES_THE_ITEM and (kind == "deque" or (kind, method) == ("list", "index")):
        raise ValueError(f"{wanted!r} is not in {kind}")
    raise ValueError(f"{kind}.{method}(x): x not in {kind}")


def _compare(a, b, function):
    kind = tuple if isinstance(a, tuple) else list if isinstance(a, list) else collections.deque
    if not isinstance(b, kind):
        return NotImplemented
    if function in (operator.eq, operator.ne) and len(a) != len(b):
        return function is operator.ne
    for x, y in zip(a, b, strict=False):
        if not equal_items(x, y):
            return (
                function is operator.ne
                if function in (operator.eq, operator.ne)
                else function(x, y)
            )
    return function(len(a), len(b))


class SequenceMethods:
    __contains__ = search

    def __eq__(self, other):
        return _compare(self, other, operator.eq)

    def __ne__(self, other):
        return _compare(self, other, operator.ne)

    def __lt__(self, other):
        return _compare(self, other, operator.lt)

    def __le__(self, other):
        return _compare(self, other, operator.le)

    def __gt__(self, other):
        return _compare(self, other, operator.gt)

    def __ge__(self, other):
        return _compare(self, other, operator.ge)

    def __imul__(self, times):
        self[:] = self * times
        return self

    def __reversed__(self):
        return cursor(Reversed, self, _length=list.__len__(self))

    def index(self, wanted):
        return _position(self, wanted, "index")

    def count(self, wanted):
        return sum(1 for item in self if equal_items(item, wanted))

    def remove(self, wanted):
        del self[_position(self, wanted, "remove")]

    def sort(self, *, key=None, reverse=False):
        self[:] = sorted(self, key=key, reverse=reverse)


class DequeMethods:
    """A deque's content is kept as a list's."""

    def __init__(self, iterable=(), maxlen=None):
        self.extend(iterable)

    def append(self, item):
        list.append(self, item)
        if self.maxlen is not None and len(self) > self.maxlen:
            list.pop(self, 0)

    def appendleft(self, item):
        list.insert(self, 0, item)
        if self.maxlen is not None and len(self) > self.maxlen:
            list.pop(self)

    def extend(self, iterable):
        for item in list(iterable):
            self.append(item)

    def __iadd__(self, iterable):
        DequeMethods.extend(self, iterable)
        return self

    def insert(self, index, item):
        if self.maxlen is not None and len(self) == self.maxlen:
            raise IndexError("deque already at its maximum size")
        list.insert(self, index, item)

    def popleft(self):
        return list.pop(self, 0)

    def copy(self):
        return type(self)(self, self.maxlen)


class _View:
    def __init__(self, mapping):
        self.mapping = mapping

    def __len__(self):
        return len(self.mapping)

    def __iter__(self):
        return self._each(keys_of(self.mapping))

    def __reversed__(self):
        return self._each(keys_of(self.mapping)[::-1])

    def __repr__(self):
        kind = "odict" if isinstance(self.mapping, collections.OrderedDict) else "dict"
        return f"{kind}_{self.name}({list(self)})"

    def _each(self, keys):
        for key in keys:
            yield self._item(key)
            if len(self.mapping) != len(keys):
                raise RuntimeError("dictionary changed size during iteration")


class _SetView(_View):
    def __eq__(self, other):
        if not isinstance(other, collections.abc.Set):
            return NotImplemented
        return len(self) == len(other) and all(item in other for item in self)

    def __and__(self, other):
        return set(self) & set(other)

    def __or__(self, other):
        return set(self) | set(other)

    def __sub__(self, other):
        return set(self) - set(other)


class Keys(_SetView):
    name = "keys"

    def _item(self, key):
        return key

    def __contains__(self, key):
        return key in self.mapping


class Values(_View):
    name = "values"

    def _item(self, key):
        return dict.get(self.mapping, key)


class Items(_SetView):
    name = "items"

    def _item(self, key):
        return key, dict.get(self.mapping, key)


def _entries(source):
    keys = getattr(source, "keys", None)
    return source if keys is None else [(key, source[key]) for key in keys()]


class DictMethods:
    def __init__(self, source=(), /, **named):
        DictMethods.update(self, source, **named)

    def update(self, source=(), /, **named):
        for key, value in _entries(source):
            dict.__setitem__(self, key, value)
        for key in keys_of(named):
            dict.__setitem__(self, key, named[key])

    def keys(self):
        return Keys(self)

    def values(self):
        return Values(self)

    def items(self):
        return Items(self)

    def __iter__(self):
        return iter(Keys(self))

    def __reversed__(self):
        return reversed(Keys(self))

    def __eq__(self, other):
        if not isinstance(other, dict):
            return NotImplemented
        is_ordered = all(isinstance(d, collections.OrderedDict) for d in (self, other))
        if is_ordered and keys_of(self) != keys_of(other):
            return False
        same = (key in other and equal_items(self[key], other[key]) for key in self)
        return len(self) == len(other) and all(same)

    def __ne__(self, other):
        return not self == other

    def __or__(self, other):
        joined = self.copy()
        joined.update(other)
        return joined

    def __ior__(self, other):
        self.update(other)
        return self


def fromkeys(keys, value=None):
    return {key: value for key in keys}  # noqa: C420 (this is dict.fromkeys)


class Namespace:
    """An object's `__dict__`."""

    def get(self, name, default=None):
        value = stored_attribute(self.owner, name)
        return default if value is MISSING else value

    def __getitem__(self, name):
        if name not in self:
            raise KeyError(name)
        return self.get(name)

    def __contains__(self, name):
        return stored_attribute(self.owner, name) is not MISSING

    def __setitem__(self, name, value):
        store_attribute(self.owner, name, value)

    def __delitem__(self, name):
        self.pop(name)

    def pop(self, name, *default):
        value = self.get(name, *default) if default else self[name]
        store_attribute(self.owner, name)
        return value

    def setdefault(self, name, value=None):
        if name not in self:
            self[name] = value
        return self[name]

    def update(self, source=(), /, **named):
        for name, value in dict(source, **named).items():
            self[name] = value

    def keys(self):
        return [name for name in attribute_names(self.owner) if name in self]

    def values(self):
        return [self[name] for name in self.keys()]

    def items(self):
        return [(name, self[name]) for name in self.keys()]

    def copy(self):
        return dict(self.items())

    def __iter__(self):
        return iter(self.keys())

    def __len__(self):
        return len(self.keys())

    def __eq__(self, other):
        return self.copy() == other

    def __repr__(self):
        return repr(self.copy())
