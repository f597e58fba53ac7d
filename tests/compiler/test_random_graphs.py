import os
import subprocess
import sys
from pathlib import Path

import pytest
import random_graphs

import hybridize as hz
from hybridize._cpu.target import supported_names

HERE = Path(__file__).parent


@pytest.mark.parametrize("first", range(0, 60, 20))
def test_random_graphs_equal_their_numpy_evaluation(first, every_cpu):
    threads = hz.get_num_threads()
    try:
        for seed in range(first, first + 20):
            random_graphs.check(seed)
    finally:
        hz.set_num_threads(threads)


@pytest.mark.parametrize("side", ["before", "after"])
def test_kernels_stay_inside_their_buffers(side):
    files = [
        HERE / "test_kernels.py",
        HERE / "test_skipping_zeros.py",
        f"{HERE}/test_layout.py::test_loops_transpose_blocks",
        f"{HERE}/test_winograd_range.py::test_along_one_axis",
        f"{HERE}/test_training_fusion.py::test_columns_are_reduced_inside_a_convolution",
        f"{__file__}::test_random_graphs_equal_their_numpy_evaluation",
    ]
    # Where a buffer starts does not depend on the width of a vector, so one CPU does for that side.
    left_out = ["ulp", *(supported_names()[1:] if side == "before" else [])]
    chosen = " and ".join(f"not {word}" for word in left_out)
    command = [sys.executable, "-m", "pytest", "-q", "-p", "guard_pages", "-k", chosen, *files]
    environment = os.environ | {"GUARD_SIDE": side, "PYTHONPATH": str(HERE.parent)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[:3000]
