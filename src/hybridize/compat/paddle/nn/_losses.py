"""Losses."""

from __future__ import annotations

from typing import Any

import hybridize as hz
from hybridize.compat._common import defined_in, only
from hybridize.compat.paddle._tensor import op
from hybridize.nn import functional as F


def _reduced(losses: Any, reduction: Any, total: Any = None) -> Any:
    only("loss", "reduction", reduction, "mean", "sum", "none")
    if reduction == "mean" and total is not None:
        return hz.sum(losses) / hz.where(total == 0, 1, total)
    return losses if reduction == "none" else getattr(hz, reduction)(losses)


def _soft_losses(logs: Any, label: Any, weight: Any, smoothing: float) -> tuple[Any, Any]:
    """Each sample's loss, and its share of the mean if the shares differ. Classes come last."""
    target = label * (1 - smoothing) + smoothing / logs.shape[-1]
    losses = -hz.sum(target * logs, -1, keepdims=True)
    return losses, None if weight is None else hz.sum(target * weight, -1, keepdims=True)


def _hard_losses(
    logs: Any, label: Any, weight: Any, smoothing: float, ignore_index: int
) -> tuple[Any, Any]:
    rows = hz.reshape(logs, (-1, logs.shape[-1]))
    classes = hz.reshape(hz.astype(label, hz.int64), (-1,))
    picked = F.nll_loss(rows, classes, ignore_index=ignore_index, reduction="none")
    losses, used = hz.reshape(picked, label.shape), label != ignore_index
    if smoothing:
        only("label_smoothing", "weight", weight is not None, False, instead="soft labels")
        losses = losses * (1 - smoothing) - smoothing * hz.mean(logs, -1, keepdims=True)
    shares = hz.astype(used, logs.dtype)
    return losses, shares if weight is None else shares * weight[hz.where(used, label, 0)]


@op
def cross_entropy(
    input: hz.Tensor,
    label: hz.Tensor,
    weight: Any = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    soft_label: bool = False,
    axis: int = -1,
    use_softmax: bool = True,
    label_smoothing: float = 0.0,
) -> Any:
    """Hard labels may keep an axis of size 1 in place of the classes."""
    scores = hz.moveaxis(input, axis, -1)
    logs = hz.log_softmax(scores) if use_softmax else hz.log(scores)
    keeps_axis = label.ndim == input.ndim
    label = hz.moveaxis(label, axis, -1) if keeps_axis else hz.expand_dims(label, -1)
    is_one_hot = label.dtype.kind == "f" and label.type.shape[-1] != 1
    if soft_label or (label_smoothing and is_one_hot):
        losses, shares = _soft_losses(logs, label, weight, label_smoothing)
    else:
        losses, shares = _hard_losses(logs, label, weight, label_smoothing, ignore_index)
    losses = losses if shares is None else losses * shares
    losses = (
        hz.moveaxis(losses, -1, axis) if keeps_axis or label_smoothing else hz.squeeze(losses, -1)
    )
    return _reduced(losses, reduction, None if shares is None else hz.sum(shares))


@op
def softmax_with_cross_entropy(
    logits: hz.Tensor,
    label: hz.Tensor,
    soft_label: bool = False,
    ignore_index: int = -100,
    numeric_stable_mode: bool = True,
    return_softmax: bool = False,
    axis: int = -1,
) -> Any:
    label = label if label.ndim == logits.ndim else hz.expand_dims(label, axis)
    losses = cross_entropy(logits, label, None, ignore_index, "none", soft_label, axis)
    return (losses, hz.softmax(logits, axis)) if return_softmax else losses


@op
def nll_loss(
    input: hz.Tensor,
    label: hz.Tensor,
    weight: Any = None,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Any:
    label = hz.squeeze(label, 1) if label.ndim == input.ndim else label
    return F.nll_loss(input, label, weight, ignore_index=ignore_index, reduction=reduction)


@op
def square_error_cost(input: hz.Tensor, label: hz.Tensor) -> Any:
    return hz.square(input - label)


@op
def log_loss(input: hz.Tensor, label: hz.Tensor, epsilon: float = 0.0001) -> Any:
    return -label * hz.log(input + epsilon) - (1 - label) * hz.log(1 - input + epsilon)


@op
def mse_loss(input: hz.Tensor, label: hz.Tensor, reduction: str = "mean") -> Any:
    return _reduced(hz.square(input - label), reduction)


@op
def l1_loss(input: hz.Tensor, label: hz.Tensor, reduction: str = "mean") -> Any:
    return _reduced(hz.abs(input - label), reduction)


@op
def smooth_l1_loss(
    input: hz.Tensor, label: hz.Tensor, reduction: str = "mean", delta: float = 1.0
) -> Any:
    return F.huber_loss(input, label, reduction, delta)


@op
def binary_cross_entropy(
    input: hz.Tensor, label: hz.Tensor, weight: Any = None, reduction: str = "mean"
) -> Any:
    return F.binary_cross_entropy(input, label, weight, reduction=reduction)


@op
def binary_cross_entropy_with_logits(
    logit: hz.Tensor,
    label: hz.Tensor,
    weight: Any = None,
    reduction: str = "mean",
    pos_weight: Any = None,
) -> Any:
    return F.binary_cross_entropy_with_logits(
        logit, label, weight, reduction=reduction, pos_weight=pos_weight
    )


@op
def sigmoid_focal_loss(
    logit: hz.Tensor,
    label: hz.Tensor,
    normalizer: Any = None,
    alpha: float = 0.25,
    gamma: float = 2.0,
    reduction: str = "sum",
) -> Any:
    losses = F.binary_cross_entropy_with_logits(logit, label, reduction="none")
    chance = hz.sigmoid(logit)
    miss = chance + label - 2 * chance * label
    losses = losses * (alpha * label + (1 - alpha) * (1 - label)) * miss**gamma
    return _reduced(losses if normalizer is None else losses / normalizer, reduction)


@op
def kl_div(
    input: hz.Tensor, label: hz.Tensor, reduction: str = "mean", log_target: bool = False
) -> Any:
    label = label if log_target else hz.maximum(label, 0)  # Paddle skips negative labels
    return F.kl_div(input, label, reduction=reduction, log_target=log_target)


@op
def margin_ranking_loss(
    input: hz.Tensor, other: Any, label: hz.Tensor, margin: float = 0.0, reduction: str = "mean"
) -> Any:
    return F.margin_ranking_loss(input, other, label, margin, reduction=reduction)


__all__ = defined_in(globals())
