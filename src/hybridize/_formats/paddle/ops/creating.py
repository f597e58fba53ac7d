"""Operators that make tensors from sizes and numbers."""

from __future__ import annotations

from typing import Any

import numpy as np

from hybridize._formats.operators.values import integers, number, sizes_of, vector
from hybridize._formats.paddle.ops.registry import as_dtype, operator
from hybridize._ir import Size, dtypes, sizes
from hybridize._ops import Tensor, creation, movement, reductions
from hybridize._ops import elementwise as e
from hybridize.nn._functional import arrays


@operator("full")
def full(shape: Any = (), value: Any = 0, *, dtype: Any = None) -> Tensor:
    kind = as_dtype(dtype)
    if isinstance(value, str):
        value = int(value) if value.lstrip("-").isdigit() else float(value)
    if isinstance(value, float) and kind.kind == "i":  # the greatest int64 was rounded up
        value = int(max(min(value, dtypes.extreme(kind, True)), dtypes.extreme(kind, False)))
    filler = movement.reshape(value, ()) if isinstance(value, Tensor) else value
    return creation.full(sizes_of(shape), filler, kind)


@operator("full_with_tensor", "full")
def full_with_tensor(value: Tensor, shape: Any, *, dtype: Any = None) -> Tensor:
    return full(shape, value, dtype=dtype)


@operator("full_like empty_like", "full")
def full_like(x: Tensor, value: Any = 0, *, dtype: Any = None) -> Tensor:
    return full(x.type.shape, value, dtype=as_dtype(dtype, x.dtype).name)


@operator("empty", "full")
def empty(shape: Any, *, dtype: Any = None) -> Tensor:
    return full(shape, dtype=dtype)


@operator("full_batch_size_like", "full")
def full_batch_size_like(
    input: Tensor,
    *,
    shape: Any,
    value: Any = 0,
    dtype: Any = None,
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
) -> Tensor:
    dims = list(shape)
    dims[output_dim_idx] = input.type.shape[input_dim_idx]
    return full(dims, value, dtype=dtype)


@operator("full_int_array", "full")
def full_int_array(*, value: Any, dtype: Any = "int64") -> Tensor:
    return creation.constant(np.array(value, as_dtype(dtype)))


@operator("assign_value", "full")
def assign_value(output: Any = None, *, shape: Any, dtype: Any, values: Any) -> Tensor:
    return creation.constant(np.array(values).astype(as_dtype(dtype)).reshape(integers(shape)))


@operator("assign assign_out share_data memcpy", "identity", "dst_place_type")
def assign(x: Any, output: Any = None) -> Any:
    return x


@operator("shape", "shape")
def shape32(x: Tensor) -> Tensor:
    return vector(x.type.shape, dtypes.int32)


@operator("shape64", "shape")
def shape64(x: Tensor) -> Tensor:
    return vector(x.type.shape)


@operator("numel")
def numel(x: Tensor) -> Tensor:
    return creation.size_value(x.type.size)


@operator("arange")
def arange(start: Tensor, end: Tensor, step: Tensor, *, dtype: Any = None) -> Tensor:
    kind = as_dtype(dtype, start.dtype)
    first, last, stride = (movement.reshape(x, ()) for x in (start, end, step))
    whole = all(x.dtype.kind == "i" for x in (start, end, step))
    a, b, c = sizes_of([first, last, stride]) if whole else (0, 0, 0)
    if not isinstance(c, Size) and c:
        length = sizes.ceil_div(b - a, c) if c > 0 else sizes.ceil_div(a - b, -c)
    else:
        (length,) = sizes_of(arrays.as_indices(e.ceil((last - first) / stride)))
    return e.astype(arrays.count_up(sizes.larger(length, 0), first.dtype) * stride + first, kind)


@operator("linspace")
def linspace(start: Tensor, stop: Tensor, number: Tensor, *, dtype: Any = None) -> Tensor:
    (count,) = sizes_of(number)
    wide = dtypes.float64
    first, last = (e.astype(movement.reshape(x, ()), wide) for x in (start, stop))
    fraction = e.divide(arrays.count_up(count, wide), sizes.larger(count - 1, 1))
    return e.astype(first + (last - first) * fraction, as_dtype(dtype))


@operator("eye")
def eye(num_rows: Any, num_columns: Any = -1, *, dtype: Any = None) -> Tensor:
    rows, columns = sizes_of([num_rows, num_columns])
    same = creation.iota(rows, 0, 2) == creation.iota(rows if columns == -1 else columns)
    return e.astype(same, as_dtype(dtype))


@operator("one_hot", ignored="dtype allow_out_of_range")
def one_hot(x: Tensor, num_classes: Any) -> Tensor:
    (depth,) = sizes_of(num_classes)
    return e.astype(movement.expand_dims(x, -1) == creation.iota(depth), dtypes.float32)


@operator("sequence_mask")
def sequence_mask(x: Tensor, max_len: Any = -1, *, out_dtype: Any = "int64") -> Tensor:
    limit = number(max_len)
    longest = not isinstance(limit, Tensor) and limit < 0
    (length,) = sizes_of(reductions.max(x) if longest else max_len)
    return e.astype(creation.iota(length) < movement.expand_dims(x, -1), as_dtype(out_dtype))


@operator("meshgrid")
def meshgrid(inputs: list[Tensor]) -> list[Tensor]:
    shape = [x.type.size for x in inputs]
    spread = (arrays.along(arrays.flat(x), axis, len(shape)) for axis, x in enumerate(inputs))
    return [movement.broadcast_to(x, shape) for x in spread]
