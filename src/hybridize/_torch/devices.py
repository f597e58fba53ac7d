"""PyTorch's devices as ours. Both libraries queue their work on a GPU's default stream."""

from __future__ import annotations

from typing import Any

import torch

from hybridize._errors import CaptureError
from hybridize._ops import devices, dispatch
from hybridize._ops.device_array import ALIGNMENT, DeviceArray
from hybridize._ops.mode import mode
from hybridize._ops.tensor import Tensor
from hybridize._ops.trace import Trace
from hybridize._torch.dtypes import CPU, our_dtype


def name_of(device: Any) -> str:
    found = torch.device("cuda", device) if type(device) is int else torch.device(device)
    if found.type == "cuda" and torch.cuda.is_available():
        return f"cuda:{torch.cuda.current_device() if found.index is None else found.index}"
    if found.type != "cpu":
        raise CaptureError(f"A graph cannot run on {found} here. Move it with .cpu().")
    return "cpu"


def device_of(x: Tensor) -> torch.device:
    if not torch.cuda.is_available():
        return CPU
    assert mode.trace is not None
    # Capture's own answer counts on a GPU being opened before any argument is there.
    return torch.device(Trace.device_of(mode.trace, x))


def moved(x: Tensor, device: Any) -> Tensor:
    if device is None or (name := name_of(device)) == str(device_of(x)):
        return x
    return dispatch.apply(devices.Transfer(devices.available(name)), x)


def require_default_stream(device: Any) -> None:
    if torch.cuda.current_stream(device) != torch.cuda.default_stream(device):
        raise CaptureError("A graph runs on the default CUDA stream. Call it outside this one.")


def device_array(tensor: torch.Tensor) -> DeviceArray:
    """It reads the tensor's own memory, if that is dense and aligned."""
    require_default_stream(tensor.device)
    if torch.is_autocast_enabled("cuda"):
        raise CaptureError("autocast cannot be captured. Use to_static(..., precision='bfloat16').")
    address = torch.Tensor.const_data_ptr  # type: ignore[attr-defined]
    if not tensor.is_contiguous() or address(tensor) % ALIGNMENT:
        tensor = tensor.detach().clone(memory_format=torch.contiguous_format)
    gpu, dtype = dispatch.hooks.open_gpu(str(tensor.device)), our_dtype(tensor.dtype)
    return DeviceArray(gpu, tensor.detach(), address(tensor), dtype, tuple(tensor.shape))
