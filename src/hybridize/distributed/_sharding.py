"""Dividing a dataset between the ranks."""

from __future__ import annotations

from collections.abc import Iterator, Sized
from typing import Any

import numpy as np

from hybridize._errors import ArgumentError
from hybridize.data import Sampler, Subset
from hybridize.data._randomness import generator_from
from hybridize.distributed import _world


class DistributedSampler(Sampler):
    """This rank's indices. Call `set_epoch` for a new shuffle, which all ranks share.

    Every rank gets as many: a few samples repeat or, with `drop_last`, are left out.
    """

    def __init__(
        self,
        dataset: Sized,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        self.num_replicas = _world.world_size() if num_replicas is None else num_replicas
        self.rank = _world.rank() if rank is None else rank
        if not 0 <= self.rank < self.num_replicas:
            raise ArgumentError(f"There is no rank {self.rank} among {self.num_replicas}.")
        self.dataset, self.shuffle, self.seed, self.drop_last = dataset, shuffle, seed, drop_last
        self.epoch = 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        whole, rest = divmod(len(self.dataset), self.num_replicas)
        return whole + bool(rest and not self.drop_last)

    def __iter__(self) -> Iterator[int]:
        order = np.arange(len(self.dataset))
        if self.shuffle:
            generator_from(self.seed + self.epoch).shuffle(order)
        evened = np.resize(order, len(self) * self.num_replicas)
        return iter(evened[self.rank :: self.num_replicas].tolist())


def shard(dataset: Any, drop_last: bool = False) -> Subset:
    """Every `world_size()`-th sample from this rank's on, evened as by `DistributedSampler`."""
    return Subset(dataset, DistributedSampler(dataset, shuffle=False, drop_last=drop_last))
