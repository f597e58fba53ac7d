"""The error that scripts catch, and the folder that they keep downloads in."""

from __future__ import annotations

import os

from hybridize._errors import HybridizeError
from hybridize.compat._common import module_hooks

__all__ = ["MXNetError", "data_dir"]

MXNetError = HybridizeError


def data_dir() -> str:
    return os.environ.get("MXNET_HOME", os.path.join(os.path.expanduser("~"), ".mxnet"))


__getattr__, __dir__ = module_hooks(__name__)
