"""Normalisation."""

from __future__ import annotations

from typing import Any

import hybridize as hz
from hybridize._formats.paddle.ops.registry import channels_first
from hybridize._marks import trusted
from hybridize._ops import dispatch, normalization, scalar, variables
from hybridize.compat._common import defined_in
from hybridize.compat.paddle._tensor import op, plain
from hybridize.nn import functional as F


def _normalize_batch(
    mean: Any,
    variance: Any,
    x: Any,
    weight: Any,
    bias: Any,
    by_batch: Any,
    momentum: Any,
    epsilon: Any,
    data_format: Any,
) -> Any:
    def by_running(x: Any) -> Any:
        return F.batch_norm(x, plain(mean), plain(variance), weight, bias, eps=epsilon)

    def tracking(x: Any) -> Any:
        # Paddle keeps the biased variance, and its momentum is the share of the old value.
        scale = hz.ones_like(plain(mean)) if weight is None else weight
        shift = hz.zeros_like(plain(mean)) if bias is None else bias
        y, *latest = dispatch.apply_all(normalization.BatchNormTraining(epsilon), (x, scale, shift))
        with hz.no_grad():
            for running, new in zip((mean, variance), latest, strict=True):
                running._assign(plain(running) * momentum + new * (1 - momentum))
        return y

    def normalize(x: Any) -> Any:
        return (
            variables.by_phase(lambda: tracking(x), lambda: by_running(x))
            if by_batch
            else by_running(x)
        )

    return channels_first(normalize, x, data_format)


_batch_norm = op(_normalize_batch, "batch_norm", keeps=2)


@trusted
def batch_norm(
    x: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.9,
    epsilon: float = 1e-05,
    data_format: str = "NCHW",
    use_global_stats: Any = None,
    name: str | None = None,
) -> Any:
    by_batch = training if use_global_stats is None else not use_global_stats
    return _batch_norm(
        running_mean, running_var, x, weight, bias, by_batch, momentum, epsilon, data_format
    )


@op
def layer_norm(
    x: hz.Tensor,
    normalized_shape: Any,
    weight: Any = None,
    bias: Any = None,
    epsilon: float = 1e-05,
) -> Any:
    shape: Any = scalar.to_shape(normalized_shape)
    weight, bias = (None if p is None else hz.reshape(p, shape) for p in (weight, bias))
    return F.layer_norm(x, shape, weight, bias, epsilon)


@op
def group_norm(
    x: hz.Tensor,
    num_groups: int,
    epsilon: float = 1e-05,
    weight: Any = None,
    bias: Any = None,
    data_format: str = "NCHW",
) -> Any:
    return channels_first(
        lambda x: F.group_norm(x, num_groups, weight, bias, epsilon), x, data_format
    )


@op
def instance_norm(
    x: hz.Tensor,
    *,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-05,
    data_format: str = "NCHW",
) -> Any:
    return channels_first(
        lambda x: F.instance_norm(x, weight=weight, bias=bias, eps=eps), x, data_format
    )


@op
def local_response_norm(
    x: hz.Tensor,
    size: Any,
    alpha: float = 0.0001,
    beta: float = 0.75,
    k: float = 1.0,
    data_format: str = "NCHW",
) -> Any:
    return channels_first(lambda x: F.local_response_norm(x, size, alpha, beta, k), x, data_format)


__all__ = defined_in(globals())
