"""Branches and loops over flat lists of tensors, in every mode.

`branch` and `loop` take functions. `emit_if` and `emit_loop` take regions that the caller built.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hybridize._errors import CaptureError
from hybridize._ir import Block, Dim, Symbol, TensorType, Value, dtypes, sizes
from hybridize._ops import creation
from hybridize._ops.op import Op
from hybridize._ops.tensor import Tensor, trace_of, value_of, wrap
from hybridize._ops.trace import Trace

COUNTER = TensorType(dtypes.int64, ())
FLAG = TensorType(dtypes.bool_, ())
NO_LIMIT = np.iinfo(np.int64).max


@dataclass(frozen=True)
class If(Op):
    """Runs its first region if its boolean operand is true, else its second.

    A size on which the regions disagree is a new symbol in the result.
    """

    name = "if"


@dataclass(frozen=True)
class While(Op):
    """`(limit, go_on, *state) -> (trips, *state)`; its region is `(i, *state) -> (go_on, *state)`.

    The region runs for i = 0, 1, ... while `go_on` and `i < limit`. A size that changes between
    trips is a symbol defined by the region's parameter, and another defined by the result.
    """

    name = "while"


def _require_alike(a: TensorType, b: TensorType, where: str) -> None:
    if a.dtype != b.dtype or a.rank != b.rank:
        raise CaptureError(
            f"A value is {a} {where} {b}. A graph needs one dtype and one rank for it: "
            "convert or reshape one of them."
        )


def _common_size(trace: Trace, arms: Sequence[Block], dims: Sequence[Dim]) -> Dim | None:
    """A size from outside the arms that equals each arm's own, given what that arm knows."""
    for candidate in dims:
        outer = all(trace.is_visible(trace.definitions[s]) for s in sizes.symbols_in([candidate]))
        facts = (trace.scopes[arm].facts for arm in arms)
        if outer and all(
            sizes.substitute(candidate, known) == sizes.substitute(dim, known)
            for known, dim in zip(facts, dims, strict=True)
        ):
            return trace.refine_dim(candidate)
    return None


def emit_if(trace: Trace, condition: Value, arms: Sequence[Block]) -> Sequence[Value]:
    """Add an `If` whose two regions have their results set."""
    if condition.type != FLAG:
        raise CaptureError(f"A condition must be one boolean, not {condition.type}.")
    joined: dict[tuple[Dim, ...], Dim] = {}
    types = []
    for a, b in zip(arms[0].results, arms[1].results, strict=True):
        _require_alike(a.type, b.type, "in one branch, and in the other")
        pairs = list(zip(a.shape, b.shape, strict=True))
        for pair in pairs:
            if pair not in joined:
                common = _common_size(trace, arms, pair)
                joined[pair] = Symbol() if common is None else common
        types.append(a.type.with_shape(joined[pair] for pair in pairs))
    return trace.add_node(If(), [condition], types, arms).results


Arm = Callable[[], Sequence[Tensor]]


def branch(condition: Tensor, if_true: Arm, if_false: Arm) -> list[Tensor]:
    """The results of one of two functions. Their writes to tensors happen in that arm alone."""
    trace = trace_of([condition])
    if trace is None:
        return list(if_true() if condition else if_false())
    flag = trace.read(condition)
    arms = []
    outputs = []
    writes = []
    for function in (if_true, if_false):
        arms.append(trace.new_block())
        mark = len(trace.writes)
        try:
            with trace.inside(arms[-1]):
                outputs.append([result._snapshot() for result in function()])
        finally:
            writes.append(trace.undo_writes(mark))
    if len(outputs[0]) != len(outputs[1]):
        raise CaptureError(
            f"One branch gives {len(outputs[0])} values, the other {len(outputs[1])}."
        )
    count = len(outputs[0])
    cells = list(writes[0] | writes[1])
    for arm, results, written in zip(arms, outputs, writes, strict=True):
        results += [written.get(cell, cell) for cell in cells]
        arm.results = [trace.read(result) for result in results]
    wanted = [a.requires_grad or b.requires_grad for a, b in zip(*outputs, strict=True)]
    values = emit_if(trace, flag, arms)
    for cell, value, needs_grad in zip(cells, values[count:], wanted[count:], strict=True):
        trace.write(cell, trace.retype(value, trace.read(cell).type), needs_grad)
    return [trace.wrap(*pair) for pair in zip(values[:count], wanted[:count], strict=True)]


Axes = Collection[tuple[int, int]]


def open_loop(
    trace: Trace, types: Sequence[TensorType], varying: Axes
) -> tuple[Block, list[Tensor]]:
    """A loop's region and its parameters. `varying` holds (state index, axis) of changing sizes."""
    body = trace.new_block()
    parameters = [trace.parameter(COUNTER, block=body)]
    for index, type in enumerate(types):
        shape = [Symbol() if (index, a) in varying else dim for a, dim in enumerate(type.shape)]
        parameters.append(trace.parameter(type.with_shape(shape), block=body))
    return body, parameters


def unstable_axes(trace: Trace, body: Block) -> set[tuple[int, int]]:
    """The sizes that were taken to stay the same, but that the region may change."""
    found = set()
    facts = trace.scopes[body].facts
    for index, (old, new) in enumerate(zip(body.parameters[1:], body.results[1:], strict=True)):
        _require_alike(old.type, new.type, "at the start of a loop's body, and at its end")
        for axis, (a, b) in enumerate(zip(old.shape, new.shape, strict=True)):
            changes = sizes.substitute(a, facts) != sizes.substitute(b, facts)
            if changes and axis not in old.defines.values():
                found.add((index, axis))
    return found


def emit_loop(trace: Trace, operands: Sequence[Value], body: Block) -> Sequence[Value]:
    """Add a `While` whose region is complete and has no unstable axes."""
    if (operands[0].type, operands[1].type, body.results[0].type) != (COUNTER, FLAG, FLAG):
        raise CaptureError("A loop needs an int64 limit, and one boolean as its condition.")
    types = [p.type.substitute({s: Symbol() for s in p.defines}) for p in body.parameters]
    return trace.add_node(While(), operands, types, [body]).results


Body = Callable[[Tensor, list[Tensor]], tuple[Any, Sequence[Tensor]]]


def loop(
    body: Body, state: Sequence[Tensor], *, limit: Any = None, go_on: Any = True, varying: Axes = ()
) -> tuple[Tensor, list[Tensor]]:
    """Repeat `go_on, state = body(i, state)`. Returns the number of trips and the last state.

    In a graph the body is traced again until the changing sizes are found; `varying` saves that.
    """
    count = creation.as_tensor(NO_LIMIT if limit is None else limit, dtypes.int64)
    flag = creation.as_tensor(go_on, dtypes.bool_)
    trace = trace_of([count, flag, *state])
    if trace is not None:
        return _trace_loop(trace, body, [count, flag], list(state), set(varying))
    trips = 0
    state = [tensor._snapshot() for tensor in state]
    while flag and trips < int(count):
        flag, state = body(wrap(np.array(trips, np.int64)), list(state))
        trips += 1
    return wrap(np.array(trips, np.int64)), list(state)


def _trace_loop(
    trace: Trace, body: Body, controls: list[Tensor], state: list[Tensor], varying: set[Any]
) -> tuple[Tensor, list[Tensor]]:
    cells: list[Tensor] = []  # outer tensors that the body writes to, carried after the state
    wanted = {index for index, tensor in enumerate(state) if tensor.requires_grad}
    earlier: Collection[Tensor] | None = None
    while True:
        initial = [trace.refine(trace.read(tensor)) for tensor in (*state, *cells)]
        block, (counter, *carried) = open_loop(trace, [value.type for value in initial], varying)
        mark = len(trace.writes)
        try:
            with trace.inside(block):
                for cell, parameter in zip(cells, carried[len(state) :], strict=True):
                    trace.write(cell, value_of(parameter), cell.requires_grad)
                inputs = [trace.wrap(value_of(carried[i]), i in wanted) for i in range(len(state))]
                go_on, results = body(counter, inputs)
                outputs = [creation.as_tensor(go_on, dtypes.bool_), *results, *cells]
                block.results = [trace.read(tensor) for tensor in outputs]
                reached = {i for i, tensor in enumerate(outputs[1:]) if tensor.requires_grad}
        finally:
            written = trace.undo_writes(mark)
        if len(results) != len(state):
            raise CaptureError(f"A loop's body takes {len(state)} values but gives {len(results)}.")
        known = set(cells)
        unstable = unstable_axes(trace, block)
        new_cells = [cell for cell in written if cell not in known]
        if earlier is not None:
            # A copy made in the body looks like an outer tensor, but is a new one each time.
            new_cells = [cell for cell in new_cells if cell in earlier]
        if not new_cells and not unstable:
            break
        cells += new_cells if earlier is not None else []
        earlier = written
        varying = varying | unstable
    trips, *final = emit_loop(trace, [*map(trace.read, controls), *initial], block)
    # A gradient may reach one carried value through another, a trip later.
    needs_grad = bool(wanted or reached)
    for index, cell in enumerate(cells, len(state)):
        trace.write(cell, trace.retype(final[index], initial[index].type), index in reached)
    return trace.wrap(trips), [trace.wrap(value, needs_grad) for value in final[: len(state)]]
