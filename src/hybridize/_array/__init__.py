"""The public functions on tensors, all made of the ops in `_ops`."""
