"""What each rank runs in test_distributed.py: `job.py SCENARIO FOLDER`."""

import json
import os
import sys
from pathlib import Path

import numpy as np

import hybridize as hz
from hybridize import data, distributed, nn, optim


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(3, 8), nn.Linear(8, 1)
        self.rare, self.unused = nn.Linear(3, 1), nn.Linear(3, 1)

    def forward(self, x):
        y = self.last(hz.tanh(self.first(x)))
        if (x[:, 0] > 5).any():
            y = y + hz.where(x[:, :1] > 5, self.rare(x), 0)
        return y[:, 0]


def train(how):
    """Batches of 7 rows, which two ranks cannot split evenly. Only one row reaches `rare`."""
    rank, size = distributed.rank(), distributed.world_size()
    hz.manual_seed(rank)
    model = Model().hybridize(how == "module")
    distributed.broadcast_parameters(model)
    optimizer = optim.AdamW(model.parameters(), lr=0.05)

    def step(x):
        optimizer.zero_grad()
        loss = (model(x) - x.sum(axis=1)).square().mean()
        loss.backward()
        distributed.average_gradients(model, weight=x.shape[0], bucket_bytes=100)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return distributed.all_reduce(loss * x.shape[0]) / 7

    step = hz.to_static(step) if how == "step" else step
    batches = np.random.default_rng(0).normal(size=(6, 7, 3)).astype(np.float32)
    batches[2, 1, 0] = 6
    losses = [step(hz.tensor(batch[rank::size])).item() for batch in batches]
    return losses + [x for p in model.parameters() for x in p.numpy().ravel().tolist()]


def resume(folder):
    """The weights after going on from a checkpoint within an epoch: first directly, then loaded."""
    hz.manual_seed(distributed.rank())
    model = nn.Sequential(nn.BatchNorm1d(3), nn.Dropout(0.5), nn.Linear(3, 1))
    distributed.broadcast_parameters(model)
    optimizer = optim.Adam(model.parameters(), lr=0.1)
    rows = np.random.default_rng(0).normal(size=(24, 3)).astype(np.float32)
    loader = data.DataLoader(distributed.shard(rows), 4, shuffle=True)

    def epoch(save):
        for number, x in enumerate(loader):
            optimizer.zero_grad()
            model(x).square().mean().backward()
            distributed.average_gradients(model)
            optimizer.step()
            if save and number == 0:
                distributed.save_checkpoint(folder / "run", model, optimizer, loader=loader, n=1)
        return {key: value.tolist() for key, value in model.state_dict().items()}

    direct = epoch(save=True)
    assert distributed.load_checkpoint(folder / "run", model, optimizer, loader=loader) == {"n": 1}
    return direct, epoch(save=False)


def main(scenario, folder):
    if scenario == "early" and os.environ["PMI_RANK"] == "1":
        raise KeyError("a mistake before joining")
    threads = hz.get_num_threads()
    rank = distributed.rank()
    if scenario == "train":
        results = {how: train(how) for how in ("imperative", "module", "step")}
        results |= {"resumed": resume(folder), "threads": [threads, hz.get_num_threads()]}
        (folder / f"{rank}.json").write_text(json.dumps(results))
        return
    distributed.save_checkpoint(folder / "run", nn.Linear(2, 2), epoch=1)
    if rank == 1 and scenario == "raise":
        raise KeyError("the second rank's mistake")
    if rank == 1 and scenario == "exit":
        sys.exit(0)
    distributed.all_reduce(hz.ones(2 + rank))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
