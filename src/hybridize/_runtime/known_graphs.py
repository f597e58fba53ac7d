"""Graphs that an earlier process has met, whose nodes a warm start never needs.

To read, check and digest a large graph takes far longer than to load its code. So what is asked of
such a graph is kept in the cache, under a key that determines the graph.
"""

from __future__ import annotations

import functools
import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from hybridize._host import code_cache
from hybridize._ir import Graph, Value
from hybridize._locks import new_lock
from hybridize._rewrites import editing

# Smaller graphs go through the compiler about as fast as an entry is found and read.
FEWEST_NODES = 48
_PACKAGE = Path(__file__).parents[1]


def source_files() -> list[str]:
    """All count, since a composite's definition or a pass may be in any package."""
    paths = []
    for folder, inner, names in os.walk(_PACKAGE):
        inner[:] = [name for name in inner if name != "__pycache__"]
        paths += [os.path.join(folder, name) for name in names if name.endswith(".py")]
    return sorted(paths)


@functools.cache
def source_stamp() -> str | None:
    stats = [(path, os.stat(path)) for path in source_files()]
    files = [(path, stat.st_size, stat.st_mtime_ns) for path, stat in stats]
    return hashlib.sha256(repr((files, np.__version__)).encode()).hexdigest() if files else None


def _entry(key: object) -> str:
    return hashlib.sha256(repr((key, source_stamp())).encode()).hexdigest()[:40] + ".note"


def note(key: object, fact: Any) -> None:
    """Keep what JSON can hold for later processes that run this same source."""
    if source_stamp():
        code_cache.write(_entry(key), json.dumps(fact).encode())


def noted(key: object) -> Any:
    data = code_cache.read(_entry(key))
    return None if data is None else json.loads(data)


class KnownGraph(Graph):
    """It has its parameters at once, and takes the rest from `make()` when that is first read.

    It must never be edited, since its key would go on naming the old graph.
    """

    def __init__(self, key: object, parameters: list[Value], make: Callable[[], Graph]) -> None:
        self.key, self.parameters, self._make, self._lock = key, parameters, make, new_lock()
        for value in parameters:
            value.block = self

    @staticmethod
    def of(key: object, graph: Graph) -> KnownGraph:
        """It takes the place of `graph`."""
        known = KnownGraph(key, graph.parameters, lambda: graph)
        known._fill()
        return known

    @property
    def is_pending(self) -> bool:
        return "_make" in vars(self)

    def __getattr__(self, name: str) -> Any:
        if name in ("nodes", "results"):
            self._fill()
        return object.__getattribute__(self, name)

    def _fill(self) -> None:
        with self._lock:
            if self.is_pending:
                made = self._make()
                self._take_over(made)
                self.nodes, self.results = made.nodes, made.results
                del self._make

    def _take_over(self, made: Graph) -> None:
        pairs = zip(made.parameters, self.parameters, strict=True)
        values = {theirs: ours for theirs, ours in pairs if theirs is not ours}
        symbols: dict[Any, Any] = {
            theirs: ours
            for value, own in values.items()
            for theirs, ours in zip(value.defines, own.defines, strict=True)
            if theirs is not ours
        }
        if values:
            editing.substitute(made, values, symbols)
        for node in made.nodes:
            for value in node.results:
                value.block = self


def remembered(graph: Graph, question: object, answer: Callable[[], Any]) -> Any:
    """What `answer` finds out about the graph. It may come back as JSON gives it."""
    if not isinstance(graph, KnownGraph):
        return answer()
    if (found := noted((graph.key, question))) is None:
        note((graph.key, question), found := [answer()])
    return found[0]


def derived(graph: Graph, rewrite: Callable[[Graph], Graph]) -> Graph:
    """`rewrite(graph)`, which is the graph itself or a new one with the same parameters."""
    if not isinstance(graph, KnownGraph):
        return rewrite(graph)
    name, make = rewrite.__qualname__, functools.cache(lambda: rewrite(graph))
    if remembered(graph, name, lambda: make() is graph):
        return graph
    copies = [Value(p.type, graph, None, p.name, dict(p.defines)) for p in graph.parameters]
    return KnownGraph((graph.key, name), copies, make)
