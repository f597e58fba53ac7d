"""`paddle.inference`: a predictor over a loaded model."""

from __future__ import annotations

import contextlib
import copy
import os
from typing import Any

import numpy as np

import hybridize as hz
from hybridize._compiler.options import OPTIONAL_PASSES
from hybridize._errors import ArgumentError, UnsupportedError
from hybridize._ops.mode import eagerly
from hybridize._ops.tensor import array_of
from hybridize.compat._common import missing_name, only, publish
from hybridize.compat.paddle import _files
from hybridize.compat.paddle._tensor import adopted, plain


class Config:
    """`Config(model_file, params_file)`, `Config(folder, prefix)` or `Config(folder)`."""

    def __init__(self, prog_file: Any = None, params_file: Any = None) -> None:
        self._optimizes, self._debugs, self._threads = True, False, None
        self._cache_dir: Any = None
        self._device = "cpu"
        self.set_model(prog_file, params_file)

    def set_model(self, prog_file: Any, params_file: Any = None) -> None:
        if params_file is not None and os.path.isdir(prog_file):
            prog_file, params_file = os.path.join(prog_file, params_file), None
        self._prog_file, self._params_file = prog_file, params_file

    def set_prog_file(self, prog_file: Any) -> None:
        self._prog_file = prog_file

    def set_params_file(self, params_file: Any) -> None:
        self._params_file = params_file

    def prog_file(self) -> Any:
        return self._prog_file

    def params_file(self) -> Any:
        return self._params_file

    def switch_ir_optim(self, x: bool = True) -> None:
        """Without it, nothing is folded or fused."""
        self._optimizes = bool(x)

    def ir_optim(self) -> Any:
        return self._optimizes

    def switch_ir_debug(self, x: bool = True) -> None:
        """Write a DOT file after each pass, under `set_optim_cache_dir` or the current folder."""
        self._debugs = bool(x)

    def set_optim_cache_dir(self, opt_cache_dir: Any) -> None:
        self._cache_dir = opt_cache_dir

    def set_cpu_math_library_num_threads(self, cpu_math_library_num_threads: Any) -> None:
        self._threads = cpu_math_library_num_threads

    def enable_use_gpu(self, memory_pool_init_size_mb: int = 0, device_id: int = 0) -> None:
        """Memory is taken as it is needed."""
        self._device = hz.device(device_id)

    def enable_tensorrt_engine(self, *args: Any, **kwargs: Any) -> Any:
        raise UnsupportedError("hybridize has no TensorRT engine. Use enable_use_gpu() alone.")

    def use_gpu(self) -> Any:
        return self._device != "cpu"

    def disable_gpu(self) -> None:
        self._device = "cpu"

    def enable_memory_optim(self) -> None:
        """This is always so: memory is planned, kernels are our own, and the log is quiet."""

    enable_mkldnn = enable_onednn = disable_glog_info = enable_memory_optim

    def switch_use_feed_fetch_ops(self, x: bool = True) -> None:
        only("Config", "switch_use_feed_fetch_ops", x, False)

    def __getattr__(self, name: Any) -> Any:
        raise missing_name("Config", name, dir(type(self)))


class Tensor:
    """A predictor's input or output."""

    def __init__(self, name: Any) -> None:
        self._name = name
        self._shape: list[int] = []
        self._array: Any = None

    def name(self) -> Any:
        return self._name

    def reshape(self, shape: Any) -> None:
        self._shape = list(shape)

    def copy_from_cpu(self, data: Any) -> None:
        self._array = np.array(data)
        self._shape = list(self._array.shape)

    def copy_to_cpu(self) -> Any:
        if self._array is None:
            raise ArgumentError(f"{self._name!r} has no value yet. Call the predictor's run().")
        return np.array(self._array, order="C")

    def shape(self) -> Any:
        return self._shape


class Predictor:
    def __init__(self, config: Any) -> None:
        if config._prog_file is None:
            raise ArgumentError("The Config names no model. Use Config(model_file, params_file).")
        self._config = copy.copy(config)
        model = _files.load_model(config._prog_file, config._params_file)
        self._entry = model.to(device=config._device).entry_point()
        self._inputs = {spec.name: Tensor(spec.name) for spec in self._entry.inputs}
        self._outputs = {spec.name: Tensor(spec.name) for spec in self._entry.outputs}
        if config._threads is not None:
            hz.set_num_threads(config._threads)

    def get_input_names(self) -> Any:
        return list(self._inputs)

    def get_output_names(self) -> Any:
        return list(self._outputs)

    def get_input_handle(self, name: Any) -> Any:
        return _handle(self._inputs, name, "input")

    def get_output_handle(self, name: Any) -> Any:
        return _handle(self._outputs, name, "output")

    def _options(self) -> Any:
        config = self._config
        if config._optimizes and not config._debugs:
            return contextlib.nullcontext()
        dump = (config._cache_dir or os.getcwd()) if config._debugs else None
        return hz.compile_options(disable=() if config._optimizes else OPTIONAL_PASSES, dump=dump)

    def run(self, inputs: Any = None) -> Any:
        """With a list of tensors, returns the outputs. Without, uses the handles."""
        arrays = [handle._array for handle in self._inputs.values()]
        if inputs is None and (
            unset := [n for n, a in zip(self._inputs, arrays, strict=True) if a is None]
        ):
            raise ArgumentError(f"The input {unset[0]!r} has no value. Call its copy_from_cpu().")
        with eagerly(), hz.no_grad(), self._options():
            results = self._entry.flat(*(arrays if inputs is None else plain(list(inputs))))
        for handle, result in zip(self._outputs.values(), results, strict=True):
            handle._array, handle._shape = array_of(result), list(result.shape)
        return True if inputs is None else adopted(results)

    def clone(self) -> Any:
        return Predictor(self._config)

    def __getattr__(self, name: Any) -> Any:
        raise missing_name("Predictor", name, dir(type(self)))


def _handle(handles: Any, name: Any, role: Any) -> Any:
    if name not in handles:
        raise ArgumentError(f"The model has no {role} {name!r}. It has {', '.join(handles)}.")
    return handles[name]


def create_predictor(config: Any) -> Any:
    return Predictor(config)


__getattr__, __dir__ = publish(globals())
