"""Gluon's samplers and loader, on hybridize's."""

from __future__ import annotations

from typing import Any

import numpy as np

from hybridize import data
from hybridize._errors import ArgumentError
from hybridize.compat._common import offer, only
from hybridize.compat.mxnet import ndarray as nd
from hybridize.compat.mxnet._array import NDArray, invoke
from hybridize.compat.mxnet.numpy._array import handed_out


class SequentialSampler(data.SequentialSampler):
    def __init__(self, length: int) -> None:
        super().__init__(range(length))


class RandomSampler(data.RandomSampler):
    def __init__(self, length: int) -> None:
        super().__init__(range(length))


class BatchSampler(data.BatchSampler):
    def __init__(self, sampler: Any, batch_size: int, last_batch: str = "keep") -> None:
        only("BatchSampler", "last_batch", last_batch, "keep", "discard")
        super().__init__(sampler, batch_size, last_batch == "discard")


def _batchify(samples: Any) -> Any:
    if isinstance(samples[0], NDArray):
        return handed_out(invoke("stack", *samples))
    if isinstance(samples[0], tuple):
        return [_batchify(column) for column in zip(*samples, strict=True)]
    batch = np.asarray(samples)
    return handed_out(nd.array(batch, dtype=batch.dtype))


class DataLoader(data.DataLoader):
    """Workers are threads."""

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = None,
        shuffle: bool = False,
        sampler: Any = None,
        last_batch: str | None = None,
        batch_sampler: Any = None,
        batchify_fn: Any = None,
        num_workers: int = 0,
        pin_memory: bool = False,
        prefetch: int | None = None,
        thread_pool: bool = False,
    ) -> None:
        only("DataLoader", "last_batch", last_batch, "keep", "discard", None)
        if batch_size is None and batch_sampler is None:
            raise ArgumentError("A DataLoader needs a batch_size or a batch_sampler.")
        ahead = max(prefetch // num_workers, 1) if prefetch and num_workers else 2
        super().__init__(
            dataset,
            1 if batch_size is None else batch_size,
            shuffle,
            sampler,
            batch_sampler,
            num_workers,
            batchify_fn or _batchify,
            drop_last=last_batch == "discard",
            prefetch_factor=ahead,
        )
        self._dataset = dataset  # scripts read it


offer(globals())
