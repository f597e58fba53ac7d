"""Layers, training steps and calls that stay Python."""

import copy

import numpy as np
import pytest
from capture.agreement import assert_same

import hybridize as hz
from hybridize import nn
from hybridize._capture.export import capture


class Translator(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.decoder = nn.LSTMCell(8, 200), nn.LSTMCell(200, 200)

    def forward(self, xs, steps):
        state = None
        for x in xs:
            state = self.encoder(x, state)
        outputs = []
        for _ in range(int(steps)):
            state = self.decoder(state[0], state)
            outputs.append(state[0])
        return hz.stack(outputs)


def test_an_encoder_and_decoder_is_one_graph():
    plain = Translator().eval()
    static = copy.deepcopy(plain).hybridize()
    for length, batch, steps in [(3, 5, 2), (7, 64, 4), (1, 1, 1)]:
        arguments = hz.random.randn(length, batch, 8), hz.tensor(steps)
        assert_same(static(*arguments), plain(*arguments))
    assert static.captures == 1


def small_network():
    return nn.Sequential(nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.ReLU(), nn.Dropout(0.5))


def test_modes_statistics_and_randomness(evaluated):
    plain = small_network()
    static = copy.deepcopy(plain).hybridize()
    for training, size in [(True, 5), (False, 6), (True, 7), (False, 4)]:
        x, results = hz.random.randn(size - 2, 2, size, 5), []
        for net in (plain, static):
            hz.manual_seed(size)
            results.append((net.train(training)(x), net.state_dict()))
        assert_same(*results)
    assert static.captures == 2


def test_nodes_know_their_operation_layer_and_line():
    net = nn.Sequential(small_network().eval())
    sources = {node.source for node in capture(net, [hz.ones((1, 2, 4, 4))]).graph.walk()}
    found = {(source.operation, source.module) for source in sources}
    assert {("conv2d", "0.0"), ("batch_norm", "0.1"), ("relu", "0.2")} <= found
    assert {source.location.file for source in sources} == {__file__}


class Router(nn.Module):
    def __init__(self):
        super().__init__()
        self.experts = nn.ModuleList([nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 3)])
        self.deep = nn.ModuleList(nn.Linear(3, 3) for _ in range(12))

    def forward(self, x):
        for index in range(len(self.deep)):
            x = x + self.deep[index](x) * 0.1
        return self.experts[hz.argmax(x)](x)


def test_a_module_list_indexed_by_a_tensor(evaluated):
    plain = Router()
    static = copy.deepcopy(plain).hybridize()
    for row in hz.eye(3) * 5:
        assert_same(static(row), plain(row))
    assert static.captures == 1


def test_hybridized_children_hooks_and_lazy_layers(evaluated):
    net = nn.Sequential(nn.LazyLinear(4).hybridize(), nn.Linear(4, 2).hybridize())
    x = hz.ones((3, 5))
    first = net.hybridize()(x)
    assert (net.captures, net[0].captures, net[0].weight.shape) == (1, 0, (4, 5))
    assert_same(net.hybridize(False)(x), first)
    net.hybridize()(x)
    net[1].register_forward_hook(lambda module, args, result: result * 2)
    assert_same(net(x), first * 2)


def test_a_whole_training_step(evaluated):
    def trainer(net):
        optimizer = hz.optim.Adam(net.parameters(), lr=0.1)

        def step(x):
            optimizer.zero_grad()
            loss = (net(x) ** 2).mean()
            loss.backward()
            nn.utils.clip_grad_norm_(net.parameters(), 1.0)
            optimizer.step()
            return loss.item()

        return step, hz.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)

    plain = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
    twin = copy.deepcopy(plain)
    (step, schedule), (twin_step, twin_schedule) = trainer(plain), trainer(twin)
    static = hz.to_static(twin_step)
    for size in (2, 5, 3):
        x = hz.random.randn(size, 3)
        assert static(x) == pytest.approx(step(x), rel=1e-4)
        schedule.step(), twin_schedule.step()
    assert_same(twin.state_dict(), plain.state_dict())
    assert static.captures == 1


def test_one_graph_with_and_without_gradients(evaluated):
    static, x = hz.to_static(lambda x: (x * x).sum()), hz.tensor([1.0, 2.0], requires_grad=True)
    with hz.no_grad():
        assert not static(x).requires_grad
    static(x).backward()
    assert x.grad.tolist() == [2, 4] and static.captures == 1
    asks = hz.to_static(lambda x: (x.requires_grad, hz.is_grad_enabled()))
    with hz.no_grad():
        assert asks(x) == (True, False)
    assert [asks(x), asks(x.detach())] == [(True, True), (False, True)]


def test_eager_calls_happen_once_and_in_order(capsys):
    seen, state = [], {"steps": 0}

    @hz.eager
    def unique(x):
        seen.append((state["steps"], x.tolist()))
        return hz.tensor(np.unique(x.numpy())), len(seen)

    @hz.to_static
    def function(x):
        state["steps"] += 1
        print("before")
        while len(x) > 1:
            x, count = unique(x[1:])
            print(count)
        return x * 2

    assert function(hz.tensor([5, 3, 3, 1])).tolist() == [6]
    assert function(hz.tensor([2, 7])).tolist() == [14]
    assert seen == [(1, [3, 3, 1]), (1, [3]), (2, [7])]
    assert capsys.readouterr().out.split() == ["before", "1", "2", "before", "3"]
    assert function.captures == 1 and state == {"steps": 2}


def test_an_eager_call_may_not_change_what_the_graph_reads_next():
    state = {"scale": 1}
    bump = hz.eager(lambda: state.update(scale=state["scale"] + 1))
    reads_after = hz.to_static(lambda x: (bump(), x * state["scale"])[1])
    assert reads_after(hz.ones(())) == 2  # captured after the call that showed bump's result
    for function in (reads_after, hz.to_static(lambda x: (x * state["scale"], bump()))):
        with pytest.raises(hz.CaptureError, match="hz.eager.* changed"):
            function(hz.ones(()))


def test_capturing_from_a_spec_alone():
    net = small_network()
    before = net.state_dict()
    captured = capture(net, input_spec=[hz.InputSpec(("n", 2, None, 5), name="image")])
    assert captured.inputs == [hz.InputSpec(("n", 2, None, 5), name="image")]
    assert any(tensor is net[1].running_mean for tensor in captured.writes)
    assert_same(net.state_dict(), before)


class Doubled(nn.Linear):
    def __call__(self, x):
        return super().__call__(x) * 2


@pytest.mark.parametrize("portable", [False, True])
@pytest.mark.parametrize("active", [False, True])
def test_a_root_module_is_captured_with_what_surrounds_forward(active, portable, evaluated):
    hooked, x = nn.Linear(3, 2), hz.random.randn(4, 3)
    hooked.register_forward_pre_hook(lambda module, args: args[0] + 1)
    hooked.register_forward_hook(lambda module, args, result: hz.tanh(result))
    for net in (hooked, Doubled(3, 2)):
        expected = net.hybridize(active)(x)
        captured = capture(net, [x], portable=portable)
        assert_same(captured.runner(captured.tensors)[0], expected)
