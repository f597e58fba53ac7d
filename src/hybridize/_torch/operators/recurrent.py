"""Recurrent layers and cells, and sequences that are packed for them."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from hybridize._array.calling import listed
from hybridize._errors import ArgumentError
from hybridize._ir import Dim, sizes
from hybridize._ops import checks, creation, indexing, movement, reductions, scalar
from hybridize._ops.tensor import Tensor
from hybridize._torch.dtypes import cast
from hybridize._torch.table import Memory, operator
from hybridize.nn._functional import recurrent as ours


def _in_use(batch_sizes: Tensor, batch: Dim) -> Tensor:
    """Which places of `(steps, batch)` a packed sequence holds."""
    return creation.iota(batch) < movement.expand_dims(batch_sizes, 1)


def _unpacked(data: Tensor, in_use: Tensor, filler: Any = 0) -> Tensor:
    blank = movement.broadcast_to(cast(filler, data.dtype), in_use.type.shape + data.type.shape[1:])
    return indexing.with_item(blank, in_use, data)


@operator("torch._pack_padded_sequence")
def pack(input: Tensor, lengths: Tensor, batch_first: bool) -> tuple[Tensor, Tensor]:
    x = movement.move_axis(input, int(batch_first), 0)
    lengths = ours.valid_lengths(lengths, *x.type.shape[:2])
    is_fit = reductions.all(lengths[:-1] >= lengths[1:]) & (lengths[-1] > 0)
    message = "To be packed, lengths must be positive and, with enforce_sorted, must not increase."
    checks.check(is_fit, ArgumentError, message)
    steps = scalar.as_size(lengths[0], signed=False)
    in_use = ours.steps_in_use(lengths, steps)
    return movement.narrow(x, 0, 0, steps)[in_use], reductions.sum(in_use, 1)


@operator("torch._pad_packed_sequence")
def unpack(
    data: Tensor, batch_sizes: Tensor, batch_first: bool, padding_value: Any, total_length: Any
) -> tuple[Tensor, Tensor]:
    extra = sizes.larger(scalar.to_dim(total_length) - batch_sizes.type.size, 0)
    batch = scalar.as_size(batch_sizes[0], signed=False)
    in_use = _in_use(movement.pad(batch_sizes, [0], [extra]), batch)
    padded = _unpacked(data, in_use, padding_value)
    return movement.move_axis(padded, 0, int(batch_first)), reductions.sum(in_use, 0)


@operator("_C._nn.pad_sequence", Memory.CONTIGUOUS)
def pad_sequence(
    sequences: Sequence[Tensor],
    batch_first: bool = False,
    padding_value: Any = 0.0,
    padding_side: str = "right",
) -> Tensor:
    longest = functools.reduce(sizes.larger, (x.type.shape[0] for x in sequences))
    filler = cast(padding_value, sequences[0].dtype)
    rows = []
    for x in sequences:
        none = [0] * x.ndim
        missing = [longest - x.type.shape[0], *none[1:]]
        before, after = (none, missing) if padding_side == "right" else (missing, none)
        rows.append(movement.pad(cast(x, filler.dtype), before, after, filler))
    return movement.stack(rows, int(not batch_first))


def _run(
    kind: str,
    x: Tensor,
    hx: Any,
    flat_weights: Sequence[Tensor],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool = False,
    *,
    lengths: Tensor | None = None,
) -> tuple[Tensor, ...]:
    each = len(flat_weights) // (num_layers * (1 + bidirectional))
    groups = [flat_weights[at : at + each] for at in range(0, len(flat_weights), each)]
    weights = [group if has_biases else [*group[:2], None, None, *group[2:]] for group in groups]
    output, state = ours.recurrent(
        kind,
        x,
        hx,
        weights,
        bidirectional=bidirectional,
        batch_first=batch_first,
        lengths=lengths,
        dropout_p=dropout if train else 0.0,
    )
    return output, *listed(state)


def _add_layer(kind: str) -> None:
    @operator(f"torch.{kind.lower()}")
    def layer(input: Tensor, *rest: Any) -> tuple[Tensor, ...]:
        """For a packed sequence, its batch sizes come before the state."""
        if not isinstance(rest[2], tuple | list):
            return _run(kind, input, *rest)
        batch_sizes, hx, *settings = rest
        in_use = _in_use(batch_sizes, listed(hx)[0].type.shape[1])
        lengths = reductions.sum(in_use, 0)
        output, *state = _run(kind, _unpacked(input, in_use), hx, *settings, lengths=lengths)
        return output[in_use], *state

    @operator(f"torch.{kind.lower()}_cell")
    def cell(input: Tensor, hx: Any, *weights: Tensor | None) -> Any:
        return ours.recurrent_cell(kind, input, hx, weights)


for _kind in ours.GATES:
    _add_layer(_kind)
