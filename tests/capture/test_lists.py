"""Lists whose length only the run knows, and loops over loaders, against imperative mode."""

import pytest
from capture.agreement import assert_agrees, assert_same

import hybridize as hz
from hybridize import data, nn

pytestmark = pytest.mark.usefixtures("evaluated")


def roots(w, n):
    """The first item has an infinite derivative."""
    return [hz.sqrt(w + i).sum() for i in range(n)]


def last(w, n):
    return roots(w, n)[-1]


def tail(w, n):
    return hz.stack(roots(w, n)[1:]).sum()


def appended_later(w, n):
    items = roots(w, n)
    items.append(hz.log(w).sum())
    return items[1] + items[-2]


def appended_in_a_branch(w, n):
    items = [hz.log(w).sum()]
    for i in range(n):
        if i != 1:
            items.append(hz.sqrt(w + i).sum())
    return items[-1]


def ragged(w, n):
    return [hz.sqrt(w[: i + 1] + i) for i in range(n)][-1].sum()


def read_in_a_branch(w, n):
    items = roots(w, n)
    return items[-1] if n > 2 else items[1] * 2


def read_in_a_loop(w, n):
    items, total = roots(w, n), hz.zeros(())
    for i in range(1, n):
        total = total + items[i]
    return total


def popped(w, n):
    return roots(w, n).pop()


def recurrent(w, n):
    items = [w * 2]
    for _ in range(n):
        items.append(hz.tanh(items[-1] * w))
    return items[-2].sum()


def read_to_no_effect(w, n):
    return roots(w + 1, n)[-1] * 0


def stacked_whole(w, n):
    return hz.stack(roots(w, n))[-1]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "function",
    [
        *(last, tail, appended_later, appended_in_a_branch, ragged, popped, recurrent),
        *(read_in_a_branch, read_in_a_loop, read_to_no_effect, stacked_whole),
    ],
)
def test_only_items_that_are_read_pass_on_a_gradient(function):
    def gradient(run, n):
        w = hz.tensor([0.0, 1.0], requires_grad=True)
        run(w, hz.tensor(n)).backward()
        return w.grad

    static = hz.to_static(function)
    for n in (3, 4):
        assert_same(gradient(static, n), gradient(function, n))


@pytest.mark.parametrize("join", [hz.stack, hz.vstack, hz.hstack])
def test_a_comprehension_that_is_appended_to_and_joined(join):
    def function(x):
        rows = [x * item for item in x]
        rows.append(x)
        return join(rows)

    assert_agrees(function)


def test_lengths_as_a_list_of_tensors():
    gru, pack = nn.GRU(2, 3), nn.utils.rnn.pack_padded_sequence

    def function(x, lengths):
        return gru(pack(x, list(lengths)))[1], gru(pack(x, lengths=tuple(lengths)))[1]

    static = hz.to_static(function)
    for lengths in ([4, 2], [3, 3, 1]):
        arguments = hz.randn(4, len(lengths), 2), hz.tensor(lengths)
        assert_same(static(*arguments), function(*arguments))
    assert static.captures == 1


ROWS = data.TensorDataset(hz.arange(75.0).reshape(25, 3))


@pytest.mark.parametrize(
    "loader",
    [
        data.DataLoader(ROWS, 2),
        data.DataLoader(ROWS, 7, drop_last=True, num_workers=1),
        data.DataLoader(ROWS, None),
        data.DataLoader(data.Subset(ROWS, [4, 1, 9]), 2),
        data.DataLoader([(hz.ones(3) * i,) for i in range(5)], 2),
    ],
)
def test_a_loop_over_a_loader(loader):
    def function(w):
        total = hz.zeros(())
        for (x,) in loader:
            total = total / 2 + (x * w).sum()
        return total + hz.rand(())

    def result(run):
        hz.manual_seed(0)
        w = hz.ones(3, requires_grad=True)
        total = run(w)
        return total, hz.grad(total, w)

    assert_same(result(hz.to_static(function)), result(function))


def test_a_shuffled_loader_is_refused_by_name():
    loader = data.DataLoader(ROWS, 2, shuffle=True)
    with pytest.raises(hz.CaptureError, match="DataLoader.*no shuffle"):
        hz.to_static(lambda: sum(x.sum() for (x,) in loader))()
