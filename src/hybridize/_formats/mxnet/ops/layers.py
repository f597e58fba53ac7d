"""The layers of neural networks."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from hybridize._formats.mxnet.ops.registry import operator
from hybridize._formats.operators import arrays, normalizing, sampling, values, windows
from hybridize._formats.operators.table import choose
from hybridize._formats.operators.values import integers
from hybridize._formats.operators.windows import Geometry
from hybridize._ops import Tensor, checks, creation, movement, products, reductions
from hybridize._ops import elementwise as e
from hybridize.nn import functional as F

_CHANNELS_FIRST = (None, "NCW", "NCHW", "NCDHW")
_LOSS_SETTINGS = "grad_scale ignore_label use_ignore normalization out_grad smooth_alpha"


def _require_weight(found: Any, declared: Any) -> None:
    message = "The weight has sizes {} where the layer's attributes give {}."
    checks.require_same_shape(tuple(found), tuple(declared), message, found, declared)


def _geometry(rank: int, stride: Any, pad: Any, dilate: Any = ()) -> Geometry:
    padding = integers(pad, rank, 0)
    return Geometry(integers(stride, rank, 1), padding, padding, integers(dilate, rank, 1))


@operator("FullyConnected", "linear")
def fully_connected(
    data: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    num_hidden: int,
    no_bias: bool = False,
    flatten: bool = True,
) -> Tensor:
    _require_weight(weight.type.shape[:1], [num_hidden])
    x = arrays.merge(data, 1, data.ndim) if flatten and data.ndim != 2 else data
    y = x @ products.matrix_transpose(weight)
    return y if no_bias or bias is None else y + bias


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
    _require_weight(weight.type.shape[:1] + weight.type.shape[2:], (num_filter, *integers(kernel)))
    y = windows.convolve(data, weight, _geometry(weight.ndim - 2, stride, pad, dilate), num_group)
    y = windows.add_bias(y, None if no_bias else bias)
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
    _require_weight(weight.type.shape[1:], (num_filter // num_group, *integers(kernel)))
    rank = weight.ndim - 2
    geometry, extra = _geometry(rank, stride, pad, dilate), integers(adj, rank)
    if any(integers(target_shape)):
        full = windows.full_sizes(data, weight, geometry)
        spare = integers([a - b for a, b in zip(full, integers(target_shape), strict=True)])
        geometry = _geometry(rank, stride, [(n + 1) // 2 for n in spare], dilate)
        extra = tuple(n % 2 for n in spare)
    after = tuple(a - b for a, b in zip(geometry.after, extra, strict=True))
    y = windows.convolve_transposed(data, weight, geometry._replace(after=after), num_group)
    return windows.add_bias(y, None if no_bias else bias)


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
        _require_weight(
            weight.type.shape[:1] + weight.type.shape[2:], (num_filter, *integers(kernel))
        )
        geometry, groups = _geometry(2, stride, pad, dilate), (num_group, num_deformable_group)
        y = sampling.deformable_convolve(data, offset, mask, weight, geometry, groups)
        return windows.add_bias(y, None if no_bias else bias[0])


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
        y = windows.pool_globally(kind, x)
    else:
        ceil = choose("pooling_convention", pooling_convention, {"valid": False, "full": True})
        size, counted = integers(kernel), count_include_pad is None or bool(count_include_pad)
        geometry = _geometry(len(size), stride, pad)
        overhang = windows.ceil_overhang(geometry) if ceil else [0] * len(size)
        y = windows.pool(kind, x, size, geometry, overhang, counted)
    y = y if power == 1 else e.sign(y) * abs(y) ** (1 / power)
    return movement.move_axis(y, 1, -1) if last else y


@operator("_contrib_AdaptiveAvgPooling2D", "adaptive_avg_pool2d")
def adaptive_avg_pooling(data: Tensor, *, output_size: Any = ()) -> Tensor:
    return windows.pool_adaptively("avg", data, integers(output_size, 2, 1))


@operator("BatchNorm BatchNorm_v1 CuDNNBatchNorm _contrib_SyncBatchNorm", "batch_norm", "ndev key")
def batch_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    moving_mean: Tensor,
    moving_var: Tensor,
    *,
    eps: float = 1e-3,
    momentum: float = 0.9,
    fix_gamma: bool = True,
    use_global_stats: bool = False,
    output_mean_var: bool = False,
    axis: int = 1,
    training: bool = False,
) -> Tensor:
    choose("output_mean_var", bool(output_mean_var), [False])
    return normalizing.batch_norm(
        data,
        (moving_mean, moving_var),
        None if fix_gamma else gamma,
        beta,
        axis=axis,
        eps=eps,
        momentum=momentum,
        training=training and not use_global_stats,
    )


@operator("LayerNorm", "layer_norm")
def layer_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    *,
    axis: int = -1,
    eps: float = 1e-5,
    output_mean_var: bool = False,
) -> Tensor:
    choose("output_mean_var", bool(output_mean_var), [False])
    y = normalizing.layer_norm(movement.move_axis(data, axis, -1), gamma, beta, eps)
    return movement.move_axis(y, -1, axis)


@operator("InstanceNorm", "instance_norm")
def instance_norm(data: Tensor, gamma: Tensor, beta: Tensor, *, eps: float = 1e-3) -> Tensor:
    return normalizing.group_norm(data, gamma.shape[0], gamma, beta, eps)


@operator("GroupNorm", "group_norm")
def group_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    *,
    num_groups: int = 1,
    eps: float = 1e-5,
    output_mean_var: bool = False,
) -> Tensor:
    choose("output_mean_var", bool(output_mean_var), [False])
    return normalizing.group_norm(data, num_groups, gamma, beta, eps)


@operator("L2Normalization", "normalize")
def l2_normalization(data: Tensor, *, eps: float = 1e-10, mode: str = "instance") -> Tensor:
    modes = {"instance": range(1, data.ndim), "channel": [1], "spatial": range(2, data.ndim)}
    total = reductions.sum(data * data, choose("mode", mode, modes), keepdims=True)
    return data / e.sqrt(total + eps)


@operator("LRN", "local_response_norm")
def lrn(
    data: Tensor, *, nsize: int, alpha: float = 1e-4, beta: float = 0.75, knorm: float = 2
) -> Tensor:
    return normalizing.local_response_norm(data, nsize, alpha / nsize, beta, knorm)


@operator("Activation")
def activation(data: Tensor, *, act_type: str) -> Tensor:
    functions: dict[str, Callable[[Tensor], Tensor]] = {
        "relu": e.relu,
        "sigmoid": e.sigmoid,
        "tanh": e.tanh,
        "softrelu": F.softplus,
        "softsign": lambda x: x / (1 + abs(x)),
        "log_sigmoid": lambda x: -F.softplus(-x),
        "mish": lambda x: x * e.tanh(F.softplus(x)),
    }
    return choose("act_type", act_type, functions)(data)


@operator("LeakyReLU")
def leaky_relu(
    data: Tensor,
    gamma: Any = None,
    *,
    act_type: str = "leaky",
    slope: float = 0.25,
    lower_bound: float = 0.125,
    upper_bound: float = 0.334,
) -> Tensor:
    def sloped(factor: Any) -> Tensor:
        return e.where(data > 0, data, data * factor)

    def prelu() -> Tensor:
        per_channel = gamma.ndim == 1 and data.ndim > 1
        return sloped(arrays.along(gamma, 1, data.ndim) if per_channel else gamma)

    functions = {
        "leaky": lambda: sloped(slope),
        "prelu": prelu,
        "rrelu": lambda: sloped((lower_bound + upper_bound) / 2),
        "elu": lambda: F.elu(data, slope),
        "selu": lambda: 1.0507009873554805 * F.elu(data, 1.6732632423543772),
        "gelu": lambda: normalizing.gelu(data),
    }
    return choose("act_type", act_type, functions)()


@operator("Dropout", "dropout")
def dropout(
    data: Tensor, *, p: float = 0.5, mode: str = "training", axes: Any = (), training: bool = False
) -> Tensor:
    if not p or not (choose("mode", mode, {"training": training, "always": True})):
        return data
    shared = checks.normal_axes(integers(axes), data.ndim)
    if not shared:
        return F.dropout(data, p)
    shape = tuple(1 if axis in shared else size for axis, size in enumerate(data.type.shape))
    return data * F.dropout(creation.full(shape, 1, data.dtype), p)


def _register_softmax(name: str, sign: int, log: bool) -> None:
    @operator(name)
    def softmax(
        data: Tensor,
        length: Tensor | None = None,
        *,
        axis: int = -1,
        temperature: float | None = None,
        dtype: Any = None,
        use_length: bool = False,
    ) -> Tensor:
        x = e.astype(data, values.as_dtype(dtype or data.dtype.name))
        divisor = sign * (temperature or 1)
        x = x if divisor == 1 else x / divisor
        if length is None or not use_length:
            return normalizing.softmax(x, axis, log)
        limit = movement.expand_dims(arrays.as_indices(length), axis)
        live = creation.iota(x.type.shape[axis], axis, x.ndim) < limit
        return e.where(live, normalizing.softmax(e.where(live, x, -math.inf), axis, log), 0)


_register_softmax("softmax", 1, log=False)
_register_softmax("softmin", -1, log=False)
_register_softmax("log_softmax", 1, log=True)


@operator("SoftmaxOutput Softmax", "softmax", _LOSS_SETTINGS)
def softmax_output(
    data: Tensor, *, multi_output: bool = False, preserve_shape: bool = False
) -> Tensor:
    if multi_output or preserve_shape or data.ndim == 2:
        return normalizing.softmax(data, 1 if multi_output else -1)
    return arrays.view(normalizing.softmax(arrays.merge(data, 1, data.ndim), 1), data.type.shape)


@operator("SoftmaxActivation", "softmax")
def softmax_activation(data: Tensor, *, mode: str = "instance") -> Tensor:
    return normalizing.softmax(data, choose("mode", mode, {"instance": -1, "channel": 1}))


@operator(
    "LinearRegressionOutput MAERegressionOutput SVMOutput MakeLoss make_loss",
    "identity",
    "grad_scale valid_thresh normalization margin regularization_coefficient use_linear",
)
def loss_output(data: Tensor) -> Tensor:
    return data


operator("LogisticRegressionOutput", "sigmoid", "grad_scale")(e.sigmoid)


@operator("UpSampling", "interpolate", "num_args num_filter")
def upsampling(
    *data: Tensor, scale: int, sample_type: str, multi_input_mode: str = "concat"
) -> Tensor:
    if choose("sample_type", sample_type, ("nearest", "bilinear")) == "bilinear":
        x, weight = data
        return windows.convolve_transposed(
            x, weight, _geometry(2, scale, scale // 2), weight.shape[0]
        )
    height = data[0].type.shape[2] * scale
    factors = [scale, *(height // x.type.shape[2] for x in data[1:])]
    parts = [arrays.stretch(x, (n, n), whole=False) for x, n in zip(data, factors, strict=True)]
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
        return otherwise if scale is None else sampling.scaled_size(size, scale)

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
        at = sampling.source_positions(
            size, rule(axis, size), "corners" if align_corners else "centres"
        )
        data = sampling.interpolate(data, 2 + axis, at, "linear")
    return data


@operator("BilinearSampler", "grid_sample")
def bilinear_sampler(data: Tensor, grid: Tensor) -> Tensor:
    batch, _, height, width = data.type.shape
    y, x = (e.multiply(grid[:, a] + 1, n - 1) / 2 for a, n in ((1, height), (0, width)))
    return movement.move_axis(sampling.bilinear(data, creation.iota(batch, 0, 3), y, x), -1, 1)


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
