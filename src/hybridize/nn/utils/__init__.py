"""Gradient clipping, and ragged sequences in `rnn`."""

from hybridize._namespace import publish
from hybridize.nn.utils import rnn
from hybridize.nn.utils._clipping import clip_grad_norm_, clip_grad_value_

__all__ = ["clip_grad_norm_", "clip_grad_value_", "rnn"]
publish(globals(), {".*_norm|parametri.*": "Compute the weight from its parameters in forward."})
