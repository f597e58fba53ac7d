"""Overlap and non-maximum suppression of boxes `(left, top, right, bottom)`."""

from __future__ import annotations

from hybridize._array.sorting import argsort
from hybridize._ir import dtypes
from hybridize._ops import Tensor, checks, control, creation, gathering, movement, reductions
from hybridize._ops import elementwise as e
from hybridize.nn._functional import arrays
from hybridize.nn._functional.arguments import floats


def overlap(a: Tensor, b: Tensor, pixel: int = 0) -> Tensor:
    """Intersection over union, with broadcasting. With `pixel` 1, both edges count as inside."""

    def area(left: Tensor, top: Tensor, right: Tensor, bottom: Tensor) -> Tensor:
        size = (right - left + pixel) * (bottom - top + pixel)
        return e.where((right < left) | (bottom < top), 0, size)

    first, second = arrays.columns(a, 4), arrays.columns(b, 4)
    inner = [(e.maximum if i < 2 else e.minimum)(first[i], second[i]) for i in range(4)]
    shared = area(*inner)
    union = e.where(shared > 0, area(*first) + area(*second) - shared, 1)  # 0 / 0 spoils gradients
    return e.where(shared > 0, shared / union, 0)


def pick(rows: Tensor, order: Tensor) -> Tensor:
    """`(batch, n, width), (batch, ...) -> (batch, ..., width)`."""
    return rows[creation.iota(rows.type.shape[0], 0, order.ndim), order]


def suppress(
    boxes: Tensor,
    valid: Tensor,
    threshold: Tensor | float,
    classes: Tensor | None = None,
    *,
    pixel: int = 0,
    inclusive: bool = False,
    most: Tensor | int | None = None,
) -> Tensor:
    """Greedy suppression of `(batch, n, 4)` boxes, sorted best first: which of them stay."""
    count = valid.type.shape[1]
    places = creation.iota(count)

    def next_kept(kept: Tensor, after: Tensor | int) -> Tensor:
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
    _, (kept, unseen) = control.loop(remove_neighbours, [valid, first], limit=most, go_on=go_on)
    return kept if most is None else kept & (places < unseen)


def as_boxes(name: str, boxes: Tensor) -> Tensor:
    found = floats(boxes)
    message = f"{name} got boxes of shape {{}}. Give rows of (x1, y1, x2, y2)."
    checks.require_same_shape(found.type.shape[1:], (4,), message, found.type.shape)
    return found


def box_iou(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """The intersection over union of each pair. `(n, 4), (m, 4) -> (n, m)`."""
    first, second = as_boxes("box_iou", boxes1), as_boxes("box_iou", boxes2)
    return overlap(movement.expand_dims(first, 1), second)


def survivors(
    boxes: Tensor,
    scores: Tensor,
    threshold: Tensor | float,
    classes: Tensor | None = None,
    most: Tensor | int | None = None,
) -> Tensor:
    """The positions of the `(n, 4)` boxes that stay, best first."""
    order = argsort(scores, descending=True)

    def ranked(x: Tensor) -> Tensor:
        return movement.expand_dims(gathering.take(x.detach(), order, 0), 0)

    valid = creation.full((1, *order.type.shape), True, dtypes.bool_)
    groups = None if classes is None else ranked(classes)
    kept = suppress(ranked(boxes), valid, threshold, groups, most=most)
    return gathering.take(order, gathering.flat_nonzero(kept), 0)


def _for_each_box(what: str, values: Tensor, boxes: Tensor) -> Tensor:
    found = creation.as_tensor(values)
    shapes = boxes.type.shape, found.type.shape
    message = f"Boxes of shape {{}} came with {what} of shape {{}}. Give one for each box."
    checks.require_same_shape(shapes[0][:1], shapes[1], message, *shapes)
    return arrays.view(found, shapes[0][:1])


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """The positions of the boxes that no better, kept box overlaps by more than the threshold."""
    boxes = as_boxes("nms", boxes)
    return survivors(boxes, _for_each_box("scores", scores, boxes), iou_threshold)


def batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    """`nms` in which a box suppresses only those with the same entry in `idxs`."""
    boxes = as_boxes("batched_nms", boxes)
    classes = _for_each_box("idxs", idxs, boxes)
    return survivors(boxes, _for_each_box("scores", scores, boxes), iou_threshold, classes)
