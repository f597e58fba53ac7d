"""Paddle 2 and 3, and fluid 1.8, as names for hybridize's own functions."""

# ruff: noqa: F401
from __future__ import annotations

import os as _os

from hybridize import (
    _log,
    _marks,
    bool,
    enable_grad,
    float32,
    float64,
    iinfo,
    int8,
    int16,
    int32,
    int64,
    is_grad_enabled,
    set_grad_enabled,
    uint8,
)
from hybridize.compat._common import publish_imports as _publish_imports
from hybridize.compat.paddle import (
    _methods,
    _modules,
    amp,
    distributed,
    distribution,
    fluid,
    inference,
    io,
    jit,
    metric,
    nn,
    onnx,
    optimizer,
    regularizer,
    static,
    vision,
)
from hybridize.compat.paddle._autograd import grad, no_grad
from hybridize.compat.paddle._creation import *  # noqa: F403
from hybridize.compat.paddle._devices import *  # noqa: F403
from hybridize.compat.paddle._files import load, save
from hybridize.compat.paddle._internals import _C_ops, common_ops_import
from hybridize.compat.paddle._math import *  # noqa: F403
from hybridize.compat.paddle._modules import *  # noqa: F403
from hybridize.compat.paddle._parameters import ParamAttr, create_parameter
from hybridize.compat.paddle._selecting import *  # noqa: F403
from hybridize.compat.paddle._shaping import *  # noqa: F403
from hybridize.compat.paddle._statistics import *  # noqa: F403
from hybridize.compat.paddle._tensor import Tensor
from hybridize.compat.paddle.distributed import DataParallel
from hybridize.compat.paddle.static._programs import disable_static, enable_static, in_dynamic_mode

__version__ = _modules.version.full_version

__getattr__, __dir__ = _publish_imports(globals())

_methods.install()
_marks.uses_gradients(grad)
_marks.uses_gradients(Tensor.backward)
_log.apply_glog(
    _os.environ,
    advice="To fuse them, call net.eval() and then paddle.jit.to_static(net), or net.hybridize().",
)
