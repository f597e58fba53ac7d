"""The `auto_pad` attribute of convolutions and pools."""

from __future__ import annotations

from collections.abc import Sequence

from hybridize._formats.operators.table import choose
from hybridize._ops import Tensor
from hybridize.nn._functional.windows import Axis, require_fit

PADDING_MODES = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


def auto_padded(axes: Sequence[Axis], x: Tensor, auto_pad: str) -> list[Axis]:
    choose("auto_pad", auto_pad, PADDING_MODES)
    require_fit(x, axes)
    if auto_pad == "VALID":
        return [axis._replace(before=0, after=0) for axis in axes]
    if auto_pad == "NOTSET":
        return list(axes)
    pairs = zip(axes, x.type.shape[2:], strict=True)
    return [axis.same(size, auto_pad == "SAME_UPPER") for axis, size in pairs]
