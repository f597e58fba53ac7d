"""Places. There is only the CPU."""

from __future__ import annotations

from typing import Any, NoReturn

from hybridize.compat._common import defined_in, no_gpu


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


def CUDAPlace(id: int = 0) -> NoReturn:
    raise no_gpu(f"CUDAPlace({id})", "CPUPlace()")


def CUDAPinnedPlace() -> NoReturn:
    raise no_gpu("CUDAPinnedPlace()", "CPUPlace()")


def require_cpu(place: Any) -> None:
    if isinstance(place, list | tuple):
        for item in place:
            require_cpu(item)
    elif not (place is None or isinstance(place, CPUPlace) or str(place).startswith("cpu")):
        raise no_gpu(f"The device {place!r}", "'cpu'")


def set_device(device: Any) -> CPUPlace:
    require_cpu(device)
    return CPUPlace()


def get_device() -> str:
    return "cpu"


def is_compiled_with_cuda() -> bool:
    return False


def is_compiled_with_custom_device(device_type: str) -> bool:
    return False


is_compiled_with_cinn = is_compiled_with_distribute = is_compiled_with_cuda
is_compiled_with_rocm = is_compiled_with_xpu = is_compiled_with_cuda
__all__ = [name for name in defined_in(globals()) if name != "require_cpu"]
