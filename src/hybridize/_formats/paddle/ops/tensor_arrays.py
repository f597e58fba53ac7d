"""Lists of tensors that loops fill. An empty one is None until it is first written to."""

from __future__ import annotations

from typing import Any

from hybridize._errors import UnsupportedError
from hybridize._formats.paddle.ops.registry import operator
from hybridize._ir import dtypes
from hybridize._ops import Tensor, checks, creation, gathering, movement
from hybridize._ops.lists import RaggedList
from hybridize.nn._functional import arrays


def _position(i: Tensor) -> Tensor:
    return movement.reshape(arrays.as_indices(i), ())


@operator("create_array", ignored="dtype")
def create_array() -> None:
    return None


@operator("array_length")
def array_length(x: RaggedList | None) -> Tensor:
    return creation.full((1,), 0 if x is None else x.length, dtypes.int64)


@operator("array_write")
def array_write(array: RaggedList | None, x: Tensor, i: Tensor) -> RaggedList:
    array = RaggedList.empty(x.dtype, x.ndim) if array is None else array
    at_end = _position(i) == creation.size_value(array.length)
    checks.check(at_end, UnsupportedError, "A tensor array can be written only at its end.")
    return array.append(x)


@operator("array_read")
def array_read(array: RaggedList, i: Tensor) -> Tensor:
    return array.get(gathering.valid_indices(_position(i), array.length))


@operator("slice_array_dense", "array_read")
def slice_array_dense(input: RaggedList, starts: Any) -> Tensor:
    return array_read(input, starts)


@operator("array_to_tensor", "concat")
def array_to_tensor(x: RaggedList, *, axis: int = 0, use_stack: bool = False) -> Tensor:
    return movement.move_axis(x.stack(), 0, axis) if use_stack else x.concat(axis)
