"""Datasets and loaders."""

from __future__ import annotations

from hybridize.compat._common import module_hooks
from hybridize.compat.mxnet.gluon.data import vision
from hybridize.compat.mxnet.gluon.data._datasets import ArrayDataset, Dataset, SimpleDataset
from hybridize.compat.mxnet.gluon.data._loader import (
    BatchSampler,
    DataLoader,
    RandomSampler,
    SequentialSampler,
)
from hybridize.data import Sampler

__all__ = [
    "ArrayDataset",
    "BatchSampler",
    "DataLoader",
    "Dataset",
    "RandomSampler",
    "Sampler",
    "SequentialSampler",
    "SimpleDataset",
    "vision",
]
__getattr__, __dir__ = module_hooks(__name__)
