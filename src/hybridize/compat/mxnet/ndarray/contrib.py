"""Explicit control flow, and the `_contrib_` operators.

The loops are plain Python, which capture turns into the loops of a graph.
"""

from __future__ import annotations

from typing import Any

import hybridize as hz
from hybridize._errors import ArgumentError, ShapeError
from hybridize.compat._common import check_arguments, listed, module_hooks
from hybridize.compat.mxnet import _operators, autograd
from hybridize.compat.mxnet._array import NDArray, function_for, unwrap
from hybridize.compat.mxnet._recording import flags, gradient_mode, is_capturing

__all__ = ["cond", "foreach", "isfinite", "isinf", "isnan", "while_loop"]


def _stacked(rows: Any, axis: int = 0) -> NDArray:
    with gradient_mode():
        return type(rows[0])(hz.stack(unwrap(rows), axis=axis))


def _sized(column: NDArray, count: Any) -> NDArray:
    """A graph does not know by itself how many rows a loop has appended."""
    with gradient_mode():
        return type(column)(hz.reshape(column.tensor, (count, *column.shape[1:])).clone())


def _row(data: Any, index: Any) -> Any:
    return data[index] if isinstance(data, NDArray) else [_row(part, index) for part in data]


def _columns(rows: list[Any], last: Any, count: Any = None) -> Any:
    """Stack the outputs of all the steps, which have the structure of the last one."""
    if isinstance(last, NDArray):
        return _stacked(rows) if count is None else _sized(_stacked(rows), count)
    return [_columns([row[place] for row in rows], part, count) for place, part in enumerate(last)]


def cond(pred: Any, then_func: Any, else_func: Any, name: Any = None) -> Any:
    return then_func() if pred else else_func()


def foreach(body: Any, data: Any, init_states: Any, name: Any = None) -> tuple[Any, Any]:
    steps = listed(data)[0].shape[0]
    for part in listed(data):
        if part.shape[0] != steps:
            raise ShapeError("foreach needs arrays of one length. Slice or pad them.")
    output, states = body(_row(data, 0), init_states)
    rows = [output]
    for index in range(1, steps):
        row, states = body(_row(data, index), states)
        rows.append(row)
    return _columns(rows, output, steps), states


def _zeros(sample: Any) -> Any:
    return sample.zeros_like() if isinstance(sample, NDArray) else [_zeros(part) for part in sample]


def _padded(column: Any, length: int) -> Any:
    """Drop the first row, which only gave the shape, and fill up with zeros."""
    if not isinstance(column, NDArray):
        return [_padded(part, length) for part in column]
    widths = [(0, length + 1 - column.shape[0])] + [(0, 0)] * (column.ndim - 1)
    return NDArray(hz.pad(column.tensor, widths))[1:].copy()


def while_loop(
    cond: Any, func: Any, loop_vars: Any, max_iterations: int | None = None, name: Any = None
) -> tuple[Any, Any]:
    """The outputs have `max_iterations` rows. Those that the loop did not reach are zero."""
    if max_iterations is None:
        raise ArgumentError("while_loop needs max_iterations, the length of its outputs.")

    is_bare, state = isinstance(loop_vars, NDArray), listed(loop_vars)
    # One step shows the outputs' shapes, which are needed even if the loop never runs.
    with autograd.pause():
        sample, _ = func(*state)
    rows = [] if sample is None else [_zeros(sample)]
    count = 0
    while count < max_iterations and cond(*state):
        output, new = func(*state)
        state, count = listed(new), count + 1
        if sample is not None:
            rows.append(output)
    # Outside a hybrid block, MXNet gives no outputs for no steps.
    is_empty = sample is None or (not is_capturing() and not flags().on_arrays and count == 0)
    outputs = [] if is_empty else _padded(_columns(rows, sample), max_iterations)
    return outputs, state[0] if is_bare else state


def isnan(data: NDArray) -> Any:
    return data != data


def isinf(data: NDArray) -> Any:
    return data.abs() == float("inf")


def isfinite(data: NDArray) -> Any:
    return data.abs() < float("inf")


check_arguments(globals())
_GENERATED = _operators.exposed("_contrib_", function_for)
globals().update(_GENERATED)
__all__ += list(_GENERATED)
__getattr__, __dir__ = module_hooks(__name__)
