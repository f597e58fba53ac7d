"""Views that write through, for front ends whose tensors share memory. The graph stays pure.

A view is a base and a movement of it. A write updates the base through that movement, and a read
makes the movement again if the base has changed.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from hybridize._errors import ArgumentError
from hybridize._ir import Shape, Value, dtypes
from hybridize._ops import checks, creation, dispatch, gathering, movement, reductions
from hybridize._ops.op import Array
from hybridize._ops.tensor import Tensor

_OVERLAP = (
    "This writes to memory that it also reads at other positions, so the result depends on the "
    "order of the writes. Read from a clone()."
)


@dataclass(frozen=True)
class View:
    base: Tensor
    # What the base held when the view's own value was taken from it.
    seen: Array | Value
    move: Callable[[Tensor], Tensor]
    # `(base, new)` to the updated base, where that has a quicker way than a scatter.
    put_back: Callable[[Tensor, Tensor], Tensor] | None = None
    # In elements, where they are known.
    strides: Shape | None = None
    # Views of one base with equal patterns are either the same or apart, as two of its rows are.
    pattern: object = None
    # A write to it changes the base as if gradients were off.
    is_detached: bool = False

    def base_with(self, new: Tensor) -> Tensor:
        """What the base holds once `new` has been written to the view."""
        base = self.base._snapshot()
        if self.put_back is not None:
            return self.put_back(base, new)
        return with_moved(base, self.move, new)


def reshaped_back(base: Tensor, new: Tensor) -> Tensor:
    return movement.reshape_unchecked(new, base.type.shape)


def _numbered(x: Tensor) -> Tensor:
    return movement.reshape_unchecked(creation.iota(x.type.size), x.type.shape)


def with_moved(x: Tensor, move: Callable[[Tensor], Tensor], new: Tensor) -> Tensor:
    """`x` with `new` at the places that `move` reads."""
    flat = movement.reshape_unchecked(x, (x.type.size,))
    written = dispatch.apply(gathering.Scatter(0, False), flat, move(_numbered(x)), new)
    return movement.reshape_unchecked(written, x.type.shape)


def _lineage(views: Mapping[Tensor, View], x: Tensor) -> list[Tensor]:
    """The owner of the memory, and each view on the way to `x`."""
    return [*_lineage(views, views[x].base), x] if x in views else [x]


def _places(views: Mapping[Tensor, View], lineage: list[Tensor]) -> Tensor:
    places = _numbered(lineage[0])
    for view in lineage[1:]:
        places = views[view].move(places)
    return places


def require_apart(views: Mapping[Tensor, View], target: Tensor, source: Tensor) -> None:
    """Each element that is both written and read must be read for its own new value alone."""
    written, read = _lineage(views, target), _lineage(views, source)
    if target is source or written[0] is not read[0] or not (target.ndim and source.ndim):
        return
    if target in views and source in views:
        a, b = views[target], views[source]
        if a.base is b.base and a.pattern is not None and a.pattern == b.pattern:
            return
    writers = creation.full((written[0].type.size,), -1, dtypes.int64)
    order = _numbered(target)
    writers = dispatch.apply(gathering.Scatter(0, False), writers, _places(views, written), order)
    met = dispatch.apply(gathering.Take(0), writers, _places(views, read))
    checks.check(reductions.all((met < 0) | (met == order)), ArgumentError, _OVERLAP)
