"""Images stay channels-last from one window op to the next, whatever shape the user sees."""

import numpy as np
import pytest
from native import assert_same, check, normal

import hybridize as hz
from hybridize import nn
from hybridize.nn import functional as F


def kernels_of(model, *shapes):
    static = hz.to_static(model)
    for shape in shapes:
        x = hz.tensor(normal(*shape))
        assert_same([static(x).numpy()], [model(x).numpy()])
    assert static.captures == 1
    return hz.explain(static, x).kernels


def test_activations_and_residuals_are_fused_into_1d_convolutions():
    first, second, last = (nn.Conv1d(16, 16, 3, padding=1).eval() for _ in range(3))

    def model(x):
        x = F.gelu(first(x))
        return last(F.silu(second(x)) + x).mean(-1)

    ops = [kernel.ops for kernel in kernels_of(model, (2, 16, 37), (1, 16, 9))]
    assert [row for row in ops if "conv1d" in row][:2] == [
        ("conv1d", "gelu"),
        ("conv1d", "silu", "add"),
    ]


def test_tokens_become_an_image_and_tokens_again_without_a_copy():
    before, window, after = (
        nn.Linear(8, 16),
        nn.Conv2d(16, 16, 3, 1, 1, groups=16),
        nn.Linear(16, 8),
    )

    def model(x):
        image = before(x).permute(0, 2, 1).reshape(x.shape[0], 16, 5, 7)
        return after(F.gelu(window(image).flatten(2).permute(0, 2, 1)))

    with hz.no_grad():
        assert len(kernels_of(model, (2, 35, 8), (3, 35, 8))) == 3


def test_an_image_is_cut_into_patches_by_one_copy():
    before, after = nn.Conv2d(3, 8, 3, padding=1), nn.Linear(8, 4)

    def model(x):
        patches = before(x).reshape(-1, 2, 3, 2).permute(0, 2, 1, 3).reshape(1, 8, 6, 4)
        return after(patches.permute(0, 3, 2, 1))

    with hz.no_grad():
        static, x = hz.to_static(model, input_spec=[hz.InputSpec((1, 3, 4, 6))]), normal(1, 3, 4, 6)
        assert_same([static(x).numpy()], [model(hz.tensor(x)).numpy()])
        ops = [kernel.ops for kernel in hz.explain(static, x).kernels]
    assert ops[-3][0] == "conv2d"


def test_a_residual_of_tokens_does_not_keep_the_order_of_an_image():
    layers = [nn.Linear(16, 16) for _ in range(3)]
    before = nn.Conv2d(3, 5, 1)

    def model(x):
        x = before(x).flatten(2)
        for layer in layers:
            x = x + layer(x)
        return x

    with hz.no_grad():
        kernels = kernels_of(model, (2, 3, 4, 4), (1, 3, 2, 8))
    assert [kernel.ops for kernel in kernels[-3:]] == [("linear", "add")] * 3


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.reshape(x.shape[0], 2, 3, -1).permute(0, 3, 1, 2),
        lambda x: x.reshape(x.shape[0], 2, -1),
        lambda x: x.reshape(-1, 3, x.shape[2] * x.shape[3]).permute(2, 0, 1),
        lambda x: x.reshape(x.shape[0], 3, -1, x.shape[3]).permute(2, 3, 1, 0),
        lambda x: x.reshape(-1, 1, x.shape[3]),
        lambda x: hz.cat([x.flatten(2), x.flatten(2).flip(1)], 1)[:, ::2, 1:],
        lambda x: F.interpolate(x, scale_factor=2, mode="bilinear").flatten(1),
        lambda x: F.pad(x.flatten(2), (1, 2)) * hz.arange(6.0)[:, None],
    ],
)
def test_any_view_of_an_image_gives_the_imperative_result(view):
    conv = nn.Conv2d(3, 6, 2).eval()
    kernels_of(lambda x: F.softmax(view(conv(x)) + 1, 1), (2, 3, 4, 5), (1, 3, 2, 2), (3, 3, 9, 2))


@pytest.mark.usefixtures("every_cpu")
@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_loops_transpose_blocks(dtype):
    def function(x, y):
        return x.permute(2, 1, 0) + y, x.permute(1, 2, 0) * x.permute(1, 2, 0)[::-1]

    shapes = (33, 2, 70), (1, 1, 1), (8, 3, 7), (64, 1, 32), (0, 2, 5)
    values = [(normal(*shape) * 9).astype(dtype) for shape in shapes]
    check(function, *[(x, x.T[:, :1].copy()) for x in values])
