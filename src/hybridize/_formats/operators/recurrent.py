"""Stacked recurrent layers, time first. MXNet and Paddle agree on the gates and their order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from hybridize._formats.operators import arrays
from hybridize._ir import dtypes
from hybridize._ops import Tensor, checks, control, creation, movement, products
from hybridize._ops import elementwise as e
from hybridize._ops.lists import UniformList
from hybridize.nn import functional as F


class Weights(NamedTuple):
    """Of one layer in one direction."""

    input: Tensor
    hidden: Tensor
    input_bias: Tensor
    hidden_bias: Tensor


def _lstm(fed: Tensor, recurrent: Tensor, state: list[Tensor]) -> list[Tensor]:
    i, f, g, o = arrays.split(fed + recurrent, 1, 4)
    cell = e.sigmoid(f) * state[1] + e.sigmoid(i) * e.tanh(g)
    return [e.sigmoid(o) * e.tanh(cell), cell]


def _gru(fed: Tensor, recurrent: Tensor, state: list[Tensor]) -> list[Tensor]:
    (r, z, n), (old_r, old_z, old_n) = arrays.split(fed, 1, 3), arrays.split(recurrent, 1, 3)
    keep = e.sigmoid(z + old_z)
    return [(1 - keep) * e.tanh(n + e.sigmoid(r + old_r) * old_n) + keep * state[0]]


class Cell(NamedTuple):
    gates: int
    step: Callable[[Tensor, Tensor, list[Tensor]], list[Tensor]]


CELLS = {
    "lstm": Cell(4, _lstm),
    "gru": Cell(3, _gru),
    "rnn_tanh": Cell(1, lambda fed, recurrent, state: [e.tanh(fed + recurrent)]),
    "rnn_relu": Cell(1, lambda fed, recurrent, state: [e.relu(fed + recurrent)]),
}


def _sweep(
    cell: Cell,
    x: Tensor,
    weights: Weights,
    state: list[Tensor],
    lengths: Tensor | None,
    backwards: bool,
) -> list[Tensor]:
    """The outputs of all steps, then the last state."""
    steps = x.type.shape[0]
    fed = UniformList(x @ products.matrix_transpose(weights.input) + weights.input_bias)
    hidden = products.matrix_transpose(weights.hidden)

    def step(index: Tensor, carried: list[Tensor]) -> tuple[bool, list[Tensor]]:
        outputs, *old = carried
        time = e.subtract(steps - 1, index) if backwards else index
        new = cell.step(fed.get(time), old[0] @ hidden + weights.hidden_bias, old)
        output = new[0]
        if lengths is not None:
            live = time < arrays.along(e.astype(lengths, dtypes.int64), 0, 2)
            output = e.where(live, output, 0)
            new = [e.where(live, a, b) for a, b in zip(new, old, strict=True)]
        return True, [UniformList(outputs).append(output).items, *new]

    empty = creation.full((0, *state[0].type.shape), 0, x.dtype)
    _, (outputs, *last) = control.loop(step, [empty, *state], limit=steps, varying={(0, 0)})
    outputs = arrays.view(outputs, (steps, *outputs.type.shape[1:]))
    return [movement.flip(outputs, [0]) if backwards else outputs, *last]


def run_layers(
    cell: Cell,
    x: Tensor,
    weights: Sequence[Weights],
    states: Sequence[Tensor],
    directions: int,
    lengths: Tensor | None,
    dropout: float,
) -> tuple[Tensor, list[Tensor]]:
    """The top layer's outputs, and the last states as `(layers * directions, batch, hidden)`."""
    checks.require_rank("A recurrent layer", x.type, 3, "(time, batch, features)")
    shape = (len(weights), x.type.shape[1], weights[0].hidden.type.shape[1])
    states = [movement.broadcast_to(state, shape) for state in states]
    finals = []
    for first in range(0, len(weights), directions):
        x = F.dropout(x, dropout) if first and dropout else x
        sweeps = [
            _sweep(cell, x, weights[index], [s[index] for s in states], lengths, index > first)
            for index in range(first, first + directions)
        ]
        x = movement.concat([sweep[0] for sweep in sweeps], 2) if directions > 1 else sweeps[0][0]
        finals += [sweep[1:] for sweep in sweeps]
    return x, [movement.stack(parts) for parts in zip(*finals, strict=True)]
