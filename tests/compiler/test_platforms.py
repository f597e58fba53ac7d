"""Machines on which the best code, or any, cannot be made."""

import subprocess
import sys

import llvmlite.binding as llvm
import pytest

from hybridize._cpu import target

# Other libraries are imported first: they would look for parts of Python that only Windows has.
WINDOWS = """
import ctypes, logging, os, random, shutil, subprocess, sys, tempfile, time
import llvmlite.binding, numpy, pytest
sys.platform = "win32"
del os.register_at_fork, os.fork, os.sched_getaffinity, time.CLOCK_MONOTONIC
import hybridize as hz

net = hz.nn.Sequential(hz.nn.Conv2d(32, 32, 3), hz.nn.BatchNorm2d(32), hz.nn.MaxPool2d(2))
x = hz.randn(4, 32, 32, 32)
hz.optim.Adam(net.parameters()).minimize(net(x).square().mean())
assert net[0].weight.grad.abs().sum() > 0
with pytest.raises(NotImplementedError, match="Linux, macOS or WSL"):
    net.hybridize()(x)
os.environ["HYBRIDIZE_DISABLE"] = "1"
assert net(x).shape == (4, 32, 15, 15)
"""


def test_windows_has_imperative_mode_and_says_what_native_code_needs():
    done = subprocess.run([sys.executable, "-c", WINDOWS], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.skipif(not target.host_target().is_x86, reason="only x86 is asked for its features")
def test_a_cpu_with_unknown_features_gets_generic_code(monkeypatch):
    def unknown():
        raise RuntimeError("failed to get host cpu features.")

    monkeypatch.setattr(llvm, "get_host_cpu_features", unknown)
    assert target.supported_names.__wrapped__() == ["generic"]
