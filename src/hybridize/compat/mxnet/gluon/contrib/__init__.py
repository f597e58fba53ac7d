"""The parts of `gluon.contrib` that the adapter has."""

# ruff: noqa: F401
from __future__ import annotations

from hybridize.compat._common import publish_imports
from hybridize.compat.mxnet.gluon.contrib import nn, rnn

__getattr__, __dir__ = publish_imports(globals())
