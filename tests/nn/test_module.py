"""Members, state dicts, hooks, containers and lazy layers."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import hybridize as hz
from hybridize import nn


def assorted(library):
    layers, net = library.nn, library.nn.Module()
    net.body = layers.Sequential(layers.Linear(2, 2), layers.BatchNorm1d(2))
    net.scale = layers.Parameter(library.ones(2))
    net.register_buffer("kept", library.ones(1))
    net.register_buffer("scratch", library.ones(1), persistent=False)
    net.count = layers.Buffer(library.zeros(1))
    net.plain = library.ones(1)
    net.heads = layers.ModuleDict({"a": layers.Linear(2, 1), "shared": net.body[0]})
    net.extras = layers.ParameterList([layers.Parameter(library.ones(1)), net.scale])
    net.named = layers.ParameterDict({"p": layers.Parameter(library.ones(1))})
    net.stack = layers.ModuleList([layers.ReLU(), layers.PReLU()])
    return net


def test_members_are_named_and_ordered_as_in_pytorch():
    ours, theirs = assorted(hz), assorted(torch)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    for kind in ("named_parameters", "named_buffers", "named_modules", "named_children"):
        assert list(dict(getattr(ours, kind)())) == list(dict(getattr(theirs, kind)()))
    assert ours.get_parameter("heads.shared.weight") is ours.body[0].weight
    assert not any(module.training for module in ours.eval().modules())
    assert "    (0): Linear(in_features=2, out_features=2, bias=True)\n" in repr(ours)


def test_a_state_dict_is_a_snapshot_and_loading_keeps_the_tensors():
    layer = nn.Linear(2, 2)
    weight, saved, source = layer.weight, layer.state_dict(), np.ones((2, 2))
    assert layer.load_state_dict({"weight": source, "other": 1}, strict=False) == (
        ["bias"],
        ["other"],
    )
    source[:] = 5
    assert layer.weight is weight and weight.requires_grad and weight.dtype == hz.float32
    assert weight.tolist() == [[1, 1], [1, 1]] != saved["weight"].tolist()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"1.bias": np.zeros(3)}, r"1.bias is \(3,\) but the model needs \(2,\)"),
        ({"1.bias": None}, "Missing keys: 1.bias"),
        ({"2.bias": np.zeros(2)}, "Unexpected keys: 2.bias"),
        ({"1.bias": "text"}, "1.bias is not a tensor"),
    ],
)
def test_a_bad_state_dict_says_which_entry_and_changes_nothing(change, message):
    net = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    before = net.state_dict()
    state = {name: value + 1 for name, value in before.items()} | change
    with pytest.raises(hz.HybridizeError, match=message):
        net.load_state_dict({name: value for name, value in state.items() if value is not None})
    for name, value in net.state_dict().items():
        assert_array_equal(value, before[name])


@pytest.mark.parametrize("static", [False, True])
def test_hooks(static):
    net, x = nn.Sequential(nn.ReLU()).hybridize(static), hz.tensor([-1.0, 2.0])
    assert net(x).tolist() == [0, 2]
    net[0].register_forward_pre_hook(lambda module, args: -args[0])
    with net[0].register_forward_hook(lambda module, args, y: y * 10):
        net[0].register_forward_hook(lambda module, args, y: y + 1, prepend=True)
        assert net(x).tolist() == [20, 10]
    assert net(x).tolist() == [2, 1]


def test_containers():
    a, b, c = nn.ReLU(), nn.Tanh(), nn.Sigmoid()
    net = nn.Sequential(a, b)
    assert list(net[1:].append(c)) == [b, c]
    net.insert(0, c)
    assert net.pop(1) is a
    net[-1] = a
    assert dict(net.named_children()) == {"0": c, "1": a}
    table = nn.ModuleDict([("a", a)])
    table["b"] = b
    del table["a"]
    assert table.items() == [("b", b)] and "training" not in table
    with pytest.raises(IndexError):
        net[2]
    with pytest.raises(KeyError):
        table["a"]
    with pytest.raises(TypeError, match="Module"):
        nn.Sequential(nn.ReLU)


def test_conversion_and_freezing():
    net = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2)).to("cpu").double()
    net[0].requires_grad_(False)
    net(np.eye(2)).sum().backward()
    assert net[0].weight.grad is None and net[1].bias.grad.dtype == hz.float64
    assert net[1].num_batches_tracked.dtype == hz.int64
    net.zero_grad(set_to_none=False)
    assert net[1].bias.grad.tolist() == [0, 0]
    with pytest.raises(hz.HybridizeError):
        net.cuda(99)


def test_changes_reach_a_hybridized_module_on_its_next_call():
    def make():
        return nn.Sequential(nn.Conv2d(2, 3, 1), nn.BatchNorm2d(3), nn.ReLU())

    plain, other, x = make(), make().state_dict(), hz.random.randn(2, 2, 3, 3)
    static = copy.deepcopy(plain).hybridize()
    for change in (
        lambda net: net.eval(),
        lambda net: net.load_state_dict(other),
        lambda net: net.train(),
        lambda net: net.eval(),
        lambda net: nn.init.constant_(net[1].bias, 2),
        lambda net: net.append(nn.Tanh()),
    ):
        change(plain), change(static)
        assert_allclose(static(x), plain(x), atol=1e-5)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_a_copy_of_a_hybridized_module_uses_its_own_weights(duplicate):
    layer, x = nn.Linear(2, 1, bias=False).hybridize(), hz.ones((1, 2))
    before = layer(x).item()
    twin = duplicate(layer)
    nn.init.ones_(twin.weight)
    assert (layer(x).item(), twin(x).item(), twin.captures) == (before, 2, 1)


def lazy_net():
    return nn.Sequential(
        nn.LazyConv2d(4, 3),
        nn.LazyBatchNorm2d(),
        nn.LazyConvTranspose2d(2, 2, groups=2),
        nn.Flatten(2),
        nn.LazyConv1d(3, 1),
        nn.LazyConvTranspose1d(2, 1),
        nn.Flatten(),
        nn.LazyBatchNorm1d(affine=False),
        nn.LazyLinear(5),
    )


@pytest.mark.parametrize("static", [False, True])
def test_lazy_layers_take_their_sizes_from_an_input_or_a_state_dict(static):
    net, x = lazy_net().eval().hybridize(static), hz.random.randn(2, 3, 4, 4)
    early = list(net.parameters())
    y = net(x)
    assert net(x[:1]).shape == (1, 5) and net.captures == static
    assert early[0].shape == (4, 3, 3, 3) and early[-2].shape == (5, 18)
    assert early[0].numpy().std() > 0
    twin = lazy_net().eval()
    twin.load_state_dict(net.state_dict())
    assert twin[-1].in_features == 18
    assert_allclose(twin(x), y, atol=1e-5)


@pytest.mark.parametrize("name", ["weight", "running_mean"])
@pytest.mark.parametrize("value", [np.ones(2), 1.0, nn.ReLU()])
def test_a_weight_is_not_lost_by_assignment(name, value):
    layer = nn.BatchNorm1d(2)
    with pytest.raises(TypeError, match=f"{name} must stay"):
        setattr(layer, name, value)
    assert list(layer.state_dict()) == list(torch.nn.BatchNorm1d(2).state_dict())
    setattr(layer, name, None)
    assert name not in layer.state_dict()


@pytest.mark.parametrize("static", [False, True])
def test_forward_may_replace_a_buffer_but_not_a_parameter(static):
    class Counter(nn.Module):
        def __init__(self):
            self.count, self.weight = nn.Buffer(hz.zeros(())), nn.Parameter(hz.ones(()))

        def forward(self, x, shrink=False):
            self.count = self.count + x
            if shrink:
                self.weight = self.weight / 2
            return x * self.weight

    net = Counter().hybridize(static)
    for _ in range(3):
        net(hz.tensor(2.0))
    with pytest.raises(TypeError, match="weight must stay a Parameter"):
        net(hz.tensor(0.0), shrink=True)
    assert {name: t.item() for name, t in net.state_dict().items()} == {"weight": 1, "count": 6}


def test_layers_are_imported_on_first_use_even_in_a_graph(tmp_path):
    script = """
import sys
import hybridize as hz
from hybridize import nn
assert nn.Module and nn.Parameter and "hybridize.nn.functional" not in sys.modules
function = hz.to_static(lambda x: nn.L1Loss()(nn.functional.relu(x), x))
assert [function(-hz.ones(2)).item() for _ in range(2)] == [1, 1] and function.captures == 1
assert "hybridize.nn._transformer" not in sys.modules
assert all(getattr(nn, name).__name__.endswith(name) for name in nn.__all__)
"""
    (path := tmp_path / "script.py").write_text(script)
    subprocess.run([sys.executable, path], check=True)


def test_a_layer_may_refer_to_its_owner(capsys):
    class Frozen(nn.Dropout):
        def train(self, mode=True):
            return super().train(False)

    net = nn.Sequential(nn.Dropout(), Frozen())
    net[0].owner = net
    assert [module.training for module in net.eval().modules()] == [False, False, False]
    assert [module.training for module in net.train().modules()] == [True, True, False]
    seen = []
    assert net.apply(seen.append) is net
    assert seen == [net[0], net[1], net]
    assert "(owner): Sequential(...)" in repr(net)
    hz.to_static(lambda x: (net.eval(), print(net), x)[2])(hz.ones(1))
    assert not net[0].training
    assert capsys.readouterr().out == f"{net}\n"
