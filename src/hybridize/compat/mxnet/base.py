"""The error that scripts catch, the folder of their downloads, and what libraries import."""

from __future__ import annotations

import os

import numpy as np

from hybridize._errors import HybridizeError
from hybridize.compat._common import listed, module_hooks

__all__ = ["MXNetError", "data_dir", "integer_types", "numeric_types", "py_str", "string_types"]

MXNetError = HybridizeError
string_types, integer_types = (str,), (int, np.int32, np.int64)
numeric_types = (float, int, np.generic)
py_str, _as_list = bytes.decode, listed


def data_dir() -> str:
    return os.environ.get("MXNET_HOME", os.path.join(os.path.expanduser("~"), ".mxnet"))


__getattr__, __dir__ = module_hooks(__name__)
