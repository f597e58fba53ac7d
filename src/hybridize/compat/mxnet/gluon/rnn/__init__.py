"""Recurrent cells and layers."""

from __future__ import annotations

from hybridize.compat._common import module_hooks
from hybridize.compat.mxnet.gluon.rnn import _cells, _layers, _modifiers
from hybridize.compat.mxnet.gluon.rnn._cells import *  # noqa: F403
from hybridize.compat.mxnet.gluon.rnn._layers import *  # noqa: F403
from hybridize.compat.mxnet.gluon.rnn._modifiers import *  # noqa: F403

__all__ = _cells.__all__ + _layers.__all__ + _modifiers.__all__
__getattr__, __dir__ = module_hooks(__name__)
