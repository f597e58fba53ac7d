"""Triton's interpreter as a device, on the host's memory. It is slow, and meant for checking.

New memory is poisoned, and a load or store outside a launch's arrays is an error.
"""

from __future__ import annotations

import bisect
import ctypes
import dataclasses
import math
import types
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import triton
import triton.language as tl
from triton.runtime import interpreter

from hybridize._cuda.compiling import define, triton_lock
from hybridize._cuda.device import Device
from hybridize._cuda.kernels.writer import Function
from hybridize._errors import DeviceError
from hybridize._ir import DType
from hybridize._ops import dlpack
from hybridize._ops.device_array import ALIGNMENT, DeviceArray
from hybridize._ops.op import Array

MEMORY_BYTES = 8 << 30  # that one allocation may have
_GUARD = 1024  # bytes on either side of a block, so that an overrun does not land in another
_POISON = 0xFF  # NaN as a float, and -1 as an integer
_RENAMED: dict[str, Any] = {"sqrt_rn": np.sqrt, "erf": np.vectorize(math.erf, otypes=[float])}


class _Libdevice:
    """The interpreter cannot call NVIDIA's mathematical functions, so NumPy's stand in."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        def function(*operands: Any) -> Any:
            arrays, dtype = [x.handle.data for x in operands], operands[0].dtype
            result = (_RENAMED.get(name) or getattr(np, name))(*arrays).astype(arrays[0].dtype)
            shape = list(np.broadcast_shapes(*(tuple(map(int, x.shape)) for x in operands)))
            handle = interpreter.TensorHandle(result, dtype)
            return tl.tensor(handle, tl.block_type(dtype, shape) if shape else dtype)

        return function


def _to_bfloat16(x: Array) -> Array:
    bits = x.view(np.uint32)
    nearest = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    return np.where(np.isnan(x), 0x7FFF, nearest).astype(np.uint16)


def _widened(x: Any) -> Any:
    if x.dtype != tl.bfloat16:
        return x
    return interpreter.TensorHandle((x.data.astype(np.uint32) << 16).view(np.float32), tl.float32)


class _Builder(interpreter.InterpreterBuilder):
    """Checks each address. It also rounds to bfloat16 and multiplies it, as a GPU does."""

    def __init__(self) -> None:
        super().__init__()
        self.options: Any = dataclasses.replace(self.options, sanitize_overflow=False)
        self.extents: list[tuple[int, int]] = []  # of the launch's arrays, in order

    def _check(self, pointers: Any, mask: Any) -> None:
        addresses = pointers.data[np.broadcast_to(mask.data, pointers.data.shape)]
        if addresses.size:
            first, last = int(addresses.min()), int(addresses.max())
            before = self.extents[: bisect.bisect(self.extents, (first, math.inf))]
            if not any(last < end for _, end in before):
                raise DeviceError("A kernel reached outside its arrays. Please report this.")

    def create_masked_load(self, pointers: Any, mask: Any, *others: Any) -> Any:
        self._check(pointers, mask)
        return super().create_masked_load(pointers, mask, *others)

    def create_masked_store(self, pointers: Any, value: Any, mask: Any, *others: Any) -> Any:
        self._check(pointers, mask)
        return super().create_masked_store(pointers, value, mask, *others)

    def binary_op(self, *arguments: Any) -> Any:
        """Triton leaves its operands' type on a comparison, which a broadcast would convert it to."""
        result = super().binary_op(*arguments)
        is_boolean = result.data.dtype == np.bool_
        return interpreter.TensorHandle(result.data, tl.int1) if is_boolean else result

    def cast_impl(self, x: Any, kind: Any) -> Any:
        if kind.scalar == tl.bfloat16:
            return interpreter.TensorHandle(_to_bfloat16(x.data), tl.bfloat16)
        return super().cast_impl(_widened(x), kind)

    def create_dot(self, a: Any, b: Any, *others: Any) -> Any:
        return super().create_dot(_widened(a), _widened(b), *others)


class _Language:
    """Turns Triton's language into its interpreter for a while.

    Triton's own switch must be set before it is imported, and then nothing can be compiled. It also
    works out its changes anew for each launch and inner call, which takes most of its time.
    """

    def __init__(self) -> None:
        self.builder = interpreter.interpreter_builder
        self.builder.__class__ = _Builder
        self.builder.__init__()
        scope = interpreter._patch_lang(types.SimpleNamespace(__globals__={"a": tl, "b": tl.core}))
        scope.set_attr(
            triton.JITFunction, "__call__", lambda f, *args, **named: f.fn(*args, **named)
        )
        # Triton 3.6 converts an array of one element with `int`, which newer NumPy refuses.
        scope.set_attr(tl.tensor, "__index__", lambda x: x.handle.data.item())
        self._changes = [(owner, name, getattr(owner, name)) for owner, name, _ in scope._changes]
        scope.restore()

    @contextmanager
    def interpreted(self) -> Iterator[_Builder]:
        scope = interpreter._LangPatchScope()
        with triton_lock, np.errstate(all="ignore"):
            try:
                for change in self._changes:
                    scope.set_attr(*change)
                yield self.builder
            finally:
                scope.restore()


def _jit(function: Any) -> Any:
    """Stands for `triton.jit`, which would parse the source."""
    function.fn = function
    return function


def _argument(value: DeviceArray | int, kind: str, is_aligned: bool) -> Any:
    number = value.address if isinstance(value, DeviceArray) else value
    if is_aligned and number % ALIGNMENT:
        raise DeviceError("A kernel was given an array that is not aligned. Please report this.")
    type = tl.str_to_ty(kind, None)
    data = np.array([number], {"i32": np.int32, "i64": np.int64}.get(kind, np.uint64))
    return tl.tensor(interpreter.TensorHandle(data, type), type)


class Interpreter(Device):
    def __init__(self, architecture: int) -> None:
        super().__init__(0, architecture, dlpack.HOST)
        self._memory: dict[int, Array] = {}
        self._entries: dict[Function, Callable[..., None]] = {}
        with triton_lock:
            self._language = _Language()

    def _reserve(self, size: int) -> int | None:
        if size > MEMORY_BYTES:
            return None
        memory = np.empty(size + 2 * _GUARD, np.uint8)
        address = (memory.ctypes.data + _GUARD) // ALIGNMENT * ALIGNMENT
        self._memory[address] = memory
        return address

    def _release(self, address: int) -> None:
        del self._memory[address]

    def empty(self, dtype: DType, shape: tuple[int, ...], room: int = 0) -> DeviceArray:
        array = super().empty(dtype, shape, room)
        ctypes.memset(array.address, _POISON, array.memory.capacity)
        return array

    def _copy(self, target: int, source: int, size: int) -> None:
        ctypes.memmove(target, source, size)

    _write = _read = _copy

    def prepare(self, functions: Collection[Function]) -> None:
        names = {"triton": types.SimpleNamespace(jit=_jit), "tl": tl}
        for function in functions:
            if function not in self._entries:
                self._entries[function] = define(function.source, libdevice=_Libdevice(), **names)

    def launch(
        self, function: Function, programs: int, arguments: Sequence[DeviceArray | int]
    ) -> None:
        pairs = zip(arguments, function.parameters, strict=True)
        given = [_argument(value, *parameter) for value, parameter in pairs]
        arrays = (array for array in arguments if isinstance(array, DeviceArray))
        with self._language.interpreted() as builder:
            builder.extents = sorted((a.address, a.address + a.nbytes) for a in arrays)
            builder.set_grid_dim(programs, 1, 1)
            # Backwards, since no kernel may count on the order in which a GPU takes them.
            for program in reversed(range(programs)):
                builder.set_grid_idx(program, 0, 0)
                self._entries[function](*given)

    def wait(self) -> None:
        """Each launch has finished when it returns."""
