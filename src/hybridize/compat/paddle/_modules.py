"""The modules of `paddle` that gather names defined elsewhere, and its switches."""

from __future__ import annotations

import importlib
from typing import NoReturn

import hybridize as hz
from hybridize._errors import UnsupportedError
from hybridize.compat._namespaces import (
    gathered,
    ignored,
    ignored_guard,
    lacking,
    namespace,
)
from hybridize.compat.paddle import (
    _autograd,
    _creation,
    _devices,
    _math,
    _selecting,
    _shaping,
    _statistics,
    fluid,
)
from hybridize.compat.paddle._parameters import ParamAttr, Parameter
from hybridize.compat.paddle._tensor import Tensor
from hybridize.compat.paddle.static._programs import in_dynamic_mode

_VERSION = "3.0.0"


def _no_download(url: str, md5sum: str | None = None) -> NoReturn:
    raise UnsupportedError(
        f"hybridize does not download {url}. Download it, and open it with paddle.load."
    )


_functions = {
    name: function
    for module in (_creation, _math, _selecting, _shaping, _statistics)
    for name, function in gathered(module).items()
}
_framework = {"ParamAttr": ParamAttr, "in_dynamic_mode": in_dynamic_mode, "core": fluid.core}
_framework |= {"in_dygraph_mode": in_dynamic_mode, "in_dynamic_or_pir_mode": lambda: True}
_framework |= gathered(_creation, "get_default_dtype set_default_dtype")
_parameters = {"EagerParamBase": Parameter, "Parameter": Parameter, "Variable": Tensor}

autograd = namespace(
    "paddle.autograd",
    **gathered(_autograd, "PyLayer PyLayerContext backward grad no_grad"),
    **gathered(hz, "enable_grad is_grad_enabled set_grad_enabled"),
)
base = namespace(
    "paddle.base",
    **gathered(fluid),
    framework=namespace("paddle.base.framework", **_framework, **_parameters),
)
device = namespace(
    "paddle.device",
    **gathered(_devices),
    synchronize=lambda device=None: hz.cuda.synchronize(),
    get_all_custom_device_type=list,
    cuda=namespace(
        "paddle.device.cuda",
        device_count=lambda: hz.cuda.device_count(),
        empty_cache=lambda: hz.cuda.empty_cache(),
        synchronize=lambda device=None: hz.cuda.synchronize(),
    ),
)
framework = namespace("paddle.framework", **_framework, **gathered(_devices, "CPUPlace CUDAPlace"))
incubate = namespace(
    "paddle.incubate",
    nn=namespace("paddle.incubate.nn", **lacking("paddle.incubate.nn", "FusedLinear")),
)
linalg = namespace(
    "paddle.linalg", **gathered(_math, "cross matmul vecdot"), **gathered(_statistics, "norm")
)
profiler = namespace(
    "paddle.profiler", RecordEvent=ignored_guard, **lacking("paddle.profiler", "Profiler")
)
tensor = namespace(
    "paddle.tensor",
    Tensor=Tensor,
    **_functions,
    **{
        part: namespace(f"paddle.tensor.{part}", **_functions)
        for part in (
            "creation",
            "linalg",
            "logic",
            "manipulation",
            "math",
            "random",
            "search",
            "stat",
        )
    },
)
utils = namespace(
    "paddle.utils",
    download=namespace(
        "paddle.utils.download", get_weights_path_from_url=_no_download, _get_unique_endpoints=set
    ),
    try_import=lambda module_name, err_msg=None: importlib.import_module(module_name),
    unique_name=fluid.unique_name,
)
version = namespace(
    "paddle.version",
    full_version=_VERSION,
    **dict(zip(("major", "minor", "patch"), _VERSION.split("."), strict=True)),
    rc="0",
    # Paddle answers with this text when it was built without them.
    **dict.fromkeys(("cuda", "cudnn"), lambda: "False"),
)
disable_signal_handler = set_flags = ignored

__all__ = [
    "autograd",
    "base",
    "device",
    "disable_signal_handler",
    "framework",
    "incubate",
    "linalg",
    "profiler",
    "set_flags",
    "tensor",
    "utils",
    "version",
]
