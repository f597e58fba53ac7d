"""Functions of `itertools`, written in Python to be interpreted like the prelude."""

# mypy: ignore-errors

import operator

from hybridize._capture.prelude import MISSING, is_sequence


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
    items = list(iterable)
    while items:
        yield from items


def islice(iterable, *bounds):
    window = slice(*bounds)
    start, stop, step = window.start or 0, window.stop, window.step or 1
    if stop is not None and stop <= 0:
        return
    for index, item in enumerate(iterable):
        if index >= start and (index - start) % step == 0:
            yield item
        if stop is not None and index + 1 >= stop:
            return


def accumulate(iterable, func=operator.add, *, initial=None):
    total = initial
    if total is not None:
        yield total
    for item in iterable:
        total = item if total is None else func(total, item)
        yield total


def pairwise(iterable):
    previous = MISSING
    for item in iterable:
        if previous is not MISSING:
            yield previous, item
        previous = item


def product(*iterables, repeat=1):
    return _product(tuple([i if is_sequence(i) else list(i) for i in iterables]) * repeat)


def _product(pools):
    if not pools:
        yield ()
        return
    for item in pools[0]:
        for rest in _product(pools[1:]):
            yield item, *rest


def combinations(iterable, r):
    return _combinations(iterable if is_sequence(iterable) else list(iterable), r, 0)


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
    pools = [list(iterable) for iterable in iterables]
    for index in range(max([len(pool) for pool in pools], default=0)):
        yield tuple([pool[index] if index < len(pool) else fillvalue for pool in pools])
