"""Image transforms, with torchvision's names and defaults.

They take Pillow images. Those that move pixels also take tensors of shape `(..., H, W)`, which
pass through Pillow as float32.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from hybridize._errors import ArgumentError, DTypeError, ShapeError
from hybridize._namespace import publish
from hybridize._ops.creation import as_tensor
from hybridize._ops.tensor import Tensor
from hybridize.data import _images
from hybridize.data._images import Extent
from hybridize.data._randomness import numpy_generator

__all__ = [
    "CenterCrop",
    "ColorJitter",
    "Compose",
    "Grayscale",
    "Lambda",
    "Normalize",
    "Pad",
    "RandomCrop",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomVerticalFlip",
    "Resize",
    "ToPILImage",
    "ToTensor",
]
publish(globals())

_Edit = Callable[[Image.Image], Image.Image]


class _Transform:
    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({settings})"

    def _require_image(self, image: Any) -> None:
        if not isinstance(image, Image.Image):
            raise DTypeError(
                f"{type(self).__name__} needs a Pillow image, not a {type(image).__name__}. "
                "Put it before ToTensor, or after ToPILImage."
            )


class Compose(_Transform):
    """Applies transforms in order."""

    def __init__(self, transforms: Sequence[Callable[[Any], Any]]) -> None:
        self.transforms = list(transforms)

    def __call__(self, image: Any) -> Any:
        for transform in self.transforms:
            image = transform(image)
        return image


class Lambda(_Transform):
    """Applies a function."""

    def __init__(self, lambd: Callable[[Any], Any]) -> None:
        self.lambd = lambd

    def __call__(self, image: Any) -> Any:
        return self.lambd(image)


class ToTensor(_Transform):
    """An image or an `(H, W, C)` array as a `(C, H, W)` tensor. Bytes become floats in 0..1."""

    def __call__(self, image: Any) -> Tensor:
        if not isinstance(image, np.ndarray):
            self._require_image(image)
        return as_tensor(_images.channels_first(image))


class ToPILImage(_Transform):
    """A `(C, H, W)` tensor or an `(H, W, C)` array, of bytes or of floats in 0..1, as an image."""

    def __call__(self, image: Any) -> Image.Image:
        array = np.asarray(image)
        if isinstance(image, Tensor) and array.ndim == 3:
            array = array.transpose(1, 2, 0)
        if array.ndim not in (2, 3) or np.atleast_3d(array).shape[2] > 4:
            raise ShapeError(f"Shape {image.shape} is not that of an image with 1 to 4 channels.")
        if array.dtype.kind == "f":
            array = np.rint(array * 255)
        array = array.clip(0, 255).astype(np.uint8)
        return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)


class Normalize(_Transform):
    """`(x - mean) / std` for each channel of a float tensor `(..., C, H, W)`."""

    def __init__(self, mean: Any, std: Any, inplace: bool = False) -> None:
        _images.per_channel("std", std)
        self.mean, self.std = mean, std

    def __call__(self, x: Tensor) -> Tensor:
        if not isinstance(x, Tensor) or x.dtype.kind != "f" or x.ndim < 3:
            raise DTypeError("Normalize needs a float tensor (C, H, W). Put ToTensor before it.")
        mean = _images.per_channel("mean", self.mean, x.shape[-3])
        std = _images.per_channel("std", self.std, x.shape[-3])
        return (x - as_tensor(mean, x.dtype)) / as_tensor(std, x.dtype)


class _Geometric(_Transform):
    """Moves pixels, in the same way for all the planes of a tensor."""

    def _edit(self, height: int, width: int) -> _Edit:
        raise NotImplementedError

    def __call__(self, image: Any) -> Any:
        if not isinstance(image, Tensor) or image.ndim < 2:
            self._require_image(image)
            return self._edit(image.height, image.width)(image)
        *leading, height, width = image.shape
        edit = self._edit(height, width)
        given = image.numpy().reshape(-1, height, width)
        planes = given.astype(np.float32)
        if image.dtype.kind in "iu" and (planes != given).any():
            raise DTypeError(
                f"{type(self).__name__} works in float32, which would round integers over 2**24. "
                "Renumber them first."
            )
        edited = np.stack([np.asarray(edit(Image.fromarray(plane))) for plane in planes])
        if image.dtype.kind in "iu":
            limits = np.iinfo(image.dtype)
            edited = np.rint(edited).clip(limits.min, limits.max)
        return as_tensor(edited.reshape(*leading, *edited.shape[1:]), image.dtype)


class Resize(_Geometric):
    """To `(height, width)` or, for one number, so that the shorter side has that length."""

    def __init__(self, size: Extent, interpolation: Any = "bilinear") -> None:
        _images.pair(size)
        self.size, self.interpolation = size, _images.resampling(interpolation)

    def _edit(self, height: int, width: int) -> _Edit:
        return lambda image: _images.resized(image, self.size, self.interpolation)


class CenterCrop(_Geometric):
    """Keeps the middle. An image that is too small is padded with zeros."""

    def __init__(self, size: Extent) -> None:
        self.size = _images.pair(size)

    def _edit(self, height: int, width: int) -> _Edit:
        return lambda image: _images.center_cropped(image, self.size)


def _borders(padding: Extent) -> tuple[int, int, int, int]:
    sides = list(padding) if isinstance(padding, Sequence) else [padding]
    if len(sides) not in (1, 2, 4):
        raise ArgumentError(f"padding is 1, 2 or 4 numbers (left, top, right, bottom): {padding}.")
    left, top, right, bottom = (sides * 4)[:4]
    return left, top, right, bottom


def _colour(image: Image.Image, fill: Any) -> Any:
    count = len(image.getbands())
    return tuple(fill) if isinstance(fill, Sequence) else (fill,) * count if count > 1 else fill


class Pad(_Geometric):
    """Adds a border: one width, (left and right, top and bottom) or (left, top, right, bottom)."""

    def __init__(self, padding: Extent, fill: Any = 0) -> None:
        self.padding, self.fill = _borders(padding), fill

    def _edit(self, height: int, width: int) -> _Edit:
        return lambda image: ImageOps.expand(image, self.padding, _colour(image, self.fill))


class RandomCrop(_Geometric):
    """Keeps a window at a random place, after padding as `Pad` does."""

    def __init__(
        self, size: Extent, padding: Extent = 0, pad_if_needed: bool = False, fill: Any = 0
    ) -> None:
        self.size, self.padding = _images.pair(size), _borders(padding or 0)
        self.pad_if_needed, self.fill = pad_if_needed, fill

    def _edit(self, height: int, width: int) -> _Edit:
        (rows, columns), (left, top, right, bottom) = self.size, self.padding
        spare_y, spare_x = height + top + bottom - rows, width + left + right - columns
        if min(spare_y, spare_x) < 0 and not self.pad_if_needed:
            raise ShapeError(
                f"A crop of {self.size} does not fit an image of {(height, width)}. "
                "Resize it first, or pass pad_if_needed=True."
            )
        draw = numpy_generator().integers
        y, x = (int(draw(min(spare, 0), max(spare, 0) + 1)) for spare in (spare_y, spare_x))
        # A negative border crops.
        borders = (left - x, top - y, right + x - spare_x, bottom + y - spare_y)
        return Pad(borders, self.fill)._edit(height, width)


class RandomResizedCrop(_Geometric):
    """Resizes a window with a random share of the area (`scale`) and aspect (`ratio`) to `size`."""

    def __init__(
        self,
        size: Extent,
        scale: tuple[float, float] = (0.08, 1.0),
        ratio: tuple[float, float] = (3 / 4, 4 / 3),
        interpolation: Any = "bilinear",
    ) -> None:
        self.size, self.scale, self.ratio = _images.pair(size), scale, ratio
        self.interpolation = _images.resampling(interpolation)

    def _window(self, height: int, width: int) -> tuple[int, int, int, int]:
        generator = numpy_generator()
        for _ in range(10):
            area = height * width * generator.uniform(*self.scale)
            aspect = math.exp(generator.uniform(math.log(self.ratio[0]), math.log(self.ratio[1])))
            columns, rows = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
            if 0 < columns <= width and 0 < rows <= height:
                x, y = generator.integers([width - columns + 1, height - rows + 1]).tolist()
                return x, y, x + columns, y + rows
        # The image is too far from the allowed aspects, so take the largest window in the middle.
        columns = min(width, round(height * max(self.ratio)))
        rows = min(height, round(width / min(self.ratio)))
        x, y = (width - columns) // 2, (height - rows) // 2
        return x, y, x + columns, y + rows

    def _edit(self, height: int, width: int) -> _Edit:
        window = self._window(height, width)
        return lambda image: _images.resized(image.crop(window), self.size, self.interpolation)


class RandomHorizontalFlip(_Geometric):
    """Swaps left and right with probability `p`."""

    _flip = Image.Transpose.FLIP_LEFT_RIGHT

    def __init__(self, p: float = 0.5) -> None:
        self.p = p

    def _edit(self, height: int, width: int) -> _Edit:
        chosen = numpy_generator().random() < self.p
        return lambda image: image.transpose(self._flip) if chosen else image


class RandomVerticalFlip(RandomHorizontalFlip):
    """Swaps top and bottom with probability `p`."""

    _flip = Image.Transpose.FLIP_TOP_BOTTOM


def _interval(extent: Any, centre: float, lowest: float = -math.inf) -> tuple[float, float]:
    is_pair = isinstance(extent, Sequence)
    low, high = extent if is_pair else (max(centre - extent, lowest), centre + extent)
    if not lowest <= low <= high:
        raise ArgumentError(f"A range is a number of zero or more, or (low, high), not {extent}.")
    return low, high


class RandomRotation(_Geometric):
    """Turns anticlockwise by an angle within `degrees` of zero, or in `(low, high)`."""

    def __init__(
        self, degrees: Any, interpolation: Any = "nearest", expand: bool = False, *, fill: Any = 0
    ) -> None:
        self.degrees, self.interpolation = _interval(degrees, 0), _images.resampling(interpolation)
        self.expand, self.fill = expand, fill

    def _edit(self, height: int, width: int) -> _Edit:
        angle = numpy_generator().uniform(*self.degrees)
        return lambda image: image.rotate(
            angle, self.interpolation, self.expand, fillcolor=_colour(image, self.fill)
        )


class Grayscale(_Transform):
    """Keeps the luminance, in one channel or in three equal ones."""

    def __init__(self, num_output_channels: int = 1) -> None:
        if num_output_channels not in (1, 3):
            raise ArgumentError(f"num_output_channels is 1 or 3, not {num_output_channels}.")
        self.num_output_channels = num_output_channels

    def __call__(self, image: Image.Image) -> Image.Image:
        self._require_image(image)
        return image.convert("L").convert("L" if self.num_output_channels == 1 else "RGB")


def _enhanced(kind: Any, image: Image.Image, factor: float) -> Any:
    return kind(image).enhance(factor)


def _hue_shifted(image: Image.Image, turns: float) -> Image.Image:
    hue, *others = image.convert("RGB").convert("HSV").split()
    shifted = hue.point(lambda value: (value + round(turns * 255)) % 256)
    return Image.merge("HSV", (shifted, *others)).convert("RGB").convert(image.mode)


class ColorJitter(_Transform):
    """Scales brightness, contrast and saturation and shifts hue at random, in a random order."""

    def __init__(
        self, brightness: Any = 0, contrast: Any = 0, saturation: Any = 0, hue: Any = 0
    ) -> None:
        self.brightness, self.contrast = _interval(brightness, 1, 0), _interval(contrast, 1, 0)
        self.saturation, self.hue = _interval(saturation, 1, 0), _interval(hue, 0, -0.5)

    def __call__(self, image: Image.Image) -> Image.Image:
        self._require_image(image)
        changes: list[tuple[Any, tuple[float, float], float]] = [
            (functools.partial(_enhanced, ImageEnhance.Brightness), self.brightness, 1),
            (functools.partial(_enhanced, ImageEnhance.Contrast), self.contrast, 1),
            (functools.partial(_enhanced, ImageEnhance.Color), self.saturation, 1),
            (_hue_shifted, self.hue, 0),
        ]
        generator = numpy_generator()
        for index in generator.permutation(len(changes)):
            change, interval, neutral = changes[index]
            if interval != (neutral, neutral):
                image = change(image, generator.uniform(*interval))
        return image
