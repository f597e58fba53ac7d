"""A file that was read before is called without its graph, which is still there when it is needed."""

import io
import pickle
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_import.support import floats, parse

import hybridize as hz
from hybridize._formats.hz.archive import write_archive
from hybridize._formats.save import as_model

X = floats(3, 4)


def write_onnx(path, weight=0, order=(3, 2, 1, 0)):
    steps = "".join(f"h{i + 1} = MatMul(t{i}, w)\nt{i + 1} = Tanh(h{i + 1})\n" for i in range(30))
    text = f"""g (float[n, 4] t0) => (float[] y, float[] z) {{
        {steps} kept = Dropout(t30)\n y = Gather<axis = 1>(kept, order)\n z = Add(t1, t2) }}"""
    onnx.save(parse(text, w=floats(4, 4, seed=weight) / 2, order=np.array(order)), path)
    return path


def expected(path):
    return onnxruntime.InferenceSession(path).run(None, {"t0": X})


def is_pending(model):
    return model._program.model.entries["forward"].inference.graph.is_pending


@pytest.fixture(params=[".onnx", ".hz"])
def warm(request, tmp_path):
    """A file that has been loaded and called, and what it gives."""
    path = write_onnx(tmp_path / "net.onnx")
    hz.save(hz.load(path), tmp_path / "net.hz", labels=list("abcd"))
    hz.load(path.with_suffix(request.param))(X)
    return path.with_suffix(request.param), expected(path)


def test_a_call_reads_no_node(warm):
    path, wanted = warm
    model = hz.load(path)
    np.testing.assert_allclose([y.numpy() for y in model(X)], wanted, atol=1e-5)
    assert [spec.shape for spec in model.inputs + model.outputs] == [("n", 4)] * 3
    assert model.labels == (list("abcd") if path.suffix == ".hz" else None)
    assert is_pending(model)


def test_a_new_process_imports_no_compiler_and_no_protobuf(warm):
    script = "import sys, hybridize as hz; hz.load(sys.argv[1])(hz.ones(2, 4)); print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", script, warm[0]], text=True).split()
    assert "hybridize._formats.outlines" in imported
    assert not {"onnx", "google", "hybridize._compiler.pipeline"}.intersection(imported)


def test_all_else_gets_the_graph_that_a_first_load_gets(warm, tmp_path, monkeypatch):
    def facts():
        file, trained = io.BytesIO(), hz.load(warm[0])
        write_archive(as_model(hz.load(warm[0]), None, True), file)
        trained(X)[0].sum().backward()
        hz.manual_seed(0)
        others = hz.load(warm[0]).train(), pickle.loads(pickle.dumps(hz.load(warm[0])))
        return file.getvalue(), trained.w.grad.tolist(), [m(X)[0].tolist() for m in others]

    found = facts()
    monkeypatch.setattr("hybridize._formats.hz.archive.noted", lambda key: None)
    monkeypatch.setattr("hybridize._formats.onnx.opening.noted", lambda key: None)
    assert found == facts()


def test_chosen_outputs_do_not_run_the_whole_graph_s_code(warm):
    path, wanted = warm
    np.testing.assert_allclose(hz.load(path, outputs="z")(X).numpy(), wanted[1], atol=1e-5)


@pytest.mark.parametrize("change", [{"weight": 1}, {"order": (0, 1, 3, 2)}])
def test_a_changed_onnx_file_gives_its_own_results(tmp_path, change):
    hz.load(write_onnx(tmp_path / "net.onnx"))(X)
    path = write_onnx(tmp_path / "net.onnx", **change)
    np.testing.assert_allclose(hz.load(path)(X)[0].numpy(), expected(path)[0], atol=1e-5)


def test_damage_is_found_in_a_file_that_was_read_before(tmp_path):
    path = tmp_path / "net.hz"
    hz.save(hz.load(write_onnx(tmp_path / "net.onnx")), path)
    weight = hz.load(path).w.numpy().tobytes()
    path.write_bytes(path.read_bytes().replace(weight, bytes(len(weight))))
    with pytest.raises(hz.FormatError, match="checksum"):
        hz.load(path)
