"""Sequences and optionals. Whether an optional holds a value is known when the graph is built."""

from __future__ import annotations

from typing import Any

from onnx import TensorProto

from hybridize._errors import ArgumentError, DTypeError
from hybridize._formats.onnx.read import known, protos, sequences
from hybridize._formats.onnx.read.operators.control_flow import row
from hybridize._formats.onnx.read.operators.shapes import split_by
from hybridize._formats.onnx.read.registry import converts
from hybridize._formats.onnx.read.sequences import AnySequence, FixedSequence, RunTimeSequence
from hybridize._ir import Dim, dtypes, sizes
from hybridize._ops import Tensor, checks, control, creation, dispatch, gathering, movement, scalar
from hybridize._ops.elementwise import astype, minimum, where
from hybridize._ops.reductions import Cumulative, sum
from hybridize.nn._functional import arrays

# A longer split is made by a loop, so that the graph stays small.
_MOST_FIXED_ITEMS = 256


@converts("Optional")
def optional(value: Any = None, *, type: Any = None) -> list[Any]:
    return [value]


@converts("OptionalHasElement")
def optional_has_element(value: Any = None) -> Tensor:
    return creation.number(value is not None, dtypes.bool_)


@converts("OptionalGetElement")
def optional_get_element(value: Any) -> Any:
    if value is None:
        raise ArgumentError("The optional is empty.")
    return value


@converts("SequenceEmpty")
def sequence_empty(*, dtype: int = TensorProto.FLOAT) -> FixedSequence:
    return FixedSequence((), protos.to_dtype(dtype))


@converts("SequenceConstruct")
def sequence_construct(*items: Tensor) -> FixedSequence:
    return FixedSequence(items, items[0].dtype)


@converts("SequenceLength")
def sequence_length(sequence: AnySequence) -> Tensor:
    return creation.size_value(sequence.length)


def _fixed_position(sequence: AnySequence, position: Tensor | None, extra: int = 0) -> int | None:
    """The position, where it and the items are known and it is in range."""
    if not isinstance(sequence, FixedSequence):
        return None
    count = len(sequence.items)
    index = count - 1 + extra if position is None else known.single(position)
    if index is None or not -count <= index < count + extra:
        return None
    return int(index + count if index < 0 else index)


def _position(position: Tensor | None, length: Dim, extra: int = 0) -> Tensor:
    count = creation.size_value(length)
    index = count - 1 + extra if position is None else movement.reshape(position, ())
    index = astype(index, dtypes.int64)
    message = "Position {} is out of range for a sequence."
    return gathering.valid_indices(
        where(index < 0, index + count, index), length + extra, wraps=False, message=message
    )


def _at_run_time(sequence: AnySequence) -> RunTimeSequence:
    # A loop's first conversion sees an empty sequence whose rank is not known yet.
    return sequences.at_run_time(sequence, sequence.outline or ())


@converts("SequenceAt")
def sequence_at(sequence: AnySequence, position: Tensor) -> Tensor:
    fixed = _fixed_position(sequence, position)
    if isinstance(sequence, FixedSequence) and fixed is not None:
        return sequence.items[fixed]
    return _at_run_time(sequence).get(_position(position, sequence.length))


@converts("SequenceInsert")
def sequence_insert(sequence: AnySequence, item: Tensor, position: Tensor | None = None) -> Any:
    if item.dtype != sequence.dtype:
        raise DTypeError(f"A sequence of {sequence.dtype} cannot hold a tensor of {item.dtype}.")
    fixed = _fixed_position(sequence, position, extra=1)
    if isinstance(sequence, FixedSequence) and fixed is not None:
        return FixedSequence((*sequence.items[:fixed], item, *sequence.items[fixed:]), item.dtype)
    outline = sequences.common_outline([sequence.outline, item.type.shape]) or ()
    old = sequences.at_run_time(sequence, outline)
    if position is None:
        return RunTimeSequence(old.items.append(item), outline)
    at = _position(position, old.length, extra=1)

    def pick(i: Tensor) -> Tensor:
        source = where(i < at, i, i - 1)
        return control.branch(i == at, lambda: [item], lambda: [old.get(source)])[0]

    return sequences.generate(old.length + 1, pick, item.dtype, outline)


@converts("SequenceErase")
def sequence_erase(sequence: AnySequence, position: Tensor | None = None) -> AnySequence:
    fixed = _fixed_position(sequence, position)
    if isinstance(sequence, FixedSequence) and fixed is not None:
        return FixedSequence(sequence.items[:fixed] + sequence.items[fixed + 1 :], sequence.dtype)
    old = _at_run_time(sequence)
    at = _position(position, sequence.length)
    return sequences.generate(
        old.length - 1, lambda i: old.get(where(i < at, i, i + 1)), old.dtype, old.outline
    )


@converts("ConcatFromSequence", name="concat")
def concat_from_sequence(sequence: AnySequence, *, axis: int, new_axis: int = 0) -> Tensor:
    if isinstance(sequence, FixedSequence):
        return (movement.stack if new_axis else movement.concat)(sequence.items, axis)
    outline = list(sequence.outline)
    axis = checks.normal_axis(axis, len(outline) + new_axis)
    if new_axis:
        stacked = sequences.with_outline(sequence.items.stack(), (None, *outline))
        return movement.move_axis(stacked, 0, axis)
    outline[axis] = None
    return sequences.with_outline(sequence.items.concat(axis), tuple(outline))


def _lengths(size: Dim, split: Tensor | None) -> Tensor:
    if split is not None and split.ndim:
        return astype(split, dtypes.int64)
    each = 1 if split is None else known.dim(split, "split")
    checks.require_at_least(each, 1, "A sequence's items cannot have the size {}.", each)
    starts = creation.iota(sizes.ceil_div(size, each)) * creation.size_value(each)
    return minimum(creation.size_value(size) - starts, creation.size_value(each))


@converts("SplitToSequence", name="split")
def split_to_sequence(
    x: Tensor, split: Tensor | None = None, *, axis: int = 0, keepdims: int = 1
) -> AnySequence:
    axis = checks.normal_axis(axis, x.ndim)
    size = x.type.shape[axis]
    dropped = [axis] if split is None and not keepdims else []
    lengths = _lengths(size, split)
    count = lengths.type.size
    if isinstance(count, int) and count <= _MOST_FIXED_ITEMS:
        parts = split_by(x, axis, known.shape(lengths, "split"))
        return FixedSequence(tuple(arrays.squeeze(part, dropped) for part in parts), x.dtype)
    total = scalar.as_size(sum(lengths))
    checks.require_equal(total, size, "Parts of total size {} were cut from {}.", total, size)
    starts = dispatch.apply(Cumulative("sum", 0), lengths) - lengths

    def part(i: Tensor) -> Tensor:
        length = 1 if split is None else scalar.as_size(row(lengths, i))
        return arrays.squeeze(
            movement.narrow(x, axis, scalar.as_size(row(starts, i)), length), dropped
        )

    outline: list[Dim | None] = list(x.type.shape)
    outline[axis : axis + 1] = [] if dropped else [1 if split is None else None]
    return sequences.generate(count, part, x.dtype, tuple(outline))
