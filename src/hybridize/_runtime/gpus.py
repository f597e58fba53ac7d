"""Opening a GPU for use, and running single ops on it."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from hybridize._compiler.options import Options
from hybridize._cuda import finding
from hybridize._cuda.device import Device
from hybridize._ir import TensorType
from hybridize._locks import new_lock
from hybridize._ops import dispatch
from hybridize._ops.device_array import DeviceArray
from hybridize._ops.mode import eagerly
from hybridize._ops.op import Array, Op
from hybridize._ops.trace import trace_function
from hybridize._runtime import self_check
from hybridize._runtime.executable import Executable

opened: list[Device] = []
_checking: set[Device] = set()
_lock = new_lock()


def open_gpu(name: str) -> Device:
    """The device named "cuda:N". A real one must first pass a check."""
    with _lock:
        device = finding.find_device(int(name.partition(":")[2]))
        dispatch.hooks.run_on_gpu, DeviceArray.in_use = _run_op, True
        if device not in opened and device not in _checking:
            if not finding.is_interpreting():
                _check(device)
            opened.append(device)
        return device


def _check(device: Device) -> None:
    _checking.add(device)  # the check itself opens the device
    try:
        with eagerly():
            self_check.check(device)
    finally:
        _checking.remove(device)


@functools.lru_cache(maxsize=4096)
def _executable(op: Op, types: tuple[TensorType, ...], gpu: Device) -> Executable:
    """Sizes are fixed here, but they are arguments of the kernels, which are therefore shared."""
    graph = trace_function(lambda *operands: dispatch.apply_all(op, operands), types)
    return Executable(graph, options=Options(device=gpu.name))


def _run_op(op: Op, arrays: Sequence[Array], gpu: str) -> Sequence[Array]:
    types = tuple(TensorType(array.dtype, array.shape) for array in arrays)
    return _executable(op, types, open_gpu(gpu)).run(arrays)
