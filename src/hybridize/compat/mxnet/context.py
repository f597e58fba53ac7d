"""Devices. There is one: the CPU."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from hybridize._errors import ArgumentError
from hybridize.compat._common import listed, no_gpu, only, publish


@dataclass(frozen=True)
class Context:
    device_type: str
    device_id: int = 0

    def __post_init__(self) -> None:
        if self.device_type == "gpu":
            raise no_gpu("mx.gpu()", "mx.cpu()")
        only("Context", "device_type", self.device_type, "cpu")

    def __enter__(self) -> Context:
        return self

    def __exit__(self, *exception: object) -> None:
        pass

    def __repr__(self) -> str:
        return f"cpu({self.device_id})"


Context.default_ctx = Context("cpu")  # type: ignore[attr-defined]


def cpu(device_id: int = 0) -> Context:
    return Context("cpu", device_id)


def cpu_pinned(device_id: int = 0) -> Context:
    return cpu(device_id)


def gpu(device_id: int = 0) -> Context:
    return Context("gpu", device_id)


def num_gpus() -> int:
    return 0


def current_context() -> Context:
    return cpu()


def _require_cpu(ctx: Any) -> None:
    for item in listed(ctx):
        if item is not None and not isinstance(item, Context):
            if "gpu" in str(item):
                raise no_gpu(f"ctx={item!r}", "mx.cpu()")
            raise ArgumentError(f"{item!r} is not a context. Use mx.cpu().")


__getattr__, __dir__ = publish(globals())
