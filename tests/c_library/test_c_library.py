import ctypes
import itertools
import platform
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from native import normal

import hybridize as hz
from hybridize import nn
from hybridize._c_library import build_library
from hybridize._formats.save import as_model

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
CROSS, QEMU = shutil.which("aarch64-linux-gnu-gcc"), shutil.which("qemu-aarch64")
IMAGES = [hz.InputSpec(["N", 3, None, None])]


def build(folder, net, spec, cpu=None, compiler="cc", runner=()):
    """Returns a function that runs a C program linked with the model."""
    build_library(as_model(net, spec), folder, "net", cpu)
    source = Path(__file__).with_name("caller.c")
    flags = ["-Wall", "-Werror", "-I.", "-L.", "-lnet", f"-Wl,-rpath,{folder}"]
    subprocess.run([compiler, source, "-o", "caller", *flags], cwd=folder, check=True)

    def call(x, weights="net.weights"):
        command = [*runner, folder / "caller", folder / weights, *map(str, x.shape)]
        return subprocess.run(command, input=x.tobytes(), capture_output=True)

    return call


def printed(done):
    assert done.returncode == 0, done
    return [np.array(line.split(), np.float32) for line in done.stdout.splitlines()]


def assert_classifies(call, net, x):
    expected = net(hz.tensor(x)).numpy().ravel()
    first, second = printed(call(x))
    np.testing.assert_allclose(first, expected, atol=1e-4 * np.abs(expected).max())
    np.testing.assert_array_equal(first, second)


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.cell, self.out = nn.Embedding(9, 6), nn.GRUCell(6, 5), nn.Linear(5, 9)
        self.register_buffer("calls", hz.zeros((1,)))

    def forward(self, state):
        assert state.max() < 100, "the state is too large"
        self.calls += 1
        tokens = [hz.ones((1,), dtype=hz.int64)]
        while tokens[-1] != 0 and len(tokens) < 12:
            state = self.cell(self.embed(tokens[-1]), state)
            tokens.append(hz.argmax(self.out(state), axis=1))
        return hz.concat(tokens), hz.sin(state).sum() + self.calls[0]


def assert_decodes(call, net):
    state = normal(1, 5)
    expected = [part.numpy() for _ in range(2) for part in net(hz.tensor(state))]
    for got, want in zip(printed(call(state)), expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-5)


def test_resnet50_with_free_sizes_and_no_versioned_symbol(tmp_path):
    net = hz.models.resnet50().eval()
    call = build(tmp_path, net, IMAGES)
    for shape in ((1, 3, 64, 64), (2, 3, 37, 51)):
        assert_classifies(call, net, normal(*shape))
    library = (tmp_path / "libnet.so").read_bytes()
    assert b"GLIBC_" not in library and b"libpython" not in library
    assert not hasattr(ctypes.CDLL(str(tmp_path / "libnet.so")), "hz_run")


def test_a_decoding_loop_with_state_and_its_errors(tmp_path):
    net = Decoder().eval()
    call = build(tmp_path, net, [hz.InputSpec([1, 5])])
    assert_decodes(call, net)
    for x, status, reason in (
        (normal(1, 5) + 200, 1, b"the state is too large"),
        (normal(1, 6), 2, b"sizes"),
        (normal(5), 2, b"float32 with 2 axes"),
    ):
        done = call(x)
        assert (done.returncode, reason in done.stdout) == (status, True)
    whole = (tmp_path / "net.weights").read_bytes()
    for damaged in (whole[:-1], whole + b"0", b"", whole[:40] + bytes(8) + whole[48:]):
        (tmp_path / "damaged").write_bytes(damaged)
        assert call(normal(1, 5), "damaged").returncode == 16
    assert call(normal(1, 5), "missing").returncode == 16


def test_a_no_data_mark_stays_inside_its_windows(tmp_path):
    net = nn.Conv2d(32, 32, 3, padding=1).eval()
    x = normal(1, 32, 4, 4)
    x[0, :, 0, 0] = -1e9
    scores = nn.Sequential(net, nn.ZeroPad2d((-2, 0, -2, 0)), nn.Flatten()).eval()
    assert_classifies(build(tmp_path, scores, [hz.InputSpec([1, 32, 4, 4])]), scores, x)


def test_each_entry_point_is_a_function(tmp_path):
    first, second, spec = nn.Linear(3, 4), nn.Linear(4, 3), hz.InputSpec
    model = as_model(
        {"encode": first, "decode": second},
        {"encode": [spec([None, 3])], "decode": [spec([None, 4])]},
    )
    library, header, _ = build_library(model, tmp_path, "2 way")
    for name in ("model_2_way_run_encode", "model_2_way_run_decode"):
        assert name in header.read_text() and hasattr(ctypes.CDLL(str(library)), name)


@pytest.mark.skipif(not (CROSS and QEMU), reason="needs qemu-user and gcc-aarch64-linux-gnu")
def test_neon_under_qemu(tmp_path):
    options = {"cpu": "neon", "compiler": CROSS, "runner": [QEMU, "-L", "/usr/aarch64-linux-gnu"]}
    layers = [
        nn.Conv2d(3, 32, 3),
        nn.BatchNorm2d(32),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(32, 32, 3),
    ]
    layers += [nn.GELU(), nn.Conv2d(32, 32, 3, groups=32), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    net = nn.Sequential(*layers, nn.Linear(32, 7), nn.LogSoftmax(1)).eval()
    assert_classifies(build(tmp_path / "a", net, IMAGES, **options), net, normal(2, 3, 41, 37))
    decoder = Decoder().eval()
    assert_decodes(build(tmp_path / "b", decoder, [hz.InputSpec([1, 5])], **options), decoder)


@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu-user"
)
def test_an_older_cpu_gets_an_error_code(tmp_path):
    call = build(
        tmp_path,
        nn.Linear(3, 2),
        [hz.InputSpec([1, 3])],
        "avx2",
        runner=["qemu-x86_64", "-cpu", "Nehalem"],
    )
    assert call(normal(1, 3)).returncode == 17


class Grower(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("steps", hz.zeros((), dtype=hz.int64))

    def forward(self, x):
        while len(x) < 6:
            self.steps += 1
            x = hz.cat([x, x[-2:].sum()[None] + hz.rand(1)])
            yield self.steps.item(), x


def stubborn(x):
    try:
        yield 1, x
    finally:
        yield 2, x


def listen(folder, net, wanted):
    build_library(as_model(net, [hz.InputSpec([None])]), folder, "net")
    source = Path(__file__).with_name("listener.c")
    flags = ["-Wall", "-Werror", "-I.", "-L.", "-lnet", f"-Wl,-rpath,{folder}"]
    subprocess.run(["cc", source, "-o", "listener", *flags], cwd=folder, check=True)
    return subprocess.run([folder / "listener", str(wanted)], cwd=folder, capture_output=True)


def test_a_generator_calls_back_until_it_is_closed(tmp_path):
    net, start = Grower(), hz.tensor([1.0, 2.0])
    hz.manual_seed(3)
    found = printed(listen(tmp_path, net, 2))
    expected = [*itertools.islice(net(start), 2), *net(start)]
    assert len(found) == 6
    for got, (steps, x) in zip(found, expected, strict=True):
        np.testing.assert_allclose(got, [steps, *x.tolist()], rtol=1e-6)


def test_a_generator_with_narrow_weights_calls_back(tmp_path):
    wide, deep = nn.Linear(2, 128), nn.Linear(128, 128)

    def steps(x):
        x = wide(x)
        for step in range(20):
            x = deep(x).tanh()
            yield step, x[:3]

    hz.save(steps, tmp_path / "net.hz", [hz.InputSpec([None])], weights="int8")
    net = hz.load(tmp_path / "net.hz")
    assert any(weight.dtype == hz.uint32 for weight in net._program.model.tensors.values())
    expected = [[step, *x.tolist()] for step, x in net([1.0, 2.0])]
    np.testing.assert_allclose(printed(listen(tmp_path, net, 2)), expected[:2] + expected, 1e-6)


def test_a_closed_generator_never_calls_back(tmp_path):
    done = listen(tmp_path, stubborn, 1)
    first, error = done.stdout.splitlines()
    assert (done.returncode, first) == (1, b"1 1 2") and b"after it was closed" in error
