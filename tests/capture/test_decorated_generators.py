"""`no_grad` and its kin as decorators of generator functions."""

import inspect

import pytest
from capture.agreement import VECTORS, assert_agrees

import hybridize as hz


def modes_seen(library, decorator, ending):
    log = []

    def note(*more):
        log.append((library.is_grad_enabled(), *more))

    @decorator
    def steps():
        try:
            note((yield 1))
            with library.enable_grad():
                note()
                yield 2
                note()
            yield 3
        except KeyError:
            note("caught")
            yield 4
        finally:
            note("closed")
        return 5

    items = steps()
    note(inspect.isgeneratorfunction(steps), steps.__name__, next(items))
    note(items.send("sent"))
    with library.no_grad():
        note(next(items))
    try:
        note(ending(items))
    except (StopIteration, ValueError) as error:
        note(repr(error))
    note(items.close())
    return log


@pytest.mark.parametrize(
    "ending",
    [next, lambda g: g.close(), lambda g: g.throw(KeyError()), lambda g: g.throw(ValueError())],
)
@pytest.mark.parametrize(
    "make", [lambda x: x.no_grad(), lambda x: x.enable_grad(), lambda x: x.set_grad_enabled(False)]
)
def test_the_modes_are_pytorchs(make, ending):
    torch = pytest.importorskip("torch")
    assert modes_seen(hz, make(hz), ending) == modes_seen(torch, make(torch), ending)


def doubles(x):
    for item in x:
        yield item * 2


frozen_doubles = hz.no_grad()(doubles)


def looped(x):
    total = x.sum()
    for item in frozen_doubles(x):
        total = total + item * x[0]
    return total


def stepped(x):
    return next(frozen_doubles(x)) * x.sum()


def decorated_inside(x):
    return sum(hz.no_grad()(doubles)(x)) * x.sum()


@pytest.mark.parametrize("function", [looped, stepped, decorated_inside])
def test_a_graph_cuts_the_same_gradients(function, evaluated):
    static = assert_agrees(function)
    for values in VECTORS:
        x = hz.tensor(values, requires_grad=True)
        assert hz.grad(static(x), x).tolist() == pytest.approx(hz.grad(function(x), x).tolist())
