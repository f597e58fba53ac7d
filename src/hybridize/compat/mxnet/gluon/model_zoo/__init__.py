"""Gluon's standard networks."""

# ruff: noqa: F401
from __future__ import annotations

from hybridize.compat._common import publish_imports
from hybridize.compat.mxnet.gluon.model_zoo import model_store, vision

__getattr__, __dir__ = publish_imports(globals())
