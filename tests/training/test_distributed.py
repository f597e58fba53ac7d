"""Two real MPI ranks against one process."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from training import job

import hybridize as hz
from hybridize import distributed


def run_two_ranks(scenario, folder):
    mpiexec = Path(sys.executable).with_name("mpiexec")
    command = [mpiexec, "-n", "2", sys.executable, job.__file__, scenario, folder]
    # The launcher's own time limit ends the ranks too.
    environment = os.environ | {"HYBRIDIZE_THREADS": "", "MPIEXEC_TIMEOUT": "240"}
    return subprocess.run(command, capture_output=True, text=True, env=environment)


def test_two_ranks_match_one_process_on_the_joined_batch(tmp_path):
    finished = run_two_ranks("train", tmp_path)
    assert finished.returncode == 0, finished.stderr
    ranks = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in (0, 1)]
    expected = job.train("imperative")
    for how in ("imperative", "module", "step"):
        assert ranks[0][how] == ranks[1][how]
        np.testing.assert_allclose(ranks[0][how], expected, rtol=1e-5, atol=1e-5)
    for results in ranks:
        (direct, loaded), (alone, sharing) = results["resumed"], results["threads"]
        assert direct == loaded
        assert sharing == max(1, alone // 2)


@pytest.mark.parametrize(
    ("scenario", "message"),
    [("raise", "the second rank's mistake"), ("exit", "Rank 1 ended"), ("differ", "out of step")],
)
def test_a_failing_rank_ends_the_job(tmp_path, scenario, message):
    finished = run_two_ranks(scenario, tmp_path)
    assert finished.returncode != 0 and message in finished.stderr
    assert "timed out" not in (finished.stdout + finished.stderr).lower()
    assert distributed.load_checkpoint(tmp_path / "run", hz.nn.Linear(2, 2)) == {"epoch": 1}


def test_a_rank_that_fails_before_joining_ends_the_job(tmp_path):
    finished = run_two_ranks("early", tmp_path)
    assert finished.returncode != 0 and "a mistake before joining" in finished.stderr
    assert "timed out" not in (finished.stdout + finished.stderr).lower()


def test_one_process_is_a_job_of_one_rank():
    assert (distributed.rank(), distributed.world_size()) == (0, 1)
    assert distributed.all_reduce([1.0, 2.0], "mean").tolist() == [1, 2]
    assert list(distributed.shard("abc")) == ["a", "b", "c"]


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("size", [1, 10, 12])
def test_sampler_matches_pytorch(size, drop_last):
    for rank in range(4):
        arguments = (range(size), 4, rank, False, 0, drop_last)
        theirs = torch.utils.data.DistributedSampler(*arguments)
        assert list(distributed.DistributedSampler(*arguments)) == list(theirs)


def test_ranks_share_each_shuffle():
    samplers = [distributed.DistributedSampler(range(12), 3, rank) for rank in range(3)]
    orders = []
    for epoch in range(2):
        for sampler in samplers:
            sampler.set_epoch(epoch)
        orders.append([index for sampler in samplers for index in sampler])
    assert orders[0] != orders[1] and sorted(orders[0]) == sorted(orders[1]) == list(range(12))
