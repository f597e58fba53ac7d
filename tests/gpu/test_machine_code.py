"""What can be known without a device: the compiled kernels, and the driver layer's calls."""

import ctypes.util
import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
from gpu import real_models
from gpu.support import EVERY_CASE, GPU, ON_A_REAL_GPU, counting

import hybridize as hz
from hybridize import nn
from hybridize._cuda import compiling, finding
from hybridize._ops.dispatch import hooks

HAS_DRIVER = ctypes.util.find_library("cuda") is not None


@pytest.mark.skipif(not EVERY_CASE, reason="it compiles for minutes")
@pytest.mark.parametrize("name", real_models.MODELS)
def test_real_networks_fit_and_use_tensor_cores(name):
    report = real_models.MODELS[name]()
    for architecture in real_models.SHARED_BYTES:
        kernels = real_models.compiled(report, architecture)
        assert kernels and not list(real_models.faults(kernels, architecture))


def test_resnet50_takes_few_launches_and_never_waits():
    net, x = hz.models.resnet50().eval().cuda().hybridize(), hz.zeros(1, 3, 224, 224).cuda()
    with mock.patch.object(hooks.open_gpu(GPU), "launch"), hz.no_grad():
        net(x)
        with counting() as counts:
            net(x)
    assert 54 <= counts.launches <= 60 and counts.waits == counts.copies == 0


def test_explain_needs_no_gpu(monkeypatch):
    monkeypatch.setenv("HYBRIDIZE_CUDA", "sm_90")
    net = nn.Sequential(nn.Conv2d(16, 16, 1), nn.BatchNorm2d(16), nn.ReLU()).eval()
    report = hz.explain(net, hz.zeros(1, 16, 4, 4), device="cuda")
    kernel = report.kernels[0]
    assert report.target == "sm_90" and kernel.ops == ("conv2d", "batch_norm", "relu")
    assert "tl.dot" in kernel.source and "mma" in kernel.assembly
    assert kernel.resources.registers > 0 == kernel.resources.spilled_bytes
    assert "bytes of shared memory" in str(report) and "@triton.jit" in str(report)


@pytest.mark.skipif(
    HAS_DRIVER or not shutil.which("cc"), reason="needs a C compiler, and no driver"
)
def test_the_driver_layer_on_a_stand_in(tmp_path):
    command = [sys.executable, Path(__file__).with_name("stand_in_driver.py"), tmp_path]
    environment = os.environ | {"HYBRIDIZE_CUDA": ""}
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert done.stdout == "ok\n", done.stderr


@pytest.mark.skipif(HAS_DRIVER or ON_A_REAL_GPU, reason="there is a driver")
def test_no_driver(monkeypatch):
    monkeypatch.delenv("HYBRIDIZE_CUDA")
    assert not hz.cuda.is_available() and hz.cuda.device_count() == 0
    with pytest.raises(NotImplementedError, match="There is no NVIDIA driver"):
        hz.ones(2).cuda()


@pytest.mark.skipif(ON_A_REAL_GPU, reason="the device is open already")
def test_a_missing_extra(monkeypatch):
    monkeypatch.delenv("HYBRIDIZE_CUDA")
    monkeypatch.setattr(finding, "triton_version", compiling.triton_version.__wrapped__)
    absent = compiling.importlib.metadata.PackageNotFoundError
    with mock.patch("importlib.metadata.version", side_effect=absent):
        assert not hz.cuda.is_available()
        with pytest.raises(NotImplementedError, match=r"pip install 'hybridize\[cuda\]'"):
            hz.ones(2).cuda()
