"""Places, and the one that `set_device` has chosen for new tensors."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import hybridize as hz
from hybridize._errors import UnsupportedError
from hybridize._marks import trusted
from hybridize._ops import devices
from hybridize._ops.device_array import CPU
from hybridize._ops.mode import mode
from hybridize.compat._common import defined_in, listed


class CPUPlace:
    def __repr__(self) -> str:
        return "Place(cpu)"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CPUPlace)

    def __hash__(self) -> int:
        return 0

    def is_cpu_place(self) -> bool:
        return True

    def is_gpu_place(self) -> bool:
        return False


@dataclass(frozen=True)
class CUDAPlace:
    id: int = 0

    def __post_init__(self) -> None:
        devices.available(self.id)

    def __repr__(self) -> str:
        return f"Place(gpu:{self.id})"

    def is_cpu_place(self) -> bool:
        return False

    def is_gpu_place(self) -> bool:
        return True

    def gpu_device_id(self) -> int:
        return self.id

    get_device_id = gpu_device_id


def CUDAPinnedPlace() -> CPUPlace:
    """No memory is pinned."""
    return CPUPlace()


class _Chosen:
    gpu: str | None = None


@trusted
def _name_of(place: Any) -> str:
    """Our name for a place, or for a list of equal ones. None stands for the chosen one."""
    names = {_one_name(item) for item in listed(place) or [None]}
    if len(names) > 1:
        raise UnsupportedError(f"A model runs on one device, not on {place}. Name one of them.")
    return names.pop()


def _one_name(place: Any) -> str:
    if place is None:
        return _Chosen.gpu or CPU
    if isinstance(place, CPUPlace):
        return CPU
    is_place = isinstance(place, CUDAPlace)
    return devices.available(place.id if is_place else str(place).replace("gpu", "cuda"))


def _place_of(name: str) -> CPUPlace | CUDAPlace:
    return CPUPlace() if name == CPU else CUDAPlace(int(name.partition(":")[2]))


@trusted
def _placed(tensor: hz.Tensor, place: Any = None) -> hz.Tensor:
    """A new tensor where it belongs. In a graph, that is the graph's device unless one is named."""
    if place is None and (_Chosen.gpu is None or mode.trace is not None):
        return tensor
    return devices.moved(tensor, _name_of(place))


def _call_placed(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """As in Paddle, operands on the CPU are sent to the GPU that the operation runs on."""
    with devices.following(devices.gpu_of([*args, *kwargs.values()], False) or _Chosen.gpu):
        return function(*args, **kwargs)


def set_device(device: Any) -> CPUPlace | CUDAPlace:
    name = _name_of(device)
    _Chosen.gpu = None if name == CPU else name
    return _place_of(name)


def get_device() -> str:
    return _name_of(None).replace("cuda", "gpu")


def is_compiled_with_cuda() -> bool:
    return hz.cuda.is_available()


def is_compiled_with_custom_device(device_type: str) -> bool:
    return False


def is_compiled_with_cinn() -> bool:
    return False


is_compiled_with_distribute = is_compiled_with_rocm = is_compiled_with_xpu = is_compiled_with_cinn
__all__ = defined_in(globals())
