"""What `autograd` has switched on in this thread, and where gradients are kept."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import hybridize as hz
from hybridize._errors import GradientError
from hybridize._marks import guarded, trusted
from hybridize._ops import write_through
from hybridize._ops.mode import mode
from hybridize.compat._common import is_capturing as is_capturing
from hybridize.compat._common import only


class Flags:
    def __init__(self) -> None:
        self.recording = False
        self.training = False
        # A hybridized block is running imperatively, to find its parameters' shapes.
        self.finding_shapes = False
        # A block is running as an `nn.Module`, which trains without `record`.
        self.is_module = False
        # A `HybridBlock` is running on arrays, so `sym.zeros` and the like make arrays too.
        self.on_arrays = False
        # A block that works on arrays is being tried on symbols, to export it.
        self.exporting = False


_local = threading.local()


@guarded
def flags() -> Flags:
    if not hasattr(_local, "flags"):
        _local.flags = Flags()
    return _local.flags


@contextlib.contextmanager
def switched(**settings: bool) -> Iterator[None]:
    state = vars(flags())
    before = {name: state[name] for name in settings}
    state.update(settings)
    try:
        yield
    finally:
        state.update(before)


@trusted
def gradient_mode() -> hz.set_grad_enabled:
    """MXNet keeps a tape only within `record`, where hybridize keeps one by default."""
    return hz.set_grad_enabled(mode.grad_enabled if mode.trace else flags().recording)


@dataclass
class Slot:
    """A variable's gradient. It stays one tensor, as scripts hold on to it across steps."""

    owner: weakref.ref[hz.Tensor]
    grad: hz.Tensor
    request: str
    # A parameter on several contexts is one array, which sums that many backward passes.
    copies: int = 1
    passes: int = 0  # in the gradient, since the last update

    def take(self, grad: hz.Tensor) -> None:
        continues = self.passes % self.copies > 0
        self.grad._assign(self.grad + grad if continues or self.request == "add" else grad)
        write_through.pass_on(self.grad)
        self.passes += 1


_slots: dict[int, Slot] = {}


def attach(tensor: hz.Tensor, request: str, grad: hz.Tensor | None = None) -> None:
    only("autograd", "grad_req", request, "write", "add", "null")
    key = id(tensor)
    _slots.pop(key, None)
    tensor.requires_grad = False
    if request != "null":
        tensor.requires_grad = tensor.dtype.kind == "f"  # the gradient of integers stays zero
        owner = weakref.ref(tensor, lambda _: _slots.pop(key, None))
        _slots[key] = Slot(owner, hz.zeros_like(tensor) if grad is None else grad, request)


def slot_of(tensor: hz.Tensor) -> Slot | None:
    return _slots.get(id(tensor))


@trusted
def backward(heads: list[hz.Tensor], seeds: list[Any]) -> None:
    if mode.trace is not None:
        raise GradientError("Call backward() outside the hybridized block.")
    if len(seeds) != len(heads):
        raise GradientError(f"There are {len(seeds)} gradients for {len(heads)} outputs.")
    if not any(head.requires_grad for head in heads):
        raise GradientError(
            "This array was not computed from a variable inside autograd.record(), so it has no "
            "gradient. Compute it under `with autograd.record():`, after attach_grad()."
        )
    for head, seed in zip(heads, seeds, strict=True):
        if head.requires_grad:
            head.backward(hz.ones_like(head) if seed is None else seed)
    with hz.no_grad():
        for slot in list(_slots.values()):
            tensor = slot.owner()
            if tensor is not None and tensor.grad is not None:
                slot.take(tensor.grad)
                tensor.grad = None
