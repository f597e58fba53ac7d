"""Convolutions. One spatial axis is run as the width of an image of height 1."""

from __future__ import annotations

from typing import Any

from hybridize._errors import ArgumentError, ShapeError
from hybridize._ir import Dim
from hybridize._ops import checks, convolution, creation, scalar
from hybridize._ops.tensor import Tensor
from hybridize.nn._functional.arguments import (
    LAYOUTS,
    Sizes,
    as_images,
    from_images,
    integers,
    per_axis,
    require_choice,
)
from hybridize.nn._functional.convolving import add_bias, convolve, convolve_transposed, kernel_of
from hybridize.nn._functional.windows import axes_of, with_height


def _operands(
    name: str, spatial: int, input: Any, weight: Any, groups: int, transposed: bool
) -> tuple[Tensor, Tensor]:
    """The input and the weight, checked in the shapes that the user gave them."""
    x = creation.as_tensor(input)
    filters = convolution.fixed_weight(creation.as_tensor(weight))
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
    bias = creation.as_tensor(bias)
    channels = y.type.shape[1]
    checks.require_floats("A convolution's bias", y.type, bias.type)
    message = "A bias of shape {} was given for {} output channels."
    checks.require_same_shape(bias.type.shape, (channels,), message, bias.type.shape, channels)
    return add_bias(y, bias)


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
    name = f"conv{spatial}d"
    (groups,) = integers("groups", groups, 1)
    x, weight = _operands(name, spatial, input, weight, groups, transposed=False)
    kernel = kernel_of(weight)
    stride = integers("stride", stride, spatial)
    dilation = integers("dilation", dilation, spatial)
    before, after = padding_widths(padding, kernel, stride, dilation)
    axes = with_height(axes_of(kernel, stride, dilation, before + after))
    y = convolve(as_images(name, x, spatial), as_images(name, weight, spatial), axes, groups)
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


def conv3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """`(n, c, d, h, w), (out, c / groups, kd, kh, kw) -> (n, out, d', h', w')`."""
    return _convolve(3, input, weight, bias, stride, padding, dilation, groups)


def _convolve_transposed(
    spatial: int, input: Any, weight: Any, bias: Any, *settings: Any
) -> Tensor:
    stride, padding, output_padding, groups, dilation = settings
    name = f"conv_transpose{spatial}d"
    (groups,) = integers("groups", groups, 1)
    x, weight = _operands(name, spatial, input, weight, groups, transposed=True)
    stride = integers("stride", stride, spatial)
    dilation = integers("dilation", dilation, spatial)
    widths = integers("padding", padding, spatial, least=0)
    axes = axes_of(kernel_of(weight), stride, dilation, widths * 2)
    extras = scalar.to_shape(per_axis("output_padding", output_padding, spatial))
    message = (
        f"{name} got an output padding of {{}}. It must be at least 0, and less than the stride "
        "or the dilation: change output_padding or output_size."
    )
    size: list[Dim] = [1] * (2 - spatial)
    for axis, count, extra in zip(axes, x.type.shape[-spatial:], extras, strict=True):
        checks.require_at_least(extra, 0, message, extra)
        checks.require_at_least(max(axis.stride, axis.dilation) - 1, extra, message, extra)
        size.append(axis.reach(count) - 2 * axis.before + extra)
    images, filters = as_images(name, x, spatial), as_images(name, weight, spatial)
    y = convolve_transposed(images, filters, with_height(axes), tuple(size), groups)
    return from_images(_with_bias(y, bias), x, spatial)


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


def conv_transpose3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """`(n, c, d, h, w), (c, out / groups, kd, kh, kw) -> (n, out, d', h', w')`."""
    settings = stride, padding, output_padding, groups, dilation
    return _convolve_transposed(3, input, weight, bias, *settings)
