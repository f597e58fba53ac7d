"""Loading holds each weight once, owes nothing to the file afterwards, and imports little."""

import struct
import subprocess
import sys
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.numpy
from onnx_import.support import parse

import hybridize as hz

WEIGHT = np.random.default_rng(0).standard_normal((1024, 2048)).astype(np.float32)
SAMPLE = Path(__file__).with_name("data") / "version1.hz"


def proto():
    return parse("g (float[n, 1024] x) => (float[] y) { y = MatMul(x, weight) }", weight=WEIGHT)


def write_hz(path):
    layer = hz.nn.Linear(2048, 1024, bias=False)
    layer.load_state_dict({"weight": WEIGHT})
    hz.save(layer, path, [hz.InputSpec((None, 2048))])


def write_params(path):
    array = struct.pack("<Iiiqqiii", 0xF993FAC9, 0, 2, *WEIGHT.shape, 1, 0, 0) + WEIGHT.tobytes()
    path.write_bytes(
        struct.pack("<QQQ", 0x112, 0, 1) + array + struct.pack("<QQ", 1, 6) + b"weight"
    )


WRITERS = {
    "w.hz": write_hz,
    "w.onnx": lambda path: onnx.save(proto(), path),
    "external.onnx": lambda path: onnx.save(proto(), path, save_as_external_data=True),
    "w.safetensors": lambda path: safetensors.numpy.save_file({"weight": WEIGHT}, path),
    "w.params": write_params,
}


def read(path):
    return hz.load(path).state_dict() if path.suffix in (".hz", ".onnx") else hz.load_weights(path)


@pytest.mark.parametrize("name", WRITERS)
def test_a_weight_is_held_once_and_outlives_its_file(tmp_path, name):
    WRITERS[name](tmp_path / name)
    read(tmp_path / name)  # so that imports are not counted
    tracemalloc.start()
    try:
        found = read(tmp_path / name)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert WEIGHT.nbytes <= peak < 1.25 * WEIGHT.nbytes
    for file in tmp_path.iterdir():
        with file.open("r+b") as stream:
            stream.write(bytes(file.stat().st_size))
    np.testing.assert_array_equal(found["weight"], WEIGHT)


def test_an_archive_that_was_zipped_again_gives_the_same_weights(tmp_path):
    wanted = hz.load_weights(SAMPLE)
    for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        with zipfile.ZipFile(SAMPLE) as old, zipfile.ZipFile(tmp_path / "w.hz", "w", method) as new:
            for name in old.namelist():
                with new.open(name, "w", force_zip64=True) as member:  # adds a field to the header
                    member.write(old.read(name))
        np.testing.assert_equal(hz.load_weights(tmp_path / "w.hz"), wanted)


def test_loading_a_hz_file_imports_no_writer_and_no_importer():
    script = "import sys, hybridize; hybridize.load(sys.argv[1]); print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", script, SAMPLE], text=True).split()
    ours = ["making", "onnx", "operators", "save", "weights"]
    unwanted = {"onnx", "safetensors", *(f"hybridize._formats.{name}" for name in ours)}
    assert "hybridize._formats.running.module" in imported
    assert not unwanted.intersection(imported)
