"""Convolutions over any number of axes, made of 2-D ones."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

from hybridize._errors import ShapeError
from hybridize._formats.onnx_import import known
from hybridize._formats.onnx_import.operators import geometry
from hybridize._formats.onnx_import.operators.geometry import Axis
from hybridize._formats.onnx_import.registry import converts, require_one_of
from hybridize._ir import Dim, Shape, Size, sizes
from hybridize._ops import Tensor, convolution, creation, dispatch, movement, scalar
from hybridize._ops.normalization import per_channel


def kernel_of(weight: Tensor, declared: Sequence[int]) -> list[int]:
    kernel: list[Any] = list(convolution.fixed_weight(weight).type.shape[2:])
    if declared and list(declared) != kernel:
        raise ShapeError(f"kernel_shape is {declared}, but the weight has {weight.type.shape}.")
    return kernel


def _geometry(height: Axis, width: Axis) -> tuple[Any, Any, Any]:
    padding = (height.before, width.before, height.after, width.after)
    return (height.stride, width.stride), padding, (height.dilation, width.dilation)


def _convolve(x: Tensor, weight: Tensor, axes: Sequence[Axis], groups: int) -> Tensor:
    if len(axes) == 2:
        return convolution.conv2d(x, weight, *_geometry(*axes), groups)
    if len(axes) == 1:
        x, weight = movement.expand_dims(x, 2), movement.expand_dims(weight, 2)
        return geometry.without_height(_convolve(x, weight, [Axis(), *axes], groups))
    first, parts = axes[0], []
    depth, image = first.windows(x.type.shape[2]), geometry.padded(x, axes[:1])
    for k in range(first.kernel):
        slices = movement.narrow(image, 2, k * first.dilation, depth, first.stride)
        parts.append(
            _convolve(geometry.depth_into_batch(slices), weight[:, :, k], axes[1:], groups)
        )
    return geometry.depth_out_of_batch(
        functools.reduce(operator.add, parts), x.type.shape[0], depth
    )


def with_bias(x: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None:
        return x
    return x + per_channel(movement.reshape(bias, x.type.shape[1:2]), x.ndim)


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
    axes = geometry.axes_of(kernel_of(weight, kernel_shape), strides, dilations, pads)
    return with_bias(_convolve(x, weight, geometry.auto_padded(axes, x, auto_pad), group), bias)


def _reach(axis: Axis, count: Dim) -> Dim:
    return (count - 1) * axis.stride + axis.span


def _spread(x: Tensor, weight: Tensor, axes: Sequence[Axis], shape: Shape, groups: int) -> Tensor:
    """The transposed convolution that has this shape, with each axis's `before` cut off."""
    if len(axes) == 1:
        x, weight = movement.expand_dims(x, 2), movement.expand_dims(weight, 2)
        return geometry.without_height(_spread(x, weight, [Axis(), *axes], (1, *shape), groups))
    if len(axes) == 2:
        fitted = [
            axis._replace(after=_reach(axis, count) - size - axis.before)
            for axis, count, size in zip(axes, x.type.shape[2:], shape, strict=True)
        ]
        op = convolution.ConvTranspose2d(*_geometry(*fitted), groups, shape)
        return dispatch.apply(op, x, convolution.fixed_weight(weight))
    first, (n, _, depth, *_), slices = axes[0], x.type.shape, geometry.depth_into_batch(x)
    channels = weight.type.shape[1] * groups
    total = creation.full((n, channels, _reach(first, depth), *shape[1:]), 0, x.dtype)
    for k in range(first.kernel):
        part = _spread(slices, weight[:, :, k], axes[1:], shape[1:], groups)
        position = (k * first.dilation, *[0] * len(axes[1:]))
        window = [first, *[Axis()] * len(axes[1:])]
        total = _add_at(total, geometry.depth_out_of_batch(part, n, depth), window, position)
    extra = shape[0] + first.before - _reach(first, depth)
    rest = [0] * len(axes[1:])
    return movement.pad(total, [0, 0, -first.before, *rest], [0, 0, extra, *rest])


def _add_at(total: Tensor, part: Tensor, axes: Sequence[Axis], position: Sequence[int]) -> Tensor:
    place = movement.UpdateSlice((0, 0, *position), (1, 1, *(axis.stride for axis in axes)))
    seen = geometry.tap(total, axes, position, part.type.shape[2:])
    return dispatch.apply(place, total, seen + part)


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
    require_one_of("auto_pad", auto_pad, *geometry.PADDING_MODES)
    given = geometry.axes_of(kernel_of(weight, kernel_shape), strides, dilations, pads)
    rank, axes, shape = len(given), [], []
    asked: Sequence[Any] = output_shape[-rank:] or [None] * rank
    for axis, count, extra, size in zip(
        given, x.type.shape[2:], output_padding or [0] * rank, asked, strict=True
    ):
        whole = _reach(axis, count) + extra
        if size is None and auto_pad.startswith("SAME"):
            size = sizes.smaller(count * axis.stride, whole)
        if size is not None:
            total = sizes.larger(whole - size, 0)
            if isinstance(total, Size):
                total = scalar.fixed(total, "The input of ConvTranspose with output_shape")
            axis = axis.padded_by(total, auto_pad)
        axes.append(axis)
        shape.append(whole - axis.before - axis.after if size is None else size)
    return with_bias(_spread(x, weight, axes, tuple(shape), group), bias)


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
    kernel, shape = known.numbers(block_shape, "block_shape"), known.shape(image_shape, "The shape")
    axes, (n, rows, _) = geometry.axes_of(kernel, strides, dilations, pads), columns.type.shape
    taps = sizes.product(kernel)
    blank = creation.full((n, rows // taps, *shape), 0, columns.dtype)
    blocks = movement.reshape(columns, (n, rows // taps, taps, *geometry.counts(blank, axes)))
    total = geometry.padded(blank, axes)
    for index, position in enumerate(geometry.positions(axes)):
        total = _add_at(total, blocks[:, :, index], axes, position)
    inside = [axis._replace(stride=1) for axis in axes]
    return geometry.tap(total, inside, [axis.before for axis in axes], tuple(shape))  # type: ignore[misc]
