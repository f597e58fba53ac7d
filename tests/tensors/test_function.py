"""User-defined gradients, against the same class on PyTorch."""

import pytest
import torch
from tensors.modes import assert_same, free_types

import hybridize as hz
from hybridize._ops.replay import rebuild, run_graph
from hybridize._ops.trace import trace_function


class Rules:
    """A backward pass that is not the derivative, and uses all that a context can hold."""

    @staticmethod
    def forward(ctx, x, scale, y):
        grown = (x * y).exp()
        ctx.save_for_backward(x, grown)
        ctx.notes = {"scale": scale, "rows": x.shape[0], "large": x > 0.5}
        return grown, x * scale, x.argmax()

    @staticmethod
    def backward(ctx, first, second, _):
        x, grown = ctx.saved_tensors
        rows, scale, large = (ctx.notes[key] for key in ("rows", "scale", "large"))
        return first * grown * rows - second * scale * large, None, first * x * x


class Ours(Rules, hz.Function):
    pass


class Theirs(Rules, torch.autograd.Function):
    pass


def loss(function):
    def compute(x, y):
        grown, scaled, _ = function.apply(x, 3, y)
        return (grown * scaled).sum()

    return compute


def derivatives(xp, grad, compute):
    data = ([[0.1, 0.7], [0.9, 0.2], [0.3, 0.4]], [0.5, -1.0])
    leaves = [xp.tensor(item, dtype=xp.float64, requires_grad=True) for item in data]
    value = compute(*leaves)
    first = grad(value, leaves, create_graph=True)
    second = grad(sum((g * g).sum() for g in first), leaves)
    return [t.detach().numpy() for t in (value, *first, *second)]


def as_graph(*tensors):
    graph = trace_function(loss(Ours), free_types(tensors))
    return run_graph(rebuild(graph), tensors)[0]


@pytest.mark.parametrize("compute", [loss(Ours), as_graph])
def test_against_pytorch(compute):
    expected = derivatives(torch, torch.autograd.grad, loss(Theirs))
    assert_same(derivatives(hz, hz.grad, compute), expected)


def with_backward(rule):
    methods = {"forward": staticmethod(lambda ctx, x: x), "backward": staticmethod(rule)}
    return type("Custom", (hz.Function,), methods).apply


def test_an_argument_may_be_returned_as_it_is():
    x = hz.ones(2, requires_grad=True)
    assert hz.grad(with_backward(lambda ctx, g: -g)(x).sum(), x).tolist() == [-1, -1]


@pytest.mark.parametrize("rule", [lambda ctx, g: (g, g), lambda ctx, g: g.sum()])
def test_a_wrong_backward_is_named(rule):
    with pytest.raises(hz.HybridizeError, match="Custom.backward returned"):
        with_backward(rule)(hz.ones(2, requires_grad=True)).sum().backward()


SETTINGS = {"scale": 1.0}


class Reverse(hz.Function):
    strength = 1.0

    @staticmethod
    def forward(ctx, x):
        return x * 1

    @staticmethod
    def backward(ctx, grad):
        return -Reverse.strength * SETTINGS["scale"] * grad


@pytest.mark.parametrize("inside", [False, True])
def test_a_graph_sees_changes_to_what_backward_reads(monkeypatch, inside):
    def gradient(x):
        return hz.grad(Reverse.apply(x).sum(), x)

    static = hz.to_static(gradient if inside else Reverse.apply)
    for strength, scale in [(1.0, 1.0), (2.0, 1.0), (3.0, 1.0), (3.0, 5.0), (1.0, 1.0)]:
        monkeypatch.setattr(Reverse, "strength", strength)
        monkeypatch.setitem(SETTINGS, "scale", scale)
        x = hz.tensor([1.0], requires_grad=True)
        found = static(x) if inside else hz.grad(static(x).sum(), x)
        assert found.item() == -strength * scale
    assert static.captures == 4


def test_backward_gets_the_context_as_forward_left_it():
    class Scaled(hz.Function):
        @staticmethod
        def forward(ctx, x, factors):
            ctx.factors = factors
            return x * factors[-1]

        @staticmethod
        def backward(ctx, grad):
            return grad * ctx.factors.pop(), None

    x, factors = hz.ones((), requires_grad=True), [2.0, 3.0]
    y = Scaled.apply(x, factors)
    factors[-1] = 5.0
    assert [hz.grad(y, x).item() for _ in range(2)] == [3, 3]
