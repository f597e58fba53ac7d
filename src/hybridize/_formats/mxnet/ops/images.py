"""Convolution, pooling, resizing and warping."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from hybridize._formats.mxnet.ops.layers import require_weight
from hybridize._formats.mxnet.ops.registry import operator
from hybridize._formats.operators import pools, resizing, values
from hybridize._formats.operators.deformable import deformable_convolve
from hybridize._formats.operators.table import choose
from hybridize._formats.operators.values import integers
from hybridize._ir import Shape
from hybridize._ops import Tensor, movement
from hybridize._ops import elementwise as e
from hybridize.nn._functional import arrays, sampling
from hybridize.nn._functional.convolving import add_bias, convolve, convolve_transposed, kernel_of
from hybridize.nn._functional.windows import Axis, axes_of, require_fit

_CHANNELS_FIRST = (None, "NCW", "NCHW", "NCDHW")


def _axes(kernel: Any, stride: Any, pad: Any, dilate: Any = ()) -> list[Axis]:
    rank = len(kernel)
    strides, dilations = integers(stride, rank, 1), integers(dilate, rank, 1)
    return axes_of(kernel, strides, dilations, integers(pad, rank, 0) * 2)


@operator("Convolution Convolution_v1", "conv2d")
def convolution(
    data: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    kernel: Any,
    num_filter: int,
    stride: Any = (),
    dilate: Any = (),
    pad: Any = (),
    num_group: int = 1,
    no_bias: bool = False,
    layout: str | None = None,
) -> Tensor:
    last = choose("layout", layout, (*_CHANNELS_FIRST, "NHWC", "NDHWC")) not in _CHANNELS_FIRST
    if last:
        data, weight = movement.move_axis(data, -1, 1), movement.move_axis(weight, -1, 1)
    require_weight(weight.type.shape[:1] + weight.type.shape[2:], (num_filter, *integers(kernel)))
    y = convolve(data, weight, _axes(kernel_of(weight), stride, pad, dilate), num_group)
    y = add_bias(y, None if no_bias else bias)
    return movement.move_axis(y, 1, -1) if last else y


@operator("Deconvolution", "conv_transpose2d")
def deconvolution(
    data: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    kernel: Any,
    num_filter: int,
    stride: Any = (),
    dilate: Any = (),
    pad: Any = (),
    adj: Any = (),
    target_shape: Any = (),
    num_group: int = 1,
    no_bias: bool = True,
    layout: str | None = None,
) -> Tensor:
    choose("layout", layout, _CHANNELS_FIRST)
    require_weight(weight.type.shape[1:], (num_filter // num_group, *integers(kernel)))
    axes = _axes(kernel_of(weight), stride, pad, dilate)
    require_fit(data, axes)
    full = [axis.reach(size) for axis, size in zip(axes, data.type.shape[2:], strict=True)]
    shape: Shape
    if any(shape := integers(target_shape)):
        spare = integers([whole - size for whole, size in zip(full, shape, strict=True)])
        axes = [axis.padded_by(n, odd_at_end=False) for axis, n in zip(axes, spare, strict=True)]
    else:
        rows = zip(full, axes, integers(adj, len(axes)), strict=True)
        shape = tuple(whole - axis.before - axis.after + extra for whole, axis, extra in rows)
    y = convolve_transposed(data, weight, axes, shape, num_group)
    return add_bias(y, None if no_bias else bias)


def _register_deformable(name: str, tensors_before_weight: int) -> None:
    @operator(name, "deform_conv2d", "im2col_step")
    def deformable_convolution(
        data: Tensor,
        offset: Tensor,
        *rest: Tensor,
        kernel: Any,
        num_filter: int,
        stride: Any = (),
        dilate: Any = (),
        pad: Any = (),
        num_group: int = 1,
        num_deformable_group: int = 1,
        no_bias: bool = False,
        layout: str | None = None,
    ) -> Tensor:
        choose("layout", layout, _CHANNELS_FIRST)
        mask, weight, *bias = rest if tensors_before_weight == 3 else (None, *rest)
        assert weight is not None
        require_weight(
            weight.type.shape[:1] + weight.type.shape[2:], (num_filter, *integers(kernel))
        )
        axes = _axes(kernel_of(weight), stride, pad, dilate)
        y = deformable_convolve(data, weight, offset, mask, axes, num_group, num_deformable_group)
        return add_bias(y, None if no_bias else bias[0])


_register_deformable("_contrib_DeformableConvolution", 2)
_register_deformable("_contrib_ModulatedDeformableConvolution", 3)


@operator("Pooling Pooling_v1", "pool2d")
def pooling(
    data: Tensor,
    *,
    kernel: Any = (),
    pool_type: str = "max",
    global_pool: bool = False,
    pooling_convention: str = "valid",
    stride: Any = (),
    pad: Any = (),
    p_value: int | None = None,
    count_include_pad: bool | None = None,
    layout: str | None = None,
) -> Tensor:
    last = (
        choose("layout", layout, (*_CHANNELS_FIRST, "NWC", "NHWC", "NDHWC")) not in _CHANNELS_FIRST
    )
    kind = choose("pool_type", pool_type, {"max": "max", "avg": "avg", "sum": "sum", "lp": "sum"})
    power = choose("p_value", p_value, (1, 2, 3)) if pool_type == "lp" else 1
    x = movement.move_axis(data, -1, 1) if last else data
    x = x if power == 1 else x**power
    if global_pool:
        y = pools.pool_globally(kind, x)
    else:
        ceil = choose("pooling_convention", pooling_convention, {"valid": False, "full": True})
        axes = _axes(integers(kernel), stride, pad)
        overhang = pools.ceil_overhang(axes) if ceil else [0] * len(axes)
        counted = count_include_pad is None or bool(count_include_pad)
        y = pools.pool_with_overhang(kind, x, axes, overhang, counted)
    y = y if power == 1 else e.sign(y) * abs(y) ** (1 / power)
    return movement.move_axis(y, 1, -1) if last else y


@operator("_contrib_AdaptiveAvgPooling2D", "adaptive_avg_pool2d")
def adaptive_avg_pooling(data: Tensor, *, output_size: Any = ()) -> Tensor:
    return pools.pool_adaptively("avg", data, integers(output_size, 2, 1))


@operator("UpSampling", "interpolate", "num_args num_filter")
def upsampling(
    *data: Tensor, scale: int, sample_type: str, multi_input_mode: str = "concat"
) -> Tensor:
    if choose("sample_type", sample_type, ("nearest", "bilinear")) == "bilinear":
        x, weight = data
        axes = _axes(kernel_of(weight), scale, scale // 2)
        pairs = zip(axes, x.type.shape[2:], strict=True)
        shape = tuple(axis.reach(size) - axis.before - axis.after for axis, size in pairs)
        return convolve_transposed(x, weight, axes, shape, weight.shape[0])
    height = data[0].type.shape[2] * scale
    factors = [scale, *(height // x.type.shape[2] for x in data[1:])]
    parts = [arrays.stretch(x, (n, n)) for x, n in zip(data, factors, strict=True)]
    if choose("multi_input_mode", multi_input_mode, ("concat", "sum")) == "sum" or len(parts) == 1:
        return functools.reduce(e.add, parts)
    return movement.concat(parts, 1)


@operator("_contrib_BilinearResize2D", "interpolate")
def bilinear_resize(
    data: Tensor,
    like: Any = None,
    *,
    height: int = 1,
    width: int = 1,
    scale_height: float | None = None,
    scale_width: float | None = None,
    mode: str = "size",
    align_corners: bool = True,
) -> Tensor:
    def scaled(size: Any, scale: float | None, otherwise: int) -> Any:
        return otherwise if scale is None else resizing.scaled_size(size, scale)

    rules: dict[str, Callable[[int, Any], Any]] = {
        "size": lambda a, n: scaled(n, (scale_height, scale_width)[a], (height, width)[a]),
        "like": lambda a, n: like.type.shape[2 + a],
        "to_even_down": lambda a, n: n - n % 2,
        "to_even_up": lambda a, n: n + n % 2,
        "to_odd_down": lambda a, n: n - 1 + n % 2,
        "to_odd_up": lambda a, n: n + 1 - n % 2,
    }
    rule = choose("mode", mode, rules)
    for axis, size in enumerate(data.type.shape[2:]):
        at = resizing.source_positions(
            size, rule(axis, size), "corners" if align_corners else "centres"
        )
        data = resizing.interpolate(data, 2 + axis, at, "linear")
    return data


@operator("BilinearSampler", "grid_sample")
def bilinear_sampler(data: Tensor, grid: Tensor) -> Tensor:
    grid = movement.move_axis(grid, 1, -1)
    return sampling.grid_sample(data, grid, align_corners=True)


@operator("GridGenerator", "affine_grid")
def grid_generator(data: Tensor, *, transform_type: str, target_shape: Any = (0, 0)) -> Tensor:
    affine = choose("transform_type", transform_type, {"affine": True, "warp": False})
    size = integers(target_shape, 2) if affine else data.type.shape[2:]
    y, x = (arrays.count_up(n, data.dtype, axis, 2) for axis, n in enumerate(size))
    if not affine:
        y, x = y + data[:, 1], x + data[:, 0]
    y, x = (e.divide(at * 2, n - 1) - 1 for at, n in zip((y, x), size, strict=True))
    if not affine:
        return movement.stack([x, y], 1)
    a, b, c = arrays.columns(movement.reshape(data, (data.type.shape[0], 2, 1, 1, 3)), 3)
    return a * x + b * y + c


@operator("SpatialTransformer", "grid_sample")
def spatial_transformer(
    data: Tensor, loc: Tensor, *, transform_type: str, sampler_type: str, target_shape: Any
) -> Tensor:
    choose("sampler_type", sampler_type, ["bilinear"])
    grid = grid_generator(loc, transform_type=transform_type, target_shape=target_shape)
    return bilinear_sampler(data, grid)


@operator("_image_to_tensor", "transpose")
def to_tensor(data: Tensor) -> Tensor:
    return e.astype(movement.move_axis(data, -1, -3), values.as_dtype("float32")) / 255


@operator("_image_normalize", "normalize")
def normalize(data: Tensor, *, mean: Any = 0, std: Any = 1) -> Tensor:
    return (data - [[[x]] for x in values.floats(mean)]) / [[[x]] for x in values.floats(std)]
