"""Normalisation and softmax, as MXNet and Paddle define them."""

from __future__ import annotations

from hybridize._formats.operators import arrays
from hybridize._ir import sizes
from hybridize._ops import (
    Tensor,
    activations,
    checks,
    creation,
    dispatch,
    movement,
    normalization,
)
from hybridize._ops import elementwise as e
from hybridize._ops.mode import no_grad
from hybridize._ops.pooling import Pool2d


def softmax(x: Tensor, axis: int, log: bool = False) -> Tensor:
    op = activations.LogSoftmax if log else activations.Softmax
    return dispatch.apply(op(checks.normal_axis(axis, x.ndim)), x)


def gelu(x: Tensor, approximate: bool = False) -> Tensor:
    return dispatch.apply(activations.Gelu(bool(approximate)), x)


def batch_norm(
    x: Tensor,
    statistics: tuple[Tensor, Tensor],
    weight: Tensor | None,
    bias: Tensor | None,
    *,
    axis: int,
    eps: float,
    momentum: float,
    training: bool,
) -> Tensor:
    """Unlike PyTorch's, `momentum` weighs the old statistics and the variance kept is biased."""
    weight = creation.full_like(statistics[0], 1) if weight is None else weight
    bias = creation.full_like(statistics[0], 0) if bias is None else bias
    axis = checks.normal_axis(axis, x.ndim)
    x = movement.move_axis(x, axis, 1)
    if not training:
        y = dispatch.apply(normalization.BatchNorm(float(eps)), x, *statistics, weight, bias)
        return movement.move_axis(y, 1, axis)
    y, *batch = dispatch.apply_all(normalization.BatchNormTraining(float(eps)), (x, weight, bias))
    with no_grad():
        for running, new in zip(statistics, batch, strict=True):
            running._assign(running * momentum + new * (1 - momentum))
    return movement.move_axis(y, 1, axis)


def layer_norm(x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float) -> Tensor:
    """Over the last axis."""
    shape = x.type.shape[-1:]
    weight = creation.full(shape, 1, x.dtype) if weight is None else arrays.flat(weight)
    bias = creation.full(shape, 0, x.dtype) if bias is None else arrays.flat(bias)
    return dispatch.apply(normalization.LayerNorm(float(eps)), x, weight, bias)


def group_norm(
    x: Tensor, groups: int, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Tensor:
    """The weight and the bias have an entry for each channel, or each for one group."""
    batch, channels, *rest = x.type.shape
    grouped = arrays.merge(
        movement.reshape(x, (batch, groups, channels // groups, *rest)), 2, x.ndim + 1
    )
    y = arrays.view(layer_norm(grouped, None, None, eps), x.type.shape)
    for vector, combine in ((weight, e.multiply), (bias, e.add)):
        if vector is not None:
            vector = arrays.stretch(vector, [channels // vector.type.size], whole=False)
            y = combine(y, arrays.along(vector, 1, x.ndim))
    return y


def local_response_norm(x: Tensor, size: int, alpha: float, beta: float, k: float) -> Tensor:
    """Divide by a power of `k + alpha * sum of squares` over neighbouring channels."""
    n, channels, *rest = x.type.shape
    squares = arrays.view(x * x, (n, 1, channels, sizes.product(rest)))
    window = Pool2d("sum", (size, 1), (1, 1), ((size - 1) // 2, 0, size // 2, 0))
    total = arrays.view(dispatch.apply(window, squares), x.type.shape)
    return x / (k + alpha * total) ** beta
