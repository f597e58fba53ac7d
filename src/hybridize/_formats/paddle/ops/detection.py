"""Anchors, box decoding, suppression and region pooling."""

from __future__ import annotations

import math
from typing import Any

from hybridize._array.sorting import argsort
from hybridize._formats.operators import boxes
from hybridize._formats.operators.table import choose
from hybridize._formats.operators.values import floats
from hybridize._formats.paddle.ops.registry import operator
from hybridize._ir import Dim, DType, dtypes
from hybridize._ops import Tensor, creation, gathering, movement, reductions
from hybridize._ops import elementwise as e
from hybridize.nn._functional import arrays, regions
from hybridize.nn._functional.suppression import overlap, pick, suppress

Detections = tuple[Tensor, Tensor, Tensor]


def _cells(height: Dim, width: Dim, dtype: DType, rank: int) -> Tensor:
    """Each cell's `(x, y)`, on the last axis. The rows and columns are the first two."""
    y, x = arrays.count_up(height, dtype, 0, rank), arrays.count_up(width, dtype, 1, rank)
    return x * [1, 0] + y * [0, 1]


@operator("yolo_box")
def yolo_box(
    x: Tensor,
    img_size: Tensor,
    *,
    anchors: Any,
    class_num: int,
    conf_thresh: float = 0.01,
    downsample_ratio: int = 32,
    clip_bbox: bool = True,
    scale_x_y: float = 1,
    iou_aware: bool = False,
    iou_aware_factor: float = 0.5,
) -> tuple[Tensor, Tensor]:
    batch, _, height, width = x.type.shape
    count = len(anchors) // 2
    raw = x[:, count:] if iou_aware else x
    raw = movement.move_axis(
        movement.reshape(raw, (batch, count, class_num + 5, height, width)), 2, -1
    )
    confidence = e.sigmoid(raw[..., 4:5])
    if iou_aware:
        quality = movement.expand_dims(e.sigmoid(x[:, :count]), -1)
        confidence = confidence ** (1 - iou_aware_factor) * quality**iou_aware_factor
    image = arrays.view(movement.flip(e.astype(img_size, x.dtype), [1]), (batch, 1, 1, 1, 2))
    grid = creation.as_tensor([width, height], x.dtype)
    cells = _cells(height, width, x.dtype, 3)
    centre = (cells + e.sigmoid(raw[..., :2]) * scale_x_y - (scale_x_y - 1) / 2) * image / grid
    priors = movement.reshape(creation.as_tensor(anchors, x.dtype), (count, 1, 1, 2))
    found = boxes.from_centres(
        centre, e.exp(raw[..., 2:4]) * priors * image / (grid * downsample_ratio)
    )
    if clip_bbox:
        low, high = boxes.halves(found)
        found = movement.concat([e.maximum(low, 0), e.minimum(high, image - 1)], -1)
    scores = confidence * e.sigmoid(raw[..., 5:])
    found, scores = (
        arrays.merge(e.where(confidence < conf_thresh, 0, y), 1, 4) for y in (found, scores)
    )
    return found, scores


def _prior_sizes(
    min_sizes: Any, max_sizes: Any, aspect_ratios: Any, flip: bool, largest_second: bool
) -> list[list[float]]:
    ratios = [1.0]
    for ratio in aspect_ratios:
        if all(abs(ratio - other) >= 1e-6 for other in ratios):
            ratios += [ratio, 1 / ratio] if flip else [ratio]
    found = []
    for index, least in enumerate(min_sizes):
        shapes = [[least * math.sqrt(ratio), least / math.sqrt(ratio)] for ratio in ratios]
        if max_sizes:
            shapes.insert(
                1 if largest_second else len(shapes), [math.sqrt(least * max_sizes[index])] * 2
            )
        found += shapes
    return found


@operator("prior_box")
def prior_box(
    input: Tensor,
    image: Tensor,
    *,
    min_sizes: Any,
    max_sizes: Any = (),
    aspect_ratios: Any = (),
    variances: Any = (0.1, 0.1, 0.2, 0.2),
    flip: bool = True,
    clip: bool = True,
    step_w: float = 0,
    step_h: float = 0,
    offset: float = 0.5,
    min_max_aspect_ratios_order: bool = False,
) -> tuple[Tensor, Tensor]:
    height, width = input.type.shape[2:]
    dtype = input.dtype
    whole = creation.as_tensor(image.type.shape[:1:-1], dtype)
    step = (
        [step_w, step_h]
        if step_w and step_h
        else whole / creation.as_tensor([width, height], dtype)
    )
    cells = _cells(height, width, dtype, 4)
    extents = _prior_sizes(min_sizes, max_sizes, aspect_ratios, flip, min_max_aspect_ratios_order)
    found = boxes.from_centres(
        (cells + offset) * step / whole, creation.as_tensor(extents, dtype) / whole
    )
    spread = movement.broadcast_to(creation.as_tensor(floats(variances), dtype), found.type.shape)
    return arrays.clip(found, 0, 1) if clip else found, spread


@operator("box_coder", "box_decode")
def box_coder(
    prior_box: Tensor,
    prior_box_var: Any = None,
    target_box: Any = None,
    *,
    code_type: str = "encode_center_size",
    box_normalized: bool = True,
    axis: int = 0,
    variance: Any = (),
) -> Tensor:
    choose("code_type", code_type, ["decode_center_size"])
    spread = (
        floats(variance) or 1
        if prior_box_var is None
        else movement.expand_dims(prior_box_var, axis)
    )
    pixel = 0 if box_normalized else 1
    priors = boxes.to_centres(movement.expand_dims(prior_box, axis), pixel)
    return boxes.decode(target_box * spread, *priors) - [0, 0, pixel, pixel]


def _candidates(
    bboxes: Tensor, scores: Tensor, threshold: float, limit: int, background: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """For each image and class, best first: positions, validity, scores and boxes."""
    choose("rank of scores", scores.ndim, [3])
    wanted = creation.iota(scores.type.shape[1], 1, 3) != background
    order, valid = boxes.rank(scores, (scores > threshold) & wanted, limit)
    return order, valid, arrays.take_along(scores, order, 2), pick(bboxes, order)


def _best(
    bboxes: Tensor, order: Tensor, kept: Tensor, scores: Tensor, limit: int, by_class: bool
) -> Detections:
    """Rows of (class, score, box) of all images, their boxes' positions, and each image's count."""
    batch, _, each = order.type.shape
    order, kept, scores = (arrays.merge(x, 1, 3) for x in (order, kept, scores))
    chosen, kept = boxes.rank(scores, kept, limit)
    if by_class:
        again = argsort(chosen, 1, descending=False)
        chosen, kept = arrays.take_along(chosen, again, 1), arrays.take_along(kept, again, 1)
    order, scores = arrays.take_along(order, chosen, 1), arrays.take_along(scores, chosen, 1)
    classes = e.astype(e.floor_divide(chosen, each), scores.dtype)
    rows = movement.concat([movement.stack([classes, scores], -1), pick(bboxes, order)], -1)
    index = order + e.multiply(creation.iota(batch, 0, 2), bboxes.type.shape[1])
    index = movement.expand_dims(e.astype(index, dtypes.int32), -1)
    places = gathering.flat_nonzero(kept)
    rows, index = (gathering.take(arrays.merge(x, 0, 2), places, 0) for x in (rows, index))
    return rows, index, e.astype(reductions.sum(kept, 1), dtypes.int32)


@operator("multiclass_nms3", "nms")
def multiclass_nms(
    bboxes: Tensor,
    scores: Tensor,
    rois_num: None = None,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1,
    background_label: int = 0,
) -> Detections:
    choose("nms_eta", nms_eta, [1])
    order, valid, best, found = _candidates(
        bboxes, scores, score_threshold, nms_top_k, background_label
    )
    flat = arrays.merge(found, 0, 2), arrays.merge(valid, 0, 2)
    kept = suppress(*flat, nms_threshold, pixel=0 if normalized else 1)
    return _best(
        bboxes, order, arrays.view(kept, valid.type.shape), best, keep_top_k, by_class=True
    )


@operator("matrix_nms", "nms")
def matrix_nms(
    bboxes: Tensor,
    scores: Tensor,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    post_threshold: float = 0,
    use_gaussian: bool = False,
    gaussian_sigma: float = 2,
    background_label: int = 0,
    normalized: bool = True,
) -> Detections:
    """Each score decays by the box's overlap with better ones."""
    order, valid, best, found = _candidates(
        bboxes, scores, score_threshold, nms_top_k, background_label
    )
    count = order.type.shape[2]
    better = creation.iota(count) < creation.iota(count, 0, 2)
    pairs = movement.expand_dims(found, 3), movement.expand_dims(found, 2)
    shared = e.where(better, overlap(*pairs, pixel=0 if normalized else 1), 0)
    most = movement.expand_dims(reductions.max(shared, 3), 2)
    decay = (
        e.exp((most * most - shared * shared) * gaussian_sigma)
        if use_gaussian
        else (1 - shared) / (1 - most)
    )
    best = best * reductions.min(e.where(better & (decay == decay), decay, 1), 3)
    return _best(bboxes, order, valid & (best > post_threshold), best, keep_top_k, by_class=False)


@operator("nms")
def nms(x: Tensor, *, threshold: float = 1) -> Tensor:
    """The positions of the boxes that stay, given them best first."""
    valid = creation.full((1, x.type.shape[0]), True, dtypes.bool_)
    return gathering.flat_nonzero(suppress(movement.expand_dims(x, 0), valid, threshold))


def _images(rois: Tensor, counts: Tensor | None) -> Tensor:
    """The image of each region, from the number of regions in each image."""
    places = creation.iota(rois.type.shape[0], 0, 2)
    if counts is None:
        return arrays.flat(places) * 0
    return reductions.sum(places >= arrays.cumulative("sum", counts, 0), 1)


@operator("roi_align")
def roi_align(
    x: Tensor,
    boxes: Tensor,
    boxes_num: Tensor | None = None,
    *,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Tensor:
    images = _images(boxes, boxes_num)
    size = (pooled_height, pooled_width)
    return regions.align_regions(x, images, boxes * spatial_scale, size, sampling_ratio, aligned)


@operator("roi_pool")
def roi_pool(
    x: Tensor,
    boxes: Tensor,
    boxes_num: Tensor | None = None,
    *,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1,
) -> Tensor:
    images = _images(boxes, boxes_num)
    size = (pooled_height, pooled_width)
    return regions.pool_regions(x, images, boxes * spatial_scale, size)
