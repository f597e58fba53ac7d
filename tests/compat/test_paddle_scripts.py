import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

HERE = Path(__file__).parent
SCRIPTS = sorted([*HERE.glob("scripts/paddle_*.py"), *HERE.glob("scripts/fluid_*.py")])


def run(*arguments, **environment):
    command = [sys.executable, "-m", "hybridize.compat", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)


def run_text(folder, text, *arguments, **environment):
    (folder / "script.py").write_text(text)
    return run(folder / "script.py", *arguments, **environment)


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)
def test_a_script_runs_unedited(script):
    done = run(script)
    assert done.stdout == "ok\n", done.stderr


def test_results_equal_those_of_paddle(tmp_path):
    done = run(HERE / "paddle_cases.py", tmp_path / "ours.npz")
    assert done.returncode == 0, done.stderr
    ours, theirs = np.load(tmp_path / "ours.npz"), np.load(HERE / "paddle_results.npz")
    assert set(ours) == set(theirs) and len(ours) > 100
    for key in filter(str.isdigit, theirs):
        case = theirs[f"{key}_types"].item().decode()
        assert ours[f"{key}_types"].item().decode() == case
        np.testing.assert_allclose(ours[key], theirs[key], rtol=1e-4, atol=1e-5, err_msg=case)


def test_the_runner_acts_as_python_does(tmp_path):
    (tmp_path / "helper.py").write_text("from paddle.nn.functional import relu")
    text = """
import sys, helper, paddle.fluid.dygraph.nn, paddle.utils.download
from paddle.base.param_attr import ParamAttr
from hybridize.compat.paddle.nn import functional
print(__name__, sys.argv[1:], helper.relu is functional.relu)
for statement in ("import paddle.optimiser", "from paddle.nn import Conv2d"):
    try:
        exec(statement)
    except ImportError as error:
        print(error)
sys.exit(3)
"""
    done = run_text(tmp_path, text, "--help", "x")
    first, module, name = done.stdout.splitlines()
    assert (first, done.returncode) == ("__main__ ['--help', 'x'] True", 3)
    assert module.endswith("is paddle.optimizer.") and name.endswith("is paddle.nn.Conv2D.")
    assert "no script" in run(tmp_path / "absent.py").stderr


def test_glog_lists_the_operators_and_says_how_to_fuse_them(tmp_path):
    text = """
import paddle
net = paddle.nn.Sequential(paddle.nn.Conv2D(3, 2, 1), paddle.nn.BatchNorm2D(2), paddle.nn.ReLU())
print(net(paddle.rand([1, 3, 4, 4])).shape)
"""
    done = run_text(tmp_path, text, GLOG_v="4")
    assert done.stdout == "[1, 2, 4, 4]\n"
    for word in (
        "conv2d",
        "batch_norm",
        "relu",
        "imperative",
        "training mode",
        "paddle.jit.to_static",
    ):
        assert word in done.stderr
