"""Boxes `(left, top, right, bottom)` along the last axis: overlap, decoding and suppression."""

from __future__ import annotations

from typing import Any

from hybridize._formats.operators import arrays
from hybridize._ir import dtypes
from hybridize._ops import Tensor, control, creation, movement, reductions
from hybridize._ops import elementwise as e


def halves(boxes: Tensor) -> list[Tensor]:
    return arrays.split(boxes, -1, 2)


def from_centres(centre: Tensor, extent: Tensor) -> Tensor:
    return movement.concat([centre - extent / 2, centre + extent / 2], -1)


def to_centres(boxes: Tensor, pixel: int = 0) -> tuple[Tensor, Tensor]:
    low, high = halves(boxes)
    extent = high - low + pixel
    return low + extent / 2, extent


def decode(deltas: Tensor, centre: Tensor, extent: Tensor, limit: Any = None) -> Tensor:
    """Move anchors by a fraction of their size, and scale them by an exponential."""
    shift, growth = halves(deltas)
    growth = growth if limit is None else e.minimum(growth, limit)
    return from_centres(shift * extent + centre, e.exp(growth) * extent)


def overlap(a: Tensor, b: Tensor, pixel: int = 0) -> Tensor:
    """Intersection over union, with broadcasting. With `pixel` 1, both edges count as inside."""

    def area(left: Tensor, top: Tensor, right: Tensor, bottom: Tensor) -> Tensor:
        size = (right - left + pixel) * (bottom - top + pixel)
        return e.where((right < left) | (bottom < top), 0, size)

    first, second = arrays.columns(a, 4), arrays.columns(b, 4)
    inner = [(e.maximum if i < 2 else e.minimum)(first[i], second[i]) for i in range(4)]
    shared = area(*inner)
    return e.where(shared > 0, shared / (area(*first) + area(*second) - shared), 0)


def rank(scores: Tensor, valid: Tensor, limit: int) -> tuple[Tensor, Tensor]:
    """Along the last axis, the order of the best `limit` scores, and which of them are valid."""
    order = arrays.argsort(e.where(valid, scores, -float("inf")), -1, descending=True)
    order = arrays.cut(order, -1, 0, limit) if limit >= 0 else order
    return order, arrays.take_along(valid, order, -1)


def pick(rows: Tensor, order: Tensor) -> Tensor:
    """`(batch, n, width), (batch, ...) -> (batch, ..., width)`."""
    return rows[creation.iota(rows.type.shape[0], 0, order.ndim), order]


def suppress(
    boxes: Tensor,
    valid: Tensor,
    threshold: float,
    classes: Tensor | None = None,
    *,
    pixel: int = 0,
    inclusive: bool = False,
) -> Tensor:
    """Greedy suppression of `(batch, n, 4)` boxes, sorted best first: which of them stay."""
    count = valid.type.shape[1]
    places = creation.iota(count)

    def next_kept(kept: Tensor, after: Any) -> Tensor:
        waiting = e.where(kept & (places > after), places, count)
        return reductions.min(movement.pad(waiting, (0, 0), (0, 1), count), 1, keepdims=True)

    def remove_neighbours(_: Tensor, state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        kept, at = state
        best = e.minimum(at, count - 1)
        shared = overlap(pick(boxes, best), boxes, pixel)
        beaten = (shared >= threshold if inclusive else shared > threshold) & (places > at)
        if classes is not None:
            beaten = beaten & (classes == arrays.take_along(classes, best, 1))
        kept = kept & ~beaten
        at = next_kept(kept, at)
        return reductions.any(e.less(at, count)), [kept, at]

    first = next_kept(valid, -1)
    go_on = reductions.any(e.less(first, count))
    return control.loop(remove_neighbours, [valid, first], go_on=go_on)[1][0]


def kept_first(kept: Tensor) -> Tensor:
    """The stable order that brings the kept entries of each row to its front."""
    return arrays.argsort(e.astype(~kept, dtypes.int32), -1, descending=False)
