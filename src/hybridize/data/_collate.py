"""Joining samples into a batch."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hybridize._errors import DTypeError, ShapeError
from hybridize._ops import movement
from hybridize._ops.creation import as_tensor
from hybridize._ops.tensor import Tensor

_RAGGED = "Resize or crop them, or pass a collate_fn that pads, say with nn.utils.rnn.pad_sequence."


def _stacked(samples: Sequence[Any]) -> Tensor:
    tensors = [as_tensor(sample) for sample in samples]
    for position, tensor in enumerate(tensors):
        if tensor.shape != tensors[0].shape:
            raise ShapeError(
                f"Sample 0 of the batch has shape {tensors[0].shape}, but sample {position} has "
                f"shape {tensor.shape}. {_RAGGED}"
            )
    return movement.stack(tensors)


def default_collate(batch: Sequence[Any]) -> Any:
    """Stack tensors, arrays and numbers along a new first axis, keeping the samples' structure."""
    if not len(batch):
        raise ShapeError("A batch needs at least one sample.")
    first = batch[0]
    if first is None or isinstance(first, str | bytes):
        return list(batch)
    if isinstance(first, Tensor | np.ndarray):
        return _stacked(batch)
    if isinstance(first, int | float | np.generic):
        return as_tensor(list(batch))
    if isinstance(first, Mapping):
        if any(sample.keys() != first.keys() for sample in batch):
            raise ShapeError("The samples of a batch have different keys. Pass a collate_fn.")
        return {key: default_collate([sample[key] for sample in batch]) for key in first}
    if isinstance(first, list | tuple):
        if len(lengths := sorted({len(sample) for sample in batch})) > 1:
            raise ShapeError(f"The samples of a batch have the lengths {lengths}. {_RAGGED}")
        columns = [default_collate(column) for column in zip(*batch, strict=True)]
        return type(first)(*columns) if hasattr(first, "_fields") else type(first)(columns)
    if dataclasses.is_dataclass(first) and not isinstance(first, type):
        names = [field.name for field in dataclasses.fields(first) if field.init]
        fields = default_collate([{n: getattr(sample, n) for n in names} for sample in batch])
        return dataclasses.replace(first, **fields)
    raise DTypeError(
        f"A batch cannot be made of {type(first).__name__} objects. "
        "Convert them, say with transforms.ToTensor(), or pass a collate_fn."
    )
