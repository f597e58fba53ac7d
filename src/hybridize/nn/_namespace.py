"""What a public module shows, and what it says of PyTorch's names that it lacks."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, NoReturn

from hybridize._array.advice import MissingNameError


def publish(namespace: dict[str, Any], advice: Mapping[str, str] | None = None) -> None:
    """Make `dir` of a module list only its `__all__`, and explain the names that are missing.

    The keys of `advice` are patterns for whole names.
    """

    def refuse(name: str) -> NoReturn:
        message = f"module {namespace['__name__']!r} has no attribute {name!r}"
        if name.startswith("_"):
            raise AttributeError(message)
        for pattern, text in (advice or {}).items():
            if re.fullmatch(pattern, name):
                raise MissingNameError(f"{message}. {text}")
        raise MissingNameError(f"{message}. dir() of the module lists what it has.")

    namespace.update(__getattr__=refuse, __dir__=lambda: list(namespace["__all__"]))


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
