"""Lists of tensors whose length is known only at run time.

A list is a few plain tensors, so loops carry it, gradients flow through it and files hold it with
no machinery of their own. Appending is a `Concat` on axis 0 and popping a prefix `Slice`, both of
which native code does in place. Lists are immutable, and indices must already be in range.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from hybridize._errors import ShapeError
from hybridize._ir import Dim, DType, TensorType, dtypes, sizes
from hybridize._ops import checks, creation, dispatch, gathering, movement, reductions, scalar
from hybridize._ops.control import loop
from hybridize._ops.tensor import Tensor

# The operation that reading an item counts as. Reverse mode tells it from indexing a tensor.
READ_ITEM = "list item"


class UniformList(NamedTuple):
    """Items of one shape, stacked along axis 0."""

    items: Tensor

    @classmethod
    def empty(cls, item: TensorType) -> UniformList:
        return cls(creation.full((0, *item.shape), 0, item.dtype))

    @property
    def length(self) -> Dim:
        return self.items.type.shape[0]

    def append(self, item: Tensor) -> UniformList:
        return UniformList(movement.concat([self.items, movement.expand_dims(item, 0)]))

    def prefix(self, length: Dim) -> UniformList:
        return UniformList(movement.narrow(self.items, 0, 0, length))

    def get(self, position: Tensor) -> Tensor:
        return dispatch.apply(gathering.Take(0), self.items, position)

    def stack(self) -> Tensor:
        return self.items._snapshot()


class RaggedList(NamedTuple):
    """Items of one dtype and rank. A row of `layout` is an offset in `data`, then a shape."""

    data: Tensor
    layout: Tensor

    @classmethod
    def empty(cls, dtype: DType, rank: int) -> RaggedList:
        return cls(creation.full((0,), 0, dtype), creation.full((0, rank + 1), 0, dtypes.int64))

    @property
    def length(self) -> Dim:
        return self.layout.type.shape[0]

    @property
    def rank(self) -> int:
        return scalar.fixed(self.layout.type.shape[1], "The rank of a list's items") - 1

    def append(self, item: Tensor) -> RaggedList:
        row = movement.stack(
            [creation.size_value(d) for d in self.data.type.shape + item.type.shape]
        )
        flat = movement.reshape_unchecked(item, (item.type.size,))
        return RaggedList(
            movement.concat([self.data, flat]), UniformList(self.layout).append(row).items
        )

    def _sizes(self, row: Tensor) -> list[Dim]:
        return [scalar.as_size(row[index], signed=False) for index in range(self.rank + 1)]

    def get(self, position: Tensor) -> Tensor:
        offset, *shape = self._sizes(UniformList(self.layout).get(position))
        flat = movement.narrow(self.data, 0, offset, sizes.product(shape))
        return movement.reshape_unchecked(flat, shape)

    def without_last(self) -> RaggedList:
        end = self._sizes(UniformList(self.layout).get(creation.size_value(self.length - 1)))[0]
        layout = movement.narrow(self.layout, 0, 0, self.length - 1)
        return RaggedList(movement.narrow(self.data, 0, 0, end), layout)

    def _shared_sizes(self, axes: Sequence[int], verb: str) -> list[Dim]:
        """The first item's shape, after checking that all items agree with it on these axes."""
        checks.require_at_least(self.length, 1, f"An empty list cannot be {verb}.")
        first = self.layout[0]
        for axis in axes:
            same = reductions.all(self.layout[:, axis + 1] == first[axis + 1])
            checks.check(same, ShapeError, f"Tensors that differ on axis {axis} cannot be {verb}.")
        return self._sizes(first)[1:]

    def stack(self) -> Tensor:
        shape = self._shared_sizes(range(self.rank), "stacked")
        return movement.reshape_unchecked(self.data, (self.length, *shape))

    def concat(self, axis: int) -> Tensor:
        axis = checks.normal_axis(axis, self.rank)
        shape = self._shared_sizes([a for a in range(self.rank) if a != axis], "joined")
        rest = shape[:axis] + shape[axis + 1 :]
        if axis == 0:
            total = scalar.as_size(reductions.sum(self.layout[:, 1]), signed=False)
            return movement.reshape_unchecked(self.data, (total, *rest))

        def join_next(position: Tensor, state: list[Tensor]) -> tuple[bool, list[Tensor]]:
            item = movement.move_axis(self.get(position), axis, 0)
            item = movement.reshape_unchecked(item, (item.type.shape[0], *rest))
            return True, [movement.concat([state[0], item])]

        start = creation.full((0, *rest), 0, self.data.dtype)
        _, (joined,) = loop(join_next, [start], limit=self.length, varying={(0, 0)})
        return movement.move_axis(joined, 0, axis)
