"""NonMaxSuppression and RoiAlign."""

from __future__ import annotations

from hybridize._formats.onnx.read.operators.control_flow import row
from hybridize._formats.onnx.read.registry import Site, converts
from hybridize._formats.operators.boxes import from_centres, halves
from hybridize._formats.operators.table import choose
from hybridize._ir import dtypes, sizes
from hybridize._ops import Tensor, checks, control, creation, gathering, movement
from hybridize._ops import elementwise as e
from hybridize.nn._functional.regions import align_regions
from hybridize.nn._functional.suppression import survivors


def _corners(boxes: Tensor, center_point_box: int) -> Tensor:
    first, second = halves(boxes)
    if choose("center_point_box", center_point_box, {0: False, 1: True}):
        return from_centres(first, second)
    return movement.concat([e.minimum(first, second), e.maximum(first, second)], -1)


@converts("NonMaxSuppression", name="nms")
def non_max_suppression(
    boxes: Tensor, scores: Tensor, *limits: Tensor | None, center_point_box: int = 0
) -> Tensor:
    most, overlap, least = (
        None if t is None or t.type.size == 0 else movement.reshape(t, ())
        for t in (*limits, None, None, None)[:3]
    )
    batch, classes, count = scores.type.shape
    message = "Boxes of shape {} do not fit scores of shape {}."
    shapes = (boxes.type.shape, scores.type.shape)
    checks.require_same_shape(boxes.type.shape, (batch, count, 4), message, *shapes)
    corners = _corners(boxes.detach(), center_point_box)
    limit = 0 if most is None else most
    threshold = 0.0 if overlap is None else e.maximum(overlap, 0)
    per_image = creation.size_value(sizes.larger(classes, 1))

    def one_class(index: Tensor, state: list[Tensor]) -> tuple[bool, list[Tensor]]:
        image, label = index // per_image, index % per_image
        own = row(row(scores, image), label)
        chosen = creation.iota(count) if least is None else gathering.flat_nonzero(own > least)
        found = row(row(corners, image), chosen)
        kept = row(chosen, survivors(found, row(own, chosen), threshold, most=limit))
        triples = [creation.full_like(kept, image), creation.full_like(kept, label), kept]
        return True, [movement.concat([state[0], movement.stack(triples, 1)])]

    nothing = creation.full((0, 3), 0, dtypes.int64)
    return control.loop(one_class, [nothing], limit=batch * classes, varying={(0, 0)})[1][0]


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
    largest = choose("mode", mode, {"avg": False, "max": True})
    default = "half_pixel" if site.version >= 16 else "output_half_pixel"
    rules = {"half_pixel": True, "output_half_pixel": False}
    aligned = choose(
        "coordinate_transformation_mode", coordinate_transformation_mode or default, rules
    )
    boxes = movement.reshape(regions, (batch_indices.type.size, 4)) * spatial_scale
    size = (output_height, output_width)
    return align_regions(x, batch_indices, boxes, size, sampling_ratio, aligned, largest)
