"""Recurrent layers over whole sequences."""

from __future__ import annotations

from typing import Any

from hybridize._errors import ArgumentError
from hybridize.compat._common import listed, only
from hybridize.compat.mxnet import _deferred
from hybridize.compat.mxnet._array import NDArray, unwrap, wrap
from hybridize.compat.mxnet._recording import flags, gradient_mode
from hybridize.compat.mxnet.gluon.block import HybridBlock
from hybridize.compat.mxnet.gluon.nn._basic import _weight
from hybridize.compat.mxnet.gluon.rnn._cells import GRUCell, LSTMCell, RNNCell, _begin_state
from hybridize.compat.mxnet.gluon.rnn._modifiers import (
    BidirectionalCell,
    DropoutCell,
    HybridSequentialRNNCell,
)
from hybridize.compat.mxnet.symbol._symbol import compose
from hybridize.nn._functional.recurrent import GATES, recurrent

__all__ = ["GRU", "LSTM", "RNN"]

_PARTS = ("i2h_weight", "h2h_weight", "i2h_bias", "h2h_bias", "h2r_weight")


class _Layer(HybridBlock):
    _kind: str

    def __init__(
        self,
        hidden_size: int,
        num_layers: int = 1,
        layout: str = "TNC",
        dropout: float = 0,
        bidirectional: bool = False,
        input_size: int = 0,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        dtype: Any = "float32",
        use_sequence_length: bool = False,
        projection_size: int | None = None,
        h2r_weight_initializer: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        only(type(self).__name__, "layout", layout, "TNC", "NTC")
        self._hidden_size, self._layout, self._dropout = hidden_size, layout, dropout
        self._bidirectional, self._use_sequence_length = bool(bidirectional), use_sequence_length
        sides, rows = "lr" if bidirectional else "l", GATES[self._kind] * hidden_size
        self._cells = tuple(f"{side}{layer}" for layer in range(num_layers) for side in sides)
        inits = (
            i2h_weight_initializer,
            h2h_weight_initializer,
            i2h_bias_initializer,
            h2h_bias_initializer,
            h2r_weight_initializer,
        )
        if self._kind != "LSTM":
            only(type(self).__name__, "projection_size", projection_size, None)
        self._projection_size, self._dtype = projection_size, dtype
        self._parts = _PARTS if projection_size else _PARTS[:-1]
        given = projection_size or hidden_size
        for cell in self._cells:
            width = input_size if cell[1:] == "0" else given * len(sides)
            shapes = ((rows, width), (rows, given), (rows,), (rows,), (given, hidden_size))
            for part, shape, init in zip(self._parts, shapes, inits, strict=False):
                name = f"{cell}_{part}"
                setattr(self, name, _weight(self, name, shape, init, dtype=dtype))

    def _stored_name(self, attribute: str) -> str:
        """Files name the weights as if the layer were a stack of cells."""
        cell, _, part = attribute.partition("_")
        side = f"{cell[0]}_cell." if self._bidirectional else ""
        return f"_unfused.{cell[1:]}.{side}{part}" if cell in self._cells else attribute

    def state_info(self, batch_size: Any = 0) -> list[dict[str, Any]]:
        widths = [self._projection_size or self._hidden_size]
        widths += [self._hidden_size] if self._kind == "LSTM" else []
        return [{"shape": (len(self._cells), batch_size, n), "__layout__": "LNC"} for n in widths]

    def begin_state(self, batch_size: Any = 0, func: Any = None, **kwargs: Any) -> list[Any]:
        return _begin_state(self.state_info(batch_size), func, kwargs)

    def hybrid_forward(
        self, F: Any, inputs: Any, states: Any = None, sequence_length: Any = None, **params: Any
    ) -> Any:
        """The outputs alone or, if states were given, with the last states."""
        if self._use_sequence_length != (sequence_length is not None):
            raise ArgumentError("Give sequence_length if, and only if, use_sequence_length=True.")
        if not isinstance(inputs, NDArray):
            return self._on_symbols(F, inputs, states, sequence_length, params)
        for name, value in list(params.items()):
            if isinstance(value, _deferred.Deferred):
                _deferred.complete(
                    "FullyConnected", 1, inputs.tensor, {"num_hidden": 0, "flatten": False}, value
                )
                params[name] = value.data()
        first = None if states is None else unwrap(listed(states))
        with gradient_mode():
            outputs, last = recurrent(
                self._kind,
                inputs.tensor,
                first if first is None or self._kind == "LSTM" else first[0],
                [[params[f"{cell}_{part}"].tensor for part in self._parts] for cell in self._cells],
                bidirectional=self._bidirectional,
                batch_first=self._layout == "NTC",
                lengths=None if sequence_length is None else sequence_length.astype("int64").tensor,
                dropout_p=self._dropout if flags().training else 0.0,
            )
        found = outputs if states is None else (outputs, listed(last))
        return wrap(found, type(inputs))

    def _on_symbols(self, F: Any, inputs: Any, states: Any, lengths: Any, params: Any) -> Any:
        """MXNet's fused operator takes one vector: all the matrices, and then all the biases."""
        names = [f"{cell}_{part}" for cell in self._cells for part in self._parts]
        flat = [params[name].reshape(-1) for name in sorted(names, key=lambda n: "bias" in n)]
        first = self.begin_state(func=F.zeros, dtype=self._dtype) if states is None else states
        time = self._layout.index("T")
        outputs, *last = F.RNN(
            inputs.swapaxes(0, time),
            compose("_rnn_param_concat", flat, {"dim": 0}),
            *listed(first),
            *([] if lengths is None else [lengths]),
            state_size=self._hidden_size,
            projection_size=self._projection_size,
            num_layers=len(self._cells) // (1 + self._bidirectional),
            mode=self._kind.lower(),
            bidirectional=self._bidirectional,
            p=self._dropout,
            state_outputs=True,
            use_sequence_length=lengths is not None,
        )
        outputs = outputs.swapaxes(0, time)
        return outputs if states is None else (outputs, last)

    def _unfuse(self) -> Any:
        """A stack of cells that share this layer's parameters."""
        only("_unfuse", "projection_size", self._projection_size, None)
        kind, _, activation = self._kind.partition("_")
        make = {"RNN": RNNCell, "LSTM": LSTMCell, "GRU": GRUCell}[kind]
        options = {"activation": activation.lower()} if activation else {}
        stack = HybridSequentialRNNCell(prefix=self.prefix, params=self.params)
        with stack.name_scope():
            cells = [make(self._hidden_size, prefix=f"{name}_", **options) for name in self._cells]
            if self._bidirectional:
                cells = list(map(BidirectionalCell, cells[::2], cells[1::2]))
            for cell in cells:
                stack.add(*[DropoutCell(self._dropout)] * bool(self._dropout and len(stack)), cell)
        return stack


class RNN(_Layer):
    def __init__(
        self,
        hidden_size: int,
        num_layers: int = 1,
        activation: str = "relu",
        layout: str = "TNC",
        dropout: float = 0,
        bidirectional: bool = False,
        **kwargs: Any,
    ) -> None:
        only("RNN", "activation", activation, "relu", "tanh")
        self._kind = f"RNN_{activation.upper()}"
        super().__init__(hidden_size, num_layers, layout, dropout, bidirectional, **kwargs)


class LSTM(_Layer):
    _kind = "LSTM"


class GRU(_Layer):
    _kind = "GRU"
