"""Building small ONNX models, and comparing ours with ONNX Runtime."""

import io
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from hybridize._formats.onnx.read import import_onnx
from hybridize._formats.onnx.scanning import scan
from hybridize._formats.running.module import LoadedModel


def parse(text, opset=18, **initializers):
    """A model from ONNX's text form, without the header."""
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]>'
    model = onnx.parser.parse_model(header + text)
    for name, array in initializers.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    return model


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def load(model, **options):
    return LoadedModel(import_onnx(model, **options))


def graph_of(model):
    model = model if isinstance(model, onnx.ModelProto) else scan(Path(model))
    return import_onnx(model).entries["forward"].inference.graph


def op_names(model):
    return [node.op.name for node in graph_of(model).walk()]


def runtime(model):
    """ONNX Runtime, as a function of the inputs in order."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    data = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    session = onnxruntime.InferenceSession(data, options)
    names = [value.name for value in session.get_inputs()]
    return lambda *inputs: session.run(None, dict(zip(names, map(np.asarray, inputs), strict=True)))


def assert_close(results, expected):
    """Equal within 1e-4 of the outputs' scale."""
    results = results if isinstance(results, tuple | list) else [results]
    for result, wanted in zip(map(np.asarray, results), expected, strict=True):
        assert (result.dtype, result.shape) == (wanted.dtype, wanted.shape)
        if wanted.dtype.kind == "f":
            scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
            np.testing.assert_allclose(result, wanted, rtol=0, atol=1e-4 * scale)
        else:
            np.testing.assert_array_equal(result, wanted)


def assert_matches_runtime(model, *calls):
    ours, theirs = load(model), runtime(model)
    for inputs in calls:
        assert_close(ours(*map(np.asarray, inputs)), theirs(*inputs))


def exported(module, inputs, free, opset=17):
    """What PyTorch exports. `free` has, for each input, the names of its free axes."""
    import torch

    names = [f"x{index}" for index in range(len(inputs))]
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module.eval(),
            tuple(map(torch.as_tensor, inputs)),
            file,
            input_names=names,
            dynamic_axes=dict(zip(names, free, strict=True)),
            opset_version=opset,
            dynamo=False,
        )
    return onnx.load_from_string(file.getvalue())
