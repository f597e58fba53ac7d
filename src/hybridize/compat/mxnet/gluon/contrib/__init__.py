"""The parts of `gluon.contrib` that the adapter has."""

from __future__ import annotations

from hybridize.compat._common import module_hooks
from hybridize.compat.mxnet.gluon.contrib import nn

__all__ = ["nn"]
__getattr__, __dir__ = module_hooks(__name__)
