"""hybridize: write a model as ordinary Python, run it as one fused native graph."""

import os as _os
import sys as _sys
import typing as _typing
from collections.abc import Sequence as _Sequence

# `name as name` tells a strict type checker that the name is public.
# isort: off
from hybridize._array import advice as _advice, einops_backend as _einops, methods as _methods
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
from hybridize._array.ranking import *
from hybridize._array.scattering import *
from hybridize._array.shaping import *
from hybridize._array.sorting import *
from hybridize._array.statistics import *
from hybridize._errors import (
    CaptureError as CaptureError,
    FormatError as FormatError,
    HabitWarning as HabitWarning,
    HybridizeError as HybridizeError,
    ShapeError as ShapeError,
)
from hybridize._namespace import publish as _publish
from hybridize._ops import Tensor as Tensor, dispatch as _dispatch
from hybridize._ops.mode import (
    enable_grad as enable_grad,
    is_grad_enabled as is_grad_enabled,
    no_grad as no_grad,
    set_grad_enabled as set_grad_enabled,
)
from hybridize._ops.op import Array as _Array, Op as _Op
from hybridize._ops.tape import grad as grad
from hybridize._version import __version__ as __version__
from hybridize.random import (
    Generator as Generator,
    bernoulli as bernoulli,
    manual_seed as manual_seed,
    multinomial as multinomial,
    normal as normal,
    rand as rand,
    rand_like as rand_like,
    randint as randint,
    randn as randn,
    randn_like as randn_like,
    randperm as randperm,
)

# Imported on first use, which keeps `import hybridize` quick.
if _typing.TYPE_CHECKING:
    from hybridize import (
        autograd as autograd,
        cuda as cuda,
        data as data,
        distributed as distributed,
        linalg as linalg,
        models as models,
        nn as nn,
        optim as optim,
        random as random,
        static as static,
        utils as utils,
    )
    from hybridize._capture import (
        InputSpec as InputSpec,
        cond as cond,
        eager as eager,
        foreach as foreach,
        to_static as to_static,
        while_loop as while_loop,
    )
    from hybridize._formats.load import load as load
    from hybridize._formats.save import save as save
    from hybridize._formats.weights import load_weights as load_weights
    from hybridize._host.threads import (
        get_num_threads as get_num_threads,
        set_num_threads as set_num_threads,
    )
    from hybridize._inspect import (
        compile_options as compile_options,
        detect_nan as detect_nan,
        explain as explain,
        profile as profile,
        verify as verify,
    )
    from hybridize._log import set_log as set_log
    from hybridize.nn._recompute import checkpoint as checkpoint
    from hybridize.optim._checkpoint import (
        load_checkpoint as load_checkpoint,
        save_checkpoint as save_checkpoint,
    )
# isort: on

__array_api_version__ = _methods.API_VERSION

_publish(globals(), _advice.FOR_MODULE, plain=True)
_methods.complete_tensor(package=_sys.modules[__name__])
_einops.join_einops()


def _run_kernel(op: _Op, arrays: _Sequence[_Array]) -> _Sequence[_Array]:
    from hybridize._runtime.eager import run_kernel

    _dispatch.hooks.run_kernel = run_kernel
    return run_kernel(op, arrays)


def _open_gpu(name: str) -> _typing.Any:
    from hybridize._runtime.gpus import open_gpu

    return open_gpu(name)


def _make_program(function: _typing.Any) -> _typing.Any:
    from hybridize.static._functions import from_function

    return from_function(function)


def _torch_front_end() -> _typing.Any:
    from hybridize._torch.front_end import FRONT_END

    return FRONT_END


_dispatch.hooks.front_ends = {"torch": _torch_front_end}
_dispatch.hooks.run_kernel = _run_kernel
_dispatch.hooks.open_gpu = _open_gpu
_dispatch.hooks.make_program = _make_program

_SWITCHES = {"HYBRIDIZE_DETECT_NAN", "HYBRIDIZE_DISABLE_PASSES", "HYBRIDIZE_DUMP", "HYBRIDIZE_LOG"}
if not _SWITCHES.isdisjoint(_os.environ):
    from hybridize._log import apply_environment as _apply_environment

    _apply_environment()

# Under mpiexec, a rank that fails before it joins the others would leave them waiting for ever.
if _os.environ.get("PMI_SIZE", "1") != "1":
    from hybridize.distributed._world import end_job_on_early_error as _end_job_on_early_error

    _end_job_on_early_error()
