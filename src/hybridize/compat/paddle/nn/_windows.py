"""Convolution and pooling, by the operators that run Paddle's files."""

from __future__ import annotations

import math
from typing import Any

import hybridize as hz
from hybridize._errors import ArgumentError
from hybridize._formats.paddle.ops import images
from hybridize._formats.paddle.ops.registry import channels_first, channels_last
from hybridize._ops import checks
from hybridize.compat._common import define, defined_in, listed, only
from hybridize.compat.paddle._tensor import op, plain
from hybridize.nn import functional as F
from hybridize.nn._functional import pooling
from hybridize.nn._functional.arguments import integers
from hybridize.nn._functional.windows import axes_of


def _widths(padding: Any, count: int, data_format: str) -> tuple[int, ...]:
    """The widths before and after each spatial axis in turn, from any of Paddle's spellings."""
    widths = listed(padding)
    if len(widths) == count + 2 and isinstance(widths[0], list | tuple):
        batch, channels = widths.pop(0), widths.pop(-1 if channels_last(data_format) else 0)
        if any(batch) or any(channels):
            raise ArgumentError(f"{padding!r} pads the batch or the channels of {data_format}.")
        widths = [width for pair in widths for width in pair]
    if len(widths) in (1, count):
        widths = [width for width in integers("padding", widths, count, 0) for _ in range(2)]
    if len(widths) != 2 * count:
        raise ArgumentError(f"padding has 1, {count} or {2 * count} widths, not {padding!r}.")
    return integers("padding", widths, 2 * count, 0)


def _attributes(count: int, x: Any, stride: Any, padding: Any, data_format: str) -> dict[str, Any]:
    """The attributes that all the operators have."""
    checks.require_rank(f"A {count}-D window", x.type, count + 2, "with a batch and channels")
    attributes = {"strides": integers("stride", stride, count), "data_format": data_format}
    if not isinstance(padding, str):
        return attributes | {"paddings": _widths(padding, count, data_format)}
    only("layer", "padding", padding.upper(), "SAME", "VALID")
    return attributes | {"padding_algorithm": padding.upper()}


def _convolution(count: int, layout: str) -> Any:
    def convolve(
        x: hz.Tensor,
        weight: Any,
        bias: Any = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        data_format: str = layout,
    ) -> Any:
        attributes = _attributes(count, x, stride, padding, data_format)
        gaps = integers("dilation", dilation, count)
        return images.conv2d(x, weight, bias=bias, dilations=gaps, groups=groups, **attributes)

    return convolve


_LAYOUTS = {1: "NCL", 2: "NCHW", 3: "NCDHW"}
define(globals(), {f"conv{n}d": _convolution(n, layout) for n, layout in _LAYOUTS.items()}, op)


@op
def conv1d_transpose(
    x: hz.Tensor,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
    *,
    data_format: str = "NCL",
) -> Any:
    checks.require_rank("conv1d_transpose", x.type, 3, "with a batch and channels")
    if not isinstance(padding, str):
        padding = (0, 0, *_widths(padding, 1, data_format))
    stride, dilation = (1, *integers("stride", stride, 1)), (1, *integers("dilation", dilation, 1))
    extra = (0, *integers("output_padding", output_padding, 1, 0))

    def convolve(x: Any) -> Any:
        settings = (bias, stride, padding, extra, dilation, groups)
        image = conv2d_transpose(x[:, :, None], weight[:, :, None], *settings)
        return plain(image)[:, :, 0].clone()

    return channels_first(convolve, x, data_format)


@op
def conv2d_transpose(
    x: hz.Tensor,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    *,
    data_format: str = "NCHW",
) -> Any:
    attributes = _attributes(2, x, stride, padding, data_format)
    attributes["output_padding"] = integers("output_padding", output_padding, 2, 0)
    gaps = integers("dilation", dilation, 2)
    return images.conv2d_transpose(
        x, weight, bias=bias, dilations=gaps, groups=groups, **attributes
    )


def _pool(
    count: int, x: Any, kernel: Any, stride: Any, padding: Any, ceil: bool, layout: str, **more: Any
) -> Any:
    kernel = integers("kernel_size", kernel, count)
    attributes = _attributes(count, x, kernel if stride is None else stride, padding, layout)
    ceil = ceil and not isinstance(padding, str)
    return images.pool2d(x, kernel, ceil_mode=ceil, **attributes, **more)


def _with_mask(count: int, x: Any, kernel: Any, stride: Any, padding: Any, ceil: bool) -> Any:
    if isinstance(padding, str):
        only("max pooling with a mask", "padding", padding, instead="a number")
    kernel, widths = integers("kernel_size", kernel, count), _widths(padding, count, "NCHW")
    stride = kernel if stride is None else integers("stride", stride, count)
    axes = axes_of(kernel, stride, (), widths[::2] + widths[1::2])
    return _narrow_mask(pooling.max_pool(x, axes, ceil, return_indices=True))


def _narrow_mask(result: Any) -> Any:
    return (result[0], hz.astype(result[1], hz.int32)) if isinstance(result, tuple) else result


@op
def max_pool1d(
    x: hz.Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
) -> Any:
    window = (1, x, kernel_size, stride, padding, ceil_mode)
    return _with_mask(*window) if return_mask else _pool(*window, "NCL")


def _max_pool(count: int) -> Any:
    def pool(
        x: hz.Tensor,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        return_mask: bool = False,
        ceil_mode: bool = False,
        data_format: str = _LAYOUTS[count],
    ) -> Any:
        window = (count, x, kernel_size, stride, padding, ceil_mode)
        if not return_mask:
            return _pool(*window, data_format)
        only("pooling with a mask", "data_format", data_format, _LAYOUTS[count])
        return _with_mask(*window)

    return pool


define(globals(), {f"max_pool{count}d": _max_pool(count) for count in (2, 3)}, op)


@op
def avg_pool1d(
    x: hz.Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    exclusive: bool = True,
    ceil_mode: bool = False,
) -> Any:
    window = (1, x, kernel_size, stride, padding, ceil_mode, "NCL")
    return _pool(*window, pooling_type="avg", exclusive=exclusive)


def _avg_pool(count: int) -> Any:
    def pool(
        x: hz.Tensor,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        ceil_mode: bool = False,
        exclusive: bool = True,
        divisor_override: Any = None,
        data_format: str = _LAYOUTS[count],
    ) -> Any:
        window = (count, x, kernel_size, stride, padding, ceil_mode, data_format)
        mean = _pool(*window, pooling_type="avg", exclusive=exclusive)
        if divisor_override is None:
            return mean
        # Paddle scales the mean, even that of a window which covers padding.
        return mean * (math.prod(integers("kernel_size", kernel_size, count)) / divisor_override)

    return pool


define(globals(), {f"avg_pool{count}d": _avg_pool(count) for count in (2, 3)}, op)


@op
def adaptive_avg_pool1d(x: hz.Tensor, output_size: Any) -> Any:
    return F.adaptive_avg_pool1d(x, output_size)


@op
def adaptive_avg_pool2d(x: hz.Tensor, output_size: Any, data_format: str = "NCHW") -> Any:
    return channels_first(lambda x: F.adaptive_avg_pool2d(x, output_size), x, data_format)


@op
def adaptive_avg_pool3d(x: hz.Tensor, output_size: Any, data_format: str = "NCDHW") -> Any:
    return channels_first(lambda x: F.adaptive_avg_pool3d(x, output_size), x, data_format)


@op
def adaptive_max_pool1d(x: hz.Tensor, output_size: Any, return_mask: bool = False) -> Any:
    return _narrow_mask(F.adaptive_max_pool1d(x, output_size, return_mask))


@op
def adaptive_max_pool2d(x: hz.Tensor, output_size: Any, return_mask: bool = False) -> Any:
    return _narrow_mask(F.adaptive_max_pool2d(x, output_size, return_mask))


__all__ = defined_in(globals())
