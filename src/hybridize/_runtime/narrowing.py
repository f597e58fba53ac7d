"""An executable that keeps its large weights narrow, for `to_static(weights=...)`."""

from __future__ import annotations

import weakref
from collections.abc import Collection, Sequence

import numpy as np

from hybridize._compiler.backend import Monitor, Spent
from hybridize._compiler.options import Options
from hybridize._ir import Graph
from hybridize._ops.devices import moved_array
from hybridize._ops.op import Array
from hybridize._rewrites.narrow_weights import Narrowing, chosen_weights, with_narrow_weights
from hybridize._runtime.executable import Executable

# By the id of each weight, for as long as that lives. All graphs that read it share these.
_stored: dict[int, dict[Narrowing, Array]] = {}


def _narrowed(weight: Array, narrowing: Narrowing) -> Array:
    forms = _stored.get(id(weight))
    if forms is None:
        forms = _stored[id(weight)] = {}
        weakref.finalize(weight, _stored.pop, id(weight), None).atexit = False
    if narrowing not in forms:
        forms[narrowing] = moved_array(narrowing.stored(np.asarray(weight)), weight.device)
    return forms[narrowing]


class NarrowExecutable(Executable):
    """It is called with float32 weights. Its graph, and so every watcher, has the narrow ones."""

    def __init__(self, graph: Graph, weights: Collection[int], options: Options) -> None:
        assert options.weights is not None
        self._chosen = chosen_weights(graph, sorted(weights), options.weights)
        super().__init__(with_narrow_weights(graph, self._chosen), weights, options)

    def __call__(
        self, arrays: Sequence[Array], monitor: Monitor | None = None, spent: Spent | None = None
    ) -> list[Array]:
        given = list(arrays)
        for position, narrowing in self._chosen.items():
            given[position] = _narrowed(given[position], narrowing)
        return super().__call__(given, monitor)
