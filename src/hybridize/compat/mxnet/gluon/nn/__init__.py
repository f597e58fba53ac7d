"""Gluon's layers."""

from __future__ import annotations

from hybridize.compat._common import module_hooks
from hybridize.compat.mxnet.gluon.block import Block, HybridBlock, SymbolBlock
from hybridize.compat.mxnet.gluon.nn import _basic, _windows
from hybridize.compat.mxnet.gluon.nn._basic import *  # noqa: F403
from hybridize.compat.mxnet.gluon.nn._windows import *  # noqa: F403

__all__ = ["Block", "HybridBlock", "SymbolBlock"]
__all__ += _basic.__all__ + _windows.__all__
__getattr__, __dir__ = module_hooks(__name__)
