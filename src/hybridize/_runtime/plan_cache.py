"""The cache that lets a later process skip the compiler altogether.

An entry is named by a digest of the graph, the options, the back end and this package's own files.
It holds what the back end needs to find its code again, and nothing that refers to the graph.
"""

from __future__ import annotations

import functools
import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hybridize._compiler.backend import Backend, Binary, GeneratedCode
from hybridize._host import code_cache
from hybridize._ir import Graph
from hybridize._ir.digest import digest
from hybridize._ops.checks import Check, CheckSize
from hybridize._ops.yielding import Yield

# Smaller graphs go through the compiler about as fast as an entry is found and read.
_FEWEST_NODES = 48
_PACKAGE = Path(__file__).parents[1]


@dataclass
class Binaries:
    """A `Plan` as far as running it needs, which gives the meaning of these fields."""

    prologue: Binary | None
    main: Binary
    channels_last_results: list[bool]
    reads_weights: list[bool]


@functools.cache
def _source_stamp() -> list[tuple[str, int, int]]:
    """Of every file, since a composite's definition or a pass may be in any package."""
    paths = []
    for folder, inner, names in os.walk(_PACKAGE):
        inner[:] = [name for name in inner if name != "__pycache__"]
        paths += [os.path.join(folder, name) for name in names if name.endswith(".py")]
    stats = [(path, os.stat(path)) for path in sorted(paths)]
    return [(path, stat.st_size, stat.st_mtime_ns) for path, stat in stats]


def entry_name(graph: Graph, backend: Backend[GeneratedCode], *settings: object) -> str | None:
    """None for a graph that is not cached: a small one, or one that calls Python as it runs."""
    ops = [node.op for node in graph.walk()]
    acting = (op for op in ops if op.has_effect or op.runs_on_host)
    if len(ops) < _FEWEST_NODES or not all(type(op) in (Check, CheckSize, Yield) for op in acting):
        return None
    if not _source_stamp() or (summary := digest(graph)) is None:
        return None
    tools = (_source_stamp(), np.__version__, backend.stamp)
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
