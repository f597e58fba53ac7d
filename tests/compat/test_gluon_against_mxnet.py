"""The adapter gives the names, values and gradients that MXNet gave."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from compat import gluon_cases

from hybridize.compat import mxnet as mx

SCRIPTS = sorted((Path(__file__).parent / "scripts").glob("gluon_*.py"))
WITHOUT_BLOCKS = (
    "optimizers",
    "arrays",
    "corners",
    "images",
    "executors",
    "targets",
    "custom",
    "metrics",
    "words",
)
RUNS = [(name, False) for name in gluon_cases.CASES]
RUNS += [(name, True) for name in gluon_cases.CASES if name not in WITHOUT_BLOCKS]


@pytest.mark.parametrize(("name", "hybrid"), RUNS)
def test_equals_mxnet(name, hybrid):
    with np.load(gluon_cases.RECORDED) as recorded:
        wanted = [recorded[key] for key in recorded if key.startswith(f"{name}.")]
    found = gluon_cases.run(name, mx, hybrid)
    for place, (got, want) in enumerate(zip(found, wanted, strict=True)):
        if want.dtype.kind == "U":
            assert list(got) == list(want)
        else:
            assert (place, got.shape, got.dtype) == (place, want.shape, want.dtype)
            np.testing.assert_allclose(got, want, rtol=1e-4, atol=2e-5, err_msg=f"result {place}")


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)
def test_script_runs_unedited(script):
    command = [sys.executable, "-m", "hybridize.compat", str(script)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.stdout.strip() == "ok", result.stderr
