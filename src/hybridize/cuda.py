"""NVIDIA GPUs. With `HYBRIDIZE_CUDA=interpret` there is one, which is Triton's interpreter."""

from __future__ import annotations

from typing import Any

from hybridize._cuda import finding as _finding
from hybridize._errors import UnsupportedError as _UnsupportedError
from hybridize._marks import guarded as _guarded
from hybridize._ops.devices import device_name as _device_name
from hybridize._runtime import gpus as _gpus

__all__ = ["device_count", "empty_cache", "is_available", "synchronize"]


@_guarded
def device_count() -> int:
    """The number of GPUs that the driver sees. It is 0 without a driver or the `cuda` extra."""
    try:
        return _finding.device_count()
    except _UnsupportedError:
        return 0


@_guarded
def is_available() -> bool:
    """Whether there is a GPU that is new enough. If not, `.to("cuda")` says why."""
    try:
        _finding.find_device(0)
    except _UnsupportedError:
        return False
    return True


def synchronize(device: Any = None) -> None:
    """Wait until a GPU, or each that has been used, has done all its work."""
    for gpu in _gpus.opened:
        if device is None or gpu.name == _device_name(device):
            gpu.wait()


def empty_cache() -> None:
    """Give the memory that no tensor holds back to the driver."""
    for gpu in _gpus.opened:
        gpu.empty_cache()
