"""Gradient clipping, normalised weights, and ragged sequences in `rnn`."""

from hybridize._namespace import publish
from hybridize.nn.utils import rnn
from hybridize.nn.utils._clipping import clip_grad_norm_, clip_grad_value_
from hybridize.nn.utils._computed_weights import (
    remove_spectral_norm,
    remove_weight_norm,
    spectral_norm,
    weight_norm,
)

__all__ = [
    "clip_grad_norm_",
    "clip_grad_value_",
    "remove_spectral_norm",
    "remove_weight_norm",
    "rnn",
    "spectral_norm",
    "weight_norm",
]
publish(
    globals(),
    {"parametri.*": "Use weight_norm or spectral_norm, or compute the weight in forward."},
)
