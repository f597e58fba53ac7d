"""What to write in place of PyTorch's and NumPy's names that hybridize does not have."""

from __future__ import annotations

from typing import NoReturn

from hybridize._namespace import MissingNameError

NO_HALVES = "Tensors have no 16-bit floats. For speed, use hybridize(precision='bfloat16')."
_GRADIENTS = "Use hz.grad(loss, x) to see a gradient, or hz.Function to change one."
_COMPILING = "Use module.hybridize() or hz.to_static(function), and hz.save to write a file."
_USE_NUMPY = "Compute it with NumPy, from x.numpy(); in a graph, inside an hz.eager function."
_FOR_BOTH = {
    "cross": "Use hz.linalg.cross.",
    "percentile": "Use hz.quantile, with a fraction from 0 to 1.",
    **dict.fromkeys(("det", "histc", "histogram", "inverse", "svd"), _USE_NUMPY),
}
FOR_LINALG = dict.fromkeys(
    (
        "cholesky", "det", "eig", "eigh", "eigvals", "eigvalsh", "inv", "lstsq", "matrix_rank",
        "pinv", "qr", "slogdet", "solve", "svd", "svdvals",
    ),
    f"It needs a factorisation, which hybridize lacks. {_USE_NUMPY}",
)  # fmt: skip
FOR_MODULE = {
    **_FOR_BOTH,
    "array": "Use hz.tensor(data).",
    "fft": _USE_NUMPY,
    "FloatTensor": "Use hz.tensor(data, hz.float32).",
    "LongTensor": "Use hz.tensor(data, hz.int64).",
    "BoolTensor": "Use hz.tensor(data, hz.bool).",
    "Size": "A shape is a plain tuple.",
    "distributions": "Draw with hz.random, as in hz.random.categorical(logits).",
    "onnx": "Use hz.save(model, 'model.onnx') and hz.load('model.onnx').",
    **dict.fromkeys(("compile", "export", "jit"), _COMPILING),
    **dict.fromkeys(("amp", "autocast", "bfloat16", "float16", "half"), NO_HALVES),
}
FOR_TENSOR = {
    **_FOR_BOTH,
    "grad_fn": "Use x.is_leaf and x.requires_grad.",
    **dict.fromkeys(("register_hook", "retain_grad"), _GRADIENTS),
}


class Missing:
    """An attribute that is not there. A `__getattr__` would slow every lookup on tensors."""

    def __init__(self, message: str) -> None:
        self.message = message

    def __get__(self, instance: object, owner: type | None = None) -> NoReturn:
        raise MissingNameError(self.message)
