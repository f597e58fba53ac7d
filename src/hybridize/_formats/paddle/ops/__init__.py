"""Paddle's operators, with the names and the order of operands that Paddle 3 gives them.

A tuple holds several results. A list is one result, a list of tensors.
"""

from hybridize._formats.paddle.ops import (  # noqa: F401
    arithmetic,
    creating,
    detection,
    images,
    layers,
    selecting,
    shaping,
    tensor_arrays,
)
from hybridize._formats.paddle.ops.registry import OPERATORS

__all__ = ["OPERATORS"]
