"""A real GPU, through NVIDIA's driver API. All work goes to the legacy default stream of the
device's primary context, which is where PyTorch puts its own unless it is told otherwise."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from cuda.bindings import driver as cu

from hybridize._cuda.compiling import Cubin, compile_all
from hybridize._cuda.device import Device
from hybridize._cuda.kernels.writer import ENTRY, Function
from hybridize._errors import DeviceError, UnsupportedError
from hybridize._ops import dlpack
from hybridize._ops.device_array import DeviceArray

OLDEST_ARCHITECTURE = 80  # the first whose tensor cores have TF32 and bfloat16
_OLDEST_DRIVER = 12000
_SHARED_WITHOUT_ASKING = 48 << 10
_STREAM = 0
_WARP = 32
_UNKNOWN_CODE = ("CUDA_ERROR_INVALID_IMAGE", "CUDA_ERROR_NO_BINARY_FOR_GPU")


def _checked(name: str, status: cu.CUresult, *results: Any) -> Any:
    """The bindings return a status, and then what C gives through pointers."""
    if status != cu.CUresult.CUDA_SUCCESS:
        raise DeviceError(f"NVIDIA's driver failed in {name} with {status.name}.")
    return results[0] if results else None


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    return _checked(function.__name__, *function(*arguments))


def device_count() -> int:
    """At least 1, or an error that says why there is none."""
    try:
        (status,) = cu.cuInit(0)
    except RuntimeError:  # the bindings could not load the library
        raise UnsupportedError("There is no NVIDIA driver. Install one, or use 'cpu'.") from None
    if status != cu.CUresult.CUDA_SUCCESS or not (count := _call(cu.cuDeviceGetCount)):
        raise UnsupportedError(
            f"NVIDIA's driver finds no GPU that it can use ({status.name}). "
            "Check nvidia-smi and CUDA_VISIBLE_DEVICES, or use 'cpu'."
        )
    if _call(cu.cuDriverGetVersion) < _OLDEST_DRIVER:
        raise UnsupportedError("NVIDIA's driver is too old. Install one for CUDA 12 or later.")
    return int(count)


class _Loaded(NamedTuple):
    handle: cu.CUfunction
    shared_bytes: int
    parameters: int


class Driver(Device):
    def __init__(self, index: int) -> None:
        self._device = _call(cu.cuDeviceGet, index)
        major, minor = (
            self._attribute(f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR")
        )
        super().__init__(index, 10 * major + minor, (dlpack.CUDA, index))
        if self.architecture < OLDEST_ARCHITECTURE:
            raise UnsupportedError(
                f"{self.name} has compute capability {major}.{minor}, which is too old. "
                "Use a GPU with 8.0 or more (Ampere or later), or 'cpu'."
            )
        self._loaded: dict[Function, _Loaded] = {}

    @functools.cached_property
    def _context(self) -> cu.CUcontext:
        """It takes much memory, so merely asking about a GPU does not make it."""
        return _call(cu.cuDevicePrimaryCtxRetain, self._device)

    def _attribute(self, name: str) -> int:
        attribute = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(_call(cu.cuDeviceGetAttribute, attribute, self._device))

    def _try(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Any thread may call, and its own current context must be left as it was."""
        _call(cu.cuCtxPushCurrent, self._context)
        try:
            return function(*arguments)
        finally:
            cu.cuCtxPopCurrent()

    def _do(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return _checked(function.__name__, *self._try(function, *arguments))

    def _reserve(self, size: int) -> int | None:
        status, address = self._try(cu.cuMemAlloc, size)
        if status == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
            return None
        return int(_checked("cuMemAlloc", status, address))

    def _release(self, address: int) -> None:
        self._do(cu.cuMemFree, address)

    def _write(self, target: int, source: int, size: int) -> None:
        # A copy waits for the queue, which a graph must not do to send a number. The asynchronous
        # one is no help, since it may read its source after it has returned.
        if size <= 8:
            words = (ctypes.c_uint32 * 2)()  # every block has room for both
            ctypes.memmove(words, source, size)
            for at, word in enumerate(words):
                self._do(cu.cuMemsetD32Async, target + 4 * at, word, 1, _STREAM)
        else:
            self._do(cu.cuMemcpyHtoD, target, source, size)

    def _read(self, target: int, source: int, size: int) -> None:
        self._do(cu.cuMemcpyDtoH, target, source, size)

    def _copy(self, target: int, source: int, size: int) -> None:
        self._do(cu.cuMemcpyDtoDAsync, target, source, size, _STREAM)

    def prepare(self, functions: Collection[Function]) -> None:
        new = [function for function in functions if function not in self._loaded]
        for function, cubin in compile_all(new, self.architecture).items():
            self._loaded[function] = self._load(cubin)

    def _load(self, cubin: Cubin) -> _Loaded:
        """Its module stays loaded for the life of the process."""
        most = self._attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        if cubin.shared_bytes > most:
            raise UnsupportedError(
                f"A kernel needs {cubin.shared_bytes} bytes of shared memory, and {self.name} has "
                f"{most}. Run this graph on the CPU."
            )
        status, module = self._try(cu.cuModuleLoadData, cubin.image)
        if status.name in _UNKNOWN_CODE:
            raise UnsupportedError(
                f"NVIDIA's driver cannot load Triton's code for {self.name} ({status.name}). "
                "Update the driver, or install an older Triton."
            )
        _checked("cuModuleLoadData", status)
        handle = self._do(cu.cuModuleGetFunction, module, ENTRY.encode())
        if cubin.shared_bytes > _SHARED_WITHOUT_ASKING:
            limit = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            self._do(cu.cuFuncSetAttribute, handle, limit, cubin.shared_bytes)
        return _Loaded(handle, cubin.shared_bytes, len(cubin.parameter_bytes))

    def launch(
        self, function: Function, programs: int, arguments: Sequence[DeviceArray | int]
    ) -> None:
        handle, shared_bytes, count = self._loaded[function]
        # The driver takes a pointer to each parameter, and reads as many bytes as that has: the low
        # ones of a word. Triton's own parameters, pointers to scratch memory, are left null.
        numbers = [a.address if isinstance(a, DeviceArray) else a for a in arguments]
        words = (ctypes.c_int64 * count)(*numbers)
        first = ctypes.addressof(words)
        pointers = (ctypes.c_void_p * count)(*range(first, first + 8 * count, 8))
        shape = (programs, 1, 1, _WARP * function.warps, 1, 1)
        self._do(
            cu.cuLaunchKernel, handle, *shape, shared_bytes, _STREAM, ctypes.addressof(pointers), 0
        )

    def wait(self) -> None:
        self._do(cu.cuStreamSynchronize, _STREAM)
