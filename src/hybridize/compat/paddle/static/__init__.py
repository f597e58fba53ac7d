"""`paddle.static`."""

# ruff: noqa: F401
from __future__ import annotations

from typing import Any

from hybridize._capture.spec import InputSpec as _InputSpec
from hybridize.compat import _namespaces
from hybridize.compat._common import check_arguments, publish_imports
from hybridize.compat.paddle._autograd import gradients
from hybridize.compat.paddle._parameters import create_parameter
from hybridize.compat.paddle._tensor import Tensor as Variable
from hybridize.compat.paddle.metric import accuracy
from hybridize.compat.paddle.static import nn
from hybridize.compat.paddle.static._programs import (
    CompiledProgram,
    Executor,
    Program,
    cpu_places,
    cuda_places,
    data,
    default_main_program,
    default_startup_program,
    name_scope,
)
from hybridize.compat.paddle.static._storing import *  # noqa: F403
from hybridize.static import program_guard

amp = _namespaces.namespace("paddle.static.amp", fp16_guard=_namespaces.ignored_guard)


class InputSpec(_InputSpec):
    def __init__(
        self,
        shape: Any,
        dtype: Any = "float32",
        name: str | None = None,
        stop_gradient: bool = False,
    ) -> None:
        super().__init__(shape, dtype, name)

    @classmethod
    def from_tensor(cls, tensor: Any, name: str | None = None) -> Any:
        return cls(tensor.shape, tensor.dtype, name)

    from_numpy = from_tensor


check_arguments(globals())
__getattr__, __dir__ = publish_imports(globals())
