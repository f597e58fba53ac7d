"""`mx.np.linalg`."""

from __future__ import annotations

from hybridize.compat._common import module_hooks
from hybridize.compat.mxnet.numpy._array import function_for

__all__ = ["norm"]

norm = function_for("norm")
__getattr__, __dir__ = module_hooks(__name__)
