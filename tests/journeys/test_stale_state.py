"""Whatever changes after a capture, the next call equals the imperative one."""

import copy
import pickle

import numpy as np
import pytest

import hybridize as hz
from hybridize import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.ReLU(), nn.Dropout(0.5))
        self.head = nn.Linear(3, 2)
        self.flip, self.options, self.offset = False, {"scale": 2.0}, np.zeros(2, "float32")

    def forward(self, x):
        y = self.head(self.body(x).mean(dim=(2, 3))) * self.options["scale"] + self.offset
        return -y if self.flip else y


def halve_weights(net):
    net.load_state_dict(
        {key: value * 0.5 for key, value in net.state_dict().items() if value.ndim}, strict=False
    )


CHANGES = {
    "parameter": lambda net: setattr(net.head, "weight", nn.Parameter(hz.ones(2, 3))),
    "no bias": lambda net: setattr(net.head, "bias", None),
    "data": lambda net: setattr(net.body[0].weight, "data", hz.ones(3, 2, 3, 3)),
    "in place": lambda net: net.body[0].weight.data.mul_(3),
    "init": lambda net: nn.init.ones_(net.body[0].weight),
    "buffer": lambda net: net.body[1].bias.data.fill_(1) + net.body[1].running_var.fill_(4),
    "state dict": halve_weights,
    "sub-module": lambda net: setattr(net, "head", nn.Sequential(net.head, nn.Tanh())),
    "item": lambda net: net.body.__setitem__(2, nn.Tanh()),
    "appended": lambda net: net.body.append(nn.Sigmoid()),
    "flag": lambda net: setattr(net, "flip", True),
    "layer setting": lambda net: setattr(net.body[1], "eps", 0.5),
    "padding": lambda net: setattr(net.body[0], "padding", (1, 1)),
    "dict": lambda net: net.options.update(scale=3.0),
    "array": lambda net: net.offset.fill(1),
    "mode": lambda net: net.train(not net.training),
    "one layer's mode": lambda net: net.body[1].train(not net.training),
    "hook": lambda net: net.head.register_forward_hook(lambda module, args, out: out + 1),
    "method": lambda net: setattr(net.head, "forward", lambda x: x[:, :2]),
}


@pytest.fixture
def x():
    return hz.tensor(np.random.default_rng(0).normal(size=(2, 2, 5, 5)), dtype=hz.float32)


def seeded(net, x):
    hz.manual_seed(1)
    return net(x)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("change", "training"), [*((name, False) for name in CHANGES), ("mode", True)]
)
def test_a_change_after_capture_is_seen(change, training, x):
    hz.manual_seed(0)
    plain = Net().train(training)
    net = copy.deepcopy(plain).hybridize()
    before = seeded(net, x)
    assert_close(before, seeded(plain, x))
    CHANGES[change](plain)
    CHANGES[change](net)
    assert not hz.allclose(seeded(plain, x), before)
    assert_close(seeded(net, x), seeded(plain, x))


def test_reseeding_repeats_the_draws(x):
    net = Net().hybridize()
    first, second = seeded(net, x), net(x)
    assert not hz.allclose(first, second)
    assert seeded(net, x).tolist() == first.tolist()
    assert net.captures == 1


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_a_copy_is_hybridized_and_has_its_own_weights(duplicate, x):
    net = Net().eval().hybridize()
    before = net(x)
    twin = duplicate(net)
    twin.head.bias.data += 1
    assert_close(twin(x), before + 2)
    assert twin.captures >= 1
    assert net(x).tolist() == before.tolist()


def test_an_array_may_change_after_it_was_passed():
    weight = hz.ones(3, requires_grad=True)
    run = hz.to_static(lambda x: (x, x[1:], (x * weight).sum()))
    array = np.ones(3, "float32")
    whole, part, total = run(array)
    array[:] = 7
    total.backward()
    assert (whole.tolist(), part.tolist(), weight.grad.tolist()) == ([1] * 3, [1] * 2, [1] * 3)
    assert run(array)[2] == 21
