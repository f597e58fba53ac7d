import numpy as np
import onnx
import pytest
from onnx_import.support import floats, parse

import hybridize as hz
from hybridize import onnx_backend

SUM = "g (float[n, 3] x, int64[1] axes) => (float[] total) { total = ReduceSum(x, axes) }"


def test_an_input_that_decides_the_axes_may_change_between_runs():
    prepared = onnx_backend.prepare(parse(SUM))
    for rows, axis in [(2, 0), (2, 1), (5, 0)]:
        outputs = prepared.run({"x": floats(rows, 3), "axes": [axis]})
        expected = floats(rows, 3).sum(axis, keepdims=True)
        np.testing.assert_allclose(outputs["total"], expected, atol=1e-6, strict=True)


def test_load_says_where_such_a_model_runs(tmp_path):
    onnx.save(parse(SUM), tmp_path / "sum.onnx")
    with pytest.raises(hz.FormatError, match="axes must be known.*onnx_backend"):
        hz.load(tmp_path / "sum.onnx")


def test_an_input_may_replace_its_initializer():
    prepared = onnx_backend.prepare(parse(SUM, axes=[0]))
    assert prepared.run(floats(2, 3))[0].shape == (1, 3)
    assert prepared.run({"x": floats(2, 3), "axes": [1]})[0].shape == (2, 1)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([floats(2, 3)], "'axes' is missing"),
        ([floats(2, 4), [0]], "'x' must have shape"),
        ([np.zeros((2, 3)), [0]], "must be float32"),
        ({"z": 1}, "no input .*z"),
    ],
)
def test_bad_inputs_are_named(inputs, message):
    with pytest.raises(hz.HybridizeError, match=message):
        onnx_backend.run_model(parse(SUM), inputs)


def test_run_node():
    node = onnx.helper.make_node("Gemm", ["a", "b"], ["y"], transB=1)
    (result,) = onnx_backend.run_node(node, [floats(2, 3), floats(4, 3)])
    np.testing.assert_allclose(result, floats(2, 3) @ floats(4, 3).T, atol=1e-6)


def test_devices_and_compatibility():
    assert onnx_backend.supports_device("CPU") and not onnx_backend.supports_device("CUDA:0")
    assert onnx_backend.is_compatible(parse(SUM))
    assert not onnx_backend.is_compatible(parse(SUM.replace("ReduceSum", "local.Sum")))
    with pytest.raises(hz.HybridizeError, match="CUDA"):
        onnx_backend.prepare(parse(SUM), "CUDA")
