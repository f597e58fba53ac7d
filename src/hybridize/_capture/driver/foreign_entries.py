"""Calling a graph that was captured from another library's code."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hybridize._array.generator import default_generator
from hybridize._capture.atoms import Held
from hybridize._capture.driver.entries import CacheEntry
from hybridize._capture.front_ends import FrontEnd
from hybridize._capture.results.rebuilding import Run
from hybridize._capture.state.memory import VALUE
from hybridize._errors import CaptureError
from hybridize._ops.tensor import Tensor, wrap


@dataclass(eq=False)
class ForeignEntry(CacheEntry):
    """Its results are the library's tensors by the time that builders and effects see them."""

    front_end: FrontEnd = field(kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        # The library's own generator seeds each call, so ours is neither read nor changed.
        state = default_generator._state
        self._draws = [position for position, source in enumerate(self.sources) if source is state]
        self._stores = [effect for effect in self.effects if effect.key == VALUE]

    def run(self, tensors: list[Tensor], fetched: Sequence[Any], owners: Sequence[Tensor]) -> Held:
        front_end = self.front_end
        if self._stores:
            self._require_own_memory(tensors, fetched)
        for position in self._draws:
            tensors[position] = wrap(np.array([front_end.draw_seed(), 0], np.uint64))
        results = front_end.run(
            lambda cells: self.runner(cells, self.wants_inference(cells)), tensors
        )
        run = Run(results, fetched)
        for effect in self.effects:
            effect.apply(run)
        return self.build(run)

    def _require_own_memory(self, tensors: list[Tensor], fetched: Sequence[Any]) -> None:
        run = Run((), fetched)
        written = [effect.target(run) for effect in self._stores]
        if self.front_end.share_memory(written, [*map(self.front_end.source_of, tensors)]):
            raise CaptureError(
                "This call changes a tensor in place that shares its memory with another one that "
                "it reads. Pass a .clone() of one of them."
            )
