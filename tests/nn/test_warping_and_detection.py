"""Warping against PyTorch, and regions and suppression against plain loops."""

import itertools
import math

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import hybridize as hz
from hybridize.nn import functional as F

TF = torch.nn.functional


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def boxes_of(count, seed=0):
    corners = normal(count, 2, seed=seed) * 3 + 3
    return np.concatenate([corners, corners + abs(normal(count, 2, seed=seed + 1)) * 6], 1)


def regions_of(count, images):
    return np.concatenate([np.float32(np.arange(count) % images)[:, None], boxes_of(count)], 1)


def with_gradients(library, function, arrays):
    inputs = [library.tensor(array, requires_grad=True) for array in arrays]
    y = function(*inputs)
    (y * library.tensor(normal(*y.shape, seed=9))).sum().backward()
    return [t.detach().numpy() for t in (y, *(x.grad for x in inputs))]


def assert_like_torch(ours, theirs, *arrays):
    expected = with_gradients(torch, theirs, arrays)
    for found, wanted in zip(with_gradients(hz, ours, arrays), expected, strict=True):
        assert_allclose(found, wanted, 1e-4, 1e-4, strict=True)


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["bilinear", "bicubic", "nearest"])
def test_grid_sample(mode, padding_mode, align_corners):
    options = (mode, padding_mode, align_corners)
    for image in [(4, 5), (1, 3)] + [(3, 4, 2)] * (mode != "bicubic"):
        x = normal(2, 3, *image)
        grid = normal(2, *[3] * len(image), len(image), seed=1)
        assert_like_torch(
            lambda x, grid: F.grid_sample(x, grid, *options) + 0 * grid.sum(),
            lambda x, grid: TF.grid_sample(x, grid, *options),
            x,
            grid,
        )


@pytest.mark.filterwarnings("ignore:Since version 1.3.0")
@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("size", [(2, 3, 4, 5), (1, 1, 1, 3), (2, 1, 3, 2, 4)])
def test_affine_grid(size, align_corners):
    assert_like_torch(
        lambda theta: F.affine_grid(theta, size, align_corners),
        lambda theta: TF.affine_grid(theta, size, align_corners),
        normal(size[0], len(size) - 2, len(size) - 1),
    )


def test_one_graph_warps_images_of_any_size():
    def theirs(x, theta):
        return TF.grid_sample(x, TF.affine_grid(theta, x.shape, False), align_corners=False)

    ours = hz.to_static(lambda x, theta: F.grid_sample(x, F.affine_grid(theta, x.shape)))
    for shape in [(2, 3, 4, 5), (3, 3, 7, 2)]:
        assert_like_torch(ours, theirs, normal(*shape), normal(shape[0], 2, 3, seed=1))
    assert ours.captures == 1


def pixel_at(image, y, x):
    height, width = image.shape[1:]
    if not (-1 <= y <= height and -1 <= x <= width):
        return image[:, 0, 0] * 0
    y, x = min(max(y, 0), height - 1), min(max(x, 0), width - 1)
    near = itertools.product({math.floor(y), math.ceil(y)}, {math.floor(x), math.ceil(x)})
    return sum(image[:, i, j] * (1 - abs(y - i)) * (1 - abs(x - j)) for i, j in near)


def align_by_loops(x, regions, size, scale, ratio, aligned):
    def places(start, end, bins):
        step = (end - start if aligned else max(end - start, 1)) / bins
        count = ratio if ratio > 0 else math.ceil(step)
        return [[start + (b + (i + 0.5) / count) * step for i in range(count)] for b in range(bins)]

    pooled = []
    for image, *box in regions.tolist():
        x1, y1, x2, y2 = (edge * scale - 0.5 * aligned for edge in box)
        for ys, xs in itertools.product(places(y1, y2, size[0]), places(x1, x2, size[1])):
            samples = [pixel_at(x[int(image)], *at) for at in itertools.product(ys, xs)]
            pooled.append(sum(samples) / len(samples))
    return torch.stack(pooled).reshape(len(regions), *size, -1).permute(0, 3, 1, 2)


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("ratio", [-1, 2])
def test_roi_align(ratio, aligned):
    regions = regions_of(5, 2)
    options = ((2, 3), 0.75, ratio, aligned)
    assert_like_torch(
        lambda x: F.roi_align(x, regions, *options),
        lambda x: align_by_loops(x, regions, *options),
        normal(2, 3, 7, 8),
    )


def test_one_graph_aligns_any_number_of_regions():
    static = hz.to_static(lambda x, regions: F.roi_align(x, regions, 2))
    for count, shape in [(5, (2, 3, 7, 8)), (3, (3, 3, 9, 5))]:
        regions = regions_of(count, shape[0])
        assert_like_torch(
            lambda x, regions=regions: static(x, hz.tensor(regions)),
            lambda x, regions=regions: align_by_loops(x, regions, (2, 2), 1, -1, False),
            normal(*shape),
        )
    assert static.captures == 1


def test_roi_pool():
    edges = [[0, 0, 6, 4], [2, 1, 3, 6], [4, 4, 4, 4]]

    def theirs(x):
        crops = [x[i, :, y1 : y2 + 1, x1 : x2 + 1] for i, (x1, y1, x2, y2) in enumerate(edges)]
        return torch.stack([TF.adaptive_max_pool2d(crop, 2) for crop in crops])

    def ours(x):
        return F.roi_pool(x, [hz.tensor([box]) * 2.0 for box in edges], 2, spatial_scale=0.5)

    for function in (ours, hz.to_static(ours)):
        assert_like_torch(function, theirs, normal(3, 2, 7, 8).round())  # with ties


def iou(a, b):
    shared = np.prod(np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0))
    return shared / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - shared)


def nms_by_loops(boxes, scores, classes, threshold):
    kept = []
    for i in np.argsort(-scores, kind="stable"):
        if all(classes[i] != classes[j] or iou(boxes[i], boxes[j]) <= threshold for j in kept):
            kept.append(i)
    return np.array(kept, np.int64)


def test_box_iou():
    a, b = boxes_of(4), boxes_of(6, seed=3)
    assert_allclose(F.box_iou(a, b), [[iou(p, q) for q in b] for p in a], 1e-5)
    empty = hz.zeros((1, 4), requires_grad=True)
    F.box_iou(empty, empty).sum().backward()
    assert empty.grad.tolist() == [[0] * 4]


def test_suppression_of_any_number_of_boxes():
    def both(boxes, scores, classes):
        return F.nms(boxes, scores, 0.2), F.batched_nms(boxes, scores, classes, 0.1)

    static = hz.to_static(both)
    for count in (40, 7, 1, 0):
        boxes = boxes_of(count)
        scores = normal(count, seed=5).round(1)
        classes = np.arange(count) % 3
        for function in (both, static):
            plain, batched = function(*map(hz.tensor, (boxes, scores, classes)))
            assert_array_equal(plain, nms_by_loops(boxes, scores, classes * 0, 0.2), strict=True)
            assert_array_equal(batched, nms_by_loops(boxes, scores, classes, 0.1), strict=True)
    assert static.captures == 1


@pytest.mark.parametrize("suffix", ["hz", "onnx"])
def test_a_saved_detector(tmp_path, suffix):
    def detect(x, theta, boxes, scores):
        warped = F.grid_sample(x, F.affine_grid(theta, x.shape))
        return F.roi_align(warped, [boxes[F.nms(boxes, scores, 0.2)]], 2)

    def inputs(count, side):
        arrays = normal(1, 2, side, 8), normal(1, 2, 3), boxes_of(count), normal(count)
        return [hz.tensor(array) for array in arrays]

    static = hz.to_static(detect)
    static(*inputs(9, 6))
    hz.save(static, tmp_path / f"detector.{suffix}")
    loaded = hz.load(tmp_path / f"detector.{suffix}")
    for given in (inputs(20, 7), inputs(0, 5)):
        assert_allclose(loaded(*given), detect(*given), atol=1e-5, strict=True)


IMAGES = normal(1, 2, 4, 4)


@pytest.mark.parametrize(
    ("function", "arguments", "error", "message"),
    [
        (F.grid_sample, (IMAGES, normal(1, 3, 3, 3)), ValueError, r"\(1, 3, 3, 3\)"),
        (F.grid_sample, (IMAGES, normal(2, 3, 3, 2)), ValueError, "needs a grid"),
        (F.grid_sample, (IMAGES, normal(3, 2)), ValueError, "needs a grid"),
        (F.grid_sample, (IMAGES, normal(1, 3, 3, 2), "linear"), ValueError, "'bilinear'"),
        (F.grid_sample, (IMAGES, np.zeros((1, 3, 3, 2), int)), TypeError, "int64"),
        (F.affine_grid, (normal(1, 3, 3), (1, 2, 4, 4)), ValueError, r"needs \(1, 2, 3\)"),
        (F.affine_grid, (normal(1, 2, 3), (4, 4)), ValueError, r"\(n, c, h, w\)"),
        (F.roi_align, (IMAGES, boxes_of(3), 2), ValueError, "image, x1"),
        (F.roi_align, (IMAGES[0], regions_of(3, 1), 2), ValueError, "batch, channels"),
        (F.roi_align, (IMAGES, regions_of(3, 2), 2), IndexError, "1"),
        (F.roi_align, (IMAGES, [boxes_of(3) * 1e9], 2), ValueError, "too large"),
        (F.roi_pool, (IMAGES, [], 2), ValueError, "empty list"),
        (F.roi_pool, (IMAGES, regions_of(3, 1), 0), ValueError, "output_size"),
        (F.nms, (boxes_of(3), normal(4), 0.5), ValueError, "one for each box"),
        (F.box_iou, (normal(4), boxes_of(3)), ValueError, "rows of"),
    ],
)
def test_bad_input(function, arguments, error, message):
    with pytest.raises(error, match=message):
        function(*arguments)
