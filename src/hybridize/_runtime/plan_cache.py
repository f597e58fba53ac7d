"""The cache that lets a later process skip the compiler altogether.

An entry is named by a digest of the graph, the options, the back end and this package's own files.
It holds what the back end needs to find its code again, and nothing that refers to the graph.
"""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass

from hybridize._compiler.backend import Backend, Binary, GeneratedCode
from hybridize._host import code_cache
from hybridize._ir import Graph
from hybridize._ir.digest import digest
from hybridize._ops.checks import Check, CheckSize
from hybridize._ops.yielding import Yield
from hybridize._runtime.known_graphs import FEWEST_NODES, remembered, source_stamp


@dataclass
class Binaries:
    """A `Plan` as far as running it needs, which gives the meaning of these fields."""

    prologue: Binary | None
    main: Binary
    channels_last_results: list[bool]
    reads_weights: list[bool]


def _summary(graph: Graph) -> str | None:
    ops = [node.op for node in graph.walk()]
    acting = (op for op in ops if op.has_effect or op.runs_on_host)
    if len(ops) < FEWEST_NODES or not all(type(op) in (Check, CheckSize, Yield) for op in acting):
        return None
    return digest(graph)


def entry_name(graph: Graph, backend: Backend[GeneratedCode], *settings: object) -> str | None:
    """None for a graph that is not cached: a small one, or one that calls Python as it runs."""
    summary = remembered(graph, "digest", lambda: _summary(graph))
    if summary is None or not source_stamp():
        return None
    tools = (source_stamp(), backend.stamp)
    return hashlib.sha256(repr((summary, settings, tools)).encode()).hexdigest()[:40]


def store(name: str, binaries: Binaries) -> None:
    parts = [part.record() for part in (binaries.main, binaries.prologue) if part is not None]
    if None not in parts:
        record = [parts, binaries.channels_last_results, binaries.reads_weights]
        code_cache.write(f"{name}.plan", json.dumps(record).encode())


def find(name: str, backend: Backend[GeneratedCode]) -> Binaries | None:
    data = code_cache.read(f"{name}.plan")
    if data is None:
        return None
    parts, *rest = json.loads(data)
    main, *prologue = map(backend.restore, parts)
    return Binaries(prologue[0] if prologue else None, main, *rest)
