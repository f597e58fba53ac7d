"""Counting and numbering tokens. Pretrained embeddings are not covered."""

# ruff: noqa: F401
from __future__ import annotations

from hybridize.compat._common import publish_imports
from hybridize.compat.mxnet.contrib.text import utils, vocab

__getattr__, __dir__ = publish_imports(globals())
