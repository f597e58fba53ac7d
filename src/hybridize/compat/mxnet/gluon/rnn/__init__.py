"""Recurrent cells and layers."""

from __future__ import annotations

from hybridize.compat._common import publish_imports
from hybridize.compat.mxnet.gluon.rnn._cells import *  # noqa: F403
from hybridize.compat.mxnet.gluon.rnn._layers import *  # noqa: F403
from hybridize.compat.mxnet.gluon.rnn._modifiers import *  # noqa: F403

__getattr__, __dir__ = publish_imports(globals())
