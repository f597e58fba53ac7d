"""Cells: one step of a recurrence, and `unroll` for many."""

from __future__ import annotations

from typing import Any

from hybridize._errors import UnsupportedError
from hybridize.compat._common import offer
from hybridize.compat.mxnet import ndarray as nd
from hybridize.compat.mxnet import symbol
from hybridize.compat.mxnet._array import NDArray
from hybridize.compat.mxnet.gluon.block import Block, HybridBlock
from hybridize.compat.mxnet.gluon.nn._basic import _weight
from hybridize.compat.mxnet.gluon.rnn import _steps
from hybridize.compat.mxnet.numpy._array import handed_out
from hybridize.compat.mxnet.symbol._symbol import has_symbols


def _begin_state(infos: Any, func: Any, options: Any) -> list[Any]:
    """A batch size of 0 gives one row, which is broadcast to the real batch."""
    return handed_out([(func or nd.zeros)(shape=info["shape"], **options) for info in infos])


class RecurrentCell(Block):
    """Define `state_info`, and a step from `(inputs, states)` to `(output, states)`."""

    _counter = -1  # the step, by which symbols are named

    def state_info(self, batch_size: Any = 0) -> list[dict[str, Any]]:
        raise UnsupportedError(f"{type(self).__name__} must define state_info(batch_size).")

    def reset(self) -> None:
        """Begin a new sequence."""
        if self._counter != -1:  # so that a graph has nothing to write
            self._counter = -1
        for child in self._children.values():
            if isinstance(child, RecurrentCell):
                child.reset()

    def begin_state(self, batch_size: Any = 0, func: Any = None, **kwargs: Any) -> list[Any]:
        return _begin_state(self.state_info(batch_size), func, kwargs)

    def _get_activation(self, F: Any, inputs: Any, activation: Any, **kwargs: Any) -> Any:
        if isinstance(activation, str):
            return F.Activation(inputs, act_type=activation, **kwargs)
        return activation(inputs)

    def _dispatch(self, args: Any, kwargs: Any) -> Any:
        if has_symbols(args):
            self._counter += 1
        return super()._dispatch(args, kwargs)

    def _scan(self, steps: Any, states: Any, valid_length: Any) -> tuple[Any, Any]:
        """The outputs and the last states, each sequence stopping at its own length."""
        outputs = []
        for t in range(_steps.count(steps)):
            output, new = self(steps[t], states)
            if valid_length is not None:
                live = valid_length > t
                output = symbol.where(live, output, output.zeros_like())
                new = [symbol.where(live, new[i], states[i]) for i in range(len(new))]
            outputs.append(output)
            states = new
        return _steps.gathered(outputs, steps), states

    def unroll(
        self,
        length: Any,
        inputs: Any,
        begin_state: Any = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
        valid_length: Any = None,
    ) -> tuple[Any, Any]:
        self.reset()
        steps = _steps.steps_of(length, inputs, layout)
        if begin_state is None and isinstance(steps, NDArray):
            begin_state = self.begin_state(batch_size=steps.shape[1], dtype=steps.dtype)
        elif begin_state is None:
            begin_state = self.begin_state(func=symbol.zeros)
        outputs, states = self._scan(steps, begin_state, valid_length)
        if merge_outputs or (merge_outputs is None and valid_length is not None):
            return _steps.merged(outputs, layout.index("T")), states
        return [outputs[t] for t in range(length)], states


class HybridRecurrentCell(RecurrentCell, HybridBlock):
    pass


class _GatedCell(HybridRecurrentCell):
    _gates, _states = 1, 1

    def __init__(
        self,
        hidden_size: int,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        input_size: int = 0,
        prefix: str | None = None,
        params: Any = None,
        _output_size: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(prefix, params, **kwargs)
        self._output_size = _output_size or hidden_size
        self._hidden_size, rows = hidden_size, self._gates * hidden_size
        self.i2h_weight = _weight(self, "i2h_weight", (rows, input_size), i2h_weight_initializer)
        self.h2h_weight = _weight(
            self, "h2h_weight", (rows, self._output_size), h2h_weight_initializer
        )
        self.i2h_bias = _weight(self, "i2h_bias", (rows,), i2h_bias_initializer)
        self.h2h_bias = _weight(self, "h2h_bias", (rows,), h2h_bias_initializer)

    def state_info(self, batch_size: Any = 0) -> list[dict[str, Any]]:
        widths = (self._output_size, self._hidden_size)[: self._states]
        return [{"shape": (batch_size, width), "__layout__": "NC"} for width in widths]

    def _named(self, part: str) -> str:
        return f"t{self._counter}_{part}"

    def _step(self, F: Any, i2h: Any, h2h: Any, states: Any) -> list[Any]:
        """The new states, of which the first is the output."""
        raise NotImplementedError

    def hybrid_forward(
        self,
        F: Any,
        inputs: Any,
        states: Any,
        i2h_weight: Any,
        h2h_weight: Any,
        i2h_bias: Any,
        h2h_bias: Any,
    ) -> tuple[Any, list[Any]]:
        rows = self._gates * self._hidden_size
        i2h = F.FullyConnected(
            inputs, i2h_weight, i2h_bias, num_hidden=rows, name=self._named("i2h")
        )
        h2h = F.FullyConnected(
            states[0], h2h_weight, h2h_bias, num_hidden=rows, name=self._named("h2h")
        )
        new = self._step(F, i2h, h2h, states)
        return new[0], new


class RNNCell(_GatedCell):
    def __init__(
        self, hidden_size: int, activation: Any = "tanh", *args: Any, **kwargs: Any
    ) -> None:
        super().__init__(hidden_size, *args, **kwargs)
        self._activation = activation

    def _alias(self) -> str:
        return "rnn"

    def _step(self, F: Any, i2h: Any, h2h: Any, states: Any) -> list[Any]:
        return [self._get_activation(F, i2h + h2h, self._activation, name=self._named("out"))]


class LSTMCell(_GatedCell):
    """The gates are in the order input, forget, cell, output."""

    _gates, _states = 4, 2

    def __init__(
        self,
        *args: Any,
        activation: Any = "tanh",
        recurrent_activation: Any = "sigmoid",
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self._activation, self._recurrent_activation = activation, recurrent_activation

    def _alias(self) -> str:
        return "lstm"

    def _step(self, F: Any, i2h: Any, h2h: Any, states: Any) -> list[Any]:
        i, f, g, o = F.split(i2h + h2h, num_outputs=4)
        i, f, o = [self._get_activation(F, x, self._recurrent_activation) for x in (i, f, o)]
        c = f * states[1] + i * self._get_activation(F, g, self._activation)
        squashed = self._get_activation(F, c, self._activation)
        return [F.broadcast_mul(o, squashed, name=self._named("out")), c]


class GRUCell(_GatedCell):
    """The gates are in the order reset, update, new."""

    _gates = 3

    def _alias(self) -> str:
        return "gru"

    def _step(self, F: Any, i2h: Any, h2h: Any, states: Any) -> list[Any]:
        x, h = F.split(i2h, num_outputs=3), F.split(h2h, num_outputs=3)
        reset, update = F.sigmoid(x[0] + h[0]), F.sigmoid(x[1] + h[1])
        fresh = (1 - update) * F.tanh(x[2] + reset * h[2])
        return [F.broadcast_add(fresh, update * states[0], name=self._named("out"))]


offer(globals())
