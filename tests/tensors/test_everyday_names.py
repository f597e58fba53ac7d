"""PyTorch's everyday functions give its values and gradients, imperatively and in a graph."""

import numpy as np
import pytest

import hybridize as hz

torch = pytest.importorskip("torch")

DATA = np.array([[1.5, -2.25, 3.0, 0.0], [4.0, 5.5, -6.0, 4.5], [-0.5, 7.0, 2.0, 8.25]])
INDEX = [[0, 1, 0, 0], [0, 1, 2, 0], [0, 0, 2, 0]]
NAN = float("nan")


def scattered(reduce, include_self):
    def case(xp, x):
        index = xp.tensor(INDEX)
        return [
            start.scatter_reduce(0, index, values, reduce, include_self=include_self)
            for start, values in ((x, x.flip(1) + 0.125), (x.long(), x.long() - 3))
        ]

    return case


def reshaped_in_place(xp, x):
    y = x * 2
    alias = y
    y.t_().unsqueeze_(0).transpose_(0, 2).squeeze_(2)
    return alias, (x * 3).unsqueeze_(1) if x.sum() > 0 else x[:, None]


CASES = {
    "div": lambda xp, x: [
        xp.div(a, b, rounding_mode=mode)
        for a, b in ((x, -2), (x.long(), 2), (x.long(), -2))
        for mode in ("floor", "trunc", None)
    ],
    "fmod": lambda xp, x: (x.fmod(-2), xp.fmod(x, x[2]), x.long().fmod(-4), x.long().fmod(4)),
    "frac": lambda xp, x: x.frac(),
    "unfold": lambda xp, x: (x.unfold(1, 2, 1), x.unfold(0, 2, 2), x[0].unfold(-1, 4, 3)),
    "index_copy": lambda xp, x: x.index_copy(1, xp.tensor([3, 0]), x[:, :2] * 2),
    "index_fill": lambda xp, x: x.index_fill(-1, xp.tensor([3, 0]), 9),
    "index_put": lambda xp, x: (
        x.index_put((xp.tensor([0, 0]), xp.tensor([1, 1])), x[1, :2], accumulate=True),
        x.index_put((x > 2,), x[0, 0]),
    ),
    "masked_scatter": lambda xp, x: x.masked_scatter(x[0] < 1, x * 10),
    "median": lambda xp, x: (x.median(), *x.median(1), *xp.median(x, dim=0, keepdim=True)),
    "median of equals": lambda xp, x: x.clamp(max=1).add(x * 0).median(),
    "median of NaN": lambda xp, x: x.masked_fill(x == 7, NAN).median(dim=1),
    "kthvalue": lambda xp, x: (*x.kthvalue(2), *xp.kthvalue(x, 3, 0, True)),
    "quantile": lambda xp, x: [
        x.quantile(0.3),
        *[
            xp.quantile(x, x.new_tensor([0, 0.4, 1]), dim=1, keepdim=True, interpolation=kind)
            for kind in ("linear", "lower", "higher", "nearest", "midpoint")
        ],
    ],
    "nansum": lambda xp, x: x.masked_fill(x < 0, NAN).nansum(1),
    "nanmean": lambda xp, x: x.masked_fill(x < 0, NAN).nanmean(dim=0, keepdim=True),
    "addmm": lambda xp, x: (xp.addmm(x[:, 0], x, x.T, beta=0.5, alpha=2), x.mv(x[0])),
    "addcmul": lambda xp, x: x.addcmul(x, x, value=2).addcdiv(x, x + 9),
    "cdist": lambda xp, x: (xp.cdist(x, x[:2]), xp.cdist(x[None], x + 0.1, p=1)),
    "rot90": lambda xp, x: [x.rot90(k) for k in range(-1, 3)] + [xp.rot90(x, 1, dims=(1, 0))],
    "twins": lambda xp, x: (x * 1).cumsum_(1).sin_().clamp_min_(-0.5).square_().add_(x),
    "shapes in place": reshaped_in_place,
    "detach_": lambda xp, x: (x * 2).detach_() * x,
    **{
        f"scatter_reduce {reduce} {include_self}": scattered(reduce, include_self)
        for reduce in ("sum", "prod", "mean", "amax", "amin")
        for include_self in (True, False)
    },
    "scatter_reduce of equals": lambda xp, x: (x[0] * 0).scatter_reduce(
        0, xp.tensor([1, 1, 2, 2]), x[1] - x[1].detach(), "amax"
    ),
}


def results_and_gradient(xp, case):
    x = xp.tensor(DATA, requires_grad=True)
    results = case(xp, x)
    results = list(results) if isinstance(results, tuple | list) else [results]
    floats = [y.reshape(-1).nan_to_num() for y in results if y.requires_grad]
    sum((y * xp.arange(1, len(y) + 1)).sum() for y in floats).backward()
    return [y.detach().numpy() for y in (*results, x.grad)]


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_are_pytorchs(name):
    expected = results_and_gradient(torch, CASES[name])
    for case in (CASES[name], hz.to_static(CASES[name])):
        for ours, theirs in zip(results_and_gradient(hz, case), expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-12, atol=1e-12, strict=True)


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda x: x.div(2, rounding_mode="up"), ValueError, "'floor' or 'trunc'"),
        (lambda x: x.unfold(1, 5, 1), ValueError, "does not fit"),
        (lambda x: x.unfold(1, 2, 0), ValueError, "positive"),
        (lambda x: x.kthvalue(5), ValueError, "from 1 to 4"),
        (lambda x: x.quantile(50), ValueError, "from 0 to 1"),
        (lambda x: x[:0].median(), ValueError, "no elements"),
        (lambda x: x.masked_scatter(x > 0, x[0]), ValueError, "only 4"),
        (lambda x: x.index_copy(0, [3], x[:1]), IndexError, "out of range"),
        (lambda x: x.scatter_reduce(0, INDEX, x, "max"), ValueError, "amax"),
    ],
)
def test_bad_arguments_are_explained(call, error, text):
    with pytest.raises(error, match=text):
        call(hz.tensor(DATA))


def test_a_loop_carries_a_tensor_whose_shape_was_changed():
    def count(x):
        y = (x * 2).t_().unsqueeze_(0)
        for _ in range(len(x)):
            y += 1
        return y

    assert hz.to_static(count)(hz.tensor(DATA)).tolist() == [(DATA.T * 2 + 3).tolist()]


def written_first(x):
    return (x * 2).add_(1).t_()


def chosen_first(x):
    y = x * 2
    chosen = y if x.sum() > 0 else x + 1
    y.t_()
    return chosen


@pytest.mark.parametrize("function", [lambda x: x.t_(), written_first, chosen_first])
def test_a_graph_does_not_change_a_shape_that_something_knows(function):
    with pytest.raises(hz.CaptureError, match=r"x = x\.t\("):
        hz.to_static(function)(hz.ones(2, 3))
