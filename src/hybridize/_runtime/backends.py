"""The registry of back ends."""

from __future__ import annotations

from collections.abc import Sequence

from hybridize._cpu.probes import Probes
from hybridize._host.probes import Probe, ProbeTable


def probe_table(probes: Sequence[Probe]) -> ProbeTable:
    """Python's objects are the CPU's to check, whichever device runs the graph."""
    return Probes(probes)
