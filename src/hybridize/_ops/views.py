"""Views that write through, for front ends whose tensors share memory. The graph stays pure.

A view is a base and a movement of it. A write updates the base through that movement, and a read
makes the movement again if the base has changed.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from hybridize._ir import Value
from hybridize._ops import creation, movement
from hybridize._ops.op import Array
from hybridize._ops.tensor import Tensor


@dataclass(frozen=True)
class View:
    base: Tensor
    # What the base held when the view's own value was taken from it.
    seen: Array | Value
    move: Callable[[Tensor], Tensor]
    # `(base, new)` to the updated base, where that has a quicker way than a scatter.
    put_back: Callable[[Tensor, Tensor], Tensor] | None = None

    def base_with(self, new: Tensor) -> Tensor:
        """What the base holds once `new` has been written to the view."""
        base = self.base._snapshot()
        if self.put_back is not None:
            return self.put_back(base, new)
        shape, size = base.type.shape, base.type.size
        places = self.move(movement.reshape_unchecked(creation.iota(size), shape))
        flat = movement.reshape_unchecked(base, (size,))._snapshot()
        flat[places] = new
        return movement.reshape_unchecked(flat, shape)
