"""fluid 1.8. Declaring a `data` variable starts static mode, which is fluid's default."""

# ruff: noqa: F401
from __future__ import annotations

from typing import Any

from hybridize.compat._common import check_arguments, publish_imports
from hybridize.compat._namespaces import ignored as set_flags
from hybridize.compat._namespaces import namespace as _namespace
from hybridize.compat.paddle import _devices, _names
from hybridize.compat.paddle import nn as _nn
from hybridize.compat.paddle import regularizer as _regularizer
from hybridize.compat.paddle._devices import CPUPlace, CUDAPlace, is_compiled_with_cuda
from hybridize.compat.paddle._parameters import ParamAttr
from hybridize.compat.paddle.fluid import dygraph, initializer, io, layers, optimizer
from hybridize.compat.paddle.fluid.dygraph import load_dygraph, save_dygraph
from hybridize.compat.paddle.fluid.io import DataFeeder
from hybridize.compat.paddle.static import (
    CompiledProgram,
    Executor,
    Program,
    Variable,
    _programs,
    cpu_places,
    cuda_places,
    default_main_program,
    default_startup_program,
    gradients,
    load,
    name_scope,
    program_guard,
    save,
)
from hybridize.compat.paddle.static.nn import embedding


def data(name: Any, shape: Any, dtype: Any = "float32", lod_level: int = 0) -> Any:
    return layers.data(name, shape, False, dtype, lod_level)


enable_imperative = enable_dygraph = _programs.disable_static
disable_imperative = disable_dygraph = _programs.enable_static
in_dygraph_mode, one_hot = _programs.in_dynamic_mode, _nn.functional.one_hot


def _decay(kind: Any) -> Any:
    def make(regularization_coeff: float = 0.0) -> Any:
        return kind(regularization_coeff)

    return make


_L1, _L2 = _decay(_regularizer.L1Decay), _decay(_regularizer.L2Decay)
regularizer = _namespace(
    "paddle.fluid.regularizer",
    L1Decay=_L1,
    L2Decay=_L2,
    L1DecayRegularizer=_L1,
    L2DecayRegularizer=_L2,
)
clip = _namespace(
    "paddle.fluid.clip",
    GradientClipByValue=_nn.ClipGradByValue,
    GradientClipByNorm=_nn.ClipGradByNorm,
    GradientClipByGlobalNorm=_nn.ClipGradByGlobalNorm,
)
core = _namespace(
    "paddle.fluid.core", **{name: getattr(_devices, name) for name in _devices.__all__}
)
param_attr = _namespace("paddle.fluid.param_attr", ParamAttr=ParamAttr)
unique_name = _namespace("paddle.fluid.unique_name", generate=_names.generate, guard=_names.guard)

check_arguments(globals())
__getattr__, __dir__ = publish_imports(globals())
