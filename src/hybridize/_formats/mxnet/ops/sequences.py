"""The fused recurrent layer, padded sequences, and attention."""

from __future__ import annotations

from typing import Any

from hybridize._formats.mxnet.ops.arithmetic import div_sqrt_dim
from hybridize._formats.mxnet.ops.registry import operator
from hybridize._formats.operators.table import choose
from hybridize._ir import Dim, sizes
from hybridize._ops import Tensor, checks, creation, movement, products, scalar
from hybridize._ops import elementwise as e
from hybridize.nn._functional import arrays
from hybridize.nn._functional.recurrent import GATES, recurrent


def _unpack(
    flat: Tensor,
    rows: int,
    projection: list[tuple[int, int]],
    hidden: int,
    layers: int,
    directions: int,
) -> list[list[Tensor]]:
    """All the matrices come first, then all the biases. The input's width is what is left over."""
    total = scalar.fixed(flat.type.size, "The weights of an RNN")
    count = layers * directions
    each = rows * (hidden + 2) + sum(a * b for a, b in projection)
    rest = count * each + (count - directions) * rows * hidden * directions
    width, spare = divmod(total - rest, rows * directions)
    if width < 1 or spare or min(layers, hidden) < 1:
        raise ValueError(f"{total} weights do not fit {layers} layers of size {hidden}")
    start: Dim = 0

    def take(*shape: int) -> Tensor:
        nonlocal start
        start += (size := sizes.product(shape))
        return arrays.view(movement.narrow(flat, 0, start - size, size), shape)

    widths = [width] * directions + [hidden * directions] * (count - directions)
    matrices = [
        [take(*shape) for shape in ((rows, n), (rows, hidden), *projection)] for n in widths
    ]
    return [[*listed[:2], take(rows), take(rows), *listed[2:]] for listed in matrices]


@operator("RNN", ignored="lstm_state_clip_nan")
def rnn(
    data: Tensor,
    parameters: Tensor,
    *states: Tensor,
    state_size: int,
    num_layers: int,
    mode: str,
    bidirectional: bool = False,
    p: float = 0,
    state_outputs: bool = False,
    use_sequence_length: bool = False,
    projection_size: int | None = None,
    lstm_state_clip_min: None = None,
    lstm_state_clip_max: None = None,
    training: bool = False,
) -> list[Tensor]:
    choose("lstm_state_clip_min", lstm_state_clip_min, [None])
    choose("lstm_state_clip_max", lstm_state_clip_max, [None])
    checks.require_rank("RNN", data.type, 3, "(time, batch, features)")
    kind = choose("mode", mode, {k.lower(): k for k in GATES})
    directions = 2 if bidirectional else 1
    projection = [(projection_size, state_size)] if projection_size else []
    rows = GATES[kind] * state_size
    hidden = projection_size or state_size
    weights = _unpack(arrays.flat(parameters), rows, projection, hidden, num_layers, directions)
    # An initial state whose batch was left to be inferred has a 1 there.
    initial = [
        movement.broadcast_to(state, (len(weights), data.type.shape[1], state.type.shape[-1]))
        for state in (states[:-1] if use_sequence_length else states)
    ]
    y, last = recurrent(
        kind,
        data,
        initial if kind == "LSTM" else initial[0],
        weights,
        bidirectional=bool(bidirectional),
        lengths=arrays.as_indices(states[-1]) if use_sequence_length else None,
        dropout_p=p * training,
    )
    return [y, *(last if kind == "LSTM" else [last])] if state_outputs else [y]


def _lengths(data: Tensor, lengths: Tensor, axis: int) -> Tensor:
    """One length for each sequence, shaped to broadcast with data whose time is on `axis`."""
    batch = data.type.shape[1 - choose("axis", axis, (0, 1))]
    message = "There are {} sequences, but the lengths have shape {}."
    checks.require_equal(lengths.type.size, batch, message, batch, lengths.type.shape)
    shape = [batch if a == 1 - axis else 1 for a in range(data.ndim)]
    return arrays.view(arrays.as_indices(lengths), shape)


@operator("SequenceMask", "where")
def sequence_mask(
    data: Tensor,
    sequence_length: Any = None,
    *,
    use_sequence_length: bool = False,
    value: float = 0,
    axis: int = 0,
) -> Tensor:
    if not use_sequence_length:
        return data
    live = creation.iota(data.type.shape[axis], axis, data.ndim) < _lengths(
        data, sequence_length, axis
    )
    return e.where(live, data, creation.number(value, data.dtype))


@operator("SequenceLast", "take")
def sequence_last(
    data: Tensor, sequence_length: Any = None, *, use_sequence_length: bool = False, axis: int = 0
) -> Tensor:
    if not use_sequence_length:
        return arrays.squeeze(arrays.cut(data, axis, -1, None), axis)
    last = _lengths(data, sequence_length, axis) - 1
    return arrays.squeeze(arrays.take_along(data, last, axis), axis)


@operator("SequenceReverse", "flip")
def sequence_reverse(
    data: Tensor, sequence_length: Any = None, *, use_sequence_length: bool = False, axis: int = 0
) -> Tensor:
    choose("axis", axis, [0])
    if not use_sequence_length:
        return movement.flip(data, [0])
    time = creation.iota(data.type.shape[0], 0, data.ndim)
    lengths = _lengths(data, sequence_length, 0)
    return arrays.take_along(data, e.where(time < lengths, lengths - 1 - time, time), 0)


def _heads(x: Tensor, heads: int, interleaved: int, which: int) -> Tensor:
    """`(time, batch, heads * interleaved * width) -> (batch * heads, time, width)`."""
    time, batch, features = x.type.shape
    parts = movement.reshape(
        x, (time, batch * heads, interleaved, features // (heads * interleaved))
    )
    return movement.move_axis(parts[:, :, which], 0, 1)


def _attend(attention: Tensor, values: Tensor, heads: int) -> Tensor:
    mixed = movement.move_axis(attention @ values, 1, 0)
    time, rows, width = mixed.type.shape
    return movement.reshape(mixed, (time, rows // heads, heads * width))


@operator("_contrib_interleaved_matmul_selfatt_qk", "matmul")
def self_attention_scores(queries_keys_values: Tensor, *, heads: int) -> Tensor:
    queries, keys = (_heads(queries_keys_values, heads, 3, which) for which in (0, 1))
    return div_sqrt_dim(queries) @ products.matrix_transpose(keys)


@operator("_contrib_interleaved_matmul_selfatt_valatt", "matmul")
def self_attention_values(queries_keys_values: Tensor, attention: Tensor, *, heads: int) -> Tensor:
    return _attend(attention, _heads(queries_keys_values, heads, 3, 2), heads)


@operator("_contrib_interleaved_matmul_encdec_qk", "matmul")
def cross_attention_scores(queries: Tensor, keys_values: Tensor, *, heads: int) -> Tensor:
    keys = products.matrix_transpose(_heads(keys_values, heads, 2, 0))
    return div_sqrt_dim(_heads(queries, heads, 1, 0)) @ keys


@operator("_contrib_interleaved_matmul_encdec_valatt", "matmul")
def cross_attention_values(keys_values: Tensor, attention: Tensor, *, heads: int) -> Tensor:
    return _attend(attention, _heads(keys_values, heads, 2, 1), heads)
