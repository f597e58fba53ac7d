"""`paddle.vision.image`."""

from __future__ import annotations

from typing import Any

import numpy as np
from PIL import Image, ImageOps

from hybridize.compat._common import only, publish


class _Backend:
    name = "pil"


def set_image_backend(backend: str) -> None:
    only("set_image_backend", "backend", backend, "pil", "cv2")
    _Backend.name = backend


def get_image_backend() -> str:
    return _Backend.name


def image_load(path: Any, backend: Any = None) -> Any:
    """With "cv2", an upright array of blue, green and red, though Pillow decodes it."""
    backend = backend or _Backend.name
    only("image_load", "backend", backend, "pil", "cv2")
    picture = Image.open(path)
    if backend == "pil":
        return picture
    return np.array(ImageOps.exif_transpose(picture).convert("RGB"))[..., ::-1].copy()


__getattr__, __dir__ = publish(globals())
