"""Every op, exported, against its NumPy evaluation, with ONNX Runtime as the judge."""

import numpy as np
import onnx
import onnxruntime
import pytest
from formats.graph_cases import CASES, model_of

from hybridize._formats.hz.attributes import STORED_OPS
from hybridize._formats.onnx.write.export import export_onnx
from hybridize._ops.replay import evaluate_graph


def session_of(proto):
    onnx.checker.check_model(proto, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(proto.SerializeToString(), options)


@pytest.mark.parametrize("name", CASES)
def test_runtime_agrees_with_numpy(name):
    function, inputs, fixed = CASES[name]
    model = model_of(function, inputs[0], fixed)
    graph = model.entries["forward"].inference.graph
    session = session_of(export_onnx(model))
    for arrays in inputs:
        found = session.run(None, {f"x{i}": x for i, x in enumerate(arrays)})
        for got, wanted, value in zip(
            found, evaluate_graph(graph, arrays), graph.results, strict=True
        ):
            note = f"{value.producer and value.producer.op} of {[x.shape for x in arrays]}"
            if wanted.dtype.kind != "f" or "nextafter" in note:
                np.testing.assert_array_equal(got, wanted, note, strict=True)
            else:
                near = 0 if name.startswith("elementwise") and "sigmoid" not in note else 1e-4
                np.testing.assert_allclose(got, wanted, 1e-4, near, err_msg=note, strict=True)


def test_cases_cover_every_op():
    models = [model_of(function, inputs[0], fixed) for function, inputs, fixed in CASES.values()]
    used = {type(n.op) for m in models for n in m.entries["forward"].inference.graph.walk()}
    assert {name for name, op in STORED_OPS.items() if op not in used} == {"print", "yield"}


def test_a_check_inside_a_loop_fails_with_its_message():
    function, inputs, _ = CASES["growing"]
    session = session_of(export_onnx(model_of(function, inputs[0])))
    with pytest.raises(Exception, match="ValueError: Too many trips"):
        session.run(["y3"], {"x0": inputs[0][0], "x1": np.array(9)})
