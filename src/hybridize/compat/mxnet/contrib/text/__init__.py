"""Counting and numbering tokens, and their vectors."""

# ruff: noqa: F401
from __future__ import annotations

from hybridize.compat._common import publish_imports
from hybridize.compat.mxnet.contrib.text import embedding, utils, vocab

__getattr__, __dir__ = publish_imports(globals())
