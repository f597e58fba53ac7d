"""The kinds of view that the rows are made of, each with its quickest way to write back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NoReturn

from hybridize._errors import CaptureError
from hybridize._ir import Dim
from hybridize._ops import dispatch, movement
from hybridize._ops.tensor import Tensor
from hybridize._torch.table import add_view, capture_trace


def view_of(
    base: Tensor,
    move: Callable[[Tensor], Tensor],
    put_back: Callable[[Tensor, Tensor], Tensor] | None = None,
    *,
    keeps_order: bool = False,
) -> Tensor:
    """`move(base)`, sharing its memory. With `keeps_order` it is contiguous if the base is."""
    view = move(base._snapshot())._snapshot()
    add_view(view, base, move, put_back)
    if keeps_order and capture_trace().is_dense(base):
        capture_trace().dense.add(view)
    return view


def permuted(x: Tensor, order: Sequence[int]) -> Tensor:
    long_axes = [axis for axis in order if x.type.shape[axis] != 1]
    return view_of(
        x,
        lambda base: movement.transpose(base, order),
        lambda base, new: movement.transpose(new, movement.inverse_order(order)),
        keeps_order=long_axes == sorted(long_axes),
    )


def reshaped(x: Tensor, shape: Sequence[Dim]) -> Tensor:
    """For a shape that can be had without a copy, whatever the strides are."""
    return view_of(
        x,
        lambda base: movement.reshape_unchecked(base, shape),
        lambda base, new: movement.reshape_unchecked(new, base.type.shape),
        keeps_order=True,
    )


def narrowed(x: Tensor, axis: int, start: Dim, length: Dim) -> Tensor:
    starts = tuple(start if other == axis else 0 for other in range(x.ndim))
    update = movement.UpdateSlice(starts, (1,) * x.ndim)
    return view_of(
        x,
        lambda base: movement.narrow(base, axis, start, length),
        lambda base, new: dispatch.apply(update, base, new),
        keeps_order=all(size == 1 for size in x.type.shape[:axis]),
    )


def refuse_overlap(base: Tensor, new: Tensor) -> NoReturn:
    raise CaptureError(
        "Several elements of this tensor may share one place in memory, as after expand() or "
        "unfold(), so a write to it cannot be captured. Write to a clone()."
    )


def expanded(x: Tensor, shape: Sequence[Dim]) -> Tensor:
    if tuple(shape) == (1,) * (len(shape) - x.ndim) + x.type.shape:
        return reshaped(x, shape)
    return view_of(x, lambda base: movement.broadcast_to(base, shape), refuse_overlap)
