"""A weight's twin: the one cell that stands for it in all graphs, and how it is kept up to date.

PyTorch changes tensors in place, while packed weights are keyed on an array's identity. So a weight's
array is a copy-on-write clone: whatever writes to the weight first gives it memory of its own.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.weak import WeakIdKeyDictionary

from hybridize._ops.device_array import is_contiguous
from hybridize._ops.mode import eagerly
from hybridize._ops.op import Array
from hybridize._ops.tensor import array_of, set_array
from hybridize._torch.tensors import Lifted, address_of, as_array, copied, is_plain, require_plain

_is_copy_on_write = torch._C._is_cow_tensor  # type: ignore[attr-defined]


def _version(tensor: torch.Tensor) -> tuple[Any, ...]:
    return (
        address_of(tensor),
        tensor.shape,
        tensor.stride(),
        tensor.dtype,
        tensor.requires_grad,
        tensor.is_neg(),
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
    if twin.version is not None:
        _Steady.epoch = object()
    if not _is_watchable(tensor) and _may_move(tensor):
        with torch.inference_mode(False):
            tensor.data = tensor.data.clone()
    if _is_watchable(tensor):
        twin.clone_of_source = torch._lazy_clone(tensor.detach())
        set_array(twin, as_array(twin.clone_of_source))
        twin.version = _version(tensor)
    elif tensor.is_cuda:
        set_array(twin, copied(as_array(tensor.detach().resolve_neg())))
        twin.version = None
    else:
        old, new = array_of(twin), as_array(tensor.detach().resolve_neg())
        set_array(twin, old if _has_same_bits(old, new) else new.copy())
        twin.version = None
        if new.size and new.ctypes.data == address_of(tensor):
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
    if not (is_plain(tensor) and _is_copy_on_write(tensor) and twin.version == _version(tensor)):
        with eagerly():
            _update(twin, tensor)
    return twin


def _kind(twin: Lifted) -> tuple[Any, ...]:
    """All of a weight that a graph depends on, but for its values."""
    array = array_of(twin)
    return twin.type, twin._shown_dtype, is_contiguous(array), array.device


class _Steady:
    """Tests many watched tensors at once, in half the time that a loop in Python takes."""

    epoch = object()  # replaced whenever a watched twin changes

    def __init__(self, tensors: list[torch.Tensor]) -> None:
        self._tensors, self._epoch = tensors, _Steady.epoch
        self._addresses = list(map(address_of, tensors))
        self._layouts = torch._C._dynamo.guards.TensorGuards(
            *tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None
        )

    def holds(self) -> bool:
        return (
            self._epoch is _Steady.epoch
            and self._layouts.check(*self._tensors)
            and all(map(_is_copy_on_write, self._tensors))
            and list(map(address_of, self._tensors)) == self._addresses
        )


@dataclass(slots=True)
class _Held:
    """One graph's hold on a weight."""

    tensor: torch.Tensor
    twin: Lifted
    kind: tuple[Any, ...]  # the twin's, at capture
    seen: tuple[Any, ...] | None  # the last version that had this kind, if writes can be watched

    def is_current(self) -> bool:
        tensor, seen = self.tensor, self.seen
        return seen is self.twin.version and _is_copy_on_write(tensor) and seen == _version(tensor)

    def refresh(self) -> bool:
        """Brings the twin up to date, and says whether it is still of its kind."""
        if self.is_current():
            return True
        is_same = self.seen is None and _is_unchanged(self.twin, self.tensor)
        if _kind(self.twin if is_same else twin_of(self.tensor)) != self.kind:
            return False
        self.seen = self.twin.version
        return True


class Weights:
    def __init__(self) -> None:
        self._held: dict[int, _Held] = {}
        # Once two calls have found no watched tensor changed: their test, and the others.
        self._steady: tuple[_Steady, list[_Held]] | None = None
        self._was_idle = False  # whether the last call found none changed, as in training none does

    def twin(self, tensor: torch.Tensor) -> Lifted:
        if id(tensor) not in self._held:
            twin, self._steady = twin_of(tensor), None
            with eagerly():
                self._held[id(tensor)] = _Held(tensor, twin, _kind(twin), twin.version)
        return self._held[id(tensor)].twin

    def refresh(self) -> bool:
        if (steady := self._steady) is not None and steady[0].holds():
            return all(map(_Held.refresh, steady[1]))
        self._steady, was_idle = None, self._was_idle
        watched = [held for held in self._held.values() if held.seen is not None]
        self._was_idle = all(map(_Held.is_current, watched))
        if not self._was_idle:
            return all(map(_Held.refresh, self._held.values()))
        others = [held for held in self._held.values() if held.seen is None]
        if was_idle:
            test = _Steady([held.tensor for held in watched])
            if all(map(_Held.is_current, watched)):  # another thread may have changed one meanwhile
                self._steady = test, others
        return all(map(_Held.refresh, others))
