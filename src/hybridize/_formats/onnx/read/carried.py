"""Values on their way through a branch or a loop, whose regions carry only tensors."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from hybridize._errors import UnsupportedError
from hybridize._formats.onnx.read import sequences
from hybridize._formats.onnx.read.known import current_trace
from hybridize._formats.onnx.read.sequences import FixedSequence, Outline, RunTimeSequence
from hybridize._ir import DType, Size
from hybridize._ops import Tensor
from hybridize._ops.lists import RaggedList


class TensorForm(NamedTuple):
    dtype: DType
    rank: int


class SequenceForm(NamedTuple):
    dtype: DType
    outline: Outline | None


Form = TensorForm | SequenceForm | None


class MismatchError(UnsupportedError):
    """One name stands for values that no single graph type describes."""


def is_visible(size: Size) -> bool:
    trace = current_trace()
    return all(trace.is_visible(trace.definitions[symbol]) for symbol in size.symbols)


def form_of(value: Any) -> Form:
    if isinstance(value, Tensor):
        return TensorForm(value.dtype, value.ndim)
    return None if value is None else SequenceForm(value.dtype, value.outline)


def joined(a: Form, b: Form) -> Form:
    """The form that holds either, in the sizes of the current block."""
    if isinstance(a, SequenceForm) and isinstance(b, SequenceForm) and a.dtype == b.dtype:
        outline = sequences.common_outline([a.outline, b.outline])
        return SequenceForm(a.dtype, outline and sequences.restricted(outline, is_visible))
    if a != b:
        raise MismatchError(
            f"A value is {_described(a)} on one path and {_described(b)} on another."
        )
    return a


def _described(form: Form) -> str:
    if isinstance(form, TensorForm):
        return f"{form.dtype} with {form.rank} axes"
    return "absent" if form is None else f"a sequence of {form.dtype}"


def flatten(values: Sequence[Any], forms: Sequence[Form]) -> list[Tensor]:
    tensors = []
    for value, form in zip(values, forms, strict=True):
        if isinstance(form, TensorForm):
            tensors.append(value)
        elif form is not None and form.outline is not None:
            tensors += sequences.at_run_time(value, form.outline).items
    return tensors


def _restore(tensors: Iterator[Tensor], form: Form) -> Any:
    if not isinstance(form, SequenceForm):
        return None if form is None else next(tensors)
    if form.outline is None:
        return FixedSequence((), form.dtype)
    return RunTimeSequence(RaggedList(next(tensors), next(tensors)), form.outline)


def unflatten(tensors: Sequence[Tensor], forms: Sequence[Form]) -> list[Any]:
    remaining = iter(tensors)
    return [_restore(remaining, form) for form in forms]
