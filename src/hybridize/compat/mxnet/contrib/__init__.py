"""`mx.contrib`."""

# ruff: noqa: F401
from __future__ import annotations

from hybridize.compat._common import publish_imports
from hybridize.compat._namespaces import lacking as _lacking
from hybridize.compat._namespaces import namespace as _namespace
from hybridize.compat.mxnet.contrib import text
from hybridize.compat.mxnet.ndarray import contrib as ndarray

nd = ndarray

amp = _namespace(
    "mxnet.contrib.amp", **_lacking("mxnet.contrib.amp", "init init_trainer scale_loss")
)

__getattr__, __dir__ = publish_imports(globals())
