"""Samplers: the order in which a loader visits a dataset."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any

import numpy as np

from hybridize._errors import ArgumentError, UnsupportedError
from hybridize.data._randomness import generator_from


class Sampler:
    """An iterable of indices. A subclass defines `__iter__`, and `__len__` if it can."""

    def __class_getitem__(cls, index_type: Any) -> type:
        return cls

    def __iter__(self) -> Iterator[Any]:
        raise UnsupportedError(f"{type(self).__name__} must define __iter__.")


class SequentialSampler(Sampler):
    """Every index, in order."""

    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler):
    """Every index in a new random order each time, or `num_samples` draws."""

    def __init__(
        self, data_source: Sized, replacement: bool = False, num_samples: int | None = None
    ) -> None:
        self.data_source, self.replacement, self.num_samples = data_source, replacement, num_samples

    def __iter__(self) -> Iterator[int]:
        generator, size = generator_from(None), len(self.data_source)
        if not size:
            return iter(())
        if self.replacement:
            return iter(generator.integers(size, size=len(self)).tolist())
        orders = (generator.permutation(size).tolist() for _ in itertools.count())
        return itertools.islice(itertools.chain.from_iterable(orders), len(self))

    def __len__(self) -> int:
        return len(self.data_source) if self.num_samples is None else self.num_samples


class SubsetRandomSampler(Sampler):
    """These indices, in a new random order each time."""

    def __init__(self, indices: Sequence[int]) -> None:
        self.indices = indices

    def __iter__(self) -> Iterator[int]:
        return (int(self.indices[position]) for position in RandomSampler(self.indices))

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(Sampler):
    """`num_samples` indices, each drawn in proportion to its weight."""

    def __init__(self, weights: Any, num_samples: int, replacement: bool = True) -> None:
        self.weights = np.array(weights, np.float64)
        self.num_samples, self.replacement = num_samples, replacement
        usable = np.isfinite(self.weights) & (self.weights >= 0)
        if self.weights.ndim != 1 or not usable.all() or not self.weights.any():
            raise ArgumentError("weights is one number of zero or more a sample, not all zero.")
        if not replacement and num_samples > np.count_nonzero(self.weights):
            raise ArgumentError(f"Too few samples have a weight for {num_samples} distinct draws.")

    def __iter__(self) -> Iterator[int]:
        shares = self.weights / self.weights.sum()
        drawn = generator_from(None).choice(len(shares), self.num_samples, self.replacement, shares)
        return iter(drawn.tolist())

    def __len__(self) -> int:
        return self.num_samples


class BatchSampler(Sampler):
    """A sampler's indices in lists of `batch_size`. The last is shorter, unless it is dropped."""

    def __init__(self, sampler: Iterable[Any], batch_size: int, drop_last: bool = False) -> None:
        if not isinstance(batch_size, int | np.integer) or batch_size < 1:
            raise ArgumentError(f"batch_size must be a positive integer, not {batch_size!r}.")
        self.sampler, self.batch_size, self.drop_last = sampler, int(batch_size), drop_last

    def __iter__(self) -> Iterator[list[Any]]:
        indices = iter(self.sampler)
        while batch := list(itertools.islice(indices, self.batch_size)):
            if len(batch) == self.batch_size or not self.drop_last:
                yield batch

    def __len__(self) -> int:
        whole, rest = divmod(len(self.sampler), self.batch_size)  # type: ignore[arg-type]
        return whole + bool(rest and not self.drop_last)
