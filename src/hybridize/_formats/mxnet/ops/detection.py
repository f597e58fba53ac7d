"""Anchors, box decoding, suppression and region pooling."""

from __future__ import annotations

import math
from typing import Any

from hybridize._formats.mxnet.ops.registry import operator
from hybridize._formats.operators import boxes
from hybridize._formats.operators.table import choose
from hybridize._formats.operators.values import floats, integers
from hybridize._ir import Dim
from hybridize._ops import Tensor, creation, movement, reductions
from hybridize._ops import elementwise as e
from hybridize.nn._functional import arrays, regions
from hybridize.nn._functional.suppression import overlap, pick, suppress

_VARIANCES = (0.1, 0.1, 0.2, 0.2)


def _corners(data: Tensor, format: str) -> Tensor:
    centred = choose("format", format, {"corner": False, "center": True})
    return boxes.from_centres(*boxes.halves(data)) if centred else data


def _pack(rows: Tensor, kept: Tensor, length: Dim) -> Tensor:
    """The kept rows first, then rows of -1 up to `length`."""
    packed = pick(e.where(movement.expand_dims(kept, -1), rows, -1), boxes.kept_first(kept))
    return movement.pad(packed, (0, 0, 0), (0, length - packed.type.shape[1], 0), -1)


@operator("_contrib_MultiBoxPrior", "prior_box")
def multibox_prior(
    data: Tensor,
    *,
    sizes: Any = 1,
    ratios: Any = 1,
    clip: bool = False,
    steps: Any = (-1, -1),
    offsets: Any = (0.5, 0.5),
) -> Tensor:
    scales = floats(sizes)
    roots = [math.sqrt(ratio) for ratio in floats(ratios)]
    shapes = [(s, roots[0]) for s in scales] + [(scales[0], root) for root in roots[1:]]
    height, width = image = data.type.shape[2:]
    aspect = creation.number(height, data.dtype) / creation.number(width, data.dtype)
    wide = creation.as_tensor([size * root for size, root in shapes], data.dtype) * aspect
    tall = creation.as_tensor([size / root for size, root in shapes], data.dtype)
    centres = []
    for axis, (n, step, offset) in enumerate(
        zip(image, floats(steps), floats(offsets), strict=True)
    ):
        at = arrays.count_up(n, data.dtype, axis, 3) + offset
        centres.append(
            movement.broadcast_to(at * step if step > 0 else e.divide(at, n), (*image, 1))
        )
    anchors = boxes.from_centres(
        movement.stack(centres[::-1], -1), movement.stack([wide, tall], -1)
    )
    anchors = arrays.view(anchors, (1, height * width * len(shapes), 4))
    return arrays.clip(anchors, 0, 1) if clip else anchors


@operator("_contrib_MultiBoxDetection", "nms")
def multibox_detection(
    cls_prob: Tensor,
    loc_pred: Tensor,
    anchor: Tensor,
    *,
    clip: bool = True,
    threshold: float = 0.01,
    background_id: int = 0,
    nms_threshold: float = 0.5,
    force_suppress: bool = False,
    variances: Any = _VARIANCES,
    nms_topk: int = -1,
) -> Tensor:
    """Rows of (class, score, box), best first. Suppressed and spare rows have the class -1."""
    choose("background_id", background_id, [0])
    batch, _, count = cls_prob.type.shape
    deltas = movement.reshape(loc_pred, (batch, count, 4)) * floats(variances)
    found = boxes.decode(deltas, *boxes.to_centres(anchor))
    found = arrays.clip(found, 0, 1) if clip else found
    scores = reductions.max(cls_prob[:, 1:], 1)
    classes = e.astype(reductions.argmax(cls_prob[:, 1:], 1), scores.dtype)
    rows = movement.concat([movement.stack([classes, scores], -1), found], -1)
    if not 0 < nms_threshold <= 1:
        return _pack(rows, scores >= threshold, count)
    order, valid = boxes.rank(scores, scores >= threshold, nms_topk if nms_topk > 0 else -1)
    rows = pick(rows, order)
    groups = None if force_suppress else rows[..., 0]
    kept = suppress(rows[..., 2:], valid, nms_threshold, groups, inclusive=True)
    marked = e.where(movement.expand_dims(kept, -1), rows[..., :1], -1)
    return _pack(movement.concat([marked, rows[..., 1:]], -1), valid, count)


@operator("_contrib_box_nms _contrib_box_non_maximum_suppression", "nms")
def box_nms(
    data: Tensor,
    *,
    overlap_thresh: float = 0.5,
    valid_thresh: float = 0,
    topk: int = -1,
    coord_start: int = 2,
    score_index: int = 1,
    id_index: int = -1,
    background_id: int = -1,
    force_suppress: bool = False,
    in_format: str = "corner",
    out_format: str = "corner",
) -> Tensor:
    rows = arrays.merge(data, 0, data.ndim - 2)
    valid = rows[..., score_index] > valid_thresh
    if id_index >= 0:
        valid = valid & (arrays.as_indices(rows[..., id_index]) != background_id)
    order, valid = boxes.rank(rows[..., score_index], valid, topk if topk > 0 else -1)
    rows = pick(rows, order)
    corners = _corners(arrays.window(rows, 2, coord_start, 4), in_format)
    classes = None if force_suppress or id_index < 0 else arrays.as_indices(rows[..., id_index])
    kept = suppress(corners, valid, overlap_thresh, classes)
    if choose("out_format", out_format, ("corner", "center")) != in_format:
        new = corners if out_format == "corner" else movement.concat(boxes.to_centres(corners), -1)
        old = rows[..., coord_start : coord_start + 4]
        new = e.where(old[..., :1] < 0, old, new)  # MXNet takes such a row for a blank one
        rows = movement.concat([rows[..., :coord_start], new, rows[..., coord_start + 4 :]], -1)
    return arrays.view(_pack(rows, kept, data.type.shape[-2]), data.type.shape)


@operator("_contrib_box_iou", "box_iou")
def box_iou(lhs: Tensor, rhs: Tensor, *, format: str = "corner") -> Tensor:
    spaced = arrays.view(lhs, (*lhs.type.shape[:-1], *(1,) * (rhs.ndim - 1), lhs.type.shape[-1]))
    return overlap(_corners(spaced, format), _corners(rhs, format))


@operator("_contrib_box_decode", "box_decode")
def box_decode(
    data: Tensor,
    anchors: Tensor,
    *,
    std0: float = 1,
    std1: float = 1,
    std2: float = 1,
    std3: float = 1,
    clip: float = -1,
    format: str = "center",
) -> Tensor:
    centred = choose("format", format, {"corner": False, "center": True})
    centre, extent = boxes.halves(anchors) if centred else boxes.to_centres(anchors)
    deltas = data * floats([std0, std1, std2, std3])
    return boxes.decode(deltas, centre, extent, clip if clip > 0 else None)


def _base_anchors(stride: int, scales: Any, ratios: Any) -> list[list[float]]:
    anchors = []
    centre = (stride - 1) / 2
    for ratio in floats(ratios):
        width = math.floor(math.sqrt(math.floor(stride * stride / ratio)) + 0.5)
        height = math.floor(width * ratio + 0.5)
        for scale in floats(scales):
            x, y = (width * scale - 1) / 2, (height * scale - 1) / 2
            anchors.append([centre - x, centre - y, centre + x, centre + y])
    return anchors


@operator("_contrib_Proposal _contrib_MultiProposal", "nms")
def proposal(
    cls_prob: Tensor,
    bbox_pred: Tensor,
    im_info: Tensor,
    *,
    rpn_pre_nms_top_n: int = 6000,
    rpn_post_nms_top_n: int = 300,
    threshold: float = 0.7,
    rpn_min_size: int = 16,
    scales: Any = (4, 8, 16, 32),
    ratios: Any = (0.5, 1, 2),
    feature_stride: int = 16,
    output_score: bool = False,
    iou_loss: bool = False,
) -> list[Tensor]:
    """Rows of (image, box). Where too few boxes are left, they repeat."""
    choose("iou_loss", bool(iou_loss), [False])
    batch, _, height, width = cls_prob.type.shape
    dtype = cls_prob.dtype
    base = _base_anchors(feature_stride, scales, ratios)
    y, x = arrays.count_up(height, dtype, 0, 4), arrays.count_up(width, dtype, 1, 4)
    anchors = (x * [1, 0, 1, 0] + y * [0, 1, 0, 1]) * feature_stride + base
    deltas = movement.reshape(
        movement.move_axis(bbox_pred, 1, -1), (batch, height, width, len(base), 4)
    )
    centre, extent = boxes.to_centres(anchors, pixel=1)
    rows, columns, zoom = (arrays.along(v, 0, 5) for v in arrays.columns(im_info, 3))
    found = boxes.decode(deltas, centre, extent) - [0, 0, 1, 1]
    found = e.maximum(e.minimum(found, movement.concat([columns, rows] * 2, -1) - 1), 0)
    least = zoom * rpn_min_size
    small = reductions.any(boxes.to_centres(found, pixel=1)[1] < least, -1, keepdims=True)
    found = e.where(small, found + least * [-0.5, -0.5, 0.5, 0.5], found)
    outside = (y >= e.floor(rows / feature_stride)) | (x >= e.floor(columns / feature_stride))
    scores = movement.expand_dims(movement.move_axis(cls_prob[:, len(base) :], 1, -1), -1)
    scores = arrays.merge(e.where(small | outside, -1, scores), 1, 5)
    order, valid = boxes.rank(scores, scores == scores, rpn_pre_nms_top_n or -1)
    found = pick(arrays.merge(found, 1, 4), order)
    kept = suppress(found, valid, threshold, pixel=1)
    places = creation.iota(rpn_post_nms_top_n) % reductions.sum(kept, 1, keepdims=True)
    chosen = arrays.take_along(boxes.kept_first(kept), places, 1)
    image = movement.broadcast_to(arrays.count_up(batch, dtype, 0, 3), (*chosen.type.shape, 1))
    rois = arrays.merge(movement.concat([image, pick(found, chosen)], -1), 0, 2)
    best = arrays.take_along(scores, arrays.take_along(order, chosen, 1), 1)
    return [rois, arrays.view(best, (best.type.size, 1))] if output_score else [rois]


@operator("ROIPooling", "roi_pool")
def roi_pooling(data: Tensor, rois: Tensor, *, pooled_size: Any, spatial_scale: float) -> Tensor:
    return regions.pool_regions(
        data, rois[:, 0], rois[:, 1:] * spatial_scale, integers(pooled_size, 2)
    )


@operator("_contrib_ROIAlign", "roi_align")
def roi_align(
    data: Tensor,
    rois: Tensor,
    *,
    pooled_size: Any,
    spatial_scale: float,
    sample_ratio: int = -1,
    position_sensitive: bool = False,
    aligned: bool = False,
) -> Tensor:
    """A region whose image is negative is padding, and gives zeros."""
    choose("position_sensitive", bool(position_sensitive), [False])
    image = rois[:, 0]
    size = integers(pooled_size, 2)
    scaled = rois[:, 1:] * spatial_scale
    pooled = regions.align_regions(data, e.maximum(image, 0), scaled, size, sample_ratio, aligned)
    return e.where(arrays.along(image, 0, 4) < 0, 0, pooled)
