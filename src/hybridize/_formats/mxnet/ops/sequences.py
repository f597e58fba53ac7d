"""The fused recurrent layer, padded sequences, and attention."""

from __future__ import annotations

from typing import Any

from hybridize._formats.mxnet.ops.arithmetic import div_sqrt_dim
from hybridize._formats.mxnet.ops.registry import operator
from hybridize._formats.operators import arrays, recurrent
from hybridize._formats.operators.table import choose
from hybridize._ir import Dim, sizes
from hybridize._ops import Tensor, checks, creation, movement, products, scalar
from hybridize._ops import elementwise as e


def _unpack(
    flat: Tensor, rows: int, hidden: int, layers: int, directions: int
) -> list[recurrent.Weights]:
    """All the matrices come first, then all the biases. The input's width is what is left over."""
    total, count = scalar.fixed(flat.type.size, "The weights of an RNN"), layers * directions
    rest = rows * (count * (hidden + 2) + (count - directions) * hidden * directions)
    width, spare = divmod(total - rest, rows * directions)
    if width < 1 or spare or min(layers, hidden) < 1:
        raise ValueError(f"{total} weights do not fit {layers} layers of size {hidden}")
    widths = [width] * directions + [hidden * directions] * (count - directions)
    shapes = [(rows, n) for width in widths for n in (width, hidden)] + [(rows,)] * 2 * count
    start: Dim = 0
    parts = []
    for shape in shapes:
        parts.append(arrays.view(movement.narrow(flat, 0, start, sizes.product(shape)), shape))
        start += sizes.product(shape)
    matrices, biases = parts[: 2 * count], parts[2 * count :]
    return [recurrent.Weights(*matrices[i : i + 2], *biases[i : i + 2]) for i in range(0, 2 * count, 2)]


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
    projection_size: None = None,
    lstm_state_clip_min: None = None,
    lstm_state_clip_max: None = None,
    training: bool = False,
) -> list[Tensor]:
    choose("projection_size", projection_size, [None])
    choose("lstm_state_clip_min", lstm_state_clip_min, [None])
    choose("lstm_state_clip_max", lstm_state_clip_max, [None])
    cell, directions = choose("mode", mode, recurrent.CELLS), 2 if bidirectional else 1
    weights = _unpack(arrays.flat(parameters), cell.gates * state_size, state_size, num_layers, directions)
    lengths, initial = (states[-1], states[:-1]) if use_sequence_length else (None, states)
    y, last = recurrent.run_layers(cell, data, weights, initial, directions, lengths, p * training)
    return [y, *last] if state_outputs else [y]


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
    live = creation.iota(data.type.shape[axis], axis, data.ndim) < _lengths(data, sequence_length, axis)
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
    time, lengths = creation.iota(data.type.shape[0], 0, data.ndim), _lengths(data, sequence_length, 0)
    return arrays.take_along(data, e.where(time < lengths, lengths - 1 - time, time), 0)


def _heads(x: Tensor, heads: int, interleaved: int, which: int) -> Tensor:
    """`(time, batch, heads * interleaved * width) -> (batch * heads, time, width)`."""
    time, batch, features = x.type.shape
    parts = movement.reshape(x, (time, batch * heads, interleaved, features // (heads * interleaved)))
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
