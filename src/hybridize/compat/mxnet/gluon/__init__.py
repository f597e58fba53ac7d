"""Gluon."""

from __future__ import annotations

from hybridize.compat._common import module_hooks
from hybridize.compat.mxnet.gluon import (
    block,
    contrib,
    data,
    loss,
    nn,
    parameter,
    rnn,
    trainer,
    utils,
)
from hybridize.compat.mxnet.gluon.block import Block, HybridBlock, SymbolBlock
from hybridize.compat.mxnet.gluon.parameter import Constant, Parameter, ParameterDict
from hybridize.compat.mxnet.gluon.trainer import Trainer

__all__ = [
    "Block",
    "Constant",
    "HybridBlock",
    "Parameter",
    "ParameterDict",
    "SymbolBlock",
    "Trainer",
    "block",
    "contrib",
    "data",
    "loss",
    "nn",
    "parameter",
    "rnn",
    "trainer",
    "utils",
]
__getattr__, __dir__ = module_hooks(__name__)
