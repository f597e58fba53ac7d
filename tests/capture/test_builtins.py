"""The models of built-ins and of the standard library, against the real ones."""

# ruff: noqa: UP031

import collections
import contextlib
import copy
import functools
import itertools
import math
import operator
import random

import numpy as np
import pytest
from capture.agreement import VECTORS, assert_agrees

import hybridize as hz

Pair = collections.namedtuple("Pair", "a b")


class Plain:
    def __init__(self, value):
        self.value = value


def deep_copies_share(x):
    row, maybe = [1], x * 2 if x.sum() > 3 else None
    made = copy.deepcopy([row, Plain(row), maybe, [int(item) for item in x], list(x)])
    made[0].append(len(x))
    return row, made[1].value, made[2:]


def copies_lack_deleted_attributes(x):
    original = Plain(1)
    original.gone = original.maybe = 2
    del original.gone
    if x.sum() > 3:
        del original.maybe
    made = copy.deepcopy(original), copy.copy(original)
    return [hasattr(one, name) for one in made for name in ("value", "gone", "maybe")]


def pools_are_snapshots(x):
    pool, seen = [1, 2, 3], []
    for pair in itertools.chain(itertools.combinations(pool, 2), itertools.product(pool, (0,))):
        seen.append(pair)
        pool[2] = 9
    return seen


def iterators_advance_lazily(x):
    items = iter([1, 2, 3, 4, 5, 6, 7, 8])
    skipped, first = list(itertools.islice(items, 3, 1)), next(itertools.cycle(items))
    return skipped, first, list(itertools.zip_longest(items, items, items))


def bounded_deques(x):
    recent = collections.deque([1], 2)
    recent += [2, len(x)]
    return list(recent), recent == collections.deque([2, 4]), recent == [2, 4]


def operators_change_in_place(x):
    items = [1]
    operator.setitem(items, 0, len(x))
    return functools.reduce(operator.iadd, [[2], [3]], items), items, operator.is_(items, items)


def counted(log):
    try:
        yield 1
        yield 2
        return 5
    finally:
        log.append("closed")


def generators_return_and_close(x):
    log = []
    with contextlib.closing(counted(log)) as items:
        next(items)
    items = counted(log)
    try:
        next(items), next(items), next(items)
    except StopIteration as stop:
        return stop.value, log


SAMPLES = {
    "deepcopy": deep_copies_share,
    "deleted": copies_lack_deleted_attributes,
    "pools": pools_are_snapshots,
    "lazy": iterators_advance_lazily,
    "deque": bounded_deques,
    "operator": operators_change_in_place,
    "generator": generators_return_and_close,
    "fromkeys": lambda x: dict.fromkeys("ab", len(x)),
    "views": lambda x: ({1: len(x)}.items() == {1: 4}.items(), {1: 2}.keys() == [1]),
    "ranges": lambda x: (range(len(x)) == range(4), range(2) != range(len(x))),
    "vars": lambda x: vars(Plain(len(x))) == vars(Plain(4)),
    "order": lambda x: collections.OrderedDict(a=1, b=2) == collections.OrderedDict(b=2, a=1),
    "accumulate": lambda x: list(itertools.accumulate([None, 1], lambda a, b: len(x))),
    "str": lambda x: (str(collections.deque([1], 2)), str(collections.OrderedDict(a=1))),
    "gcd": lambda x: math.gcd(12, len(x), 8),
    "hypot": lambda x: (math.hypot(float(x[0])), math.hypot(float(x[0]), 2, 3)),
    "pole": lambda x: math.pow(len(x) - 1, -1),
    "empty": lambda x: max([int(item) for item in x if item > 3]),
    "missing": lambda x: [4, 1].index(len(x)),
    "domain": lambda x: (math.log(len(x) - 1), math.acos(float(x[0]))),
    "foreach": lambda x: hz.foreach(lambda row, s: (Pair(row.b, s + row.a), s), Pair(x, -x), 1),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_equals_python(name, evaluated):
    assert_agrees(SAMPLES[name])


@pytest.mark.skipif(not hasattr(functools, "Placeholder"), reason="needs Python 3.14")
def test_a_partial_with_placeholders(evaluated):
    less_one = functools.partial(operator.sub, functools.Placeholder, 1)
    assert_agrees(lambda x: (less_one(x), functools.partial(pow, functools.Placeholder, 2)(len(x))))


def test_text(capsys, evaluated):
    def talk(x):
        table, n = {1: len(x)}, len(x)
        print(table.keys(), table.values(), table.items(), range(n), vars(Plain(n)))
        print("%s" % x, "%.2f" % x[0], "%05s|%-05d|%+05d|%10.3e" % (n, n, n, n))
        print("%.3d %#x %a" % (1, 255, "\xe9"), f"{chr(233)!a}")

    static = hz.to_static(talk)
    for values in VECTORS:
        talk(hz.tensor(values))
        expected = capsys.readouterr().out
        static(hz.tensor(values))
        assert capsys.readouterr().out == expected


def test_native_rounding_is_pythons_to_the_bit():
    def rounded(x, n):
        x, n = float(x), int(n)
        return [round(x, d) for d in (-2, 0, 1, 2, 3)], round(n, -1), round(n, 2)

    rng, static = random.Random(0), hz.to_static(rounded)
    ties = [rng.randrange(-9999, 9999, 2) * 5 / 10 ** rng.randint(-1, 4) for _ in range(500)]
    for x in [1.115, 2.675, -0.004, 1e308, math.inf, 2.0**52 + 1, *ties]:
        arguments = hz.tensor(x, hz.float64), hz.tensor(rng.randrange(-(2**62), 2**62))
        assert repr(static(*arguments)) == repr(rounded(*arguments))


def test_native_sums_and_tails_keep_their_precision():
    static = hz.to_static(lambda x: (math.fsum(x.tolist()), math.erfc(x[1])))
    for middle in (-3.0, 1.0, 1.99, 2.0, 5.8, 20.0, math.inf):
        items = [1e16, middle, -1e16]
        total, tail = static(hz.tensor(items, hz.float64))
        assert total == math.fsum(items)
        assert tail == pytest.approx(math.erfc(middle), rel=1e-12, abs=0)


def test_an_outside_list_that_is_added_to_and_then_emptied(evaluated):
    log = [7]
    hz.to_static(lambda x: (log.append(1), log.clear(), log.append(2)))(hz.ones(1))
    assert log == [2]


def abandons(x):
    return next(counted([]))


def abandons_in_a_loop(x):
    for _ in x:
        x = x + next(counted([]))
    return x


def asks_for_a_cause(x):
    try:
        raise KeyError from ValueError()
    except KeyError as error:
        return error.__cause__


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (abandons, "left unfinished"),
        (abandons_in_a_loop, "left unfinished"),
        (asks_for_a_cause, "__cause__"),
        (lambda x: [1, 2, 1].index(1, 1), "with these arguments"),
        (lambda x: collections.deque([1], 1) * 2, "deque.__mul__"),
        (lambda x: operator.iconcat([], [1]), "operator.iconcat"),
        (lambda x: np.add.at(np.zeros(2), [0], 1), "hz.eager"),
    ],
)
def test_what_has_no_model_is_refused(function, reason, evaluated):
    with pytest.raises(hz.CaptureError, match=reason):
        hz.to_static(function)(hz.ones(2))
