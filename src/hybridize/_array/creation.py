"""Functions that make tensors."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from hybridize._array import habits
from hybridize._array.calling import ambiguous, on_tensor, public, unpacked
from hybridize._errors import ArgumentError, SharingError
from hybridize._ir import Dim, DType, dtypes, sizes
from hybridize._ops import (
    checks,
    creation,
    devices,
    dispatch,
    dlpack,
    elementwise,
    movement,
    scalar,
)
from hybridize._ops.mode import mode
from hybridize._ops.tensor import Tensor, wrap

__all__ = [
    "arange", "as_tensor", "asarray", "empty", "empty_like", "eye", "from_dlpack", "from_numpy",
    "full", "full_like", "linspace", "meshgrid", "ones", "ones_like", "tensor", "tril", "triu",
    "zeros", "zeros_like",
]  # fmt: skip

_NO_SHARING = "A tensor never shares memory with other data. Leave out copy=False."


def chosen_dtype(dtype: Any, default: DType = dtypes.float32) -> DType:
    return default if dtype is None else dtypes.as_dtype(dtype)


def finished(x: Tensor, device: Any, requires_grad: bool) -> Tensor:
    """A new tensor, after the options that every maker takes."""
    x = devices.moved(x, mode.gpu if device is None and mode.trace is None else device)
    if requires_grad:
        x.requires_grad = True
    return x


def given_shape(positional: tuple[Any, ...], keyword: Any) -> Any:
    """The shape of `f(2, 3)`, `f((2, 3))` or `f(shape=(2, 3))`."""
    if keyword is not None and positional:
        raise ArgumentError("The shape was given twice. Give it by position or as shape=.")
    return scalar.to_shape(unpacked(positional) if keyword is None else keyword)


def tensor(
    data: Any, dtype: Any = None, requires_grad: bool = False, *, device: Any = None
) -> Tensor:
    """A tensor that holds a copy of `data`, without its history. Python floats become float32."""
    if device is None:
        return Tensor(data, dtype, requires_grad)
    return finished(Tensor(data, dtype), device, requires_grad)


def asarray(
    obj: Any, /, dtype: Any = None, *, device: Any = None, copy: bool | None = None
) -> Tensor:
    """`obj` itself if it is a tensor of that dtype, else a copy. Gradients flow through it."""
    made = devices.moved(creation.as_tensor(obj, dtype), device)
    if copy is False and made is not obj:
        raise SharingError(_NO_SHARING)
    return made.clone() if copy and made is obj else made


as_tensor = from_numpy = asarray


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Tensor:
    """A tensor with the value of another library's array.

    With `copy=False` it shares the memory of an array on a GPU, which must then not be changed.
    """
    if isinstance(x, Tensor):
        return finished(x.detach(), device, False)
    kind, index = x.__dlpack_device__()
    if kind == dlpack.CUDA:
        array: Any = dlpack.take(dispatch.hooks.open_gpu(f"cuda:{index}"), x, copy)
        return devices.moved(wrap(array), device)
    if copy is False:
        raise SharingError(_NO_SHARING)
    return finished(creation.as_tensor(np.from_dlpack(x)), device, False)


@public
def full(
    shape: Any,
    fill_value: Any,
    dtype: Any = None,
    *,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """A tensor that holds one value everywhere."""
    filled = movement.broadcast_to(creation.as_tensor(fill_value, dtype), scalar.to_shape(shape))
    return finished(filled, device, requires_grad)


@on_tensor
def full_like(
    x: Tensor,
    /,
    fill_value: Any,
    dtype: Any = None,
    *,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """`full`, with the shape and dtype of `x`."""
    dtype = chosen_dtype(dtype, x.dtype)
    return full(x.type.shape, fill_value, dtype, device=device, requires_grad=requires_grad)


def _fillers(name: str, value: int) -> tuple[Callable[..., Tensor], Callable[..., Tensor]]:
    def filled(
        shape: Any, *more: Any, dtype: Any = None, device: Any = None, requires_grad: bool = False
    ) -> Tensor:
        if more and isinstance(more[-1], np.dtype | type | str):  # NumPy's zeros(shape, dtype)
            more, dtype = more[:-1], more[-1]
        dims = scalar.to_shape((shape, *more) if more else shape)
        return finished(creation.full(dims, value, chosen_dtype(dtype)), device, requires_grad)

    def like(
        x: Tensor, /, dtype: Any = None, *, device: Any = None, requires_grad: bool = False
    ) -> Tensor:
        made = creation.full(x.type.shape, value, chosen_dtype(dtype, x.dtype))
        return finished(made, device, requires_grad)

    filled.__name__ = filled.__qualname__ = name
    like.__name__ = like.__qualname__ = f"{name}_like"
    filled.__doc__ = f"A tensor filled with {value}."
    like.__doc__ = f"A tensor filled with {value}, with the shape and dtype of `x`."
    return public(filled), on_tensor(like)


zeros, zeros_like = _fillers("zeros", 0)
ones, ones_like = _fillers("ones", 1)
empty, empty_like = _fillers("empty", 0)


def _is_float(number: Any) -> bool:
    kind = getattr(getattr(number, "dtype", None), "kind", "")
    return kind == "f" or elementwise.number_kind(number) is float


_ZERO_STEP = "arange cannot have a step of zero."


def _integer_range(start: Dim, stop: Dim, step: Dim) -> Tensor:
    magnitude = sizes.larger(step, -step)
    checks.require_at_least(magnitude, 1, _ZERO_STEP, error=ArgumentError)
    length = sizes.ceil_div((stop - start) * (1 - 2 * sizes.is_negative(step)), magnitude)
    # Arithmetic that wraps gives the right bits for uint64 values too.
    start, step = ((d + 2**63) % 2**64 - 2**63 if isinstance(d, int) else d for d in (start, step))
    steps = creation.iota(sizes.larger(length, 0))
    steps = steps if step == 1 else elementwise.multiply(steps, step)
    return steps if start == 0 else elementwise.add(steps, start)


def _float_range(*bounds: Any) -> Tensor:
    start, stop, step = (creation.as_tensor(bound, dtypes.float64) for bound in bounds)
    length: Dim
    if any(isinstance(bound, Tensor | scalar.Scalar | sizes.Size) for bound in bounds):
        checks.check(step != 0, ArgumentError, _ZERO_STEP)
        count = elementwise.ceil((stop - start) / step)
        length = scalar.as_size(elementwise.astype(count, dtypes.int64), signed=False)
    elif bounds[2] == 0:
        raise ArgumentError(_ZERO_STEP)
    else:
        length = max(math.ceil((float(bounds[1]) - float(bounds[0])) / float(bounds[2])), 0)
    return creation.iota(length) * step + start


@public
def arange(
    start: Any,
    /,
    stop: Any = None,
    step: Any = 1,
    *,
    dtype: Any = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """The values from `start` up to but not including `stop`."""
    bounds = (0, start, step) if stop is None else (start, stop, step)
    if any(map(_is_float, bounds)):
        values, default = _float_range(*bounds), dtypes.float32
    else:
        values, default = _integer_range(*map(scalar.to_dim, bounds)), dtypes.int64
    return finished(elementwise.astype(values, chosen_dtype(dtype, default)), device, requires_grad)


@public
def linspace(
    start: Any,
    stop: Any,
    /,
    num: Any,
    *,
    dtype: Any = None,
    device: Any = None,
    endpoint: bool = True,
    requires_grad: bool = False,
) -> Tensor:
    """`num` evenly spaced values from `start` to `stop`."""
    count = scalar.to_dim(num)
    first, last = (creation.as_tensor(end, dtypes.float64) for end in (start, stop))
    places, gaps = creation.iota(count), sizes.larger(count - int(endpoint), 1)
    values = first + places * elementwise.divide(last - first, gaps)
    values = elementwise.where(elementwise.equal(places, gaps), last, values)
    return finished(elementwise.astype(values, chosen_dtype(dtype)), device, requires_grad)


def _diagonals_where(compare: Any, k: Any, rows: Dim, columns: Dim) -> Tensor:
    """A mask from comparing the number of each element's diagonal with `k`."""
    k = max(-(2**62), min(k, 2**62)) if isinstance(k, int) else k
    return compare(creation.iota(columns, 1, 2) - creation.iota(rows, 0, 2), k)


@public
def eye(
    n_rows: Any,
    n_cols: Any = None,
    /,
    *,
    k: Any = 0,
    dtype: Any = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """A matrix with ones on diagonal `k`."""
    rows, columns = scalar.to_shape((n_rows, n_rows if n_cols is None else n_cols))
    mask = _diagonals_where(elementwise.equal, k, rows, columns)
    return finished(elementwise.astype(mask, chosen_dtype(dtype)), device, requires_grad)


def _triangle(x: Tensor, keeps: Any, k: Any) -> Tensor:
    checks.require_matrices("A triangle", x)
    return elementwise.where(_diagonals_where(keeps, k, *x.type.shape[-2:]), x, False)


@on_tensor
def tril(x: Tensor, /, k: Any = 0, *, diagonal: Any = None) -> Tensor:
    """`x` with zeros above diagonal `k` of its last two axes."""
    return _triangle(x, elementwise.less_equal, k if diagonal is None else diagonal)


@on_tensor
def triu(x: Tensor, /, k: Any = 0, *, diagonal: Any = None) -> Tensor:
    """`x` with zeros below diagonal `k` of its last two axes."""
    return _triangle(x, elementwise.greater_equal, k if diagonal is None else diagonal)


@ambiguous(habits.meshgrid)
def meshgrid(*arrays: Any, indexing: str = "xy") -> list[Tensor]:
    """Each vector spread over the grid of all. With "xy" the first two axes are swapped."""
    if indexing not in ("xy", "ij"):
        raise ArgumentError(f"indexing is 'xy' or 'ij', not {indexing!r}.")
    vectors = [creation.as_tensor(array) for array in arrays]
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    shape = [vectors[axis].type.size for axis in axes]
    lines = [
        movement.reshape_unchecked(vector, [s if a == axis else 1 for a, s in enumerate(shape)])
        for vector, axis in zip(vectors, axes, strict=True)
    ]
    return [movement.broadcast_to(line, shape) for line in lines]
