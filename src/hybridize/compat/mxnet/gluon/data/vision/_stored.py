"""The standard image datasets, read from their usual files, which are fetched if need be."""

from __future__ import annotations

import gzip
import math
import struct
import tarfile
from pathlib import Path
from typing import Any

import numpy as np

from hybridize._errors import FormatError
from hybridize._files import atomic_write
from hybridize.compat._common import offer
from hybridize.compat.mxnet import base
from hybridize.compat.mxnet import ndarray as nd
from hybridize.compat.mxnet.gluon.data._datasets import Dataset
from hybridize.compat.mxnet.gluon.utils import _stored_at, download
from hybridize.compat.mxnet.numpy._array import handed_out


class _Stored(Dataset):
    _folder: str

    def __init__(self, root: Any = None, train: bool = True, transform: Any = None) -> None:
        usual = Path(base.data_dir(), "datasets", self._folder)
        self._root = Path(usual if root is None else root).expanduser()
        self._transform = transform
        images, labels = self._read(train)
        if len(images) != len(labels):
            raise FormatError(f"{self._root} has {len(images)} images but {len(labels)} labels.")
        self._data = handed_out(nd.array(images, dtype="uint8"))
        self._label = labels.astype(np.int32)

    def _read(self, train: bool) -> tuple[Any, Any]:
        raise NotImplementedError

    def _file(self, name: str) -> Path:
        if not (self._root / name).is_file():
            self._fetch(name)
        return self._root / name

    def _fetch(self, name: str) -> None:
        download(_stored_at(f"dataset/{self._folder}/{name}"), self._root / name)

    def __getitem__(self, index: Any) -> Any:
        sample = self._data[index], self._label[index]
        return sample if self._transform is None else self._transform(*sample)

    def __len__(self) -> int:
        return len(self._label)


def _read_idx(path: Path, rank: int) -> Any:
    try:
        content = gzip.decompress(path.read_bytes())
        magic, *shape = struct.unpack_from(f">{rank + 1}I", content)
    except (OSError, EOFError, struct.error) as error:
        raise FormatError(f"{path} is not a compressed IDX file: {error}.") from None
    values = np.frombuffer(content, np.uint8, offset=4 * (rank + 1))
    if magic != 0x800 + rank or values.size != math.prod(shape):
        raise FormatError(f"{path} is damaged, or is not an IDX file of bytes. Fetch it again.")
    return values.reshape(shape)


class MNIST(_Stored):
    _folder = "mnist"

    def _read(self, train: bool) -> tuple[Any, Any]:
        part = "train" if train else "t10k"
        images = _read_idx(self._file(f"{part}-images-idx3-ubyte.gz"), 3)
        return images[..., None], _read_idx(self._file(f"{part}-labels-idx1-ubyte.gz"), 1)


class FashionMNIST(MNIST):
    _folder = "fashion-mnist"


class CIFAR10(_Stored):
    _folder = "cifar10"

    def _fetch(self, name: str) -> None:
        path = self._root / "cifar-10-binary.tar.gz"
        super()._fetch(path.name)
        try:
            with tarfile.open(path) as archive:
                members = {Path(member.name).name: member for member in archive if member.isfile()}
                content = archive.extractfile(members[name]).read()  # type: ignore[union-attr]
        except (tarfile.TarError, EOFError, KeyError):
            raise FormatError(f"{path} is damaged, or lacks {name}. Delete it.") from None
        with atomic_write(self._root / name) as temporary:
            temporary.write_bytes(content)

    def _read(self, train: bool) -> tuple[Any, Any]:
        names = [f"data_batch_{i}.bin" for i in range(1, 6)] if train else ["test_batch.bin"]
        values = np.concatenate([np.fromfile(self._file(name), np.uint8) for name in names])
        width = 1 + 3 * 32 * 32
        if values.size % width:
            raise FormatError(f"A batch in {self._root} is cut short. Fetch it again.")
        rows = values.reshape(-1, width)
        return rows[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), rows[:, 0]


offer(globals())
