"""Convolution, pooling, normalisation and resizing."""

from __future__ import annotations

from typing import Any

import hybridize as hz
from hybridize._capture.marks import trusted
from hybridize._errors import ArgumentError
from hybridize._ir import sizes
from hybridize._ops import checks, convolution, dispatch, normalization, scalar, variables
from hybridize.compat._common import (
    only,
)
from hybridize.compat.paddle._tensor import defined_in, op, plain
from hybridize.nn import functional as F
from hybridize.nn._functional import pooling
from hybridize.nn._functional.arguments import as_images, as_pair, from_images, integers

_FORMATS = ("NC", "NCL", "NLC", "NCW", "NWC", "NCHW", "NHWC", "NCDHW", "NDHWC")


def _channels_first(data_format: Any, function: Any, x: Any) -> Any:
    """Apply a function that needs the channels on axis 1."""
    only("layer", "data_format", data_format, *_FORMATS)
    if data_format[1] == "C":
        return function(x)
    return hz.moveaxis(function(hz.moveaxis(x, -1, 1)), 1, -1)


def _padding(padding: Any, x: Any, kernel: Any, stride: Any, dilation: Any) -> Any:
    """The widths before and after each spatial axis, from any of Paddle's spellings."""
    count = len(kernel)
    if isinstance(padding, str):
        only("layer", "padding", padding.upper(), "SAME", "VALID")
        totals = [
            sizes.larger((size - 1) // s * s + d * (k - 1) + 1 - size, 0) if s > 1 else d * (k - 1)
            for size, k, s, d in zip(x.type.shape[2:], kernel, stride, dilation, strict=True)
        ]
        totals = totals if padding.upper() == "SAME" else [0] * count
        return tuple(t // 2 for t in totals), tuple(t - t // 2 for t in totals)
    widths = list(padding) if isinstance(padding, list | tuple) else [padding] * count
    if len(widths) == count + 2 and isinstance(widths[0], list | tuple):
        pairs = widths[2:] if not any(widths[1]) and any(widths[-1]) else widths[1:-1]
        widths = [width for pair in pairs for width in pair]
    if len(widths) in (1, count):
        return (tuple(widths * (count // len(widths))),) * 2
    if len(widths) != 2 * count:
        raise ArgumentError(f"padding has 1, {count} or {2 * count} widths, not {padding!r}.")
    return tuple(widths[::2]), tuple(widths[1::2])


def _convolve(
    count: int,
    x: Any,
    weight: Any,
    bias: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: Any,
) -> Any:
    stride, dilation = integers("stride", stride, count), integers("dilation", dilation, count)
    checks.require_rank(f"conv{count}d", x.type, count + 2, "with a batch and channels")
    before, after = _padding(padding, x, weight.type.shape[2:], stride, dilation)
    if before == after:
        return (F.conv1d, F.conv2d)[count - 1](x, weight, bias, stride, before, dilation, groups)
    images, filters = (as_images(f"conv{count}d", tensor, count) for tensor in (x, weight))
    widths = as_pair(before, 0) + as_pair(after, 0)
    y = convolution.conv2d(
        images, filters, as_pair(stride, 1), widths, as_pair(dilation, 1), groups
    )
    return from_images(y if bias is None else y + normalization.per_channel(bias, 4), x, count)


@op
def conv1d(
    x: hz.Tensor,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    data_format: str = "NCL",
) -> Any:
    settings = (weight, bias, stride, padding, dilation, groups)
    return _channels_first(data_format, lambda x: _convolve(1, x, *settings), x)


@op
def conv2d(
    x: hz.Tensor,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    data_format: str = "NCHW",
) -> Any:
    settings = (weight, bias, stride, padding, dilation, groups)
    return _channels_first(data_format, lambda x: _convolve(2, x, *settings), x)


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
    data_format: str = "NCL",
) -> Any:
    settings = (weight, bias, stride, padding, output_padding, groups, dilation)
    return _channels_first(data_format, lambda x: F.conv_transpose1d(x, *settings), x)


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
    data_format: str = "NCHW",
) -> Any:
    settings = (weight, bias, stride, padding, output_padding, groups, dilation)
    return _channels_first(data_format, lambda x: F.conv_transpose2d(x, *settings), x)


def _window(count: int, x: Any, kernel_size: Any, stride: Any, padding: Any, ceil_mode: Any) -> Any:
    checks.require_rank(f"pool{count}d", x.type, count + 2, "with a batch and channels")
    kernel, ones = integers("kernel_size", kernel_size, count), (1,) * count
    stride = kernel if stride is None else integers("stride", stride, count)
    before, after = _padding(padding, x, kernel, stride, ones)
    return pooling.Window(
        kernel, stride, before, after, ones, ceil_mode and not isinstance(padding, str)
    )


@op
def max_pool1d(
    x: hz.Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
) -> Any:
    return pooling.max_pool(x, _window(1, x, kernel_size, stride, padding, ceil_mode), return_mask)


@op
def max_pool2d(
    x: hz.Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
    data_format: str = "NCHW",
) -> Any:
    def pool(x: Any) -> Any:
        return pooling.max_pool(
            x, _window(2, x, kernel_size, stride, padding, ceil_mode), return_mask
        )

    if return_mask:
        only("max_pool2d with a mask", "data_format", data_format, "NCHW")
    return _channels_first(data_format, pool, x)


@op
def avg_pool1d(
    x: hz.Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    exclusive: bool = True,
    ceil_mode: bool = False,
) -> Any:
    return pooling.avg_pool(
        x, _window(1, x, kernel_size, stride, padding, ceil_mode), not exclusive
    )


@op
def avg_pool2d(
    x: hz.Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    exclusive: bool = True,
    divisor_override: Any = None,
    data_format: str = "NCHW",
) -> Any:
    def pool(x: Any) -> Any:
        window = _window(2, x, kernel_size, stride, padding, ceil_mode)
        return pooling.avg_pool(x, window, not exclusive, divisor_override)

    return _channels_first(data_format, pool, x)


@op
def adaptive_avg_pool1d(x: hz.Tensor, output_size: Any) -> Any:
    return F.adaptive_avg_pool1d(x, output_size)


@op
def adaptive_avg_pool2d(x: hz.Tensor, output_size: Any, data_format: str = "NCHW") -> Any:
    return _channels_first(data_format, lambda x: F.adaptive_avg_pool2d(x, output_size), x)


@op
def adaptive_max_pool1d(x: hz.Tensor, output_size: Any, return_mask: bool = False) -> Any:
    return F.adaptive_max_pool1d(x, output_size, return_mask)


@op
def adaptive_max_pool2d(x: hz.Tensor, output_size: Any, return_mask: bool = False) -> Any:
    return F.adaptive_max_pool2d(x, output_size, return_mask)


def _normalize_batch(
    mean: Any,
    variance: Any,
    x: Any,
    weight: Any,
    bias: Any,
    by_batch: Any,
    momentum: Any,
    epsilon: Any,
    data_format: Any,
) -> Any:
    def by_running(x: Any) -> Any:
        return F.batch_norm(x, plain(mean), plain(variance), weight, bias, eps=epsilon)

    def tracking(x: Any) -> Any:
        # Paddle keeps the biased variance, and its momentum is the share of the old value.
        scale = hz.ones_like(plain(mean)) if weight is None else weight
        shift = hz.zeros_like(plain(mean)) if bias is None else bias
        y, *latest = dispatch.apply_all(normalization.BatchNormTraining(epsilon), (x, scale, shift))
        with hz.no_grad():
            for running, new in zip((mean, variance), latest, strict=True):
                running._assign(plain(running) * momentum + new * (1 - momentum))
        return y

    def normalize(x: Any) -> Any:
        return (
            variables.by_phase(lambda: tracking(x), lambda: by_running(x))
            if by_batch
            else by_running(x)
        )

    return _channels_first(data_format, normalize, x)


_batch_norm = op(_normalize_batch, "batch_norm", keeps=2)


@trusted
def batch_norm(
    x: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.9,
    epsilon: float = 1e-05,
    data_format: str = "NCHW",
    use_global_stats: Any = None,
    name: str | None = None,
) -> Any:
    by_batch = training if use_global_stats is None else not use_global_stats
    return _batch_norm(
        running_mean, running_var, x, weight, bias, by_batch, momentum, epsilon, data_format
    )


@op
def layer_norm(
    x: hz.Tensor,
    normalized_shape: Any,
    weight: Any = None,
    bias: Any = None,
    epsilon: float = 1e-05,
) -> Any:
    shape: Any = scalar.to_shape(normalized_shape)
    weight, bias = (None if p is None else hz.reshape(p, shape) for p in (weight, bias))
    return F.layer_norm(x, shape, weight, bias, epsilon)


@op
def group_norm(
    x: hz.Tensor,
    num_groups: int,
    epsilon: float = 1e-05,
    weight: Any = None,
    bias: Any = None,
    data_format: str = "NCHW",
) -> Any:
    return _channels_first(
        data_format, lambda x: F.group_norm(x, num_groups, weight, bias, epsilon), x
    )


@op
def instance_norm(
    x: hz.Tensor,
    *,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-05,
    data_format: str = "NCHW",
) -> Any:
    return _channels_first(
        data_format, lambda x: F.instance_norm(x, weight=weight, bias=bias, eps=eps), x
    )


@op
def local_response_norm(
    x: hz.Tensor,
    size: Any,
    alpha: float = 0.0001,
    beta: float = 0.75,
    k: float = 1.0,
    data_format: str = "NCHW",
) -> Any:
    return _channels_first(data_format, lambda x: F.local_response_norm(x, size, alpha, beta, k), x)


@op
def pixel_shuffle(x: hz.Tensor, upscale_factor: Any, data_format: str = "NCHW") -> Any:
    only("pixel_shuffle", "data_format", data_format, "NCHW")
    return F.pixel_shuffle(x, upscale_factor)


@op
def pad(
    x: hz.Tensor, pad: Any, mode: str = "constant", value: float = 0.0, data_format: str = "NCHW"
) -> Any:
    """Widths for every axis run from the first axis; those for spatial axes, from the last."""
    widths = [scalar.from_dim(width) for width in scalar.to_shape(pad)]
    if mode == "constant" and len(widths) == 2 * x.ndim:
        return hz.pad(x, list(zip(widths[::2], widths[1::2], strict=True)), constant_values=value)
    filler = value if mode == "constant" else None
    return _channels_first(data_format, lambda x: F.pad(x, widths, mode, filler), x)


@op
def interpolate(
    x: hz.Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool = False,
    align_mode: int = 0,
    data_format: str = "NCHW",
) -> Any:
    mode = mode.lower()
    if not align_corners and mode.endswith("linear"):
        only("interpolate", "align_mode", align_mode, 0)
    size = None if size is None else [scalar.from_dim(dim) for dim in scalar.to_shape(size)]
    size = size[0] if size and len(size) == 1 else size
    corners = align_corners or (None if mode in ("nearest", "area") else False)
    return _channels_first(
        data_format, lambda x: F.interpolate(x, size, scale_factor, mode, corners), x
    )


upsample = interpolate

__all__ = defined_in(globals())
