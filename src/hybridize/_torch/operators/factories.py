"""Tensors made from Python data, or from sizes alone. What PyTorch leaves unset is zero."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
import torch

from hybridize._array import creation as making
from hybridize._array.gathering import nonzero
from hybridize._errors import CaptureError, ShapeError
from hybridize._ir import DType, Shape, dtypes
from hybridize._ops import creation, elementwise, movement, scalar
from hybridize._ops.elementwise import cos
from hybridize._ops.scalar import Scalar
from hybridize._ops.tensor import Tensor
from hybridize._torch.dtypes import THEIRS, cast, number_dtype, our_dtype, promote, result_type
from hybridize._torch.operators.basics import to
from hybridize._torch.operators.sharing import view_of
from hybridize._torch.stand_ins import Size
from hybridize._torch.table import Memory, add_row, operator, refusal
from hybridize._trees import leaves

# Takes a shape and a dtype.
Filler = Callable[[Shape, DType], Tensor]


def _own_dtype(item: Any) -> DType:
    is_typed = isinstance(item, np.ndarray | np.generic)
    return our_dtype(item.dtype) if is_typed else result_type(item)


def _assembled(data: Any, dtype: DType) -> Tensor:
    """Nested lists, in which a tensor counts as one number."""
    if isinstance(data, Tensor):
        if data.type.size != 1 and isinstance(data.type.size, int):
            raise ShapeError("A list for a tensor holds only numbers. Join tensors with stack().")
        return cast(movement.reshape(data.detach(), ()), dtype)
    if isinstance(data, tuple | list) and any(True for _ in leaves(data, Tensor | Scalar)):
        return movement.stack([_assembled(item, dtype) for item in data])
    return cast(data, dtype) if isinstance(data, Scalar) else tensor(data, dtype=dtype)


@operator("torch.tensor", Memory.DENSE)
def tensor(data: Any, *, dtype: Any = None) -> Tensor:
    if isinstance(data, Tensor):
        return cast(data.detach(), dtype or data.dtype)
    if not any(True for _ in leaves(data, Tensor | Scalar)):
        made = torch.tensor(
            data.copy() if isinstance(data, np.ndarray) else data, dtype=THEIRS.get(dtype)
        )
        our_dtype(made.dtype)
        return creation.constant(made.numpy())
    items = leaves(data, Tensor | Scalar | int | float | np.generic | np.ndarray)
    return _assembled(data, dtype or functools.reduce(promote, map(_own_dtype, items)))


def _refuse_write(base: Tensor, new: Tensor) -> NoReturn:
    raise CaptureError(
        "This tensor shares the memory of a NumPy array, which a graph cannot change. "
        "Copy the array with torch.tensor()."
    )


@operator("torch.as_tensor torch.from_numpy", Memory.OWN)
def as_tensor(data: Any, dtype: Any = None) -> Tensor:
    if isinstance(data, Tensor):
        return to(data, dtype=dtype)
    made = to(tensor(data, dtype=dtype), copy=True)
    if isinstance(data, np.ndarray) and made.dtype == data.dtype:
        # PyTorch would share the array's memory, so neither may change from here on.
        owner = data.base if isinstance(data.base, np.ndarray) else data
        owner.flags.writeable = False
        return view_of(made, lambda base: base, _refuse_write)
    return made


@operator("torch.asarray", Memory.OWN)
def asarray(obj: Any, *, dtype: Any = None, copy: bool | None = None) -> Tensor:
    return to(as_tensor(obj, dtype), copy=bool(copy))


@operator("Tensor.new_tensor", Memory.DENSE)
def new_tensor(x: Tensor, data: Any, *, dtype: Any = None) -> Tensor:
    return tensor(data, dtype=dtype or x.dtype)


def _filled(shape: Shape, value: Any, dtype: DType) -> Tensor:
    number = movement.reshape(value.detach(), ()) if isinstance(value, Tensor) else value
    return movement.broadcast_to(cast(number, dtype), shape)


def add_filler(name: str, fill: Filler) -> None:
    """The rows `name`, `name_like` and `new_name`."""

    def plain(*sizes: Any, size: Any = None, dtype: Any = None) -> Tensor:
        return fill(making.given_shape(sizes, size), dtype or dtypes.float32)

    def like(input: Tensor, *, dtype: Any = None) -> Tensor:
        return fill(input.type.shape, dtype or input.dtype)

    def new(x: Tensor, *sizes: Any, size: Any = None, dtype: Any = None) -> Tensor:
        return plain(*sizes, size=size, dtype=dtype or x.dtype)

    add_row(f"torch.{name}", plain, Memory.CONTIGUOUS)
    add_row(f"torch.{name}_like", like, Memory.DENSE)
    add_row(f"Tensor.new_{name}", new, Memory.CONTIGUOUS)


add_filler("zeros", lambda shape, dtype: _filled(shape, 0, dtype))
add_filler("empty", lambda shape, dtype: _filled(shape, 0, dtype))
add_filler("ones", lambda shape, dtype: _filled(shape, 1, dtype))


def _constructor(dtype: DType) -> Callable[..., Tensor]:
    """An old class such as `torch.LongTensor`, which takes either sizes or data."""

    def row(*given: Any) -> Tensor:
        if any(isinstance(item, Tensor | np.ndarray) for item in given):
            raise refusal("A tensor class called on a tensor or an array")
        if len(given) == 1 and isinstance(given[0], list | tuple | range):
            is_shape = isinstance(given[0], Size | torch.Size)
            return full(given[0], 0, dtype=dtype) if is_shape else tensor(given[0], dtype=dtype)
        return full(given or (0,), 0, dtype=dtype)

    return row


for _name in ("Bool", "Byte", "Char", "Short", "Int", "Long", "Float", "Double"):
    _class = getattr(torch, f"{_name}Tensor")
    add_row(f"torch.{_name}Tensor", _constructor(our_dtype(_class.dtype)), Memory.CONTIGUOUS)
add_row("torch.Tensor", _constructor(dtypes.float32), Memory.CONTIGUOUS)
add_row("Tensor.new", lambda x, *given: _constructor(x.dtype)(*given), Memory.CONTIGUOUS)


@operator("torch.full", Memory.CONTIGUOUS)
def full(size: Any, fill_value: Any, *, dtype: Any = None) -> Tensor:
    return _filled(scalar.to_shape(size), fill_value, dtype or number_dtype(fill_value))


@operator("torch.full_like", Memory.DENSE)
def full_like(input: Tensor, fill_value: Any, *, dtype: Any = None) -> Tensor:
    return _filled(input.type.shape, fill_value, dtype or input.dtype)


@operator("Tensor.new_full", Memory.CONTIGUOUS)
def new_full(x: Tensor, size: Any, fill_value: Any, *, dtype: Any = None) -> Tensor:
    return full(size, fill_value, dtype=dtype or x.dtype)


add_row("torch.fill", lambda input, value: full_like(input, value), Memory.DENSE)
add_row("torch.scalar_tensor", lambda s, *, dtype=None: _filled((), s, dtype or dtypes.float32))


def _number(value: Any) -> Any:
    return scalar.item(value) if isinstance(value, Tensor) else value


@operator("torch.arange", Memory.CONTIGUOUS)
def arange(start: Any = 0, end: Any = None, step: Any = 1, *, dtype: Any = None) -> Tensor:
    bounds = [_number(x) for x in ((0, start, step) if end is None else (start, end, step))]
    if dtype is None or dtype.kind == "f" or result_type(*bounds).kind != "f":
        return making.arange(*bounds, dtype=dtype)
    # PyTorch cuts the bounds to integers, and for int64 alone it does so before it counts.
    first, last, stride = (cast(bound, dtypes.int64) for bound in bounds)
    values = making.arange(*((first, last, stride) if dtype == dtypes.int64 else bounds))
    return cast(first + stride * creation.iota(values.type.size), dtype)


@operator("torch.linspace", Memory.CONTIGUOUS)
def linspace(start: Any, end: Any, steps: Any, *, dtype: Any = None) -> Tensor:
    """Each half is measured from its own end, which shows when integers are cut."""
    dtype = dtype or dtypes.float32
    first, last = (cast(cast(_number(x), dtype), dtypes.float64) for x in (start, end))
    places = creation.iota(scalar.to_dim(steps))
    count = creation.size_value(places.type.size)
    step = (last - first) / elementwise.maximum(count - 1, 1)
    is_early = places < elementwise.maximum(count >> 1, 1)
    values = elementwise.where(is_early, first + step * places, last - step * (count - 1 - places))
    return cast(values, dtype)


@operator("torch.logspace", Memory.CONTIGUOUS)
def logspace(start: Any, end: Any, steps: Any, base: Any = 10.0, *, dtype: Any = None) -> Tensor:
    dtype = dtype or dtypes.float32
    if dtype.kind != "f":  # the last bit of a power would decide which integer it is cut to
        raise refusal("logspace() of integers")
    first, last = (cast(_number(x), dtype) for x in (start, end))
    return cast(base ** linspace(first, last, steps, dtype=dtypes.float64), dtype)


@operator("torch.eye", Memory.CONTIGUOUS)
def eye(n: Any, m: Any = None, *, dtype: Any = None) -> Tensor:
    return making.eye(n, m, dtype=dtype)


def _triangle_indices(triangle: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def row(row: Any, col: Any, offset: Any = 0, *, dtype: Any = None) -> Tensor:
        mask = triangle(full((row, col), True), offset)
        return cast(movement.stack(nonzero(mask)), dtype or dtypes.int64)

    return row


add_row("torch.tril_indices", _triangle_indices(making.tril))
add_row("torch.triu_indices", _triangle_indices(making.triu))


def _window(shape: Callable[[Tensor], Tensor]) -> Callable[..., Tensor]:
    """`shape` gives the height at an angle, which goes once round over the window."""

    def row(window_length: Any, periodic: bool = True, *, dtype: Any = None) -> Tensor:
        places = cast(creation.iota(scalar.to_dim(window_length)), dtypes.float64)
        period = cast(window_length - 1 + periodic, dtypes.float64)
        heights = elementwise.where(window_length == 1, 1, shape(math.tau * places / period))
        return cast(heights, dtype or dtypes.float32)

    return row


for _name, _shape in {
    "hann": lambda angle: 0.5 - 0.5 * cos(angle),
    "hamming": lambda angle: 0.54 - 0.46 * cos(angle),
    "blackman": lambda angle: 0.42 - 0.5 * cos(angle) + 0.08 * cos(2 * angle),
    "bartlett": lambda angle: 1 - abs(angle / math.pi - 1),
}.items():
    add_row(f"torch.{_name}_window", _window(_shape), Memory.CONTIGUOUS)


@operator("torch.result_type")
def result_type_(tensor1: Any, tensor2: Any) -> torch.dtype:
    return THEIRS[result_type(tensor1, tensor2)]
