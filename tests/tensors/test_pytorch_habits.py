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
        (lambda x: x.unsqueeze_(0), AttributeError, r"x = x\.unsqueeze"),
        (lambda x: x.retain_grad(), AttributeError, r"hz\.grad"),
        (lambda x: hz.LongTensor([1]), AttributeError, r"hz\.tensor"),
        (lambda x: hz.cuda.is_available(), AttributeError, "no GPU back end"),
        (lambda x: hz.device("cuda"), NotImplementedError, "no GPU back end"),
        (lambda x: x.sum(1, True), TypeError, "keepdims="),
        (lambda x: x.flip(0, 1), TypeError, "one tuple"),
        (lambda x: x.size(2), IndexError, "2"),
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
