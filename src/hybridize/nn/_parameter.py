"""Tensors that a module owns."""

from __future__ import annotations

from typing import Any

import numpy as np

from hybridize._autodiff.grads import read_gradient, write_gradient
from hybridize._errors import ArgumentError, DTypeError
from hybridize._ir import DType, dtypes
from hybridize._marks import trusted
from hybridize._ops import creation, devices, variables
from hybridize._ops.mode import eagerly
from hybridize._ops.tensor import Tensor, array_of, set_array, wrap


class Parameter(Tensor):
    """A tensor that a module trains. Assign it to an attribute to register it."""

    @variables.setting_up
    def __init__(self, data: Any = (), requires_grad: bool = True) -> None:
        super().__init__(data, requires_grad=requires_grad)
        variables.note_created(self)

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


class Buffer(Tensor):
    """A tensor that a module keeps but does not train. Assign it to an attribute to register it."""

    @variables.setting_up
    def __init__(self, data: Any = (), *, persistent: bool = True) -> None:
        super().__init__(data)
        variables.note_created(self)
        self.persistent = persistent


def blank(shape: Any, dtype: Any = None, device: Any = None, value: float = 0) -> Tensor:
    """A real tensor for a new weight, even while a graph is being built."""
    dtype = dtypes.float32 if dtype is None else dtypes.as_dtype(dtype)
    try:
        array = np.full(shape, value, dtype) if value else np.zeros(shape, dtype)
    except TypeError:
        raise DTypeError(f"A layer's sizes must be integers, but got {shape}.") from None
    except ValueError:
        raise ArgumentError(f"A layer cannot have a weight of shape {shape}.") from None
    return wrap(array if device is None else devices.moved_array(array, devices.available(device)))


def new_parameter(shape: Any, dtype: Any = None, device: Any = None, value: float = 0) -> Parameter:
    with eagerly():
        return Parameter(blank(shape, dtype, device, value))


@trusted
def convert_in_place(tensors: dict[Tensor, DType | None], device: Any) -> None:
    """Floats take the dtype given for each. Nothing changes unless all, and their gradients, fit."""
    name = None if device is None else devices.available(device)
    grads = {g: dtype for x, dtype in tensors.items() if (g := x._gradient()) is not None}
    converted = {}
    for tensor, dtype in (tensors | grads).items():
        old = array = array_of(tensor)
        if dtype is not None and old.dtype.kind == "f" and old.dtype != dtype:
            array = np.asarray(old).astype(dtype)
        converted[tensor] = devices.moved_array(array, name or old.device)
    for tensor, array in converted.items():
        set_array(tensor, array)


@trusted
def clear_gradient(parameter: Tensor, set_to_none: bool) -> None:
    """Forget a gradient or, if there is one, make it zeros."""
    if set_to_none:
        parameter.grad = None
    elif (grad := read_gradient(parameter)) is not None:
        write_gradient(parameter, creation.zeros(parameter.type), grad.reached)
