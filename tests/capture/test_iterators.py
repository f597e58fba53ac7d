"""Ranges, iterators over lists that change, and the text of containers, against Python's."""

# ruff: noqa: UP031

import collections
import itertools

import pytest
from capture.agreement import assert_agrees

import hybridize as hz

pytestmark = pytest.mark.usefixtures("evaluated")


def described(items):
    return type(items) is range, items.start, items.stop, items.step, len(items)


@pytest.mark.parametrize("step", [None, 2, -1, -3])
def test_a_slice_of_a_range_is_a_range(step):
    def sliced(x):
        bounds = itertools.product((None, -3, 1, 9), (None, -9, -1, 2))
        return [described(range(3, 3 + 2 * len(x), 2)[a:b:step]) for a, b in bounds]

    assert_agrees(sliced)


def test_a_slice_of_a_range_with_bounds_from_data():
    def sliced(x):
        part = range(10, 0, -2)[int(x[0]) : int(x[1]) : int(x[2])]
        return described(part), list(part), part == range(8, 2, -2)

    inputs = itertools.product((-7, -2, 1, 8), (-7, -1, 0, 4), (-2, 0, 1))
    assert_agrees(sliced, [list(row) for row in inputs])


def test_the_methods_of_a_range():
    assert_agrees(lambda x: (range(len(x)).count(3), range(1, len(x), 2).index(3)))


def lists(x):
    """One of a known length, and one of a length that only the run knows."""
    return {"known": [1, 2, 3, 4], "long": list(range(70)), "run": [int(item) for item in x]}


KINDS = pytest.mark.parametrize("kind", ["known", "long", "run"])
WRAPPERS = {
    "plain": lambda items: items,
    "enumerate": lambda items: (i + item for i, item in enumerate(items)),
    "zip": lambda items: (a + b for a, b in zip(items, range(99), strict=False)),
}


@KINDS
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_an_iterator_that_ran_out_stays_so(kind, wrapper):
    def grows(x):
        items = lists(x)[kind]
        iterator = iter(WRAPPERS[wrapper](items))
        total = next(iterator) + sum(iterator)
        items.append(5)
        return total, next(iterator, -1), list(iterator)

    assert_agrees(grows)


def test_an_iterator_resumes_only_if_it_had_not_run_out():
    def grows(x):
        items = [1, 2]
        iterator, pairs = iter(items), enumerate(items)
        for _ in x:
            next(iterator, None), next(pairs, None)
        items.append(5)
        return next(iterator, -1), next(pairs, (-1, -1))

    assert_agrees(grows)


@KINDS
@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("dropped", [1, 2])
def test_reversed_stops_when_its_list_has_shrunk(kind, wrapper, dropped):
    def shrinks(x):
        items, seen = lists(x)[kind], []
        for item in WRAPPERS[wrapper](reversed(items)):
            seen.append(item)
            if x[0] > 0:
                del items[-dropped:]
        return seen, items

    assert_agrees(shrinks)


@KINDS
def test_reversed_stays_stopped(kind):
    def shrinks(x):
        items = lists(x)[kind]
        stepped, looped, late = reversed(items), items.__reversed__(), reversed(items)
        if x[0] > 0:
            items.pop()
        found = next(stepped, -1), list(looped)
        items.append(9)
        return found, next(stepped, -1), next(looped, -1), list(late)

    assert_agrees(shrinks)


class Boxed:
    def __init__(self, items):
        self.items = items

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        return self.items[index]


class Stubborn(list):
    def __reversed__(self):
        return iter(self)


def test_reversed_on_classes_of_the_user():
    def shrinks(x):
        items, seen = [1, 2, 3, len(x)], []
        for item in reversed(Boxed(items)):
            seen.append(item)
            del items[-2:]
        return seen, list(reversed(Stubborn([1, len(x)])))

    assert_agrees(shrinks)


class Table(dict):
    pass


class Bag(set):
    pass


def test_containers_print_as_their_own_class(capsys):
    outside = collections.defaultdict(int, b=2)

    def talk(x):
        groups = collections.defaultdict(list)
        groups["a"].append(len(x))
        print(groups, [outside], f"{collections.defaultdict()!r}", Table(a=x), Stubborn([x]))

    talk(hz.ones(2))
    expected = capsys.readouterr().out
    hz.to_static(talk)(hz.ones(2))
    assert capsys.readouterr().out == expected


@pytest.mark.parametrize(
    "show",
    [
        lambda: ascii(collections.defaultdict(int)),
        lambda: "%(a)s" % collections.defaultdict(int),
        lambda: str(collections.deque([collections.defaultdict(int)])),
        lambda: str(Bag([1])),
    ],
)
def test_text_that_would_lose_the_class_is_refused(show):
    with pytest.raises(hz.CaptureError, match="plain dict, list or set"):
        hz.to_static(lambda x: show())(hz.ones(1))
