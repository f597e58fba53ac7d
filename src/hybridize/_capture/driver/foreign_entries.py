"""Calling a graph that was captured from another library's code."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hybridize._array.generator import default_generator
from hybridize._capture.driver.entries import CacheEntry
from hybridize._capture.front_ends import FrontEnd
from hybridize._capture.state.outside_reads import Input
from hybridize._errors import CaptureError
from hybridize._ops.tensor import Tensor, wrap


@dataclass(eq=False)
class ForeignEntry(CacheEntry):
    """Its results are the library's tensors by the time that builders and effects see them."""

    front_end: FrontEnd = field(kw_only=True)
    seeds_itself = True

    def __post_init__(self) -> None:
        super().__post_init__()
        # The library's own generator seeds each call, so ours is neither read nor changed.
        state = default_generator._state
        self._draws = [position for position, source in enumerate(self.sources) if source is state]
        cells = [s.stand_in if isinstance(s, Input) else s for s in self.sources]
        self._written = [i for i, cell in enumerate(cells) if any(cell is w for w in self.writes)]
        self._call_graph = self._call

    def _call(self, tensors: list[Tensor], inference: bool, spent: object = None) -> list[Any]:
        self.prepare_inputs(tensors)
        return self.hand_back(
            lambda cells: self.runner(cells, self.wants_inference(cells)), tensors
        )

    def hand_back(
        self, run: Callable[[list[Tensor]], list[Tensor]], inputs: list[Tensor]
    ) -> list[Any]:
        return self.front_end.run(run, inputs)

    def prepare_inputs(self, tensors: list[Tensor]) -> None:
        front_end = self.front_end
        if self._written:
            sources = [*map(front_end.source_of, tensors)]
            if front_end.share_memory([sources[position] for position in self._written], sources):
                raise CaptureError(
                    "This call changes a tensor in place that shares its memory with another one "
                    "that it reads. Pass a .clone() of one of them."
                )
        for position in self._draws:
            tensors[position] = wrap(np.array([front_end.draw_seed(), 0], np.uint64))
