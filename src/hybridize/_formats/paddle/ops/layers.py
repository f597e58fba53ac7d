"""Activations, normalisation, dropout, attention and recurrent layers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from hybridize._formats.operators import normalizing
from hybridize._formats.operators.table import choose
from hybridize._formats.operators.values import number
from hybridize._formats.paddle.ops.registry import channels_first, channels_last, operator
from hybridize._ops import Tensor, checks, movement
from hybridize._ops import elementwise as e
from hybridize.nn import functional as F
from hybridize.nn._functional import arrays, normalization
from hybridize.nn._functional.activations import ramp, sloped
from hybridize.nn._functional.recurrent import GATES, recurrent

# The keywords are the attributes, with Paddle's defaults.
_ACTIVATIONS: dict[str, Callable[..., Tensor]] = {
    "relu6": lambda x, *, threshold=6: arrays.clip(x, 0, threshold),
    "leaky_relu": lambda x, *, negative_slope=0.02: F.leaky_relu(x, negative_slope),
    "hardsigmoid": lambda x, *, slope=0.2, offset=0.5: ramp(x, slope, offset),
    "hardtanh": lambda x, *, t_min=0, t_max=24: arrays.clip(x, t_min, t_max),
    "hardshrink": lambda x, *, threshold=0.5: F.hardshrink(x, threshold),
    "softshrink": lambda x, *, threshold=0.5: F.softshrink(x, threshold),
    "thresholded_relu": lambda x, *, threshold=1, value=0: e.where(x > threshold, x, value),
    "softplus": lambda x, *, beta=1, threshold=20: F.softplus(x, beta, threshold),
    "elu": lambda x, *, alpha=1: F.elu(x, alpha),
    "celu": lambda x, *, alpha=1: F.celu(x, alpha),
    "gelu": lambda x, *, approximate=False: F.gelu(x, "tanh" if approximate else "none"),
    "log_softmax": lambda x, *, axis=-1: F.log_softmax(x, axis),
}
for _name, _function in _ACTIVATIONS.items():
    operator(_name)(_function)


@operator("hardswish")
def hardswish(x: Tensor, *, threshold: float = 6, scale: float = 6, offset: float = 3) -> Tensor:
    return x * arrays.clip(x + offset, 0, threshold) / scale


@operator("prelu")
def prelu(x: Tensor, alpha: Tensor, *, data_format: str = "NCHW", mode: str = "all") -> Tensor:
    if choose("mode", mode, ("all", "channel", "element")) == "element":
        return sloped(x, movement.reshape(alpha, x.type.shape[1:]))
    axis = -1 if channels_last(data_format) else 1
    return sloped(x, arrays.along(arrays.flat(alpha), axis, x.ndim))


@operator("swish", "silu")
def swish(x: Tensor, *, beta: float = 1) -> Tensor:
    return x * e.sigmoid(x if beta == 1 else x * beta)


@operator("mish", ignored="lambda")
def mish(x: Tensor, *, threshold: float = 20) -> Tensor:
    return x * e.tanh(F.softplus(x, threshold=threshold))


@operator("selu")
def selu(
    x: Tensor, *, scale: float = 1.0507009873554805, alpha: float = 1.6732632423543772
) -> Tensor:
    return scale * F.elu(x, alpha)


@operator("softmax", ignored="data_format")
def softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    return F.softmax(x, axis)


@operator("batch_norm sync_batch_norm")
def batch_norm(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    data_format: str = "NCHW",
    use_global_stats: bool = False,
    trainable_statistics: bool = False,
    training: bool = False,
) -> Tensor:
    """Exporting sets `use_global_stats` on every layer, so it does not hold `training` back."""
    return normalizing.batch_norm(
        x,
        (mean, variance),
        scale,
        bias,
        axis=-1 if channels_last(data_format) else 1,
        eps=epsilon,
        momentum=momentum,
        training=training or (trainable_statistics and not use_global_stats),
    )


@operator("affine_channel")
def affine_channel(x: Tensor, scale: Tensor, bias: Tensor, *, data_layout: str = "NCHW") -> Tensor:
    axis = -1 if channels_last(data_layout) else 1
    return x * arrays.along(scale, axis, x.ndim) + arrays.along(bias, axis, x.ndim)


@operator("layer_norm")
def layer_norm(
    x: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-5,
    begin_norm_axis: int = 1,
) -> Tensor:
    first = checks.normal_axis(begin_norm_axis, x.ndim)
    if first == x.ndim - 1:
        return normalizing.layer_norm(x, scale, bias, epsilon)
    y = normalizing.layer_norm(arrays.merge(x, first, x.ndim), scale, bias, epsilon)
    return arrays.view(y, x.type.shape)


@operator("group_norm")
def group_norm(
    x: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    groups: int,
    epsilon: float = 1e-5,
    data_format: str = "NCHW",
) -> Tensor:
    return channels_first(lambda x: F.group_norm(x, groups, scale, bias, epsilon), x, data_format)


@operator("instance_norm", ignored="momentum data_format")
def instance_norm(
    x: Tensor, scale: Tensor | None = None, bias: Tensor | None = None, *, epsilon: float = 1e-5
) -> Tensor:
    return normalization.normalize_instances(x, scale, bias, epsilon)


@operator("lrn", "local_response_norm")
def lrn(
    x: Tensor,
    *,
    n: int = 5,
    k: float = 2,
    alpha: float = 1e-4,
    beta: float = 0.75,
    data_format: str = "NCHW",
) -> Tensor:
    return channels_first(
        lambda x: normalizing.local_response_norm(x, n, alpha, beta, k), x, data_format
    )


@operator("dropout", ignored="seed fix_seed")
def dropout(
    x: Tensor,
    seed_tensor: Any = None,
    p: Any = 0.5,
    *,
    mode: str = "downgrade_in_infer",
    training: bool = False,
) -> Tensor:
    p = number(p)
    y = F.dropout(x, p) if training else x
    shrinks = choose("mode", mode, {"upscale_in_train": False, "downgrade_in_infer": True})
    return y * (1 - p) if shrinks else y


@operator("rnn", ignored="input_size hidden_size seed")
def rnn(
    x: Tensor,
    pre_state: list[Tensor],
    weight_list: list[Tensor],
    sequence_length: Tensor | None = None,
    dropout_state_in: Any = None,
    *,
    dropout_prob: float = 0,
    is_bidirec: bool = False,
    num_layers: int = 1,
    mode: str = "LSTM",
    training: bool = False,
) -> tuple[Tensor, None, list[Tensor]]:
    directions = 2 if is_bidirec else 1
    half = 2 * num_layers * directions
    if len(weight_list) != 2 * half:
        raise ValueError(f"{len(weight_list)} weights do not fit {num_layers} layers")
    matrices, biases = weight_list[:half], weight_list[half:]
    y, last = recurrent(
        choose("mode", mode, list(GATES)),
        x,
        pre_state if mode == "LSTM" else pre_state[0],
        [matrices[i : i + 2] + biases[i : i + 2] for i in range(0, half, 2)],
        bidirectional=bool(is_bidirec),
        lengths=sequence_length,
        dropout_p=dropout_prob * training,
    )
    return y, None, list(last) if mode == "LSTM" else [last]
