"""Cells made of other cells."""

from __future__ import annotations

from typing import Any

from hybridize._errors import ArgumentError
from hybridize.compat._common import offer
from hybridize.compat.mxnet import symbol
from hybridize.compat.mxnet._array import NDArray
from hybridize.compat.mxnet.gluon.block import HybridBlock
from hybridize.compat.mxnet.gluon.nn._basic import Sequential
from hybridize.compat.mxnet.gluon.rnn import _steps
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
        self.l_cell, self.r_cell, self._output_prefix = l_cell, r_cell, output_prefix

    def forward(self, *args: Any) -> Any:
        raise ArgumentError("A BidirectionalCell needs the whole sequence. Call its unroll.")

    def _scan(self, steps: Any, states: Any, valid_length: Any) -> tuple[Any, Any]:
        def reverse(x: Any) -> Any:
            return _steps.along_lengths(symbol.SequenceReverse, x, valid_length)

        (left, left_states), (right, right_states) = self._shares(states)
        ahead, left_states = left._scan(steps, left_states, valid_length)
        behind, right_states = right._scan(reverse(steps), right_states, valid_length)
        return self._joined(ahead, reverse(behind)), left_states + right_states

    def _joined(self, ahead: Any, behind: Any) -> Any:
        if isinstance(ahead, NDArray):
            return symbol.concat(ahead, behind, dim=2)
        pairs = enumerate(zip(ahead, behind, strict=True))
        return [symbol.concat(*pair, dim=1, name=f"{self._output_prefix}t{t}") for t, pair in pairs]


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

    def _scan(self, steps: Any, states: Any, valid_length: Any) -> tuple[Any, Any]:
        outputs, states = self.base_cell._scan(steps, states, valid_length)
        live = _steps.along_lengths(symbol.SequenceMask, steps, valid_length)
        return _steps.changed(outputs, lambda whole: whole + _steps.merged(live)), states


class ZoneoutCell(ModifierCell):
    """In training, each element keeps its last value with the given probability."""

    def __init__(
        self, base_cell: RecurrentCell, zoneout_outputs: float = 0.0, zoneout_states: float = 0.0
    ) -> None:
        super().__init__(base_cell)
        self.zoneout_outputs, self.zoneout_states = zoneout_outputs, zoneout_states
        self._last: Any = None

    def _alias(self) -> str:
        return "zoneout"

    def reset(self) -> None:
        super().reset()
        self._last = None

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> tuple[Any, Any]:
        def mixed(rate: float, new: Any, old: Any) -> Any:
            return F.where(F.Dropout(new.ones_like(), p=rate), new, old) if rate else new

        output, new = self.base_cell(inputs, states)
        if self.zoneout_outputs:
            last = output.zeros_like() if self._last is None else self._last
            output = self._last = mixed(self.zoneout_outputs, output, last)
        return output, [mixed(self.zoneout_states, new[i], states[i]) for i in range(len(new))]


offer(globals())
