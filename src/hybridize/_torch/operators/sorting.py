"""Sorting, searching and counting."""

from __future__ import annotations

from typing import Any

from hybridize._array import gathering, sorting
from hybridize._array.shaping import flat
from hybridize._ir import dtypes
from hybridize._ops import creation, movement, reductions
from hybridize._ops.tensor import Tensor
from hybridize._torch.dtypes import cast, promoted
from hybridize._torch.operators.reducing import axis_of
from hybridize._torch.stand_ins import returned
from hybridize._torch.table import Memory, add_row, operator


def _ranked(name: str, x: Tensor, pair: tuple[Tensor, Tensor]) -> Any:
    return returned(name, *(part if x.ndim else movement.reshape(part, ()) for part in pair))


@operator("sort", Memory.DENSE)
def sort(input: Tensor, dim: Any = -1, descending: bool = False, *, stable: Any = False) -> Any:
    rows = movement.with_rank(input, 1)
    return _ranked("sort", input, sorting.sort(rows, dim=dim, descending=descending))


@operator("argsort", Memory.DENSE)
def argsort(input: Tensor, dim: Any = -1, descending: bool = False, *, stable: Any = False) -> Any:
    return sort(input, dim, descending).indices


add_row("msort", lambda input: sort(input, 0).values, Memory.DENSE)


@operator("topk", Memory.DENSE)
def topk(input: Tensor, k: Any, dim: Any = -1, largest: bool = True, sorted: bool = True) -> Any:
    rows = movement.with_rank(input, 1)
    return _ranked("topk", input, sorting.topk(rows, k, axis_of(input, dim), largest))


@operator("isin", Memory.DENSE)
def isin(
    elements: Any, test_elements: Any, *, assume_unique: bool = False, invert: bool = False
) -> Tensor:
    wanted, known = promoted(elements, test_elements)
    found = reductions.any(movement.expand_dims(wanted, wanted.ndim) == flat(known), -1)
    return ~found if invert else found


@operator("nonzero argwhere")
def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    indices = gathering.nonzero(cast(movement.with_rank(input, 1), dtypes.bool_))
    if as_tuple:
        return indices
    if not input.ndim:
        return creation.full((indices[0].type.size, 0), 0, dtypes.int64)
    return movement.stack(indices, 1)
