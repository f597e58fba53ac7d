"""Gluon's layers."""

# ruff: noqa: F401
from __future__ import annotations

from hybridize.compat._common import publish_imports
from hybridize.compat.mxnet.gluon.block import Block, HybridBlock, SymbolBlock
from hybridize.compat.mxnet.gluon.nn._basic import *  # noqa: F403
from hybridize.compat.mxnet.gluon.nn._windows import *  # noqa: F403

__getattr__, __dir__ = publish_imports(globals())
