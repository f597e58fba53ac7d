"""Losses that compare a prediction with a target element by element, or pair by pair."""

from __future__ import annotations

import math
from typing import Any

from hybridize._errors import ArgumentError, ShapeError
from hybridize._ir import sizes
from hybridize._ops import checks, creation, movement, reductions
from hybridize._ops import elementwise as e
from hybridize._ops.tensor import Tensor
from hybridize.nn._functional.activations import logsigmoid
from hybridize.nn._functional.arguments import floats, require_choice
from hybridize.nn._functional.distances import pairwise_distance


def reduced(losses: Tensor, reduction: str) -> Tensor:
    require_choice("reduction", reduction, ("mean", "sum", "none"))
    if reduction == "none":
        return losses
    return reductions.mean(losses) if reduction == "mean" else reductions.sum(losses)


def _alike(name: str, input: Any, target: Any) -> tuple[Tensor, Tensor]:
    """Floats of one dtype, of which one broadcasts to the other.

    Shapes such as (n, 1) and (n,) would silently compare every pair, so they are refused.
    """
    x, y = e.promoted((input, target), floats=True)
    shapes = x.type.shape, y.type.shape
    if shapes[0] != shapes[1]:
        message = (
            f"{name} got an input of shape {{}} and a target of shape {{}}. "
            "Reshape one of them to match the other."
        )
        joint = sizes.product(movement.broadcast_shapes(name, shapes))
        checks.require_at_least(sizes.larger(x.type.size, y.type.size), joint, message, *shapes)
    return x, y


def l1_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """The absolute error."""
    x, y = _alike("l1_loss", input, target)
    return reduced(abs(x - y), reduction)


def mse_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """The squared error."""
    x, y = _alike("mse_loss", input, target)
    return reduced((x - y) ** 2, reduction)


def huber_loss(
    input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0
) -> Tensor:
    """Half the squared error up to `delta`, and linear beyond it."""
    x, y = _alike("huber_loss", input, target)
    gap = abs(x - y)
    return reduced(e.where(gap < delta, 0.5 * gap * gap, delta * (gap - 0.5 * delta)), reduction)


def smooth_l1_loss(
    input: Tensor, target: Tensor, *, reduction: str = "mean", beta: float = 1.0
) -> Tensor:
    """The absolute error, rounded off within `beta` of zero."""
    x, y = _alike("smooth_l1_loss", input, target)
    gap = abs(x - y)
    is_small = gap < beta
    rounded = 0.5 * gap * gap / e.where(is_small, creation.number(beta, gap.dtype), 1)
    return reduced(e.where(is_small, rounded, gap - 0.5 * beta), reduction)


def _fitting(name: str, value: Any, x: Tensor) -> Tensor:
    """A weight for `x`. One that would enlarge `x` by broadcasting is refused."""
    found = creation.as_tensor(value)
    shapes = found.type.shape, x.type.shape
    if shapes[0] != shapes[1][max(x.ndim - found.ndim, 0) :]:
        message = f"{name} has shape {{}}, which does not broadcast to {{}}. Reshape it."
        joint = movement.broadcast_shapes(name, shapes)
        checks.require_same_shape(joint, shapes[1], message, *shapes)
    return found


def _weighted(losses: Tensor, weight: Any) -> Tensor:
    return losses if weight is None else losses * _fitting("The loss's weight", weight, losses)


def _bounded_log(x: Tensor) -> Tensor:
    """The logarithm, but never below -100, so that a certain mistake has a finite loss."""
    # At zero the slope stays steep but finite, so a saturated sigmoid gets no NaN.
    return e.where(x == 0, x * 1e12 - 100, e.maximum(e.log(e.where(x == 0, 1, x)), -100))


def binary_cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None = None, *, reduction: str = "mean"
) -> Tensor:
    """The cross entropy of predicted probabilities."""
    x, y = _alike("binary_cross_entropy", input, target)
    message = (
        "binary_cross_entropy needs probabilities between 0 and 1. "
        "For scores, use binary_cross_entropy_with_logits."
    )
    checks.check(reductions.all((x >= 0) & (x <= 1) & (y >= 0) & (y <= 1)), ArgumentError, message)
    losses = (y - 1) * _bounded_log(1 - x) - y * _bounded_log(x)
    return reduced(_weighted(losses, weight), reduction)


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """The cross entropy of `sigmoid(input)`, without overflow."""
    x, y = _alike("binary_cross_entropy_with_logits", input, target)
    positive = logsigmoid(x)
    if pos_weight is not None:
        positive = positive * ((floats(_fitting("pos_weight", pos_weight, x)) - 1) * y + 1)
    losses = (1 - y) * x - positive
    return reduced(_weighted(losses, weight), reduction)


def kl_div(
    input: Tensor, target: Tensor, *, reduction: str = "mean", log_target: bool = False
) -> Tensor:
    """The Kullback-Leibler divergence from log-probabilities. `"batchmean"` is the true one."""
    x, y = _alike("kl_div", input, target)
    losses = e.exp(y) * (y - x) if log_target else y * (e.log(e.where(y == 0, 1, y)) - x)
    if reduction == "batchmean":
        return e.divide(reductions.sum(losses), x.type.shape[0] if x.ndim else 1)
    return reduced(losses, reduction)


def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    *,
    eps: float = 1e-8,
    reduction: str = "mean",
) -> Tensor:
    """The negative log-likelihood of counts. `full` adds Stirling's term for `log(target!)`."""
    x, y = _alike("poisson_nll_loss", input, target)
    losses = e.exp(x) - y * x if log_input else x - y * e.log(x + eps)
    if full:
        large = e.where(y > 1, y, 1)
        stirling = large * e.log(large) - large + 0.5 * e.log(math.tau * large)
        losses = losses + e.where(y > 1, stirling, 0)
    return reduced(losses, reduction)


def soft_margin_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """The logistic loss for targets of 1 and -1."""
    x, y = _alike("soft_margin_loss", input, target)
    return reduced(-logsigmoid(x * y), reduction)


def hinge_embedding_loss(
    input: Tensor, target: Tensor, margin: float = 1.0, *, reduction: str = "mean"
) -> Tensor:
    """The distance where the target is 1, and its shortfall from the margin where it is -1."""
    x, y = _alike("hinge_embedding_loss", input, target)
    return reduced(e.where(y != -1, x, 0) + e.where(y != 1, e.relu(margin - x), 0), reduction)


def margin_ranking_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0.0, *, reduction: str = "mean"
) -> Tensor:
    """`max(0, margin - target * (input1 - input2))`."""
    first, second = _alike("margin_ranking_loss", input1, input2)
    lead, y = _alike("margin_ranking_loss", first - second, target)
    return reduced(e.relu(margin - y * lead), reduction)


def cosine_embedding_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0.0, *, reduction: str = "mean"
) -> Tensor:
    """Pulls pairs with a target of 1 together, and pushes those with -1 below the margin."""
    a, b = floats(input1), floats(input2)
    squares = (reductions.sum(a * a, -1) + 1e-12) * (reductions.sum(b * b, -1) + 1e-12)
    cosine, y = _alike("cosine_embedding_loss", reductions.sum(a * b, -1) / e.sqrt(squares), target)
    losses = e.where(y == 1, 1 - cosine, e.where(y == -1, e.relu(cosine - margin), 0))
    return reduced(losses, reduction)


def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2.0,
    eps: float = 1e-6,
    swap: bool = False,
    *,
    reduction: str = "mean",
) -> Tensor:
    """Wants the anchor nearer to the positive than to the negative, by the margin."""
    shapes = [creation.as_tensor(x).type.shape for x in (anchor, positive, negative)]
    if len(set(map(len, shapes))) > 1:
        raise ShapeError(f"triplet_margin_loss needs inputs of one rank, but got shapes {shapes}.")
    far = pairwise_distance(anchor, negative, p, eps)
    if swap:
        far = e.minimum(far, pairwise_distance(positive, negative, p, eps))
    return reduced(e.relu(margin + pairwise_distance(anchor, positive, p, eps) - far), reduction)
