"""The regions of a two-stage detector: proposing them, and dealing them to a pyramid's levels."""

from __future__ import annotations

import math
from typing import Any

from hybridize._array.sorting import argsort
from hybridize._formats.operators import boxes
from hybridize._formats.operators.table import choose
from hybridize._formats.paddle.ops.detection import _images
from hybridize._ir import dtypes
from hybridize._ops import Tensor, creation, gathering, movement, reductions
from hybridize._ops import elementwise as e
from hybridize.nn._functional import arrays
from hybridize.nn._functional.suppression import pick, suppress

# A region is at most this many times the size of its anchor.
_GROWTH = math.log(1000 / 16)


def _rows(x: Tensor, wanted: Tensor) -> Tensor:
    return gathering.take(x, gathering.flat_nonzero(wanted), 0)


def _counts(mask: Tensor) -> Tensor:
    return e.astype(reductions.sum(mask, 1), dtypes.int32)


def generate_proposals(
    scores: Tensor,
    deltas: Tensor,
    image_size: Tensor,
    anchors: Tensor,
    variances: Tensor,
    before: int,
    after: int,
    threshold: float,
    min_size: float,
    eta: float,
    pixel: int,
) -> tuple[Tensor, Tensor, Tensor]:
    """Regions, their scores, and each image's count. An image with none gets one of zeros."""
    if threshold > 0.5:  # `eta` lowers no threshold below that
        choose("eta", eta, [1])
    scores = arrays.merge(movement.move_axis(scores.detach(), 1, -1), 1, 4)
    batch, count = scores.type.shape
    deltas = movement.reshape(movement.move_axis(deltas.detach(), 1, -1), (batch, count, 4))
    anchors, variances = (movement.reshape(x, (count, 4)) for x in (anchors, variances))
    found = boxes.decode(deltas * variances, *boxes.to_centres(anchors, pixel), _GROWTH)
    limits = movement.flip(image_size, [1])[:, None] - pixel
    found = e.minimum(found - [0, 0, pixel, pixel], movement.concat([limits, limits], -1))

    order, _ = boxes.rank(scores, scores == scores, before if before > 0 else -1)
    found, scores = pick(e.maximum(found, 0), order), arrays.take_along(scores, order, 1)
    valid = reductions.min(boxes.to_centres(found, pixel)[1], 2) >= max(min_size, 1)
    kept = suppress(found, valid, threshold, pixel=pixel) if threshold > 0 else valid
    if threshold > 0 and after > 0:
        kept = kept & (arrays.cumulative("sum", e.astype(kept, dtypes.int64), 1) <= after)

    table = e.where(kept[..., None], movement.concat([found, scores[..., None]], -1), 0)
    kept = kept | ((_counts(kept) == 0)[:, None] & (creation.iota(kept.type.shape[1]) == 0))
    rows = _rows(arrays.merge(table, 0, 2), kept)
    return rows[:, :4].clone(), rows[:, 4:].clone(), _counts(kept)


def distribute_fpn_proposals(
    rois: Tensor, counts: Tensor | None, levels: range, level: int, scale: int, pixel: int
) -> tuple[list[Tensor], Tensor, Any]:
    """Each level's regions, the order that undoes this, and each level's count for each image."""
    rois = rois.detach()
    extent = boxes.to_centres(rois, pixel)[1]
    area = e.where(reductions.min(extent, 1) < pixel, 0, extent[:, 0] * extent[:, 1])
    chosen = e.floor(e.log(e.sqrt(area) / scale + 1e-6) / math.log(2) + level)
    chosen = arrays.clip(chosen, levels[0], levels[-1])
    places = argsort(argsort(chosen, 0, descending=False), 0, descending=False)
    shares = None
    if counts is not None:
        is_in_image = _images(rois, counts) == creation.iota(counts.type.shape[0], 0, 2)
        shares = [_counts(is_in_image & (chosen == one)) for one in levels]
    parts = [_rows(rois, chosen == one) for one in levels]
    return parts, e.astype(places[:, None], dtypes.int32), shares
