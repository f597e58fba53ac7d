"""A call of a generator from a file."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from hybridize._errors import CaptureError
from hybridize._formats.model import RANDOM_STATE, Routine
from hybridize._formats.random_state import random_state
from hybridize._ops.devices import put_array
from hybridize._ops.mode import mode
from hybridize._ops.op import Array
from hybridize._ops.tensor import Tensor, array_of, wrap
from hybridize._ops.yielding import Yield
from hybridize._runtime.executable import Executable
from hybridize._runtime.runner import GraphRunner
from hybridize._runtime.streams import Stream


class StoredStream(Stream):
    """Its buffers are written when it ends or is closed. `build` makes an item of its leaves."""

    def __init__(
        self,
        runner: GraphRunner,
        routine: Routine,
        inputs: list[Tensor],
        state: Mapping[str, Tensor],
        build: Callable[[Any], Any],
    ) -> None:
        if mode.trace is not None:
            raise CaptureError(
                "A generator from a file cannot be called inside another graph. Loop over it in "
                "Python."
            )
        super().__init__(random_state())
        self.runner, self.routine, self.state, self.build = runner, routine, state, build
        self.inputs = list(map(array_of, inputs))

    def start(self) -> tuple[Executable, list[Array]]:
        self.seen = {name: array_of(self.state[name]) for name in self.routine.state}
        return self.runner.executable, [
            *self.inputs,
            *map(self.seen.__getitem__, self.routine.state),
        ]

    def item(self, op: Yield, arrays: Sequence[Array]) -> Any:
        if op.draws:
            self.seen[RANDOM_STATE] = array_of(self.random_state)
        return self.build(map(wrap, arrays))

    def finish(self, results: Sequence[Array]) -> None:
        for name, array in zip(self.routine.writes, results, strict=True):
            put_array(self.state[name], array)

    def changed(self, op: Yield) -> str | None:
        for name, old in self.seen.items():
            if array_of(self.state[name]) is not old and not (op.draws and name == RANDOM_STATE):
                return "The random state" if name == RANDOM_STATE else name
        return None
