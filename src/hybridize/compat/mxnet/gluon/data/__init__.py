"""Datasets and loaders."""

# ruff: noqa: F401
from __future__ import annotations

from hybridize.compat._common import publish_imports
from hybridize.compat._namespaces import gathered as _gathered
from hybridize.compat._namespaces import lacking as _lacking
from hybridize.compat._namespaces import namespace as _namespace
from hybridize.compat.mxnet.gluon.data import _datasets, _loader, vision
from hybridize.compat.mxnet.gluon.data._datasets import ArrayDataset, Dataset, SimpleDataset
from hybridize.compat.mxnet.gluon.data._loader import *  # noqa: F403
from hybridize.data import Sampler

dataset = _namespace(
    "mxnet.gluon.data.dataset", **_gathered(_datasets, "ArrayDataset Dataset SimpleDataset")
)
sampler = _namespace(
    "mxnet.gluon.data.sampler",
    Sampler=Sampler,
    **_gathered(_loader, "BatchSampler RandomSampler SequentialSampler"),
)
dataloader = _namespace(
    "mxnet.gluon.data.dataloader",
    DataLoader=_loader.DataLoader,
    **dict.fromkeys(("default_batchify_fn", "default_mp_batchify_fn"), _loader._batchify),
    **_lacking("mxnet.gluon.data.dataloader", "_MultiWorkerIter"),
)

__getattr__, __dir__ = publish_imports(globals())
