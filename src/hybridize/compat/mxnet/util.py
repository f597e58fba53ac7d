"""The switch between MXNet's classic arrays and its NumPy mode. It holds for the whole process."""

from __future__ import annotations

from hybridize.compat._common import only, publish
from hybridize.compat.mxnet.numpy._array import numpy_mode


def set_np(shape: bool = True, array: bool = True) -> None:
    only("set_np", "shape", bool(shape), bool(array), instead="shape and array alike")
    numpy_mode.is_on = bool(array)


def reset_np() -> None:
    set_np(False, False)


def is_np_array() -> bool:
    return numpy_mode.is_on


def is_np_shape() -> bool:
    return numpy_mode.is_on


__getattr__, __dir__ = publish(globals())
