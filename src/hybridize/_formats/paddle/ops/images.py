"""Convolution, pooling, resizing and warping."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from hybridize._formats.operators import pools, resizing, values
from hybridize._formats.operators.deformable import deformable_convolve
from hybridize._formats.operators.table import choose
from hybridize._formats.operators.values import integers, sizes_of
from hybridize._formats.paddle.ops.registry import channels_first, operator
from hybridize._ir import Dim, sizes
from hybridize._ops import Tensor, creation, movement
from hybridize._ops.windows import output_sizes
from hybridize.nn._functional import arrays, convolving, sampling
from hybridize.nn._functional.convolving import add_bias, kernel_of
from hybridize.nn._functional.windows import Axis, axes_of, require_fit


def _axes(
    x: Tensor, kernel: Any, strides: Any, paddings: Any, dilations: Any, algorithm: str = "EXPLICIT"
) -> list[Axis]:
    """`paddings` has a width for each axis, or two. `SAME` ignores it, and the dilations too."""
    rank = len(kernel)
    widths = () if algorithm == "VALID" else integers(paddings)
    stride = integers(strides, rank, 1)
    if choose("padding_algorithm", algorithm, ("EXPLICIT", "VALID", "SAME")) == "SAME":
        pairs = zip(axes_of(kernel, stride, (), ()), x.type.shape[2:], strict=True)
        return [axis.same(size, odd_at_end=True) for axis, size in pairs]
    pads = widths[::2] + widths[1::2] if len(widths) == 2 * rank else integers(widths, rank) * 2
    return axes_of(kernel, stride, integers(dilations, rank, 1), pads)


@operator("conv2d depthwise_conv2d conv3d")
def conv2d(
    x: Tensor,
    filter: Tensor,
    *,
    bias: Tensor | None = None,
    strides: Any = 1,
    paddings: Any = 0,
    padding_algorithm: str = "EXPLICIT",
    dilations: Any = 1,
    groups: int = 1,
    data_format: str = "NCHW",
) -> Tensor:
    def convolve(x: Tensor) -> Tensor:
        axes = _axes(x, kernel_of(filter), strides, paddings, dilations, padding_algorithm)
        return add_bias(convolving.convolve(x, filter, axes, groups), bias)

    return channels_first(convolve, x, data_format)


@operator("conv2d_transpose depthwise_conv2d_transpose", "conv_transpose2d")
def conv2d_transpose(
    x: Tensor,
    filter: Tensor,
    output_size: Any = (),
    *,
    bias: Tensor | None = None,
    strides: Any = 1,
    paddings: Any = 0,
    output_padding: Any = (),
    padding_algorithm: str = "EXPLICIT",
    dilations: Any = 1,
    groups: int = 1,
    data_format: str = "NCHW",
) -> Tensor:
    def convolve(x: Tensor) -> Tensor:
        axes = _axes(x, kernel_of(filter), strides, paddings, dilations, padding_algorithm)
        require_fit(x, axes)
        axes = [axis._replace(before=values.integer(axis.before)) for axis in axes]
        rows = zip(axes, x.type.shape[2:], integers(output_padding, len(axes)), strict=True)
        usual = tuple(axis.reach(n) - axis.before - axis.after + extra for axis, n, extra in rows)
        shape = sizes_of(output_size) or usual
        return add_bias(convolving.convolve_transposed(x, filter, axes, shape, groups), bias)

    return channels_first(convolve, x, data_format)


@operator("deformable_conv", "deform_conv2d", "im2col_step")
def deformable_conv(
    x: Tensor,
    offset: Tensor,
    filter: Tensor,
    mask: Tensor | None = None,
    *,
    strides: Any = 1,
    paddings: Any = 0,
    dilations: Any = 1,
    deformable_groups: int = 1,
    groups: int = 1,
) -> Tensor:
    axes = _axes(x, kernel_of(filter), strides, paddings, dilations)
    return deformable_convolve(x, filter, offset, mask, axes, groups, deformable_groups)


def _lone_overhang(size: Dim, axis: Axis) -> Dim:
    """Paddle divides towards zero, so an image a little too small for a window still gets one."""
    lack = axis.kernel - axis.before - axis.after
    if not isinstance(lack, int) or lack <= 1:
        return 0
    return sizes.smaller(sizes.larger(lack - size, 0), axis.stride - 1)


def _counted_evenly(axes: list[Axis], overhang: Sequence[Dim]) -> tuple[list[Axis], list[Dim]]:
    """The same windows. Paddle's average counts as much padding after as there is before."""
    reach = [axis.after + extra for axis, extra in zip(axes, overhang, strict=True)]
    axes = [a._replace(after=sizes.smaller(a.before, n)) for a, n in zip(axes, reach, strict=True)]
    return axes, [n - axis.after for axis, n in zip(axes, reach, strict=True)]


@operator("pool2d pool3d max_pool2d_with_index")
def pool2d(
    x: Tensor,
    kernel_size: Any,
    *,
    strides: Any = 1,
    paddings: Any = 0,
    ceil_mode: bool = False,
    exclusive: bool = True,
    data_format: str = "NCHW",
    pooling_type: str = "max",
    global_pooling: bool = False,
    adaptive: bool = False,
    padding_algorithm: str = "EXPLICIT",
    dilations: Any = 1,
) -> Tensor:
    kind = choose("pooling_type", pooling_type, ("max", "avg"))
    choose("dilations", max(integers(dilations)), [1])

    def pool(x: Tensor) -> Tensor:
        if global_pooling:
            return pools.pool_globally(kind, x)
        if adaptive:
            return pools.pool_adaptively(kind, x, integers(kernel_size))
        kernel = integers(kernel_size, x.ndim - 2)
        axes = _axes(x, kernel, strides, paddings, 1, padding_algorithm)
        lone = list(map(_lone_overhang, x.type.shape[2:], axes))
        overhang: Sequence[Dim] = pools.ceil_overhang(axes) if ceil_mode else lone
        if kind == "avg" and not exclusive:
            axes, overhang = _counted_evenly(axes, overhang)
        return pools.pool_with_overhang(kind, x, axes, overhang, not exclusive)

    return channels_first(pool, x, data_format)


@operator("unfold")
def unfold(x: Tensor, *, kernel_sizes: Any, strides: Any, paddings: Any, dilations: Any) -> Tensor:
    kernel, stride, dilation = (integers(v, 2) for v in (kernel_sizes, strides, dilations))
    widths: Any = integers(paddings, 4)
    counts = output_sizes("unfold", x.type.shape[2:], kernel, stride[:2], widths, dilation[:2])  # type: ignore[arg-type]
    x = movement.pad(x, (0, 0, *widths[:2]), (0, 0, *widths[2:]))
    for a in (1, 0):
        places = creation.iota(kernel[a], 0, 2) * dilation[a] + creation.iota(counts[a]) * stride[a]
        x = arrays.take_clipped(x, places, 2 + a)
    return arrays.merge(arrays.merge(movement.move_axis(x, 3, 4), 4, 6), 1, 4)


def _resize_axis(
    x: Tensor,
    axis: int,
    length: Any,
    scale: float | None,
    method: str,
    corners: bool,
    centred: bool,
) -> Tensor:
    size = x.type.shape[axis]
    factor = sizes.exact_quotient(length, size)
    if (
        method == "nearest"
        and not corners
        and factor in (1, 2, 4, 8, 16)
        and scale in (None, factor)
    ):
        return arrays.stretch(x, [factor if a == axis else 1 for a in range(x.ndim)])
    centred = method == "cubic" or (centred and method == "linear")
    rule = "corners" if corners else "centres" if centred else "origin"
    at = resizing.source_positions(size, length, rule, scale)
    return resizing.interpolate(
        x, axis, at + 0.5 if corners and method == "nearest" else at, method
    )


@operator(
    "bilinear_interp nearest_interp linear_interp bicubic_interp trilinear_interp", "interpolate"
)
def interpolate(
    x: Tensor,
    out_size: Tensor | None = None,
    size_tensor: list[Tensor] | None = None,
    scale_tensor: Tensor | None = None,
    *,
    data_format: str = "NCHW",
    out_d: int = 0,
    out_h: int = 0,
    out_w: int = 0,
    scale: Any = (),
    interp_method: str = "bilinear",
    align_corners: bool = True,
    align_mode: int = 1,
) -> Tensor:
    methods = {"nearest": "nearest", "bicubic": "cubic"}
    methods |= dict.fromkeys(("linear", "bilinear", "trilinear"), "linear")
    method = choose("interp_method", interp_method, methods)
    rank = x.ndim - 2
    given = sizes_of(size_tensor or out_size)
    if scale_tensor is not None:
        constant = values.known(scale_tensor)
        choose("scale_tensor", "computed" if constant is None else "constant", ["constant"])
        scale = [] if constant is None else constant.ravel().tolist()
    factors = [] if given else [factor for factor in values.floats(scale) if factor > 0]
    scales: Any = (factors * rank if len(factors) == 1 else factors) or [None] * rank

    def resize(x: Tensor) -> Tensor:
        lengths = given or (out_d, out_h, out_w)[-rank:]
        if factors:
            lengths = tuple(map(resizing.scaled_size, x.type.shape[2:], scales))
        if lengths == x.type.shape[2:]:
            return x
        for axis, (length, factor) in enumerate(zip(lengths, scales, strict=True), 2):
            x = _resize_axis(x, axis, length, factor, method, align_corners, align_mode == 0)
        return x

    return channels_first(resize, x, data_format)


@operator("interpolate_v1", "interpolate", "out_d")
def interpolate_v1(
    x: Tensor,
    out_size: Any = None,
    size_tensor: Any = None,
    *,
    data_format: str = "NCHW",
    out_h: int = 0,
    out_w: int = 0,
    scale: float = 0,
    interp_method: str = "bilinear",
    align_corners: bool = True,
    align_mode: int = 1,
) -> Tensor:
    """In Paddle 1, a scale only sets the size: positions follow from the two sizes."""

    def resize(x: Tensor) -> Tensor:
        scaled = [resizing.scaled_size(n, scale) for n in x.type.shape[2:]] if scale > 0 else None
        size: Any = sizes_of(size_tensor or out_size) or scaled or (out_h, out_w)
        return interpolate(
            x,
            None,
            size,
            interp_method=interp_method,
            align_corners=align_corners,
            align_mode=align_mode,
        )

    return channels_first(resize, x, data_format)


@operator("grid_sample")
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = True,
) -> Tensor:
    choose("mode", mode, ("bilinear", "nearest"))
    choose("padding_mode", padding_mode, sampling.PADDING_MODES)
    return sampling.grid_sample(x, grid, mode, padding_mode, align_corners)


@operator("affine_grid")
def affine_grid(input: Tensor, output_shape: Any, *, align_corners: bool = True) -> Tensor:
    size = (input.type.shape[0], *sizes_of(output_shape)[1:])
    return sampling.affine_grid(input, size, align_corners)
