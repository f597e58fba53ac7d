"""PyTorch's names for what the other functions already do."""

from __future__ import annotations

from typing import Any

from hybridize._array import elementwise, gathering, habits, joining, products, shaping
from hybridize._array.calling import ambiguous, on_tensor, public
from hybridize._ir import dtypes
from hybridize._ops import checks, creation, devices, movement, scalar
from hybridize._ops.mode import no_grad as inference_mode
from hybridize._ops.tensor import Tensor

__all__ = [
    "clamp_max", "clamp_min", "device", "diagonal", "float", "hstack", "inference_mode", "int",
    "masked_select", "numel", "select", "take_along_dim", "trace", "vstack",
]  # fmt: skip

float, int = dtypes.float32, dtypes.int32


@ambiguous(habits.diagonal)
def diagonal(x: Tensor, /, *, offset: Any = 0) -> Tensor:
    """`linalg.diagonal`: a diagonal of the last two axes."""
    return products.diagonal(x, offset=offset)


@ambiguous(habits.diagonal)
def trace(x: Tensor, /, *, offset: Any = 0, dtype: Any = None) -> Tensor:
    """`linalg.trace`: the sum of a diagonal of the last two axes."""
    return products.trace(x, offset=offset, dtype=dtype)


def device(name: Any) -> str:
    """A device's full name, "cpu" or "cuda:N". One that cannot be used raises."""
    return devices.available(name)


def numel(x: Tensor, /) -> Any:
    """The number of elements."""
    return scalar.from_dim(x.type.size, x._trace)


@on_tensor
def clamp_min(x: Tensor, /, min: Any) -> Tensor:
    return elementwise.clip(x, min=min)


@on_tensor
def clamp_max(x: Tensor, /, max: Any) -> Tensor:
    return elementwise.clip(x, max=max)


@on_tensor
def masked_select(x: Tensor, /, mask: Tensor) -> Tensor:
    """The elements where `mask` is true, as a vector. The two are broadcast together."""
    x, mask = shaping.broadcast_arrays(x, mask)
    return x[mask.astype(dtypes.bool_)]


@on_tensor
def select(x: Tensor, /, axis: Any, index: Any) -> Tensor:
    """`x` at one index of an axis."""
    return x[(*[slice(None)] * checks.normal_axis(axis, x.ndim), index)]


@on_tensor
def take_along_dim(x: Tensor, /, indices: Tensor, axis: Any) -> Tensor:
    return gathering.take_along_axis(x, indices, axis=axis)


@public
def hstack(tensors: Any) -> Tensor:
    """Join vectors end to end, or tensors of more axes along the second."""
    parts = [movement.with_rank(creation.as_tensor(part), 1) for part in tensors]
    return joining.concat(parts, axis=1 if parts and parts[0].ndim > 1 else 0)


@public
def vstack(tensors: Any) -> Tensor:
    """Join along the first axis, with vectors as rows."""
    return joining.concat([movement.with_rank(creation.as_tensor(part), 2) for part in tensors])
