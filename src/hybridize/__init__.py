"""hybridize: write a model as ordinary Python, run it as one fused native graph."""

import importlib as _importlib
import os as _os
from typing import Any as _Any

from hybridize._array import advice as _advice
from hybridize._array import in_place as _in_place
from hybridize._array import methods as _methods
from hybridize._array.aliases import *
from hybridize._array.creation import *
from hybridize._array.einsum import *
from hybridize._array.elementwise import *
from hybridize._array.function import *
from hybridize._array.gathering import *
from hybridize._array.info import *
from hybridize._array.info import namespace_info as __array_namespace_info__
from hybridize._array.joining import *
from hybridize._array.products import *
from hybridize._array.shaping import *
from hybridize._array.sorting import *
from hybridize._array.statistics import *
from hybridize._errors import CaptureError, FormatError, HybridizeError, ShapeError
from hybridize._ops import Tensor
from hybridize._ops import dispatch as _dispatch
from hybridize._ops.mode import enable_grad, is_grad_enabled, no_grad, set_grad_enabled
from hybridize._ops.tape import grad
from hybridize.random import (
    Generator,
    bernoulli,
    manual_seed,
    multinomial,
    normal,
    rand,
    rand_like,
    randint,
    randn,
    randn_like,
    randperm,
)

__version__ = "0.1.0"
__array_api_version__ = _methods.API_VERSION

_methods.install()
_in_place.install()
_advice.install()

# Imported on first use, which keeps `import hybridize` quick.
_SUBMODULES = ("data", "distributed", "linalg", "models", "nn", "optim", "random", "static")
_LAZY = {
    "hybridize._capture": ("InputSpec", "cond", "eager", "foreach", "to_static", "while_loop"),
    "hybridize._host.threads": ("get_num_threads", "set_num_threads"),
    "hybridize._formats.load": ("load",),
    "hybridize._formats.save": ("save",),
    "hybridize._formats.weights": ("load_weights",),
    "hybridize._inspect": ("compile_options", "detect_nan", "explain", "profile", "verify"),
    "hybridize._log": ("set_log",),
    "hybridize.nn._recompute": ("checkpoint",),
    "hybridize.optim._checkpoint": ("load_checkpoint", "save_checkpoint"),
}


def __getattr__(name: str) -> _Any:
    if name in _SUBMODULES:
        return _importlib.import_module(f"hybridize.{name}")
    for module, names in _LAZY.items():
        if name in names:
            globals()[name] = getattr(_importlib.import_module(module), name)
            return globals()[name]
    _advice.refuse_module_name(name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_SUBMODULES, *(n for names in _LAZY.values() for n in names)})


def _run_kernel(op: _Any, arrays: _Any) -> _Any:
    _dispatch.hooks.run_kernel = _importlib.import_module("hybridize._runtime.eager").run_kernel
    return _dispatch.hooks.run_kernel(op, arrays)


_dispatch.hooks.run_kernel = _run_kernel

_SWITCHES = {"HYBRIDIZE_DETECT_NAN", "HYBRIDIZE_DISABLE_PASSES", "HYBRIDIZE_DUMP", "HYBRIDIZE_LOG"}
if not _SWITCHES.isdisjoint(_os.environ):
    _importlib.import_module("hybridize._log").apply_environment()

# Under mpiexec, a rank that fails before it joins the others would leave them waiting for ever.
if _os.environ.get("PMI_SIZE", "1") != "1":
    _importlib.import_module("hybridize.distributed._world").end_job_on_early_error()
