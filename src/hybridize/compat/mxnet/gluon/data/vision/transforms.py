"""Image transforms. Images are (height, width, channels) until `ToTensor`."""

from __future__ import annotations

from typing import Any

from hybridize.compat._common import publish
from hybridize.compat.mxnet import image
from hybridize.compat.mxnet import ndarray as nd
from hybridize.compat.mxnet.gluon.block import Block, HybridBlock
from hybridize.compat.mxnet.gluon.data.vision import _colours
from hybridize.compat.mxnet.gluon.data.vision._colours import *  # noqa: F403
from hybridize.compat.mxnet.gluon.nn._basic import Sequential
from hybridize.data import numpy_generator
from hybridize.data import transforms as native


def _pair(size: Any) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else size


class Compose(Sequential):
    def __init__(self, transforms: Any) -> None:
        super().__init__()
        self.add(*transforms)


class Cast(HybridBlock):
    def __init__(self, dtype: Any = "float32") -> None:
        super().__init__()
        self._dtype = dtype

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return x.astype(self._dtype)


class ToTensor(HybridBlock):
    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.moveaxis(x.astype("float32"), -1, -3) / 255


class Normalize(HybridBlock):
    def __init__(self, mean: Any = 0.0, std: Any = 1.0) -> None:
        super().__init__()
        self._mean, self._std = (nd.array(values).reshape(-1, 1, 1) for values in (mean, std))

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return (x - self._mean) / self._std


class Resize(Block):
    """`size` is one number or (width, height)."""

    def __init__(self, size: Any, keep_ratio: bool = False, interpolation: int = 1) -> None:
        super().__init__()
        self._size, self._keep_ratio, self._interpolation = size, keep_ratio, interpolation

    def forward(self, x: Any) -> Any:
        if self._keep_ratio and isinstance(self._size, int):
            return image.resize_short(x, self._size, self._interpolation)
        return image.imresize(x, *_pair(self._size), self._interpolation)


class CenterCrop(Block):
    def __init__(self, size: Any, interpolation: int = 1) -> None:
        super().__init__()
        self._size, self._interpolation = _pair(size), interpolation

    def forward(self, x: Any) -> Any:
        return image.center_crop(x, self._size, self._interpolation)[0]


class RandomResizedCrop(Block):
    def __init__(
        self,
        size: Any,
        scale: Any = (0.08, 1.0),
        ratio: Any = (3 / 4, 4 / 3),
        interpolation: int = 1,
    ) -> None:
        super().__init__()
        self._size, self._interpolation = _pair(size), interpolation
        self._native = native.RandomResizedCrop(size, scale, ratio)

    def forward(self, x: Any) -> Any:
        left, top, right, bottom = self._native._window(*x.shape[:2])
        return image.fixed_crop(
            x, left, top, right - left, bottom - top, self._size, self._interpolation
        )


class RandomFlipLeftRight(Block):
    _axis = -2

    def forward(self, x: Any) -> Any:
        return x.flip(self._axis) if numpy_generator().random() < 0.5 else x


class RandomFlipTopBottom(RandomFlipLeftRight):
    _axis = -3


__getattr__, __dir__ = publish(globals(), also=" ".join(vars(_colours)["__all__"]))
