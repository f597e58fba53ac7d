"""`paddle.jit`: capturing layers and functions, saving them and loading them."""

from __future__ import annotations

import functools
import types
from typing import Any

import hybridize as hz
from hybridize._capture import static_function
from hybridize._formats.running.module import LoadedModel
from hybridize._marks import transparent
from hybridize._ops import write_through
from hybridize._trees import leaves, replaced
from hybridize.compat._common import missing_name, only, publish
from hybridize.compat.paddle import _files
from hybridize.compat.paddle._tensor import adopted, plain
from hybridize.compat.paddle.nn._layer import Layer, entering
from hybridize.compat.paddle.static._programs import Program, as_paddle
from hybridize.static._functions import from_function


def enable_to_static(enable_to_static_bool: bool) -> None:
    StaticFunction._is_on = bool(enable_to_static_bool)


def _specs(items: Any) -> Any:
    """Paddle takes a sample tensor in place of a spec."""

    def spec(sample: hz.Tensor) -> hz.InputSpec:
        shape = [d if isinstance(d, int) else None for d in sample.type.shape]
        return hz.InputSpec(shape, sample.dtype)

    return replaced(items, hz.Tensor, spec)


@transparent
class StaticFunction(static_function.StaticFunction):
    _is_on = True

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not self._is_on:
            return self.function(*args, **kwargs)
        if not write_through.has_views():
            return super().__call__(*args, **kwargs)
        run = functools.partial(super().__call__, *args, **kwargs)
        return write_through.run_graph(run, leaves((args, kwargs), hz.Tensor))

    @property
    def dygraph_function(self) -> Any:
        return self.function

    @property
    def main_program(self) -> Any:
        return as_paddle(self.program)

    def __getattr__(self, name: str) -> Any:
        raise missing_name("StaticFunction", name, dir(self))


def to_static(
    function: Any = None,
    input_spec: Any = None,
    build_strategy: Any = None,
    backend: Any = None,
    full_graph: Any = None,
) -> Any:
    """Capture is always of the whole function, whatever `full_graph` says: it never falls back."""
    only("to_static", "build_strategy", build_strategy, None)
    only("to_static", "backend", backend, None, "CINN")
    if function is None:
        return functools.partial(to_static, input_spec=input_spec)
    if isinstance(function, Layer):
        function.forward = StaticFunction(_python(function.forward), _specs(input_spec))
        return function
    return StaticFunction(_python(function), _specs(input_spec))


def not_to_static(func: Any = None) -> Any:
    """Capture follows every call, so the function is part of the graph all the same."""
    return not_to_static if func is None else func


def _python(function: Any) -> Any:
    """The function itself, if it has been converted already."""
    if isinstance(getattr(function, "__func__", None), StaticFunction):
        return types.MethodType(function.__func__.function, function.__self__)
    if isinstance(function, StaticFunction):
        return function.function
    return entering(function.forward if isinstance(function, Layer) else function)


def _saved(layer: Any) -> Any:
    if isinstance(layer, TranslatedLayer):
        return layer._model
    return entering(layer) if isinstance(layer, types.FunctionType) else layer


def save(layer: Any, path: Any, input_spec: Any = None) -> None:
    """Write `path + ".hz"`."""
    _files.export(_saved(layer), path, _specs(input_spec))


class TranslatedLayer(Layer):
    """A loaded model. It starts in inference mode, and can be trained."""

    def __init__(self, model: LoadedModel) -> None:
        self._model = model
        self.eval()

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        result = adopted(self._model(*plain(args), **plain(kwargs)))
        return list(result) if type(result) is tuple else result

    def state_dict(
        self, *, structured_name_prefix: str = "", prefix: str = "", keep_vars: bool = True
    ) -> Any:
        return self._model.state_dict(prefix=structured_name_prefix + prefix, keep_vars=keep_vars)

    def _load(self, given: Any) -> Any:
        return self._model.load_state_dict(plain(given), strict=False)


def load(path: Any, *, model_filename: Any = None, params_filename: Any = None) -> Any:
    """Open Paddle's files with this prefix, or else `path + ".hz"`."""
    return TranslatedLayer(_files.load_trainable(path, model_filename, params_filename))


class ProgramTranslator:
    @classmethod
    def get_instance(cls) -> Any:
        return cls()

    def enable(self, enable_to_static: Any) -> None:
        StaticFunction._is_on = bool(enable_to_static)

    def get_output(self, dygraph_func: Any, *args: Any, **kwargs: Any) -> Any:
        return to_static(_python(dygraph_func))(*args, **kwargs)

    def get_program(self, dygraph_func: Any, *args: Any, **kwargs: Any) -> Any:
        """The main and startup programs, the inputs and the outputs.

        The program uses the layer's own weights, which the startup program leaves alone.
        """
        main = as_paddle(from_function(_python(dygraph_func), args, kwargs))
        return main, Program(), adopted(main.inputs), adopted(main.outputs)

    def __getattr__(self, name: Any) -> Any:
        raise missing_name("ProgramTranslator", name, dir(type(self)))


__getattr__, __dir__ = publish(globals())
