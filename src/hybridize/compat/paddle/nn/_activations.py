"""Activations, dropout, and the functions of dense layers."""

from __future__ import annotations

from typing import Any

import hybridize as hz
from hybridize.compat._common import defined_in, listed, only
from hybridize.compat.paddle._tensor import op
from hybridize.nn import functional as F


def _fixed(function: Any) -> Any:
    def apply(x: Any) -> Any:
        return function(x)

    return apply


_SAME = "relu relu6 sigmoid tanh silu mish hardswish softsign tanhshrink selu"
for _name in _SAME.split():
    globals()[_name] = op(_fixed(getattr(F, _name)), _name)
swish, log_sigmoid = op(_fixed(F.silu), "swish"), op(_fixed(F.logsigmoid), "log_sigmoid")


@op
def leaky_relu(x: hz.Tensor, negative_slope: float = 0.01) -> Any:
    return F.leaky_relu(x, negative_slope)


@op
def prelu(x: hz.Tensor, weight: Any) -> Any:
    return F.prelu(x, weight)


@op
def elu(x: hz.Tensor, alpha: float = 1.0) -> Any:
    return F.elu(x, alpha)


@op
def celu(x: hz.Tensor, alpha: float = 1.0) -> Any:
    return F.celu(x, alpha)


@op
def gelu(x: hz.Tensor, approximate: Any = False) -> Any:
    return F.gelu(x, "tanh" if approximate in (True, "tanh") else "none")


@op
def glu(x: hz.Tensor, axis: int = -1) -> Any:
    return F.glu(x, axis)


@op
def hardsigmoid(x: hz.Tensor, slope: float = 0.1666667, offset: float = 0.5) -> Any:
    return hz.clip(x * slope + offset, 0, 1)


@op
def hardtanh(x: hz.Tensor, min: float = -1.0, max: float = 1.0) -> Any:
    return F.hardtanh(x, min, max)


@op
def hardshrink(x: hz.Tensor, threshold: float = 0.5) -> Any:
    return F.hardshrink(x, threshold)


@op
def softshrink(x: hz.Tensor, threshold: float = 0.5) -> Any:
    return F.softshrink(x, threshold)


@op
def softplus(x: hz.Tensor, beta: float = 1.0, threshold: float = 20.0) -> Any:
    return F.softplus(x, beta, threshold)


@op
def softmax(x: hz.Tensor, axis: int = -1, dtype: Any = None) -> Any:
    return F.softmax(x, axis, dtype=dtype)


@op
def log_softmax(x: hz.Tensor, axis: int = -1, dtype: Any = None) -> Any:
    return F.log_softmax(x, axis, dtype=dtype)


@op
def linear(x: hz.Tensor, weight: Any, bias: Any = None) -> Any:
    """The weight is `(in, out)`."""
    return F.linear(x, weight.mT, bias)


@op
def embedding(x: hz.Tensor, weight: Any, padding_idx: Any = None, sparse: bool = False) -> Any:
    rows = F.embedding(x, weight)
    if padding_idx is None:
        return rows
    return hz.where(hz.expand_dims(x == padding_idx % weight.shape[0], -1), 0, rows)


@op
def one_hot(x: hz.Tensor, num_classes: Any) -> Any:
    return hz.one_hot(x, num_classes, dtype=hz.float32)


@op
def label_smooth(label: hz.Tensor, prior_dist: Any = None, epsilon: float = 0.1) -> Any:
    prior = 1 / label.shape[-1] if prior_dist is None else prior_dist
    return (1 - epsilon) * label + epsilon * prior


@op
def normalize(x: hz.Tensor, p: Any = 2, axis: int = 1, epsilon: float = 1e-12) -> Any:
    return F.normalize(x, p, axis, epsilon)


@op
def cosine_similarity(x1: hz.Tensor, x2: hz.Tensor, axis: int = 1, eps: float = 1e-8) -> Any:
    return F.cosine_similarity(x1, x2, axis, eps)


@op
def sequence_mask(x: hz.Tensor, maxlen: Any = None, dtype: Any = "int64") -> Any:
    steps = hz.arange(hz.max(x).item() if maxlen is None else maxlen)
    return hz.astype(steps < hz.expand_dims(x, -1), dtype)


@op
def dropout(
    x: hz.Tensor,
    p: float = 0.5,
    axis: Any = None,
    training: bool = True,
    mode: str = "upscale_in_train",
) -> Any:
    only("dropout", "mode", mode, "upscale_in_train", "downscale_in_infer")
    if axis is None:
        dropped = F.dropout(x, p, training)
    else:
        axes = [a % x.ndim for a in listed(axis)]
        sizes = [size if a in axes else 1 for a, size in enumerate(x.type.shape)]
        dropped = x * F.dropout(hz.ones(sizes, dtype=x.dtype), p, training) if training else x
    return dropped if mode == "upscale_in_train" else dropped * (1 - p)


@op
def dropout2d(
    x: hz.Tensor, p: float = 0.5, training: bool = True, data_format: str = "NCHW"
) -> Any:
    return dropout(x, p, [0, data_format.index("C")], training)


@op
def scaled_dot_product_attention(
    query: hz.Tensor,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    training: bool = True,
) -> Any:
    """The operands are `(batch, steps, heads, size)`."""
    q, k, v = (hz.swapaxes(x, 1, 2) for x in (query, key, value))
    p = dropout_p if training else 0.0
    return hz.swapaxes(F.scaled_dot_product_attention(q, k, v, attn_mask, p, is_causal), 1, 2)


__all__ = defined_in(globals())
