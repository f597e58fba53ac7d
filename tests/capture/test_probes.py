"""Guards that native code checks see every change that Python's would, however often they have held."""

import numpy as np
import pytest

import hybridize as hz
from hybridize import nn

X = np.ones((2, 3), np.float32)


class Scaled(nn.Module):
    factor = 2

    def __init__(self):
        super().__init__()
        self.linear, self.shift, self.kind = nn.Linear(3, 3), 1000, "plain"

    def forward(self, x):
        return self.linear(x) * self.factor + (self.shift if self.kind == "plain" else 0)


class Negated(Scaled):
    def forward(self, x):
        return -x


def move_first_to_end(net):
    first = net.first
    del net.first
    net.first = first


CHANGES = {
    "number": lambda net: setattr(net.first, "shift", 1001),
    "text": lambda net: setattr(net.first, "kind", "other"),
    "shadowed class attribute": lambda net: setattr(net.first, "factor", 3),
    "class": lambda net: setattr(net.first, "__class__", Negated),
    "whole __dict__": lambda net: setattr(net.first, "__dict__", vars(net.first) | {"shift": 5}),
    "hook": lambda net: net.first.register_forward_hook(lambda module, args, y: y + 1),
    "new member": lambda net: net.add_module("third", nn.Tanh()),
    "order of members": move_first_to_end,
    "shape of a weight": lambda net: setattr(net.first.linear.bias, "_data", X[0, :1]),
}


def made():
    net = nn.Sequential()
    net.add_module("first", Scaled())
    net.add_module("second", nn.Linear(3, 3))
    static = hz.to_static(net.eval())
    for _ in range(3):
        static(X)
    return net, static


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_after_many_calls_is_seen(name):
    net, static = made()
    before = static(X).numpy()
    CHANGES[name](net)
    for _ in range(2):
        np.testing.assert_allclose(static(X), net(X), rtol=1e-5)
    assert not np.allclose(static(X), before)


def test_an_equal_value_is_no_change_and_hides_none():
    net, static = made()
    net.first.shift, net.first.kind, net.unrelated = int("1000"), "".join("plain"), 1
    for _ in range(2):
        np.testing.assert_allclose(static(X), net(X), rtol=1e-5)
    assert static.captures == 1
    net.first.factor = 5
    np.testing.assert_allclose(static(X), net(X), rtol=1e-5)


def test_a_loaded_model_sees_a_weight_that_is_replaced_between_calls(tmp_path):
    net = nn.Sequential(nn.Sequential(nn.Linear(3, 3)))
    hz.save(net, tmp_path / "net.hz", [hz.InputSpec((None, 3))])
    loaded = hz.load(tmp_path / "net.hz")
    for _ in range(3):
        loaded(X)
    for model in (net, loaded):
        getattr(getattr(model, "0"), "0").bias = nn.Parameter(hz.ones((3,)))
    np.testing.assert_allclose(loaded(X), net(X), rtol=1e-5)
    getattr(getattr(loaded, "0"), "0").train()
    with pytest.raises(hz.HybridizeError, match="one mode"):
        loaded(X)


def test_native_code_checks_all_that_a_model_reads_of_its_layers():
    _, static = made()
    guards = static.entries[0].guards
    in_python = {guard.origin.label for guard in guards.all.values() if not guard.probes()}
    assert in_python == {"the call", "input"}
    table = guards.namespace["probed"].table
    assert table.first_failure(0) == table.end
