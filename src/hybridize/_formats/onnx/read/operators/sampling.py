"""Reading images at places that are data: GridSample, AffineGrid and DeformConv."""

from __future__ import annotations

from collections.abc import Sequence

from hybridize._formats.onnx.read import known
from hybridize._formats.onnx.read.registry import converts
from hybridize._formats.operators.deformable import deformable_convolve
from hybridize._formats.operators.table import choose
from hybridize._ops import Tensor
from hybridize.nn._functional import sampling
from hybridize.nn._functional.convolving import add_bias, kernel_of
from hybridize.nn._functional.windows import axes_of


@converts("GridSample")
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Tensor:
    modes = {"linear": "bilinear", "cubic": "bicubic", "nearest": "nearest"}
    mode = choose("mode", mode.removeprefix("bi"), modes)
    choose("padding_mode", padding_mode, sampling.PADDING_MODES)
    return sampling.grid_sample(x, grid, mode, padding_mode, bool(align_corners))


@converts("AffineGrid")
def affine_grid(theta: Tensor, size: Tensor, *, align_corners: int = 0) -> Tensor:
    return sampling.affine_grid(theta, known.shape(size, "size"), bool(align_corners))


@converts("DeformConv", name="deform_conv{spatial}d")
def deform_conv(
    x: Tensor,
    weight: Tensor,
    offsets: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    offset_group: int = 1,
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    axes = axes_of(kernel_of(weight, kernel_shape), strides, dilations, pads)
    total = deformable_convolve(x, weight, offsets, mask, axes, group, offset_group)
    return add_bias(total, bias)
