"""Datasets and loaders."""

# ruff: noqa: F401
from __future__ import annotations

from hybridize.compat._common import publish_imports
from hybridize.compat.mxnet.gluon.data import vision
from hybridize.compat.mxnet.gluon.data._datasets import ArrayDataset, Dataset, SimpleDataset
from hybridize.compat.mxnet.gluon.data._loader import *  # noqa: F403
from hybridize.data import Sampler

__getattr__, __dir__ = publish_imports(globals())
