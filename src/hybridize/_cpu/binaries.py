"""A plan's machine code, and the cache that lets a later process skip the compiler altogether.

An entry is named by a digest of the graph, the options, the target and the compiler's own files. It
holds the names of cached units and what a call needs to know, and nothing that refers to the graph.
"""

from __future__ import annotations

import functools
import hashlib
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hybridize._cpu import runtime, units
from hybridize._cpu.function import Binary
from hybridize._cpu.target import Target
from hybridize._host import code_cache
from hybridize._ir import Graph
from hybridize._ir.digest import digest
from hybridize._ops.checks import Check, CheckSize

# Smaller graphs go through the compiler about as fast as an entry is found and read.
_FEWEST_NODES = 48
_MOST_CONSTANT_BYTES = 4 << 20
_COMPILER = ("_ir", "_ops", "_compiler", "_cpu")


@dataclass
class Binaries:
    """`prologue`, if there is one, runs when the weights change, and `main` on every call.

    The prologue's table holds the weights, then its constants. Main's holds the weights, the
    prologue's results, then its constants.
    """

    prologue: Binary | None
    main: Binary
    channels_last_results: list[bool]
    # Whether main reads each weight itself, and not only what the prologue made of it.
    reads_weights: list[bool]


@functools.cache
def _compiler_stamp() -> list[tuple[str, int, int]]:
    root = Path(__file__).parents[1]
    folders = [found for package in _COMPILER for found in os.walk(root / package)]
    paths = [os.path.join(f, name) for f, _, names in folders for name in names]
    stats = [(path, os.stat(path)) for path in sorted(paths) if path.endswith(".py")]
    return [(path, stat.st_size, stat.st_mtime_ns) for path, stat in stats]


def entry_name(graph: Graph, target: Target, *settings: Any) -> str | None:
    """None for a graph that is not cached: a small one, or one that calls Python as it runs."""
    ops = [node.op for node in graph.walk()]
    acting = (op for op in ops if op.has_effect or op.runs_on_host)
    if len(ops) < _FEWEST_NODES or not all(type(op) in (Check, CheckSize) for op in acting):
        return None
    if not _compiler_stamp() or (summary := digest(graph)) is None:
        return None
    tools = (_compiler_stamp(), np.__version__, runtime.runtime_unit(target).key)
    return hashlib.sha256(repr((summary, target, settings, tools)).encode()).hexdigest()[:40]


def _describe(binary: Binary) -> dict[str, Any]:
    assert isinstance(binary.unit, units.Unit)
    return {
        "units": [[u.key, u.exports, [n.key for n in u.needs]] for u in binary.unit.closure()],
        "inputs": [(dtype.str, rank) for dtype, rank in binary.inputs],
        "results": [(dtype.str, rank) for dtype, rank in binary.results],
        "reusable": binary.reusable,
        "slots": binary.slots,
        "constants": [(a.dtype.str, a.shape, a.tobytes().hex()) for a in binary.constants],
    }


def _restore(record: dict[str, Any]) -> Binary:
    known: dict[str, units.Cached] = {}
    for key, exports, needs in record["units"]:
        unit = known[key] = units.Cached(key, tuple(exports), tuple(known[n] for n in needs))
    inputs, results = ([(np.dtype(d), r) for d, r in record[k]] for k in ("inputs", "results"))
    constants = [
        np.frombuffer(bytes.fromhex(data), dtype).reshape(shape)
        for dtype, shape, data in record["constants"]
    ]
    return Binary(unit, inputs, results, record["reusable"], record["slots"], constants, None)


def _only_checks(parts: Sequence[Binary]) -> bool:
    steps = (site.step for part in parts for site in part.sites or ())
    return all(type(getattr(step, "op", None)) in (Check, CheckSize) for step in steps)


def store(name: str, binaries: Binaries) -> None:
    parts = [part for part in (binaries.main, binaries.prologue) if part is not None]
    size = sum(array.nbytes for part in parts for array in part.constants)
    if size <= _MOST_CONSTANT_BYTES and _only_checks(parts):
        record = [[*map(_describe, parts)], binaries.channels_last_results, binaries.reads_weights]
        code_cache.write(f"{name}.plan", json.dumps(record).encode())


def find(name: str) -> Binaries | None:
    data = code_cache.read(f"{name}.plan")
    if data is None:
        return None
    parts, *rest = json.loads(data)
    main, *prologue = map(_restore, parts)
    return Binaries(prologue[0] if prologue else None, main, *rest)
