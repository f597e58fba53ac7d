"""The methods of `Tensor` that mirror functions, or that PyTorch's tensors have."""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np

from hybridize._array import (
    aliases,
    creation,
    elementwise,
    gathering,
    info,
    joining,
    products,
    shaping,
    sorting,
    statistics,
)
from hybridize._array.advice import NO_HALVES
from hybridize._array.calling import CPU, on_tensor, require_cpu, unpacked
from hybridize._errors import ArgumentError, ShapeError, UnsupportedError
from hybridize._ir import dtypes
from hybridize._ops import scalar
from hybridize._ops.tensor import Tensor

API_VERSION = "2024.12"
_DLPACK_CPU = (1, 0)
# Functions whose first argument is not the tensor that they work on.
_NOT_METHODS = {
    "broadcast_arrays",
    "cat",
    "concat",
    "concatenate",
    "real",
    "stack",
    "stop_gradient",
}
_CONVERSIONS = {
    "bool": dtypes.bool_,
    "byte": dtypes.uint8,
    "int": dtypes.int32,
    "long": dtypes.int64,
    "float": dtypes.float32,
    "double": dtypes.float64,
}
_UFUNC_NAMES = {
    "absolute": "abs",
    "arctan2": "atan2",
    "invert": "bitwise_invert",
    "left_shift": "bitwise_left_shift",
    "right_shift": "bitwise_right_shift",
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
}
_split_by_size = on_tensor(joining.split_by_size)


class _Methods:
    """Holds what `install` copies to `Tensor`, which lives in a lower layer."""

    def reshape(self: Any, *size: Any, shape: Any = None) -> Tensor:
        return shaping.reshape(self, creation.given_shape(size, shape))

    view = reshape

    def view_as(self: Any, other: Tensor) -> Tensor:
        return shaping.reshape(self, other.type.shape)

    reshape_as = view_as

    def ravel(self: Any) -> Tensor:
        return shaping.reshape(self, (self.type.size,))

    def permute(self: Any, *axes: Any) -> Tensor:
        return shaping.permute_dims(self, unpacked(axes))

    def expand(self: Any, *size: Any) -> Tensor:
        """Broadcast to a shape in which -1 keeps a size."""
        shape = scalar.to_shape(unpacked(size))
        old = (-1,) * (len(shape) - self.ndim) + self.type.shape
        return shaping.broadcast_to(self, [old[a] if s == -1 else s for a, s in enumerate(shape)])

    def expand_as(self: Any, other: Tensor) -> Tensor:
        return shaping.broadcast_to(self, other.type.shape)

    def tile(self: Any, *repetitions: Any) -> Tensor:
        return joining.tile(self, unpacked(repetitions))

    def repeat(self: Any, *repeats: Any, axis: Any = ...) -> Tensor:
        """The function `repeat` for one number or with `axis=`; else `tile`, as in PyTorch."""
        counts = unpacked(repeats)
        if axis is not ...:  # even None, which `np.repeat` passes
            return joining.repeat(self, counts, axis)
        return (joining.tile if isinstance(counts, tuple | list) else joining.repeat)(self, counts)

    def split(self: Any, sections: Any, *args: Any, **keywords: Any) -> Any:
        """Pieces of the given lengths, as in PyTorch; with `axis=`, NumPy's `split`."""
        function = joining.split if "axis" in keywords else _split_by_size
        return function(self, sections, *args, **keywords)

    def where(self: Any, condition: Any, other: Any) -> Tensor:
        return elementwise.where(condition, self, other)

    @property
    def T(self: Any) -> Tensor:
        if self.ndim > 2:
            raise ShapeError(
                f".T is for matrices, not shape {self.type.shape}. Use .mT or permute."
            )
        return shaping.transpose(self)

    def t(self: Any) -> Tensor:
        return self.T

    mT = property(shaping.matrix_transpose)

    def dim(self: Any) -> int:
        return self.ndim

    numel = nelement = aliases.numel
    clamp_min, clamp_max = aliases.clamp_min, aliases.clamp_max
    select, masked_select = aliases.select, aliases.masked_select
    take_along_dim = aliases.take_along_dim

    def is_floating_point(self: Any) -> bool:
        return self.dtype.kind == "f"

    def copy(self: Any) -> Tensor:
        return self.clone()

    def contiguous(self: Any) -> Tensor:
        """The tensor itself: its layout in memory cannot be seen."""
        return self

    def is_contiguous(self: Any) -> bool:
        return True

    def requires_grad_(self: Any, requires_grad: bool = True) -> Tensor:
        self.requires_grad = requires_grad
        return self

    def new_zeros(self: Any, *size: Any, dtype: Any = None, device: Any = None) -> Tensor:
        return self.new_full(unpacked(size), 0, dtype=dtype, device=device)

    new_empty = new_zeros

    def new_ones(self: Any, *size: Any, dtype: Any = None, device: Any = None) -> Tensor:
        return self.new_full(unpacked(size), 1, dtype=dtype, device=device)

    def new_full(
        self: Any, size: Any, fill_value: Any, *, dtype: Any = None, device: Any = None
    ) -> Tensor:
        return creation.full(
            size, fill_value, creation.chosen_dtype(dtype, self.dtype), device=device
        )

    def new_tensor(self: Any, data: Any, *, dtype: Any = None, device: Any = None) -> Tensor:
        return creation.tensor(data, creation.chosen_dtype(dtype, self.dtype), device=device)

    # Dtypes and devices.

    astype = info.astype

    def type_as(self: Any, other: Tensor) -> Tensor:
        return self.to(other)

    def to(
        self: Any, *targets: Any, dtype: Any = None, device: Any = None, non_blocking: bool = False
    ) -> Tensor:
        """This tensor in a dtype, or in another tensor's. The only device is "cpu"."""
        for target in targets:
            if isinstance(target, str) and not _names_a_dtype(target):
                device = target
            else:
                dtype = target.dtype if isinstance(target, Tensor) else target
        return info.astype(
            self, creation.chosen_dtype(dtype, self.dtype), copy=False, device=device
        )

    def half(self: Any) -> Tensor:
        raise UnsupportedError(NO_HALVES)

    bfloat16 = half

    @property
    def device(self: Any) -> str:
        return CPU

    @property
    def is_cuda(self: Any) -> bool:
        return False

    def to_device(self: Any, device: Any, /, *, stream: Any = None) -> Tensor:
        require_cpu(device)
        return self

    def cpu(self: Any) -> Tensor:
        return self

    def cuda(self: Any, *args: Any, **keywords: Any) -> Tensor:
        return self.to_device("cuda")

    # Other libraries.

    def __array_namespace__(self: Any, /, *, api_version: str | None = None) -> Any:
        if api_version not in (None, "2021.12", "2022.12", "2023.12", API_VERSION):
            raise ArgumentError(f"hybridize has the Array API of {API_VERSION}, not {api_version}.")
        return importlib.import_module("hybridize")

    def __dlpack_device__(self: Any, /) -> tuple[int, int]:
        return _DLPACK_CPU

    def __dlpack__(
        self: Any,
        /,
        *,
        stream: Any = None,
        max_version: Any = None,
        dl_device: Any = None,
        copy: bool | None = None,
    ) -> Any:
        """A copy unless one is forbidden, as not every library respects the read-only flag."""
        array = self.numpy() if copy is False else np.array(self.numpy(), order="C")
        return array.__dlpack__(stream=stream, max_version=max_version, dl_device=dl_device)

    def __array_ufunc__(self: Any, ufunc: Any, method: str, *inputs: Any, **keywords: Any) -> Any:
        """`array + tensor` and `np.exp(tensor)` give tensors. Other uses get NumPy arrays."""
        name = _UFUNC_NAMES.get(ufunc.__name__, ufunc.__name__)
        if method == "__call__" and not keywords and name in (*elementwise.__all__, "matmul"):
            return getattr(products if name == "matmul" else elementwise, name)(*inputs)
        if any(isinstance(out, Tensor) for out in keywords.get("out", ())) or method == "at":
            return NotImplemented
        arrays = [x.numpy() if isinstance(x, Tensor) else x for x in inputs]
        return getattr(ufunc, method)(*arrays, **keywords)

    def __complex__(self: Any) -> complex:
        return complex(self._number("complex()"))


def _names_a_dtype(text: str) -> bool:
    return text in np.sctypeDict or text == "bfloat16"


def _conversion(dtype: Any) -> Any:
    def method(self: Tensor) -> Tensor:
        return self.to(dtype)

    method.__doc__ = f"This tensor as {dtype}."
    return method


def copy_members(source: type) -> None:
    for name, member in vars(source).items():
        if callable(member) or isinstance(member, property):
            setattr(Tensor, name, member)


def install() -> None:
    for module in (elementwise, gathering, joining, products, shaping, sorting, statistics):
        for name in set(module.__all__) - _NOT_METHODS - set(vars(Tensor)):
            setattr(Tensor, name, getattr(module, name))
    for name in ("tril", "triu"):
        setattr(Tensor, name, getattr(creation, name))
    for name, dtype in _CONVERSIONS.items():
        setattr(Tensor, name, _conversion(dtype))
    copy_members(_Methods)
