"""The registry of back ends."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from hybridize._compiler.backend import Backend, GeneratedCode
from hybridize._cpu.backend import CpuBackend
from hybridize._cpu.runtime.probes import Probes
from hybridize._cpu.target import has_native_code, host_target
from hybridize._host.probes import Probe, ProbeTable

__all__ = ["BACKENDS", "backend_for", "has_native_code", "probe_table"]


def _cuda(index: int = 0) -> Backend[GeneratedCode]:
    from hybridize._cuda.backend import CudaBackend

    return CudaBackend(index)


# By the kind of device. Each is asked anew for every graph, since the environment chooses the target.
BACKENDS: dict[str, Callable[..., Backend[GeneratedCode]]] = {
    "cpu": lambda: CpuBackend(host_target()),
    "cuda": _cuda,
}


def backend_for(device: str) -> Backend[GeneratedCode]:
    kind, *index = device.split(":")
    return BACKENDS[kind](*map(int, index))


def probe_table(probes: Sequence[Probe]) -> ProbeTable:
    """Python's objects are the CPU's to check, whichever device runs the graph."""
    return Probes(probes)
