"""`paddle.vision.datasets`, from local files."""

from __future__ import annotations

import gzip
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from hybridize import data
from hybridize._errors import FormatError
from hybridize._files import MissingFileError
from hybridize.compat._common import only, publish
from hybridize.compat._namespaces import lacking
from hybridize.compat.paddle.vision import image

_LACKING = "Cifar10 Cifar100 Flowers ImageFolder VOC2012"
globals().update(lacking("paddle.vision.datasets", _LACKING))


def _read_idx(path: Path, rank: int) -> Any:
    """An IDX file of bytes: a mark, the size of each axis, and the elements."""
    if not path.is_file():
        raise MissingFileError(
            f"There is no {path}, and hybridize downloads no dataset. "
            "Put the file there, or give image_path= and label_path=."
        )
    try:
        content = gzip.decompress(path.read_bytes())
        sizes = np.frombuffer(content, ">u4", rank, offset=4)
        return np.frombuffer(content, np.uint8, offset=4 + 4 * rank).reshape(sizes)
    except (OSError, EOFError, ValueError) as error:
        raise FormatError(f"{path} is no gzipped IDX file: {error}. Download it again.") from None


class MNIST(data.Dataset):
    """By default it reads the files that Paddle has downloaded."""

    NAME = "mnist"

    def __init__(
        self,
        image_path: Any = None,
        label_path: Any = None,
        mode: str = "train",
        transform: Any = None,
        download: bool = True,
        backend: Any = None,
    ) -> None:
        only(type(self).__name__, "mode", mode.lower(), "train", "test")
        self.mode, self.transform = mode.lower(), transform
        self.backend = backend or image.get_image_backend()
        only(type(self).__name__, "backend", self.backend, "pil", "cv2")
        folder = Path.home() / ".cache/paddle/dataset" / self.NAME
        part = "train" if self.mode == "train" else "t10k"
        self.images = _read_idx(Path(image_path or folder / f"{part}-images-idx3-ubyte.gz"), 3)
        self.labels = _read_idx(Path(label_path or folder / f"{part}-labels-idx1-ubyte.gz"), 1)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, idx: int) -> Any:
        pixels = self.images[idx]
        picture = Image.fromarray(pixels) if self.backend == "pil" else pixels.astype(np.float32)
        label = np.array([self.labels[idx]], np.int64)
        return picture if self.transform is None else self.transform(picture), label


class FashionMNIST(MNIST):
    NAME = "fashion-mnist"


def _read_rgb(path: str) -> Any:
    only("DatasetFolder", "backend", image.get_image_backend(), "pil", instead="loader=")
    return image.image_load(path).convert("RGB")


class DatasetFolder(data.ImageFolder):
    def __init__(
        self,
        root: Any,
        loader: Any = None,
        extensions: Any = None,
        transform: Any = None,
        is_valid_file: Any = None,
    ) -> None:
        def has_extension(path: str) -> bool:
            return path.lower().endswith(tuple(extensions))

        is_valid = has_extension if extensions else is_valid_file
        super().__init__(root, transform, None, loader or _read_rgb, is_valid, allow_empty=True)


__getattr__, __dir__ = publish(globals(), also=_LACKING)
