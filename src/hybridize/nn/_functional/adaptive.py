"""Pooling to a given output size.

Along an axis of size `n`, output `i` of `m` covers `floor(i * n / m)` to `ceil((i + 1) * n / m)`.
"""

from __future__ import annotations

from typing import Any

from hybridize._ir import Dim, sizes
from hybridize._ops import (
    checks,
    creation,
    dispatch,
    elementwise,
    gathering,
    movement,
    reductions,
    scalar,
)
from hybridize._ops.tensor import Tensor
from hybridize.nn._functional.arguments import per_axis, require_images
from hybridize.nn._functional.arrays import along
from hybridize.nn._functional.pooling import avg_pool, first_maxima
from hybridize.nn._functional.windows import Axis


def _counts(name: str, x: Tensor, output_size: Any, spatial: int) -> dict[int, Dim]:
    """The output size of each spatial axis, from the last axis to the first."""
    shape = x.type.shape
    require_images(name, x, spatial)
    checks.require_floats(name, x.type)
    message = f"{name} cannot pool shape {{}} to size {{}}. Sizes must be at least 1."
    counts = {}
    for axis, size in enumerate(per_axis("output_size", output_size, spatial), x.ndim - spatial):
        counts[axis] = shape[axis] if size is None else scalar.to_dim(size)
        for dim in (shape[axis], counts[axis]):
            checks.require_at_least(dim, 1, message, shape, counts[axis])
    return dict(reversed(counts.items()))


def _places(length: Dim, count: Dim) -> tuple[Tensor, Tensor]:
    """The positions in each window, `(count, widest)`, and which of them belong to it."""
    outputs = creation.iota(count, 0, 2)
    n, m = map(creation.size_value, (length, count))
    first, last = outputs * n // m, ((outputs + 1) * n - 1) // m
    places = first + creation.iota(sizes.ceil_div(length, count) + 1, 1, 2)
    return elementwise.minimum(places, last), places <= last


def average_to(x: Tensor, counts: dict[int, Dim]) -> Tensor:
    """Pool each given axis to its size."""
    if all(count == 1 for count in counts.values()):
        return reductions.mean(x, tuple(counts), keepdims=True)
    for axis, count in counts.items():
        places, inside = _places(x.type.shape[axis], count)
        windows = dispatch.apply(gathering.Take(axis), x, places)
        inside = along(inside, axis, windows.ndim)
        total = reductions.sum(elementwise.where(inside, windows, 0), axis + 1)
        x = total / reductions.sum(inside, axis + 1 - windows.ndim, dtype=x.dtype)
    return x


def _average(input: Tensor, output_size: Any, spatial: int) -> Tensor:
    x = creation.as_tensor(input)
    counts = _counts(f"adaptive_avg_pool{spatial}d", x, output_size, spatial)
    kernel: Any = [sizes.exact_quotient(x.type.shape[a], counts[a]) for a in sorted(counts)]
    if set(counts.values()) != {1} and all(isinstance(size, int) for size in kernel):
        return avg_pool(x, [Axis(size, stride=size) for size in kernel])
    return average_to(x, counts)


def adaptive_avg_pool1d(input: Tensor, output_size: Any) -> Tensor:
    """Means over the last axis, `output_size` of them."""
    return _average(input, output_size, 1)


def adaptive_avg_pool2d(input: Tensor, output_size: Any) -> Tensor:
    """Means over the last two axes. A size of None keeps that axis as it is."""
    return _average(input, output_size, 2)


def adaptive_avg_pool3d(input: Tensor, output_size: Any) -> Tensor:
    """Means over the last three axes. A size of None keeps that axis as it is."""
    return _average(input, output_size, 3)


def _maxima(input: Tensor, output_size: Any, spatial: int, return_indices: bool) -> Any:
    x = creation.as_tensor(input)
    counts = _counts(f"adaptive_max_pool{spatial}d", x, output_size, spatial)
    found = [x]
    image = x.type.shape[-spatial:]
    if return_indices:
        flat = movement.reshape_unchecked(creation.iota(sizes.product(image)), image)
        found.append(movement.broadcast_to(flat, x.type.shape))
    for axis, count in counts.items():
        if count == 1:
            windows = [movement.expand_dims(part, axis) for part in found]
        else:
            places, _ = _places(x.type.shape[axis], count)
            windows = [dispatch.apply(gathering.Take(axis), part, places) for part in found]
        found = first_maxima(windows, axis + 1)
    return tuple(found) if return_indices else found[0]


def adaptive_max_pool1d(input: Tensor, output_size: Any, return_indices: bool = False) -> Any:
    """Maxima over the last axis, `output_size` of them."""
    return _maxima(input, output_size, 1, return_indices)


def adaptive_max_pool2d(input: Tensor, output_size: Any, return_indices: bool = False) -> Any:
    """Maxima over the last two axes. A size of None keeps that axis as it is."""
    return _maxima(input, output_size, 2, return_indices)


def adaptive_max_pool3d(input: Tensor, output_size: Any, return_indices: bool = False) -> Any:
    """Maxima over the last three axes. A size of None keeps that axis as it is."""
    return _maxima(input, output_size, 3, return_indices)
