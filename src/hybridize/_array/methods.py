"""`Methods`, the part of `Tensor` that is made of the public functions.

To add a method, write it here or in a base. One that is just a function is a line in
`FunctionMethods`.
"""

# mypy: disable-error-code="misc"
# (mypy objects to a base class whose `self` is a `Tensor`.)

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any, ClassVar

import numpy as np

from hybridize._array import advice, creation, elementwise, habits, info, joining, products, shaping
from hybridize._array.calling import on_tensor, unpacked
from hybridize._array.function_methods import FunctionMethods
from hybridize._array.in_place import InPlaceMethods
from hybridize._errors import ArgumentError, ShapeError, UnsupportedError
from hybridize._ir import DType, dtypes
from hybridize._ops import callers, devices, dlpack, scalar, sharing
from hybridize._ops.device_array import CPU, DeviceArray
from hybridize._ops.tensor import Tensor, trace_of

API_VERSION = "2024.12"
_UFUNC_NAMES = {
    "absolute": "abs",
    "arctan2": "atan2",
    "invert": "bitwise_invert",
    "left_shift": "bitwise_left_shift",
    "right_shift": "bitwise_right_shift",
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
}
_split_by_size = on_tensor(joining.split_by_size)


def _conversion(dtype: DType) -> Callable[[Tensor], Tensor]:
    def method(self: Tensor) -> Tensor:
        return self.to(dtype)

    method.__doc__ = f"This tensor as {dtype}."
    return method


class Conversions:
    """A class apart, where these names hide no built-in types from annotations."""

    bool = _conversion(dtypes.bool_)
    byte = _conversion(dtypes.uint8)
    int = _conversion(dtypes.int32)
    long = _conversion(dtypes.int64)
    float = _conversion(dtypes.float32)
    double = _conversion(dtypes.float64)


class Methods(FunctionMethods, InPlaceMethods, Conversions):
    """The methods that only tensors have, or whose arguments differ from their function's."""

    _package: ClassVar[ModuleType]  # `hybridize` itself, which is the Array API's namespace

    def reshape(self: Tensor, *size: Any, shape: Any = None) -> Tensor:
        return shaping.reshape(self, creation.given_shape(size, shape))

    view = reshape

    def view_as(self: Tensor, other: Tensor) -> Tensor:
        return shaping.reshape(self, other.type.shape)

    reshape_as = view_as

    def ravel(self: Tensor) -> Tensor:
        return shaping.reshape(self, (self.type.size,))

    def permute(self: Tensor, *axes: Any) -> Tensor:
        return shaping.permute_dims(self, unpacked(axes))

    def expand(self: Tensor, *size: Any) -> Tensor:
        """Broadcast to a shape in which -1 keeps a size."""
        shape = scalar.to_shape(unpacked(size))
        old = (-1,) * (len(shape) - self.ndim) + self.type.shape
        return shaping.broadcast_to(self, [old[a] if s == -1 else s for a, s in enumerate(shape)])

    def expand_as(self: Tensor, other: Tensor) -> Tensor:
        return shaping.broadcast_to(self, other.type.shape)

    def tile(self: Tensor, *repetitions: Any) -> Tensor:
        return joining.tile(self, unpacked(repetitions))

    def repeat(self: Tensor, *repeats: Any, axis: Any = ...) -> Tensor:
        """The function `repeat` for one number or with `axis=`; else `tile`, as in PyTorch."""
        counts = unpacked(repeats)
        if axis is not ...:  # even None, which `np.repeat` passes
            return joining.repeat(self, counts, axis)
        if isinstance(counts, tuple | list):
            return joining.tile(self, counts)
        is_number = not getattr(counts, "ndim", 0)
        is_once = type(counts) is int and counts <= 1
        if self.ndim == 1 and self.type.size not in (0, 1) and is_number and not is_once:
            callers.warn_of_habit(habits.REPEAT)
        return joining.repeat(self, counts)

    def equal(self: Tensor, other: Any, /) -> Tensor:
        callers.warn_of_habit(habits.EQUAL)
        return elementwise.equal(self, other)

    def flip(self: Tensor, *args: Any, **keywords: Any) -> Tensor:
        """The function `flip`. Only PyTorch has it as a method, and there it makes no view."""
        flipped = shaping.flip(self, *args, **keywords)
        sharing.disown(flipped)
        return flipped

    def split(self: Tensor, sections: Any, *args: Any, **keywords: Any) -> tuple[Tensor, ...]:
        """Pieces of the given lengths, as in PyTorch; with `axis=`, NumPy's `split`."""
        function = joining.split if "axis" in keywords else _split_by_size
        return function(self, sections, *args, **keywords)

    def where(self: Tensor, condition: Any, other: Any) -> Tensor:
        return elementwise.where(condition, self, other)

    @property
    def T(self: Tensor) -> Tensor:
        if self.ndim > 2:
            raise ShapeError(
                f".T is for matrices, not shape {self.type.shape}. Use .mT or permute."
            )
        return shaping.transpose(self)

    def t(self: Tensor) -> Tensor:
        return self.T

    @property
    def mT(self: Tensor) -> Tensor:
        """`x` with its last two axes swapped."""
        return shaping.matrix_transpose(self)

    def dim(self: Tensor) -> int:
        return self.ndim

    def is_floating_point(self: Tensor) -> bool:
        return self.dtype.kind == "f"

    def copy(self: Tensor) -> Tensor:
        return self.clone()

    def contiguous(self: Tensor) -> Tensor:
        """The tensor itself or, for a view, one that may be written to. No memory is copied."""
        return sharing.contiguous(self)

    def is_contiguous(self: Tensor) -> bool:
        return True

    def requires_grad_(self: Tensor, requires_grad: bool = True) -> Tensor:
        self.requires_grad = requires_grad
        return self

    def new_zeros(self: Tensor, *size: Any, dtype: Any = None, device: Any = None) -> Tensor:
        return self.new_full(unpacked(size), 0, dtype=dtype, device=device)

    new_empty = new_zeros

    def new_ones(self: Tensor, *size: Any, dtype: Any = None, device: Any = None) -> Tensor:
        return self.new_full(unpacked(size), 1, dtype=dtype, device=device)

    def new_full(
        self: Tensor, size: Any, fill_value: Any, *, dtype: Any = None, device: Any = None
    ) -> Tensor:
        dtype = creation.chosen_dtype(dtype, self.dtype)
        return creation.full(size, fill_value, dtype, device=_or_own(device, self))

    def new_tensor(self: Tensor, data: Any, *, dtype: Any = None, device: Any = None) -> Tensor:
        return creation.tensor(
            data, creation.chosen_dtype(dtype, self.dtype), device=_or_own(device, self)
        )

    # Dtypes and devices.

    def type_as(self: Tensor, other: Tensor) -> Tensor:
        return self.to(other)

    def to(
        self: Tensor,
        *targets: Any,
        dtype: Any = None,
        device: Any = None,
        non_blocking: bool = False,
    ) -> Tensor:
        """This tensor in a dtype, on a device, or with both of another tensor."""
        dtype, device = conversion(targets, dtype, device)
        return info.astype(
            self, creation.chosen_dtype(dtype, self.dtype), copy=False, device=device
        )

    def half(self: Tensor) -> Tensor:
        raise UnsupportedError(advice.NO_HALVES)

    bfloat16 = half

    @property
    def device(self: Tensor) -> str:
        return devices.device_of(self)

    @property
    def is_cuda(self: Tensor) -> bool:
        return self.device != CPU

    def to_device(self: Tensor, device: Any, /, *, stream: Any = None) -> Tensor:
        return devices.moved(self, device)

    def cpu(self: Tensor) -> Tensor:
        return devices.moved(self, CPU)

    def cuda(self: Tensor, device: Any = None, non_blocking: bool = False) -> Tensor:
        return devices.moved(self, "cuda" if device is None else device)

    def __dir__(self: Tensor) -> list[str]:
        names = object.__dir__(self)
        return [n for n in names if n not in advice.FOR_TENSOR or hasattr(type(self), n)]

    # Other libraries.

    def __array_namespace__(self: Tensor, /, *, api_version: str | None = None) -> ModuleType:
        if api_version not in (None, "2021.12", "2022.12", "2023.12", API_VERSION):
            raise ArgumentError(f"hybridize has the Array API of {API_VERSION}, not {api_version}.")
        return self._package

    def __dlpack_device__(self: Tensor, /) -> tuple[int, int]:
        return self._data.gpu.dlpack if isinstance(self._data, DeviceArray) else dlpack.HOST

    def __dlpack__(
        self: Tensor,
        /,
        *,
        stream: Any = None,
        max_version: Any = None,
        dl_device: Any = None,
        copy: bool | None = None,
    ) -> Any:
        """A copy unless one is forbidden, as not every library respects the read-only flag."""
        if isinstance(self._data, DeviceArray) and dl_device != dlpack.HOST:
            return dlpack.export(self._data, copy, stream, max_version)
        array = self.numpy() if copy is False else np.array(self.numpy(), order="C")
        return array.__dlpack__(stream=stream, max_version=max_version, dl_device=dl_device)

    def __array_ufunc__(
        self: Tensor, ufunc: Any, method: str, *inputs: Any, **keywords: Any
    ) -> Any:
        """`array + tensor` and `np.exp(tensor)` give tensors. Other uses get NumPy arrays."""
        name = _UFUNC_NAMES.get(ufunc.__name__, ufunc.__name__)
        if method == "__call__" and not keywords and name in (*elementwise.__all__, "matmul"):
            return getattr(products if name == "matmul" else elementwise, name)(*inputs)
        if any(isinstance(out, Tensor) for out in keywords.get("out", ())) or method == "at":
            return NotImplemented
        arrays = [x.numpy() if isinstance(x, Tensor) else x for x in inputs]
        return getattr(ufunc, method)(*arrays, **keywords)

    def __complex__(self: Tensor) -> complex:
        return complex(self._number("complex()"))


def conversion(targets: tuple[Any, ...], dtype: Any, device: Any) -> tuple[Any, Any]:
    """The dtype and the device that the arguments of `to` ask for."""
    for target in targets:
        if isinstance(target, Tensor):
            dtype, device = target.dtype, _or_own(None, target)
        elif type(target) is int or (isinstance(target, str) and not _names_a_dtype(target)):
            device = target
        else:
            dtype = target
    return dtype, device


def _names_a_dtype(text: str) -> bool:
    return text in np.sctypeDict or text == "bfloat16"


def _or_own(device: Any, tensor: Tensor) -> Any:
    """A graph is on one device, and need not be tied to which."""
    return tensor.device if device is None and trace_of([tensor]) is None else device


_Methods = Methods  # the name in older pickles of its methods


def complete_tensor(package: ModuleType) -> None:
    """Give `Tensor` at run time what type checkers see it inherit. Its own module says why."""
    Tensor._package = package
    for base in reversed(Methods.__mro__):
        for name, member in vars(base).items():
            if isinstance(member, FunctionType | property):
                setattr(Tensor, name, member)
    for name, text in advice.FOR_TENSOR.items():
        setattr(Tensor, name, advice.Missing(f"A tensor has no attribute {name!r}. {text}"))
