"""`InputSpec`: the dtype and sizes of an input, so that capture needs no sample."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from hybridize._errors import ArgumentError
from hybridize._ir import Dim, DType, Symbol, TensorType, dtypes


def _size(size: Any) -> int | str | None:
    if size is None or (isinstance(size, str) and size):
        return size
    if hasattr(size, "__index__") and not isinstance(size, bool) and operator.index(size) >= -1:
        return None if size == -1 else operator.index(size)
    raise ArgumentError(f"A size in an InputSpec is an int, None or a name, not {size!r}.")


@dataclass(frozen=True, init=False)
class InputSpec:
    """A size is an int, `None` (free) or a name (free, and equal wherever it recurs)."""

    shape: tuple[int | str | None, ...]
    dtype: DType
    name: str | None

    def __init__(self, shape: Iterable[Any], dtype: Any = "float32", name: str | None = None):
        if isinstance(shape, str) or not isinstance(shape, Iterable):
            raise ArgumentError(
                f"The shape of an InputSpec is a sequence such as (None, 3), not {shape!r}."
            )
        object.__setattr__(self, "shape", tuple(map(_size, shape)))
        object.__setattr__(self, "dtype", dtypes.as_dtype(dtype))
        object.__setattr__(self, "name", name)

    def __repr__(self) -> str:
        name = f", name={self.name!r}" if self.name else ""
        return f"InputSpec({self.shape}, {self.dtype.name!r}{name})"


def type_of(spec: InputSpec, symbols: dict[str, Symbol]) -> TensorType:
    """The type that a spec describes. `symbols` holds the named sizes seen so far."""

    def dim(size: int | str | None) -> Dim:
        if isinstance(size, str):
            return symbols.setdefault(size, Symbol(size))
        return Symbol() if size is None else size

    return TensorType(spec.dtype, tuple(map(dim, spec.shape)))


def spec_of(type: TensorType, name: str | None = None) -> InputSpec:
    """The spec of a type. A free size keeps its name if it has one."""
    shape = [d if isinstance(d, int) else getattr(d, "name", None) for d in type.shape]
    return InputSpec(shape, type.dtype, name)
