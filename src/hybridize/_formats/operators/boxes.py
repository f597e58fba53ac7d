"""Boxes `(left, top, right, bottom)` along the last axis: decoding and ranking."""

from __future__ import annotations

from hybridize._array.sorting import argsort
from hybridize._ir import dtypes
from hybridize._ops import Tensor, movement
from hybridize._ops import elementwise as e
from hybridize.nn._functional import arrays


def halves(boxes: Tensor) -> list[Tensor]:
    return arrays.split(boxes, -1, 2)


def from_centres(centre: Tensor, extent: Tensor) -> Tensor:
    return movement.concat([centre - extent / 2, centre + extent / 2], -1)


def to_centres(boxes: Tensor, pixel: int = 0) -> tuple[Tensor, Tensor]:
    low, high = halves(boxes)
    extent = high - low + pixel
    return low + extent / 2, extent


def decode(deltas: Tensor, centre: Tensor, extent: Tensor, limit: float | None = None) -> Tensor:
    """Move anchors by a fraction of their size, and scale them by an exponential."""
    shift, growth = halves(deltas)
    growth = growth if limit is None else e.minimum(growth, limit)
    return from_centres(shift * extent + centre, e.exp(growth) * extent)


def rank(scores: Tensor, valid: Tensor, limit: int) -> tuple[Tensor, Tensor]:
    """Along the last axis, the order of the best `limit` scores, and which of them are valid."""
    order = argsort(e.where(valid, scores, -float("inf")), -1, descending=True)
    order = arrays.cut(order, -1, 0, limit) if limit >= 0 else order
    return order, arrays.take_along(valid, order, -1)


def kept_first(kept: Tensor) -> Tensor:
    """The stable order that brings the kept entries of each row to its front."""
    return argsort(e.astype(~kept, dtypes.int32), -1, descending=False)
