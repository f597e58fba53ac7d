"""`paddle.vision.transforms`. Images are PIL's, or arrays with their channels last."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
from PIL import Image

import hybridize as hz
from hybridize._ops.mode import eagerly
from hybridize.compat._common import only, publish
from hybridize.compat.paddle._tensor import Tensor, adopted, as_argument, plain
from hybridize.data import transforms as _native

Compose = _native.Compose


_SAMPLED = ("nearest", "bilinear", "bicubic")


def _extent(image: Any) -> tuple[int, int]:
    """The height and width. Only a tensor has its channels first."""
    if isinstance(image, Image.Image):
        return image.height, image.width
    height, width = image.shape[-2:] if isinstance(image, Tensor) else image.shape[:2]
    return height, width


def _by_planes(function: Any, image: Any) -> Any:
    """Apply a function of a tensor with its channels first to Paddle's tensor, or to an array."""
    with eagerly():
        if isinstance(image, Tensor):
            return adopted(function(plain(image)))
        channels = hz.tensor(np.atleast_3d(image).transpose(2, 0, 1))
        result = np.asarray(function(channels)).transpose(1, 2, 0)
    return np.array(result if image.ndim == 3 else result[..., 0])


def crop(img: Any, top: int, left: int, height: int, width: int) -> Any:
    if isinstance(img, Image.Image):
        return img.crop((left, top, left + width, top + height))
    window = (slice(top, top + height), slice(left, left + width))
    return img[(..., *window) if isinstance(img, Tensor) else window]


def resize(img: Any, size: Any, interpolation: str = "bilinear") -> Any:
    """Only Pillow's images are smoothed as they shrink. Arrays are sampled, as by OpenCV."""
    if isinstance(img, Image.Image):
        return _native.Resize(size, interpolation)(img)
    only("resize of an array or a tensor", "interpolation", interpolation, *_SAMPLED)
    if isinstance(size, int):
        size = [size * length // min(_extent(img)) for length in _extent(img)]

    def sample(planes: hz.Tensor) -> hz.Tensor:
        is_float = planes.dtype.kind == "f"
        batch = hz.reshape(planes if is_float else planes.float(), (1, -1, *planes.shape[-2:]))
        result = hz.nn.functional.interpolate(batch, tuple(size), mode=interpolation)
        if not is_float:
            limits = np.iinfo(planes.dtype)
            result = hz.astype(
                hz.clip(hz.floor(result + 0.5), limits.min, limits.max), planes.dtype
            )
        return hz.reshape(result, (*planes.shape[:-2], *size)).clone()

    return _by_planes(sample, img)


class _Geometric:
    _ours: Any

    def __call__(self, image: Any) -> Any:
        if isinstance(image, np.ndarray | Tensor):
            return _by_planes(self._ours, image)
        return self._ours(image)


class Resize:
    def __init__(self, size: Any, interpolation: str = "bilinear") -> None:
        self.size, self.interpolation = size, interpolation

    def __call__(self, image: Any) -> Any:
        return resize(image, self.size, self.interpolation)


class CenterCrop(_Geometric):
    def __init__(self, size: Any) -> None:
        self._ours = _native.CenterCrop(size)


class RandomCrop(_Geometric):
    def __init__(
        self, size: Any, padding: Any = None, pad_if_needed: bool = False, fill: Any = 0
    ) -> None:
        self._ours = _native.RandomCrop(size, padding or 0, pad_if_needed, fill)

    def _get_param(self, img: Any, output_size: Any) -> tuple[int, ...]:
        """A random top and left, and the size. Scripts use it to crop two images alike."""
        if isinstance(img, Image.Image):
            sizes = img.size[::-1]
        else:
            sizes = img.shape[-2:] if isinstance(img, Tensor) else img.shape[:2]
        spare = np.subtract(sizes, output_size)
        return (*hz.data.numpy_generator().integers(spare + 1).tolist(), *output_size)


class RandomResizedCrop:
    def __init__(
        self,
        size: Any,
        scale: Any = (0.08, 1.0),
        ratio: Any = (3 / 4, 4 / 3),
        interpolation: str = "bilinear",
    ) -> None:
        self._ours = _native.RandomResizedCrop(size, scale, ratio, interpolation)
        self.interpolation = interpolation

    def __call__(self, image: Any) -> Any:
        left, top, right, bottom = self._ours._window(*_extent(image))
        window = crop(image, top, left, bottom - top, right - left)
        return resize(window, self._ours.size, self.interpolation)


class RandomHorizontalFlip(_Geometric):
    def __init__(self, prob: float = 0.5) -> None:
        self._ours = _native.RandomHorizontalFlip(prob)


class RandomVerticalFlip(_Geometric):
    def __init__(self, prob: float = 0.5) -> None:
        self._ours = _native.RandomVerticalFlip(prob)


class Pad(_Geometric):
    def __init__(self, padding: Any, fill: Any = 0, padding_mode: str = "constant") -> None:
        only("Pad", "padding_mode", padding_mode, "constant")
        self._ours = _native.Pad(padding, fill)


class RandomRotation(_Geometric):
    def __init__(
        self,
        degrees: Any,
        interpolation: str = "nearest",
        expand: bool = False,
        center: Any = None,
        fill: Any = 0,
    ) -> None:
        only("RandomRotation", "center", center, None)
        self._ours = _native.RandomRotation(degrees, interpolation, expand, fill=fill)


class ColorJitter:
    """For Pillow's images, and arrays of bytes."""

    def __init__(
        self, brightness: Any = 0, contrast: Any = 0, saturation: Any = 0, hue: Any = 0
    ) -> None:
        self._ours = _native.ColorJitter(brightness, contrast, saturation, hue)

    def __call__(self, image: Any) -> Any:
        if isinstance(image, np.ndarray) and image.dtype == np.uint8:
            return np.array(self._ours(Image.fromarray(image)))
        return self._ours(image)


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


def to_tensor(pic: Any, data_format: str = "CHW") -> Any:
    return ToTensor(data_format)(pic)


def normalize(img: Any, mean: Any, std: Any, data_format: str = "CHW") -> Any:
    return Normalize(mean, std, data_format)(img)


def center_crop(img: Any, output_size: Any) -> Any:
    return CenterCrop(output_size)(img)


def hflip(img: Any) -> Any:
    return RandomHorizontalFlip(1)(img)


def vflip(img: Any) -> Any:
    return RandomVerticalFlip(1)(img)


# Paddle defines these in two modules of its own, which libraries import.
functional = transforms = sys.modules[__name__]
__path__: list[str] = []

__getattr__, __dir__ = publish(globals(), also="Compose functional transforms")
