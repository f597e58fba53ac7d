"""An integer argument that counts a loop's trips is an input from the first capture."""

import dataclasses
import math

import pytest
from capture.agreement import assert_same

import hybridize as hz

pytestmark = pytest.mark.usefixtures("evaluated")


def over_a_range(x, count):
    if count < 0:
        raise ValueError("negative")
    for _ in range(count - 1):
        x = x * 2
    return x


def up_to_a_length(x, count):
    total = len(x) + count
    while len(x) < total:
        x = hz.cat([x, x[-1:] + 1])
    return x


def with_a_break(x, count):
    items = []
    while True:
        items.append(x.sum() + len(items))
        if len(items) >= count or items[-1] > 12:
            break
    return hz.stack(items)


@dataclasses.dataclass
class Limit:
    most: int


def through_an_object(x, count):
    limit = Limit(count)
    return hz.stack([x * index for index in range(limit.most)])


def yielding(x, count):
    for index, _ in enumerate(range(count)):
        yield index


def explicit(x, count):
    return hz.while_loop(lambda i, y: i < count, lambda i, y: (i + 1, y * 2), (hz.tensor(0), x))[1]


@pytest.mark.parametrize("first", [2, 20])
@pytest.mark.parametrize(
    "function",
    [over_a_range, up_to_a_length, with_a_break, through_an_object, yielding, explicit],
)
def test_a_new_count_is_no_new_capture(function, first):
    static, x = hz.to_static(function), hz.tensor([1.0, 2.0])
    whole = list if function is yielding else hz.Tensor.tolist
    for count in (first, 1, 5, 30):
        assert whole(static(x, count=count)) == whole(function(x, count))
    assert static.captures == 1


def test_other_integers_stay_constants():
    def function(x, width, axis, count):
        for _ in range(count):
            x = x.reshape(-1, width).cumsum(axis).reshape(-1)
        return x

    static, x = hz.to_static(function), hz.arange(6.0)
    for count in (2, 3):
        assert_same(static(x, 3, 1, count), function(x, 3, 1, count))
    assert static.captures == 1
    assert [value.name for value in static.entries[0].runner.graph.parameters] == ["x", "count"]


def test_a_loop_that_needs_the_number_itself_still_has_it():
    def named(x, count):
        return {f"power {n}": x**n for n in range(count)}

    def factorial(x, count):
        product = 1
        for n in range(1, count + 1):
            product *= n
        return x, product

    x = hz.tensor([2.0])
    assert_same(hz.to_static(named)(x, 3), named(x, 3))
    assert hz.to_static(factorial)(x, 25)[1] == math.factorial(25)
