"""Padding, flattening and moving pixels between space and channels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from hybridize._array import joining
from hybridize._errors import ArgumentError, ShapeError
from hybridize._ir import Dim, sizes
from hybridize._ops import checks, creation, dispatch, gathering, movement, scalar
from hybridize._ops import elementwise as e
from hybridize._ops.tensor import Tensor
from hybridize.nn._functional.arguments import integers, is_exactly, require_choice

_CROPS_TOO_MUCH = "pad would crop more than all of shape {}."


def _pad_constant(x: Tensor, widths: dict[int, tuple[Dim, Dim]], value: Any) -> Tensor:
    """A negative width crops, also where its sign is known only at run time."""
    before, after = zip(*(widths.get(axis, (0, 0)) for axis in range(x.ndim)), strict=True)
    shape = tuple(b + size + a for b, size, a in zip(before, x.type.shape, after, strict=True))
    for size in shape:
        checks.require_at_least(size, 0, _CROPS_TOO_MUCH, x.type.shape)
    front, back = ([sizes.larger(width, 0) for width in side] for side in (before, after))
    y = movement.pad(x, front, back, value)
    if y.type.shape == shape:
        return y
    starts = tuple(sizes.larger(-width, 0) for width in before)
    return dispatch.apply(movement.Slice(starts, (1,) * x.ndim, shape), y)


def _pad_by_copying(x: Tensor, axis: int, before: Dim, after: Dim, mode: str) -> Tensor:
    if mode == "circular":  # it wraps what cropping leaves; the other modes read the whole axis
        x = _pad_constant(x, {axis: (sizes.smaller(before, 0), sizes.smaller(after, 0))}, 0)
        before, after = sizes.larger(before, 0), sizes.larger(after, 0)
    shape = x.type.shape
    length = shape[axis]
    message = f"An axis of shape {{}} is too short to pad by {{}} in mode {mode!r}. Pad by less."
    for width in (before, after):
        needed = {"reflect": width + 1, "circular": width, "replicate": 1}[mode]
        checks.require_at_least(length, needed, message, shape, width)
    checks.require_at_least(before + length + after, 0, _CROPS_TOO_MUCH, shape)
    places = e.subtract(creation.iota(before + length + after), before)
    last = creation.size_value(length - 1)
    if mode == "reflect":
        places = last - abs(last - abs(places))
    elif mode == "circular":
        places = e.where(places < 0, places + last + 1, places)
        places = e.where(places > last, places - last - 1, places)
    else:
        places = e.minimum(e.maximum(places, 0), last)
    return dispatch.apply(gathering.Take(axis), x, places)


def pad(input: Tensor, pad: Sequence[Any], mode: str = "constant", value: Any = None) -> Tensor:
    """Pads by `(before, after)` pairs that start at the last axis. A negative width crops."""
    x = creation.as_tensor(input)
    given = scalar.to_shape(pad)
    require_choice("mode", mode, ("constant", "reflect", "replicate", "circular"))
    if len(given) % 2 or len(given) > 2 * x.ndim:
        raise ShapeError(f"pad got widths {given} for shape {x.type.shape}. Give two for an axis.")
    widths = {x.ndim - 1 - i // 2: (given[i], given[i + 1]) for i in range(0, len(given), 2)}
    if mode == "constant":
        return _pad_constant(x, widths, 0 if value is None else value)
    if value is not None and not is_exactly(value, 0):
        raise ArgumentError(f"pad takes no value in mode {mode!r}. Leave it out.")
    y = x
    for axis, (before, after) in widths.items():
        y = y if (before, after) == (0, 0) else _pad_by_copying(y, axis, before, after, mode)
    return x.clone() if y is x else y


def pad_axes(
    x: Tensor, before: Sequence[Dim], after: Sequence[Dim], mode: str, value: float
) -> Tensor:
    """Pad every axis, in one of NumPy's modes. A reflection must be smaller than its axis."""
    pairs = list(zip(before, after, strict=True))
    if mode == "reflect":
        return pad(x, [width for pair in reversed(pairs) for width in pair], mode)
    return joining.pad(x, pairs, mode, value)


def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merges the axes from `start_dim` to `end_dim`, both included."""
    x = movement.with_rank(creation.as_tensor(input), 1)
    first, last = checks.normal_axis(start_dim, x.ndim), checks.normal_axis(end_dim, x.ndim)
    if first > last:
        raise ArgumentError(f"flatten got start_dim {start_dim} after end_dim {end_dim}.")
    shape = x.type.shape
    merged = sizes.product(shape[first : last + 1])
    return movement.reshape_unchecked(x, (*shape[:first], merged, *shape[last + 1 :]))


def unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    """Splits one axis into several. One of the sizes may be -1."""
    x = creation.as_tensor(input)
    axis = checks.normal_axis(dim, x.ndim)
    shape = x.type.shape
    return movement.reshape(x, (*shape[:axis], *sizes, *shape[axis + 1 :]))


def _as_blocks(name: str, x: Tensor, divisors: tuple[int, ...]) -> tuple[Dim, ...]:
    """The batch, and channels, height and width each divided by its divisor."""
    shape = x.type.shape
    message = f"{name} got shape {{}}, whose last three sizes must be multiples of {divisors}."
    if x.ndim < 3:
        raise ShapeError(message.format(shape))
    parts = tuple(map(sizes.floor_div, shape[-3:], divisors))
    for size, part, divisor in zip(shape[-3:], parts, divisors, strict=True):
        checks.require_equal(size, part * divisor, message, shape)
    return sizes.product(shape[:-3]), *parts


def depth_to_space(x: Tensor, block: int, blocks_first: bool) -> Tensor:
    """Channels become blocks of pixels. With `blocks_first`, the place in a block varies slowest."""
    n, c, h, w = _as_blocks("pixel_shuffle", x, (block * block, 1, 1))
    depth = (block, block, c) if blocks_first else (c, block, block)
    order = (0, 3, 4, 1, 5, 2) if blocks_first else (0, 1, 4, 2, 5, 3)
    y = movement.transpose(movement.reshape_unchecked(x, (n, *depth, h, w)), order)
    return movement.reshape_unchecked(y, (*x.type.shape[:-3], c, h * block, w * block))


def space_to_depth(x: Tensor, block: int, blocks_first: bool) -> Tensor:
    """The inverse of `depth_to_space`."""
    n, c, h, w = _as_blocks("pixel_unshuffle", x, (1, block, block))
    order = (0, 3, 5, 1, 2, 4) if blocks_first else (0, 1, 3, 5, 2, 4)
    y = movement.transpose(movement.reshape_unchecked(x, (n, c, h, block, w, block)), order)
    return movement.reshape_unchecked(y, (*x.type.shape[:-3], c * block * block, h, w))


def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """`(..., c * r * r, h, w) -> (..., c, h * r, w * r)`."""
    (block,) = integers("upscale_factor", upscale_factor, 1)
    return depth_to_space(creation.as_tensor(input), block, blocks_first=False)


def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """`(..., c, h * r, w * r) -> (..., c * r * r, h, w)`."""
    (block,) = integers("downscale_factor", downscale_factor, 1)
    return space_to_depth(creation.as_tensor(input), block, blocks_first=False)
