"""What mypy knows of a user's program."""

import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]

# `assert_type` fails on `Any`. The lines that end in `# wrong` must be reported, and no others.
PROGRAM = """\
from typing import assert_type

import hybridize as hz
from hybridize._capture.static_function import StaticFunction
from hybridize._formats.running.module import LoadedModel
from hybridize.nn._linear import Linear

x = hz.ones(2, 3)
assert_type(x, hz.Tensor)
assert_type(hz.nn.Linear(3, 4), Linear)
assert_type(hz.load("model.onnx"), LoadedModel)
assert_type(hz.to_static(hz.relu), StaticFunction)
assert_type(hz.to_static(precision="bfloat16")(hz.relu).captures, int)
assert_type(hz.optim.SGD([x], lr=0.1), hz.optim.SGD)

assert_type(x.sum(), hz.Tensor)
assert_type(hz.sum(x, dim=0, keepdim=True), hz.Tensor)
assert_type(x.exp().add(1).mean(dim=1).reshape(-1).float().abs_().T, hz.Tensor)
assert_type(x.max(), hz.Tensor)
assert_type(x.max(dim=1).indices, hz.Tensor)
assert_type(x.chunk(2), tuple[hz.Tensor, ...])
assert_type(hz.nn.Parameter(x).sum(), hz.Tensor)

x.summ()  # wrong
x.cholesky_solve()  # wrong
x.max().indices  # wrong
hz.lod("model.onnx")  # wrong
hz.nn.Lineer(3, 4)  # wrong
"""


def test_mypy_knows_the_types_and_reports_misspelt_names(tmp_path):
    program = tmp_path / "user_program.py"
    program.write_text(PROGRAM)
    # In the project's folder and with its settings, so that mypy's cache is shared.
    done = subprocess.run(
        [sys.executable, "-m", "mypy", program],
        cwd=ROOT,
        env={**os.environ, "MYPYPATH": "src"},
        capture_output=True,
        text=True,
    )
    reported = {int(line) for line in re.findall(r"user_program\.py:(\d+): error", done.stdout)}
    wrong = {n for n, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")}
    assert reported == wrong, done.stdout + done.stderr
