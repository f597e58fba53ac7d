"""`hz.checkpoint` changes what is kept, and nothing else."""

import tracemalloc

import numpy as np
import pytest

import hybridize as hz
from hybridize import nn
from hybridize._autodiff import plans
from hybridize._autodiff.tracing import GradientTrace
from hybridize._ir import Symbol, TensorType, dtypes
from hybridize._ops.trace import trace_function


def plainly(function, *args):
    return function(*args)


class Net(nn.Module):
    def __init__(self, call):
        super().__init__()
        self.call = call
        self.first = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(0.3), nn.Tanh())
        self.second = nn.Linear(4, 4)

    def shrink(self, h):
        while hz.max(hz.abs(h)) > 0.6:
            h = self.call(hz.sin, h * 0.5 + 0.01 * self.second(h))
        return {"state": h, "both": (h, hz.exp(h))}

    def forward(self, x):
        found = self.call(self.shrink, self.call(self.first, x))
        return hz.sum(found["state"] * found["both"][1])


def after_one_step(call, how):
    hz.manual_seed(0)
    net, x = Net(call), hz.random.randn(5, 3)
    if how == "step":
        hz.to_static(lambda x: net(x).backward())(x)
    else:
        if how != "imperative":
            (net if how == "module" else net.first).hybridize()
        net(x).backward()
    return [*(p.grad for p in net.parameters()), *net.buffers()]


@pytest.mark.parametrize("how", ["imperative", "inner module", "module", "step"])
def test_gradients_statistics_and_masks_are_as_without_it(how):
    found, expected = after_one_step(hz.checkpoint, how), after_one_step(plainly, "imperative")
    for actual, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-5)


def chain(x):
    for _ in range(8):
        x = hz.sin(x)
    return x


def test_second_derivatives_with_inputs_that_depend_on_each_other():
    def curvature(call):
        x = hz.tensor([0.3, 0.9], requires_grad=True)
        y = call(lambda a, b: chain(a * b), x, hz.exp(x))
        return hz.grad(hz.grad(y.sum(), x, create_graph=True).sum(), x)

    np.testing.assert_allclose(curvature(hz.checkpoint), curvature(plainly), rtol=1e-5)


def test_the_tape_lets_go_of_inner_values():
    def held(call):
        x = hz.tensor(np.ones(10_000), requires_grad=True)
        tracemalloc.start()
        result = call(chain, x)
        size = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        return size / result.numpy().nbytes

    assert held(plainly) >= 8
    assert held(hz.checkpoint) < 2


def test_a_forward_graph_saves_no_inner_values():
    def residuals(call):
        types = [TensorType(dtypes.float32, (Symbol(),))]
        graph = trace_function(lambda x: call(chain, hz.exp(x)), types, GradientTrace())
        return len(plans.split(graph, [True], [0]).residuals)

    assert (residuals(plainly), residuals(hz.checkpoint)) == (8, 1)
