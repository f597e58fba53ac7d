"""`mx.image`. Images are (height, width, channels), and sizes are (width, height)."""

from __future__ import annotations

from typing import Any

import numpy as np

import hybridize as hz
from hybridize.compat._common import only, publish
from hybridize.compat.mxnet import ndarray as nd
from hybridize.compat.mxnet._array import NDArray
from hybridize.compat.mxnet.numpy._array import handed_out
from hybridize.nn.functional import interpolate

# OpenCV's numbers, which MXNet passes on.
_INTERPOLATIONS = {0: "nearest", 1: "bilinear", 2: "bicubic", 3: "area"}
Box = tuple[int, int, int, int]


def imread(filename: Any, flag: int = 1, to_rgb: bool = True) -> NDArray:
    pixels = np.atleast_3d(np.asarray(hz.data.read_image(filename, "RGB" if flag else "L")))
    return handed_out(nd.array(pixels if to_rgb else pixels[..., ::-1], dtype="uint8"))


def imdecode(buf: Any, flag: int = 1, to_rgb: bool = True) -> NDArray:
    return imread(bytes(buf.asnumpy() if isinstance(buf, NDArray) else buf), flag, to_rgb)


def _coverage(old: int, new: int) -> hz.Tensor:
    """`(old, new)`: the share of each new pixel that each old one covers."""
    edges = np.arange(new + 1) * old / new
    covered = np.clip(edges - np.arange(old)[:, None], 0, 1)
    return hz.tensor(np.diff(covered) * new / old, dtype=hz.float32)


def _by_area(planes: hz.Tensor, h: int, w: int) -> hz.Tensor:
    height, width = planes.shape[-2:]
    if (h - height) * (w - width) < 0:
        only("imresize that shrinks one side and stretches the other", "interp", 3, 1)
    return _coverage(height, h).T @ planes @ _coverage(width, w)


def imresize(src: NDArray, w: int, h: int, interp: int = 1) -> Any:
    only("imresize", "interp", interp, *_INTERPOLATIONS)
    planes = hz.moveaxis(src.astype("float32").tensor, -1, -3)
    planes = planes if src.ndim == 4 else planes[None]
    mode = _INTERPOLATIONS[interp]
    resized = _by_area(planes, h, w) if mode == "area" else interpolate(planes, (h, w), mode=mode)
    result = NDArray(hz.moveaxis(resized if src.ndim == 4 else resized[0], -3, -1))
    result = result.round().clip(0, 255) if src.dtype == np.uint8 else result
    return type(src)(result.tensor).astype(src.dtype)


def resize_short(src: NDArray, size: int, interp: int = 2) -> Any:
    height, width = src.shape[-3:-1]
    short = min(height, width)
    return imresize(src, size * width // short, size * height // short, interp)


def fixed_crop(
    src: NDArray, x0: int, y0: int, w: int, h: int, size: Any = None, interp: int = 2
) -> Any:
    window = src[y0 : y0 + h, x0 : x0 + w].copy()
    return (
        window
        if size is None or tuple(size) == (w, h)
        else imresize(window, size[0], size[1], interp)
    )


def scale_down(src_size: Any, size: Any) -> tuple[int, int]:
    """`size`, shrunk in proportion until it fits in `src_size`."""
    (width, height), (w, h) = src_size, size
    if h > height:
        w, h = w * height / h, height
    return (width, int(h * width / w)) if w > width else (int(w), int(h))


def _crop(src: NDArray, size: Any, interp: int, place: Any) -> tuple[NDArray, Box]:
    height, width = src.shape[:2]
    w, h = scale_down((width, height), size)
    box = (place(width - w), place(height - h), w, h)
    return fixed_crop(src, *box, size, interp), box


def center_crop(src: NDArray, size: Any, interp: int = 2) -> tuple[NDArray, Box]:
    return _crop(src, size, interp, lambda spare: spare // 2)


def random_crop(src: NDArray, size: Any, interp: int = 2) -> tuple[NDArray, Box]:
    return _crop(
        src, size, interp, lambda spare: int(hz.data.numpy_generator().integers(spare + 1))
    )


def color_normalize(src: NDArray, mean: Any, std: Any = None) -> NDArray:
    src = src if mean is None else src - mean
    return src if std is None else src / std


__getattr__, __dir__ = publish(globals())
