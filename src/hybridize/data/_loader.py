"""`DataLoader`: batches, shuffles, and loads ahead on threads."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import Any, NoReturn

import numpy as np

from hybridize import random
from hybridize._errors import ArgumentError, CaptureError, DTypeError
from hybridize._marks import trusted
from hybridize._ops import variables
from hybridize._ops.mode import mode
from hybridize.data._collate import default_collate
from hybridize.data._datasets import IterableDataset, Subset, TensorDataset
from hybridize.data._randomness import draw_seed, drawing_from, generator_from
from hybridize.data._samplers import BatchSampler, RandomSampler, SequentialSampler

_END = object()
Job = Callable[[], Any]


def _prefetched(jobs: Iterator[Job], workers: int, ahead: int) -> Generator[Any]:
    """The jobs' results in order, with `ahead` more of them under way."""
    pool = ThreadPoolExecutor(workers, "hybridize-loader")
    try:
        pending: deque[Future[Any]] = deque(map(pool.submit, itertools.islice(jobs, ahead)))
        while pending and (batch := pending.popleft().result()) is not _END:
            pending.extend(map(pool.submit, itertools.islice(jobs, 1)))
            yield batch
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _in_turn(jobs: Iterator[Job]) -> Generator[Any]:
    yield from itertools.takewhile(lambda batch: batch is not _END, (job() for job in jobs))


def _stepper(items: Iterable[Any], generator: np.random.Generator) -> Job:
    """A function that gives the next item or `_END`, drawing random numbers from `generator`."""
    with drawing_from(generator):
        iterator = iter(items)

    def advance() -> Any:
        with drawing_from(generator):
            return next(iterator, _END)

    return advance


@trusted
def _refuse_capture() -> NoReturn:
    raise CaptureError(
        "A graph can loop only over a DataLoader that reads a dataset in order from its start: "
        "with no shuffle, sampler, generator or stream. Loop outside, and capture the step."
    )


class DataLoader:
    """An iterable of a dataset's batches.

    With `num_workers`, that many threads each keep `prefetch_factor` batches ahead; the batches are
    the same. `generator` is a seed or a generator, to use in place of `hz.manual_seed`'s.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = False,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        *,
        generator: Any = None,
        prefetch_factor: int | None = 2,
    ) -> None:
        self._streams = isinstance(dataset, IterableDataset) or not hasattr(dataset, "__getitem__")
        if self._streams and not isinstance(dataset, Iterable):
            raise DTypeError(f"A {type(dataset).__name__} is not a dataset: it has no samples.")
        if self._streams and (shuffle or sampler is not None or batch_sampler is not None):
            raise ArgumentError("A stream has no indices to shuffle or sample. Make it a list.")
        if shuffle and sampler is not None:
            raise ArgumentError("A sampler decides the order. Leave out shuffle.")
        grouped = batch_size != 1 or shuffle or drop_last or sampler is not None
        if batch_sampler is not None and grouped:
            raise ArgumentError(
                "Give batch_sampler without batch_size, shuffle, sampler, drop_last."
            )
        if num_workers < 0 or (prefetch_factor is not None and prefetch_factor < 1):
            raise ArgumentError(
                "num_workers must be zero or more, and prefetch_factor one or more."
            )
        if sampler is None:
            order = RandomSampler if shuffle else SequentialSampler
            sampler = dataset if self._streams else order(dataset)
        if batch_sampler is None and batch_size is not None:
            batch_sampler = BatchSampler(sampler, batch_size, drop_last)
        self.dataset, self.batch_size, self.drop_last = dataset, batch_size, drop_last
        self.sampler, self.batch_sampler, self.collate_fn = sampler, batch_sampler, collate_fn
        self.num_workers, self.prefetch_factor = num_workers, prefetch_factor or 2
        self._generator = None if generator is None else generator_from(generator)
        # The epoch under way, and the one to take up again: its seed and the batches handed out.
        self._epoch: list[int] | None = None
        self._resumed: list[int] | None = None

    @property
    def _keys(self) -> Any:
        return self.sampler if self.batch_sampler is None else self.batch_sampler

    def __len__(self) -> int:
        return len(self._keys)

    def __iter__(self) -> Iterator[Any]:
        if variables.builder_of() is not None:
            return variables.iterate_for_real(self.__iter__)
        if mode.trace is not None:
            return self._start_in_graph()
        epoch, self._resumed = self._resumed or [draw_seed(self._generator), 0], None
        return self._batches(epoch)

    def _start_in_graph(self) -> Iterator[Any]:
        grouping = self.batch_sampler
        is_grouped = type(grouping) is BatchSampler
        order = grouping.sampler if type(grouping) is BatchSampler else self._keys
        if type(order) is not SequentialSampler or self._generator or self._resumed:
            _refuse_capture()
        random.randint(0, 1 << 62, ())  # the epoch's seed, so that later draws are the same
        if not is_grouped:
            return (self._load(index) for index in range(len(order)))
        size, total = self._keys.batch_size, len(order)
        starts = range(0, len(self) * size, size)
        return (self._load_run(start, min(start + size, total)) for start in starts)

    def _load_run(self, start: int, stop: int) -> Any:
        """The batch of consecutive samples. Slices let a loop over many batches stay a loop."""
        if type(self.dataset) is TensorDataset and self.collate_fn is None:
            return tuple(tensor[start:stop].clone() for tensor in self.dataset.tensors)
        return self._load(list(range(start, stop)))

    def _batches(self, epoch: list[int]) -> Iterator[Any]:
        jobs = self._stream_jobs(*epoch) if self._streams else self._indexed_jobs(*epoch)
        # A stream can only be read in order.
        workers = min(self.num_workers, 1) if self._streams else self.num_workers
        ahead = self.num_workers * self.prefetch_factor
        self._epoch = epoch
        try:
            with closing(_prefetched(jobs, workers, ahead) if workers else _in_turn(jobs)) as ready:
                for batch in ready:
                    epoch[1] += 1
                    yield batch
        finally:
            self._epoch = None if self._epoch is epoch else self._epoch

    def _stream_jobs(self, seed: int, skipped: int) -> Iterator[Job]:
        advance = _stepper(map(self._collated, self._keys), np.random.default_rng(seed))
        for _ in range(skipped):
            advance()
        yield from itertools.repeat(advance)

    def _indexed_jobs(self, seed: int, skipped: int) -> Iterator[Job]:
        advance = _stepper(self._keys, np.random.default_rng(seed))
        for number in itertools.count():
            if (key := advance()) is _END:
                return
            if number >= skipped:
                yield self._job(key, np.random.default_rng([seed, number + 1]))

    def _job(self, key: Any, generator: np.random.Generator) -> Job:
        # A sampler may reuse its list for the next batch.
        key = key if self.batch_sampler is None else list(key)

        def load() -> Any:
            with drawing_from(generator):
                return self._load(key)

        return load

    def _load(self, key: Any) -> Any:
        dataset = self.dataset
        if self.batch_sampler is None:
            return self._collated(dataset[key])
        while type(dataset) is Subset:
            dataset, key = dataset.dataset, [dataset.indices[index] for index in key]
        if type(dataset) is TensorDataset and self.collate_fn is None:
            return dataset[np.array(key, np.int64)]  # one gather, not a slice for each sample
        return self._collated([dataset[index] for index in key])

    def _collated(self, samples: Any) -> Any:
        if self.collate_fn is not None:
            return self.collate_fn(samples)
        return samples if self.batch_sampler is None else default_collate(samples)

    def state_dict(self) -> dict[str, Any]:
        """The place in the epoch under way, if there is one."""
        epoch = self._resumed or self._epoch
        generator = None if self._generator is None else self._generator.bit_generator.state
        return {"epoch": epoch and list(epoch), "generator": generator}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Make the next loop over the loader give the rest of the saved epoch."""
        self._resumed, self._epoch = state_dict["epoch"] and list(state_dict["epoch"]), None
        if state_dict["generator"] is not None:
            self._generator = np.random.default_rng()
            self._generator.bit_generator.state = state_dict["generator"]
