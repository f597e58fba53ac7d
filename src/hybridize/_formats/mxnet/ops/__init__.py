"""MXNet's operators: tensors by position, attributes by keyword, under MXNet's own names."""

from hybridize._formats.mxnet.ops import (  # noqa: F401
    arithmetic,
    detection,
    images,
    layers,
    sampling,
    selecting,
    sequences,
    shaping,
    targets,
)
from hybridize._formats.mxnet.ops.registry import OPERATORS

__all__ = ["OPERATORS"]
