"""Functions of `itertools`, written in Python to be interpreted like the prelude."""

# mypy: ignore-errors

import collections
import operator

from hybridize._capture.prelude.py_builtins import MISSING, is_sequence, item_at
from hybridize._marks import ON_BEHALF_MODULES

ON_BEHALF_MODULES.add(__name__)


def chain(*iterables):
    return chain_from_iterable(iterables)


def chain_from_iterable(iterables):
    return (item for iterable in iterables for item in iterable)


def count(start=0, step=1):
    while True:
        yield start
        start = start + step


def repeat(item, times=None):
    return (item for _ in (count() if times is None else range(times)))


def cycle(iterable):
    items = []
    if is_sequence(iterable):
        items = list(iterable)
    else:  # an iterator is advanced only as far as the cycle is
        for item in iterable:
            items.append(item)
            yield item
    while items:
        yield from items


def islice(iterable, *bounds):
    window = slice(*bounds)
    start, stop, step = window.start or 0, window.stop, window.step or 1
    stop = stop if stop is None else max(start, stop)
    if stop == 0:
        return
    for index, item in enumerate(iterable):
        if index >= start and (index - start) % step == 0:
            yield item
        if stop is not None and index + 1 >= stop:
            return


def accumulate(iterable, func=operator.add, *, initial=None):
    total = MISSING if initial is None else initial
    if total is not MISSING:
        yield total
    for item in iterable:
        total = item if total is MISSING else func(total, item)
        yield total


def pairwise(iterable):
    previous = MISSING
    for item in iterable:
        if previous is not MISSING:
            yield previous, item
        previous = item


def _pool(iterable):
    """The items as they are now, whatever the loop does to their container."""
    is_steady = is_sequence(iterable) and not isinstance(iterable, list | collections.deque)
    return iterable if is_steady else list(iterable)


def product(*iterables, repeat=1):
    return _product(tuple([_pool(iterable) for iterable in iterables]) * repeat)


def _product(pools):
    if not pools:
        yield ()
        return
    for item in pools[0]:
        for rest in _product(pools[1:]):
            yield item, *rest


def combinations(iterable, r):
    return _combinations(_pool(iterable), r, 0)


def _combinations(pool, r, start):
    if r == 0:
        yield ()
        return
    for index in range(start, len(pool)):
        for rest in _combinations(pool, r - 1, index + 1):
            yield pool[index], *rest


def starmap(function, iterable):
    return (function(*arguments) for arguments in iterable)


def takewhile(predicate, iterable):
    for item in iterable:
        if not predicate(item):
            return
        yield item


def zip_longest(*iterables, fillvalue=None):
    if all(is_sequence(iterable) for iterable in iterables):
        for index in range(max([len(items) for items in iterables], default=0)):
            yield tuple([item_at(s, index) if index < len(s) else fillvalue for s in iterables])
        return
    iterators = [iter(iterable) for iterable in iterables]  # one may be here several times
    while True:
        items = tuple([next(iterator, MISSING) for iterator in iterators])
        if all(item is MISSING for item in items):
            return
        yield tuple([fillvalue if item is MISSING else item for item in items])
