"""Products that skip the zeros after a ReLU give the very sums of those that do not."""

import numpy as np
import pytest
from native import assert_same, compiled, normal

import hybridize as hz
from hybridize._compiler.options import Options
from hybridize._cpu.target import supported_names
from hybridize._ops.replay import evaluate_graph
from hybridize._runtime.executable import Executable
from hybridize.nn import functional as F


@pytest.fixture(autouse=True, params=["avx512", "avx2"])
def cpu(request, monkeypatch):
    if request.param not in supported_names():
        pytest.skip(f"this machine has no {request.param}")
    monkeypatch.setenv("HYBRIDIZE_CPU", request.param)


def skips(executable):
    return any("skipping" in code.algorithm for code in executable.plan.main.codes.values())


def compare(function, weight, shapes):
    executable = compiled(function, (normal(*shapes[0]), weight), fixed=(1,))
    dense = Executable(executable.graph, (1,), options=Options(disabled=frozenset({"skip_zeros"})))
    assert skips(executable) and not skips(dense)
    for shape in shapes:
        for shift in (-9, -1, 0, 0.6, 9):  # from no element left to all
            arrays = [normal(*shape) + np.float32(shift), weight]
            results = executable(arrays)
            assert_same(results, evaluate_graph(executable.graph, arrays))
            assert_same(results, dense(arrays), tolerance=0)


@pytest.mark.parametrize(("depth", "columns"), [(32, 64), (96, 96), (64, 384), (1600, 128)])
@pytest.mark.parametrize("finish", [lambda y: y - 1, lambda y: hz.tanh(y / 400)])
def test_matrix_products(depth, columns, finish):
    shapes = [(rows, depth) for rows in (13, 0, 1, 451)]
    compare(lambda x, w: finish(hz.relu(x) @ w), normal(depth, columns), shapes)


@pytest.mark.parametrize(
    ("filters", "options"),
    [
        ((64, 32, 3, 3), {"stride": 2, "padding": 1}),
        ((128, 64, 1, 1), {"stride": 2}),
        ((128, 32, 2, 3), {"groups": 2, "dilation": 2, "padding": 2}),
        ((64, 32, 1, 3), {"stride": (2, 1)}),
    ],
)
def test_convolutions(filters, options):
    channels = filters[1] * options.get("groups", 1)
    shapes = [(1, channels, 9, 11), (3, channels, 23, 17)]

    def function(x, w):
        x = x.reshape(x.shape[0], channels, *x.shape[2:])
        return F.conv2d(F.relu6(F.max_pool2d(x, 2, 1) - 1), w, **options)

    compare(function, normal(*filters), shapes)


@pytest.mark.parametrize("special", [np.inf, np.nan])
def test_what_is_not_finite_is_never_skipped(special):
    x, w = normal(40, 64), normal(64, 128)
    executable = compiled(lambda x, w: hz.relu(x) @ w, (x, w), fixed=(1,))
    odd_x, odd_w = x.copy(), w.copy()
    odd_x[3, 5] = odd_w[7, 9] = special
    for arrays in ([x, w], [odd_x, w], [x, odd_w], [x, w]):
        assert_same(executable(arrays), evaluate_graph(executable.graph, arrays))
    assert skips(executable) and np.isnan(executable([x, odd_w])[0][x[:, 7] < 0, 9]).all()
