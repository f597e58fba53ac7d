"""`mx.npx`: the operators that NumPy lacks, and the switch for NumPy mode."""

# ruff: noqa: F401
from __future__ import annotations

from collections.abc import Callable
from typing import Any

from hybridize.compat._common import publish
from hybridize.compat.mxnet._array import invoke, unwrap, wrap
from hybridize.compat.mxnet.context import cpu, cpu_pinned, current_context, gpu, num_gpus
from hybridize.compat.mxnet.ndarray import _files
from hybridize.compat.mxnet.ndarray._creation import waitall
from hybridize.compat.mxnet.ndarray._files import save
from hybridize.compat.mxnet.numpy import random
from hybridize.compat.mxnet.numpy._array import ndarray
from hybridize.compat.mxnet.util import is_np_array, is_np_shape, reset_np, set_np, use_np

_SAME = """
relu sigmoid erf softmax log_softmax batch_dot one_hot pick topk smooth_l1 gather_nd reshape_like
shape_array slice cast gammaln erfinv
"""
_OPERATORS = {name: name for name in _SAME.split()} | {
    "activation": "Activation",
    "arange_like": "_contrib_arange_like",
    "batch_flatten": "Flatten",
    "batch_norm": "BatchNorm",
    "convolution": "Convolution",
    "deconvolution": "Deconvolution",
    "dropout": "Dropout",
    "embedding": "Embedding",
    "fully_connected": "FullyConnected",
    "layer_norm": "LayerNorm",
    "leaky_relu": "LeakyReLU",
    "multibox_detection": "_contrib_MultiBoxDetection",
    "multibox_prior": "_contrib_MultiBoxPrior",
    "multibox_target": "_contrib_MultiBoxTarget",
    "pooling": "Pooling",
    "rnn": "RNN",
    "roi_pooling": "ROIPooling",
    "sequence_mask": "SequenceMask",
}


def _function_for(op: str) -> Callable[..., Any]:
    def function(*args: Any, **kwargs: Any) -> Any:
        return wrap(unwrap(invoke(op, *args, **kwargs)), ndarray)

    return function


def load(file: Any) -> Any:
    found = _files.load(file)
    if isinstance(found, dict):
        return {name: ndarray(array.tensor) for name, array in found.items()}
    return wrap(unwrap(found), ndarray)


globals().update({name: _function_for(op) for name, op in _OPERATORS.items()})
_IMPORTED = """
cpu cpu_pinned current_context gpu num_gpus waitall save random is_np_array is_np_shape reset_np set_np
use_np
"""
__getattr__, __dir__ = publish(globals(), also=_IMPORTED)
