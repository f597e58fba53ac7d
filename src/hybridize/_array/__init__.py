"""The public functions on tensors, all made of the ops in `_ops`."""

from hybridize._marks import trust_module

trust_module(__name__)
