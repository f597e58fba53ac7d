"""Datasets, samplers and the loader."""

import collections
import dataclasses
import itertools
import threading

import numpy as np
import pytest
import torch

import hybridize as hz
from hybridize import data


class Noisy(data.Dataset):
    def __len__(self):
        return 11

    def __getitem__(self, index):
        return index + data.numpy_generator().random() / 2


class NoisyStream(data.IterableDataset):
    def __iter__(self):
        return (Noisy()[index] for index in range(11))


def listed(loader):
    return [batch.tolist() for batch in loader]


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("workers", [0, 2])
def test_batches_match_pytorch(drop_last, workers):
    arrays = np.arange(44.0).reshape(11, 2, 2), np.arange(11)
    batches = []
    for xp, module, count in ((hz, data, workers), (torch, torch.utils.data, 0)):
        dataset = module.TensorDataset(*map(xp.tensor, arrays))
        dataset = module.Subset(dataset, [9, 1, 4, 5, 0, 10, 2])
        for source in (dataset, dataset + dataset):
            loader = module.DataLoader(source, 3, drop_last=drop_last, num_workers=count)
            batches.append((len(loader), [[part.tolist() for part in b] for b in loader]))
    assert batches[:2] == batches[2:]


def test_a_seed_decides_order_and_noise_on_any_number_of_threads():
    runs = []
    for workers in (0, 1, 3):
        hz.manual_seed(1)
        loader = data.DataLoader(Noisy(), 2, shuffle=True, num_workers=workers)
        runs.append((listed(loader), listed(loader), hz.random.rand(()).item()))
    assert runs[0] == runs[1] == runs[2]
    first, second = ([int(x) for batch in epoch for x in batch] for epoch in runs[0][:2])
    assert first != second and sorted(first) == sorted(second) == list(range(11))


def test_workers_load_ahead_but_not_without_bound():
    loaded, reached = [], threading.Event()

    def collate(samples):
        loaded.append(samples[0])
        if samples[0] == 2:
            reached.set()
        return samples

    batches = iter(data.DataLoader(range(100), num_workers=1, collate_fn=collate))
    assert next(batches) == [0]
    assert reached.wait(30) and loaded == [0, 1, 2]


@pytest.mark.parametrize("workers", [0, 2])
def test_an_error_arrives_with_its_batch(workers):
    batches = iter(data.DataLoader([1, 0, 1], num_workers=workers, collate_fn=lambda b: 1 / b[0]))
    assert next(batches) == 1
    with pytest.raises(ZeroDivisionError):
        next(batches)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    "options",
    [
        {"dataset": Noisy(), "shuffle": True},
        {"dataset": Noisy(), "shuffle": True, "generator": 3},
        {"dataset": NoisyStream()},
    ],
)
def test_a_checkpoint_resumes_within_an_epoch(options, workers, tmp_path):
    loader, resumed = (data.DataLoader(batch_size=2, num_workers=workers, **options) for _ in "ab")
    batches = iter(loader)
    list(itertools.islice(batches, 2))
    hz.save_checkpoint(tmp_path / "run", None, loader=loader)
    expected = listed(batches), listed(loader)
    hz.load_checkpoint(tmp_path / "run", None, loader=resumed)
    assert (listed(resumed), listed(resumed)) == expected
    assert list(map(len, expected)) == [4, 6]


def test_batch_sampler_and_unbatched_loading():
    assert listed(data.DataLoader([5, 6, 7], batch_sampler=[[2, 0], [1]])) == [[7, 5], [6]]
    assert list(data.DataLoader([5, 6, 7], batch_size=None)) == [5, 6, 7]
    assert listed(data.DataLoader((n for n in range(3)), 2)) == [[0, 1], [2]]


def test_collate_keeps_structure():
    Pair = collections.namedtuple("Pair", "a b")
    Box = dataclasses.make_dataclass("Box", ["x"])
    samples = [{"p": Pair(n, 0.5), "s": "text", "b": Box(np.ones(2, "uint8"))} for n in range(3)]
    batch = data.default_collate(samples)
    assert batch["p"].a.tolist() == [0, 1, 2] and batch["p"].b.dtype == hz.float32
    assert batch["s"] == ["text"] * 3
    assert (batch["b"].x.shape, batch["b"].x.dtype) == ((3, 2), hz.uint8)


@pytest.mark.parametrize("lengths", [[7, 4], [0.5, 0.3, 0.2], [1.0, 0.0]])
@pytest.mark.filterwarnings("ignore:Length of split")
def test_random_split(lengths):
    parts = data.random_split(range(11), lengths, generator=0)
    expected = torch.utils.data.random_split(range(11), lengths)
    assert list(map(len, parts)) == list(map(len, expected))
    joined = list(itertools.chain(*parts))
    assert joined != sorted(joined) == list(range(11))
    assert joined == list(itertools.chain(*data.random_split(range(11), lengths, generator=0)))


def test_random_samplers():
    hz.manual_seed(0)
    drawn = collections.Counter(data.WeightedRandomSampler([0, 1, 3], 4000))
    assert drawn[0] == 0 and abs(drawn[2] - 3000) < 120
    assert sorted(data.SubsetRandomSampler([4, 9, 2])) == [2, 4, 9]
    assert sorted(data.RandomSampler("ab", num_samples=4)) == [0, 0, 1, 1]


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (lambda: data.default_collate([np.ones(2), np.ones(3)]), r"\(2,\).*\(3,\).*collate_fn"),
        (lambda: data.default_collate([[1], [1, 2]]), "lengths"),
        (lambda: data.default_collate([object()]), "ToTensor"),
        (lambda: data.TensorDataset(np.ones(2), np.ones(3)), "one length"),
        (lambda: data.random_split(range(5), [2, 2]), "add up"),
        (lambda: data.DataLoader([1], 0), "batch_size"),
        (lambda: data.DataLoader([1], 2, batch_sampler=[[0]]), "batch_sampler"),
        (lambda: data.DataLoader(NoisyStream(), shuffle=True), "stream"),
    ],
)
def test_bad_input(run, message):
    with pytest.raises(hz.HybridizeError, match=message):
        run()


def test_our_own_generator_decides_a_split():
    def split(seed):
        return data.random_split(range(20), [15, 5], hz.Generator().manual_seed(seed))[1].indices

    assert split(1) == split(1) != split(2)
