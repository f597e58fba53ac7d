"""MXNet 1.x and Gluon on hybridize: `from hybridize.compat import mxnet as mx`."""

# ruff: noqa: F401
from __future__ import annotations

from hybridize.compat._common import publish_imports
from hybridize.compat._namespaces import lacking as _lacking
from hybridize.compat._namespaces import namespace as _namespace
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
    name,
    ndarray,
    numpy,
    numpy_extension,
    operator,
    optimizer,
    random,
    rnn,
    symbol,
    test_utils,
    util,
)
from hybridize.compat.mxnet.base import MXNetError
from hybridize.compat.mxnet.context import Context, cpu, cpu_pinned, current_context, gpu
from hybridize.compat.mxnet.util import is_np_array, is_np_shape, np_shape

nd, sym, init, mod, img = ndarray, symbol, initializer, module, image
np, npx = numpy, numpy_extension
NDArray = ndarray.NDArray
attribute = _namespace("mxnet.attribute", **_lacking("mxnet.attribute", "AttrScope"))
__version__ = "1.9.1"
__getattr__, __dir__ = publish_imports(globals())
