"""Operators that rearrange tensors without computing."""

from __future__ import annotations

from typing import Any

from hybridize._array import creation as filling
from hybridize._array import joining
from hybridize._formats.operators.table import choose
from hybridize._formats.operators.values import integer, integers, number, sizes_of
from hybridize._formats.paddle.ops.registry import channels_first, operator
from hybridize._ir import sizes
from hybridize._ops import Tensor, checks, creation, indexing, movement
from hybridize.nn import functional as F
from hybridize.nn._functional import arrays, rearranging

operator("builtin.combine")(lambda *parts: list(parts))
operator("builtin.split")(lambda parts: tuple(parts))
operator("builtin.slice")(lambda parts, index: parts[index])


@operator("reshape")
def reshape(x: Tensor, shape: Any) -> Tensor:
    old = x.type.shape
    return movement.reshape(x, [old[a] if n == 0 else n for a, n in enumerate(sizes_of(shape))])


@operator("flatten")
def flatten(x: Tensor, *, start_axis: int = 1, stop_axis: int = 1) -> Tensor:
    return rearranging.flatten(x, start_axis, stop_axis)


@operator("flatten_to_matrix", "flatten")
def flatten_to_matrix(x: Tensor, *, axis: int = 1) -> Tensor:
    return arrays.merge(arrays.merge(x, axis, x.ndim), 0, axis)


@operator("transpose")
def transpose(x: Tensor, *, perm: Any) -> Tensor:
    return movement.transpose(x, integers(perm))


@operator("squeeze")
def squeeze(x: Tensor, axis: Any = ()) -> Tensor:
    """A named axis whose size is known not to be 1 stays. One whose size is free must be 1."""
    named = checks.normal_axes(integers(axis), max(x.ndim, 1))[: x.ndim]
    shape = x.type.shape
    if not named:
        return arrays.squeeze(x, arrays.unit_axes(x, range(x.ndim)))
    return arrays.squeeze(x, [a for a in named if shape[a] == 1 or not isinstance(shape[a], int)])


@operator("unsqueeze")
def unsqueeze(x: Tensor, axis: Any) -> Tensor:
    for index in integers(axis):
        x = movement.expand_dims(x, index)
    return x


@operator("concat")
def concat(x: list[Tensor], axis: Any = 0) -> Tensor:
    return movement.concat(x, integer(axis))


@operator("stack")
def stack(x: list[Tensor], *, axis: int = 0) -> Tensor:
    return movement.stack(x, axis)


@operator("split")
def split(x: Tensor, sections: Any = (), axis: Any = 0, *, num: int = 0) -> list[Tensor]:
    axis = integer(axis)
    lengths = sizes_of(sections)
    if not lengths:
        return arrays.split(x, axis, num)
    size = x.type.shape[axis]
    lengths = tuple(size - sum(lengths) - 1 if n == -1 else n for n in lengths)
    checks.require_equal(sum(lengths), size, "The sections {} do not add up to {}.", lengths, size)
    return [arrays.window(x, axis, sum(lengths[:i]), n) for i, n in enumerate(lengths)]


@operator("split_with_num", "split")
def split_with_num(x: Tensor, axis: Any = 0, *, num: int) -> list[Tensor]:
    return split(x, axis=axis, num=num)


@operator("unstack unbind")
def unstack(x: Tensor, *, axis: int = 0, num: int = 0) -> list[Tensor]:
    parts = arrays.split(x, axis, num or integer(x.type.shape[axis]))
    return [arrays.squeeze(part, axis) for part in parts]


def _slices(axes: Any, starts: Any, ends: Any, steps: Any) -> dict[int, slice]:
    axes = integers(axes)
    bounds = zip(sizes_of(starts), sizes_of(ends), sizes_of(steps) or (1,) * len(axes), strict=True)
    return {axis: slice(*bound) for axis, bound in zip(axes, bounds, strict=True)}


@operator("slice strided_slice", "slice", "infer_flags")
def strided_slice(
    x: Tensor,
    starts: Any,
    ends: Any,
    strides: Any = (),
    *,
    axes: Any,
    decrease_axis: Any = (),
    ends_before_first: bool = False,
) -> Tensor:
    """With `ends_before_first`, going backwards reaches the first element only by an end of -1."""
    dropped = integers(decrease_axis)
    for axis, key in _slices(axes, starts, ends, strides).items():
        if axis in dropped and not sizes_of(strides):
            x = movement.expand_dims(x[(slice(None),) * (axis % x.ndim) + (key.start,)], axis)
        else:
            stop = key.stop
            if ends_before_first and integer(key.step) < 0 and sizes.known_at_least(-1, stop):
                stop = None if stop == -1 else sizes.larger(x.type.shape[axis] + stop, 0)
            x = arrays.cut(x, axis, key.start, stop, key.step)
    return arrays.squeeze(x, dropped) if dropped else x


@operator("set_value", "set_item", "dtype")
def set_value(
    x: Tensor,
    starts: Any,
    ends: Any,
    steps: Any,
    *,
    values: Any,
    axes: Any,
    decrease_axes: Any = (),
    none_axes: Any = (),
    shape: Any = (),
) -> Tensor:
    if not isinstance(values, Tensor):
        values = movement.reshape(creation.as_tensor(values), integers(shape))
    key: list[Any] = [slice(None)] * x.ndim
    for axis, part in _slices(axes, starts, ends, steps).items():
        key[axis] = part.start if axis in decrease_axes else part
    for axis in none_axes:
        key.insert(axis, None)
    return indexing.with_item(x, tuple(key), values)


@operator("set_value_with_tensor", "set_item")
def set_value_with_tensor(
    x: Tensor, values: Tensor, *window: Any, axes: Any, decrease_axes: Any = (), none_axes: Any = ()
) -> Tensor:
    return set_value(
        x, *window, values=values, axes=axes, decrease_axes=decrease_axes, none_axes=none_axes
    )


@operator("expand", "broadcast_to")
def expand(x: Tensor, shape: Any) -> Tensor:
    dims = sizes_of(shape)
    pairs = zip(movement.with_rank(x, len(dims)).type.shape, dims, strict=True)
    return movement.broadcast_to(x, [old if new == -1 else new for old, new in pairs])


@operator("expand_as", "broadcast_to")
def expand_as(x: Tensor, y: Tensor | None = None, *, target_shape: Any = ()) -> Tensor:
    return expand(x, target_shape if y is None else y.type.shape)


@operator("broadcast_tensors", "broadcast_to")
def broadcast_tensors(input: list[Tensor]) -> list[Tensor]:
    shape = movement.broadcast_shapes("broadcast_tensors", [x.type.shape for x in input])
    return [movement.broadcast_to(x, shape) for x in input]


@operator("tile")
def tile(x: Tensor, repeat_times: Any) -> Tensor:
    return joining.tile(x, sizes_of(repeat_times))


@operator("repeat_interleave", "repeat", "output_size")
def repeat_interleave(x: Tensor, *, repeats: int, axis: int) -> Tensor:
    return joining.repeat(x, repeats, axis)


@operator("flip")
def flip(x: Tensor, *, axis: Any) -> Tensor:
    return movement.flip(x, checks.normal_axes(integers(axis), x.ndim))


@operator("roll")
def roll(x: Tensor, shifts: Any, *, axis: Any = ()) -> Tensor:
    return joining.roll(x, sizes_of(shifts), integers(axis) or None)


@operator("tril tril_triu", "tril")
def tril(x: Tensor, *, diagonal: int = 0, lower: bool = True) -> Tensor:
    return (filling.tril if lower else filling.triu)(x, diagonal)


@operator("triu")
def triu(x: Tensor, *, diagonal: int = 0) -> Tensor:
    return tril(x, diagonal=diagonal, lower=False)


@operator("pad")
def pad(x: Tensor, pad_value: Any = 0, *, paddings: Any) -> Tensor:
    widths = integers(paddings, 2 * x.ndim)
    return movement.pad(x, widths[::2], widths[1::2], number(pad_value))


@operator("pad3d", "pad")
def pad_spatially(
    x: Tensor,
    paddings: Any,
    *,
    mode: str = "constant",
    pad_value: float = 0,
    data_format: str = "NCDHW",
    top_first: bool = False,
) -> Tensor:
    """The widths start with the last axis, unless `top_first`."""
    names = {"replicate": "edge", "circular": "wrap"}
    widths = sizes_of(paddings)
    order = 1 if top_first else -1
    before, after = (0, 0, *widths[::2][::order]), (0, 0, *widths[1::2][::order])
    rule = choose("mode", names.get(mode, mode), ("constant", "reflect", "edge", "wrap"))
    return channels_first(
        lambda x: rearranging.pad_axes(x, before, after, rule, pad_value), x, data_format
    )


@operator("pixel_shuffle")
def pixel_shuffle(x: Tensor, *, upscale_factor: int = 1, data_format: str = "NCHW") -> Tensor:
    return channels_first(lambda x: F.pixel_shuffle(x, upscale_factor), x, data_format)


@operator("pixel_unshuffle")
def pixel_unshuffle(x: Tensor, *, downscale_factor: int = 1, data_format: str = "NCHW") -> Tensor:
    return channels_first(lambda x: F.pixel_unshuffle(x, downscale_factor), x, data_format)


@operator("channel_shuffle")
def channel_shuffle(x: Tensor, *, groups: int, data_format: str = "NCHW") -> Tensor:
    return channels_first(lambda x: arrays.shuffle_channels(x, groups), x, data_format)
