"""The recurrent cells of the symbolic API, as Gluon's cells on symbols."""

from __future__ import annotations

from typing import Any

from hybridize.compat._common import publish
from hybridize.compat.mxnet import initializer, symbol
from hybridize.compat.mxnet.gluon import ParameterDict, rnn
from hybridize.compat.mxnet.gluon.rnn import (  # noqa: F401
    BidirectionalCell,
    ResidualCell,
    SequentialRNNCell,
    ZoneoutCell,
)


class RNNParams(ParameterDict):
    """Cells that are given one share their variables."""


class _OnSymbols(rnn.RecurrentCell):
    def begin_state(self, func: Any = symbol.zeros, batch_size: Any = 0, **kwargs: Any) -> Any:  # type: ignore[override]
        return super().begin_state(batch_size, func, **kwargs)


class RNNCell(_OnSymbols, rnn.RNNCell):
    def __init__(
        self, num_hidden: int, activation: str = "tanh", prefix: str = "rnn_", params: Any = None
    ) -> None:
        super().__init__(num_hidden, activation, prefix=prefix, params=params)


class LSTMCell(_OnSymbols, rnn.LSTMCell):
    def __init__(
        self, num_hidden: int, prefix: str = "lstm_", params: Any = None, forget_bias: float = 1.0
    ) -> None:
        start = initializer.LSTMBias(forget_bias)
        super().__init__(num_hidden, i2h_bias_initializer=start, prefix=prefix, params=params)


class GRUCell(_OnSymbols, rnn.GRUCell):
    def __init__(self, num_hidden: int, prefix: str = "gru_", params: Any = None) -> None:
        super().__init__(num_hidden, prefix=prefix, params=params)


_GLUONS = "BidirectionalCell ResidualCell SequentialRNNCell ZoneoutCell"
__getattr__, __dir__ = publish(globals(), also=_GLUONS)
