"""Dense layers, normalisation, activations, dropout and the outputs of losses."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from hybridize._formats.mxnet.ops.registry import operator
from hybridize._formats.operators import normalizing, values
from hybridize._formats.operators.table import choose
from hybridize._formats.operators.values import integers
from hybridize._ops import Tensor, checks, creation, movement, products, reductions
from hybridize._ops import elementwise as e
from hybridize.nn import functional as F
from hybridize.nn._functional import arrays, normalization
from hybridize.nn._functional.activations import sloped

_LOSS_SETTINGS = "grad_scale ignore_label use_ignore normalization out_grad smooth_alpha"


def require_weight(found: Any, declared: Any) -> None:
    message = "The weight has sizes {} where the layer's attributes give {}."
    checks.require_same_shape(tuple(found), tuple(declared), message, found, declared)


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
    require_weight(weight.type.shape[:1], [num_hidden])
    x = arrays.merge(data, 1, data.ndim) if flatten and data.ndim != 2 else data
    y = x @ products.matrix_transpose(weight)
    return y if no_bias or bias is None else y + bias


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
    return normalization.normalize_instances(data, gamma, beta, eps)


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
        "softsign": F.softsign,
        "log_sigmoid": F.logsigmoid,
        "mish": F.mish,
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
    def prelu() -> Tensor:
        per_channel = gamma.ndim == 1 and data.ndim > 1
        return sloped(data, arrays.along(gamma, 1, data.ndim) if per_channel else gamma)

    functions = {
        "leaky": lambda: sloped(data, slope),
        "prelu": prelu,
        "rrelu": lambda: sloped(data, (lower_bound + upper_bound) / 2),
        "elu": lambda: F.elu(data, slope),
        "selu": lambda: F.selu(data),
        "gelu": lambda: F.gelu(data),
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


def _register_softmax(name: str, sign: int, function: Callable[[Tensor, int], Tensor]) -> None:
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
            return function(x, axis)
        limit = movement.expand_dims(arrays.as_indices(length), axis)
        live = creation.iota(x.type.shape[axis], axis, x.ndim) < limit
        return e.where(live, function(e.where(live, x, -math.inf), axis), 0)


_register_softmax("softmax", 1, F.softmax)
_register_softmax("softmin", -1, F.softmax)
_register_softmax("log_softmax", 1, F.log_softmax)


@operator("SoftmaxOutput Softmax", "softmax", _LOSS_SETTINGS)
def softmax_output(
    data: Tensor, *, multi_output: bool = False, preserve_shape: bool = False
) -> Tensor:
    if multi_output or preserve_shape or data.ndim == 2:
        return F.softmax(data, 1 if multi_output else -1)
    return arrays.view(F.softmax(arrays.merge(data, 1, data.ndim), 1), data.type.shape)


@operator("SoftmaxActivation", "softmax")
def softmax_activation(data: Tensor, *, mode: str = "instance") -> Tensor:
    return F.softmax(data, choose("mode", mode, {"instance": -1, "channel": 1}))


@operator(
    "LinearRegressionOutput MAERegressionOutput SVMOutput MakeLoss make_loss",
    "identity",
    "grad_scale valid_thresh normalization margin regularization_coefficient use_linear",
)
def loss_output(data: Tensor) -> Tensor:
    return data


operator("LogisticRegressionOutput", "sigmoid", "grad_scale")(e.sigmoid)
