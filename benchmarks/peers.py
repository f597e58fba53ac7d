"""The other frameworks, each set up for the lowest latency on all cores."""

import io
import warnings

import numpy as np
from timing import THREADS


def torch_twin(ours, theirs):
    """Give a PyTorch module our module's weights and mode."""
    import torch

    torch.set_num_threads(THREADS)
    theirs.load_state_dict({k: torch.tensor(v.numpy()) for k, v in ours.state_dict().items()})
    return theirs.train(ours.training)


def onnx_bytes(module, *inputs):
    """PyTorch's export, with the sizes fixed, which suits the peers best."""
    import torch

    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module, tuple(map(torch.tensor, inputs)), file, dynamo=False)
    return file.getvalue()


def onnx_runtime(model):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = THREADS, 3
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    names = [item.name for item in session.get_inputs()]
    return lambda *inputs: session.run(None, dict(zip(names, inputs, strict=True)))[0]


def openvino(model, precision="f32", shape=None):
    import openvino as ov

    core = ov.Core()
    graph = core.read_model(model)
    if shape is not None:
        graph.reshape({item.any_name: list(shape) for item in graph.inputs})
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": precision}
    settings |= {"INFERENCE_NUM_THREADS": THREADS, "ENABLE_CPU_PINNING": False}
    request = core.compile_model(graph, "CPU", settings).create_infer_request()
    return lambda *inputs: request.infer(inputs, share_inputs=True, share_outputs=True)[0]


def jax_weights(module):
    import jax.numpy as jnp

    return {name: jnp.asarray(np.asarray(value).T) for name, value in module.state_dict().items()}


def jax_lstm_cell(weights, name, x, state):
    import jax

    gates = x @ weights[f"{name}.weight_ih"] + state[0] @ weights[f"{name}.weight_hh"]
    i, f, g, o = jax.numpy.split(
        gates + weights[f"{name}.bias_ih"] + weights[f"{name}.bias_hh"], 4, -1
    )
    c = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jax.numpy.tanh(g)
    return jax.nn.sigmoid(o) * jax.numpy.tanh(c), c
