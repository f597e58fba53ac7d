"""Gluon."""

# ruff: noqa: F401
from __future__ import annotations

from hybridize.compat._common import publish_imports
from hybridize.compat.mxnet.gluon import (
    block,
    contrib,
    data,
    loss,
    model_zoo,
    nn,
    parameter,
    rnn,
    trainer,
    utils,
)
from hybridize.compat.mxnet.gluon.block import Block, HybridBlock, SymbolBlock
from hybridize.compat.mxnet.gluon.parameter import Constant, Parameter, ParameterDict
from hybridize.compat.mxnet.gluon.trainer import Trainer

__getattr__, __dir__ = publish_imports(globals())
