"""Programs, functions, layers and training steps on the device, against the CPU."""

import copy
from types import SimpleNamespace

import numpy as np
import pytest
from autodiff.test_sample_programs import PROGRAMS, total
from gpu.support import GPU, counting, sliced, tensor
from nn import test_layers
from nn.cases import CASES
from programs import oracle, side_effects
from tensors import test_functions
from tensors.modes import as_list, assert_same
from training import test_whole_steps as steps

import hybridize as hz
from hybridize import nn, optim

pytestmark = test_layers.pytestmark


@pytest.mark.parametrize("case", sliced(PROGRAMS.CASES, 5), ids=lambda case: case.name)
def test_programs_and_their_gradients(case):
    static = hz.to_static(case.fn)
    for args in sliced(case.inputs, 9):
        tensors = [tensor(a, requires_grad=i in case.grad) for i, a in enumerate(args)]
        found = static(*tensors)
        for a, b in zip(as_list(found), oracle.expected(PROGRAMS, case, args), strict=True):
            assert np.shape(a) == b.shape and getattr(a, "device", GPU) == GPU
            np.testing.assert_allclose(np.asarray(a), b, **oracle.VALUES)
        if case.grad:
            grads = hz.grad(total(found), [tensors[position] for position in case.grad])
            for a, b in zip(grads, oracle.expected_gradients(PROGRAMS, case, args), strict=True):
                assert a.device == GPU
                np.testing.assert_allclose(a, b, **oracle.GRADIENTS)
    assert static.captures == 1


@pytest.mark.parametrize("function", sliced(side_effects.CASES, 5), ids=lambda f: f.__name__)
def test_side_effects(function):
    static = hz.to_static(function)
    for value in side_effects.INPUTS:
        np.testing.assert_allclose(static(tensor(value)), function(np.float32(value)), rtol=1e-6)


@pytest.mark.parametrize(("name", "shape"), sliced(test_functions.CASES, 19))
def test_functions_imperatively(name, shape):
    function = (test_functions.ANY_SIZE | test_functions.NOT_EMPTY)[name]
    rng = np.random.default_rng(1)
    arrays = [rng.normal(size=shape), rng.integers(0, 4, shape)]
    with np.errstate(all="ignore"):
        expected = function(np, *arrays)
    assert_same(function(hz, *map(tensor, arrays)), expected)


def check_layer(case, hybridized):
    layer, _ = test_layers.twins(case)
    moved = copy.deepcopy(layer).to(GPU).hybridize(hybridized)
    arguments = case.arguments(2)
    hz.manual_seed(0)
    found = test_layers.observe(SimpleNamespace(tensor=tensor), moved, arguments)
    hz.manual_seed(0)
    test_layers.assert_alike(found, test_layers.observe(hz, layer, arguments))


@pytest.mark.parametrize("case", sliced(CASES, 23), ids=str)
def test_layers_imperatively(case):
    check_layer(case, False)


@pytest.mark.parametrize("case", sliced(CASES[::-1], 23), ids=str)
def test_layers_hybridized(case):
    check_layer(case, True)


def test_packed_sequences_and_dropout_inside_layers():
    def outputs(device):
        hz.manual_seed(0)
        x, rnn = hz.randn(3, 2, 4).to(device), nn.GRU(4, 4, 2, dropout=0.5).to(device)
        packed = nn.utils.rnn.pack_padded_sequence(x, hz.tensor([2, 3]), enforce_sorted=False)
        y = nn.utils.rnn.pad_packed_sequence(rnn(packed)[0])[0] + rnn(x, lengths=[1, 3])[0]
        y = nn.MultiheadAttention(4, 2, 0.5, device=device)(y, y, y)[0]
        return nn.utils.rnn.pad_sequence([y[0], y[1, :1]])

    np.testing.assert_allclose(outputs(GPU), outputs("cpu"), atol=1e-6)
    with pytest.raises(RuntimeError, match="two devices"):
        nn.GRU(1, 1)(hz.ones(1, 1, device=GPU))


def trained(kind, device, wrap):
    hz.manual_seed(0)
    model = kind().to(device)
    rule = optim.SGD(model.parameters(), 0.1, 0.9, weight_decay=0.01)
    step = wrap(steps.trainer(model, rule))
    losses = [step(x.to(device), y.to(device)) for x, y in steps.batches(kind, 3)]
    assert {x.device for x in (*losses, *model.state_dict().values())} == {device}
    return [*losses, *model.state_dict().values()]


@pytest.mark.parametrize("kind", [steps.ResNet, steps.Recurrent, steps.Transformer])
@pytest.mark.parametrize("wrap", sliced([hz.to_static, lambda step: step], 2))
def test_three_training_steps(kind, wrap):
    for found, expected in zip(trained(kind, GPU, wrap), trained(kind, "cpu", wrap), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-3, atol=2e-5)


RULES = [optim.SGD, optim.Adam, optim.AdamW, optim.RMSprop, optim.Adagrad]


@pytest.mark.parametrize("rule", sliced(RULES[::-1], 4))
def test_optimisers_with_clipping_and_a_collective(rule):
    def stepped(device):
        hz.manual_seed(0)
        layer = nn.Linear(3, 2, device=device)
        optimizer = rule(layer.parameters(), 0.1)
        for x in hz.data.DataLoader(hz.randn(4, 3).to(device), 2):
            optimizer.zero_grad()
            loss = layer(x).square().sum()
            loss.backward()
            nn.utils.clip_grad_norm_(layer.parameters(), 0.5)
            optimizer.step()
        return layer.weight * hz.distributed.all_reduce(loss)

    np.testing.assert_allclose(stepped(GPU), stepped("cpu"), rtol=1e-5)


def test_a_step_waits_once_and_a_bad_label_changes_nothing():
    model = nn.Linear(3, 4).to(GPU)
    adam = optim.Adam(model.parameters())
    step, x = hz.to_static(steps.trainer(model, adam)), hz.ones((2, 3), device=GPU)
    step(x, tensor([0, 3]))
    with counting() as counts:
        step(x, tensor([1, 2]))
    assert counts.waits == 1
    before = model.weight.numpy()
    with pytest.raises(IndexError, match="9"):
        step(x, tensor([1, 9]))
    assert (model.weight.numpy() == before).all() and int(adam.state[model.bias]["step"]) == 2


def test_a_counted_loop_never_waits_and_grows_its_list_in_place():
    @hz.to_static
    def follow(table, token, count):
        path = [token]
        for trip in range(count.shape[0]):
            if trip % 5 != 4:
                path.append(hz.argmax(table[path[-1]]))
        return hz.stack(path)

    arguments = np.roll(np.eye(4, dtype=np.float32), 1, axis=1), np.array(0), np.zeros(30)
    with counting() as counts:
        found = follow(*map(tensor, arguments))
    assert counts.waits == 1  # for the checks of all the indices
    assert found.tolist() == [step % 4 for step in range(25)]
    assert counts.copies < 24 + 6  # each `path[-1]`, and a few times for more room
