"""Convolution, its transpose, and Col2Im."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from hybridize._formats.onnx.read import known
from hybridize._formats.onnx.read.operators.padding import PADDING_MODES, auto_padded
from hybridize._formats.onnx.read.registry import converts
from hybridize._formats.operators.table import choose
from hybridize._ir import Size, sizes
from hybridize._ops import Tensor, scalar
from hybridize.nn._functional import windows
from hybridize.nn._functional.convolving import (
    add_bias,
    convolve,
    convolve_transposed,
    folded,
    kernel_of,
)


@converts("Conv", name="conv{spatial}d")
def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    axes = windows.axes_of(kernel_of(weight, kernel_shape), strides, dilations, pads)
    return add_bias(convolve(x, weight, auto_padded(axes, x, auto_pad), group), bias)


@converts("ConvTranspose", name="conv_transpose{spatial}d")
def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    choose("auto_pad", auto_pad, PADDING_MODES)
    given = windows.axes_of(kernel_of(weight, kernel_shape), strides, dilations, pads)
    rank = len(given)
    axes = []
    shape = []
    asked: Sequence[Any] = output_shape[-rank:] or [None] * rank
    for axis, count, extra, size in zip(
        given, x.type.shape[2:], output_padding or [0] * rank, asked, strict=True
    ):
        whole = axis.reach(count) + extra
        if size is None and auto_pad.startswith("SAME"):
            size = sizes.smaller(count * axis.stride, whole)
        if size is not None:
            total = sizes.larger(whole - size, 0)
            if isinstance(total, Size):
                total = scalar.fixed(total, "The input of ConvTranspose with output_shape")
            axis = axis.padded_by(total, auto_pad == "SAME_UPPER")
        axes.append(axis)
        shape.append(whole - axis.before - axis.after if size is None else size)
    return add_bias(convolve_transposed(x, weight, axes, tuple(shape), group), bias)


@converts("Col2Im", name="fold")
def col2im(
    columns: Tensor,
    image_shape: Tensor,
    block_shape: Tensor,
    *,
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    kernel = known.numbers(block_shape, "block_shape")
    shape = known.shape(image_shape, "The shape")
    axes = windows.axes_of(kernel, strides, dilations, pads)
    return folded(columns, axes, tuple(shape))
