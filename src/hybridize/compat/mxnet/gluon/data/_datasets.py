"""Datasets."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from hybridize._errors import ShapeError, UnsupportedError
from hybridize.compat._common import check_arguments
from hybridize.compat.mxnet._array import NDArray


class Dataset:
    def __getitem__(self, index: int) -> Any:
        raise UnsupportedError(f"{type(self).__name__} must define __getitem__.")

    def __len__(self) -> int:
        raise UnsupportedError(f"{type(self).__name__} must define __len__.")

    def transform(self, fn: Callable[..., Any], lazy: bool = True) -> Dataset:
        def read(index: int) -> Any:
            sample = self[index]
            return fn(*sample) if isinstance(sample, tuple) else fn(sample)

        mapped = _Mapped(read, range(len(self)))
        return mapped if lazy else SimpleDataset([mapped[index] for index in range(len(self))])

    def transform_first(self, fn: Callable[[Any], Any], lazy: bool = True) -> Dataset:
        return self.transform(lambda first, *rest: (fn(first), *rest) if rest else fn(first), lazy)

    def filter(self, fn: Callable[[Any], Any]) -> Dataset:
        return _Mapped(self.__getitem__, [index for index in range(len(self)) if fn(self[index])])

    def take(self, count: int | None) -> Dataset:
        return _Mapped(self.__getitem__, range(len(self))[:count])


class SimpleDataset(Dataset):
    def __init__(self, data: Any) -> None:
        self._data = data

    def __getitem__(self, index: int) -> Any:
        return self._data[index]

    def __len__(self) -> int:
        return len(self._data)


class _Mapped(SimpleDataset):
    def __init__(self, read: Callable[[int], Any], indices: Any) -> None:
        self._read, self._data = read, indices

    def __getitem__(self, index: int) -> Any:
        return self._read(self._data[index])


class ArrayDataset(Dataset):
    def __init__(self, *args: Any) -> None:
        if len({len(column) for column in args}) != 1:
            raise ShapeError(
                f"ArrayDataset needs arrays of one length, not {[len(x) for x in args]}."
            )
        # The items of a vector are numbers, so that a batch of labels is a vector again.
        self._data = [x.asnumpy() if isinstance(x, NDArray) and x.ndim == 1 else x for x in args]

    def __getitem__(self, index: int) -> Any:
        sample = tuple(column[index] for column in self._data)
        return sample if len(sample) > 1 else sample[0]

    def __len__(self) -> int:
        return len(self._data[0])


check_arguments(globals())
