"""Before a real GPU is trusted, one kernel of each main kind must agree with NumPy on it."""

from __future__ import annotations

import numpy as np

from hybridize._compiler.options import Options
from hybridize._errors import DeviceError
from hybridize._ir import TensorType
from hybridize._ops import dispatch, elementwise, reductions
from hybridize._ops.activations import Softmax
from hybridize._ops.convolution import Conv2d
from hybridize._ops.device_array import Gpu
from hybridize._ops.replay import evaluate_graph
from hybridize._ops.tensor import Tensor
from hybridize._ops.trace import trace_function
from hybridize._runtime.executable import Executable

_SHAPES = (70, 45), (45, 67), (2, 5, 9, 7), (19, 5, 3, 3), ()
_TOLERANCE = 2e-5  # of the largest result; products in plain TF32 are ten times further off


def _samples(a: Tensor, b: Tensor, x: Tensor, filters: Tensor, scale: Tensor) -> dict[str, Tensor]:
    convolved = dispatch.apply(Conv2d(padding=(1, 1, 1, 1)), x, filters)
    return {
        "loop": elementwise.tanh(b * scale),
        "product": a @ b,
        "convolution": elementwise.relu(convolved),
        "softmax": dispatch.apply(Softmax(1), a),
        "sum": reductions.sum(x, (0, 2)),
    }


def check(gpu: Gpu) -> None:
    random = np.random.default_rng(0)
    arrays = [np.asarray(random.standard_normal(shape), np.float32) for shape in _SHAPES]
    names: list[str] = []

    def function(*operands: Tensor) -> list[Tensor]:
        samples = _samples(*operands)
        names.extend(samples)
        return list(samples.values())

    graph = trace_function(function, [TensorType(a.dtype, a.shape) for a in arrays])
    results = Executable(graph, options=Options(device=gpu.name)).run(arrays)
    for name, result, expected in zip(names, results, evaluate_graph(graph, arrays), strict=True):
        if not np.abs(np.asarray(result) - expected).max() <= _TOLERANCE * np.abs(expected).max():
            raise DeviceError(
                f"A {name} on {gpu.name} does not give the CPU's result, so that GPU is not used. "
                "Use 'cpu', and please report this with the versions of the driver and of Triton."
            )
