"""Tensors, the ops on them, and the dispatcher that runs or records those ops.

Each op is one record: type rule, NumPy evaluation and gradient rule. Importing the package fills
`OPS`, the table of all of them by name.

Gradient rules are written in other ops, so these modules import each other. Within that cycle they
import modules, not names, and any of them can be imported first.
"""

from hybridize._marks import trust_module
from hybridize._ops import (  # noqa: F401
    activations,
    attention,
    control,
    convolution,
    narrow,
    normalization,
    pooling,
    yielding,
)
from hybridize._ops.elementwise import Elementwise
from hybridize._ops.op import OPS
from hybridize._ops.reductions import ArgReduce, Reduce
from hybridize._ops.tensor import Tensor

# These take their printed name from an attribute.
OPS.update(elementwise=Elementwise, reduce=Reduce, arg_reduce=ArgReduce)

__all__ = ["OPS", "Tensor"]

trust_module(__name__)
