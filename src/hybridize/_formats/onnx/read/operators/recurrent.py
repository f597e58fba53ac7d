"""RNN, GRU and LSTM. The inputs of all steps are projected by one product before the loop."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from hybridize._errors import ArgumentError
from hybridize._formats.onnx.read.operators import pointwise
from hybridize._formats.onnx.read.operators.selection import valid_lengths
from hybridize._formats.onnx.read.operators.shapes import split_by
from hybridize._formats.onnx.read.registry import converts, padded_inputs
from hybridize._formats.operators.table import choose
from hybridize._ir import Dim
from hybridize._ops import Tensor, checks, creation, movement
from hybridize._ops import elementwise as e
from hybridize._ops.products import matrix_transpose
from hybridize.nn import functional as F
from hybridize.nn._functional.recurrent import Step, gates, scan, steps_in_use

Activation = Callable[[Tensor], Tensor]

# Each activation, with the parameters that it takes from `activation_alpha` and `activation_beta`.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[str, ...]]] = {
    "relu": (e.relu, ()),
    "tanh": (e.tanh, ()),
    "sigmoid": (e.sigmoid, ()),
    "softsign": (F.softsign, ()),
    "softplus": (pointwise.softplus, ()),
    "leakyrelu": (pointwise.leaky_relu, ("alpha",)),
    "thresholdedrelu": (pointwise.thresholded_relu, ("alpha",)),
    "elu": (pointwise.elu, ("alpha",)),
    "hardsigmoid": (pointwise.hard_sigmoid, ("alpha", "beta")),
    "affine": (lambda x, alpha, beta: alpha * x + beta, ("alpha", "beta")),
    "scaledtanh": (lambda x, alpha, beta: alpha * e.tanh(beta * x), ("alpha", "beta")),
}


class _Direction(NamedTuple):
    number: int
    recurrent: Tensor  # (hidden, gates * hidden)
    recurrent_bias: Tensor
    functions: list[Activation]
    clipped: Activation


def _activations(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> list[Activation]:
    left = {"alpha": list(alphas), "beta": list(betas)}
    found: list[Activation] = []
    for name in names:
        function, parameters = choose("activations", name.lower(), _ACTIVATIONS)
        found.append(
            functools.partial(function, **{p: left[p].pop(0) for p in parameters if left[p]})
        )
    return found


def _shaped(x: Tensor | None, shape: tuple[Dim, ...], like: Tensor, what: str) -> Tensor:
    if x is None:
        return creation.full(shape, 0, like.dtype)
    message = f"The {what} has shape {{}}, but must have {{}}."
    checks.require_same_shape(x.type.shape, shape, message, x.type.shape, shape)
    return x


def run_layer(
    make_cell: Callable[[_Direction], tuple[Step, bool]],
    defaults: Sequence[str],
    inputs: Sequence[Any],
    initial: Sequence[Tensor | None],
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
) -> list[Tensor]:
    """`make_cell` also says whether the cell adds the recurrent bias itself."""
    x, weights, recurrent, biases, lengths = inputs
    ways = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
    backwards = choose("direction", direction, ways)
    each = len(defaults)
    names = activations or [*defaults] * len(backwards)
    functions = _activations(names, activation_alpha, activation_beta)
    if layout:
        x, *initial = (t if t is None else movement.move_axis(t, 0, 1) for t in (x, *initial))
    _, width, hidden = recurrent.type.shape
    message = "hidden_size is {}, but the weights are for {}."
    checks.require_equal(hidden_size or hidden, hidden, message, hidden_size or 0, hidden)
    if len(functions) < each * len(backwards):
        raise ArgumentError(f"It needs {each} activations for each direction.")
    biases = _shaped(biases, (len(backwards), 2 * width), x, "bias")
    state = [_shaped(t, (len(backwards), x.type.shape[1], hidden), x, "state") for t in initial]
    in_use = None
    if lengths is not None:
        lengths = valid_lengths(x, lengths, 0)
        in_use = steps_in_use(lengths, x.type.shape[0])
    clipped = functools.partial(pointwise.clip, min=None if clip is None else -clip, max=clip)
    sweeps = []
    for i, reverse in enumerate(backwards):
        bias, recurrent_bias = gates(biases[i], 2)
        own = functions[i * each : (i + 1) * each]
        cell, adds_bias = make_cell(
            _Direction(i, matrix_transpose(recurrent[i]), recurrent_bias, own, clipped)
        )
        projected = x @ matrix_transpose(weights[i]) + (
            bias if adds_bias else bias + recurrent_bias
        )
        output, last = scan(cell, projected, [t[i] for t in state], in_use, reverse)
        if lengths is not None:
            last = [e.where(movement.expand_dims(lengths, 1) > 0, part, 0) for part in last]
        sweeps.append([output, *last])
    outputs, *final = zip(*sweeps, strict=True)
    stacked = movement.move_axis(movement.stack(outputs, 1), 2, 0 if layout else 2)
    return [stacked, *(movement.stack(parts, 1 if layout else 0) for parts in final)]


@converts("RNN", name="rnn", forwards_to=run_layer)
def rnn(*inputs: Any, **attributes: Any) -> list[Tensor]:
    def make_cell(d: _Direction) -> tuple[Step, bool]:
        return lambda x, state: [d.functions[0](d.clipped(x + state[0] @ d.recurrent))], False

    *given, hidden = padded_inputs(inputs, 6)
    return run_layer(make_cell, ["tanh"], given, [hidden], **attributes)


@converts("GRU", name="gru", forwards_to=run_layer)
def gru(*inputs: Any, linear_before_reset: int = 0, **attributes: Any) -> list[Tensor]:
    def make_cell(d: _Direction) -> tuple[Step, bool]:
        gate, squash = d.functions
        size = d.recurrent.type.shape[0]
        for_gates, for_candidate = split_by(d.recurrent, 1, [2 * size, size])

        def cell(x: Tensor, state: list[Tensor]) -> list[Tensor]:
            (h,) = state
            x_update, x_reset, x_new = gates(x, 3)
            if linear_before_reset:
                h_update, h_reset, h_new = gates(h @ d.recurrent + d.recurrent_bias, 3)
            else:
                h_update, h_reset = gates(h @ for_gates, 2)
            update, reset = gate(d.clipped(x_update + h_update)), gate(d.clipped(x_reset + h_reset))
            past = reset * h_new if linear_before_reset else (reset * h) @ for_candidate
            return [(1 - update) * squash(d.clipped(x_new + past)) + update * h]

        return cell, bool(linear_before_reset)

    *given, hidden = padded_inputs(inputs, 6)
    return run_layer(make_cell, ["sigmoid", "tanh"], given, [hidden], **attributes)


@converts("LSTM", name="lstm", forwards_to=run_layer)
def lstm(*inputs: Any, input_forget: int = 0, **attributes: Any) -> list[Tensor]:
    return run_lstm(inputs, lambda h: h, input_forget, attributes)


def run_lstm(
    inputs: Sequence[Any], read_state: Activation, input_forget: int, attributes: dict[str, Any]
) -> list[Tensor]:
    """`read_state` gives the hidden state as the recurrent product sees it."""
    *given, hidden, memory, peepholes = padded_inputs(inputs, 8)

    def make_cell(d: _Direction) -> tuple[Step, bool]:
        gate, squash, emit = d.functions
        peeps = None if peepholes is None else gates(peepholes[d.number], 3)

        def opened(x: Tensor, which: int, c: Tensor) -> Tensor:
            return gate(d.clipped(x if peeps is None else x + peeps[which] * c))

        def cell(x: Tensor, state: list[Tensor]) -> list[Tensor]:
            h, c = state
            i, o, f, new = gates(x + read_state(h) @ d.recurrent, 4)
            i = opened(i, 0, c)
            c = (1 - i if input_forget else opened(f, 2, c)) * c + i * squash(d.clipped(new))
            return [opened(o, 1, c) * emit(c), c]

        return cell, False

    return run_layer(make_cell, ["sigmoid", "tanh", "tanh"], given, [hidden, memory], **attributes)
