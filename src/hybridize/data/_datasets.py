"""Datasets: anything with `len` and integer indexing will do, and these are the usual ones."""

from __future__ import annotations

import bisect
import itertools
import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from hybridize._errors import ArgumentError, IndexingError, ShapeError, UnsupportedError
from hybridize._files import MissingFileError, PathLike
from hybridize._ops import variables
from hybridize._ops.creation import as_tensor
from hybridize._ops.tensor import Tensor
from hybridize.data._images import SUFFIXES, read_image
from hybridize.data._randomness import generator_from


class Dataset:
    """Samples by index. A subclass defines `__getitem__` and `__len__`."""

    def __class_getitem__(cls, sample_type: Any) -> type:
        return cls

    def __getitem__(self, index: Any) -> Any:
        raise UnsupportedError(f"{type(self).__name__} must define __getitem__.")

    def __add__(self, other: Any) -> ConcatDataset:
        return ConcatDataset([self, other])


class IterableDataset(Dataset):
    """Samples in a stream. A subclass defines `__iter__`."""

    def __iter__(self) -> Iterator[Any]:
        raise UnsupportedError(f"{type(self).__name__} must define __iter__.")


class TensorDataset(Dataset):
    """Sample `i` is the tuple of row `i` of each tensor or array."""

    @variables.setting_up
    def __init__(self, *tensors: Any) -> None:
        self.tensors = tuple(as_tensor(tensor) for tensor in tensors)
        shapes = [tensor.shape for tensor in self.tensors]
        if len({shape[:1] for shape in shapes}) != 1 or not shapes[0]:
            raise ShapeError(f"TensorDataset needs tensors of one length, but got shapes {shapes}.")

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple(tensor[index] for tensor in self.tensors)

    def __len__(self) -> int:
        return len(self.tensors[0])


class Subset(Dataset):
    """The samples of a dataset at `indices`."""

    def __init__(self, dataset: Any, indices: Iterable[int]) -> None:
        self.dataset, self.indices = dataset, [int(index) for index in indices]

    def __getitem__(self, index: Any) -> Any:
        return self.dataset[self.indices[index]]

    def __len__(self) -> int:
        return len(self.indices)


class ConcatDataset(Dataset):
    """Datasets one after another."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = list(datasets)
        self._starts = [0, *itertools.accumulate(len(dataset) for dataset in self.datasets)]

    def __getitem__(self, index: int) -> Any:
        if not -len(self) <= index < len(self):
            raise IndexingError(f"Index {index} is out of range for {len(self)} samples.")
        index %= len(self)
        part = bisect.bisect_right(self._starts, index) - 1
        return self.datasets[part][index - self._starts[part]]

    def __len__(self) -> int:
        return self._starts[-1]


def _counts(lengths: Sequence[float], total: int) -> list[int]:
    if all(length >= 0 for length in lengths):
        if all(length == int(length) for length in lengths) and sum(lengths) == total:
            return [int(length) for length in lengths]
        if math.isclose(sum(lengths), 1):
            counts = [math.floor(total * share) for share in lengths]
            return [count + (part < total - sum(counts)) for part, count in enumerate(counts)]
    raise ArgumentError(
        f"The lengths {list(lengths)} must add up to the {total} samples, or be shares that add "
        "up to 1."
    )


def random_split(dataset: Any, lengths: Sequence[float], generator: Any = None) -> list[Subset]:
    """Disjoint random parts with these counts or shares. `generator` may be a seed."""
    edges = [0, *itertools.accumulate(_counts(lengths, len(dataset)))]
    order = generator_from(generator).permutation(len(dataset))
    return [Subset(dataset, order[start:end]) for start, end in itertools.pairwise(edges)]


def _files_under(folder: Path) -> Iterator[str]:
    """In a fixed order, and without hidden files, such as the `._x.jpg` of a Mac's archives."""
    visited = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        if os.path.realpath(parent) in visited:
            folders.clear()
            continue
        visited.add(os.path.realpath(parent))
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (os.path.join(parent, n) for n in sorted(names) if not n.startswith("."))


class ImageFolder(Dataset):
    """`(image, label)` from `root/<class>/<file>`, with the classes numbered in sorted order."""

    def __init__(
        self,
        root: PathLike,
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[int], Any] | None = None,
        loader: Callable[[str], Any] = read_image,
        is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = False,
    ) -> None:
        self.root = Path(root).expanduser()
        self.transform, self.target_transform, self.loader = transform, target_transform, loader
        if not self.root.is_dir():
            raise MissingFileError(f"There is no folder {root}. Check the path.")
        folders = (path.name for path in self.root.iterdir() if path.is_dir())
        self.classes = sorted(name for name in folders if not name.startswith("."))
        if not self.classes:
            raise MissingFileError(f"{root} has no folders. Give each class's images a folder.")
        self.class_to_idx = {name: label for label, name in enumerate(self.classes)}
        is_image = is_valid_file or (lambda path: path.lower().endswith(SUFFIXES))
        self.samples: list[tuple[str, int]] = []
        for label, name in enumerate(self.classes):
            found = [(path, label) for path in _files_under(self.root / name) if is_image(path)]
            if not found and not allow_empty:
                raise MissingFileError(
                    f"{self.root / name} holds no image ({' '.join(SUFFIXES)}). "
                    "Remove it, or pass allow_empty=True."
                )
            self.samples += found
        self.targets = [label for _, label in self.samples]

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        path, label = self.samples[index]
        image = self.loader(path)
        return (
            image if self.transform is None else self.transform(image),
            label if self.target_transform is None else self.target_transform(label),
        )

    def __len__(self) -> int:
        return len(self.samples)
