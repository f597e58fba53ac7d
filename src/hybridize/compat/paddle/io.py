"""Datasets and loaders."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

import hybridize as hz
from hybridize import data
from hybridize._errors import ArgumentError
from hybridize._ops.mode import eagerly
from hybridize.compat._common import only, publish
from hybridize.compat.paddle import distributed
from hybridize.compat.paddle._devices import _name_of, _placed
from hybridize.compat.paddle._tensor import adopted, as_argument, plain
from hybridize.data import (  # noqa: F401
    ConcatDataset,
    Dataset,
    IterableDataset,
    RandomSampler,
    Sampler,
    Subset,
    WeightedRandomSampler,
    random_split,
)
from hybridize.data import SequentialSampler as SequenceSampler


class TensorDataset(Dataset):
    def __init__(self, tensors: Any) -> None:
        self.tensors = tensors
        with eagerly():
            self._rows = data.TensorDataset(*plain(list(tensors)))

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Any) -> Any:
        return adopted(self._rows[index])


class BatchSampler(data.BatchSampler):
    def __init__(
        self,
        dataset: Any = None,
        sampler: Any = None,
        shuffle: bool = False,
        batch_size: int = 1,
        drop_last: bool = False,
    ) -> None:
        if (dataset is None) == (sampler is None) or (shuffle and sampler is not None):
            raise ArgumentError(
                "A BatchSampler takes a dataset, or else a sampler without shuffle."
            )
        if sampler is None:
            sampler = (RandomSampler if shuffle else SequenceSampler)(dataset)
        super().__init__(sampler, batch_size, drop_last)


class DistributedBatchSampler(BatchSampler):
    """The one process gets every sample. As in Paddle, the epoch's number seeds the order."""

    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        num_replicas: Any = None,
        rank: Any = None,
        shuffle: bool = False,
        drop_last: bool = False,
    ) -> None:
        self.nranks, self.local_rank = distributed.get_world_size(), distributed.get_rank()
        only("DistributedBatchSampler", "num_replicas", num_replicas, None, 1)
        only("DistributedBatchSampler", "rank", rank, None, 0)
        super().__init__(dataset, None, False, batch_size, drop_last)
        self.dataset, self.shuffle = dataset, shuffle
        self.num_samples = self.total_size = len(dataset)
        self.epoch = 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __iter__(self) -> Iterator[list[int]]:
        order = list(range(len(self.dataset)))
        if self.shuffle:
            np.random.RandomState(self.epoch).shuffle(order)
            self.epoch += 1
        return ([order[place] for place in batch] for batch in super().__iter__())


def _as_tensors(batch: Any, device: str | None) -> Any:
    if isinstance(batch, dict):
        return {key: _as_tensors(item, device) for key, item in batch.items()}
    if isinstance(batch, tuple | list):
        return [_as_tensors(item, device) for item in batch]
    made = as_argument(batch)
    return adopted(_placed(made, device)) if isinstance(made, hz.Tensor) else made


class DataLoader:
    """Workers are threads. With `return_list=False` a batch is a feed for `feed_list`."""

    def __init__(
        self,
        dataset: Any,
        feed_list: Any = None,
        places: Any = None,
        return_list: bool = True,
        batch_sampler: Any = None,
        batch_size: int = 1,
        shuffle: bool = False,
        drop_last: bool = False,
        collate_fn: Any = None,
        num_workers: int = 0,
        use_buffer_reader: bool = True,
        prefetch_factor: int = 2,
        use_shared_memory: bool = True,
    ) -> None:
        self._device = None if places is None else _name_of(places)
        self.dataset, self._feed_list = dataset, None if return_list else feed_list
        collate = collate_fn or (None if batch_size is None else _collate)
        self._loader = data.DataLoader(
            dataset,
            batch_size,
            shuffle,
            None,
            batch_sampler,
            num_workers,
            collate,
            drop_last=drop_last,
            prefetch_factor=prefetch_factor,
        )
        self.batch_sampler, self.batch_size = self._loader.batch_sampler, batch_size

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Any]:
        # Batches are real tensors even in static mode.
        with eagerly():
            batches = iter(self._loader)
        while True:
            with eagerly():
                batch = _as_tensors(next(batches, None), self._device)
            if batch is None:
                return
            names = [variable.name for variable in self._feed_list or ()]
            yield [dict(zip(names, batch, strict=True))] if names else batch

    __call__ = __iter__


def _collate(samples: Any) -> Any:
    return data.default_collate(plain(list(samples)))


_IMPORTED = """ConcatDataset Dataset IterableDataset RandomSampler Sampler SequenceSampler
Subset WeightedRandomSampler random_split"""
__getattr__, __dir__ = publish(globals(), also=_IMPORTED)
