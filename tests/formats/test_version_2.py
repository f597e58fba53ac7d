"""Files with narrow weights and generators: the stored sample, damage, and export."""

import json
import zipfile
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import safetensors.numpy
from formats.test_bad_files import first
from native import normal

import hybridize as hz
from hybridize import nn
from hybridize._formats.hz.archive import write_members

SAMPLE = Path(__file__).with_name("data") / "version2.hz"
RECORDED = dict(np.load(SAMPLE.with_suffix(".npz")))


def edited(path, change):
    """The sample with right checksums, after `change(its graph, its weights)`."""
    with zipfile.ZipFile(SAMPLE) as archive:
        graph = json.loads(archive.read("graph.json"))
        weights = safetensors.numpy.load(archive.read("weights.safetensors"))
    change(graph, weights)
    members = {"graph.json": json.dumps(graph).encode()}
    with open(path, "wb") as file:
        write_members(members | {"weights.safetensors": safetensors.numpy.save(weights)}, file)
    return path


def dequantize(graph):
    return first(graph, "dequantize", "forward")["attributes"]


def test_a_version_2_file_gives_its_recorded_items():
    tokens, scores = zip(*hz.load(SAMPLE)(RECORDED["ids"], 6), strict=True)
    assert list(tokens) == RECORDED["tokens"].tolist()
    # Whether a product rounds its other operand to 8 bits depends on the CPU.
    np.testing.assert_allclose([s.numpy() for s in scores], RECORDED["scores"], atol=0.01)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda g, w: dequantize(g).update(format="int3"), "int3"),
        (lambda g, w: dequantize(g).update(format="float16"), "is not a weight"),
        (lambda g, w: dequantize(g).update(shape=[4096, 64]), "is not a weight"),
        (lambda g, w: dequantize(g).update(shape=[256, -64]), "is not a weight"),
        (lambda g, w: dequantize(g).update(shape=[]), "is not a weight"),
        (lambda g, w: w.update({"up.weight": w["up.weight"][:8]}), "the graph needs"),
        (lambda g, w: w.update({"up.weight": w["up.weight"].view("f4")}), "the graph needs"),
        (lambda g, w: w.pop("table.weight"), "no tensor 'table.weight'"),
    ],
)
def test_narrow_weights_that_do_not_fit_are_refused(tmp_path, change, words):
    with pytest.raises(hz.FormatError, match=words):
        hz.load(edited(tmp_path / "bad.hz", change))


def test_any_bits_are_weights_and_indices_are_still_checked(tmp_path):
    model = hz.load(edited(tmp_path / "odd.hz", lambda g, w: w["up.weight"].fill(0xFFFFFFFF)))
    assert np.isnan(next(model([1], 1))[1].numpy()).all()
    with pytest.raises(IndexError):
        next(model([256], 1))


def version_of(path):
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read("graph.json"))["version"]


@pytest.mark.parametrize("format", ["bfloat16", "int4"])
def test_narrow_weights_are_exported_to_onnx(tmp_path, format):
    net, x = nn.Linear(128, 128), normal(3, 128)
    hz.save(net, tmp_path / "net.hz", [hz.InputSpec([None, 128])], weights=format)
    loaded = hz.load(tmp_path / "net.hz")
    hz.save(loaded, tmp_path / "net.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "net.onnx")
    (found,) = session.run(None, {session.get_inputs()[0].name: x})
    np.testing.assert_allclose(found, loaded(x).numpy(), atol=0.02)
    assert 0 < np.abs(found - net(hz.tensor(x)).numpy()).max() < 0.3
    assert version_of(tmp_path / "net.hz") == 2


@pytest.mark.parametrize(("is_causal", "version"), [(False, 1), (True, 2)])
def test_a_file_has_the_oldest_version_that_holds_it(tmp_path, is_causal, version):
    def attend(x):
        return nn.functional.scaled_dot_product_attention(x, x, x, is_causal=is_causal)

    hz.save(attend, tmp_path / "net.hz", [hz.InputSpec([None, 4])])
    assert version_of(tmp_path / "net.hz") == version
