"""Padding and packing sequences of different lengths."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from hybridize._errors import ArgumentError, ShapeError
from hybridize._ir import Dim, sizes
from hybridize._marks import trusted
from hybridize._namespace import publish
from hybridize._ops import (
    checks,
    creation,
    devices,
    dispatch,
    gathering,
    movement,
    reductions,
    scalar,
)
from hybridize._ops.tensor import Tensor
from hybridize.nn._functional.arguments import require_choice
from hybridize.nn._functional.recurrent import steps_in_use, valid_lengths

__all__ = [
    "PackedSequence",
    "pack_padded_sequence",
    "pack_sequence",
    "pad_packed_sequence",
    "pad_sequence",
    "unpack_sequence",
    "unpad_sequence",
]
publish(globals())


class PackedSequence(NamedTuple):
    """Sequences without padding: `data` holds all first steps, then all second steps, and so on.

    The longest sequence comes first, and `batch_sizes` counts the sequences that have each step.
    """

    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None = None
    unsorted_indices: Tensor | None = None


def _reordered(x: Tensor, order: Tensor | None, axis: int) -> Tensor:
    return x if order is None else gathering.take(x, order, axis)


@devices.beside_operands
def _places(batch_sizes: Tensor, batch: Dim) -> Tensor:
    """Where the packed rows lie in a flattened `(steps, batch)`."""
    return gathering.flat_nonzero(creation.iota(batch) < movement.expand_dims(batch_sizes, 1))


@trusted
def _packed_like(padded: Tensor, layout: PackedSequence) -> PackedSequence:
    """Pack `(steps, batch, ...)` as another sequence is packed."""
    steps, batch, *rest = padded.type.shape
    rows = _reordered(padded, layout.sorted_indices, 1)
    rows = movement.reshape_unchecked(rows, (steps * batch, *rest))
    data = dispatch.apply(gathering.Take(0), rows, _places(layout.batch_sizes, batch))
    return layout._replace(data=data)


@trusted
def pack_padded_sequence(
    input: Tensor, lengths: Any, batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """Drop the padding of `(steps, batch, ...)`."""
    x = creation.as_tensor(input)
    if x.ndim < 2:
        raise ShapeError(f"Packing needs a batch of sequences, but got shape {x.type.shape}.")
    x = movement.move_axis(x, int(batch_first), 0)
    lengths = devices.beside(valid_lengths(lengths, *x.type.shape[:2]), x)
    message = "An empty sequence cannot be packed. Pass lengths= to the layer instead."
    checks.check(reductions.all(lengths > 0), ArgumentError, message)
    order = inverse = None
    if enforce_sorted:
        message = "The lengths must be in descending order. Pass enforce_sorted=False."
        checks.check(reductions.all(lengths[:-1] >= lengths[1:]), ArgumentError, message)
    else:
        order = dispatch.apply(reductions.ArgSort(descending=True), lengths)
        inverse = dispatch.apply(reductions.ArgSort(), order)
    longest = scalar.as_size(reductions.max(lengths), signed=False)
    batch_sizes = reductions.sum(steps_in_use(lengths, longest), 1)
    return _packed_like(x, PackedSequence(x, batch_sizes, order, inverse))


@trusted
def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The padded `(steps, batch, ...)` and the lengths, in the order that they were packed from."""
    data, batch_sizes, _, inverse = sequence
    (longest,), rest = batch_sizes.type.shape, data.type.shape[1:]
    steps = longest if total_length is None else scalar.to_dim(total_length)
    message = "total_length is {}, but the longest sequence has {} steps."
    checks.require_at_least(steps, longest, message, steps, longest)
    batch = scalar.as_size(reductions.max(batch_sizes), signed=False)
    canvas = devices.beside(creation.full((steps * batch, *rest), padding_value, data.dtype), data)
    rows = dispatch.apply(gathering.Scatter(0, False), canvas, _places(batch_sizes, batch), data)
    padded = _reordered(movement.reshape_unchecked(rows, (steps, batch, *rest)), inverse, 1)
    lengths = _reordered(reductions.sum(steps_in_use(batch_sizes, batch), 1), inverse, 0)
    return movement.move_axis(padded, 0, int(batch_first)), lengths


@trusted
def pad_sequence(
    sequences: Sequence[Any],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    """Stack sequences of shape `(length, ...)` as `(longest, batch, ...)`."""
    require_choice("padding_side", padding_side, ("right", "left"))
    tensors = [creation.as_tensor(sequence) for sequence in sequences]
    longest: Dim = 0
    for tensor in tensors:
        if not tensor.ndim:
            raise ShapeError("pad_sequence needs sequences, but got a scalar. Use hz.stack.")
        longest = sizes.larger(longest, tensor.type.shape[0])
    padded = []
    for tensor in tensors:
        nothing = (0,) * tensor.ndim
        gap = (longest - tensor.type.shape[0], *nothing[1:])
        before, after = (nothing, gap) if padding_side == "right" else (gap, nothing)
        padded.append(movement.pad(tensor, before, after, padding_value))
    return movement.stack(padded, 0 if batch_first else 1)


def unpad_sequence(
    padded_sequences: Tensor, lengths: Any, batch_first: bool = False
) -> list[Tensor]:
    """The sequences of a padded batch, each cut to its length."""
    x = padded_sequences if batch_first else padded_sequences.swapaxes(0, 1)
    return [x[index, :length].clone() for index, length in enumerate(lengths)]


def pack_sequence(sequences: Sequence[Any], enforce_sorted: bool = True) -> PackedSequence:
    """Pack a list of sequences of shape `(length, ...)`."""
    lengths = [len(sequence) for sequence in sequences]
    return pack_padded_sequence(pad_sequence(sequences), lengths, enforce_sorted=enforce_sorted)


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    """The list of sequences that was packed."""
    return unpad_sequence(*pad_packed_sequence(packed_sequences))
