"""NumPy mode, symbols and what libraries import, against values recorded from MXNet."""

import gzip
import json
import struct

import numpy as np
import pytest
from compat import gluon_numpy_cases as cases

import hybridize as hz
from hybridize.compat import mxnet as mx

RECORDED = json.loads(cases.RECORDED.read_text())


@pytest.fixture(autouse=True)
def classic_mode_afterwards():
    yield
    mx.npx.reset_np()


def assert_as_recorded(name, value):
    for got, want in zip(cases.described(value), RECORDED[name], strict=True):
        assert (name, got[:3]) == (name, want[:3])
        np.testing.assert_allclose(got[3], want[3], rtol=1e-4, atol=2e-5, err_msg=name)


def function_of(text):
    return eval(f"lambda F, x, i: {text}", {"np": mx.np, "npx": mx.npx, "gluon": mx.gluon})


@pytest.mark.parametrize("text", cases.IN_NUMPY_MODE)
def test_expression(text):
    mx.npx.set_np()
    assert_as_recorded(text, function_of(text)(None, *cases.operands(mx.np)))


def test_expressions_in_one_graph():
    mx.npx.set_np()
    texts = [text for text in cases.IN_NUMPY_MODE[::8] if "gluon" not in text]
    block = mx.gluon.nn.HybridLambda(function_of(f"[{', '.join(texts)}]"))
    block.hybridize()
    for text, value in zip(texts, block(*cases.operands(mx.np)), strict=True):
        assert_as_recorded(text, value)
    assert block.captures == 1


@pytest.mark.parametrize(
    ("name", "hybrid"), [(n, False) for n in cases.PROGRAMS] + [(n, True) for n in cases.HYBRID]
)
def test_program(name, hybrid):
    assert_as_recorded(name, cases.PROGRAMS[name](mx, hybrid))


def test_a_saved_scalar_keeps_its_shape(tmp_path):
    mx.npx.save(tmp_path / "x", {"x": mx.np.array(3)})
    assert repr(mx.npx.load(tmp_path / "x")) == "{'x': array(3.)}"


def test_datasets_come_from_local_files(tmp_path):
    vision = mx.gluon.data.vision
    with pytest.raises(hz.HybridizeError, match="cannot be fetched"):
        vision.MNIST(tmp_path)
    images = struct.pack(">4I", 2051, 2, 2, 3) + bytes(range(12))
    (tmp_path / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
    labels = tmp_path / "train-labels-idx1-ubyte.gz"
    labels.write_bytes(gzip.compress(struct.pack(">2I", 2049, 2) + bytes([7, 4])))
    image, label = vision.FashionMNIST(tmp_path)[1]
    assert (image.asnumpy()[..., 0].tolist(), label) == ([[6, 7, 8], [9, 10, 11]], 4)
    labels.write_bytes(gzip.compress(struct.pack(">2I", 2049, 2) + bytes([7])))
    with pytest.raises(hz.HybridizeError, match="damaged"):
        vision.MNIST(tmp_path)
    (tmp_path / "test_batch.bin").write_bytes(bytes([5] + [1] * 1024 + [2] * 1024 + [3] * 1024))
    image, label = vision.CIFAR10(tmp_path, train=False)[0]
    assert (image.asnumpy()[9, 9].tolist(), label) == ([1, 2, 3], 5)


def test_pretrained_weights_come_from_a_local_file(tmp_path):
    make, x = mx.gluon.model_zoo.vision.mobilenet0_25, mx.nd.ones((1, 3, 8, 8))
    with pytest.raises(hz.HybridizeError, match="cannot be fetched"):
        make(pretrained=True, root=tmp_path)
    net = make()
    net.initialize(mx.init.Xavier(magnitude=40))
    wanted = net(x).asnumpy()
    net.save_parameters(tmp_path / "mobilenet0.25-0123abcd.params")
    np.testing.assert_array_equal(make(pretrained=True, root=tmp_path)(x).asnumpy(), wanted)


def test_an_imported_model_ignores_its_label(tmp_path):
    nodes = [{"op": "null", "name": name, "inputs": []} for name in ("data", "softmax_label")]
    nodes.append({"op": "SoftmaxOutput", "name": "softmax", "inputs": [[0, 0], [1, 0]]})
    path = tmp_path / "net-symbol.json"
    path.write_text(json.dumps({"nodes": nodes, "heads": [[2, 0]]}))
    model, x = hz.load(path), hz.zeros((1, 2))
    for found in (model(x), model(x, hz.ones(1)), model(data=x, softmax_label=None)):
        assert found.tolist() == [[0.5, 0.5]]


def test_only_a_near_name_is_suggested():
    with pytest.raises(hz.HybridizeError, match=r"has no mxnet.gluon.nn.yolo_box\.$"):
        _ = mx.gluon.nn.yolo_box
