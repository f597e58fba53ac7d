"""Paddle 2 and 3, and fluid 1.8, as names for hybridize's own functions."""

# ruff: noqa: F401
from __future__ import annotations

import os as _os
from typing import NoReturn as _NoReturn

from hybridize import (
    _log,
    _marks,
    bool,
    enable_grad,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    is_grad_enabled,
    set_grad_enabled,
    uint8,
)
from hybridize._errors import UnsupportedError as _UnsupportedError
from hybridize.compat._common import publish_imports as _publish_imports
from hybridize.compat.paddle import (
    _devices,
    _math,
    _methods,
    fluid,
    inference,
    io,
    jit,
    metric,
    nn,
    optimizer,
    regularizer,
    static,
    vision,
)
from hybridize.compat.paddle._autograd import grad, no_grad
from hybridize.compat.paddle._creation import *  # noqa: F403
from hybridize.compat.paddle._devices import *  # noqa: F403
from hybridize.compat.paddle._files import load, save
from hybridize.compat.paddle._math import *  # noqa: F403
from hybridize.compat.paddle._namespaces import namespace as _namespace
from hybridize.compat.paddle._parameters import ParamAttr, create_parameter
from hybridize.compat.paddle._shaping import *  # noqa: F403
from hybridize.compat.paddle._tensor import Tensor
from hybridize.compat.paddle.static._programs import disable_static, enable_static, in_dynamic_mode

__version__ = "3.0.0"


def _no_download(url: str, md5sum: str | None = None) -> _NoReturn:
    raise _UnsupportedError(
        f"hybridize does not download {url}. Download it, and open it with paddle.load."
    )


def _from(module: object, names: str) -> dict[str, object]:
    return {name: getattr(module, name) for name in names.split()}


base = _namespace("base", **{name: getattr(fluid, name) for name in fluid.__all__})
device = _namespace("device", **{name: getattr(_devices, name) for name in _devices.__all__})
framework = _namespace("framework", ParamAttr=ParamAttr, in_dynamic_mode=in_dynamic_mode)
linalg = _namespace("linalg", **_from(_math, "matmul norm"))
utils = _namespace(
    "utils",
    download=_namespace("utils.download", get_weights_path_from_url=_no_download),
    unique_name=fluid.unique_name,
)

__getattr__, __dir__ = _publish_imports(globals())

_methods.install()
_marks.uses_gradients(grad)
_marks.uses_gradients(Tensor.backward)
_log.apply_glog(
    _os.environ,
    advice="To fuse them, call net.eval() and then paddle.jit.to_static(net), or net.hybridize().",
)
