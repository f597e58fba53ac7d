"""`backward()`, `.grad` and `hz.grad` inside `to_static`, against the same imperative code."""

import numpy as np
import pytest

import hybridize as hz
from hybridize._errors import GradientError

BATCHES = [[1.0, 2.0, -0.5], [-1.0, 0.5, -2.0], [0.3, 0.1, 0.7], [-0.2, -0.4, 0.1]]


def arrays(value):
    if isinstance(value, tuple | list):
        return [array for item in value for array in arrays(item)]
    return [None if value is None else np.array(value)]


def history(make, wrap):
    """All that can be seen after each of several calls."""
    a = hz.tensor([0.5, -1.0, 2.0], requires_grad=True)
    b = hz.tensor([1.5, 0.25, -0.5], requires_grad=True)
    function, seen = wrap(make(a, b)), []
    for batch in BATCHES:
        result = function(hz.tensor(batch))
        seen += arrays([result, a, b, a.grad, b.grad, a.requires_grad, b.requires_grad])
    return function, seen


def accumulates(a, b):
    def function(x):
        hz.sum(hz.sin(a * x)).backward()
        hz.sum(a * a).backward()

    return function


def reaches_one_or_the_other(a, b):
    optimizer = hz.optim.AdamW([a, b], lr=0.1, weight_decay=0.5)

    def function(x):
        optimizer.zero_grad()
        if x.sum() > 0:  # noqa: SIM108
            loss = hz.sum(a * a * x)
        else:
            loss = hz.sum(hz.exp(b * x))
        loss.backward()
        hz.nn.utils.clip_grad_norm_([a, b], 0.5)
        optimizer.step()
        return loss

    return function


def clears_last(a, b):
    optimizer = hz.optim.SGD([a, b], lr=0.1, momentum=0.9, weight_decay=0.1)

    def function(x):
        hz.sum(hz.tanh(a * x)).backward()
        optimizer.step()
        optimizer.zero_grad()

    return function


def backward_in_a_branch(a, b):
    def function(x):
        y = hz.exp(a * x)
        if x.sum() < 0:
            hz.sum(y * b).backward()

    return function


def backward_in_a_loop(a, b):
    def function(x):
        scale = hz.exp(b)
        for value in x[x > 0]:
            hz.sum(hz.sin(a * value) * scale).backward()

    return function


def trains_in_a_loop(a, b):
    optimizer = hz.optim.Adam([a, b], lr=0.1)

    def function(x):
        state = hz.zeros(3)
        for value in x[x > 0]:
            optimizer.zero_grad()
            state = hz.tanh(state.detach() * a + value * b)
            state.sum().backward()
            optimizer.step()
        return state

    return function


def updates_by_hand(a, b):
    def function(x):
        hz.sum(hz.tanh(a * x) * b).backward()
        for p in (a, b):
            p.grad *= 0.5
            p.grad[0] = 0.25
            with hz.no_grad():
                p -= 0.1 * p.grad
        kept = a.grad
        hz.sum(a * a).backward()
        b.grad = None
        return kept

    return function


def skips_by_hand(a, b):
    def function(x):
        a.grad = b.grad = None
        for value in x[x > 0.5]:
            hz.sum(hz.sin(a * value)).backward()
        if x[0] < 0.5:
            hz.sum(b * b).backward()
        for p in (a, b):
            if p.grad is None:
                continue
            p.grad[0] = 0.25
            p.grad *= 0.5
            with hz.no_grad():
                p -= 0.1 * (p.grad + p)

    return function


def uses_several_versions_of_a_leaf(a, b):
    def function(x):
        total = hz.sum(a * a)
        for value in x[x > 0]:
            with hz.no_grad():
                a[:] = a * value
            total = total + hz.sum(hz.sin(a))
        total.backward()

    return function


def descends_on_its_own_leaf(a, b):
    def function(x):
        point = hz.zeros(3)
        while hz.max(hz.abs(point - x)) > 0.1:
            point = point.detach()
            point.requires_grad = True
            hz.sum((point - x) ** 2).backward()
            point = point - 0.25 * point.grad
        return point

    return function


def penalises_a_gradient(a, b):
    def function(x):
        x.requires_grad = True
        slope = hz.grad(hz.sum(hz.tanh(a * x) * b), x, create_graph=True)
        hz.sum(slope * slope).backward()
        return x.grad

    return function


def differentiates_dot_grad(a, b):
    def function(x):
        a.grad = None
        hz.sum(hz.sin(a * x) * b).backward(create_graph=True)
        return hz.grad(hz.sum(a.grad**2), b)

    return function


def learns_through_inner_steps(a, b):
    def function(x):
        fast = a * 1
        for value in x[x > 0]:
            fast = fast - 0.1 * hz.grad(hz.sum(hz.sin(fast * value) * b), fast, create_graph=True)
        hz.sum(fast * fast).backward()

    return function


def freezes_for_a_while(a, b):
    def function(x):
        b.requires_grad = False
        first = hz.sum(a * b * x)
        b.requires_grad = True
        (first + hz.sum(b * b)).backward()

    return function


@pytest.mark.parametrize(
    "make",
    [
        *(accumulates, reaches_one_or_the_other, clears_last, backward_in_a_branch),
        *(backward_in_a_loop, trains_in_a_loop, updates_by_hand, uses_several_versions_of_a_leaf),
        *(descends_on_its_own_leaf, penalises_a_gradient, differentiates_dot_grad),
        *(learns_through_inner_steps, freezes_for_a_while, skips_by_hand),
    ],
)
def test_a_graph_leaves_what_imperative_code_does(make):
    function, found = history(make, hz.to_static)
    for actual, expected in zip(found, history(make, lambda f: f)[1], strict=True):
        if expected is None:
            assert actual is None
        else:
            np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-6)
    assert function.captures == 1


def test_a_step_alone_sees_the_gradients_of_imperative_code():
    a, b = hz.tensor([1.0], requires_grad=True), hz.tensor([1.0], requires_grad=True)
    optimizer = hz.optim.SGD([a, b], lr=0.5, weight_decay=1.0)
    step = hz.to_static(optimizer.step)
    for parameter in (a, b, a):
        optimizer.zero_grad()
        (parameter * 2).sum().backward()
        step()
    assert (a.item(), b.item()) == (-1.25, -0.5)


def test_backward_goes_on_along_the_tape_of_an_argument():
    w = hz.tensor([1.0, 2.0], requires_grad=True)
    function = hz.to_static(lambda h: hz.sum(h * h).backward())
    function(w * 3)
    assert w.grad.tolist() == [18, 36]
    function(w)
    assert w.grad.tolist() == [20, 40]


def test_a_gradient_that_would_come_too_late_is_refused():
    w = hz.tensor([1.0, 2.0], requires_grad=True)
    optimizer = hz.optim.SGD([w], lr=0.1)

    def step(h):
        hz.sum(h * w).backward()
        optimizer.step()

    for function in (step, lambda h: hz.grad(hz.sum(h * w), w)):
        with pytest.raises(GradientError, match="computed outside"):
            hz.to_static(function)(w * 3)
    assert w.tolist() == [1, 2]


def test_a_gradient_into_earlier_trips_is_refused():
    w = hz.tensor([1.0, 2.0], requires_grad=True)

    def function(xs):
        state = hz.zeros(2)
        for x in xs[xs > 0]:
            state = hz.tanh(state * w + x)
            state.sum().backward()

    with pytest.raises(hz.HybridizeError, match="earlier trip"):
        hz.to_static(function)(hz.ones(3))


def test_a_step_that_fails_a_check_changes_nothing():
    layer = hz.nn.Linear(2, 3)
    optimizer = hz.optim.Adam(layer.parameters())

    @hz.to_static
    def step(x, labels):
        optimizer.zero_grad()
        hz.nn.functional.cross_entropy(layer(x), labels).backward()
        optimizer.step()

    def state():
        return arrays([layer.weight, layer.weight.grad, *optimizer.state[layer.weight].values()])

    step(hz.ones((1, 2)), hz.tensor([2]))
    before = state()
    with pytest.raises(IndexError):
        step(hz.ones((1, 2)), hz.tensor([3]))
    np.testing.assert_equal(state(), before)


def test_a_write_without_gradients_keeps_the_history():
    def function(x):
        y = x * 2
        with hz.no_grad():
            y += 1
        return (y * y).sum()

    static = hz.to_static(function)
    static(hz.ones(3))
    x = hz.ones(3, requires_grad=True)
    assert hz.grad(static(x), x).tolist() == hz.grad(function(x), x).tolist() == [12.0] * 3
