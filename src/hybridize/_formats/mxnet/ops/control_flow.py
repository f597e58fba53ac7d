"""`cond`, `foreach` and `while_loop` over flat lists of tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from hybridize._errors import ArgumentError
from hybridize._ir import TensorType, dtypes, sizes
from hybridize._ops import Tensor, checks, control, creation, movement
from hybridize._ops.lists import UniformList
from hybridize._ops.mode import mode
from hybridize.nn._functional.arrays import truth

# What one step gives: the values to stack, and the new state.
Step = tuple[list[Tensor], list[Tensor]]


def cond(predicate: Tensor, then: control.Arm, otherwise: control.Arm) -> list[Tensor]:
    return control.branch(truth(predicate), then, otherwise)


def _preview(step: Callable[[], Step]) -> list[list[TensorType]]:
    """The types that a step gives, found in a region that is then thrown away."""
    trace = mode.trace
    if trace is None:
        return [[x.type for x in part] for part in step()]
    mark = len(trace.writes)
    try:
        with trace.inside(trace.new_block()):
            types = [[x.type for x in part] for part in step()]
    finally:
        trace.undo_writes(mark)
    symbols = sizes.symbols_in(size for part in types for type in part for size in type.shape)
    if not all(trace.is_visible(trace.definitions[symbol]) for symbol in symbols):
        raise ArgumentError("The shapes that a loop's body gives may not depend on the data.")
    return types


def _repeat(
    step: Callable[[Tensor, list[Tensor]], Step],
    state: Sequence[Tensor],
    limit: Any,
    go_on: Callable[[list[Tensor]], Any],
) -> Step:
    rows, final = _preview(lambda: step(creation.number(0, dtypes.int64), list(state)))
    # An initial state with an inferred size has a 1 there, until the body shows the real one.
    state = [movement.broadcast_to(x, type.shape) for x, type in zip(state, final, strict=True)]

    def body(index: Tensor, carried: list[Tensor]) -> tuple[Any, list[Tensor]]:
        outputs, new = step(index, carried[len(rows) :])
        stacks = [UniformList(s).append(x).items for s, x in zip(carried, outputs, strict=False)]
        return go_on(new), stacks + new

    start = [UniformList.empty(type).items for type in rows] + state
    growing = {(index, 0) for index in range(len(rows))}
    _, results = control.loop(body, start, limit=limit, go_on=go_on(state), varying=growing)
    return results[: len(rows)], results[len(rows) :]


def foreach(
    body: Callable[[list[Tensor], list[Tensor]], Step], data: list[Tensor], state: list[Tensor]
) -> Step:
    steps = data[0].type.shape[0]
    for x in data:
        checks.require_equal(x.type.shape[0], steps, "foreach needs data of one length.")
    outputs, last = _repeat(
        lambda index, old: body([UniformList(x).get(index) for x in data], old),
        state,
        steps,
        lambda _: True,
    )
    return [movement.reshape_unchecked(x, (steps, *x.type.shape[1:])) for x in outputs], last


def while_loop(
    condition: Callable[[list[Tensor]], Tensor],
    body: Callable[[list[Tensor]], Step],
    state: list[Tensor],
    max_iterations: int,
) -> Step:
    """The outputs have `max_iterations` rows. Those that the loop did not reach are zero."""
    outputs, last = _repeat(
        lambda _, old: body(old), state, max_iterations, lambda new: truth(condition(new))
    )

    def filled(x: Tensor) -> Tensor:
        zeros = (0,) * x.ndim
        return movement.pad(x, zeros, (max_iterations - x.type.shape[0], *zeros[1:]))

    return [filled(x) for x in outputs], last
