"""Contexts: the CPU, and GPUs."""

from __future__ import annotations

import threading
from dataclasses import dataclass
from typing import Any

import hybridize as hz
from hybridize._errors import ArgumentError, UnsupportedError
from hybridize._marks import trusted
from hybridize._ops import devices
from hybridize._ops.device_array import CPU
from hybridize._ops.mode import mode
from hybridize.compat._common import listed, only, publish
from hybridize.compat.mxnet._recording import gradient_mode


@dataclass(frozen=True)
class Context:
    device_type: str
    device_id: int = 0

    def __post_init__(self) -> None:
        if self.device_type == "gpu":
            devices.available(self.device_id)
        only("Context", "device_type", self.device_type, "cpu", "gpu")

    def __enter__(self) -> Context:
        _enter(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _enter(None)

    def __repr__(self) -> str:
        return f"{self.device_type}({self.device_id})"


Context.default_ctx = Context("cpu")  # type: ignore[attr-defined]


def cpu(device_id: int = 0) -> Context:
    return Context("cpu", device_id)


def cpu_pinned(device_id: int = 0) -> Context:
    return cpu(device_id)


def gpu(device_id: int = 0) -> Context:
    return Context("gpu", device_id)


def num_gpus() -> int:
    return hz.cuda.device_count()


def current_context() -> Context:
    return _context_of(_device_of(None) or CPU)


class _Thread(threading.local):
    entered: tuple[Context, ...] = ()


_thread = _Thread()


@trusted
def _enter(ctx: Context | None) -> None:
    """None leaves the innermost. A graph is on one device, so there this has no effect."""
    if mode.trace is None:
        _thread.entered = _thread.entered[:-1] if ctx is None else (*_thread.entered, ctx)


def _context_of(device: str) -> Context:
    return cpu() if device == CPU else gpu(int(device.partition(":")[2]))


@trusted
def _device_of(ctx: Any) -> str | None:
    """Our name for a context or a list of them. None if neither that nor a `with` block has one."""
    given = [item for item in listed(ctx) if item is not None]
    if not given and mode.trace is None:
        given = list(_thread.entered[-1:])
    for item in given:
        if not isinstance(item, Context):
            raise ArgumentError(f"{item!r} is not a context. Use mx.cpu() or mx.gpu().")
    names = {CPU if item.device_type == "cpu" else f"cuda:{item.device_id}" for item in given}
    if len(names) > 1:
        raise UnsupportedError(f"A model runs on one device, not on {ctx}. Name one of them.")
    return next(iter(names), None)


def _placed(array: Any, ctx: Any) -> Any:
    """The array itself, unless a context asks for another device."""
    device = _device_of(ctx)
    if device is None or device == array.tensor.device:
        return array
    with gradient_mode():
        return type(array)(devices.moved(array.tensor, device))


__getattr__, __dir__ = publish(globals())
