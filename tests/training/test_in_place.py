"""A whole step overwrites its weights only where nobody could notice."""

import numpy as np
import pytest

import hybridize as hz


@pytest.fixture
def trained():
    hz.manual_seed(0)
    net = hz.nn.Linear(8, 4)
    optimizer = hz.optim.Adam(net.parameters(), lr=0.1)

    @hz.to_static
    def step(labels):
        optimizer.zero_grad()
        loss = hz.nn.functional.cross_entropy(net(hz.ones((2, 8))), labels)
        loss.backward()
        optimizer.step()
        return loss

    for _ in range(2):
        step(hz.tensor([0, 1]))
    return net, step


def test_a_step_reuses_the_memory_that_it_replaces(trained):
    net, step = trained

    def addresses():
        return {p.numpy().ctypes.data for p in net.parameters()}

    before, old = addresses(), np.array(net.weight)
    step(hz.tensor([0, 1]))
    assert addresses() == before and not np.array_equal(net.weight, old)


@pytest.mark.parametrize(
    "keep", [lambda w: w.numpy(), lambda w: w.detach(), lambda w: w[1:], lambda w: w.numpy().T[0]]
)
def test_what_was_handed_out_does_not_change(trained, keep):
    net, step = trained
    kept = keep(net.weight)
    before = np.array(kept)
    for _ in range(2):
        step(hz.tensor([2, 3]))
    np.testing.assert_array_equal(kept, before)
    assert not np.array_equal(keep(net.weight), before)


def test_a_failed_check_comes_before_any_update(trained):
    net, step = trained
    before = np.array(net.weight)
    with pytest.raises(IndexError):
        step(hz.tensor([0, 4]))
    np.testing.assert_array_equal(net.weight, before)


def test_a_second_backward_pass_is_refused(trained):
    with pytest.raises(hz.HybridizeError, match="inside the step"):
        trained[1](hz.tensor([0, 1])).backward()
