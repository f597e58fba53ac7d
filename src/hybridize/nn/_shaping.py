"""Layers that reshape, resize or pad."""

from __future__ import annotations

from typing import Any

from hybridize._ops.tensor import Tensor
from hybridize.nn import functional as F
from hybridize.nn._functional.arguments import Sizes, per_axis
from hybridize.nn._module import Module


class Flatten(Module):
    """Merges the axes from `start_dim` to `end_dim`, by default all but the batch."""

    _shown = ("start_dim", "end_dim")

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim = start_dim
        self.end_dim = end_dim

    def forward(self, input: Tensor) -> Tensor:
        return F.flatten(input, self.start_dim, self.end_dim)


class Unflatten(Module):
    """Splits one axis into several."""

    _shown = ("dim", "unflattened_size")

    def __init__(self, dim: int, unflattened_size: Any) -> None:
        self.dim = dim
        self.unflattened_size = unflattened_size

    def forward(self, input: Tensor) -> Tensor:
        return F.unflatten(input, self.dim, self.unflattened_size)


class Upsample(Module):
    """Resizes the axes after batch and channels, to `size` or by `scale_factor`."""

    _shown = ("size", "scale_factor", "mode", "align_corners", "recompute_scale_factor")

    def __init__(
        self,
        size: Any = None,
        scale_factor: Any = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        self.size = size
        self.scale_factor = scale_factor
        self.mode = mode
        self.align_corners = align_corners
        self.recompute_scale_factor = recompute_scale_factor

    def forward(self, input: Tensor) -> Tensor:
        return F.interpolate(
            input,
            self.size,
            self.scale_factor,
            self.mode,
            self.align_corners,
            self.recompute_scale_factor,
        )


class UpsamplingNearest2d(Upsample):
    """`Upsample` in mode `nearest`."""

    def __init__(self, size: Any = None, scale_factor: Any = None) -> None:
        super().__init__(size, scale_factor)


class UpsamplingBilinear2d(Upsample):
    """`Upsample` in mode `bilinear`, with aligned corners."""

    def __init__(self, size: Any = None, scale_factor: Any = None) -> None:
        super().__init__(size, scale_factor, "bilinear", align_corners=True)


class PixelShuffle(Module):
    """`(..., c * r * r, h, w) -> (..., c, h * r, w * r)`."""

    _shown = ("upscale_factor",)

    def __init__(self, upscale_factor: int) -> None:
        self.upscale_factor = upscale_factor

    def forward(self, input: Tensor) -> Tensor:
        return F.pixel_shuffle(input, self.upscale_factor)


class PixelUnshuffle(Module):
    """`(..., c, h * r, w * r) -> (..., c * r * r, h, w)`."""

    _shown = ("downscale_factor",)

    def __init__(self, downscale_factor: int) -> None:
        self.downscale_factor = downscale_factor

    def forward(self, input: Tensor) -> Tensor:
        return F.pixel_unshuffle(input, self.downscale_factor)


class _Pad(Module):
    _shown = ("padding",)
    _spatial: int
    _mode = "constant"
    value: float | None = None

    def __init__(self, padding: Sizes) -> None:
        self.padding = per_axis("padding", padding, 2 * self._spatial)

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, self._mode, self.value)


class _ConstantPad(_Pad):
    def __init__(self, padding: Sizes, value: float) -> None:
        super().__init__(padding)
        self.value = value


class ZeroPad1d(_Pad):
    """Pads the last axis with zeros."""

    _spatial = 1


class ZeroPad2d(_Pad):
    """Pads the last two axes with zeros."""

    _spatial = 2


class ZeroPad3d(_Pad):
    """Pads the last three axes with zeros."""

    _spatial = 3


class ConstantPad1d(_ConstantPad):
    """Pads the last axis with `value`."""

    _spatial = 1


class ConstantPad2d(_ConstantPad):
    """Pads the last two axes with `value`."""

    _spatial = 2


class ConstantPad3d(_ConstantPad):
    """Pads the last three axes with `value`."""

    _spatial = 3


class ReflectionPad1d(_Pad):
    """Pads the last axis by mirroring."""

    _spatial, _mode = 1, "reflect"


class ReflectionPad2d(_Pad):
    """Pads the last two axes by mirroring."""

    _spatial, _mode = 2, "reflect"


class ReflectionPad3d(_Pad):
    """Pads the last three axes by mirroring."""

    _spatial, _mode = 3, "reflect"


class ReplicationPad1d(_Pad):
    """Pads the last axis by repeating the edge."""

    _spatial, _mode = 1, "replicate"


class ReplicationPad2d(_Pad):
    """Pads the last two axes by repeating the edge."""

    _spatial, _mode = 2, "replicate"


class ReplicationPad3d(_Pad):
    """Pads the last three axes by repeating the edge."""

    _spatial, _mode = 3, "replicate"


class CircularPad1d(_Pad):
    """Pads the last axis by wrapping around."""

    _spatial, _mode = 1, "circular"


class CircularPad2d(_Pad):
    """Pads the last two axes by wrapping around."""

    _spatial, _mode = 2, "circular"


class CircularPad3d(_Pad):
    """Pads the last three axes by wrapping around."""

    _spatial, _mode = 3, "circular"
