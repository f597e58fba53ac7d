"""`paddle.vision.ops`."""

from __future__ import annotations

from typing import Any

import hybridize as hz
from hybridize._formats.operators.boxes import to_centres
from hybridize._formats.paddle.ops import detection, images, proposals
from hybridize.compat._common import listed, only, publish
from hybridize.compat._namespaces import lacking
from hybridize.compat.paddle import nn
from hybridize.compat.paddle._tensor import op
from hybridize.nn import functional as F


class ConvNormActivation(nn.Sequential):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int = 3,
        stride: Any = 1,
        padding: Any = None,
        groups: int = 1,
        norm_layer: Any = nn.BatchNorm2D,
        activation_layer: Any = nn.ReLU,
        dilation: Any = 1,
        bias: Any = None,
    ) -> None:
        padding = (kernel_size - 1) // 2 * dilation if padding is None else padding
        bias = norm_layer is None if bias is None else bias
        window = (kernel_size, stride, padding, dilation)
        self.append(nn.Conv2D(in_channels, out_channels, *window, groups, bias_attr=bias))
        self.extend([norm_layer(out_channels)] if norm_layer else [])
        self.extend([activation_layer()] if activation_layer else [])


def _pooled(output_size: Any) -> dict[str, int]:
    height, width = (listed(output_size) * 2)[:2]
    return {"pooled_height": height, "pooled_width": width}


@op
def roi_align(
    x: Any,
    boxes: Any,
    boxes_num: Any,
    output_size: Any,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = True,
) -> Any:
    return detection.roi_align(
        x,
        boxes,
        boxes_num,
        **_pooled(output_size),
        spatial_scale=spatial_scale,
        sampling_ratio=sampling_ratio,
        aligned=aligned,
    )


@op
def roi_pool(
    x: Any, boxes: Any, boxes_num: Any, output_size: Any, spatial_scale: float = 1.0
) -> Any:
    return detection.roi_pool(
        x, boxes, boxes_num, **_pooled(output_size), spatial_scale=spatial_scale
    )


@op
def yolo_box(
    x: Any,
    img_size: Any,
    anchors: Any,
    class_num: int,
    conf_thresh: float,
    downsample_ratio: int,
    clip_bbox: bool = True,
    *,
    scale_x_y: float = 1.0,
    iou_aware: bool = False,
    iou_aware_factor: float = 0.5,
) -> Any:
    return detection.yolo_box(
        x,
        img_size,
        anchors=anchors,
        class_num=class_num,
        conf_thresh=conf_thresh,
        downsample_ratio=downsample_ratio,
        clip_bbox=clip_bbox,
        scale_x_y=scale_x_y,
        iou_aware=iou_aware,
        iou_aware_factor=iou_aware_factor,
    )


@op
def prior_box(
    input: Any,
    image: Any,
    min_sizes: Any,
    max_sizes: Any = None,
    aspect_ratios: Any = (1.0,),
    variance: Any = (0.1, 0.1, 0.2, 0.2),
    flip: bool = False,
    clip: bool = False,
    steps: Any = (0.0, 0.0),
    offset: float = 0.5,
    min_max_aspect_ratios_order: bool = False,
) -> Any:
    return detection.prior_box(
        input,
        image,
        min_sizes=listed(min_sizes),
        max_sizes=[size for size in listed(max_sizes or ()) if size > 0],
        aspect_ratios=listed(aspect_ratios),
        variances=variance,
        flip=flip,
        clip=clip,
        step_w=steps[0],
        step_h=steps[1],
        offset=offset,
        min_max_aspect_ratios_order=min_max_aspect_ratios_order,
    )


@op
def box_coder(
    prior_box: Any,
    prior_box_var: Any,
    target_box: Any,
    code_type: str = "encode_center_size",
    box_normalized: bool = True,
    axis: int = 0,
) -> Any:
    only("box_coder", "code_type", code_type, "decode_center_size", "encode_center_size")
    if code_type == "encode_center_size":
        pixel = 0 if box_normalized else 1
        centre, extent = to_centres(prior_box, pixel)
        target, size = to_centres(target_box[:, None], pixel)
        offsets = hz.concat(
            [(target - pixel / 2 - centre) / extent, hz.log(abs(size / extent))], -1
        )
        return offsets if prior_box_var is None else offsets / prior_box_var
    is_list = isinstance(prior_box_var, list | tuple)
    return detection.box_coder(
        prior_box,
        None if is_list else prior_box_var,
        target_box,
        code_type=code_type,
        box_normalized=box_normalized,
        axis=axis,
        variance=prior_box_var if is_list else (),
    )


@op
def nms(
    boxes: Any,
    iou_threshold: float = 0.3,
    scores: Any = None,
    category_idxs: Any = None,
    categories: Any = None,
    top_k: Any = None,
) -> Any:
    """Without scores, earlier boxes are better. As in Paddle, `top_k` needs categories."""
    if scores is None:
        return detection.nms(boxes, threshold=iou_threshold)
    if category_idxs is None:
        return F.nms(boxes, scores, iou_threshold)
    kept = F.batched_nms(boxes, scores, category_idxs, iou_threshold)
    is_wanted = hz.any(category_idxs[kept][:, None] == hz.as_tensor(categories), 1)
    return kept[is_wanted][:top_k].clone()


@op
def matrix_nms(
    bboxes: Any,
    scores: Any,
    score_threshold: float,
    post_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    use_gaussian: bool = False,
    gaussian_sigma: float = 2.0,
    background_label: int = 0,
    normalized: bool = True,
    return_index: bool = False,
    return_rois_num: bool = True,
) -> Any:
    rows, index, counts = detection.matrix_nms(
        bboxes,
        scores,
        score_threshold=score_threshold,
        nms_top_k=nms_top_k,
        keep_top_k=keep_top_k,
        post_threshold=post_threshold,
        use_gaussian=use_gaussian,
        gaussian_sigma=gaussian_sigma,
        background_label=background_label,
        normalized=normalized,
    )
    return rows, counts if return_rois_num else None, index if return_index else None


@op
def generate_proposals(
    scores: Any,
    bbox_deltas: Any,
    img_size: Any,
    anchors: Any,
    variances: Any,
    pre_nms_top_n: int = 6000,
    post_nms_top_n: int = 1000,
    nms_thresh: float = 0.5,
    min_size: float = 0.1,
    eta: float = 1.0,
    pixel_offset: bool = False,
    return_rois_num: bool = False,
) -> Any:
    limits = (pre_nms_top_n, post_nms_top_n, nms_thresh, min_size, eta, int(pixel_offset))
    return proposals.generate_proposals(scores, bbox_deltas, img_size, anchors, variances, *limits)


@op
def distribute_fpn_proposals(
    fpn_rois: Any,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    pixel_offset: bool = False,
    rois_num: Any = None,
) -> Any:
    levels = range(min_level, max_level + 1)
    return proposals.distribute_fpn_proposals(
        fpn_rois, rois_num, levels, refer_level, refer_scale, int(pixel_offset)
    )


@op
def deform_conv2d(
    x: Any,
    offset: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    deformable_groups: int = 1,
    groups: int = 1,
    mask: Any = None,
) -> Any:
    window = {"strides": stride, "paddings": padding, "dilations": dilation}
    result = images.deformable_conv(
        x, offset, weight, mask, **window, deformable_groups=deformable_groups, groups=groups
    )
    return result if bias is None else result + bias[:, None, None]


class DeformConv2D(nn.Conv2D):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        deformable_groups: int = 1,
        groups: int = 1,
        weight_attr: Any = None,
        bias_attr: Any = None,
    ) -> None:
        window = (kernel_size, stride, padding, dilation)
        super().__init__(
            in_channels, out_channels, *window, groups, "zeros", weight_attr, bias_attr
        )
        self._deformable_groups = deformable_groups

    def forward(self, x: Any, offset: Any, mask: Any = None) -> Any:
        window = (self._stride, self._padding, self._dilation)
        groups = (self._deformable_groups, self._groups)
        return deform_conv2d(x, offset, self.weight, self.bias, *window, *groups, mask)


_LACKING = "yolo_loss"
globals().update(lacking("paddle.vision.ops", _LACKING))

__getattr__, __dir__ = publish(globals(), also=_LACKING)
