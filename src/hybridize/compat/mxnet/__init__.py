"""MXNet 1.x and Gluon on hybridize: `from hybridize.compat import mxnet as mx`."""

# ruff: noqa: F401
from __future__ import annotations

from hybridize.compat._common import publish_imports
from hybridize.compat.mxnet import (
    autograd,
    base,
    context,
    contrib,
    gluon,
    image,
    initializer,
    io,
    lr_scheduler,
    metric,
    model,
    module,
    ndarray,
    numpy,
    numpy_extension,
    optimizer,
    random,
    symbol,
    util,
)
from hybridize.compat.mxnet.base import MXNetError
from hybridize.compat.mxnet.context import Context, cpu, cpu_pinned, current_context, gpu

nd, sym, init, mod, img = ndarray, symbol, initializer, module, image
np, npx = numpy, numpy_extension
__version__ = "1.9.1"
__getattr__, __dir__ = publish_imports(globals())
