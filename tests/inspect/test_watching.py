"""The profiler, the NaN mode, the compile options and the log."""

import json
import logging
import os
import subprocess
import sys

import numpy as np
import pytest

import hybridize as hz
from hybridize import _log
from hybridize._ops import dispatch

BOTH_MODES = pytest.mark.parametrize("mode", [lambda f: f, hz.to_static], ids=["eager", "graph"])


@pytest.fixture(autouse=True)
def hooks_are_unset_afterwards():
    yield
    hz.set_log("")
    assert dispatch.hooks.run_graph is None and dispatch.hooks.observe is None


def test_a_profile_counts_every_trip_of_a_loop(tmp_path, line_of):
    def run(x, weight, trips):
        for _ in range(trips):
            x = hz.tanh(x @ weight)
        return x

    profile = hz.profile(run, hz.ones((4, 16)), hz.eye(16), hz.tensor(7), repeat=3)
    (product,) = (row for row in profile.kernels if "matmul" in row.ops)
    assert (product.calls, product.flops) == (21, 21 * 2 * 4 * 16 * 16)
    assert product.seconds > 0 and product.bytes >= 21 * 2 * 4 * 16 * 4
    assert f"test_watching.py:{line_of(run, 'tanh')}" in profile.table(by="line")
    profile.save(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    calls = [event for event in events if event["cat"] == "graph"]
    products = [event for event in events if event["name"] == "matmul + tanh"]
    assert (len(calls), len(products)) == (3, 21)
    assert all(any(c["ts"] <= p["ts"] <= c["ts"] + c["dur"] for c in calls) for p in products)


def test_profiling_a_step_changes_nothing(net, step, x, state_of):
    before = state_of(net)
    assert "0.conv" in hz.profile(step, x, repeat=1).table(by="module")
    assert state_of(net) == before


def test_a_profile_of_eager_code_says_what_to_do(net, x):
    with hz.profile() as profile:
        net(x)
    assert "hybridize the model" in str(profile)


@BOTH_MODES
@pytest.mark.parametrize("value, words", [(-1.0, "log made NaN"), (0.0, "log made an infinity")])
def test_detect_nan_names_the_line(mode, value, words, line_of):
    def run(x):
        y = x * 2
        z = hz.log(y)
        return hz.tanh(z).sum()

    with hz.detect_nan():
        assert mode(run)(hz.tensor([0.5])).item() == 0
        with pytest.raises(FloatingPointError, match=words) as caught:
            mode(run)(hz.tensor([1.0, value]))
    assert caught.value.location.line == line_of(run, "hz.log")
    assert not np.isnan(mode(run)(hz.tensor([0.0])).item())


@BOTH_MODES
def test_detect_nan_sees_the_backward_pass(mode):
    x = hz.zeros((2,)).requires_grad_()
    with hz.detect_nan(), pytest.raises(hz.HybridizeError, match="infinity"):
        mode(lambda x: hz.sqrt(x).sum())(x).backward()


@BOTH_MODES
def test_detect_nan_lets_a_mask_through_and_prints_once(mode, capsys):
    def attend(x):
        print("attending")
        return hz.nn.functional.softmax(hz.where(x > 0, x, float("-inf")), dim=0)

    with hz.detect_nan():
        assert mode(attend)(hz.tensor([1.0, -1.0])).numpy().tolist() == [1, 0]
    assert capsys.readouterr().out == "attending\n"


def test_a_pass_is_off_only_within_the_block(net, x):
    def kernels():
        with hz.profile() as profile:
            np.testing.assert_allclose(net(x).numpy(), expected, rtol=1e-4, atol=1e-5)
        assert len(profile.kernels) == len(hz.explain(net, x).kernels)
        return len(profile.kernels)

    expected = net(x).numpy()
    net.hybridize()
    fused = kernels()
    with hz.compile_options(disable=["fuse"]):
        assert kernels() > fused
    assert kernels() == fused
    with pytest.raises(hz.HybridizeError, match="fold_batch_norm"):
        hz.compile_options(disable=["fold"])


def test_each_pass_that_changes_the_graph_is_written_once(net, x, tmp_path):
    with hz.compile_options(dump=tmp_path, disable="winograd"):
        net.hybridize()(x)
        net(x)
    (folder,) = tmp_path.iterdir()
    texts = {path.stem[3:]: path.read_text() for path in sorted(folder.glob("*.txt"))}
    assert {"captured", "fold_batch_norm", "channels_last", "fuse"} <= set(texts)
    assert "hoist" not in texts  # there is no loop to hoist from
    assert "batch_norm(" in texts["captured"] and "batch_norm(" not in texts["fold_batch_norm"]
    assert len(list(folder.glob("*.dot"))) == len(texts)


def messages(caplog, component):
    return [r.getMessage() for r in caplog.records if r.name == f"hybridize.{component}"]


def test_each_component_has_its_own_level(net, x, caplog):
    hz.set_log("kernels=debug")
    net(x)
    assert caplog.records == []
    net.hybridize()(x)
    lines = messages(caplog, "kernels")
    assert sum(line.startswith("conv2d + batch_norm + add + relu") for line in lines) == 2
    assert len(lines) == len(caplog.records)
    with pytest.raises(hz.HybridizeError, match="components"):
        hz.set_log("kernel=debug")


def test_a_capture_is_logged_with_its_cause(caplog):
    hz.set_log("capture=info")
    double = hz.to_static(lambda x: x * 2)
    for x in (hz.ones((2,)), hz.ones((3,)), hz.ones((2, 2))):
        double(x)
    first, second = messages(caplog, "capture")
    assert "first call" in first and "x" in second.split(":")[-1]


@pytest.mark.parametrize(
    "environment, levels",
    [
        ({"GLOG_v": "4"}, [logging.DEBUG] * 3),
        ({"GLOG_vmodule": "trace*=4,other=9"}, [logging.DEBUG, 0, 0]),
        ({"GLOG_v": "1", "GLOG_vmodule": "operator=0"}, [0, 0, logging.INFO]),
        ({"GLOG_v": "0"}, [0, 0, 0]),
    ],
)
def test_glog_settings(environment, levels):
    _log.apply_glog(environment)
    names = ("ops", "kernels", "capture")
    assert [logging.getLogger(f"hybridize.{name}").level for name in names] == levels


def test_the_environment_switches_everything_on(tmp_path):
    script = (
        "import hybridize as hz\n"
        "hz.nn.BatchNorm2d(2)(hz.ones((2, 2, 2, 2)))\n"
        "f = hz.to_static(lambda x: hz.log(hz.sin(x)))\n"
        "f(hz.ones((2,)))\n"
        "f(-hz.ones((2,)))\n"
    )
    (tmp_path / "script.py").write_text(script)
    settings = {"LOG": "debug", "DUMP": "passes", "DISABLE_PASSES": "fuse", "DETECT_NAN": "1"}
    environment = os.environ | {f"HYBRIDIZE_{name}": value for name, value in settings.items()}
    command = [sys.executable, "script.py"]
    log = subprocess.run(
        command, env=environment, cwd=tmp_path, capture_output=True, text=True
    ).stderr
    assert log.count("none is fused") == 1 and "hybridize()" in log
    assert "hybridize.ops: batch_norm(float32[2, 2, 2, 2]" in log
    assert "hybridize.kernels: sin -> float32[2] at script.py:3" in log
    assert "script.py:3: log made NaN" in log
    assert (tmp_path / "passes" / "graph001" / "00_captured.dot").exists()
