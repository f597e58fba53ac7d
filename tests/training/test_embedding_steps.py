"""A captured SGD step touches only the rows of an embedding that it uses."""

import copy

import numpy as np
import pytest

import hybridize as hz
from hybridize import nn
from hybridize._ops.tensor import array_of

ROWS, WIDTH = 4099, 65
BATCHES = [[[5, 4098, 5], [0, 5, 7]], [[9]], np.zeros((0, 2), int), [[7, 7, 7, 3]]]


def zero_first(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def zero_last(optimizer, loss):
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()


def never_zero(optimizer, loss):
    loss.backward()
    optimizer.step()


def stepper(net, order, **options):
    optimizer = hz.optim.SGD(net.parameters(), lr=0.1, **options)
    return lambda ids: order(optimizer, (net(ids) * net[0](ids[:, :1])).tanh().sum())


def network():
    return nn.Sequential(nn.Embedding(ROWS, WIDTH, padding_idx=3), nn.Linear(WIDTH, WIDTH))


@pytest.mark.parametrize(
    ("order", "options"),
    [
        (zero_first, {}),
        (zero_last, {"maximize": True}),
        (never_zero, {}),
        (zero_first, {"weight_decay": 0.1}),
    ],
)
def test_the_step_is_the_imperative_one(order, options):
    ours = network()
    theirs, kept = copy.deepcopy(ours), []
    steps = hz.to_static(stepper(ours, order, **options)), stepper(theirs, order, **options)
    for ids in BATCHES:
        for step in steps:
            step(hz.tensor(np.array(ids)))
        for a, b in zip(ours.parameters(), theirs.parameters(), strict=True):
            np.testing.assert_allclose(a.tolist(), b.tolist(), atol=1e-5)
            assert (a.grad is None) == (b.grad is None)
            assert a.grad is None or hz.allclose(a.grad, b.grad, atol=1e-4)
        if len(ids) == 1:  # whoever still holds an old table must see it unchanged
            kept.append([net[0].weight.detach() for net in (ours, theirs)])
    assert all(hz.allclose(a, b, atol=1e-5) for a, b in kept)


@pytest.mark.parametrize("order", [zero_first, zero_last])
def test_no_table_is_made_or_copied(order):
    net, ids, places = network(), hz.tensor(BATCHES[0]), []
    step = hz.to_static(stepper(net, order))
    for _ in range(3):
        step(ids)
        places.append(array_of(net[0].weight).ctypes.data)
    assert len(set(places)) == 1
    schedule = step.entry_for((ids,), {})[0].runner.executable.plan.main.schedule
    made = [k for k in schedule.kernels() if any(v.shape == (ROWS, WIDTH) for v in k.outputs)]
    assert [kernel.anchor.op.name for kernel in made] == ["scatter"]
