"""Losses and distances. Most are ours, behind PyTorch's older arguments."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch

from hybridize._array.gathering import argwhere, take_along_axis
from hybridize._ir import dtypes
from hybridize._ops import creation, dispatch, gathering, movement, reductions
from hybridize._ops import elementwise as e
from hybridize._ops.tensor import Tensor
from hybridize._torch.dtypes import promoted, require_kinds
from hybridize._torch.table import Memory, add_row, operator, refusal
from hybridize.nn import functional as F
from hybridize.nn._functional.distances import norm
from hybridize.nn._functional.losses import reduced


def _add_loss(name: str, function: Callable[..., Tensor]) -> None:
    theirs = inspect.signature(getattr(torch.nn.functional, name))
    ours = inspect.signature(function).parameters

    @operator(f"nn.functional.{name}")
    def row(*args: Any, **keywords: Any) -> Tensor:
        given = theirs.bind(*args, **keywords).arguments
        averages, reduces = given.pop("size_average", None), given.pop("reduce", None)
        if averages is not None or reduces is not None:
            given["reduction"] = torch.nn._reduction.legacy_get_string(averages, reduces, False)
        if lacking := [key for key in given if key not in ours and given[key] is not None]:
            raise refusal(f"{name}() with {lacking[0]}=")
        return function(**{key: value for key, value in given.items() if key in ours})


def _broadcasting(function: Callable[..., Tensor], *names: str) -> Callable[..., Tensor]:
    """Ours reject shapes such as (n, 1) and (n,), of which PyTorch only warns."""

    @functools.wraps(function)
    def loss(**given: Any) -> Tensor:
        tensors = promoted(*(given[name] for name in names))
        if tensors[0].dtype.kind != "f":
            raise refusal(f"{function.__name__}() of integers")
        shape = movement.broadcast_shapes(function.__name__, [x.type.shape for x in tensors])
        for name, x in zip(names, tensors, strict=True):
            given[name] = x if x.type.shape == shape else movement.broadcast_to(x, shape)
        return function(**given)

    return loss


def _rows_and_labels(input: Tensor, target: Tensor, rank: int) -> tuple[Tensor, Tensor]:
    scores = movement.with_rank(input, 2)
    return scores, movement.reshape(target, (*scores.type.shape[:rank], 1)[:2])


def _multi_margin(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    reduction: str = "mean",
) -> Tensor:
    scores, labels = _rows_and_labels(input, target, 1)
    classes = scores.type.shape[1]
    labels = gathering.valid_indices(labels, classes, wraps=False)
    gaps = e.relu(margin - take_along_axis(scores, labels, 1) + scores) ** p
    gaps = (
        gaps if weight is None else gaps * gathering.take(movement.with_rank(weight, 1), labels, 0)
    )
    losses = reductions.mean(e.where(creation.iota(classes) == labels, 0, gaps), 1)
    shape = target.type.shape if input.ndim < 2 else losses.type.shape
    return reduced(movement.reshape(losses, shape), reduction)


def _multilabel_margin(input: Tensor, target: Tensor, reduction: str = "mean") -> Tensor:
    """A row's labels end at its first negative one."""
    scores, labels = _rows_and_labels(input, target, 2)
    ended = dispatch.apply(reductions.Cumulative("sum", 1), e.astype(labels < 0, dtypes.int64))
    counted = movement.expand_dims(ended == 0, 2)
    labels = e.where(ended == 0, labels, 0)
    hits = movement.expand_dims(labels, 2) == creation.iota(scores.type.shape[1])
    others = ~reductions.any(hits & counted, 1, keepdims=True)
    own = movement.expand_dims(take_along_axis(scores, labels, 1), 2)
    gaps = e.where(counted & others, e.relu(1 - own + movement.expand_dims(scores, 1)), 0)
    losses = reductions.mean(reductions.sum(gaps, 1), 1)
    return reduced(movement.reshape(losses, input.type.shape[:-1]), reduction)


for _name in (
    *("binary_cross_entropy", "binary_cross_entropy_with_logits", "cross_entropy", "nll_loss"),
    *("cosine_embedding_loss", "triplet_margin_loss"),
):
    _add_loss(_name, getattr(F, _name))
for _name in (
    *("l1_loss", "mse_loss", "huber_loss", "smooth_l1_loss", "soft_margin_loss"),
    *("kl_div", "poisson_nll_loss", "hinge_embedding_loss"),
):
    _add_loss(_name, _broadcasting(getattr(F, _name), "input", "target"))
_add_loss("margin_ranking_loss", _broadcasting(F.margin_ranking_loss, "input1", "input2", "target"))
_add_loss("multi_margin_loss", _multi_margin)
_add_loss("multilabel_margin_loss", _multilabel_margin)


@operator("torch.cosine_similarity")
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    a, b = (movement.with_rank(x, 1) for x in promoted(x1, x2))
    return F.cosine_similarity(a, b, dim, eps)


@operator("nn.functional.normalize", Memory.DENSE)
def normalize(input: Tensor, p: float = 2.0, dim: Any = 1, eps: float = 1e-12) -> Tensor:
    require_kinds("f", "normalize", input)
    scaled = F.normalize(movement.with_rank(input, 1), p, dim, eps)
    return scaled if input.ndim else movement.reshape_unchecked(scaled, ())


add_row("torch.pairwise_distance", F.pairwise_distance)


@operator("torch.pdist")
def pdist(input: Tensor, p: float = 2) -> Tensor:
    count = input.type.shape[0]
    pairs = argwhere(creation.iota(count, 0, 2) < creation.iota(count, 1, 2))
    return norm(input[pairs[:, 0]] - input[pairs[:, 1]], p, 1)
