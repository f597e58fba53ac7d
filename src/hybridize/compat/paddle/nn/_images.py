"""Padding and resizing."""

from __future__ import annotations

from typing import Any

import hybridize as hz
from hybridize._formats.paddle.ops.registry import channels_first
from hybridize._ops import scalar
from hybridize.compat._common import defined_in, listed, only
from hybridize.compat.paddle._tensor import op
from hybridize.nn import functional as F
from hybridize.nn._functional.resizing import resize


@op
def pixel_shuffle(x: hz.Tensor, upscale_factor: Any, data_format: str = "NCHW") -> Any:
    only("pixel_shuffle", "data_format", data_format, "NCHW")
    return F.pixel_shuffle(x, upscale_factor)


@op
def pixel_unshuffle(x: hz.Tensor, downscale_factor: int, data_format: str = "NCHW") -> Any:
    only("pixel_unshuffle", "data_format", data_format, "NCHW")
    return F.pixel_unshuffle(x, downscale_factor)


@op
def channel_shuffle(x: hz.Tensor, groups: int, data_format: str = "NCHW") -> Any:
    def shuffled(x: Any) -> Any:
        return hz.flatten(hz.swapaxes(hz.unflatten(x, 1, (groups, -1)), 1, 2), 1, 2).clone()

    return channels_first(shuffled, x, data_format)


@op
def grid_sample(
    x: hz.Tensor,
    grid: hz.Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = True,
) -> Any:
    only("grid_sample", "mode", mode, "bilinear")
    return F.grid_sample(x, grid, mode, padding_mode, align_corners)


@op
def affine_grid(theta: hz.Tensor, out_shape: Any, align_corners: bool = True) -> Any:
    return F.affine_grid(theta, scalar.to_shape(out_shape), align_corners)


@op
def unfold(
    x: hz.Tensor, kernel_sizes: Any, strides: Any = 1, paddings: Any = 0, dilations: Any = 1
) -> Any:
    """Each window as a column. Four widths are the top, left, bottom and right."""
    top, left, bottom, right = (listed(paddings) * 4)[:4]
    x = hz.pad(x, [(0, 0), (0, 0), (top, bottom), (left, right)])
    pairs = ((listed(setting) * 2)[:2] for setting in (kernel_sizes, strides, dilations))
    for axis, size, stride, gap in zip((2, 3), *pairs, strict=True):
        x = hz.unfold(x, axis, (size - 1) * gap + 1, stride)[..., ::gap]
    return hz.flatten(hz.flatten(hz.permute_dims(x, (0, 1, 4, 5, 2, 3)), 4), 1, 3).clone()


@op
def pad(
    x: hz.Tensor,
    pad: Any,
    mode: str = "constant",
    value: float = 0.0,
    data_format: str = "NCHW",
    pad_from_left_axis: bool = True,
) -> Any:
    """Widths for every axis run from the first axis; those for spatial axes, from the last."""
    widths = [scalar.from_dim(width) for width in scalar.to_shape(pad)]
    if mode == "constant" and len(widths) == 2 * x.ndim:
        pairs = list(zip(widths[::2], widths[1::2], strict=True))
        return hz.pad(x, pairs if pad_from_left_axis else pairs[::-1], constant_values=value)
    filler = value if mode == "constant" else None
    return channels_first(lambda x: F.pad(x, widths, mode, filler), x, data_format)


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
    return channels_first(lambda x: resize(x, size, scale_factor, mode, corners), x, data_format)


upsample = interpolate

__all__ = defined_in(globals())
