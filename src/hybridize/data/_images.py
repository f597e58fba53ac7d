"""Reading image files, and preparing them for a model."""

from __future__ import annotations

import io
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from hybridize._errors import ArgumentError, FormatError, ShapeError
from hybridize._files import MissingFileError
from hybridize._ops.op import Array

# Pillow knows many more, some of which it opens by starting another program.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP")
SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif"),
    *(".ppm", ".pgm", ".pbm", ".tif", ".tiff", ".webp"),
)
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}

Extent = int | Sequence[int]


def _upright(image: Image.Image) -> Image.Image:
    """A copy, turned as its EXIF data says. Damage there is no reason to refuse the pixels."""
    image = image.copy()
    try:
        ImageOps.exif_transpose(image, in_place=True)
    except Exception:  # the parser raises many kinds
        image.info.pop("exif", None)
    return image


def _converted(image: Image.Image, mode: str) -> Image.Image:
    if image.mode == "F" or (image.mode == "I" and image.format == "TIFF"):
        raise ValueError(
            "its samples are floats or signed integers, whose range is not known. "
            "Save it with 8 or 16 unsigned bits, or pass an array."
        )
    image = _upright(image)
    if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip to white
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if "transparency" in image.info:
        image = image.convert("RGBA")
    return image.convert(mode)


def read_image(source: Any, mode: str = "RGB") -> Image.Image:
    """A path, bytes, an open file or a Pillow image, as an upright image of 8 bits a channel.

    Greyscale, palette and CMYK images are converted, and alpha is dropped unless `mode` has it.
    """
    is_path = isinstance(source, str | os.PathLike)
    name = os.fspath(source) if is_path else "The data"
    if is_path and not os.path.exists(source):
        raise MissingFileError(f"There is no image at {name}. Check the path.")
    try:
        if isinstance(source, Image.Image):
            return _converted(source, mode)
        file = io.BytesIO(source) if isinstance(source, bytes | bytearray | memoryview) else source
        with Image.open(file, formats=_FORMATS) as image:
            return _converted(image, mode)
    except Image.UnidentifiedImageError:
        raise FormatError(f"{name} is not an image. Use one of {', '.join(_FORMATS)}.") from None
    except Exception as error:  # the decoders raise many kinds for a damaged file
        raise FormatError(f"{name} cannot be read as an image: {error}") from error


def pair(extent: Extent) -> tuple[int, int]:
    """`(height, width)` from one number or two."""
    sizes = list(extent) if isinstance(extent, Sequence) else [extent]
    if len(sizes) not in (1, 2) or not all(
        isinstance(n, int | np.integer) and n > 0 for n in sizes
    ):
        raise ArgumentError(f"An image size is one or two positive integers, not {extent!r}.")
    return int(sizes[0]), int(sizes[-1])


def resampling(interpolation: Any) -> Image.Resampling:
    if isinstance(interpolation, int):
        return Image.Resampling(interpolation)
    if str(interpolation).upper() not in Image.Resampling.__members__:
        raise ArgumentError(
            f"Interpolation is nearest, bilinear or bicubic, not {interpolation!r}."
        )
    return Image.Resampling[interpolation.upper()]


def resized(image: Image.Image, size: Extent, interpolation: Any = "bilinear") -> Image.Image:
    """To `(height, width)` or, for one number, so that the shorter side has that length."""
    height, width = pair(size)
    if not isinstance(size, Sequence) or len(size) == 1:
        shorter = min(image.size)
        height, width = height * image.height // shorter, width * image.width // shorter
    if Image.MAX_IMAGE_PIXELS and height * width > Image.MAX_IMAGE_PIXELS:
        raise ShapeError(
            f"A {image.height}x{image.width} image would be resized to {height}x{width}, which is "
            "too large. Crop it first."
        )
    return image.resize((width, height), resampling(interpolation))


def center_cropped(image: Image.Image, size: Extent) -> Image.Image:
    """The middle of an image. One that is too small is padded with zeros."""
    height, width = pair(size)
    spare = (image.height - height, image.width - width)
    top, left = (round(n / 2) if n >= 0 else -(-n // 2) for n in spare)
    return image.crop((left, top, left + width, top + height))


def channels_first(image: Any) -> Array:
    """An image or an `(H, W, C)` array as `(C, H, W)`. Bytes become floats from 0 to 1."""
    if isinstance(image, Image.Image) and image.mode in ("1", "P"):
        image = _converted(image, "L" if image.mode == "1" else "RGB")
    array = np.asarray(image)
    if array.ndim not in (2, 3):
        raise ShapeError(f"An image is (H, W) or (H, W, C), but got shape {array.shape}.")
    array = np.ascontiguousarray(np.atleast_3d(array).transpose(2, 0, 1))
    return array / np.float32(255) if array.dtype == np.uint8 else array


def per_channel(name: str, values: Any, channels: int | None = None) -> Array:
    column = np.asarray(values, np.float64).reshape(-1, 1, 1)
    if channels is not None and len(column) not in (1, channels):
        raise ShapeError(f"{name} has {len(column)} values, but the image has {channels} channels.")
    if name == "std" and not column.all():
        raise ArgumentError("std has a zero, and the image is divided by it. Use 1 for no scaling.")
    return column


def preprocess_image(
    source: Any,
    resize: Extent | None = None,
    crop: Extent | None = None,
    mean: Any = 0.0,
    std: Any = 1.0,
    *,
    channels: int = 3,
    interpolation: str = "bilinear",
) -> Array:
    """Read, resize, crop the middle, scale to 0..1 and normalise: float32 `(channels, H, W)`."""
    if channels not in _MODES:
        raise ShapeError(f"An image has 1, 3 or 4 channels, not {channels}. Pass an array.")
    image = read_image(source, _MODES[channels])
    image = image if resize is None else resized(image, resize, interpolation)
    image = image if crop is None else center_cropped(image, crop)
    shift, scale = per_channel("mean", mean, channels), per_channel("std", std, channels)
    return (channels_first(image) - shift.astype(np.float32)) / scale.astype(np.float32)
