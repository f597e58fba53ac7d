"""What to write in place of PyTorch's and NumPy's names that hybridize does not have."""

from __future__ import annotations

from typing import NoReturn

from hybridize._namespace import MissingNameError

NO_HALVES = "Tensors have no 16-bit floats. For speed, use hybridize(precision='bfloat16')."
_GRADIENTS = "Use hz.grad(loss, x) to see a gradient, or hz.Function to change one."
_COMPILING = "Use module.hybridize() or hz.to_static(function), and hz.save to write a file."
_USE_NUMPY = "Compute it with NumPy, from x.numpy(); in a graph, inside an hz.eager function."
_FOR_BOTH = {
    "addmm": "Write bias + a @ b.",
    "cdist": "Write hz.norm(a[..., :, None, :] - b[..., None, :, :], axis=-1).",
    "cross": "Use hz.linalg.cross.",
    "fmod": "Write hz.sign(x) * (abs(x) % abs(y)).",
    "frac": "Write x - hz.trunc(x).",
    "index_fill": "Assign to a copy: y = x.clone(), then y[:, index] = value.",
    "index_put": "Assign to a copy: y = x.clone(), then y[indices] = values.",
    "masked_scatter": "Assign to a copy: y = x.clone(), then y[mask] = values.",
    "mv": "Write matrix @ vector.",
    "nanmean": "Write hz.where(hz.isnan(x), 0, x).sum() / (~hz.isnan(x)).sum().",
    "nansum": "Write hz.where(hz.isnan(x), 0, x).sum().",
    "rot90": "Write x.flip(1).swapaxes(0, 1) for one turn.",
    **dict.fromkeys(
        ("kthvalue", "median", "percentile", "quantile"),
        "Sort and index: the lower median of a vector is hz.sort(x)[(len(x) - 1) // 2].",
    ),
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
    "autograd": "Use hz.grad, hz.Function and hz.no_grad.",
    "cuda": "There is no GPU back end. To use a GPU, export with hz.save(model, 'model.onnx').",
    "distributions": "Draw with hz.random, as in hz.random.categorical(logits).",
    "onnx": "Use hz.save(model, 'model.onnx') and hz.load('model.onnx').",
    "utils": "Datasets and loaders are in hz.data, and recomputation is hz.checkpoint.",
    **dict.fromkeys(("compile", "export", "jit"), _COMPILING),
    **dict.fromkeys(("amp", "autocast", "bfloat16", "float16", "half"), NO_HALVES),
}
FOR_TENSOR = {
    **_FOR_BOTH,
    "grad_fn": "Use x.is_leaf and x.requires_grad.",
    "unfold": "For windows of a vector, write x[starts[:, None] + hz.arange(size)].",
    "detach_": "Write x = x.detach().",
    **dict.fromkeys(("register_hook", "retain_grad"), _GRADIENTS),
    **{
        f"{name}_": f"A tensor keeps its shape. Write x = x.{name}(...)."
        for name in ("squeeze", "t", "transpose", "unsqueeze")
    },
}


class Missing:
    """An attribute that is not there. A `__getattr__` would slow every lookup on tensors."""

    def __init__(self, message: str) -> None:
        self.message = message

    def __get__(self, instance: object, owner: type | None = None) -> NoReturn:
        raise MissingNameError(self.message)
