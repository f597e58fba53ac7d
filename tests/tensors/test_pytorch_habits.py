"""What a PyTorch user writes either works as it does there, or says what to write."""

import pickle

import numpy as np
import pytest

import hybridize as hz

DATA = [[1.0, -2.0, 3.0], [4.0, 5.0, -6.0]]
WORKING = {
    "size of an axis": lambda xp, x: x.view(x.size(-1), x.size(dim=0)),
    "size as a shape": lambda xp, x: xp.ones(x.size()) * x.size()[1],
    "max of two": lambda xp, x: xp.max(x, -x) + x.min(x[0]),
    "clamps": lambda xp, x: x.clamp_min(0) + xp.clamp_max(x, 2),
    "masked_select": lambda xp, x: x.masked_select(x[0] > 0),
    "select": lambda xp, x: x.select(dim=-1, index=1),
    "take_along_dim": lambda xp, x: x.take_along_dim(x.argsort(dim=1), dim=1),
    "hstack": lambda xp, x: xp.hstack([xp.hstack([x, x])[0], x[1]]),
    "vstack": lambda xp, x: xp.vstack([x, x[0]]),
    "nonzero": lambda xp, x: (x > 0).nonzero(as_tuple=False),
    "dtypes": lambda xp, x: (x / 2).to(xp.int).to(xp.float) * xp.numel(x),
    "devices": lambda xp, x: x.new_ones(2, device=x.device).to(xp.device("cpu")) + x.is_cuda,
}


@pytest.mark.parametrize("name", WORKING)
def test_it_works_as_in_pytorch(name):
    torch = pytest.importorskip("torch")
    habit = WORKING[name]
    expected = habit(torch, torch.tensor(DATA)).numpy()
    for run in (habit, hz.to_static(habit)):
        np.testing.assert_array_equal(run(hz, hz.tensor(DATA)).numpy(), expected, strict=True)


@pytest.mark.parametrize(
    ("habit", "error", "advice"),
    [
        (lambda x: x.retain_grad(), AttributeError, r"hz\.grad"),
        (lambda x: hz.LongTensor([1]), AttributeError, r"hz\.tensor"),
        (lambda x: hz.device("xla"), NotImplementedError, "no device 'xla'"),
        (lambda x: x.sum(1, True), TypeError, "keepdims="),
        (lambda x: x.flip(0, 1), TypeError, "one tuple"),
        (lambda x: x.size(2), IndexError, "2"),
        (lambda x: x.std(False, correction=0), TypeError, "by name"),
        (lambda x: x.norm("nuc"), ValueError, "a number"),
        (lambda x: hz.linalg.inv(x), AttributeError, "factorisation"),
        (lambda x: hz.where(x > 0, x), ValueError, "each outcome"),
        (lambda x: hz.grad(x.sum(), x, hz.tensor(2.0)), ValueError, "grad_outputs="),
    ],
)
def test_it_says_what_to_write(habit, error, advice):
    for run in (habit, hz.to_static(habit)):
        with pytest.raises(error, match=advice) as caught:
            run(hz.tensor(DATA))
        assert isinstance(caught.value, hz.HybridizeError)


def test_size_is_still_the_number_of_elements():
    x = hz.tensor(DATA)
    assert isinstance(x.size, int)
    assert x.size == pickle.loads(pickle.dumps(x.size)) == 6
    assert (x.numpy() / x.size).dtype == (x / x.size).dtype == hz.float32
    mean = hz.to_static(lambda x, count: x.sum() / count)
    for length in range(1, 6):
        ones = hz.ones(length)
        assert mean(ones, ones.size) == 1
    assert mean.captures <= 2
    assert mean(hz.ones(5), 2.5) == 2


def test_where_with_a_condition_alone_gives_indices():
    expected = np.where(np.array(DATA) > 0)
    for run in (lambda x: hz.where(x > 0), hz.to_static(lambda x: hz.where(x > 0))):
        np.testing.assert_array_equal(run(hz.tensor(DATA)), expected)


def test_a_kept_data_handle_does_not_undo_later_updates():
    torch = pytest.importorskip("torch")

    def update(xp, weight):
        kept = weight.data
        with xp.no_grad():
            weight += 10
        kept.mul_(2)
        weight.data.add_(1)
        kept -= 3
        return weight * 1

    expected = update(torch, torch.tensor(DATA, requires_grad=True)).tolist()
    for run in (update, hz.to_static(update)):
        weight = hz.tensor(DATA, requires_grad=True)
        assert run(hz, weight).tolist() == weight.tolist() == expected


def test_set_grad_enabled_is_a_statement_a_block_and_a_decorator():
    def states(xp):
        seen = []
        with xp.enable_grad():
            xp.set_grad_enabled(False)
            seen.append(xp.is_grad_enabled())
            with xp.set_grad_enabled(True):
                seen.append(xp.is_grad_enabled())
            seen.append(xp.is_grad_enabled())
            decorated = xp.set_grad_enabled(True)(lambda: xp.is_grad_enabled())
            return [*seen, xp.is_grad_enabled(), decorated(), xp.is_grad_enabled()]

    assert states(hz) == states(pytest.importorskip("torch"))


def test_a_graph_takes_set_grad_enabled_as_a_block_only():
    def block(x):
        with hz.set_grad_enabled(False):
            scale = x * 1
        return (x * scale).sum()

    def statement(x):
        hz.set_grad_enabled(False)
        return x * 2

    x = hz.tensor(DATA, requires_grad=True)
    assert hz.grad(hz.to_static(block)(x), x).tolist() == DATA
    with pytest.raises(hz.CaptureError, match=r"habits\.py:\d+.*Use a block"):
        hz.to_static(statement)(x)
    assert hz.is_grad_enabled()
