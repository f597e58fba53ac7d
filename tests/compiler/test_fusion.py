"""Fusions that must be made, and those that users of other frameworks have seen go wrong."""

import numpy as np
import pytest
from native import assert_same, check, normal

import hybridize as hz
from hybridize import nn
from hybridize._cpu.target import host_target
from hybridize.nn import functional as F


def norm(channels):
    layer = nn.BatchNorm2d(channels).eval()
    state = {
        name: np.abs(normal(channels, seed=len(name))) + 0.5 for name in ("weight", "running_var")
    }
    state |= {name: normal(channels, seed=len(name)) for name in ("bias", "running_mean")}
    layer.load_state_dict(state, strict=False)
    return layer


def both_ways(function, *inputs):
    """Checks that the graph equals Python, and returns its report."""
    with hz.no_grad():
        static, tensors = hz.to_static(function), [hz.tensor(x) for x in inputs]
        assert_same([static(*tensors).numpy()], [function(*tensors).numpy()])
        return hz.explain(static, *tensors)


def test_convolution_norm_residual_and_activation_are_one_kernel():
    conv, bn = nn.Conv2d(16, 16, 3, padding=1), norm(16)
    report = both_ways(lambda x: F.relu(bn(conv(x)) + x), normal(2, 16, 7, 5))
    assert ("conv2d", "batch_norm", "add", "relu") in [kernel.ops for kernel in report.kernels]
    assert not report.declined


def test_one_convolution_called_twice_before_different_norms():
    conv, first, second = nn.Conv2d(5, 5, 3, padding=1), norm(5), nn.BatchNorm2d(5).eval()
    both_ways(lambda x: second(conv(first(conv(x)))) + conv(x * 2), normal(1, 5, 6, 7))


def test_a_second_user_keeps_the_norm_out_of_the_weights():
    conv, bn = nn.Conv2d(3, 4, 1), norm(4)

    def function(x):
        y = conv(x)
        return bn(y) * y.sum()

    assert any("second user" in d.reason for d in both_ways(function, normal(2, 3, 4, 4)).declined)


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.Conv2d(6, 6, 3, groups=2),
        lambda: nn.Conv2d(6, 6, 3, groups=6),
        lambda: nn.ConvTranspose2d(6, 6, 3, 2, groups=3),
    ],
)
def test_grouped_and_transposed_convolutions_before_a_norm(make):
    conv, bn = make(), norm(6)
    both_ways(lambda x: F.relu(bn(conv(x))), normal(2, 6, 7, 5))


def test_zero_padding_takes_part_in_a_later_maximum():
    both_ways(lambda x: F.max_pool2d(F.pad(x, (1, 1, 1, 1)), 3, 2), -np.abs(normal(1, 3, 7, 7)) - 1)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("channels", [4, 32])
def test_what_is_not_finite_imperatively_is_not_finite_in_a_graph(bad, channels):
    conv, bn, x = (
        nn.Conv2d(channels, channels, 3, padding=1),
        norm(channels),
        normal(1, channels, 12, 12),
    )
    x[0, 1, 5, 6] = bad

    def function(x):
        y = bn(conv(x))
        return hz.concat([F.max_pool2d(F.relu(y), 2), F.avg_pool2d(hz.clip(y, min=-1), 2)])

    expected, got = function(hz.tensor(x)).numpy(), hz.to_static(function)(x).numpy()
    assert not np.isfinite(expected).all()
    assert not np.isfinite(got[~np.isfinite(expected)]).any()


def test_bfloat16_is_close_and_only_used_when_asked():
    net = nn.Sequential(
        nn.Conv2d(16, 32, 3), nn.ReLU(), nn.Conv2d(32, 10, 1, 2), nn.Flatten(), nn.Linear(90, 7)
    )
    x = normal(3, 16, 7, 8)
    expected = net.eval()(hz.tensor(x)).numpy()
    assert_same([net.hybridize()(x).numpy()], [expected])
    rough = net.hybridize(precision="bfloat16")(x).numpy()
    assert_same([rough], [expected], tolerance=2e-2)
    assert (np.abs(rough - expected).max() > 1e-5) == host_target().has_bfloat16


def test_a_loop_with_a_product_and_a_branch_is_one_native_call(monkeypatch):
    from hybridize._cpu.runtime.loaded_code import LoadedGraph

    def function(x, w):
        def body(n, h):
            h = h @ w
            return n + 1, hz.cond(h.sum() > 0, lambda h: hz.tanh(h), lambda h: -h, h)

        return hz.while_loop(lambda n, h: n < 7, body, (hz.tensor(0), x))[1]

    inputs, static, calls, call = (
        (normal(3, 5), normal(5, 5)),
        hz.to_static(function),
        [],
        LoadedGraph.__call__,
    )
    monkeypatch.setattr(LoadedGraph, "__call__", lambda *args: calls.append(1) or call(*args))
    assert_same([static(*inputs).numpy()], [function(*map(hz.tensor, inputs)).numpy()])
    assert len(calls) == 1


def test_branches_share_one_packing_of_a_weight():
    def function(x, w):
        return hz.cond(x.sum() > 0, lambda x: x @ w, lambda x: hz.tanh(x) @ w, x)

    cases = [(sign * abs(normal(3, 40)), normal(40, 24)) for sign in (1, -1)]
    assert len(check(function, *cases, fixed=(1,)).plan.prologue.schedule.graph.results) == 1
