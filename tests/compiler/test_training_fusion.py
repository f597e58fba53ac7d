"""Statistics inside the product or window before them, and one kernel for an optimiser."""

import numpy as np
import pytest
import torch
from native import assert_same, check, normal

import hybridize as hz
from hybridize import nn
from hybridize.nn import functional as F

LAYERS = {
    "direct": ((7, 5, 3, 3), {"stride": 2}),
    "pointwise": ((70, 5, 1, 1), {}),
    "grouped": ((6, 2, 3, 3), {"groups": 3}),
    "depthwise": ((19, 1, 3, 3), {"groups": 19, "padding": 1}),
    "Winograd in one step": ((32, 32, 3, 3), {"padding": 1}),
    "Winograd in three steps": ((160, 48, 3, 3), {"padding": 1}),
}


@pytest.mark.parametrize("name", LAYERS)
def test_columns_are_reduced_inside_a_convolution(name):
    filters, options = LAYERS[name]

    def function(x, w):
        y = hz.relu(F.conv2d(x, w, **options))
        return y, y.sum(axis=(0, 2, 3)), (y * y - 1).max(axis=(0, 2, 3))

    channels, w = filters[1] * options.get("groups", 1), normal(*filters)
    cases = [
        (normal(n, channels, *size), w) for n, size in ((1, (3, 3)), (3, (23, 17)), (2, (4, 90)))
    ]
    (kernel,) = [
        k for k in check(function, *cases, fixed=(1,)).plan.main.codes if k.kind == "special"
    ]
    assert len(kernel.outputs) == 3


def test_columns_are_reduced_inside_batched_products_and_pooling():
    def product(a, b):
        return hz.tanh(a @ b), hz.tanh(a @ b).sum(axis=(0, 1))

    shapes = ((1, 1, 1, 1), (3, 130, 7, 37), (2, 0, 3, 5), (0, 4, 3, 5), (70, 100, 2, 3))
    cases = [(normal(b, m, k), normal(b, k, n)) for b, m, k, n in shapes]
    assert "reduce" not in [k.kind for k in check(product, *cases).plan.main.codes]
    cases = [(normal(*shape),) for shape in ((2, 1030, 5, 7), (3, 5, 40, 41), (0, 3, 4, 4))]
    check(lambda x: F.max_pool2d(x, 2).sum(axis=(0, 2, 3)), *cases)


@pytest.mark.parametrize("shift", [0.0, 1000.0])
def test_batch_statistics_are_part_of_their_convolution(shift):
    net = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU())
    net[0].bias.data += shift  # a mean far from zero must not swallow the variance
    twin = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.BatchNorm2d(8), torch.nn.ReLU())
    twin.load_state_dict({key: torch.tensor(v.numpy()) for key, v in net.state_dict().items()})
    x = normal(4, 3, 20, 20)
    twin.double()(torch.tensor(x).double())
    net.hybridize()(x)
    for name in ("running_mean", "running_var"):
        assert_same([getattr(net[1], name).numpy()], [getattr(twin[1], name).float().numpy()])
    ops = [kernel.ops for kernel in hz.explain(net, x).kernels]
    assert ("conv2d", "batch_norm") in ops and ("batch_norm", "relu") in ops


@pytest.mark.parametrize("width", [3, 400])
@pytest.mark.parametrize("kind", ["SGD", "Adam", "AdamW", "RMSprop"])
def test_an_optimiser_is_one_kernel(kind, width):
    states = []
    for wrap in (lambda step: step, hz.to_static):
        hz.manual_seed(0)
        net = nn.Sequential(nn.Linear(5, width), nn.Tanh(), nn.Linear(width, 300))
        optimizer = getattr(hz.optim, kind)(net.parameters(), 1e-3, weight_decay=0.1)

        def step(x, net=net, optimizer=optimizer):
            optimizer.zero_grad()
            net(x).sum().backward()
            optimizer.step()

        step, x = wrap(step), hz.tensor(np.abs(normal(4, 5)))
        for _ in range(3):
            step(x)
        states.append([parameter.numpy() for parameter in net.parameters()])
    assert_same(*states, 1e-4)
    shapes = {str(list(parameter.shape)) for parameter in net.parameters()}
    last = hz.explain(step, x).kernels[-1]
    assert {text.removeprefix("float32") for text in last.outputs} >= shapes


def test_the_report_of_a_group_shows_the_code_of_its_loops():
    x, y = hz.tensor(normal(3)), hz.tensor(normal(2, 5))
    (kernel,) = hz.explain(lambda x, y: (x * x, y / (y + 1)), x, y).kernels
    assert kernel.algorithm == "2 elementwise loops"
    assert "fmul" in kernel.llvm_ir and "fdiv" in kernel.llvm_ir and "div" in kernel.assembly
