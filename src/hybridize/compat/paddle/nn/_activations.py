"""Activations, dropout, and the functions of dense layers."""

from __future__ import annotations

from typing import Any

import hybridize as hz
from hybridize.compat._common import Table, define, defined_in, listed, only
from hybridize.compat.paddle._shaping import assign
from hybridize.compat.paddle._tensor import op
from hybridize.nn import functional as F


def _fixed(function: Any) -> Any:
    def apply(x: Any) -> Any:
        return function(x)

    return apply


_SAME = "relu relu6 sigmoid tanh mish hardswish softsign tanhshrink selu"
for _name in _SAME.split():
    globals()[_name] = op(_fixed(getattr(F, _name)), _name)
log_sigmoid = op(_fixed(F.logsigmoid), "log_sigmoid")


# Paddle's name and arguments, and the call of ours that they stand for.
_DIRECT: Table = {
    "leaky_relu": lambda x, negative_slope=0.01: F.leaky_relu(x, negative_slope),
    "prelu": lambda x, weight: F.prelu(x, weight),
    "thresholded_relu": lambda x, threshold=1.0, value=0.0: F.threshold(x, threshold, value),
    "maxout": lambda x, groups, axis=1: hz.max(
        hz.unflatten(x, axis, (-1, groups)), axis % x.ndim + 1
    ),
    "elu": lambda x, alpha=1.0: F.elu(x, alpha),
    "celu": lambda x, alpha=1.0: F.celu(x, alpha),
    "glu": lambda x, axis=-1: F.glu(x, axis),
    "hardsigmoid": lambda x, slope=0.1666667, offset=0.5: hz.clip(x * slope + offset, 0, 1),
    "hardtanh": lambda x, min=-1.0, max=1.0: F.hardtanh(x, min, max),
    "hardshrink": lambda x, threshold=0.5: F.hardshrink(x, threshold),
    "softshrink": lambda x, threshold=0.5: F.softshrink(x, threshold),
    "softplus": lambda x, beta=1.0, threshold=20.0: F.softplus(x, beta, threshold),
    "softmax": lambda x, axis=-1, dtype=None: F.softmax(x, axis, dtype=dtype),
    "log_softmax": lambda x, axis=-1, dtype=None: F.log_softmax(x, axis, dtype=dtype),
    "one_hot": lambda x, num_classes: hz.one_hot(x, num_classes, dtype=hz.float32),
    "normalize": lambda x, p=2, axis=1, epsilon=1e-12: F.normalize(x, p, axis, epsilon),
    "pairwise_distance": lambda x, y, p=2.0, epsilon=1e-6, keepdim=False: hz.linalg.vector_norm(
        x - y + epsilon, axis=-1, keepdims=keepdim, ord=p
    ),
    "cosine_similarity": lambda x1, x2, axis=1, eps=1e-8: F.cosine_similarity(x1, x2, axis, eps),
}
define(globals(), _DIRECT, op)


_silu = op(_fixed(F.silu), "silu")


def silu(x: Any, inplace: bool = False, name: str | None = None) -> Any:
    return assign(_silu(x), x) if inplace else _silu(x, name=name)


swish = silu


@op
def gelu(x: hz.Tensor, approximate: Any = False) -> Any:
    return F.gelu(x, "tanh" if approximate in (True, "tanh") else "none")


@op
def linear(x: hz.Tensor, weight: Any, bias: Any = None) -> Any:
    """The weight is `(in, out)`."""
    if weight.ndim == 1:
        return x @ weight if bias is None else x @ weight + bias
    return F.linear(x, weight.mT, bias)


@op
def embedding(x: hz.Tensor, weight: Any, padding_idx: Any = None, sparse: bool = False) -> Any:
    rows = F.embedding(x, weight)
    if padding_idx is None:
        return rows
    return hz.where(hz.expand_dims(x == padding_idx % weight.shape[0], -1), 0, rows)


@op
def label_smooth(label: hz.Tensor, prior_dist: Any = None, epsilon: float = 0.1) -> Any:
    prior = 1 / label.shape[-1] if prior_dist is None else prior_dist
    return (1 - epsilon) * label + epsilon * prior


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
def dropout3d(
    x: hz.Tensor, p: float = 0.5, training: bool = True, data_format: str = "NCDHW"
) -> Any:
    return dropout2d(x, p, training, data_format)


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
