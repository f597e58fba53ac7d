"""The gradient of a large table of which a graph looks up a few rows, such as an embedding's."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from hybridize._ir import TensorType, Value, dtypes
from hybridize._ops import creation, dispatch, elementwise, movement, reductions
from hybridize._ops.creation import Constant
from hybridize._ops.elementwise import STOP_GRADIENT
from hybridize._ops.gathering import Scatter, Take
from hybridize._ops.mode import eagerly
from hybridize._ops.tensor import Tensor
from hybridize._ops.trace import Trace

_FEWEST_ELEMENTS = 1 << 18  # a smaller table is as quick to go through as its indices are to sort
_ADD = Scatter(0, accumulate=True)


class Rows(NamedTuple):
    """Zeros, to which each of `values` is added at its index."""

    indices: Tensor
    values: Tensor

    def summed(self) -> Rows:
        """With the whole sum for a row at each of its indices, added up in the same order."""
        order = dispatch.apply(reductions.ArgSort(), self.indices)
        indices, values = (dispatch.apply(Take(0), part, order) for part in self)
        before = dispatch.apply(Take(0), indices, elementwise.maximum(_positions(order) - 1, 0))
        is_new = elementwise.astype(indices != before, dtypes.int64)
        groups = dispatch.apply(reductions.Cumulative("sum", 0), is_new)
        sums = dispatch.apply(_ADD, creation.zeros(values.type), groups, values)
        return Rows(indices, dispatch.apply(Take(0), sums, groups))

    def dense(self, type: TensorType) -> Tensor:
        with eagerly():
            return dispatch.apply(_ADD, creation.zeros(type), *self)


def _positions(x: Tensor) -> Tensor:
    return creation.iota(x.type.shape[0])


def uncut(value: Value) -> Value:
    while value.producer is not None and value.producer.op == STOP_GRADIENT:
        value = value.producer.operands[0]
    return value


def lookups(grad: Value) -> list[Sequence[Value]]:
    """The indices and the values that are added, in turn, to zeros. Empty for any other gradient."""
    size, found = grad.type.size, []
    if not isinstance(size, int) or size < _FEWEST_ELEMENTS:
        return []
    while (node := uncut(grad).producer) is not None and node.op == _ADD:
        grad, *added = node.operands
        found.append(added)
    if node is None or not isinstance(node.op, movement.BroadcastTo):
        return []
    fill: Any = getattr(uncut(node.operands[0]).producer, "op", None)
    return [*reversed(found)] if isinstance(fill, Constant) and not fill.value.any() else []


def rows_of(trace: Trace, grad: Value) -> Rows:
    """For a gradient that has `lookups`."""
    parts = []
    for indices, values in lookups(grad):
        count = indices.type.size
        flat = movement.reshape_unchecked(trace.wrap(indices), (count,))
        parts.append(
            (flat, movement.reshape_unchecked(trace.wrap(values), (count, *grad.shape[1:])))
        )
    return Rows(*(movement.concat(column) for column in zip(*parts, strict=True)))


def deferred(indices: Tensor, values: Tensor, type: TensorType) -> functools.partial[Tensor]:
    """A `.grad` that is made when it is first read."""
    return functools.partial(Rows(indices.detach(), values.detach()).dense, type)
