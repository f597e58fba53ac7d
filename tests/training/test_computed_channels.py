"""Layers whose input's size is an expression of the graph's free sizes, such as min(3, n)."""

import itertools

import numpy as np
import pytest

import hybridize as hz
from hybridize import nn

# Each makes four channels of eight.
CUTS = {
    "slice": lambda x: x[:, :4],
    "tail": lambda x: x[:, -4:],
    "every_other": lambda x: x[:, ::2],
    "join": lambda x: hz.concat([x[:, :2], x[:, 6:]], axis=1),
    "twice": lambda x: hz.concat([x[:, ::4]] * 2, axis=1),
    "half": lambda x: x.chunk(2, 1)[1],
    "shuffle": lambda x: x.reshape(x.shape[0], x.shape[1] // 2, -1, x.shape[3]),
}
LAYERS = {
    "conv": lambda: nn.Conv2d(4, 2, 3, padding=1),
    "grouped": lambda: nn.Conv2d(4, 6, 1, groups=2),
    "depthwise": lambda: nn.Conv2d(4, 4, 3, groups=4),
    "transposed": lambda: nn.ConvTranspose2d(4, 2, 2, stride=2),
    "strided": lambda: nn.Conv2d(4, 2, 2, stride=2),
    "conv1d": lambda: nn.Sequential(nn.Flatten(2), nn.Conv1d(4, 2, 3)),
    "norm_first": lambda: nn.Sequential(nn.BatchNorm2d(4), nn.MaxPool2d(2), nn.Conv2d(4, 2, 1)),
    "group_norm": lambda: nn.Sequential(nn.GroupNorm(2, 4), nn.PReLU(4), nn.Conv2d(4, 2, 1)),
}


@pytest.mark.parametrize(("layer", "cut"), [*zip(LAYERS, itertools.cycle(CUTS))])
def test_gradients_are_the_imperative_ones(layer, cut):
    hz.manual_seed(0)
    net, x = LAYERS[layer](), hz.randn(2, 8, 4, 4).requires_grad_()
    wanted = [x, *net.parameters()]

    def loss(x):
        return net(CUTS[cut](x)).sin().sum()

    def penalty(x):
        return hz.grad(loss(x), x, create_graph=True).square().sum()

    for function in (loss, penalty):
        got = hz.grad(hz.to_static(function)(x), wanted)
        for a, b in zip(got, hz.grad(function(x), wanted), strict=True):
            np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-4)
