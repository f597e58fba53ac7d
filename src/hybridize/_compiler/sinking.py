"""Applying an op beneath the transposes and reshapes of its operands, so that those come after it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from hybridize._compiler.options import TO_FIRST
from hybridize._compiler.placement import POINTWISE, behind
from hybridize._compiler.simplify import made_by, source_of
from hybridize._ir import Dim, Shape, Value, sizes
from hybridize._ops import dispatch, movement
from hybridize._ops.gathering import Take
from hybridize._ops.movement import BroadcastTo, Concat, Reshape, Slice, Transpose, UpdateSlice
from hybridize._ops.op import Op
from hybridize._ops.products import MatMul
from hybridize._ops.reductions import Reduce
from hybridize._ops.tensor import Tensor, value_of

PASSABLE = (*POINTWISE, Reduce, Take, Concat, Slice, UpdateSlice, BroadcastTo, Reshape, Transpose)

# Whether to go beneath the reshape of this value, which the operand at this position is.
Wanted = Callable[[int, Value], bool]


def permuted(items: Sequence[Any], order: Sequence[int]) -> tuple[Any, ...]:
    return tuple(items[axis] for axis in order)


def _is_less(a: Dim, b: Dim) -> bool:
    if isinstance(a, int) and isinstance(b, int):
        return a < b
    return a != 0 and sizes.exact_quotient(b, a) is not None


def _matched_axes(old: Shape, new: Shape) -> list[tuple[list[int], list[int]]] | None:
    """The shortest runs of axes that a reshape turns into each other. Sizes of 1 are in none.

    The last two runs take what is left, so their sizes may differ where there are no elements.
    """
    left, right = ([axis for axis, n in enumerate(shape) if n != 1] for shape in (old, new))
    runs = []
    while left and right:
        ours, theirs = [left.pop(0)], [right.pop(0)]
        while left or right:
            a, b = sizes.product(permuted(old, ours)), sizes.product(permuted(new, theirs))
            if a == b:
                break
            run, rest = (ours, left) if left and (not right or _is_less(a, b)) else (theirs, right)
            run.append(rest.pop(0))
        runs.append((ours, theirs))
    return None if left or right else runs


def _reshaped(x: Tensor, shape: Shape) -> Tensor | None:
    """A reshape of a transpose, if what it merges lies together in memory."""
    assert x._trace is not None
    value = value_of(x)
    # A check since the transpose may have settled a size, and given the value that type.
    value = source_of(value) if made_by(value, Reshape) else value
    transpose, old = made_by(value, Transpose), x._trace.refine_type(value.type).shape
    if transpose is None or (runs := _matched_axes(old, shape)) is None:
        return None
    runs.sort(key=lambda run: transpose.axes[run[0][0]])
    places = [transpose.axes[axis] for ours, _ in runs for axis in ours]
    if places != sorted(places):
        return None
    order = [axis for axis, size in enumerate(shape) if size == 1]
    order += [axis for _, theirs in runs for axis in theirs]
    inner = movement.reshape_unchecked(x._trace.wrap(source_of(value)), permuted(shape, order))
    return movement.transpose(inner, movement.inverse_order(order))


def _common_factors(old: Shape, new: Shape) -> list[tuple[Dim, int, int]] | None:
    """The sizes that both shapes are merges of, each with its axis in the one and in the other."""
    left, right = ([[n, axis] for axis, n in enumerate(shape) if n != 1] for shape in (old, new))
    factors: list[Any] = []
    while left and right:
        a, b = left[0][0], right[0][0]
        size = a if _is_less(a, b) else b
        factors.append((size, left[0][1], right[0][1]))
        for rest in (left, right):
            if size == 0 or (quotient := sizes.exact_quotient(rest[0][0], size)) is None:
                return None
            rest[0][0] = quotient
            if quotient == 1:
                del rest[0]
    return None if left or right else factors


def transposed_once(x: Tensor, axes: Sequence[int]) -> Tensor:
    """A transpose. After a reshape of a transpose, which is a copy, the two make one copy."""
    value, trace = value_of(x), x._trace
    earlier = made_by(value, Reshape) and made_by(source_of(value), Transpose)
    factors = earlier and _common_factors(source_of(value).shape, value.shape)
    if not factors or trace is None:
        return movement.transpose(x, axes)
    stored = sorted(range(len(factors)), key=lambda n: earlier.axes[factors[n][1]])
    wanted = sorted(range(len(factors)), key=lambda n: axes.index(factors[n][2]))
    source = trace.wrap(source_of(source_of(value)))
    fine = movement.reshape_unchecked(source, [factors[n][0] for n in stored])
    moved = movement.transpose(fine, [stored.index(n) for n in wanted])
    return movement.reshape_unchecked(moved, permuted(x.type.shape, axes))


def beneath_transpose(op: Op, axes: Sequence[int]) -> Op:
    """The op that does the same before this transpose. A reshape must keep the rank."""
    if isinstance(op, Reduce):
        return Reduce(op.kind, tuple(sorted(permuted(axes, op.axes))))
    if isinstance(op, Concat | Take):
        return type(op)(axes[op.axis])
    if isinstance(op, Slice | UpdateSlice | BroadcastTo | Reshape):
        back = movement.inverse_order(axes)
        return type(op)(*(permuted(shape, back) for shape in op.attributes().values()))
    return op


def _leading_order(op: Op, operands: Sequence[Tensor], rank: int) -> tuple[int, ...] | None:
    """The transpose that the op can go beneath. Channels last has the first claim."""
    if isinstance(op, Take):
        operands = operands[:1] if operands[1].ndim == 1 else ()
    if isinstance(op, UpdateSlice) and not made_by(value_of(operands[0]), BroadcastTo):
        operands = operands[:1]  # or the whole base would be copied for each update
    found = [made_by(value_of(x), Transpose) for x in operands if x.ndim == rank]
    orders = [transpose.axes for transpose in found if transpose is not None]
    if TO_FIRST in orders:
        return TO_FIRST
    # Or a transformer's residual would keep an image's order, and be transposed in each layer.
    follows_product = any(made_by(behind(value_of(x), POINTWISE), MatMul) for x in operands)
    return next((axes for axes in orders if axes[-1] == rank - 1 or not follows_product), None)


def _unreshaped(x: Tensor, outer: Shape, inner: Shape) -> Tensor | None:
    """An operand that broadcasts to `outer`, as one that broadcasts to `inner`."""
    if not x.ndim or (runs := _matched_axes(inner, outer)) is None:
        return None if x.ndim else x
    own, shape = (1,) * (len(outer) - x.ndim) + x.type.shape, list(inner)
    for ours, theirs in runs:
        if set(permuted(own, theirs)) == {1}:
            shape = [1 if axis in ours else size for axis, size in enumerate(shape)]
        elif permuted(own, theirs) != permuted(outer, theirs):
            return None
    return movement.reshape_unchecked(x, shape) if sizes.product(shape) == x.type.size else None


def _beneath_reshape(op: Op, operands: Sequence[Tensor], is_wanted: Wanted) -> Tensor | None:
    shape = op.infer(*(x.type for x in operands)).shape
    for at, x in enumerate(operands):
        value = value_of(x)
        if x.type.shape == shape and made_by(value, Reshape) and is_wanted(at, source_of(value)):
            inner: list[Any] = [_unreshaped(y, shape, source_of(value).shape) for y in operands]
            if all(y is not None for y in inner):
                return movement.reshape_unchecked(dispatch.apply(op, *inner), shape)
    return None


def sunk(op: Op, operands: Sequence[Tensor], rank: int, is_wanted: Wanted) -> Tensor:
    """The result, of this rank, of an op that is `PASSABLE`."""
    found = None
    if isinstance(op, Reshape):
        found = _reshaped(operands[0], op.shape)
    elif isinstance(op, Transpose):
        found = transposed_once(operands[0], op.axes)
    elif axes := _leading_order(op, operands, rank):
        back, count = movement.inverse_order(axes), 1 if isinstance(op, Take) else len(operands)
        moved = [
            movement.transpose(movement.with_rank(x, rank), back) if x.ndim else x
            for x in operands[:count]
        ]
        inner = _applied(beneath_transpose(op, axes), [*moved, *operands[count:]], is_wanted)
        found = movement.transpose(inner, axes)
    return _applied(op, operands, is_wanted) if found is None else found


def _applied(op: Op, operands: Sequence[Tensor], is_wanted: Wanted) -> Tensor:
    found = _beneath_reshape(op, operands, is_wanted) if isinstance(op, POINTWISE) else None
    return dispatch.apply(op, *operands) if found is None else found
