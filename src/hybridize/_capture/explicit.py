"""`cond`, `while_loop` and `foreach`.

They are plain Python, which capture interprets like the user's own. Only a graph that is built by
running the code, such as a static program, needs the second definition of each.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from hybridize._capture import structure
from hybridize._errors import ArgumentError, CaptureError
from hybridize._ir import dtypes
from hybridize._marks import trusted
from hybridize._ops import control, creation, elementwise, movement, variables
from hybridize._ops.lists import UniformList
from hybridize._ops.mode import mode
from hybridize._ops.tensor import Tensor

Function = Callable[..., Any]


def cond(pred: Any, true_fn: Function, false_fn: Function, *operands: Any) -> Any:
    """`true_fn(*operands)` if `pred` is true, else `false_fn(*operands)`."""
    if is_building(pred, operands):
        return _build(_traced_cond, pred, true_fn, false_fn, operands)
    return true_fn(*operands) if pred else false_fn(*operands)


def while_loop(test: Function, body: Function, state: Any) -> Any:
    """Repeat `state = body(state)` while `test(state)`, and return the last state.

    A tuple or a list is spread over the parameters of a function that has one for each item.
    """
    test, body = _on_state(test, state), _on_state(body, state)
    if is_building(state):
        return _build(_traced_while, test, body, state)
    while test(state):
        state = _like(state, body(state))
    return state


def foreach(body: Function, xs: Any, state: Any) -> tuple[Any, Any]:
    """Run `output, state = body(x, state)` on each row of `xs`, a tensor or a sequence of them.

    Returns the outputs, stacked, and the last state.
    """
    if is_building(xs, state):
        return _build(_traced_foreach, body, xs, state)
    several = isinstance(xs, tuple | list)
    columns = [creation.as_tensor(x) for x in (xs if several else [xs])]
    outputs = []
    for row in zip(*columns, strict=True):
        output, state = body(_as_kind_of(xs, row) if several else row[0], state)
        outputs.append(output)
    if not outputs:
        raise ArgumentError("foreach got no rows, so the shape of its outputs is not known.")
    return _stacked(outputs), state


def _as_kind_of(sample: Any, items: Any) -> Any:
    return type(sample)(*items) if hasattr(sample, "_fields") else type(sample)(items)


def _stacked(outputs: list[Any]) -> Any:
    first = outputs[0]
    if isinstance(first, tuple | list):
        columns = [_stacked([item[i] for item in outputs]) for i, _ in enumerate(first)]
        return _as_kind_of(first, columns)
    return None if first is None else movement.stack(outputs)


def _like(old: Any, new: Any) -> Any:
    """The new state in the kind of sequence that the old one is."""
    if type(old) not in (tuple, list):
        return new
    is_bare = len(old) == 1 and not isinstance(new, tuple | list)
    return type(old)([new] if is_bare else new)


def _on_state(function: Function, state: Any) -> Function:
    if isinstance(state, tuple | list) and _takes(function, len(state)):
        return lambda items: function(*items)
    return function


@trusted
def _takes(function: Function, count: int) -> bool:
    try:
        inspect.signature(function).bind(*[None] * count)
    except (TypeError, ValueError):
        return False
    return True


# The same, for a graph that is built without the interpreter.


def is_building(*values: Any) -> bool:
    return mode.trace is not None or variables.builder_of(values) is not None


def _build(function: Function, *args: Any) -> Any:
    builder = variables.builder_of(args) if mode.trace is None else None
    return function(*args) if builder is None else builder.call(function, args, {})


def _flag(value: Any) -> Tensor:
    return movement.reshape(elementwise.astype(creation.as_tensor(value), dtypes.bool_), ())


def _traced_cond(pred: Any, true_fn: Function, false_fn: Function, operands: Any) -> Any:
    layouts = []

    def arm(function: Function) -> list[Tensor]:
        leaves, layout = structure.flatten(function(*operands))
        layouts.append(layout)
        return leaves

    results = control.branch(_flag(pred), lambda: arm(true_fn), lambda: arm(false_fn))
    if layouts[0] != layouts[-1]:
        raise CaptureError("The two functions of cond must return the same structure.")
    return structure.unflatten(layouts[0], results)


def _traced_while(test: Function, body: Function, state: Any) -> Any:
    leaves, layout = structure.flatten(state)

    def trip(_: Tensor, carried: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        new = _like(state, body(structure.unflatten(layout, carried)))
        return _flag(test(new)), structure.leaves_of(layout, new, "The loop's state")

    return structure.unflatten(layout, control.loop(trip, leaves, go_on=_flag(test(state)))[1])


def _traced_foreach(body: Function, xs: Any, state: Any) -> tuple[Any, Any]:
    (columns, rows), (leaves, layout) = structure.flatten(xs), structure.flatten(state)

    def step(position: Any, carried: list[Tensor]) -> tuple[Any, list[Tensor], list[Tensor]]:
        row = structure.unflatten(rows, [column[position] for column in columns])
        output, new = body(row, structure.unflatten(layout, carried))
        parts, shown = structure.flatten(output)
        return shown, parts, structure.leaves_of(layout, new, "The loop's state")

    def trip(counter: Tensor, carried: list[Tensor]) -> tuple[bool, list[Tensor]]:
        _, parts, new = step(counter + 1, carried[: len(leaves)])
        pairs = zip(carried[len(leaves) :], parts, strict=True)
        return True, new + [UniformList(items).append(part).items for items, part in pairs]

    # The first row shows the outputs' shapes.
    shown, parts, leaves = step(0, leaves)
    start = leaves + [movement.expand_dims(part, 0) for part in parts]
    final = control.loop(trip, start, limit=columns[0].type.shape[0] - 1)[1]
    return structure.unflatten(shown, final[len(leaves) :]), structure.unflatten(layout, final)
