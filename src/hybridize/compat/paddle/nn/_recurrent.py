"""Recurrent cells and layers. Paddle's gates are in our order, and its batch axis comes first."""

from __future__ import annotations

import math
from typing import Any

from hybridize.compat._common import checked, offer, only
from hybridize.compat.paddle import _creation, _selecting, _shaping
from hybridize.compat.paddle._parameters import ParamAttr
from hybridize.compat.paddle._tensor import op, plain
from hybridize.compat.paddle.nn._containers import LayerList
from hybridize.compat.paddle.nn._layer import Layer
from hybridize.compat.paddle.nn.initializer import Constant, Uniform
from hybridize.nn._functional.recurrent import GATES, recurrent, recurrent_cell

_step = op(recurrent_cell, "rnn_cell")
_run = {kind: op(recurrent, kind.split("_")[0].lower()) for kind in GATES}
_WEIGHTS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")


class RNNCellBase(Layer):
    def get_initial_states(
        self,
        batch_ref: Any,
        shape: Any = None,
        dtype: Any = None,
        init_value: float = 0.0,
        batch_dim_idx: int = 0,
    ) -> Any:
        shape = self.state_shape if shape is None else shape
        if isinstance(shape[0], list | tuple):
            return tuple(
                self.get_initial_states(batch_ref, part, dtype, init_value, batch_dim_idx)
                for part in shape
            )
        batch = (
            _shaping.shape(batch_ref)[batch_dim_idx]
            if -1 in batch_ref.shape
            else batch_ref.shape[batch_dim_idx]
        )
        return _creation.full([batch, *shape], init_value, dtype)


class _Cell(RNNCellBase):
    _kind: str

    @checked
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        weight_ih_attr: Any = None,
        weight_hh_attr: Any = None,
        bias_ih_attr: Any = None,
        bias_hh_attr: Any = None,
        name: str | None = None,
    ) -> None:
        self.input_size, self.hidden_size = input_size, hidden_size
        rows, bound = GATES[self._kind] * hidden_size, 1 / math.sqrt(hidden_size)
        shapes = ([rows, input_size], [rows, hidden_size], [rows], [rows])
        attrs = (weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr)
        for key, shape, attr in zip(_WEIGHTS, shapes, attrs, strict=True):
            is_bias, spread = len(shape) == 1, Uniform(-bound, bound)
            if attr is False:  # Paddle keeps the parameter, frozen
                attr = ParamAttr(initializer=Constant(0.0 if is_bias else 1.0), trainable=False)
            setattr(self, key, self.create_parameter(shape, attr, None, is_bias, spread))

    @property
    def state_shape(self) -> Any:
        return ((self.hidden_size,),) * 2 if self._kind == "LSTM" else (self.hidden_size,)

    def _weights(self) -> Any:
        return [self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh]

    def forward(self, inputs: Any, states: Any = None) -> Any:
        states = _step(self._kind, inputs, states, self._weights())
        return states[0] if self._kind == "LSTM" else states, states


class LSTMCell(_Cell):
    _kind = "LSTM"


class GRUCell(_Cell):
    _kind = "GRU"


class SimpleRNNCell(_Cell):
    def __init__(
        self, input_size: int, hidden_size: int, activation: str = "tanh", *args: Any, **kwargs: Any
    ) -> None:
        only("SimpleRNNCell", "activation", activation, "tanh", "relu")
        self._kind = f"RNN_{activation.upper()}"
        super().__init__(input_size, hidden_size, *args, **kwargs)


@op
def _unroll(kind: str, weights: Any, inputs: Any, states: Any, time_major: bool) -> Any:
    """One of our own cells over a sequence. Its states have no axis for layers."""
    is_pair = kind == "LSTM"
    if states is not None:
        states = tuple(part[None] for part in states) if is_pair else states[None]
    y, last = recurrent(kind, inputs, states, [weights], batch_first=not time_major)
    return y, tuple(part[0] for part in last) if is_pair else last[0]


def _where_live(live: Any, new: Any, old: Any) -> Any:
    """The new states in the rows that are live, and the old ones in the others."""
    if isinstance(new, list | tuple):
        return tuple([_where_live(live, new[i], old[i]) for i in range(len(new))])
    return _selecting.where(live.reshape([-1] + [1] * (new.ndim - 1)), new, old)


class RNN(Layer):
    """Runs any cell over a sequence."""

    def __init__(self, cell: Any, is_reverse: bool = False, time_major: bool = False) -> None:
        self.cell, self.is_reverse, self.time_major = cell, is_reverse, time_major

    def forward(self, inputs: Any, initial_states: Any = None, sequence_length: Any = None) -> Any:
        cell, axis = self.cell, 0 if self.time_major else 1
        steps = inputs.flip(axis) if self.is_reverse else inputs
        if sequence_length is None and type(cell) in (LSTMCell, GRUCell, SimpleRNNCell):
            y, last = _unroll(cell._kind, cell._weights(), steps, initial_states, self.time_major)
        else:
            y, last = self._loop(steps, initial_states, sequence_length, axis)
        return y.flip(axis) if self.is_reverse else y, last

    def _loop(self, steps: Any, states: Any, lengths: Any, axis: int) -> Any:
        """As in Paddle, the states stop at a sequence's end, but its outputs are not masked."""
        if states is None:
            states = self.cell.get_initial_states(steps, batch_dim_idx=1 - axis)
        count, outputs = plain(steps).shape[axis], []
        for step in range(count):
            output, new = self.cell(steps[step] if self.time_major else steps[:, step], states)
            if lengths is not None:
                time = count - 1 - step if self.is_reverse else step
                new = _where_live(lengths > time, new, states)
            outputs.append(output)
            states = new
        return _shaping.stack(outputs, axis), states


class BiRNN(Layer):
    def __init__(self, cell_fw: Any, cell_bw: Any, time_major: bool = False) -> None:
        self.cell_fw, self.cell_bw, self.time_major = cell_fw, cell_bw, time_major
        self._directions = (RNN(cell_fw, False, time_major), RNN(cell_bw, True, time_major))

    def forward(self, inputs: Any, initial_states: Any = None, sequence_length: Any = None) -> Any:
        first, second = (None, None) if initial_states is None else initial_states
        ahead, first = self._directions[0](inputs, first, sequence_length)
        back, second = self._directions[1](inputs, second, sequence_length)
        return _shaping.concat([ahead, back], -1), (first, second)


class _Stack(LayerList):
    """Each weight has two keys, as in Paddle: `weight_ih_l0` and `0.cell.weight_ih`."""

    def _build(
        self,
        make: Any,
        input_size: int,
        hidden_size: int,
        num_layers: int,
        direction: Any,
        time_major: Any,
        dropout: Any,
    ) -> None:
        only(type(self).__name__, "direction", direction, "forward", "bidirect", "bidirectional")
        self.input_size, self.hidden_size, self.num_layers = input_size, hidden_size, num_layers
        self.num_directions = 1 if direction == "forward" else 2
        self.time_major, self.dropout, self._cells = time_major, dropout, []
        for layer in range(num_layers):
            size = hidden_size * self.num_directions if layer else input_size
            cells = [make(size) for _ in range(self.num_directions)]
            kind: Any = RNN if len(cells) == 1 else BiRNN
            self.append(kind(*cells, time_major=time_major))
            for cell, suffix in zip(cells, ("", "_reverse"), strict=False):
                for key in _WEIGHTS:
                    setattr(self, f"{key}_l{layer}{suffix}", getattr(cell, key))
            self._cells += cells

    def flatten_parameters(self) -> None:
        """The compiler lays weights out itself."""

    def forward(self, inputs: Any, initial_states: Any = None, sequence_length: Any = None) -> Any:
        kind, weights = self._cells[0]._kind, [cell._weights() for cell in self._cells]
        return _run[kind](
            kind,
            inputs,
            initial_states,
            weights,
            bidirectional=self.num_directions == 2,
            batch_first=not self.time_major,
            lengths=sequence_length,
            dropout_p=self.dropout if self.training else 0.0,
        )


class LSTM(_Stack):
    _cell: type[_Cell] = LSTMCell

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        direction: str = "forward",
        time_major: bool = False,
        dropout: float = 0.0,
        weight_ih_attr: Any = None,
        weight_hh_attr: Any = None,
        bias_ih_attr: Any = None,
        bias_hh_attr: Any = None,
        name: str | None = None,
    ) -> None:
        attrs = (weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr)
        settings = (input_size, hidden_size, num_layers, direction, time_major, dropout)
        self._build(lambda size: self._cell(size, hidden_size, *attrs), *settings)


class GRU(_Stack):
    _cell = GRUCell
    __init__ = LSTM.__init__


class SimpleRNN(_Stack):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        direction: str = "forward",
        time_major: bool = False,
        dropout: float = 0.0,
        activation: str = "tanh",
        weight_ih_attr: Any = None,
        weight_hh_attr: Any = None,
        bias_ih_attr: Any = None,
        bias_hh_attr: Any = None,
        name: str | None = None,
    ) -> None:
        attrs = (weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr)
        settings = (input_size, hidden_size, num_layers, direction, time_major, dropout)
        self._build(lambda size: SimpleRNNCell(size, hidden_size, activation, *attrs), *settings)


offer(globals())
