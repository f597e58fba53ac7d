"""Images from folders, and their transforms."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from hybridize._errors import ArgumentError
from hybridize.compat._common import publish
from hybridize.compat._namespaces import lacking
from hybridize.compat.mxnet import image
from hybridize.compat.mxnet.gluon.data._datasets import Dataset
from hybridize.compat.mxnet.gluon.data.vision import transforms  # noqa: F401
from hybridize.compat.mxnet.gluon.data.vision._stored import CIFAR10, MNIST, FashionMNIST  # noqa: F401
from hybridize.data._images import SUFFIXES


class ImageFolderDataset(Dataset):
    """`root/CLASS/IMAGE`. `synsets` lists the classes."""

    def __init__(self, root: Any, flag: int = 1, transform: Any = None) -> None:
        folder = Path(root).expanduser()
        if not folder.is_dir():
            raise ArgumentError(
                f"{folder} is not a folder. Name one that has a folder for each class."
            )
        self._flag, self._transform = flag, transform
        self.synsets = sorted(path.name for path in folder.iterdir() if path.is_dir())
        self.items = [
            (str(file), label)
            for label, name in enumerate(self.synsets)
            for file in sorted((folder / name).iterdir())
            if file.suffix.lower() in SUFFIXES
        ]

    def __getitem__(self, index: int) -> Any:
        file, label = self.items[index]
        sample = image.imread(file, self._flag), label
        return sample if self._transform is None else self._transform(*sample)

    def __len__(self) -> int:
        return len(self.items)


globals().update(lacking("mxnet.gluon.data.vision", "ImageRecordDataset"))
__getattr__, __dir__ = publish(
    globals(), also="ImageRecordDataset CIFAR10 MNIST FashionMNIST transforms"
)
