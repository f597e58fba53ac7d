"""`mx.np`: MXNet's NumPy mode."""

# ruff: noqa: F401
from __future__ import annotations

import numpy as _numpy

from hybridize.compat._common import publish_imports
from hybridize.compat.mxnet.numpy import _array, _functions, linalg, random
from hybridize.compat.mxnet.numpy._array import ndarray
from hybridize.compat.mxnet.numpy._creation import *  # noqa: F403

_NUMPYS = """
float16 float32 float64 int8 int32 int64 uint8 bool_ dtype pi e inf nan newaxis finfo iinfo
set_printoptions
"""
globals().update({name: getattr(_numpy, name) for name in _NUMPYS.split()})
globals().update({name: _array.function_for(name) for name in _functions.FUNCTIONS})
__getattr__, __dir__ = publish_imports(globals())
