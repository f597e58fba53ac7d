"""Convolution, pooling, resizing and warping."""

from __future__ import annotations

from typing import Any

from hybridize._formats.operators import arrays, sampling, values, windows
from hybridize._formats.operators.table import choose
from hybridize._formats.operators.values import integers, sizes_of
from hybridize._formats.operators.windows import Geometry
from hybridize._formats.paddle.ops.registry import channels_first, operator
from hybridize._ir import dtypes, sizes
from hybridize._ops import Tensor, creation, movement
from hybridize._ops import elementwise as e
from hybridize._ops.windows import output_sizes


def _geometry(
    x: Tensor, kernel: Any, strides: Any, paddings: Any, dilations: Any, algorithm: str = "EXPLICIT"
) -> Geometry:
    rank = len(kernel)
    stride, widths = integers(strides, rank, 1), integers(paddings)
    if choose("padding_algorithm", algorithm, ("EXPLICIT", "VALID", "SAME")) == "SAME":
        fields = zip(x.type.shape[2:], kernel, stride, strict=True)
        totals = [sizes.larger((sizes.ceil_div(n, s) - 1) * s + k - n, 0) for n, k, s in fields]
        return Geometry(
            stride, tuple(n // 2 for n in totals), tuple(n - n // 2 for n in totals), (1,) * rank
        )
    widths = () if algorithm == "VALID" else widths
    before, after = (widths[::2], widths[1::2]) if len(widths) == 2 * rank else (widths, widths)
    return Geometry(
        stride, integers(before, rank), integers(after, rank), integers(dilations, rank, 1)
    )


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
        geometry = _geometry(
            x, filter.type.shape[2:], strides, paddings, dilations, padding_algorithm
        )
        return windows.add_bias(windows.convolve(x, filter, geometry, groups), bias)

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
        geometry = _geometry(
            x, filter.type.shape[2:], strides, paddings, dilations, padding_algorithm
        )
        before, wanted = integers(geometry.before), sizes_of(output_size)
        after = [a - b for a, b in zip(geometry.after, integers(output_padding, 2), strict=True)]
        if wanted:
            full = windows.full_sizes(x, filter, geometry)
            after = [n - low - size for n, low, size in zip(full, before, wanted, strict=True)]
        geometry = geometry._replace(before=before, after=tuple(after))
        return windows.add_bias(windows.convolve_transposed(x, filter, geometry, groups), bias)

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
    geometry = _geometry(x, filter.type.shape[2:], strides, paddings, dilations)
    return sampling.deformable_convolve(
        x, offset, mask, filter, geometry, (groups, deformable_groups)
    )


def _lone_overhang(x: Tensor, kernel: Any, geometry: Geometry) -> list[Any]:
    """Paddle divides towards zero, so an image a little too small for a window still gets one."""
    found = []
    for size, k, stride, before, after in zip(x.type.shape[2:], kernel, *geometry[:3], strict=True):
        lack = k - before - after
        possible = isinstance(lack, int) and lack > 1
        found.append(sizes.smaller(sizes.larger(lack - size, 0), stride - 1) if possible else 0)
    return found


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
            return windows.pool_globally(kind, x)
        if adaptive:
            return windows.pool_adaptively(kind, x, integers(kernel_size))
        kernel = integers(kernel_size, x.ndim - 2)
        geometry = _geometry(x, kernel, strides, paddings, 1, padding_algorithm)
        overhang = (
            windows.ceil_overhang(geometry) if ceil_mode else _lone_overhang(x, kernel, geometry)
        )
        return windows.pool(kind, x, kernel, geometry, overhang, not exclusive)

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
        return arrays.stretch(x, [factor if a == axis else 1 for a in range(x.ndim)], whole=False)
    centred = method == "cubic" or (centred and method == "linear")
    rule = "corners" if corners else "centres" if centred else "origin"
    at = sampling.source_positions(size, length, rule, scale)
    return sampling.interpolate(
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
    method, rank = choose("interp_method", interp_method, methods), x.ndim - 2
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
            lengths = tuple(map(sampling.scaled_size, x.type.shape[2:], scales))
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
        scaled = [sampling.scaled_size(n, scale) for n in x.type.shape[2:]] if scale > 0 else None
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
    choose("rank", x.ndim, [4])
    choose("padding_mode", padding_mode, ("zeros", "border", "reflection"))

    def position(at: Tensor, size: Any) -> Tensor:
        if padding_mode == "reflection":
            at = 1 - abs((at + 1) % 4 - 2)
        span = creation.number(size - 1 if align_corners else size, at.dtype)
        at = (at + 1) * (span / 2) - (0 if align_corners else 0.5)
        at = at if padding_mode == "zeros" else arrays.clip(at, 0, size - 1)
        return e.round(at) if mode == "nearest" else at

    read = choose("mode", mode, {"bilinear": sampling.bilinear, "nearest": sampling.pixels})
    across, down = map(position, arrays.columns(grid, 2), x.type.shape[:1:-1])
    return movement.move_axis(read(x, creation.iota(x.type.shape[0], 0, 3), down, across), -1, 1)


@operator("affine_grid")
def affine_grid(input: Tensor, output_shape: Any, *, align_corners: bool = True) -> Tensor:
    def coordinates(size: Any, axis: int) -> Tensor:
        steps = arrays.count_up(size, dtypes.float32, axis, 3) * 2
        return (
            e.divide(steps, sizes.larger(size - 1, 1)) - 1
            if align_corners
            else e.divide(steps + 1, size) - 1
        )

    _, _, height, width = sizes_of(output_shape)
    a, b, c = arrays.columns(movement.reshape(input, (input.type.shape[0], 1, 1, 2, 3)), 3)
    return a * coordinates(width, 1) + b * coordinates(height, 0) + c
