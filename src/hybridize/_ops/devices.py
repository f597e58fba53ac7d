"""Where tensors are, and moving them.

Work runs where its operands are. A scalar on the CPU may meet any tensor, as in PyTorch. Our own
functions make masks, ranges and the like as they go, so each follows its arguments' device.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from hybridize._errors import DeviceError, UnsupportedError
from hybridize._ir import Value
from hybridize._ops import dispatch
from hybridize._ops.device_array import CPU, DeviceArray
from hybridize._ops.mode import mode
from hybridize._ops.op import Array, Composite
from hybridize._ops.tensor import Tensor, array_of, set_array, trace_of

Function = TypeVar("Function", bound=Callable[..., Any])


def device_name(device: Any) -> str:
    """ "cpu" or "cuda:N", from a name, a GPU's number or another library's device."""
    text = f"cuda:{device}" if type(device) is int else str(device)
    found = re.fullmatch(r"(cpu|cuda)(?::(\d+))?", text)
    if found is None:
        raise UnsupportedError(f"There is no device {text!r}. Use 'cpu', 'cuda' or 'cuda:N'.")
    return CPU if found[1] == CPU else f"cuda:{int(found[2] or 0)}"


def available(device: Any) -> str:
    """`device_name`, or an error that says why the device cannot be used."""
    name = device_name(device)
    return name if name == CPU else dispatch.hooks.open_gpu(name).name


def two_devices(first: str, second: str) -> DeviceError:
    wanted = second if first == CPU else first
    return DeviceError(
        f"The tensors are on two devices, {first} and {second}. "
        f"Move them, and any module, to one with .to({wanted!r})."
    )


def gpu_among(arrays: Iterable[Any], strict: bool = True) -> str | None:
    """The GPU that some of the arrays are on. If `strict`, only scalars may be on the CPU."""
    found = list(dict.fromkeys(a.device for a in arrays if a.device != CPU or (strict and a.shape)))
    if len(found) > 1:
        raise two_devices(*found[:2])
    return found[0] if found and found[0] != CPU else None


def moved_array(array: Any, device: str) -> Any:
    if array.device == device:
        return array
    return np.asarray(array) if device == CPU else dispatch.hooks.open_gpu(device).upload(array)


def put_array(tensor: Tensor, array: Array) -> None:
    """`set_array`, for a tensor that is to stay on its device."""
    set_array(tensor, moved_array(array, array_of(tensor).device))


@dataclass(frozen=True)
class Transfer(Composite):
    """Its operand on a device. None leaves open where: gradients go back to their own tensors'.

    A graph runs on one device as a whole, so there this only says where inputs and results may be.
    """

    device: str | None

    @property
    def name(self) -> str:  # type: ignore[override]
        return "to"

    def evaluate(self, x: Array) -> Any:
        return moved_array(x, self.device) if self.device and mode.use_kernels else x

    def decompose(self, x: Tensor) -> Tensor:
        return x

    def gradient(self, position: int, grad: Tensor, result: Tensor, x: Tensor) -> Tensor:
        return dispatch.apply(Transfer(None), grad)


def device_of(x: Tensor) -> str:
    trace = trace_of([x])
    return x._data.device if trace is None else trace.device_of(x)  # type: ignore[union-attr]


def moved(x: Tensor, device: Any) -> Tensor:
    """`x` itself if it is there already, or if `device` is None."""
    if device is None:
        return x
    name = available(device)
    return x if device_of(x) == name else dispatch.apply(Transfer(name), x)


def beside(x: Tensor, other: Tensor) -> Tensor:
    """`x` on the device of `other`. In a graph there is no need, since all of that is on one."""
    if not DeviceArray.in_use or trace_of([x, other]) is not None:
        return x
    return moved(x, device_of(other))


@contextmanager
def following(gpu: str | None) -> Iterator[None]:
    """Within, fills and ranges are made on this GPU, and constants are sent there."""
    previous, mode.gpu = mode.gpu, gpu
    try:
        yield
    finally:
        mode.gpu = previous


def gpu_of(items: Iterable[Any], strict: bool = True) -> str | None:
    """`gpu_among`, for the tensors among some arguments and in their lists."""
    return gpu_among(_arrays_in(items), strict and mode.gpu is None)


def _arrays_in(items: Iterable[Any]) -> Iterator[Array]:
    for item in items:
        if isinstance(item, list | tuple):
            yield from _arrays_in(item)
        elif isinstance(item, Tensor) and not isinstance(item._data, Value):
            yield item._data


def indexing_on(gpu: str, function: Callable[..., Any], x: Tensor, *others: Any) -> Any:
    """Indices and values on the CPU may serve a tensor on a GPU, but not the other way round."""
    if mode.trace is None and mode.gpu is None and x._trace is None and device_of(x) == CPU:
        raise two_devices(CPU, gpu)
    with following(gpu):
        return function(x, *others)


def call_beside(function: Callable[..., Any], args: Any, keywords: Any) -> Any:
    """Call one of our functions on the device of its arguments."""
    with following(gpu_of([*args, *keywords.values()]) or mode.gpu):
        return function(*args, **keywords)


def beside_operands(function: Function) -> Function:
    """Make a layer's helper work on the device of its positional arguments."""

    @functools.wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        if DeviceArray.in_use and mode.trace is None:
            return call_beside(functools.partial(function, **keywords), args, {})
        return function(*args, **keywords)

    return call  # type: ignore[return-value]
