"""Operators that the recorded models do not reach, against PyTorch."""

import numpy as np
import pytest
import torch

import hybridize as hz
from hybridize._formats.mxnet.ops import OPERATORS as MXNET
from hybridize._formats.paddle.ops import OPERATORS as PADDLE


def floats(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_transposed_convolution(rank):
    x, weight = floats(2, 4, *[3] * rank), floats(4, 3, *[3] * rank)
    function = getattr(torch, f"conv_transpose{rank}d")
    wanted = function(torch.tensor(x), torch.tensor(weight), None, 2, 1, 1, 2)
    operands = hz.tensor(x), hz.tensor(weight)
    mxnet = MXNET["Deconvolution"].function(
        *operands, kernel=(3,) * rank, num_filter=6, stride=2, pad=1, adj=1, num_group=2
    )
    paddle = PADDLE["conv2d_transpose"].function(
        *operands, strides=2, paddings=1, output_padding=1, groups=2
    )
    for found in (mxnet, paddle):
        np.testing.assert_allclose(found.numpy(), wanted.numpy(), atol=1e-5, strict=True)


@pytest.mark.parametrize("divide", [MXNET["broadcast_div"], PADDLE["divide"]])
def test_integers_divide_towards_zero_down_to_the_least(divide):
    x, y = np.int32([-(2**31), -7, 7, -7, 5]), np.int32([2, 2, -2, -2, -(2**31)])
    wanted = torch.div(torch.tensor(x), torch.tensor(y), rounding_mode="trunc")
    found = divide.function(hz.tensor(x), hz.tensor(y))
    np.testing.assert_array_equal(found.numpy(), wanted.numpy(), strict=True)


def test_paddle_counts_no_more_padding_after_than_before():
    x = floats(1, 2, 6, 6)  # SAME adds one row and one column, at the end
    found = PADDLE["pool2d"].function(
        hz.tensor(x), 3, strides=2, pooling_type="avg", exclusive=False, padding_algorithm="SAME"
    )
    wanted = torch.nn.functional.avg_pool2d(torch.tensor(x), 3, 2, ceil_mode=True)
    np.testing.assert_allclose(found.numpy(), wanted.numpy(), atol=1e-6, strict=True)
