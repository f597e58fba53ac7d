"""PyTorch's tensors as ours, and ours as PyTorch's."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from hybridize._errors import CaptureError
from hybridize._ops import tape
from hybridize._ops.device_array import DeviceArray
from hybridize._ops.op import Array
from hybridize._ops.tensor import Tensor, array_of
from hybridize._torch import devices, halves
from hybridize._torch.dtypes import our_dtype

address_of = torch.Tensor.const_data_ptr  # type: ignore[attr-defined]
_NO_OVERRIDE = (torch._C._disabled_torch_function_impl, torch.Tensor.__torch_function__.__func__)  # type: ignore[attr-defined]


class _Memory:
    """Keeps a tensor alive for an array that reads it. `numpy()` would end copy-on-write."""

    def __init__(self, tensor: torch.Tensor) -> None:
        dtype = our_dtype(tensor.dtype)
        self.tensor = tensor
        self.__array_interface__ = {
            "data": (address_of(tensor), True),
            "shape": tuple(tensor.shape),
            "strides": tuple([stride * dtype.itemsize for stride in tensor.stride()]),
            "typestr": dtype.str,
            "version": 3,
        }


def as_array(tensor: torch.Tensor) -> Array:
    if tensor.dtype in halves.CLASSES:
        tensor = tensor.detach().float()
    if tensor.is_cuda:
        return devices.device_array(tensor)  # type: ignore[return-value]
    if not tensor.numel():
        return np.empty(tensor.shape, our_dtype(tensor.dtype))
    return np.asarray(_Memory(tensor))


def require_plain(tensor: torch.Tensor) -> None:
    kind = type(tensor)
    if tensor.layout != torch.strided or tensor.is_nested:
        raise CaptureError("A graph takes dense tensors only. Convert this one with to_dense().")
    if tensor.is_quantized:
        raise CaptureError("A graph takes no quantised tensors. Convert it with dequantize().")
    if tensor.is_meta:
        raise CaptureError("A tensor on the meta device has no values. Load the weights first.")
    override = getattr(kind.__torch_function__, "__func__", kind.__torch_function__)
    if (
        override not in _NO_OVERRIDE
        or kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    ):
        raise CaptureError(
            f"{kind.__name__} changes what PyTorch's operators do, or has no value yet. "
            "Convert it to a plain tensor, or call the model once first."
        )
    devices.name_of(tensor.device)
    if tensor.dtype not in halves.CLASSES:
        our_dtype(tensor.dtype)


def is_plain(tensor: torch.Tensor) -> bool:
    is_near = tensor.is_cpu or tensor.is_cuda
    return is_near and tensor.layout is torch.strided and not tensor.is_neg()


class Lifted(Tensor):
    """A cell with the value of one of PyTorch's tensors, which `source()` gives."""

    __slots__ = (
        "_result_class",
        "_shown_dtype",
        "clone_of_source",
        "compared",
        "source",
        "version",
    )
    source: weakref.ref[torch.Tensor]
    version: tuple[Any, ...] | None
    clone_of_source: torch.Tensor  # keeps the source's memory shared
    # Where writes cannot be noticed: a version, and an array that reads the source's own memory.
    compared: tuple[tuple[Any, ...], Array] | None

    @classmethod
    def of(cls, tensor: torch.Tensor, array: Array) -> Lifted:
        made = object.__new__(cls)
        made._data = array
        made._grad = made._steps = made._trace = made.version = made.compared = None
        made._is_view = False
        made.note_history(tensor)
        made.source = weakref.ref(tensor)
        made.note_dtype(tensor.dtype)
        return made

    def note_history(self, tensor: torch.Tensor) -> None:
        """A history stays PyTorch's. All that matters of it here is that it allows a write."""
        edge = (tape.Leaf(self), 0) if tensor.is_leaf else tape.IN_GRAPH
        self._edge = edge if tensor.requires_grad else None

    def note_dtype(self, dtype: torch.dtype) -> None:
        self._result_class = halves.CLASSES.get(dtype, Tensor)
        self._shown_dtype = dtype if dtype in halves.CLASSES else None


def lift(tensor: torch.Tensor) -> Lifted:
    """For one call. A backward pass may read the value after the caller has changed the tensor."""
    if not is_plain(tensor):
        require_plain(tensor)
        return Lifted.of(tensor, as_array(tensor.resolve_neg()))
    array = as_array(tensor)
    return Lifted.of(tensor, copied(array) if torch.is_grad_enabled() else array)


def copied(array: Any) -> Any:
    return array.gpu.copy(array) if isinstance(array, DeviceArray) else array.copy("K")


def handed_back(tensor: Tensor) -> torch.Tensor:
    """A copy, since PyTorch has no read-only tensors."""
    array: Any = array_of(tensor)
    if isinstance(array, DeviceArray):
        devices.require_default_stream(array.device)
        return torch.from_dlpack(tensor)
    return torch.tensor(np.asarray(array, order="C"))


def _span(tensor: torch.Tensor) -> tuple[int, int]:
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return address_of(tensor), address_of(tensor) + (last + 1) * tensor.itemsize


def _overlap(a: torch.Tensor, b: torch.Tensor) -> bool:
    starts, ends = zip(_span(a), _span(b), strict=True)
    return max(starts) < min(ends)


def share_memory(written: Sequence[Any], others: Sequence[Any]) -> bool:
    """Whether a written tensor has the storage of another tensor among either."""
    tensors = {id(t): t for t in (*written, *others) if isinstance(t, torch.Tensor) and t.numel()}
    owners: dict[int, list[torch.Tensor]] = {}
    for tensor in tensors.values():
        storage = tensor.untyped_storage()  # those that borrow their memory may borrow the same
        owners.setdefault(storage._cdata if storage.resizable() else 0, []).append(tensor)
    changed = set(map(id, written))
    return any(
        id(one) in changed and one is not other and _overlap(one, other)
        for group in owners.values()
        for one in (group if len(group) > 1 else ())
        for other in group
    )
