"""The sample programs, through a file and a fresh process, and through ONNX Runtime."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from formats.test_onnx_ops import session_of
from programs import oracle

import hybridize as hz

PROGRAMS = oracle.load(Path(oracle.__file__).with_name("control_flow.py"))
PROGRAMS.xp = hz
each_program = pytest.mark.parametrize("case", PROGRAMS.CASES, ids=lambda case: case.name)

RUN_ALL = """
import pathlib, sys, traceback
import numpy as np
import hybridize as hz

for path in sorted(pathlib.Path(sys.argv[1]).glob("*.hz")):
    try:
        model = hz.load(path)
        for given in path.parent.glob(path.stem + ".*.in.npz"):
            result = model(*np.load(given).values())
            outputs = result if isinstance(result, tuple) else (result,)
            np.savez(str(given).replace(".in.", ".out."), *map(np.asarray, outputs))
    except Exception:
        path.with_suffix(".error").write_text(traceback.format_exc())
"""


def spec_of(case):
    return [hz.InputSpec([None] * x.ndim, x.dtype) for x in case.inputs[0]]


def assert_expected(case, arguments, found):
    for got, wanted in zip(found, oracle.expected(PROGRAMS, case, arguments), strict=True):
        assert (got.shape, got.dtype.kind) == (wanted.shape, wanted.dtype.kind)
        np.testing.assert_allclose(got, wanted, **oracle.VALUES)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")
    for case in PROGRAMS.CASES:
        try:
            hz.save(case.fn, folder / f"{case.name}.hz", spec_of(case))
        except hz.HybridizeError as error:
            (folder / f"{case.name}.error").write_text(str(error))
        for number, arguments in enumerate(case.inputs):
            np.savez(folder / f"{case.name}.{number}.in.npz", *arguments)
    subprocess.run([sys.executable, "-c", RUN_ALL, folder], check=True, cwd=folder, timeout=600)
    return folder


@each_program
def test_program_runs_from_its_file_in_a_fresh_process(case, folder):
    failure = folder / f"{case.name}.error"
    assert not failure.exists(), failure.read_text()
    for number, arguments in enumerate(case.inputs):
        assert_expected(case, arguments, np.load(folder / f"{case.name}.{number}.out.npz").values())


@each_program
def test_program_runs_in_onnx_runtime(case, tmp_path):
    hz.save(case.fn, tmp_path / "program.onnx", spec_of(case))
    session = session_of(onnx.load(tmp_path / "program.onnx"))
    for arguments in case.inputs:
        feed = {port.name: x for port, x in zip(session.get_inputs(), arguments, strict=True)}
        assert_expected(case, arguments, session.run(None, feed))
