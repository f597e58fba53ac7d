"""Winograd convolution keeps a huge value, a NaN or an infinity inside its own windows."""

import ctypes

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import hybridize as hz
from hybridize import nn
from hybridize._cpu.codegen import units
from hybridize._cpu.kernels import winograd_range
from hybridize._cpu.target import host_target
from hybridize.nn import functional as F
from tests.native import compiled, normal


def windows(x):
    return sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))


def exact(x, weight):
    with np.errstate(invalid="ignore"):
        found = np.tensordot(windows(x.astype(float)), weight, ([1, 4, 5], [1, 2, 3]))
    return found.transpose(0, 3, 1, 2)


def assert_accurate(got, x, weight):
    """Each output is measured against the largest value in its own window."""
    want, scale = exact(x, weight), np.abs(windows(x)).max((1, 4, 5))[:, None]
    finite = np.isfinite(want)
    np.testing.assert_array_equal(got[~finite], want[~finite])
    allowed = np.broadcast_to(1e-4 * scale, want.shape)
    assert (np.abs(got[finite] - want[finite]) <= allowed[finite]).all()


def filters(out, channels):
    return normal(out, channels, 3, 3) / np.float32(3 * channels**0.5)


def marked_images(channels):
    places = [np.s_[1, :, 5, 6], np.s_[0, -1, 8, 10], np.s_[:, :, 2:7, 3:], np.s_[1, 3, :4]]
    for mark in (-1e9, 1e4, 300, 3e37, np.inf, np.nan):
        for place in places:
            for background in (1, 0):
                x = normal(2, channels, 9, 11) * background
                x[place] = mark
                yield x
    x = normal(2, channels, 9, 11)
    x[:, :, 4:] *= 1e-25
    yield x


@pytest.mark.parametrize(("out", "channels", "m"), [(48, 32, 4), (144, 128, 4), (272, 256, 2)])
def test_a_mark_stays_inside_its_windows(out, channels, m, every_cpu):
    weight, images = filters(out, channels), list(marked_images(channels))
    run = compiled(lambda x, w: [F.conv2d(x, w, padding=1)], (images[0], weight), fixed=[1])
    assert any(f"Winograd F({m},3)" in code.algorithm for code in run.plan.main.codes.values())
    for x in images[:: 1 if channels == 32 else 3]:
        assert_accurate(run([x, weight])[0], x, weight)


def test_each_group_is_judged_by_itself(every_cpu):
    weight, x = filters(3 * 32, 16), normal(2, 3 * 16, 9, 11)
    x[:, :16] *= 1e9
    x[1, 20, 5, 6], x[0, 32:, :5] = -1e9, 0

    def function(x, w):
        y = F.conv2d(x, w, padding=1, groups=3)
        return y, y.sum((0, 2, 3))

    run = compiled(function, (x, weight), fixed=[1])
    assert any("Winograd" in code.algorithm for code in run.plan.main.codes.values())
    got, sums = run([x, weight])
    for parts in zip(np.split(got, 3, 1), np.split(x, 3, 1), np.split(weight, 3), strict=True):
        assert_accurate(*parts)
    assert (np.abs(sums - got.sum((0, 2, 3))) <= 1e-6 * np.abs(got).sum((0, 2, 3))).all()


def test_imperative_convolution_and_its_gradient_are_safe_too():
    x, weight = normal(2, 64, 16, 16), filters(64, 64)
    x[0, :, 7, 7] = -1e9
    image = hz.tensor(x, requires_grad=True)
    y = F.conv2d(image, hz.tensor(weight), padding=1)
    assert_accurate(y.numpy(), x, weight)
    y.backward(hz.tensor(x))
    assert_accurate(image.grad.numpy(), x, weight.swapaxes(0, 1)[..., ::-1, ::-1])


def test_fused_statistics_are_those_of_the_direct_sums():
    x, weight = normal(2, 32, 9, 11), filters(32, 32)
    x[0, :, 4, 4] = 1e4
    norm = nn.BatchNorm2d(32, momentum=1.0)
    with hz.no_grad():
        hz.to_static(lambda x, w: norm(F.conv2d(x, w, padding=1)))(x, weight)
    want = exact(x, weight)
    np.testing.assert_allclose(norm.running_var, want.var((0, 2, 3), ddof=1), rtol=1e-5)


def verdicts(tiles, down=4, across=4):
    unit = winograd_range.verdict_unit(host_target(), 4)
    loaded = units.load(unit)
    judge = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 5)(loaded.addresses[unit.exports[0]])
    found, channels = np.zeros(len(tiles), np.int64), tiles.shape[-1]
    for at, tile in enumerate(tiles.astype(np.float32)):
        pixels = tile.ctypes.data + 4 * channels * np.arange(36)
        judge(pixels.ctypes.data, channels, down, across, found[at:].ctypes.data)
    return found


def test_ordinary_activations_keep_the_fast_path(every_cpu):
    sparse = np.maximum(normal(500, 6, 6, 64) - 1, 0)
    heavy = sparse * np.exp(normal(500, 6, 6, 64, seed=1) / 2)
    assert not verdicts(heavy).any()
    heavy[:, :3] = 0
    assert np.mean(verdicts(heavy) == 0b1111) > 0.99
    heavy[:, 5, 5, 0] = 1e4
    assert (verdicts(heavy) == winograd_range.DIRECT).all()


@pytest.mark.parametrize(
    ("taps", "gap", "out", "stride"),
    [(3, 1, 48, 1), (7, 3, 32, 1), (10, 2, 80, 1), (3, 1, 32, 2), (4, 1, 32, 2), (5, 1, 48, 2)],
)
def test_along_one_axis(taps, gap, out, stride, every_cpu):
    weight, pad = normal(out, 32, taps) / np.float32(32 * taps) ** 0.5, gap * (taps - 1) // 2 + 1
    marked = normal(7, 32, 41) * np.array([1, 1, 1, 1, 0, 0, 1], "f")[:, None, None]
    marked[:, 5, 17] = -1e9, 300, np.inf, np.nan, 1, 0, 3e37
    images = marked, normal(1, 32, 1), normal(1, 32, 1203), normal(0, 32, 5)
    function = lambda x, w: [F.conv1d(x, w, None, stride, pad, gap)]  # noqa: E731
    run = compiled(function, (marked, weight), fixed=[1])
    assert any("along one axis" in code.algorithm for code in run.plan.main.codes.values())
    for x in images:
        wide = np.pad(x.astype(float), [(0, 0), (0, 0), (pad, pad)])
        seen = sliding_window_view(wide, gap * (taps - 1) + 1, 2)[..., ::stride, ::gap]
        with np.errstate(invalid="ignore"):
            want, got = np.einsum("nclt,oct->nol", seen, weight), run([x, weight])[0]
        finite, allowed = np.isfinite(want), 2e-5 * np.abs(seen).max((1, 3), initial=0)[:, None]
        np.testing.assert_array_equal(got[~finite], want[~finite])
        assert (np.abs(got - np.where(finite, want, 0)) <= allowed)[finite].all()
