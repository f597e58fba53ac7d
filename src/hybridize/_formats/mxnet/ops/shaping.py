"""Operators that make tensors, or rearrange them without computing."""

from __future__ import annotations

import math
from typing import Any

from hybridize._array import joining
from hybridize._errors import ShapeError
from hybridize._formats.mxnet.ops.registry import operator
from hybridize._formats.operators import values
from hybridize._formats.operators.table import choose
from hybridize._formats.operators.values import integers
from hybridize._ir import Dim, Shape, sizes
from hybridize._ops import Tensor, checks, creation, movement
from hybridize._ops import elementwise as e
from hybridize.nn._functional import arrays, rearranging


@operator("_full", "full", "ctx")
def full(*, shape: Any, value: float, dtype: Any = "float32") -> Tensor:
    """A size of 0 is to be inferred. It becomes 1, which broadcasts to the size that is meant."""
    dims = tuple(1 if size in (0, -1) else size for size in values.sizes_of(shape))
    return creation.full(dims, value, values.as_dtype("float32" if dtype == -1 else dtype))


@operator("_zeros _zeros_without_dtype", "zeros", "ctx")
def zeros(*, shape: Any, dtype: Any = "float32") -> Tensor:
    return full(shape=shape, value=0, dtype=dtype)


@operator("_ones", "ones", "ctx")
def ones(*, shape: Any, dtype: Any = "float32") -> Tensor:
    return full(shape=shape, value=1, dtype=dtype)


@operator("_arange", "arange", "ctx")
def arange(
    *,
    start: float = 0,
    stop: float | None = None,
    step: float = 1,
    repeat: int = 1,
    infer_range: bool = False,
    dtype: Any = "float32",
) -> Tensor:
    choose("infer_range", bool(infer_range), [False])
    start, stop = (0, start) if stop is None else (start, stop)
    kind = values.as_dtype(dtype)
    places = creation.iota(max(math.ceil((stop - start) / step), 0) * repeat) // repeat
    return e.astype(e.astype(places, kind) * step + start, kind)


@operator("_contrib_arange_like", "arange", "ctx")
def arange_like(
    data: Tensor, *, start: float = 0, step: float = 1, repeat: int = 1, axis: int | None = None
) -> Tensor:
    shape = data.type.shape if axis is None else (data.type.shape[axis],)
    places = e.astype(creation.iota(sizes.product(shape)) // repeat, data.dtype)
    return arrays.view(e.astype(places * step + start, data.dtype), shape)


@operator("shape_array")
def shape_array(data: Tensor) -> Tensor:
    return values.vector(data.type.shape)


@operator("size_array")
def size_array(data: Tensor) -> Tensor:
    return values.vector((data.type.size,))


def _decode_shape(old: Shape, codes: Shape) -> list[Dim]:
    """0 copies a size, -1 infers one, -2 copies the rest, -3 merges two and -4 splits one."""
    new: list[Dim] = []
    at = 0
    rest = iter(codes)
    for code in rest:
        if code in (0, -3, -4) and at + (code == -3) >= len(old):
            raise ShapeError(f"The shape {old} has too few axes to be reshaped by {codes}.")
        if code == -2:
            new = [*new, *old[at:]]
            at = len(old) - 1
        elif code == -3:
            new = [*new, old[at] * old[at + 1]]
            at = at + 1
        elif code == -4:
            a, b = next(rest, 0), next(rest, 0)
            new += [old[at] // b if a == -1 else a, old[at] // a if b == -1 else b]
        else:
            new.append(old[at] if code == 0 else code)
        at += 1
    return new


@operator("Reshape reshape", "reshape")
def reshape(
    data: Tensor,
    *,
    shape: Any = (),
    reverse: bool = False,
    target_shape: Any = (),
    keep_highest: bool = False,
) -> Tensor:
    codes = values.sizes_of(shape)
    order = -1 if reverse else 1
    if not codes:  # the oldest form, in which 0 is the size to infer
        codes = tuple(size or -1 for size in integers(target_shape))
        codes = (0, *codes[1:]) if keep_highest else codes
    return movement.reshape(data, _decode_shape(data.type.shape[::order], codes[::order])[::order])


@operator("reshape_like", "reshape")
def reshape_like(
    lhs: Tensor,
    rhs: Tensor,
    *,
    lhs_begin: int | None = None,
    lhs_end: int | None = None,
    rhs_begin: int | None = None,
    rhs_end: int | None = None,
) -> Tensor:
    shape = list(lhs.type.shape)
    shape[lhs_begin:lhs_end] = rhs.type.shape[rhs_begin:rhs_end]
    return movement.reshape(lhs, shape)


@operator("Flatten flatten", "flatten")
def flatten(data: Tensor) -> Tensor:
    return arrays.merge(data, 1, data.ndim)


@operator("expand_dims")
def expand_dims(data: Tensor, *, axis: int) -> Tensor:
    return movement.expand_dims(data, axis)


@operator("squeeze")
def squeeze(data: Tensor, *, axis: Any = None) -> Tensor:
    axes = arrays.unit_axes(data, range(data.ndim)) if axis is None else integers(axis)
    return movement.with_rank(arrays.squeeze(data, axes), 1)


@operator("transpose")
def transpose(data: Tensor, *, axes: Any = ()) -> Tensor:
    return movement.transpose(data, integers(axes) or range(data.ndim)[::-1])


@operator("SwapAxis swapaxes", "transpose")
def swapaxes(data: Tensor, *, dim1: int = 0, dim2: int = 0) -> Tensor:
    order = list(range(data.ndim))
    order[dim1], order[dim2] = order[dim2], order[dim1]
    return movement.transpose(data, order)


@operator("Concat concat", "concat", "num_args")
def concat(*data: Tensor, dim: int = 1) -> Tensor:
    return movement.concat(data, dim)


@operator("_rnn_param_concat", "concat", "num_args dim")
def rnn_param_concat(*data: Tensor) -> Tensor:
    return movement.concat([arrays.flat(x) for x in data])


@operator("stack", ignored="num_args")
def stack(*data: Tensor, axis: int = 0) -> Tensor:
    return movement.stack(data, axis)


@operator("SliceChannel split", "split")
def split(
    data: Tensor, *, num_outputs: int, axis: int = 1, squeeze_axis: bool = False
) -> list[Tensor]:
    parts = arrays.split(data, axis, num_outputs)
    return [squeeze(part, axis=axis) for part in parts] if squeeze_axis else parts


@operator("_split_v2", "split")
def split_v2(
    data: Tensor, *, indices: Any = (), axis: int = 1, squeeze_axis: bool = False, sections: int = 0
) -> list[Tensor]:
    if sections:
        return split(data, num_outputs=sections, axis=axis, squeeze_axis=squeeze_axis)
    starts = integers(indices)
    parts = [
        arrays.cut(data, axis, *ends) for ends in zip(starts, (*starts[1:], None), strict=True)
    ]
    return [squeeze(part, axis=axis) for part in parts] if squeeze_axis else parts


@operator("slice crop")
def strided_slice(data: Tensor, *, begin: Any, end: Any, step: Any = ()) -> Tensor:
    begin, end, step = (v if isinstance(v, tuple | list) else (v,) for v in (begin, end, step))
    for axis, bounds in enumerate(zip(begin, end, strict=True)):
        data = arrays.cut(data, axis, *bounds, step[axis] if axis < len(step) else None)
    return data


@operator("slice_axis", "slice")
def slice_axis(data: Tensor, *, axis: int, begin: int, end: int | None = None) -> Tensor:
    return arrays.cut(data, axis, begin, end)


@operator("slice_like", "slice")
def slice_like(data: Tensor, shape_like: Tensor, *, axes: Any = ()) -> Tensor:
    for axis in checks.normal_axes(integers(axes) or None, data.ndim):
        data = arrays.window(data, axis, 0, shape_like.type.shape[axis])
    return data


@operator("Crop", "slice", "num_args")
def crop(
    data: Tensor,
    like: Tensor | None = None,
    *,
    offset: Any = (0, 0),
    h_w: Any = (0, 0),
    center_crop: bool = False,
) -> Tensor:
    size = integers(h_w, 2) if like is None else like.type.shape[2:]
    for axis, start, length in zip((2, 3), integers(offset, 2), size, strict=True):
        middle = (data.type.shape[axis] - length) // 2
        data = arrays.window(data, axis, middle if center_crop else start, length)
    return data


@operator("reverse flip", "flip")
def reverse(data: Tensor, *, axis: Any) -> Tensor:
    return movement.flip(data, checks.normal_axes(integers(axis), data.ndim))


@operator("tile")
def tile(data: Tensor, *, reps: Any) -> Tensor:
    return joining.tile(data, integers(reps))


@operator("repeat")
def repeat(data: Tensor, *, repeats: int, axis: int | None = None) -> Tensor:
    data = arrays.flat(data) if axis is None else data
    counts = [1] * data.ndim
    counts[axis or 0] = repeats
    return arrays.stretch(data, counts)


@operator("broadcast_to")
def broadcast_to(data: Tensor, *, shape: Any) -> Tensor:
    pairs = zip(data.type.shape, values.sizes_of(shape), strict=True)
    return movement.broadcast_to(data, [old if new == 0 else new for old, new in pairs])


@operator("broadcast_axis broadcast_axes", "broadcast_to")
def broadcast_axis(data: Tensor, *, axis: Any = (), size: Any = ()) -> Tensor:
    shape = list(data.type.shape)
    for index, length in zip(integers(axis), values.sizes_of(size), strict=True):
        shape[index] = length
    return movement.broadcast_to(data, shape)


@operator("broadcast_like", "broadcast_to")
def broadcast_like(
    lhs: Tensor, rhs: Tensor, *, lhs_axes: Any = None, rhs_axes: Any = None
) -> Tensor:
    if lhs_axes is None:
        return movement.broadcast_to(lhs, rhs.type.shape)
    return broadcast_axis(lhs, axis=lhs_axes, size=[rhs.type.shape[a] for a in integers(rhs_axes)])


@operator("Pad pad", "pad")
def pad(data: Tensor, *, mode: str, pad_width: Any, constant_value: float = 0) -> Tensor:
    widths = integers(pad_width, 2 * data.ndim)
    choose("mode", mode, ("constant", "edge", "reflect"))
    return rearranging.pad_axes(data, widths[::2], widths[1::2], mode, constant_value)


@operator("depth_to_space", "pixel_shuffle")
def depth_to_space(data: Tensor, *, block_size: int) -> Tensor:
    return rearranging.depth_to_space(data, block_size, blocks_first=True)


@operator("space_to_depth", "pixel_unshuffle")
def space_to_depth(data: Tensor, *, block_size: int) -> Tensor:
    return rearranging.space_to_depth(data, block_size, blocks_first=True)
