"""What a tensor says of itself, its conversions, and the operators that share its memory."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from hybridize._errors import CaptureError
from hybridize._ir import dtypes
from hybridize._ops import checks, elementwise, movement, scalar
from hybridize._ops.mode import no_grad
from hybridize._ops.tensor import Tensor
from hybridize._torch import devices
from hybridize._torch.dtypes import cast
from hybridize._torch.halves import dtype_of
from hybridize._torch.operators import sharing
from hybridize._torch.stand_ins import Size
from hybridize._torch.table import (
    Memory,
    add_attribute,
    add_row,
    capture_trace,
    operator,
)

add_attribute("shape", lambda x: Size(x.shape))
add_attribute("ndim", lambda x: x.ndim)
add_attribute("dtype", dtype_of)
add_attribute("device", devices.device_of)
add_attribute("layout", lambda x: torch.strided)
add_attribute("itemsize", lambda x: dtype_of(x).itemsize)
add_attribute("requires_grad", lambda x: x.requires_grad)
add_attribute("is_cpu", lambda x: devices.device_of(x).type == "cpu")
add_attribute("is_cuda", lambda x: devices.device_of(x).type == "cuda")
add_attribute(
    "is_xpu is_mps is_xla is_meta is_sparse is_sparse_csr is_mkldnn is_nested is_quantized",
    lambda x: False,
)
add_row("Tensor.dim Tensor.ndimension", lambda x: x.ndim)
add_row("numel Tensor.nelement", lambda input: scalar.from_dim(input.type.size))
add_row("Tensor.element_size", lambda x: dtype_of(x).itemsize)
add_row("is_floating_point", lambda input: input.dtype.kind == "f")
add_row("is_complex", lambda input: False)
add_row("Tensor.item", scalar.item)
add_row("Tensor.cpu", lambda x: devices.moved(x, "cpu"), Memory.OWN)
add_row("Tensor.cuda", lambda x, device="cuda": devices.moved(x, device), Memory.OWN)


@operator("Tensor.size")
def size(x: Tensor, dim: int | None = None) -> Any:
    return Size(x.shape) if dim is None else x.shape[checks.normal_axis(dim, x.ndim)]


def _converted(x: Tensor, dtype: Any, copy: bool = False) -> Tensor:
    if dtype == x.dtype and not copy:
        return x
    made = elementwise.astype(x, dtype)._snapshot()
    if capture_trace().is_dense(x):
        capture_trace().dense.add(made)
    return made


@operator("Tensor.to", Memory.OWN)
def to(
    x: Tensor, *targets: Any, dtype: Any = None, copy: bool = False, memory_format: Any = None
) -> Tensor:
    flags = [target for target in targets if type(target) is bool]  # non_blocking, then copy
    for target in targets:
        if isinstance(target, Tensor | np.dtype):
            dtype = getattr(target, "dtype", target)
        if isinstance(target, Tensor):
            x = devices.moved(x, devices.device_of(target))
        elif not isinstance(target, bool | np.dtype):
            x = devices.moved(x, target)
    result = _converted(x, dtype or x.dtype, copy or flags[1:] == [True])
    if memory_format == torch.contiguous_format and result is x and not sharing.is_contiguous(x):
        return _perhaps_itself(x)  # unlike contiguous(), it copies only from another named format
    return result if memory_format is None else contiguous(result, memory_format)


def _perhaps_itself(x: Tensor) -> Tensor:
    made = x._snapshot()
    capture_trace().add_possible_view(made, x)
    return made


@operator("Tensor.type", Memory.OWN)
def type_(x: Tensor, dtype: Any = None) -> Any:
    if dtype is None:
        return torch.empty(0, dtype=dtype_of(x)).type()
    return to(x, dtype if isinstance(dtype, np.dtype) else torch.empty(0).type(dtype).numpy().dtype)


add_row("Tensor.type_as", lambda x, other: _converted(x, other.dtype), Memory.OWN)
for _name, _dtype in {
    "bool": dtypes.bool_,
    "byte": dtypes.uint8,
    "char": dtypes.int8,
    "short": dtypes.int16,
    "int": dtypes.int32,
    "long": dtypes.int64,
    "float": dtypes.float32,
    "double": dtypes.float64,
}.items():
    add_row(f"Tensor.{_name}", lambda x, *, _to=_dtype: _converted(x, _to), Memory.OWN)


@operator("Tensor.contiguous", Memory.OWN)
def contiguous(x: Tensor, memory_format: Any = torch.contiguous_format) -> Tensor:
    if memory_format == torch.preserve_format:
        return x
    if memory_format != torch.contiguous_format:
        return _perhaps_itself(x)
    if (is_dense := sharing.is_contiguous(x)) is not None:
        return x if is_dense else sharing.dense_copy(x)
    made = sharing.view_or_copy(x, x)
    capture_trace().dense.add(made)
    return made


@operator("Tensor.is_contiguous")
def is_contiguous(x: Tensor, memory_format: Any = torch.contiguous_format) -> bool:
    sharing.follow_argument(x)
    known = sharing.is_contiguous(x) if memory_format == torch.contiguous_format else None
    if known is None:
        raise CaptureError(
            "A graph does not keep a tensor's strides. Call contiguous() in any case."
        )
    return known


@operator("clone", Memory.OWN)
def clone(input: Tensor, *, memory_format: Any = torch.preserve_format) -> Tensor:
    keeps_dense = memory_format in (None, torch.preserve_format) and sharing.is_contiguous(input)
    if keeps_dense or memory_format == torch.contiguous_format:
        return sharing.dense_copy(input.clone())
    return input.clone()._snapshot()


@operator("detach", Memory.OWN)
def detach(input: Tensor) -> Tensor:
    strides = sharing.strides_of(input)
    return sharing.view_of(input, Tensor.detach, _written_unseen, strides, is_detached=True)


def _written_unseen(base: Tensor, new: Tensor) -> Tensor:
    """The new value with the old one's history."""
    with no_grad():
        base._assign(new)
    return base


add_attribute("data", detach, Memory.OWN)


@operator("Tensor.requires_grad_", Memory.OWN)
def requires_grad_(x: Tensor, requires_grad: bool = True) -> Tensor:
    if bool(requires_grad) != x.requires_grad and capture_trace().m.memory.is_observable(x):
        raise CaptureError(
            "Changing requires_grad of an argument or a weight cannot be captured. Set it before "
            "the call, or use detach()."
        )
    x.requires_grad = requires_grad
    return x


@operator("Tensor.copy_ Tensor.fill_ torch.fill_")
def copy_(x: Tensor, value: Any, non_blocking: bool = False) -> Tensor:
    return movement.broadcast_to(cast(value, x.dtype), x.type.shape)._snapshot()


add_row("zero_", lambda input: copy_(input, 0))
