"""What a public module shows, and what it says of PyTorch's names that it lacks."""

from __future__ import annotations

import importlib
import re
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from hybridize._array.advice import MissingNameError


def _refuse(module: str, name: str, advice: Mapping[str, str]) -> NoReturn:
    message = f"module {module!r} has no attribute {name!r}"
    if name.startswith("_"):
        raise AttributeError(message)
    texts = (text for pattern, text in advice.items() if re.fullmatch(pattern, name))
    raise MissingNameError(f"{message}. {next(texts, 'dir() of the module lists what it has.')}")


def _imported(package: str, name: str, homes: Sequence[str]) -> Any:
    """A class from the first of a package's modules that has it, or else a module."""
    for home in homes if name[0].isupper() else ():
        if found := vars(importlib.import_module(f"{package}.{home}")).get(name):
            return found
    return importlib.import_module(f"{package}.{name}")


def publish(
    namespace: dict[str, Any], advice: Mapping[str, str] | None = None, homes: Sequence[str] = ()
) -> None:
    """Make `dir` of a module list only its `__all__`, and explain the names that are missing.

    The keys of `advice` are patterns for whole names. Public names that the module has not
    defined are imported from its `homes` on first use.
    """

    def find(name: str) -> Any:
        if name not in namespace["__all__"]:
            _refuse(namespace["__name__"], name, advice or {})
        namespace[name] = _imported(namespace["__name__"], name, homes)
        return namespace[name]

    namespace.update(__getattr__=find, __dir__=lambda: list(namespace["__all__"]))


# For both `nn` and `nn.functional`.
LAYER_ADVICE = {
    r".*3d": "Layers have one or two spatial axes. Fold the depth into the batch or the channels.",
    r"(Distributed)?DataParallel|parallel": "Use hz.distributed.average_gradients, under mpiexec.",
    r"SyncBatchNorm": "Use BatchNorm2d, which takes its statistics from each rank's own batch.",
    r"EmbeddingBag|embedding_bag": "Take the sum or mean of an embedding along the bag's axis.",
    r"LazyInstanceNorm.d": "Use InstanceNorm1d or InstanceNorm2d, with num_features.",
    r"Softmax2d": "Use Softmax(dim=-3).",
    r"upsample.*": "Use interpolate.",
    r"multi_head_attention_forward": "Use nn.MultiheadAttention or scaled_dot_product_attention.",
    r"[a-z].*_": "Use the function without the underscore, with inplace=True if it takes that.",
    r".*(Loss|_loss)": "Write this loss with tensor operations, which get their own gradients.",
}
