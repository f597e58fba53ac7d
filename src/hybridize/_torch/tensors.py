"""PyTorch's tensors as ours, and ours as PyTorch's.

PyTorch changes tensors in place, while packed weights are keyed on an array's identity. So a weight's
array is a copy-on-write clone: whatever writes to the weight first gives it memory of its own.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.weak import WeakIdKeyDictionary

from hybridize._errors import CaptureError
from hybridize._ops import tape
from hybridize._ops.device_array import DeviceArray, is_contiguous
from hybridize._ops.mode import eagerly
from hybridize._ops.op import Array
from hybridize._ops.tensor import Tensor, array_of, set_array
from hybridize._torch import devices, halves
from hybridize._torch.dtypes import our_dtype

_is_copy_on_write = torch._C._is_cow_tensor  # type: ignore[attr-defined]
_address = torch.Tensor.const_data_ptr  # type: ignore[attr-defined]
_NO_OVERRIDE = (torch._C._disabled_torch_function_impl, torch.Tensor.__torch_function__.__func__)  # type: ignore[attr-defined]


class _Memory:
    """Keeps a tensor alive for an array that reads it. `numpy()` would end copy-on-write."""

    def __init__(self, tensor: torch.Tensor) -> None:
        dtype = our_dtype(tensor.dtype)
        self.tensor = tensor
        self.__array_interface__ = {
            "data": (_address(tensor), True),
            "shape": tuple(tensor.shape),
            "strides": tuple([stride * dtype.itemsize for stride in tensor.stride()]),
            "typestr": dtype.str,
            "version": 3,
        }


def _array(tensor: torch.Tensor) -> Array:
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


def _is_plain(tensor: torch.Tensor) -> bool:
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
    if not _is_plain(tensor):
        require_plain(tensor)
        return Lifted.of(tensor, _array(tensor.resolve_neg()))
    array = _array(tensor)
    return Lifted.of(tensor, _copy(array) if torch.is_grad_enabled() else array)


def _copy(array: Any) -> Any:
    return array.gpu.copy(array) if isinstance(array, DeviceArray) else array.copy("K")


def _version(tensor: torch.Tensor) -> tuple[Any, ...]:
    return (
        _address(tensor),
        tensor.shape,
        tensor.stride(),
        tensor.dtype,
        tensor.requires_grad,
    )


def _is_watchable(tensor: torch.Tensor) -> bool:
    """NumPy, a mapped file or another process may write, unseen, to memory that is not PyTorch's."""
    storage = tensor.untyped_storage()
    is_private = tensor.is_cuda or not storage.is_shared()  # which says yes for any GPU's memory
    return storage.resizable() and is_private and not tensor.is_neg()


def _may_move(tensor: torch.Tensor) -> bool:
    """Whether it is a parameter whose memory no other tensor has, as after loading a file."""
    storage = tensor.untyped_storage()
    is_alone = torch._C._storage_Use_Count(storage._cdata) <= 2  # the tensor, and `storage`
    return isinstance(tensor, torch.nn.Parameter) and is_alone and not storage.is_shared()


def _has_same_bits(old: Array, new: Array) -> bool:
    bits = f"u{new.itemsize}"
    is_alike = isinstance(old, np.ndarray) and old.dtype == new.dtype
    return is_alike and np.array_equal(old.view(bits), new.view(bits))


def _update(twin: Lifted, tensor: torch.Tensor) -> None:
    require_plain(tensor)
    twin.compared = None
    if not _is_watchable(tensor) and _may_move(tensor):
        with torch.inference_mode(False):
            tensor.data = tensor.data.clone()
    if _is_watchable(tensor):
        twin.clone_of_source = torch._lazy_clone(tensor.detach())
        set_array(twin, _array(twin.clone_of_source))
        twin.version = _version(tensor)
    elif tensor.is_cuda:
        set_array(twin, _copy(_array(tensor.detach().resolve_neg())))
        twin.version = None
    else:
        old, new = array_of(twin), _array(tensor.detach().resolve_neg())
        set_array(twin, old if _has_same_bits(old, new) else new.copy())
        twin.version = None
        if new.size and new.ctypes.data == _address(tensor):
            twin.compared = _version(tensor), new
    twin.note_history(tensor)
    twin.note_dtype(tensor.dtype)


def _is_unchanged(twin: Lifted, tensor: torch.Tensor) -> bool:
    """For the many small buffers of a model that was loaded from a file."""
    if twin.compared is None or isinstance(tensor, torch.nn.Parameter):
        return False
    version, memory = twin.compared
    return version == _version(tensor) and memory.tobytes() == array_of(twin).tobytes()


_twins = WeakIdKeyDictionary()


def twin_of(tensor: torch.Tensor) -> Lifted:
    """The one cell that stands for a tensor in all graphs, with its present value."""
    twin = _twins.get(tensor)
    if twin is None:
        twin = _twins[tensor] = Lifted.of(tensor, np.empty(0))
    if not (_is_plain(tensor) and _is_copy_on_write(tensor) and twin.version == _version(tensor)):
        with eagerly():
            _update(twin, tensor)
    return twin


def _kind(twin: Lifted) -> tuple[Any, ...]:
    """All of a weight that a graph depends on, but for its values."""
    array = array_of(twin)
    return twin.type, twin._shown_dtype, is_contiguous(array), array.device


class Weights:
    def __init__(self) -> None:
        # Each tensor with its twin, the twin's kind at capture, and the version last seen to have it.
        self._held: dict[int, list[Any]] = {}

    def twin(self, tensor: torch.Tensor) -> Lifted:
        if id(tensor) not in self._held:
            twin = twin_of(tensor)
            with eagerly():
                self._held[id(tensor)] = [tensor, twin, _kind(twin), twin.version]
        return self._held[id(tensor)][1]

    def refresh(self) -> bool:
        for held in self._held.values():
            tensor, twin, kind, seen = held
            if seen is twin.version and _is_copy_on_write(tensor) and seen == _version(tensor):
                continue
            if seen is None and _is_unchanged(twin, tensor) and _kind(twin) == kind:
                continue
            if _kind(twin_of(tensor)) != kind:
                return False
            held[3] = twin.version
        return True


def handed_back(tensor: Tensor) -> torch.Tensor:
    """A copy, since PyTorch has no read-only tensors."""
    array: Any = array_of(tensor)
    if isinstance(array, DeviceArray):
        devices.require_default_stream(array.device)
        return torch.from_dlpack(tensor)
    return torch.tensor(np.asarray(array, order="C"))


def _span(tensor: torch.Tensor) -> tuple[int, int]:
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return _address(tensor), _address(tensor) + (last + 1) * tensor.itemsize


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
