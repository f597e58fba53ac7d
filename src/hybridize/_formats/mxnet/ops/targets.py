"""What a detector is trained towards: anchors matched with true boxes."""

from __future__ import annotations

import math
from typing import Any

from hybridize._array.sorting import argsort
from hybridize._formats.mxnet.ops.registry import operator
from hybridize._formats.operators import boxes
from hybridize._formats.operators.table import choose
from hybridize._formats.operators.values import floats
from hybridize._ir import dtypes
from hybridize._ops import Tensor, control, creation, movement, reductions
from hybridize._ops import elementwise as e
from hybridize.nn import functional as F
from hybridize.nn._functional import arrays
from hybridize.nn._functional.suppression import overlap, pick


def _matched(scores: Tensor, threshold: float) -> list[Tensor]:
    """Greedily, best first: each row's column and each column's row, or -1. `(batch, n, m)`."""
    batch, height, width = scores.type.shape

    def step(_: Tensor, state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        rows, columns = state
        is_free = (rows < 0)[:, :, None] & (columns < 0)[:, None]
        left = arrays.merge(e.where(is_free & (scores > threshold), scores, -math.inf), 1, 3)
        best = reductions.argmax(left, 1, keepdims=True)
        is_found = reductions.max(left, 1, keepdims=True) > threshold
        row, column = best // width, best % width
        return reductions.any(is_found), [
            e.where(is_found & (creation.iota(height) == row), column, rows),
            e.where(is_found & (creation.iota(width) == column), row, columns),
        ]

    return control.loop(
        step, [creation.full((batch, n), -1, dtypes.int64) for n in (height, width)]
    )[1]


def _offsets(anchors: Tensor, truth: Tensor) -> Tensor:
    (centre, extent), (true_centre, true_extent) = map(boxes.to_centres, (anchors, truth))
    return movement.concat([(true_centre - centre) / extent, e.log(true_extent / extent)], -1)


def _masked(targets: Tensor, is_positive: Tensor) -> list[Tensor]:
    mask = movement.broadcast_to(movement.expand_dims(is_positive, -1), targets.type.shape)
    return [e.where(mask, targets.detach(), 0), e.astype(mask, targets.dtype)]


@operator("_contrib_bipartite_matching", "matching")
def bipartite_matching(
    data: Tensor, *, is_ascend: bool = False, threshold: float, topk: int = -1
) -> list[Tensor]:
    choose("topk", topk, [-1])
    sign = -1 if is_ascend else 1
    found = _matched(arrays.merge(data.detach(), 0, data.ndim - 2) * sign, threshold * sign)
    leading = data.type.shape[:-2]
    return [e.astype(arrays.view(x, (*leading, x.type.shape[1])), data.dtype) for x in found]


@operator("_contrib_box_encode", "box_encode")
def box_encode(
    samples: Tensor, matches: Tensor, anchors: Tensor, refs: Tensor, means: Tensor, stds: Tensor
) -> list[Tensor]:
    truth = pick(refs, e.maximum(arrays.as_indices(matches), 0))
    return _masked((_offsets(anchors, truth) - means) / stds, samples > 0.5)


def _hardest(cls_pred: Tensor, candidates: Tensor, count: Tensor) -> Tensor:
    """The `count` candidates of each image that look least like the background."""
    background = e.where(candidates, F.softmax(cls_pred.detach(), 1)[:, 0], math.inf)
    ranks = argsort(argsort(background, -1, descending=False), -1, descending=False)
    return candidates & (ranks < count)


@operator("_contrib_MultiBoxTarget", "matching", "minimum_negative_samples")
def multibox_target(
    anchor: Tensor,
    label: Tensor,
    cls_pred: Tensor,
    *,
    overlap_threshold: float = 0.5,
    ignore_label: float = -1,
    negative_mining_ratio: float = -1,
    negative_mining_thresh: float = 0.5,
    variances: Any = (0.1, 0.1, 0.2, 0.2),
) -> list[Tensor]:
    """Offsets, their mask, and classes from 1. A label of class -1 ends an image's labels."""
    anchor, label = anchor.detach(), label.detach()
    is_real = arrays.cumulative("sum", e.astype(label[..., 0] == -1, dtypes.int64), 1) == 0
    overlaps = e.where(is_real[:, None], overlap(anchor[:, :, None], label[:, None, :, 1:5]), -1)
    own, _ = _matched(overlaps, 1e-6)
    closest = reductions.max(overlaps, 2)
    is_positive = (own >= 0) | (
        closest > (overlap_threshold if overlap_threshold > 0 else math.inf)
    )
    truth = pick(label, e.where(own >= 0, own, reductions.argmax(overlaps, 2)))
    is_negative = ~is_positive & is_real[:, :1]
    if negative_mining_ratio > 0:
        count = e.floor(reductions.sum(is_positive, 1, keepdims=True) * negative_mining_ratio)
        is_negative = _hardest(cls_pred, is_negative & (closest < negative_mining_thresh), count)
    rest = e.where(is_negative, 0, creation.number(ignore_label, label.dtype))
    located = _masked(_offsets(anchor, truth[..., 1:5]) / floats(variances), is_positive)
    return [
        *(arrays.merge(x, 1, 3) for x in located),
        e.where(is_positive, truth[..., 0] + 1, rest),
    ]
