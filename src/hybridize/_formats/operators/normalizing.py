"""Where the normalisations of model files differ from those of `nn`."""

from __future__ import annotations

from hybridize._ops import Tensor, checks, creation, dispatch, movement, normalization
from hybridize._ops.mode import no_grad
from hybridize.nn import functional as F
from hybridize.nn._functional import arrays
from hybridize.nn._functional.normalization import damped_by_neighbours
from hybridize.nn._functional.windows import Axis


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
    weight, bias = (None if vector is None else arrays.flat(vector) for vector in (weight, bias))
    return F.layer_norm(x, x.shape[-1:], weight, bias, eps)


def group_norm(x: Tensor, groups: int, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    """The weight and the bias have an entry for each channel, or each for one group."""
    weight, bias = (
        arrays.stretch(vector, [x.type.shape[1] // vector.type.size]) for vector in (weight, bias)
    )
    return F.group_norm(x, groups, weight, bias, eps)


def local_response_norm(x: Tensor, size: int, alpha: float, beta: float, k: float) -> Tensor:
    """`alpha` weighs the sum. Unlike PyTorch's, an even window has its odd channel at the end."""
    window = Axis(size, before=(size - 1) // 2, after=size // 2)
    return damped_by_neighbours(x, window, alpha, beta, k)
