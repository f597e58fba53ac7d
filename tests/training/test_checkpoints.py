"""A resumed run continues exactly, and a bad checkpoint changes nothing."""

from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import hybridize as hz
from hybridize import data, nn, optim


class Run:
    def __init__(self, seed, width=4, kind=optim.AdamW):
        hz.manual_seed(seed)
        self.model = nn.Sequential(
            nn.Linear(3, width), nn.BatchNorm1d(width), nn.Dropout(0.3), nn.Linear(width, 1)
        )
        self.optimizer = kind(self.model.parameters(), lr=0.05)
        self.scheduler = optim.lr_scheduler.CosineAnnealingLR(self.optimizer, 8)
        self.parts = self.model, self.optimizer, self.scheduler

    def step(self, x):
        self.optimizer.minimize((self.model(x)[:, 0] - x.sum(axis=1)).square().mean())

    def epochs(self, count):
        rows = np.random.default_rng(0).normal(size=(12, 3)).astype(np.float32)
        for _ in range(count):
            for x in data.DataLoader(rows, 4, shuffle=True, num_workers=1):
                self.step(x)
            self.scheduler.step()
        return self.weights()

    def weights(self):
        return {key: value.tolist() for key, value in self.model.state_dict().items()}


@pytest.mark.parametrize(
    "kind", [optim.AdamW, lambda params, lr: optim.SGD(params, lr, 0.9, dampening=0.5)]
)
@pytest.mark.parametrize("wrap", [lambda step: step, lambda step: hz.to_static(step)])
def test_a_resumed_run_continues_exactly(tmp_path, wrap, kind):
    run = Run(0, kind=kind)
    run.step = wrap(run.step)
    run.epochs(2)
    hz.save_checkpoint(tmp_path / "run", *run.parts, epoch=2)
    expected = run.epochs(2)
    resumed = Run(1, kind=kind)
    resumed.step = wrap(resumed.step)
    for each in (resumed, run):
        assert hz.load_checkpoint(tmp_path / "run", *each.parts) == {"epoch": 2}
        assert each.epochs(2) == expected


def test_extra_values_and_plain_safetensors(tmp_path):
    run = Run(0)
    extra = {"a": {1: (2.5, None), "tensor": ["x", float("inf")]}, "b": np.float32(0.5)}
    hz.save_checkpoint(tmp_path / "run", run.model, best=hz.arange(6).reshape(2, 3).T, **extra)
    loaded = hz.load_checkpoint(tmp_path / "run", run.model)
    assert loaded.pop("best").tolist() == [[0, 3], [1, 4], [2, 5]] and loaded == extra
    stored = safetensors.numpy.load_file(tmp_path / "run")
    assert stored["model.0.weight"].tolist() == run.weights()["0.weight"]


def test_version_1_still_opens():
    run = Run(1)
    extra = hz.load_checkpoint(Path(__file__).with_name("checkpoint-1.safetensors"), *run.parts)
    assert run.scheduler.last_epoch == 2
    assert run.optimizer.state_dict()["state"][0]["step"].item() == 6
    np.testing.assert_allclose(run.epochs(1)["3.weight"], extra["next_weight"], atol=1e-5)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda b: b[:-3], "damaged"),
        (lambda b: b"", "damaged"),
        (lambda b: b[:-1] + bytes([b[-1] ^ 1]), "checksum"),
        (lambda b: b.replace(b'"version":"1"', b'"version":"2"'), "Upgrade"),
        (lambda b: safetensors.numpy.save({"w": np.ones(2)}), "load_weights"),
    ],
)
def test_damaged_files(tmp_path, damage, message):
    run, path = Run(0), tmp_path / "run"
    hz.save_checkpoint(path, *run.parts)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(hz.FormatError, match=message):
        hz.load_checkpoint(path, *run.parts)


@pytest.mark.parametrize("options", [{"width": 5}, {"kind": optim.RMSprop}])
def test_a_checkpoint_that_does_not_fit_changes_nothing(tmp_path, options):
    hz.save_checkpoint(tmp_path / "run", *Run(0).parts)
    run = Run(1, **options)
    before = run.weights(), hz.random.get_state().tolist()
    with pytest.raises(hz.HybridizeError):
        hz.load_checkpoint(tmp_path / "run", *run.parts)
    assert (run.weights(), hz.random.get_state().tolist()) == before


def test_a_failed_save_keeps_the_last_checkpoint(tmp_path):
    run = Run(0)
    hz.save_checkpoint(tmp_path / "run", run.model, epoch=1)
    with pytest.raises(hz.HybridizeError, match="cannot hold extra.epoch"):
        hz.save_checkpoint(tmp_path / "run", run.model, epoch=object())
    assert hz.load_checkpoint(tmp_path / "run", run.model) == {"epoch": 1}
    with pytest.raises(hz.HybridizeError, match="no optimizer"):
        hz.load_checkpoint(tmp_path / "run", run.model, run.optimizer)


def test_a_big_endian_array_comes_back(tmp_path):
    hz.save_checkpoint(tmp_path / "run", nn.ReLU(), counts=np.arange(3, dtype=">i4"))
    assert hz.load_checkpoint(tmp_path / "run", nn.ReLU())["counts"].tolist() == [0, 1, 2]
