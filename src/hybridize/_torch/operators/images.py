"""Convolutions, pools, padding and resizing."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from hybridize._array.elementwise import isfinite
from hybridize._array.scattering import scatter, scatter_add
from hybridize._array.shaping import flatten
from hybridize._ir import sizes
from hybridize._ops import creation, elementwise, movement, scalar
from hybridize._ops.tensor import Tensor
from hybridize._torch.dtypes import cast
from hybridize._torch.table import Memory, add_row, operator, refusal
from hybridize.nn import functional as F
from hybridize.nn._functional import arrays, convolving, windows
from hybridize.nn._functional.arguments import Sizes, as_images, integers, per_axis
from hybridize.nn._functional.sampling import PADDING_MODES

_SAMPLING_MODES = ("bilinear", "nearest", "bicubic")


def _with_indices(pool: Callable[..., Any]) -> Callable[..., Any]:
    def row(*args: Any, **keywords: Any) -> Any:
        given = inspect.signature(pool).bind(*args, **keywords).arguments
        return pool(**given | {"return_indices": True})

    return row


for _n in (1, 2, 3):
    for _name in ("conv", "conv_transpose", "avg_pool", "adaptive_avg_pool"):
        add_row(f"nn.functional.{_name}{_n}d", getattr(F, f"{_name}{_n}d"), Memory.DENSE)
    for _name in (f"max_pool{_n}d", f"adaptive_max_pool{_n}d"):
        add_row(f"nn.functional.{_name}", getattr(F, _name), Memory.DENSE)
        add_row(f"nn.functional.{_name}_with_indices", _with_indices(getattr(F, _name)))
    add_row(f"torch.max_pool{_n}d", getattr(F, f"max_pool{_n}d"), Memory.DENSE)
for _name in ("pixel_shuffle", "pixel_unshuffle", "grid_sample", "affine_grid"):
    add_row(f"nn.functional.{_name}", getattr(F, _name), Memory.DENSE)


@operator("nn.functional.pad _C._nn.pad", Memory.DENSE)
def pad(input: Tensor, pad: Sequence[Any], mode: str = "constant", value: Any = None) -> Tensor:
    if mode == "constant" and value is not None:
        value = cast(value, input.dtype)
    return F.pad(input, pad, mode, value)


@operator("torch.constant_pad_nd", Memory.DENSE)
def constant_pad_nd(input: Tensor, pad: Sequence[Any], value: Any = 0) -> Tensor:
    return F.pad(input, pad, "constant", cast(value, input.dtype))


@operator("nn.functional.interpolate", Memory.DENSE)
def interpolate(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    *rest: Any,
    **keywords: Any,
) -> Tensor:
    if mode == "lanczos" or (input.dtype.kind != "f" and not mode.startswith("nearest")):
        raise refusal(f"interpolate() of {input.dtype} in mode {mode!r}")
    return F.interpolate(input, size, scale_factor, mode, *rest, **keywords)


@operator("torch.grid_sampler torch.grid_sampler_2d torch.grid_sampler_3d", Memory.DENSE)
def grid_sampler(input: Tensor, grid: Tensor, mode: int, padding: int, aligned: bool) -> Tensor:
    return F.grid_sample(input, grid, _SAMPLING_MODES[mode], PADDING_MODES[padding], aligned)


@operator("torch.channel_shuffle torch.native_channel_shuffle")
def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    return arrays.shuffle_channels(input, groups)


@operator("_C._nn.max_unpool2d _C._nn.max_unpool3d", Memory.DENSE)
def max_unpool(input: Tensor, indices: Tensor, output_size: Sequence[Any], *window: Any) -> Tensor:
    image = scalar.to_shape(output_size)
    leading = input.type.shape[: -len(image)]
    blank = creation.full((*leading, sizes.product(image)), 0, input.dtype)
    places, values = (flatten(x, len(leading)) for x in (indices, input))
    # Where windows overlap, each of the values that meet gets the gradient, though one is kept.
    zeros = elementwise.where(isfinite(values), values - values.detach(), 0)
    written = scatter_add(scatter(blank, -1, places, values.detach()), -1, places, zeros)
    return movement.reshape_unchecked(written, leading + image)


def _axes(kernel: Sizes, dilation: Sizes, padding: Sizes, stride: Sizes) -> list[windows.Axis]:
    return windows.axes_of(
        integers("kernel_size", kernel, 2),
        integers("stride", stride, 2),
        integers("dilation", dilation, 2),
        integers("padding", padding, 2, least=0) * 2,
    )


@operator("_C._nn.im2col", Memory.CONTIGUOUS)
def im2col(input: Tensor, *window: Sizes) -> Tensor:
    axes = _axes(*window)
    images = as_images("unfold", input, 2)
    counts = windows.counts(images, axes)
    images = windows.padded(images, axes)
    taps = [windows.tap(images, axes, position, counts) for position in windows.positions(axes)]
    *batch, channels = input.type.shape[:-2]
    shape = (*batch, channels * len(taps), sizes.product(counts))
    return movement.reshape_unchecked(movement.stack(taps, 2), shape)


@operator("_C._nn.col2im", Memory.CONTIGUOUS)
def col2im(input: Tensor, output_size: Any, *window: Sizes) -> Tensor:
    shape = scalar.to_shape(per_axis("output_size", output_size, 2))
    images = convolving.folded(movement.with_rank(input, 3), _axes(*window), shape)
    return movement.reshape_unchecked(images, images.type.shape[3 - input.ndim :])
