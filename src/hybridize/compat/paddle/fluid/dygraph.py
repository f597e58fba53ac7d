"""`fluid.dygraph`: fluid's imperative mode."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import hybridize as hz
from hybridize.compat._common import only, publish
from hybridize.compat.paddle import _creation, _devices, _files, jit
from hybridize.compat.paddle import nn as _nn
from hybridize.compat.paddle._autograd import no_grad  # noqa: F401
from hybridize.compat.paddle._tensor import Tensor
from hybridize.compat.paddle.fluid import layers
from hybridize.compat.paddle.nn import BatchNorm, Layer, LayerList, ParameterList, Sequential  # noqa: F401
from hybridize.compat.paddle.nn._weighted import activate
from hybridize.compat.paddle.static import _programs


@contextmanager
def guard(place: Any = None) -> Iterator[None]:
    was_static, device = not _programs.in_dynamic_mode(), _devices.get_device()
    _programs.disable_static(place)
    try:
        yield
    finally:
        _devices.set_device(device)
        if was_static:
            _programs.enable_static()


def to_variable(
    value: Any, name: str | None = None, zero_copy: Any = None, dtype: Any = None
) -> Any:
    return (
        value if isinstance(value, Tensor) and dtype is None else _creation.to_tensor(value, dtype)
    )


class Linear(_nn.Linear):
    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        param_attr: Any = None,
        bias_attr: Any = None,
        act: Any = None,
        dtype: Any = "float32",
    ) -> None:
        self._act, self._dtype = act, dtype
        super().__init__(input_dim, output_dim, param_attr, bias_attr)

    def forward(self, input: Any) -> Any:
        return activate(super().forward(input), self._act)


class Conv2D(_nn.Conv2D):
    def __init__(
        self,
        num_channels: int,
        num_filters: int,
        filter_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: Any = None,
        param_attr: Any = None,
        bias_attr: Any = None,
        use_cudnn: bool = True,
        act: Any = None,
        dtype: Any = "float32",
    ) -> None:
        self._act, self._dtype = act, dtype
        sizes = (num_channels, num_filters, filter_size, stride, padding, dilation, groups or 1)
        super().__init__(*sizes, "zeros", param_attr, bias_attr)

    def forward(self, x: Any) -> Any:
        return activate(super().forward(x), self._act)


class Pool2D(Layer):
    def __init__(
        self,
        pool_size: Any = -1,
        pool_type: str = "max",
        pool_stride: Any = 1,
        pool_padding: Any = 0,
        global_pooling: bool = False,
        use_cudnn: bool = True,
        ceil_mode: bool = False,
        exclusive: bool = True,
        data_format: str = "NCHW",
    ) -> None:
        self._window = (pool_size, pool_type, pool_stride, pool_padding, global_pooling)
        self._settings: dict[str, Any] = {
            "ceil_mode": ceil_mode,
            "exclusive": exclusive,
            "data_format": data_format,
        }

    def forward(self, input: Any) -> Any:
        return layers.pool2d(input, *self._window, **self._settings)


class Embedding(_nn.Embedding):
    def __init__(
        self,
        size: Any,
        is_sparse: bool = False,
        is_distributed: bool = False,
        padding_idx: Any = None,
        param_attr: Any = None,
        dtype: Any = "float32",
    ) -> None:
        only("Embedding", "is_distributed", is_distributed, False)
        self._dtype = dtype
        super().__init__(size[0], size[1], padding_idx, is_sparse, param_attr)


class Dropout(Layer):
    def __init__(
        self,
        p: float = 0.5,
        seed: Any = None,
        dropout_implementation: str = "downgrade_in_infer",
        is_test: bool = False,
    ) -> None:
        self._p, self._seed, self._kind, self._is_test = p, seed, dropout_implementation, is_test

    def forward(self, input: Any) -> Any:
        is_test = self._is_test or not self.training
        return layers.dropout(input, self._p, is_test, self._seed, None, self._kind)


class LayerNorm(_nn.LayerNorm):
    def __init__(
        self,
        normalized_shape: Any,
        scale: bool = True,
        shift: bool = True,
        epsilon: float = 1e-05,
        param_attr: Any = None,
        bias_attr: Any = None,
        act: Any = None,
    ) -> None:
        self._act = act
        super().__init__(normalized_shape, epsilon, scale and param_attr, shift and bias_attr)

    def forward(self, input: Any) -> Any:
        return activate(super().forward(input), self._act)


def save_dygraph(state_dict: Any, model_path: Any) -> None:
    is_model = any(isinstance(value, hz.nn.Parameter) for value in state_dict.values())
    _files.save(state_dict, f"{model_path}.{'pdparams' if is_model else 'pdopt'}")


def load_dygraph(model_path: Any) -> Any:
    """The weights and, if it was saved, the optimiser's state."""
    prefix = str(model_path).removesuffix(".pdparams").removesuffix(".pdopt")
    state = _files.load(f"{prefix}.pdopt") if os.path.exists(f"{prefix}.pdopt") else None
    return _files.load(f"{prefix}.pdparams", return_numpy=True), state


declarative, ProgramTranslator = jit.to_static, jit.ProgramTranslator
# These are where fluid defines the same names.
base = nn = sys.modules[__name__]
__path__: list[str] = []

_IMPORTED = """BatchNorm Layer LayerList ParameterList ProgramTranslator Sequential
declarative no_grad"""
__getattr__, __dir__ = publish(globals(), also=_IMPORTED)
