"""NonMaxSuppression and RoiAlign."""

from __future__ import annotations

import functools
import operator
from typing import Any

from hybridize._formats.onnx.read.operators.control_flow import row, scan_over
from hybridize._formats.onnx.read.registry import Site, converts
from hybridize._formats.operators import arrays, sampling
from hybridize._formats.operators.table import choose
from hybridize._ir import Dim, dtypes, sizes
from hybridize._ops import Tensor, checks, control, creation, dispatch, gathering, movement, scalar
from hybridize._ops import elementwise as e
from hybridize._ops.reductions import Reduce, sum


def _extents(boxes: Tensor, center_point_box: int) -> tuple[Tensor, Tensor]:
    first, second = boxes[..., :2], boxes[..., 2:]
    if choose("center_point_box", center_point_box, {0: False, 1: True}):
        return first - second / 2, first + second / 2
    return e.minimum(first, second), e.maximum(first, second)


def _area(low: Tensor, high: Tensor) -> Tensor:
    sides = e.maximum(high - low, 0)
    return sides[..., 0] * sides[..., 1]


def _survivors(low: Tensor, high: Tensor, most: Any, threshold: Any) -> Tensor:
    """The positions of the boxes that are kept, from boxes in order of falling score."""
    count, areas = low.type.shape[0], _area(low, high)
    places = creation.iota(count)

    def keep_next(_: Tensor, state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        kept, alive, best = state
        shared = _area(e.maximum(low, row(low, best)), e.minimum(high, row(high, best)))
        union = areas + row(areas, best) - shared
        alive = alive & (places > best) & ~((shared > 0) & (shared / union > threshold))
        kept = movement.concat([kept, movement.expand_dims(best, 0)])
        following = dispatch.apply(Reduce("min", (0,)), e.where(alive, places, control.NO_LIMIT))
        best = movement.reshape_unchecked(following, ())
        return best != control.NO_LIMIT, [kept, alive, best]

    start = [creation.iota(0), creation.full((count,), True, dtypes.bool_), creation.size_value(0)]
    go_on = creation.size_value(count) > 0
    return control.loop(keep_next, start, limit=most, go_on=go_on, varying={(0, 0)})[1][0]


@converts("NonMaxSuppression", name="nms")
def non_max_suppression(
    boxes: Tensor, scores: Tensor, *limits: Any, center_point_box: int = 0
) -> Tensor:
    most, overlap, least = (
        None if t is None or t.type.size == 0 else movement.reshape(t, ())
        for t in (*limits, None, None, None)[:3]
    )
    batch, classes, count = scores.type.shape
    message = "Boxes of shape {} do not fit scores of shape {}."
    shapes = (boxes.type.shape, scores.type.shape)
    checks.require_same_shape(boxes.type.shape, (batch, count, 4), message, *shapes)
    low, high = _extents(boxes.detach(), center_point_box)
    limit, threshold = (0 if given is None else given for given in (most, overlap))
    per_image = creation.size_value(sizes.larger(classes, 1))

    def one_class(index: Tensor, state: list[Tensor]) -> tuple[bool, list[Tensor]]:
        image, label = index // per_image, index % per_image
        own = row(row(scores, image), label)
        chosen = creation.iota(count) if least is None else gathering.flat_nonzero(own > least)
        ranked = row(chosen, arrays.argsort(row(own, chosen), 0, descending=True))
        corners = [row(row(corner, image), ranked) for corner in (low, high)]
        kept = row(ranked, _survivors(corners[0], corners[1], limit, threshold))
        triples = [creation.full_like(kept, image), creation.full_like(kept, label), kept]
        return True, [movement.concat([state[0], movement.stack(triples, 1)])]

    nothing = creation.full((0, 3), 0, dtypes.int64)
    return control.loop(one_class, [nothing], limit=batch * classes, varying={(0, 0)})[1][0]


def _bin_taps(start: Tensor, length: Tensor, bins: int, samples: Dim, size: Dim) -> list[Any]:
    """Taps of shape (bins, samples). A place up to one pixel outside counts as on the edge."""
    bin, sample = (
        e.astype(creation.iota(n, a, 2), start.dtype) for a, n in enumerate((bins, samples))
    )
    width, last = length / bins, creation.number(size - 1, start.dtype)
    places = start + bin * width + (sample + 0.5) * width / creation.number(samples, start.dtype)
    near = (places >= -1) & (places <= last + 1)
    taps = sampling.linear_taps(e.maximum(e.minimum(places, last), 0))
    return [sampling.Tap(place, e.where(near, weight, 0)) for place, weight in taps]


@converts("RoiAlign")
def roi_align(
    x: Tensor,
    regions: Tensor,
    batch_indices: Tensor,
    *,
    coordinate_transformation_mode: str | None = None,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    site: Site,
) -> Tensor:
    choose("mode", mode, ("avg", "max"))
    default = "half_pixel" if site.version >= 16 else "output_half_pixel"
    shifts = {"half_pixel": 0.5, "output_half_pixel": 0.0}
    shift = choose(
        "coordinate_transformation_mode", coordinate_transformation_mode or default, shifts
    )
    count = batch_indices.type.size
    regions = movement.reshape(regions, (count, 4)) * spatial_scale - shift
    images = gathering.valid_indices(batch_indices, x.type.shape[0], wraps=False)

    def one_region(index: Tensor, _: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        box, taps, total = row(regions, index), [], creation.size_value(1)
        for axis, bins in enumerate((output_height, output_width)):
            start, length = box[1 - axis], box[3 - axis] - box[1 - axis]
            length = length if shift else e.maximum(length, 1)
            samples = sampling_ratio or scalar.as_size(
                e.astype(e.ceil(length / bins), dtypes.int64), False
            )
            shape = (1, 1, bins, samples) if axis else (bins, samples, 1, 1)
            own = _bin_taps(start, length, bins, samples, x.type.shape[2 + axis])
            taps.append(
                [sampling.Tap(*(movement.reshape_unchecked(t, shape) for t in tap)) for tap in own]
            )
            total = total * creation.size_value(samples)
        parts = sampling.corners(x, row(images, index), taps)
        if mode == "avg":
            pooled = sum(functools.reduce(operator.add, parts), (1, 3)) / e.astype(
                e.maximum(total, 1), x.dtype
            )
        else:
            pooled = dispatch.apply(Reduce("max", (1, 3)), functools.reduce(e.maximum, parts))
            pooled = e.where(total > 0, pooled[:, 0, :, 0], 0)
        return [], [movement.move_axis(pooled, 2, 0)]

    return scan_over(one_region, [], count)[1][0]
