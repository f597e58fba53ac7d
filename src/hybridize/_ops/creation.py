"""Tensors made from Python data or from sizes alone."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from hybridize._errors import DTypeError, NumberOverflowError, ShapeError
from hybridize._ir import Dim, DType, Shape, Size, TensorType, dtypes
from hybridize._ops import checks, devices, dispatch, elementwise, movement, scalar
from hybridize._ops.mode import mode
from hybridize._ops.op import Array, Op
from hybridize._ops.tensor import Tensor, wrap

_PLAIN = frozenset((bool, int, float))


@dataclass(frozen=True, eq=False)
class Constant(Op):
    name = "constant"
    value: Array

    def infer(self) -> TensorType:
        return TensorType(dtypes.as_dtype(self.value.dtype), self.value.shape)

    def evaluate(self) -> Array:
        return self.value

    def _key(self) -> tuple[Any, ...]:
        data = self.value.tobytes() if self.value.size <= 1024 else id(self.value)
        return self.value.dtype, self.value.shape, data

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constant) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())


@dataclass(frozen=True)
class SizeValue(Op):
    """A size as an int64 scalar."""

    name = "size"
    size: Dim

    def infer(self) -> TensorType:
        return TensorType(dtypes.int64, ())

    def evaluate(self) -> Array:
        return np.array(self.size, np.int64)


@dataclass(frozen=True)
class Iota(Op):
    """The int64 vector 0, 1, ..., `length` - 1."""

    name = "iota"
    length: Dim

    def infer(self) -> TensorType:
        checks.require_at_least(self.length, 0, "A length of {} is negative.", self.length)
        return TensorType(dtypes.int64, (self.length,))

    def evaluate(self) -> Array:
        return np.arange(self.length, dtype=np.int64)  # type: ignore[arg-type]


def constant(array: Array) -> Tensor:
    """A tensor that takes over an array. In a graph it is a constant, not an input."""
    return wrap(array) if mode.trace is None else dispatch.apply(Constant(array))


def size_value(dim: Dim) -> Tensor:
    return dispatch.apply(SizeValue(dim)) if isinstance(dim, Size) else number(dim, dtypes.int64)


def iota(length: Dim, axis: int = 0, rank: int = 1) -> Tensor:
    """0, 1, ..., `length` - 1 along one axis of a tensor whose other sizes are 1."""
    indices = dispatch.apply(Iota(length))
    shape = tuple(length if a == axis % rank else 1 for a in range(rank))
    return indices if rank == 1 else movement.reshape_unchecked(indices, shape)


def number(value: Any, dtype: DType) -> Tensor:
    """A Python number, a size or a `Scalar` as a 0-d tensor."""
    if type(value) in (int, float) and (
        -1e38 < value < 1e38 if dtype.kind == "f" else 0 <= value < 128
    ):
        return constant(np.array(value, dtype))  # the usual case, which cannot overflow
    if isinstance(value, scalar.Scalar):
        return elementwise.astype(value.tensor(), dtype)
    if isinstance(value, Size):
        return elementwise.astype(size_value(value), dtype)
    return constant(_to_array(value, dtype))


def _to_array(data: Any, dtype: DType | None) -> Array:
    try:
        with np.errstate(all="ignore"):
            array = np.array(data, dtype=dtype)
    except OverflowError as error:
        raise NumberOverflowError(f"{error}. Use a wider dtype.") from None
    except (ValueError, TypeError) as error:
        kind = ShapeError if "inhomogeneous" in str(error) else DTypeError
        raise kind(f"This {type(data).__name__} cannot become a tensor: {error}") from None
    if dtype is not None:
        return array
    typed = isinstance(data, np.ndarray | np.generic) or _contains(data, (np.ndarray, np.generic))
    if array.dtype.name in ("float16", "bfloat16") or (array.dtype == np.float64 and not typed):
        return _to_array(array, dtypes.float32)
    return array.astype(dtypes.as_dtype(array.dtype), copy=False)


def _contains(data: Any, kinds: tuple[type, ...]) -> bool:
    if not isinstance(data, list | tuple) or _PLAIN.issuperset(map(type, data)):
        return False
    return any(isinstance(item, kinds) or _contains(item, kinds) for item in data)


def as_tensor(data: Any, dtype: Any = None) -> Tensor:
    """`data` itself if it is a tensor of that dtype, else a tensor that holds a copy of it."""
    if dtype is None and type(data) is np.ndarray and dtypes.is_supported(data.dtype):
        return constant(data.copy("K"))
    wanted = None if dtype is None else dtypes.as_dtype(dtype)
    if isinstance(data, Tensor):
        return data if wanted is None else elementwise.astype(data, wanted)
    if isinstance(data, scalar.Scalar | Size):
        kind = data.kind if isinstance(data, scalar.Scalar) else int
        return number(data, dtypes.DEFAULTS[kind] if wanted is None else wanted)
    if _contains(data, (Tensor, scalar.Scalar, Size)):
        return movement.stack([as_tensor(item, wanted) for item in data])
    if hasattr(data, "__array__") or isinstance(data, memoryview):
        data = np.asarray(data)
        if wanted is not None and wanted.kind in "iu" and data.dtype.kind == "f":
            # Out of range, NumPy's own conversion differs from `astype`, and between CPUs.
            with np.errstate(all="ignore"):
                data = elementwise.Cast(wanted).evaluate(data.astype(np.float64))
    return constant(_to_array(data, wanted))


def full(shape: Shape, value: Any, dtype: DType) -> Tensor:
    filler = as_tensor(value, dtype) if isinstance(value, Tensor) else number(value, dtype)
    return movement.broadcast_to(filler, shape)


def full_like(x: Tensor, value: Any) -> Tensor:
    return devices.beside(full(x.type.shape, value, x.dtype), x)


def zeros(type: TensorType) -> Tensor:
    return full(type.shape, 0, type.dtype)
