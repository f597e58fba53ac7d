"""A projected LSTM, and dropout whose masks last for a sequence."""

from __future__ import annotations

from typing import Any

from hybridize.compat._common import publish
from hybridize.compat.mxnet import symbol
from hybridize.compat.mxnet.gluon.nn._basic import _weight
from hybridize.compat.mxnet.gluon.rnn import LSTMCell, ModifierCell, RecurrentCell, _steps


class LSTMPCell(LSTMCell):
    def __init__(
        self,
        hidden_size: int,
        projection_size: int,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        h2r_weight_initializer: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        inits = (i2h_weight_initializer, h2h_weight_initializer)
        super().__init__(hidden_size, *inits, *args, _output_size=projection_size, **kwargs)
        shape = (projection_size, hidden_size)
        self.h2r_weight = _weight(self, "h2r_weight", shape, h2r_weight_initializer)

    def _alias(self) -> str:
        return "lstmp"

    def hybrid_forward(  # type: ignore[override]
        self, F: Any, inputs: Any, states: Any, h2r_weight: Any, **weights: Any
    ) -> tuple[Any, list[Any]]:
        hidden, (_, cell) = super().hybrid_forward(F, inputs, states, **weights)
        output = F.FullyConnected(hidden, h2r_weight, num_hidden=self._output_size, no_bias=True)
        return output, [output, cell]


class VariationalDropoutCell(ModifierCell):
    """Call `reset` between sequences that you step through yourself."""

    def __init__(
        self,
        base_cell: RecurrentCell,
        drop_inputs: float = 0.0,
        drop_states: float = 0.0,
        drop_outputs: float = 0.0,
    ) -> None:
        super().__init__(base_cell)
        self.drop_inputs, self.drop_states = drop_inputs, drop_states
        self.drop_outputs = drop_outputs
        self._masks: dict[str, Any] = {}

    def _alias(self) -> str:
        return "vardrop"

    def reset(self) -> None:
        super().reset()
        self._masks = {}

    def _masked(self, role: str, rate: float, x: Any) -> Any:
        if rate and role not in self._masks:
            self._masks[role] = symbol.Dropout(x.ones_like(), p=rate)
        return x * self._masks[role] if rate else x

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> tuple[Any, Any]:
        if self.drop_states:
            states = [self._masked("states", self.drop_states, states[0]), *states[1:]]
        output, states = self.base_cell(self._masked("inputs", self.drop_inputs, inputs), states)
        return self._masked("outputs", self.drop_outputs, output), states

    def _scan(self, steps: Any, states: Any, valid_length: Any) -> tuple[Any, Any]:
        if self.drop_states:
            return super()._scan(steps, states, valid_length)
        steps = _steps.changed(steps, lambda x: symbol.Dropout(x, p=self.drop_inputs, axes=(0,)))
        outputs, states = self.base_cell._scan(steps, states, valid_length)
        rate = self.drop_outputs
        return _steps.changed(outputs, lambda x: symbol.Dropout(x, p=rate, axes=(0,))), states


__getattr__, __dir__ = publish(globals())
