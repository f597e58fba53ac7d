"""The kinds of view that the rows are made of, each with its quickest way to write back.

Strides never reach the graph. They are followed only to tell whether PyTorch would copy.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NoReturn

import torch

from hybridize._capture.guards import kinds
from hybridize._capture.state.foreign import assume_contiguous
from hybridize._capture.state.signals import Restart
from hybridize._errors import CaptureError
from hybridize._ir import Dim, Shape, sizes
from hybridize._ops import dispatch, movement, scalar
from hybridize._ops.tensor import Tensor, value_of
from hybridize._ops.views import View, reshaped_back
from hybridize._torch.table import capture_trace

_STRIDES = "strides"


def _given_strides(x: Tensor) -> Shape | None:
    """An argument's strides, under a guard, once `follow_argument` has asked for them."""
    m = capture_trace().m
    origin, given = m.outside.fetched[id(x)]
    if (origin.key, _STRIDES) not in m.policy.pinned:
        return None
    if given.is_contiguous():
        assume_contiguous(m, origin, x)
        return sizes.dense_strides(x.type.shape)
    test = f"{origin.expression}.stride() == {given.stride()}"
    m.outside.guards.add(kinds.Holds(origin, f"has the strides {given.stride()}", test))
    return tuple(given.stride())


def follow_argument(x: Tensor) -> None:
    """Start again knowing the strides of the argument that `x` is part of, if there is one."""
    m = capture_trace().m
    origin, given = m.outside.fetched.get(id(m.trace.root(x)), (None, None))
    if origin and isinstance(given, torch.Tensor) and (origin.key, _STRIDES) not in m.policy.pinned:
        m.policy.pinned.add((origin.key, _STRIDES))
        raise Restart


def strides_of(x: Tensor) -> Shape | None:
    trace = capture_trace()
    if trace.is_dense(x):
        return sizes.dense_strides(x.type.shape)
    if id(x) in trace.m.outside.fetched:
        return _given_strides(x)
    strides = trace.views[x].strides if x in trace.views else None
    return None if strides is None else tuple(map(trace.refine_dim, strides))


def _are_dense(shape: Shape, strides: Shape | None) -> bool | None:
    """None if that is unknown, or depends on which of the free sizes are 0 or 1."""
    if 0 in shape or all(size == 1 for size in shape):
        return True
    if strides is None:
        return None
    rows = zip(shape, strides, sizes.dense_strides(shape), strict=True)
    gaps = [(size, stride - dense) for size, stride, dense in rows if size != 1 and stride != dense]
    if not gaps:
        return True
    is_filled = all(sizes.known_at_least(size, 1) for size in shape)
    has_gap = any(sizes.known_at_least(n, 2) and sizes.known_equal(g, 0) is False for n, g in gaps)
    return False if is_filled and has_gap else None


def is_contiguous(x: Tensor) -> bool | None:
    return _are_dense(x.type.shape, strides_of(x))


def view_of(
    base: Tensor,
    move: Callable[[Tensor], Tensor],
    put_back: Callable[[Tensor, Tensor], Tensor] | None = None,
    strides: Shape | None = None,
    **details: Any,
) -> Tensor:
    """`move(base)`, sharing its memory. `details` are further fields of `View`."""
    trace = capture_trace()
    view = move(base._snapshot())._snapshot()
    trace.add_view(view, View(base, trace.read(base), move, put_back, strides, **details))
    if _are_dense(view.type.shape, strides):
        trace.dense.add(view)
    return view


def permuted(x: Tensor, order: Sequence[int]) -> Tensor:
    strides = strides_of(x)
    return view_of(
        x,
        lambda base: movement.transpose(base, order),
        lambda base, new: movement.transpose(new, movement.inverse_order(order)),
        strides and tuple(strides[axis] for axis in order),
    )


def narrowed(x: Tensor, axis: int, start: Dim, length: Dim) -> Tensor:
    starts = tuple(start if other == axis else 0 for other in range(x.ndim))
    update = movement.UpdateSlice(starts, (1,) * x.ndim)
    return view_of(
        x,
        lambda base: movement.narrow(base, axis, start, length),
        lambda base, new: dispatch.apply(update, base, new),
        strides_of(x),
    )


def refuse_overlap(base: Tensor, new: Tensor) -> NoReturn:
    raise CaptureError(
        "Several elements of this tensor may share one place in memory, as after expand() or "
        "unfold(), so a write to it cannot be captured. Write to a clone()."
    )


def expanded(x: Tensor, shape: Sequence[Dim]) -> Tensor:
    added = len(shape) - x.ndim
    if tuple(shape) == (1,) * added + x.type.shape:
        return reshaped(x, shape)
    return view_of(x, lambda base: movement.broadcast_to(base, shape), refuse_overlap)


def _reshaped_strides(x: Tensor, shape: Sequence[Dim]) -> Shape | None:
    """The strides of a view in this shape, if it is known that there is one."""
    if is_contiguous(x):
        return sizes.dense_strides(shape)
    strides = strides_of(x)
    if strides is None:
        return None
    if (meta := _rehearsed(x, shape)) is not None:
        return meta.stride() if meta._is_view() else None
    old = [pair for pair in zip(x.type.shape, strides, strict=True) if pair[0] != 1]
    if [size for size, _ in old] != [size for size in shape if size != 1]:
        return None
    return tuple(1 if size == 1 else old.pop(0)[1] for size in shape)


def _rehearsed(x: Tensor, shape: Sequence[Dim]) -> torch.Tensor | None:
    """PyTorch's own reshaping of a tensor without values, if all sizes and strides are numbers."""
    strides = strides_of(x)
    if strides is None or sizes.symbols_in([*x.type.shape, *strides, *shape]):
        return None
    return torch.empty_strided(x.type.shape, strides, device="meta").reshape(shape)  # type: ignore[arg-type]


def reshaped(x: Tensor, shape: Sequence[Dim]) -> Tensor:
    """For a shape that PyTorch gives without a copy."""
    return view_of(
        x,
        lambda base: movement.reshape_unchecked(base, shape),
        reshaped_back,
        _reshaped_strides(x, shape),
    )


def dense_copy(x: Tensor) -> Tensor:
    made = x._snapshot()
    capture_trace().dense.add(made)
    return made


def view_or_copy(x: Tensor, made: Tensor) -> Tensor:
    """A cell with the value `made`, which shares the memory of `x` if the strides allow it."""
    trace = capture_trace()
    made = made._snapshot()
    trace.add_possible_view(made, x)
    if not trace.m.memory.is_observable(trace.root(x)):
        return made

    # The caller may see a write, so it would be refused. The strides and fixed sizes can tell.
    def put_back(base: Tensor, new: Tensor) -> Tensor:
        follow_argument(x)
        if (strides := strides_of(x)) is not None:
            for size in (*x.type.shape, *strides):
                scalar.fixed(size, "A write to what may be a view or a copy")
        return new

    return view_of(made, lambda base: base, put_back)


def reshaped_or_copied(x: Tensor, shape: Sequence[Dim]) -> Tensor:
    keeps_axes = [n for n in x.type.shape if n != 1] == [n for n in shape if n != 1]
    if keeps_axes or _reshaped_strides(x, shape) is not None:
        return reshaped(x, shape)
    made = movement.reshape_unchecked(x, shape)
    return view_or_copy(x, made) if _rehearsed(x, shape) is None else dense_copy(made)


def become(x: Tensor, change: Callable[[Tensor], Tensor], method: str) -> Tensor:
    """Make the very cell `x` the view that `change` gives of it."""
    trace = capture_trace()
    is_shared = id(x) in trace.m.memory.aliases or any(v.base is x for v in trace.views.values())
    is_older_view = x in trace.views and value_of(x).block is not trace.block
    if is_shared or is_older_view:
        raise CaptureError(
            f"In a graph, {method}_ cannot change the shape of a tensor that has views, or of a "
            f"view from outside the branch or loop. Write x = x.{method}(...)."
        )
    old = x._snapshot()
    if trace.is_dense(x):
        trace.dense.add(old)
    if x in trace.views:
        trace.add_view(old, replace(trace.views[x], seen=trace.read(trace.views[x].base)))
    new = change(old)
    if x in trace.views:
        trace.add_view(x, trace.views[new])
        x._data = value_of(new)
    else:
        x._take_shape(new, method)
    if not trace.is_dense(new):
        trace.dense.discard(x)
    return x
