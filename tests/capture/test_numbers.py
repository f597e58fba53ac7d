"""Python's numbers and NumPy's functions of sizes in a graph, against the real ones."""

import itertools
import math
import operator

import numpy as np
import pytest
from capture.agreement import VECTORS, assert_same

import hybridize as hz

INTEGERS = [0, 1, -1, 3, -7, 64, 2**53 + 1, -(2**53) - 1, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -0.0, 0.5, -2.0, 400.0, 1e3, 2.0**53, 2.0**63, -(2.0**63)]
FLOATS += [math.inf, -math.inf, math.nan]
ORDERS = [operator.eq, operator.lt, operator.ge]
DIVISIONS = [operator.floordiv, operator.mod]


def outcome(function, *numbers):
    tensors = [hz.tensor(n, hz.float64 if type(n) is float else hz.int64) for n in numbers]
    try:
        result = function(*tensors)
    except (OverflowError, ZeroDivisionError, ValueError) as error:
        return next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins")
    except hz.CaptureError:
        return complex
    if type(result) is int and not -(2**63) <= result < 2**63:
        return OverflowError
    return complex if type(result) is complex else repr(result)


@pytest.mark.parametrize(
    ("function", "lefts", "rights"),
    [
        *((function, INTEGERS, FLOATS) for function in ORDERS),
        *((function, FLOATS, INTEGERS) for function in ORDERS),
        *((function, INTEGERS, INTEGERS) for function in DIVISIONS),
        *((function, FLOATS, FLOATS) for function in DIVISIONS),
        (operator.pow, FLOATS, [0.0, 2.0, -1.0, 400.0, -400.0, math.inf, math.nan]),
        (operator.pow, [-4.0, 4.0, 0.0, math.inf], [0.5, -0.5]),
        (operator.rshift, INTEGERS, [-1, 0, 1, 63, 64, 2000]),
        (operator.lshift, [0, 1, -3], [-1, 0, 1, 61, 64, 2000]),
        (lambda a, b: a**-b, [0, 2, 10, -2], [0, 2, -2]),
        (lambda a, b: abs(a), INTEGERS, [0]),
        (lambda a, b: (a == 2.0**53, b < 2**53 + 1), INTEGERS, FLOATS),
    ],
)
def test_the_edges_of_arithmetic(function, lefts, rights):
    def on_items(a, b):
        return function(a.item(), b.item())

    static = hz.to_static(on_items)
    pairs = itertools.product(lefts, rights)
    found = [(pair, outcome(static, *pair), outcome(on_items, *pair)) for pair in pairs]
    assert [row for row in found if row[1] != row[2]] == []


def test_an_integer_power_that_turns_out_a_float_is_refused():
    with pytest.raises(hz.CaptureError, match="Make the base a float"):
        hz.to_static(lambda n: 10 ** n.item())(hz.tensor(-2))


def test_sum_rounds_as_this_python_does():
    def sums(x):
        items = x.tolist()
        mixed = [items[0], 1, items[1], True, items[2]]
        return sum(items), sum(items, 0.25), sum(mixed), sum([items[0] / 10] * 10), sum([0.1] * 10)

    static = hz.to_static(sums)
    for items in ([1e16, 1.0, -1e16], [1.0, 0.1, 0.2, 0.3], [math.inf, 1.0, 2.0], [1e308] * 3):
        x = hz.tensor(items, hz.float64)
        assert repr(static(x)) == repr(sums(x))


OF_SIZES = [
    lambda x: (np.prod(x.shape), np.prod(list(x.shape), dtype=float), math.prod(x.shape)),
    lambda x: (np.sum(x.shape), np.mean(x.shape), np.max(x.shape), np.min((len(x), 2.5))),
    lambda x: (np.sqrt(len(x)), np.log2(len(x)), np.ceil(len(x) / 4).astype(int)),
    lambda x: (np.clip(len(x), 2, 5), np.round(len(x) / 4), np.round(len(x) / 7, 2)),
    lambda x: (np.gcd(len(x), 6), np.lcm(6, len(x)), np.exp2(len(x)), np.rint(len(x) / 4)),
    lambda x: (x.reshape(np.prod(x.shape)), x / np.prod(x.shape), x * np.sqrt(np.prod(x.shape))),
]


@pytest.mark.parametrize("function", OF_SIZES)
def test_numpy_on_sizes_needs_one_graph(function, evaluated):
    static = hz.to_static(function)
    for values in VECTORS:
        x = hz.tensor([values] * 3).T
        expected = [n.item() if isinstance(n, np.generic) else n for n in function(x)]
        assert_same(list(static(x)), expected)
    assert static.captures == 1
