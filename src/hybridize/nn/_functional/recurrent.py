"""Recurrent cells, and running one over a sequence of any length."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from hybridize._errors import ArgumentError, DTypeError, ShapeError
from hybridize._ir import Dim, Shape, dtypes, sizes
from hybridize._ops import checks, control, creation, devices, movement, reductions
from hybridize._ops import elementwise as e
from hybridize._ops.lists import UniformList
from hybridize._ops.mode import mode
from hybridize._ops.tensor import Tensor
from hybridize.nn._functional.arguments import require_choice
from hybridize.nn._functional.arrays import along
from hybridize.nn._functional.dropout import dropout
from hybridize.nn._functional.linear import linear

# From one step's input and the state to the next state, whose first tensor is also the output.
Step = Callable[[Tensor, list[Tensor]], list[Tensor]]
GATES = {"RNN_TANH": 1, "RNN_RELU": 1, "GRU": 3, "LSTM": 4}


class Cell(NamedTuple):
    """A cell's kind, which is a key of `GATES`, and its weights in PyTorch's layout."""

    kind: str
    weight_ih: Tensor
    weight_hh: Tensor
    bias_ih: Tensor | None = None
    bias_hh: Tensor | None = None
    weight_hr: Tensor | None = None

    @property
    def state_sizes(self) -> list[Dim]:
        rows, output = self.weight_hh.type.shape
        return [output, sizes.floor_div(rows, 4)] if self.kind == "LSTM" else [output]

    def project(self, x: Tensor) -> Tensor:
        """The input's share of the gates, which does not depend on the state."""
        return linear(x, self.weight_ih, self.bias_ih)

    def step(self, projected: Tensor, state: list[Tensor]) -> list[Tensor]:
        hidden = linear(state[0], self.weight_hh, self.bias_hh)
        if self.kind == "GRU":
            (xr, xz, xn), (hr, hz, hn) = gates(projected, 3), gates(hidden, 3)
            n = e.tanh(xn + e.sigmoid(xr + hr) * hn)
            return [n + e.sigmoid(xz + hz) * (state[0] - n)]
        if self.kind == "LSTM":
            i, f, g, o = gates(hidden + projected, 4)
            c = e.sigmoid(f) * state[1] + e.sigmoid(i) * e.tanh(g)
            h = e.sigmoid(o) * e.tanh(c)
            return [h if self.weight_hr is None else linear(h, self.weight_hr), c]
        return [(e.relu if self.kind == "RNN_RELU" else e.tanh)(hidden + projected)]


def gates(x: Tensor, count: int) -> list[Tensor]:
    size = sizes.floor_div(x.type.shape[-1], count)
    return [movement.narrow(x, -1, gate * size, size) for gate in range(count)]


def valid_lengths(lengths: Any, steps: Dim, batch: Dim) -> Tensor:
    """One length for each sequence, as int64, none of them longer than the padded input."""
    found: Tensor = creation.as_tensor(lengths)
    if found.dtype.kind not in "iu":
        raise DTypeError(f"lengths must be integers, not {found.dtype}. Convert with astype.")
    found, shape = e.astype(found, dtypes.int64), found.type.shape
    message = "lengths has shape {}, but the batch holds {} sequences. Give one length for each."
    checks.require_same_shape(shape, (batch,), message, shape, batch)
    limit = creation.size_value(steps)
    message = "Each of lengths must be between 0 and {}, the number of steps in the input."
    checks.check(reductions.all((found >= 0) & (found <= limit)), ArgumentError, message, limit)
    return found


@devices.beside_operands
def steps_in_use(lengths: Tensor, steps: Dim) -> Tensor:
    """Which places of `(steps, batch)` hold data and not padding."""
    return creation.iota(steps, 0, 2) < lengths


def _unstacked(x: Tensor) -> list[Tensor]:
    """The items along axis 0. Halving keeps the cost of their gradient near linear."""
    count = len(x)
    if count < 2:
        return [movement.reshape_unchecked(x, x.type.shape[1:])] if count else []
    head = movement.narrow(x, 0, 0, count // 2)
    return _unstacked(head) + _unstacked(movement.narrow(x, 0, count // 2, count - count // 2))


def scan(
    step: Step,
    inputs: Tensor,
    state: Sequence[Tensor],
    in_use: Tensor | None = None,
    reverse: bool = False,
) -> tuple[Tensor, list[Tensor]]:
    """Run `step` along axis 0, and return the stacked outputs and the last state.

    Where `in_use`, of shape `(steps, batch)`, is false, the state stays and the output is zero.
    """
    steps = inputs.type.shape[0]
    blank = UniformList.empty(state[0].type).items

    def advance(x: Tensor, time: Any, old: list[Tensor]) -> list[Tensor]:
        new = step(x, old)
        if in_use is None:
            return new
        used = UniformList(in_use).get(creation.as_tensor(time))
        return [e.where(along(used, 0, a.ndim), a, b) for a, b in zip(new, old, strict=True)]

    def body(trip: Tensor, carried: list[Tensor]) -> tuple[bool, list[Tensor]]:
        time = e.subtract(steps - 1, trip) if reverse else trip
        new = advance(UniformList(inputs).get(time), time, carried[1:])
        return True, [UniformList(carried[0]).append(new[0]).items, *new]

    if mode.trace is None and inputs._trace is None:
        # Only native code appends in place, so a Python list spares a copy on every step.
        timed = list(enumerate(_unstacked(inputs)))
        last = list(state)
        parts = [blank]
        for time, x in reversed(timed) if reverse else timed:
            last = advance(x, time, last)
            parts.append(movement.expand_dims(last[0], 0))
        outputs = movement.concat(parts)
    else:
        _, (outputs, *last) = control.loop(body, [blank, *state], limit=steps, varying={(0, 0)})
        outputs = movement.reshape_unchecked(outputs, (steps, *state[0].type.shape))
    outputs = movement.flip(outputs, [0]) if reverse else outputs
    return outputs if in_use is None else e.where(along(in_use, 0, outputs.ndim), outputs, 0), last


def _checked_input(name: str, input: Any, cell: Cell, layout: str, rank: int) -> Tensor:
    require_choice("The kind of cell", cell.kind, GATES)
    x: Tensor = creation.as_tensor(input)
    shape = x.type.shape
    weight = cell.weight_ih.type
    message = f"{name} got an input of shape {{}}, but needs ({layout}, {weight.shape[1]})."
    if x.ndim not in (rank - 1, rank):
        raise ShapeError(message.format(shape))
    checks.require_equal(shape[-1], weight.shape[1], message + " Change input_size.", shape)
    checks.require_floats(name, x.type, weight)
    return x


def _initial_state(name: str, hx: Any, x: Tensor, cell: Cell, leading: Shape) -> list[Tensor]:
    """The given state once it is known to fit the input, or zeros sized from the batch."""
    shapes = [(*leading, size) for size in cell.state_sizes]
    if hx is None:
        return [creation.full(shape, 0, x.dtype) for shape in shapes]
    is_pair = isinstance(hx, tuple | list)
    if is_pair != (len(shapes) == 2) or (is_pair and len(hx) != 2):
        wanted = "a pair (h, c)" if len(shapes) == 2 else "one tensor"
        raise DTypeError(f"The state of {name} is {wanted}. Leave it out to start from zeros.")
    message = (
        f"{name} got a state of shape {{}} with an input of shape {{}}. Each sample of the batch "
        "needs its own state, so the state must be {}. Leave it out to size it from the input."
    )
    state = []
    for given, needed in zip(hx if is_pair else [hx], shapes, strict=True):
        part = creation.as_tensor(given)
        checks.require_floats(name, x.type, part.type)
        shape = part.type.shape
        checks.require_same_shape(shape, needed, message, shape, x.type.shape, needed)
        state.append(part if shape == needed else movement.reshape_unchecked(part, needed))
    return state


def _as_result(state: list[Tensor]) -> Any:
    return state[0] if len(state) == 1 else tuple(state)


@devices.beside_operands
def recurrent_cell(kind: str, input: Tensor, hx: Any, weights: Sequence[Any]) -> Any:
    """One step. `weights` are the fields of `Cell` after its kind."""
    cell = Cell(kind, *weights)
    name = kind.split("_")[0] + "Cell"
    x = _checked_input(name, input, cell, "batch", 2)
    state = _initial_state(name, hx, x, cell, x.type.shape[:-1])
    return _as_result(cell.step(cell.project(x), state))


@devices.beside_operands
def recurrent(
    kind: str,
    input: Tensor,
    hx: Any,
    weights: Sequence[Sequence[Any]],
    *,
    bidirectional: bool = False,
    batch_first: bool = False,
    lengths: Any = None,
    dropout_p: float = 0.0,
) -> tuple[Tensor, Any]:
    """Stacked layers over a sequence. `weights` has an entry for each layer and direction."""
    cells = [Cell(kind, *entry) for entry in weights]
    name = kind.split("_")[0]
    x = _checked_input(name, input, cells[0], "batch, steps" if batch_first else "steps, batch", 3)
    is_batched = x.ndim == 3
    directions = 2 if bidirectional else 1
    y = movement.move_axis(x, int(batch_first), 0) if is_batched else movement.expand_dims(x, 1)
    steps, batch, _ = y.type.shape
    leading = (len(cells), batch) if is_batched else (len(cells),)
    initial = _initial_state(name, hx, x, cells[0], leading)
    initial = initial if is_batched else [movement.expand_dims(part, 1) for part in initial]
    in_use = None
    if lengths is not None:
        in_use = steps_in_use(valid_lengths(lengths, steps, batch), steps)
        y = e.where(along(in_use, 0, 3), y, 0)  # NaN in the padding would reach the gradients
    finals = []
    for layer in range(0, len(cells), directions):
        y = dropout(y, dropout_p) if layer else y
        outputs = []
        for index in range(layer, layer + directions):
            cell = cells[index]
            state = [part[index] for part in initial]
            output, final = scan(cell.step, cell.project(y), state, in_use, index > layer)
            outputs.append(output)
            finals.append(final)
        y = movement.concat(outputs, 2) if bidirectional else outputs[0]
    state = [movement.stack(parts) for parts in zip(*finals, strict=True)]
    if not is_batched:
        y, *state = (movement.reshape_unchecked(t, t.type.shape[::2]) for t in (y, *state))
    return movement.move_axis(y, 0, 1) if is_batched and batch_first else y, _as_result(state)
