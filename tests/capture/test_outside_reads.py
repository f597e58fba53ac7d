"""Outside state that is reached in unusual ways is still seen to change."""

import argparse
import builtins
import itertools
import math
import random
import sys
import threading
import time
import types
import weakref
from unittest import mock

import numpy as np
import pytest
from capture.agreement import assert_same

import hybridize as hz
from hybridize.nn import functional as F

pytestmark = pytest.mark.usefixtures("evaluated")
X = hz.tensor([1.0, -2.0])
config = types.ModuleType("config")


@pytest.mark.parametrize(
    ("function", "owner", "name", "value"),
    [
        (lambda x: x * getattr(config, "scale", 1), config, "scale", 3),
        (lambda x: x * getattr(config, "scale", 1), config, "__getattr__", lambda name: 4),
        (lambda x: x * vars(config).get("scale", 1), config, "scale", 3),
        (lambda x: x * ("scale" in dir(config)), config, "scale", 3),
        (lambda x: x * hasattr(sys, "my_flag"), sys, "my_flag", True),
        (lambda x: x * getattr(builtins, "SCALE", 1), builtins, "SCALE", 3),
        (lambda x: x * ord("a"), builtins, "ord", lambda c, real=ord: real(c) + (c == "a")),
        (lambda x: F.relu(x), F, "relu", lambda x: x),
        (lambda x: hz.exp(x), hz, "exp", lambda x: x),
        (lambda x: x * float(np.cbrt(8)), np, "cbrt", lambda x: x),
        (lambda x: x * math.tau, math, "tau", 6.0),
        (lambda x: x.tanh(), hz.Tensor, "tanh", lambda x: x),
        (lambda x: x @ x, hz.Tensor, "__matmul__", lambda x, y: x * y),
        (lambda x: x * sys.float_info.radix * len(sys.argv), sys, "argv", ["a"] * 50),
    ],
)
def test_a_patch_is_seen_and_so_is_its_end(function, owner, name, value):
    for starts_patched in (False, True):
        static = hz.to_static(function)
        if not starts_patched:
            static(X)
        with mock.patch.object(owner, name, value, create=True):
            patched = function(X)
            assert_same(static(X), patched)
        assert_same(static(X), function(X))
        assert patched.tolist() != function(X).tolist()


def test_a_write_to_a_library_module_is_read_back(monkeypatch):
    monkeypatch.setattr(sys, "my_count", 0, raising=False)

    @hz.to_static
    def function():
        sys.my_count += 1
        return sys.my_count

    assert [function() for _ in range(3)] == [1, 2, 3]


class AttrDict(dict):
    def __init__(self, **items):
        super().__init__(**items)
        self.__dict__ = self


def as_attr_dict():
    state = AttrDict(step=1)
    return state, state


def as_namespace():
    state = argparse.Namespace(step=1)
    return state, vars(state)


@pytest.mark.parametrize("make", [as_attr_dict, as_namespace])
@pytest.mark.parametrize("is_argument", [False, True])
def test_keys_and_attributes_of_one_dict(make, is_argument):
    def outcomes(wrap):
        state, items = make()

        def function(x, given):
            table = given if is_argument else items
            table["step"] += 1
            if x.sum() > 0:
                state.step *= 2
            table["new"] = state.step
            return x * state.new + table["step"]

        function = wrap(function)
        return [function(x, items if is_argument else None) for x in (X, -X, X, -X)], dict(items)

    assert_same(outcomes(hz.to_static), outcomes(lambda function: function))


def test_two_objects_with_one_dict():
    a, b = argparse.Namespace(n=0), argparse.Namespace()
    b.__dict__ = vars(a)

    @hz.to_static
    def function():
        a.n += 1
        return b.n

    assert [function() for _ in range(3)] == [1, 2, 3]


def test_a_replaced_array_stays_an_array():
    state = types.SimpleNamespace()
    exact = hz.to_static(lambda x: x * float(state.counts.sum() / 2 - 2**24 + state.n / 2 - 2**24))
    masked = hz.to_static(lambda x: (x * state.mask, state.mask))
    for i in range(6):
        state.counts, state.n = np.array([2**25, 2 * i + 1]), np.int64(2**25 + 1 + 2 * i)
        state.mask = np.full(2, i, np.float32)
        assert exact(hz.ones(1)).item() == 2 * i + 1
        product, mask = masked(X)
        assert product.tolist() == [i, -2 * i] and mask is state.mask
    assert masked.captures == 3


class Local(threading.local):
    scale = 1


@pytest.mark.parametrize("kind", [threading.local, Local])
def test_each_thread_sees_its_own_locals(kind):
    local, found = kind(), []

    @hz.to_static
    def function(x):
        local.calls = getattr(local, "calls", 0) + 1
        return x * getattr(local, "scale", 1)

    def work(scale):
        first = function(X)[0].item()
        local.scale = scale
        found.append((first, function(X)[0].item(), local.calls))

    for scale in (2, 3):
        thread = threading.Thread(target=work, args=(scale,))
        thread.start()
        thread.join()
    assert found == [(1, 2, 2), (1, 3, 2)]


def test_weak_references():
    layer = hz.nn.Linear(2, 2)
    proxy, reference = weakref.proxy(layer), weakref.ref(layer)
    function = lambda x: proxy(x) * proxy.scale + reference().scale  # noqa: E731
    static = hz.to_static(function)
    for layer.scale in (2, 3):
        assert_same(static(X), function(X))


def with_backward(rule):
    class Custom(hz.Function):
        @staticmethod
        def forward(ctx, x):
            return x * 1

        @staticmethod
        def backward(ctx, grad):
            return rule(grad)

    return lambda x: Custom.apply(x).sum()


RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    "rule",
    [
        lambda g: g * np.random.rand(),
        lambda g: g * sum([random.random() for _ in range(2)]),
        lambda g: g * RNG.normal(),
        lambda g: g * np.random.default_rng().normal(),
        lambda g: g * time.time(),
        lambda g, ticks=itertools.count(): g * next(ticks),  # noqa: B008
    ],
)
def test_a_backward_that_cannot_be_repeated_is_refused(rule):
    x, loss = hz.tensor([1.0], requires_grad=True), with_backward(rule)
    result = hz.to_static(loss)(x)
    with pytest.raises(hz.CaptureError, match="only once"):
        result.backward()
    with pytest.raises(hz.CaptureError, match="only once"):
        hz.to_static(lambda x: hz.grad(loss(x), x))(x)


def test_a_backward_sees_arrays_and_draws_with_our_generator():
    x, scale = hz.tensor([1.0], requires_grad=True), np.ones(1, np.float32)
    static = hz.to_static(with_backward(lambda g: g * scale))
    for scale[0] in (2, 3):
        assert hz.grad(static(x), x).item() == scale[0]
    loss = with_backward(lambda g: g * hz.random.rand(1) * float(np.sqrt(4)))
    noisy = hz.to_static(lambda x: hz.grad(loss(x), x))
    assert len({noisy(x).item() for _ in range(3)}) == 3


def test_a_backward_sees_the_objects_in_its_context():
    class Reverse(hz.Function):
        @staticmethod
        def forward(ctx, x, layer):
            ctx.layer = layer
            return x * 1

        @staticmethod
        def backward(ctx, grad):
            return grad * -ctx.layer.strength, None

    x, layer = hz.tensor([1.0], requires_grad=True), hz.nn.Module()
    static = hz.to_static(lambda x: Reverse.apply(x, layer).sum())
    for layer.strength in (0.5, 2.0):
        assert hz.grad(static(x), x).item() == -layer.strength


def test_classes_that_compute_attributes_or_are_exchanged():
    table = {"k": 1}

    class Meta(type):
        def __getattr__(cls, name):
            return table[name] if name in table else type.__getattribute__(cls, name)

    class First(metaclass=Meta):
        __slots__ = ()
        level = 1

    class Second(metaclass=Meta):
        __slots__ = ()
        level = 2

    item = First()
    functions = [lambda: First.k, lambda: item.level, lambda: isinstance(item, Second)]
    statics = list(map(hz.to_static, functions))
    assert [static() for static in statics] == [1, 1, False]
    table["k"], item.__class__ = 5, Second
    assert [static() for static in statics] == [5, 2, True]
