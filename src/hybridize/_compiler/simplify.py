"""Local rules that replace a node by something cheaper. None changes a NaN or an infinity."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hybridize._ir import Size, Value, sizes
from hybridize._ops import dispatch
from hybridize._ops.creation import Constant, SizeValue
from hybridize._ops.elementwise import Cast, Elementwise, Where
from hybridize._ops.mode import eagerly
from hybridize._ops.movement import BroadcastTo, Concat, Reshape, Slice, Transpose
from hybridize._ops.op import Op
from hybridize._ops.reductions import ArgSort, Reduce, SortedPrefix
from hybridize._ops.trace import Trace

Rule = Callable[..., Value | None]
_RULES: dict[type, list[Rule]] = {}


def _rule(*roots: type) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        for root in roots:
            _RULES.setdefault(root, []).append(rule)
        return rule

    return register


def simplified(trace: Trace, op: Op, operands: Sequence[Value]) -> Value | None:
    for rule in _RULES.get(type(op), ()):
        if (value := rule(trace, op, *operands)) is not None:
            return value
    return None


def made_by(value: Value, kind: type) -> Any:
    """The op that produced a value, if it is of this kind."""
    return value.producer.op if value.producer and isinstance(value.producer.op, kind) else None


def source_of(value: Value) -> Value:
    assert value.producer is not None
    return value.producer.operands[0]


def is_number(value: Value, number: float) -> bool:
    constant = made_by(value, Constant)
    return constant is not None and not value.shape and bool(constant.value == number)


@_rule(Elementwise, Where, Cast)
def _fold_scalars(trace: Trace, op: Op, *operands: Value) -> Value | None:
    constants = [None if x.shape else made_by(x, Constant) for x in operands]
    if any(constant is None for constant in constants):
        return None
    with eagerly():
        op.infer(*(x.type for x in operands))
        (array,) = dispatch.evaluate(op, [constant.value for constant in constants])  # type: ignore[union-attr]
    return trace.emit(Constant(array), ())[0]


@_rule(SizeValue)
def _fold_known_size(trace: Trace, op: SizeValue) -> Value | None:
    return None if isinstance(op.size, Size) else trace.emit(Constant(op.evaluate()), ())[0]


@_rule(Elementwise)
def _drop_identity(trace: Trace, op: Elementwise, *operands: Value) -> Value | None:
    if op.function in ("identity", "stop_gradient"):
        return operands[0]
    if op.function in ("multiply", "divide") and is_number(operands[1], 1):
        return operands[0]
    if op.function == "multiply" and is_number(operands[0], 1):
        return operands[1]
    return None


@_rule(Cast)
def _drop_cast(trace: Trace, op: Cast, x: Value) -> Value | None:
    return x if x.dtype == op.dtype else None


@_rule(Cast)
def _skip_exact_cast(trace: Trace, op: Cast, x: Value) -> Value | None:
    """An integer that a float holds exactly need not pass through it."""
    if not made_by(x, Cast) or x.dtype.kind != "f":
        return None
    own = source_of(x).dtype
    is_exact = own.kind in "iu" and own.itemsize < x.dtype.itemsize
    # From a float, a cast clamps; from an integer it wraps.
    fits = op.dtype.kind == "f" or np.can_cast(own, op.dtype)
    return trace.emit(op, [source_of(x)])[0] if is_exact and fits else None


@_rule(Reshape, BroadcastTo)
def _drop_same_shape(trace: Trace, op: Reshape | BroadcastTo, x: Value) -> Value | None:
    return x if x.shape == op.shape else None


@_rule(Reshape)
def _merge_reshapes(trace: Trace, op: Reshape, x: Value) -> Value | None:
    if not made_by(x, Reshape):
        return None
    op.infer(trace.refine_type(x.type))
    return trace.retype(source_of(x), x.type.with_shape(op.shape))


@_rule(Reshape, Transpose, Slice)
def _move_a_fill(trace: Trace, op: Op, x: Value) -> Value | None:
    """Any rearrangement of one repeated number is that number repeated."""
    if not made_by(x, BroadcastTo) or source_of(x).shape:
        return None
    return trace.emit(BroadcastTo(op.infer(trace.refine_type(x.type)).shape), [source_of(x)])[0]


@_rule(Transpose)
def _simplify_transpose(trace: Trace, op: Transpose, x: Value) -> Value | None:
    if inner := made_by(x, Transpose):
        return trace.emit(Transpose(tuple(inner.axes[a] for a in op.axes)), [source_of(x)])[0]
    moved = [axis for axis in op.axes if x.shape[axis] != 1]
    if moved != sorted(moved):
        return None
    return trace.emit(Reshape(op.infer(x.type).shape), [x])[0]


@_rule(Slice)
def _drop_whole_slice(trace: Trace, op: Slice, x: Value) -> Value | None:
    whole = op.shape == x.shape and all(s == 0 for s in op.starts) and set(op.steps) <= {1}
    return x if whole else None


@_rule(Slice)
def _select_instead_of_sorting(trace: Trace, op: Slice, x: Value) -> Value | None:
    is_prefix = op.shape[:-1] == x.shape[:-1] and set(op.starts) <= {0} and set(op.steps) <= {1}
    if not (sort := made_by(x, ArgSort)) or not is_prefix:
        return None
    return trace.emit(SortedPrefix(sort.descending, op.shape[-1]), [source_of(x)])[0]


@_rule(Concat)
def _drop_single_part(trace: Trace, op: Concat, *parts: Value) -> Value | None:
    return parts[0] if len(parts) == 1 else None


@_rule(Reduce)
def _drop_trivial_reduction(trace: Trace, op: Reduce, x: Value) -> Value | None:
    return x if sizes.product(x.shape[axis] for axis in op.axes) == 1 else None
