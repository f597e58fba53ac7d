"""`paddle.vision.transforms`. Images are PIL's, or arrays with their channels last."""

from __future__ import annotations

from typing import Any

import numpy as np

import hybridize as hz
from hybridize._ops.mode import eagerly
from hybridize.compat._common import only, publish
from hybridize.compat.paddle._tensor import Tensor, as_argument
from hybridize.data import transforms

Compose = transforms.Compose


class _Geometric:
    _ours: Any

    def __call__(self, image: Any) -> Any:
        if not isinstance(image, np.ndarray):
            return self._ours(image)
        with eagerly():
            channels = hz.tensor(np.atleast_3d(image).transpose(2, 0, 1))
            result = np.asarray(self._ours(channels)).transpose(1, 2, 0)
        return np.array(result if image.ndim == 3 else result[..., 0])


class Resize(_Geometric):
    def __init__(self, size: Any, interpolation: str = "bilinear") -> None:
        self._ours = transforms.Resize(size, interpolation)


class CenterCrop(_Geometric):
    def __init__(self, size: Any) -> None:
        self._ours = transforms.CenterCrop(size)


class RandomCrop(_Geometric):
    def __init__(
        self, size: Any, padding: Any = None, pad_if_needed: bool = False, fill: Any = 0
    ) -> None:
        self._ours = transforms.RandomCrop(size, padding or 0, pad_if_needed, fill)


class RandomResizedCrop(_Geometric):
    def __init__(
        self,
        size: Any,
        scale: Any = (0.08, 1.0),
        ratio: Any = (3 / 4, 4 / 3),
        interpolation: str = "bilinear",
    ) -> None:
        self._ours = transforms.RandomResizedCrop(size, scale, ratio, interpolation)


class RandomHorizontalFlip(_Geometric):
    def __init__(self, prob: float = 0.5) -> None:
        self._ours = transforms.RandomHorizontalFlip(prob)


class RandomVerticalFlip(_Geometric):
    def __init__(self, prob: float = 0.5) -> None:
        self._ours = transforms.RandomVerticalFlip(prob)


class Transpose:
    def __init__(self, order: Any = (2, 0, 1)) -> None:
        self.order = order

    def __call__(self, image: Any) -> Any:
        return (
            image.transpose(self.order)
            if isinstance(image, Tensor)
            else np.atleast_3d(image).transpose(self.order)
        )


class ToTensor:
    def __init__(self, data_format: str = "CHW") -> None:
        only("ToTensor", "data_format", data_format, "CHW", "HWC")
        self.data_format = data_format

    def __call__(self, image: Any) -> Any:
        array = np.atleast_3d(image)
        array = array.astype(np.float32) / 255 if array.dtype == np.uint8 else array
        with eagerly():
            return as_argument(array.transpose(2, 0, 1) if self.data_format == "CHW" else array)


class Normalize:
    def __init__(self, mean: float = 0.0, std: float = 1.0, data_format: str = "CHW") -> None:
        only("Normalize", "data_format", data_format, "CHW", "HWC")
        shape = (-1, 1, 1) if data_format == "CHW" else (-1,)
        self.mean, self.std = (np.asarray(x, np.float32).reshape(shape) for x in (mean, std))

    def __call__(self, image: Any) -> Any:
        array = (np.asarray(image, np.float32) - self.mean) / self.std
        with eagerly():
            return as_argument(array) if isinstance(image, Tensor) else array


__getattr__, __dir__ = publish(globals(), also="Compose")
