"""Recurrent cells and layers."""

from __future__ import annotations

from typing import Any

from hybridize._errors import ArgumentError
from hybridize._ops.tensor import Tensor
from hybridize.nn._defaults import fill_uniformly
from hybridize.nn._functional import recurrent
from hybridize.nn._functional.arguments import integers, require_choice, require_probability
from hybridize.nn._module import Module
from hybridize.nn._parameter import new_parameter
from hybridize.nn.utils.rnn import PackedSequence, _packed_like, pad_packed_sequence

_WEIGHTS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr")


def _plain_mode(nonlinearity: str) -> str:
    require_choice("nonlinearity", nonlinearity, ("tanh", "relu"))
    return f"RNN_{nonlinearity.upper()}"


class _Recurrent(Module):
    mode: str
    proj_size = 0

    def _add_cell(self, suffix: str, input_size: int, device: Any, dtype: Any) -> None:
        rows = recurrent.GATES[self.mode] * self.hidden_size
        shapes = [(rows, input_size), (rows, self.proj_size or self.hidden_size)]
        bias = (rows,) if self.bias else None
        projection = (self.proj_size, self.hidden_size) if self.proj_size else None
        for name, shape in zip(_WEIGHTS, (*shapes, bias, bias, projection), strict=True):
            setattr(self, name + suffix, shape and new_parameter(shape, dtype, device))

    def reset_parameters(self) -> None:
        fill_uniformly(self.parameters(), self.hidden_size)


class _Cell(_Recurrent):
    _shown = ("input_size", "hidden_size", "bias")

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias
        self._add_cell("", input_size, device, dtype)
        self.reset_parameters()

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        weights = (self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh)
        return recurrent.recurrent_cell(self.mode, input, hx, weights)


class RNNCell(_Cell):
    """`h' = tanh(W x + U h + b)`, or with `relu`. Without a state it starts from zeros."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        self.nonlinearity, self.mode = nonlinearity, _plain_mode(nonlinearity)
        super().__init__(input_size, hidden_size, bias, device, dtype)


class GRUCell(_Cell):
    """`(x, h) -> h'`, with gates in the order r, z, n. Without a state it starts from zeros."""

    mode = "GRU"


class LSTMCell(_Cell):
    """`(x, (h, c)) -> (h', c')`, with gates i, f, g, o. Without a state it starts from zeros."""

    mode = "LSTM"


class _Layers(_Recurrent):
    _shown = ("input_size", "hidden_size", "num_layers", "batch_first", "bidirectional")

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        require_probability("dropout", dropout)
        (self.hidden_size,) = integers("hidden_size", hidden_size, 1)
        (self.num_layers,) = integers("num_layers", num_layers, 1)
        if proj_size and not (self.mode == "LSTM" and 0 < proj_size < hidden_size):
            raise ArgumentError("proj_size is for an LSTM, and must be less than hidden_size.")
        self.input_size, self.proj_size, self.bias = input_size, proj_size, bias
        self.batch_first, self.dropout, self.bidirectional = batch_first, dropout, bidirectional
        directions, suffixes = ("", "_reverse") if bidirectional else ("",), []
        for layer in range(num_layers):
            size = (proj_size or hidden_size) * len(directions) if layer else input_size
            for direction in directions:
                suffixes.append(f"_l{layer}{direction}")
                self._add_cell(suffixes[-1], size, device, dtype)
        self._weight_names = tuple(tuple(name + end for name in _WEIGHTS) for end in suffixes)
        self.reset_parameters()

    def flatten_parameters(self) -> None:
        """Does nothing, since the compiler lays out the weights. PyTorch models often call it."""

    def forward(self, input: Any, hx: Any = None, lengths: Any = None) -> tuple[Any, Any]:
        """`(steps, batch, input_size)` to the last layer's outputs, and every layer's last state.

        With `lengths`, one for each sequence, the padding has no effect and its outputs are zero.
        """
        x, is_packed = input, isinstance(input, PackedSequence)
        if is_packed:
            if lengths is not None:
                raise ArgumentError("A PackedSequence holds its own lengths. Leave out lengths=.")
            x, lengths = pad_packed_sequence(input)
        y, state = recurrent.recurrent(
            self.mode,
            x,
            hx,
            [[getattr(self, name) for name in names] for names in self._weight_names],
            bidirectional=self.bidirectional,
            batch_first=self.batch_first and not is_packed,
            lengths=lengths,
            dropout_p=self.dropout if self.training else 0.0,
        )
        return _packed_like(y, input) if is_packed else y, state


class RNN(_Layers):
    """`RNNCell` over a sequence. The state is `(layers * directions, batch, hidden_size)`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *args: Any,
        **kwargs: Any,
    ) -> None:
        self.nonlinearity, self.mode = nonlinearity, _plain_mode(nonlinearity)
        super().__init__(input_size, hidden_size, num_layers, *args, **kwargs)


class GRU(_Layers):
    """`GRUCell` over a sequence. The state is `(layers * directions, batch, hidden_size)`."""

    mode = "GRU"


class LSTM(_Layers):
    """`LSTMCell` over a sequence. `h` and `c` are `(layers * directions, batch, hidden_size)`."""

    mode = "LSTM"
