"""The modules inside Paddle that its own libraries import."""

from __future__ import annotations

from typing import Any

import numpy as np

from hybridize._formats.paddle.ops import detection
from hybridize.compat._namespaces import lacking, namespace, switches
from hybridize.compat.paddle._tensor import Tensor, op

_NMS = "score_threshold nms_top_k keep_top_k nms_threshold normalized nms_eta background_label"


class LayerHelper:
    """Libraries make one before they ask for the mode, and use it only to edit a program."""

    def __init__(self, layer_type: str, /, **kwargs: Any) -> None:
        self.layer_type = layer_type

    vars().update(lacking("paddle.LayerHelper", "append_op create_variable_for_type_inference"))


@op
def multiclass_nms3(bboxes: Any, scores: Any, rois_num: Any, *settings: Any) -> Any:
    named = dict(zip(_NMS.split(), settings, strict=True))
    return detection.multiclass_nms(bboxes, scores, rois_num, **named)


_C_ops = namespace("paddle._C_ops", multiclass_nms3=multiclass_nms3)
common_ops_import = namespace(
    "paddle.common_ops_import",
    Variable=Tensor,
    LayerHelper=LayerHelper,
    convert_dtype=lambda dtype: np.dtype(dtype).name,
    # They matter only to a program: an operation checks its own arguments.
    **switches("check_dtype check_type check_variable_and_dtype"),
)
