"""Tensors, the ops on them, and the dispatcher that runs or records those ops.

Each op is one record: type rule, NumPy evaluation and gradient rule. Importing the package fills
`OPS`, the table of all of them by name.
"""

# `tensor` comes first: the other modules need its class, and it needs them only when called.
from hybridize._ops.tensor import Tensor  # isort: skip
from hybridize._marks import trust_module
from hybridize._ops import activations, control, convolution, normalization, pooling  # noqa: F401
from hybridize._ops.elementwise import Elementwise
from hybridize._ops.op import OPS
from hybridize._ops.reductions import ArgReduce, Reduce

# These take their printed name from an attribute.
OPS.update(elementwise=Elementwise, reduce=Reduce, arg_reduce=ArgReduce)

__all__ = ["OPS", "Tensor"]

trust_module(__name__)
