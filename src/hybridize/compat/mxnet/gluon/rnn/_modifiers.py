"""Cells made of other cells."""

from __future__ import annotations

from typing import Any

from hybridize._errors import ArgumentError
from hybridize.compat._common import offer
from hybridize.compat.mxnet._array import NDArray, invoke
from hybridize.compat.mxnet.gluon.block import HybridBlock
from hybridize.compat.mxnet.gluon.nn._basic import Sequential
from hybridize.compat.mxnet.gluon.rnn._cells import HybridRecurrentCell, RecurrentCell


class _Several(RecurrentCell):
    def state_info(self, batch_size: Any = 0) -> list[dict[str, Any]]:
        cells: Any = self._children.values()
        return [info for cell in cells for info in cell.state_info(batch_size)]

    def _shares(self, states: Any) -> list[tuple[Any, Any]]:
        """Each cell with its own part of the states."""
        cells: Any = self._children.values()
        shares, start = [], 0
        for cell in cells:
            end = start + len(cell.state_info())
            shares.append((cell, states[start:end]))
            start = end
        return shares


class SequentialRNNCell(_Several, Sequential):
    def forward(self, inputs: Any, states: Any) -> tuple[Any, list[Any]]:  # type: ignore[override]
        new = []
        for cell, own in self._shares(states):
            inputs, own = cell(inputs, own)
            new += own
        return inputs, new

    def _scan(self, steps: Any, states: Any, valid_length: Any) -> tuple[Any, Any]:
        new = []
        for cell, own in self._shares(states):
            steps, own = cell._scan(steps, own, valid_length)
            new += own
        return steps, new


class HybridSequentialRNNCell(SequentialRNNCell, HybridBlock):
    pass


class BidirectionalCell(_Several, HybridBlock):
    def __init__(
        self, l_cell: RecurrentCell, r_cell: RecurrentCell, output_prefix: str = "bi_"
    ) -> None:
        super().__init__(prefix="")
        self.l_cell, self.r_cell = l_cell, r_cell

    def forward(self, *args: Any) -> Any:
        raise ArgumentError("A BidirectionalCell needs the whole sequence. Call its unroll.")

    def _scan(self, steps: Any, states: Any, valid_length: Any) -> tuple[Any, Any]:
        def reverse(x: NDArray) -> Any:
            return invoke(
                "SequenceReverse", x, valid_length, use_sequence_length=valid_length is not None
            )

        (left, left_states), (right, right_states) = self._shares(states)
        ahead, left_states = left._scan(steps, left_states, valid_length)
        behind, right_states = right._scan(reverse(steps), right_states, valid_length)
        return invoke("concat", ahead, reverse(behind), dim=2), left_states + right_states


class DropoutCell(HybridRecurrentCell):
    def __init__(
        self, rate: float, axes: Any = (), prefix: str | None = None, params: Any = None
    ) -> None:
        super().__init__(prefix, params)
        self._rate, self._axes = rate, axes

    def _alias(self) -> str:
        return "dropout"

    def state_info(self, batch_size: Any = 0) -> list[dict[str, Any]]:
        return []

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> tuple[Any, Any]:
        return F.Dropout(inputs, p=self._rate, axes=self._axes), states


class ModifierCell(HybridRecurrentCell):
    def __init__(self, base_cell: RecurrentCell) -> None:
        super().__init__(prefix=base_cell.prefix + self._alias())
        self.base_cell = base_cell

    def state_info(self, batch_size: Any = 0) -> list[dict[str, Any]]:
        return self.base_cell.state_info(batch_size)


class ResidualCell(ModifierCell):
    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> tuple[Any, Any]:
        output, states = self.base_cell(inputs, states)
        return output + inputs, states


offer(globals())
