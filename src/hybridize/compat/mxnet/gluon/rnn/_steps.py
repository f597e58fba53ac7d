"""A sequence as the cells scan it: one time-major array, or a list of symbols."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from hybridize._errors import ShapeError
from hybridize.compat._common import only
from hybridize.compat.mxnet import symbol
from hybridize.compat.mxnet._array import NDArray
from hybridize.compat.mxnet.ndarray.contrib import _stacked
from hybridize.compat.mxnet.symbol._symbol import has_symbols


def count(steps: Any) -> Any:
    return steps.shape[0] if isinstance(steps, NDArray) else len(steps)


def _split(whole: Any, length: int, axis: int) -> list[Any]:
    return list(whole.split(num_outputs=length, axis=axis, squeeze_axis=True)._parts())


def steps_of(length: Any, inputs: Any, layout: str) -> Any:
    only("unroll", "layout", layout, "NTC", "TNC")
    if isinstance(inputs, NDArray):
        steps = inputs.swapaxes(0, layout.index("T"))
    elif isinstance(inputs, symbol.Symbol):
        steps = _split(inputs, length, layout.index("T"))
    else:
        steps = list(inputs) if has_symbols(inputs) else _stacked(inputs)
    if length is not None and count(steps) != length:
        raise ShapeError(
            f"unroll was given length={length}, but the inputs have {count(steps)} steps."
        )
    return steps


def gathered(outputs: list[Any], like: Any) -> Any:
    return _stacked(outputs) if isinstance(like, NDArray) else outputs


def merged(steps: Any, axis: int = 0) -> Any:
    return (
        steps.swapaxes(0, axis) if isinstance(steps, NDArray) else symbol.stack(*steps, axis=axis)
    )


def changed(steps: Any, change: Callable[[Any], Any]) -> Any:
    """Apply a function of the whole time-major sequence."""
    if isinstance(steps, NDArray):
        return change(steps)
    return _split(change(merged(steps)), len(steps), 0)


def along_lengths(op: Any, steps: Any, lengths: Any) -> Any:
    return changed(steps, lambda x: op(x, lengths, use_sequence_length=lengths is not None))
