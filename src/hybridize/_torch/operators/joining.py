"""New tensors that are made of others: joined, repeated, reversed or shifted."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

from hybridize._array import joining, shaping
from hybridize._array.gathering import argwhere
from hybridize._errors import ArgumentError, ShapeError
from hybridize._ir import dtypes
from hybridize._ops import checks, creation, elementwise, movement, reductions, scalar
from hybridize._ops.tensor import Tensor
from hybridize._torch.dtypes import promote
from hybridize._torch.operators.reducing import axis_of
from hybridize._torch.operators.shapes import at_least, meshgrid, spread
from hybridize._torch.table import Memory, add_row, operator


def _alike(tensors: Sequence[Tensor]) -> list[Tensor]:
    if not len(tensors):
        raise ArgumentError("There is nothing to join. Pass at least one tensor.")
    dtype = functools.reduce(promote, (x.dtype for x in tensors))
    return [elementwise.astype(x, dtype) for x in tensors]


@operator("torch.cat torch.concat torch.concatenate", Memory.DENSE)
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """An empty vector is skipped, whatever the shape of the others. Its dtype still counts."""
    parts = _alike(tensors)
    if any(x.ndim > 1 for x in parts):
        message = (
            "A vector of shape {} can be joined to tensors with more axes only if it is empty."
        )
        for vector in (x for x in parts if x.ndim == 1):
            checks.require_equal(vector.type.size, 0, message, vector.type.shape)
        parts = [x for x in parts if x.ndim != 1]
    if all(x.type.shape == (0,) for x in parts):
        return parts[0]
    return movement.concat(parts, dim)


@operator("torch.stack", Memory.DENSE)
def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    return movement.stack(_alike(tensors), dim)


@operator("torch.hstack", Memory.DENSE)
def hstack(tensors: Sequence[Tensor]) -> Tensor:
    return cat([at_least(1, x) for x in tensors], int(tensors[0].ndim > 1))


@operator("torch.column_stack", Memory.DENSE)
def column_stack(tensors: Sequence[Tensor]) -> Tensor:
    return cat([x if x.ndim > 1 else movement.reshape(x, (x.type.size, 1)) for x in tensors], 1)


add_row("torch.vstack torch.row_stack", lambda tensors: cat([at_least(2, x) for x in tensors]))
add_row("torch.dstack", lambda tensors: cat([at_least(3, x) for x in tensors], 2))


@operator("tile", Memory.DENSE)
def tile(input: Tensor, *counts: Any, dims: Any = None) -> Tensor:
    return joining.tile(input, spread(counts, dims))


@operator("Tensor.repeat", Memory.DENSE)
def repeat(x: Tensor, *counts: Any, repeats: Any = None) -> Tensor:
    counts = spread(counts, repeats)
    if len(counts) < x.ndim:
        raise ShapeError(f"repeat got {counts} for shape {x.type.shape}. Give one for each axis.")
    return joining.tile(x, counts)


@operator("repeat_interleave", Memory.DENSE)
def repeat_interleave(
    input: Tensor, repeats: Any = None, dim: int | None = None, *, output_size: Any = None
) -> Tensor:
    if repeats is None:
        positions = elementwise.astype(creation.iota(input.type.size), input.dtype)
        return joining.repeat(positions, input)
    return joining.repeat(input, repeats, dim)


@operator("flip")
def flip(input: Tensor, *axes: Any, dims: Any = None) -> Tensor:
    return movement.flip(input, [axis_of(input, dim) for dim in spread(axes, dims)])


add_row("flipud", lambda input: movement.flip(input, [checks.normal_axis(0, input.ndim)]))
add_row("fliplr", lambda input: movement.flip(input, [checks.normal_axis(1, input.ndim)]))


@operator("roll")
def roll(input: Tensor, shifts: Any, dims: Any = ()) -> Tensor:
    is_flat = dims is None or (isinstance(dims, tuple | list) and not dims)
    return joining.roll(input, shifts, None if is_flat else dims)


add_row("rot90", lambda input, k=1, dims=(0, 1): shaping.rot90(input, k, dims))


def _add_shift(name: str, sign: int) -> None:
    @operator(f"fft.{name}")
    def row(input: Tensor, dim: Any = None) -> Tensor:
        axes = checks.normal_axes(dim, input.ndim)
        return roll(input, [sign * (input.type.shape[axis] // 2) for axis in axes] or 0, axes)


_add_shift("fftshift", 1)
_add_shift("ifftshift", -1)


@operator("torch.cartesian_prod", Memory.OWN)
def cartesian_prod(*tensors: Tensor) -> Tensor:
    if len(tensors) == 1:
        return tensors[0]
    return stack([shaping.flat(grid) for grid in meshgrid(*tensors)], 1)


@operator("torch.combinations")
def combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    if not r:
        return creation.full((0,), 0, input.dtype)
    count = input.type.size
    places = [creation.iota(count, axis, r) for axis in range(r)]
    is_ordered = creation.full((count,) * r, True, dtypes.bool_)
    for first, second in itertools.pairwise(places):
        is_ordered = is_ordered & (first <= second if with_replacement else first < second)
    return input[argwhere(is_ordered)]


@operator("Tensor.sum_to_size", Memory.OWN)
def sum_to_size(x: Tensor, *shape: Any, size: Any = None) -> Tensor:
    """With nothing to sum and some axes, the result is the tensor itself, and integers are not widened."""
    wanted = scalar.to_shape(spread(shape, size))
    full = tuple(scalar.fixed(n, "sum_to_size") for n in x.type.shape)
    movement.BroadcastTo(full).infer(x.type.with_shape(wanted))
    if wanted and tuple(scalar.fixed(n, "sum_to_size") for n in wanted) == full:
        return x
    return movement.sum_to(reductions.widened(x, None), wanted)._snapshot()
