"""Convolutions. One spatial axis is run as the width of an image of height 1."""

from __future__ import annotations

from typing import Any

from hybridize._errors import ArgumentError, ShapeError
from hybridize._ir import Dim
from hybridize._ops import checks, convolution, creation, dispatch, normalization, scalar
from hybridize._ops.tensor import Tensor
from hybridize.nn._functional.arguments import (
    LAYOUTS,
    Sizes,
    as_images,
    as_pair,
    from_images,
    integers,
    per_axis,
    require_choice,
)


def _operands(
    name: str, spatial: int, input: Any, weight: Any, groups: int, transposed: bool
) -> tuple[Tensor, Tensor]:
    """The input and the weight, checked in the shapes that the user gave them."""
    x, filters = creation.as_tensor(input), convolution.fixed_weight(creation.as_tensor(weight))
    given, weights = x.type, filters.type
    got = f"{name} got an input of shape {{}} and a weight of shape {{}}"
    if weights.rank != spatial + 2 or given.rank not in (spatial + 1, spatial + 2):
        raise ShapeError(
            got.format(given.shape, weights.shape)
            + f". Both need {spatial + 2} axes: give the input as {LAYOUTS[spatial]}."
        )
    checks.require_floats(name, given, weights)
    needed = weights.shape[0] if transposed else weights.shape[1] * groups
    message = (
        f"{got}, which needs {needed} input channels. "
        f"Give the input as {LAYOUTS[spatial]}, or change in_channels."
    )
    checks.require_equal(given.shape[-spatial - 1], needed, message, given.shape, weights.shape)
    return x, filters


def _with_bias(y: Tensor, bias: Any) -> Tensor:
    if bias is None:
        return y
    bias, channels = creation.as_tensor(bias), y.type.shape[1]
    checks.require_floats("A convolution's bias", y.type, bias.type)
    message = "A bias of shape {} was given for {} output channels."
    checks.require_same_shape(bias.type.shape, (channels,), message, bias.type.shape, channels)
    return y + normalization.per_channel(bias, 4)


def padding_widths(
    padding: Any, kernel: Any, stride: Any, dilation: Any
) -> tuple[tuple[Dim, ...], tuple[Dim, ...]]:
    """The widths before and after each spatial axis, from sizes, `"same"` or `"valid"`."""
    if not isinstance(padding, str):
        widths = tuple(map(scalar.to_dim, per_axis("padding", padding, len(kernel))))
        for width in widths:
            checks.require_at_least(width, 0, "A padding of {} is negative.", width)
        return widths, widths
    require_choice("padding", padding, ("same", "valid"))
    if padding == "same" and max(stride) > 1:
        raise ArgumentError("padding='same' needs a stride of 1. Give the padding as a number.")
    totals = [d * (k - 1) * (padding == "same") for k, d in zip(kernel, dilation, strict=True)]
    return tuple(total // 2 for total in totals), tuple(total - total // 2 for total in totals)


def _convolve(spatial: int, input: Any, weight: Any, bias: Any, *settings: Any) -> Tensor:
    stride, padding, dilation, groups = settings
    name, (groups,) = f"conv{spatial}d", integers("groups", groups, 1)
    x, weight = _operands(name, spatial, input, weight, groups, transposed=False)
    stride, dilation = integers("stride", stride, spatial), integers("dilation", dilation, spatial)
    before, after = padding_widths(padding, weight.type.shape[2:], stride, dilation)
    y = convolution.conv2d(
        as_images(name, x, spatial),
        as_images(name, weight, spatial),
        as_pair(stride, 1),
        as_pair(before, 0) + as_pair(after, 0),
        as_pair(dilation, 1),
        groups,
    )
    return from_images(_with_bias(y, bias), x, spatial)


def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """`(n, c, length), (out, c / groups, k) -> (n, out, length')`."""
    return _convolve(1, input, weight, bias, stride, padding, dilation, groups)


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """`(n, c, h, w), (out, c / groups, kh, kw) -> (n, out, h', w')`."""
    return _convolve(2, input, weight, bias, stride, padding, dilation, groups)


def _convolve_transposed(
    spatial: int, input: Any, weight: Any, bias: Any, *settings: Any
) -> Tensor:
    stride, padding, output_padding, groups, dilation = settings
    name, (groups,) = f"conv_transpose{spatial}d", integers("groups", groups, 1)
    x, weight = _operands(name, spatial, input, weight, groups, transposed=True)
    images, filters = as_images(name, x, spatial), as_images(name, weight, spatial)
    stride = as_pair(integers("stride", stride, spatial), 1)
    dilation = as_pair(integers("dilation", dilation, spatial), 1)
    before = as_pair(integers("padding", padding, spatial, least=0), 0)
    extras = as_pair(scalar.to_shape(per_axis("output_padding", output_padding, spatial)), 0)
    message = (
        f"{name} got an output padding of {{}}. It must be at least 0, and less than the stride "
        "or the dilation: change output_padding or output_size."
    )
    size, after = [], []
    for axis, extra in enumerate(extras):
        checks.require_at_least(extra, 0, message, extra)
        checks.require_at_least(max(stride[axis], dilation[axis]) - 1, extra, message, extra)
        span = dilation[axis] * (filters.type.shape[2 + axis] - 1) + 1
        reach = (images.type.shape[2 + axis] - 1) * stride[axis] + span
        size.append(reach - 2 * before[axis] + extra)
        # The matching convolution must not fit one more window in the extra rows.
        after.append(before[axis] - extra // stride[axis] * stride[axis])
    widths = (*before, after[0], after[1])
    op = convolution.ConvTranspose2d(stride, widths, dilation, groups, tuple(size))
    return from_images(_with_bias(dispatch.apply(op, images, filters), bias), x, spatial)


def conv_transpose1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """`(n, c, length), (c, out / groups, k) -> (n, out, length')`."""
    settings = stride, padding, output_padding, groups, dilation
    return _convolve_transposed(1, input, weight, bias, *settings)


def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """`(n, c, h, w), (c, out / groups, kh, kw) -> (n, out, h', w')`."""
    settings = stride, padding, output_padding, groups, dilation
    return _convolve_transposed(2, input, weight, bias, *settings)
