"""The switch between MXNet's classic arrays and its NumPy mode. It holds for the whole process."""

from __future__ import annotations

import contextlib
import functools
import inspect
from typing import Any

from hybridize.compat._common import only, publish
from hybridize.compat.mxnet.numpy._array import numpy_mode


def set_np(shape: bool = True, array: bool = True) -> None:
    only("set_np", "shape", bool(shape), bool(array), instead="shape and array alike")
    numpy_mode.is_on = bool(array)


def reset_np() -> None:
    set_np(False, False)


def use_np(func: Any) -> Any:
    """Run a function, or the methods that a class defines, in NumPy mode."""
    if inspect.isclass(func):
        for name, method in list(vars(func).items()):
            if inspect.isfunction(method):
                setattr(func, name, use_np(method))
        return func

    @functools.wraps(func)
    def call(*args: Any, **kwargs: Any) -> Any:
        before, numpy_mode.is_on = numpy_mode.is_on, True
        try:
            return func(*args, **kwargs)
        finally:
            numpy_mode.is_on = before

    return call


def np_shape(active: bool = True) -> contextlib.nullcontext[None]:
    """Shapes with no axes or no elements need no switch here."""
    return contextlib.nullcontext()


def is_np_array() -> bool:
    return numpy_mode.is_on


def is_np_shape() -> bool:
    return numpy_mode.is_on


__getattr__, __dir__ = publish(globals())
