"""What `hz.load` does with ONNX files, good and bad."""

import random

import numpy as np
import onnx
import pytest
from onnx_import.support import assert_close, floats, graph_of, load, parse, runtime

import hybridize as hz
from hybridize import onnx_backend

NET = """g (float[n, 2, h, w] image, float[n] unused) => (float[] y) {
    scales = Constant<value_floats = [1.0, 1.0, 2.0, 2.0]>()
    features = Conv(image, weight)
    normal = BatchNormalization(features, scale, shift, mean, variance)
    active = Relu(normal)
    larger = Resize(active, "", scales)
    y = Dropout(larger)
}"""
IMAGE = floats(2, 2, 5, 6)


def net():
    vectors = {name: abs(floats(3, seed=i)) for i, name in enumerate(["scale", "shift", "mean"])}
    return parse(NET, weight=floats(3, 2, 3, 3), variance=np.ones(3, np.float32), **vectors)


def expected():
    return runtime(net())(IMAGE, floats(2))


def saved(model, folder):
    path = folder / "net.onnx"
    path.write_bytes(model.SerializeToString())
    return path


def test_a_file_loads_converts_and_keeps_its_names(tmp_path):
    model = hz.load(saved(net(), tmp_path))
    assert [(spec.name, spec.shape) for spec in model.inputs] == [("image", ("n", 2, "h", "w"))]
    assert set(model.state_dict()) == {"weight", "scale", "shift", "mean", "variance"}
    assert {name for name, _ in model.named_parameters()} == {"weight", "scale", "shift"}
    assert_close(model(image=IMAGE), expected())
    hz.save(model, tmp_path / "net.hz")
    assert_close(hz.load(tmp_path / "net.hz")(IMAGE), expected())


def test_nodes_carry_our_operation_names():
    sources = {node.source.module: node.source.operation for node in graph_of(net()).nodes}
    wanted = {"features": "conv2d", "normal": "batch_norm", "active": "relu"}
    assert wanted.items() <= sources.items()


def test_training_restores_dropout_and_batch_statistics(without_compiling):
    model = load(net()).train()
    before = np.array(model.state_dict()["mean"])
    result = model(IMAGE)
    result.sum().backward()
    features = np.asarray(load(net(), outputs=["features"])(IMAGE))
    blended = 0.9 * before + 0.1 * features.mean((0, 2, 3))
    np.testing.assert_allclose(model.state_dict()["mean"], blended, rtol=1e-5)
    assert all(np.asarray(parameter.grad).any() for parameter in model.parameters())
    assert (np.asarray(result) != np.asarray(model(IMAGE))).any()


def test_training_leaves_statistics_that_are_shared_alone(without_compiling):
    proto = net()
    proto.graph.node[2].input[2] = "mean"
    model = load(proto).train()
    before = np.array(model.state_dict()["mean"])
    model(IMAGE)
    np.testing.assert_array_equal(model.state_dict()["mean"], before)
    assert (np.asarray(model.state_dict()["variance"]) != 1).all()


def test_inner_outputs_need_only_their_own_operators():
    model = parse("g (float[2] x) => (float[2] y) { h = Neg(x)  y = local.Mystery(h) }")
    np.testing.assert_array_equal(load(model, outputs=["h"])(floats(2)), -floats(2))
    with pytest.raises(hz.HybridizeError, match="no value named .*nowhere"):
        load(model, outputs=["nowhere"])


def test_all_that_is_unsupported_is_listed_at_once(tmp_path):
    text = """g (complex64[2] x, bool flag) => (float[2] y) {
        a = local.Mystery(x)
        b = Relu<leak = 1>(a)
        y = If(flag) <
            then_branch = t () => (float[] p) { p = TfIdfVectorizer(b) },
            else_branch = e () => (float[] q) { q = local.Mystery(b) }>
    }"""
    with pytest.raises(hz.FormatError) as caught:
        hz.load(saved(parse(text), tmp_path))
    parts = ["net.onnx", "local.Mystery (2 times)", "leak of Relu", "TfIdfVectorizer", "complex64"]
    assert all(part in str(caught.value) for part in parts)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ('y = Pad<mode = "mirror">(x, pads)', "mode='mirror' is not implemented"),
        ("y = Add(x, missing)", "'missing' is used, but nothing defines it"),
        ("a = Neg(y)  y = Neg(a)", "cycle"),
        ("y = Add(x)", "has 1 inputs"),
        ("y = Add(x, pads)", "one element type"),
        ("y = Transpose<perm = [3]>(x)", "Transpose.*out of range"),
        ("y = Reshape(x, pads)", "Reshape.*cannot be reshaped"),
        ("y = Softmax<axis = 0.5>(x)", "wrong type"),
    ],
)
def test_a_bad_node_is_named(body, cause):
    with pytest.raises(hz.FormatError, match=cause):
        load(parse(f"g (float[2] x) => (float[] y) {{ {body} }}", pads=[1, 1]))


def test_a_newer_opset_is_refused():
    with pytest.raises(hz.FormatError, match="opset 999, which is newer"):
        load(parse("g (float[2] x) => (float[2] y) { y = Neg(x) }", 999))


def test_weights_stored_as_half_floats_are_widened():
    text = "g (float[3] x) => (float[3] y) { wide = Cast<to = 1>(w)  y = Add(x, wide) }"
    weight = floats(3).astype(np.float16)
    np.testing.assert_array_equal(load(parse(text, w=weight))(floats(3)), floats(3) + weight)


def test_a_model_in_half_floats_computes_in_float32():
    text = """g (float16[n, 3] x) => (float16[n, 2] y) {
        half = Constant<value = float16 {14336}>()
        size = Shape(x)
        zeros = ConstantOfShape<value = float16[1] {0}>(size)
        same = Add(x, zeros)  product = MatMul(same, w)  y = Mul(product, half)
    }"""
    model, x = parse(text, w=floats(3, 2).astype(np.float16)), floats(4, 3).astype(np.float16)
    (wanted,) = runtime(model)(x)
    found = load(model)(x)
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, wanted, rtol=2e-3)
    np.testing.assert_allclose(onnx_backend.run_model(model, [x])[0], wanted, 2e-3, strict=True)


def test_inputs_that_no_output_needs_may_be_given_or_left_out(tmp_path):
    text = "g (float[n] a, int64[n] mask, float[n] b) => (float[n] y) { y = Sub(a, b) }"
    path = saved(parse(text), tmp_path)
    specs = [hz.InputSpec((2,)), hz.InputSpec((2,), "int64"), hz.InputSpec((2,))]
    hz.save(hz.load(path), tmp_path / "net.hz")
    hz.save(hz.load(path), tmp_path / "again.onnx")
    a, mask, b = hz.tensor([5.0, 7.0]), hz.tensor([1, 0]), hz.ones(2)
    assert hz.load(tmp_path / "again.onnx")(a, b).tolist() == [4, 6]
    for model in (hz.load(path), hz.load(path, input_spec=specs), hz.load(tmp_path / "net.hz")):
        results = model(a, b), model(a, mask, b), model(a, mask, b=b), model(a, b, mask=mask)
        assert [y.tolist() for y in results] == [[4, 6]] * 4
        with pytest.raises(hz.HybridizeError, match="takes the inputs"):
            model(a, mask=mask)


@pytest.mark.parametrize("data_type", [onnx.TensorProto.FLOAT, onnx.TensorProto.INT4])
def test_a_declared_size_is_checked_before_it_is_allocated(data_type):
    model = parse("g () => (float[] y) { y = Cast<to = 1>(w) }", w=floats(4))
    model.graph.initializer[0].dims[0], model.graph.initializer[0].data_type = 1 << 40, data_type
    with pytest.raises(hz.FormatError, match="'w'"):
        load(model)


def test_damage_gives_a_format_error_or_a_model(tmp_path, without_compiling):
    data, path, rng, refused = net().SerializeToString(), tmp_path / "net.onnx", random.Random(0), 0
    for _ in range(400):
        damaged = bytearray(data)
        damaged[rng.randrange(len(data))] = rng.randrange(256)
        path.write_bytes(damaged)
        try:
            hz.load(path)
        except hz.FormatError as error:
            assert "net.onnx" in str(error)
            refused += 1
    assert refused > 50
    for length in range(0, len(data) - 16, 7):
        path.write_bytes(data[:length])
        with pytest.raises(hz.FormatError, match="net.onnx"):
            hz.load(path)


@pytest.fixture
def external(tmp_path):
    path = tmp_path / "model" / "net.onnx"
    path.parent.mkdir()
    onnx.save(net(), path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    return path


def test_external_data_is_read(external):
    assert_close(hz.load(external)(IMAGE), expected())


def test_short_or_missing_external_data_is_refused(external):
    data = external.with_name("weights.bin")
    data.write_bytes(data.read_bytes()[:-4])
    with pytest.raises(hz.FormatError, match="that file has"):
        hz.load(external)
    data.unlink()
    with pytest.raises(hz.FormatError, match="weights.bin.*missing"):
        hz.load(external)


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_external_data_stays_in_the_folder(external, way):
    outside = external.with_name("weights.bin").rename(external.parent.parent / "weights.bin")
    external.with_name("link.bin").symlink_to(outside)
    location = {"relative": "../weights.bin", "absolute": str(outside), "link": "link.bin"}[way]
    model = onnx.load(external, load_external_data=False)
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = location
    with pytest.raises(hz.FormatError, match="outside the model's folder"):
        hz.load(saved(model, external.parent))


def test_external_data_is_read_from_a_hub_cache(external, tmp_path):
    snapshot, blobs = (tmp_path / "models--a--b" / name for name in ("snapshots/main", "blobs"))
    for folder in (snapshot, blobs):
        folder.mkdir(parents=True)
    for index, file in enumerate(list(external.parent.iterdir())):
        (snapshot / file.name).symlink_to(file.rename(blobs / str(index)))
    assert_close(hz.load(snapshot / "net.onnx")(IMAGE), expected())
