"""What to write in place of PyTorch's names that hybridize does not have."""

from __future__ import annotations

from typing import Any, NoReturn

from hybridize._errors import HybridizeError
from hybridize._ops.tensor import Tensor

_NO_HALVES = "Tensors have no 16-bit floats. For speed, use hybridize(precision='bfloat16')."
_GRADIENTS = "Use hz.grad(loss, x) to see a gradient, or hz.Function to change one."
_COMPILING = "Use module.hybridize() or hz.to_static(function), and hz.save to write a file."
_FOR_MODULE = {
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
    **dict.fromkeys(("amp", "autocast", "bfloat16", "float16", "half"), _NO_HALVES),
}
_FOR_TENSOR = {
    "detach_": "Write x = x.detach().",
    **dict.fromkeys(("register_hook", "retain_grad"), _GRADIENTS),
    **{
        f"{name}_": f"A tensor keeps its shape. Write x = x.{name}(...)."
        for name in ("squeeze", "t", "transpose", "unsqueeze")
    },
}


class MissingNameError(HybridizeError, AttributeError):
    """A name that does not exist."""


def refuse_module_name(name: str) -> NoReturn:
    message = f"module 'hybridize' has no attribute {name!r}"
    if name in _FOR_MODULE:
        raise MissingNameError(f"{message}. {_FOR_MODULE[name]}")
    raise AttributeError(message)


class _Missing:
    """An attribute that is not there. A `__getattr__` would slow every lookup on tensors."""

    def __init__(self, message: str) -> None:
        self.message = message

    def __get__(self, instance: Any, owner: Any = None) -> NoReturn:
        raise MissingNameError(self.message)


def install() -> None:
    for name, advice in _FOR_TENSOR.items():
        setattr(Tensor, name, _Missing(f"A tensor has no attribute {name!r}. {advice}"))
