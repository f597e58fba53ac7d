"""`mx.contrib`."""

# ruff: noqa: F401
from __future__ import annotations

from hybridize.compat._common import publish_imports
from hybridize.compat.mxnet.contrib import text
from hybridize.compat.mxnet.ndarray import contrib as ndarray

nd = ndarray
__getattr__, __dir__ = publish_imports(globals())
