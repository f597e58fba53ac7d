"""If, Loop and Scan."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from onnx import GraphProto

from hybridize._errors import FormatError, ShapeError, UnsupportedError
from hybridize._formats.onnx.read import carried, known, sequences
from hybridize._formats.onnx.read.registry import Site, converts
from hybridize._ir import Block, Dim, Size, Symbol, TensorType, dtypes, sizes
from hybridize._ops import Tensor, checks, control, creation, dispatch, gathering, movement
from hybridize._ops.elementwise import astype
from hybridize._ops.lists import RaggedList, UniformList

# From the trip's number and the state, to whether to go on, the new state and the items to stack.
Trip = Callable[[Tensor, list[Any]], tuple[Tensor, list[Any], list[Tensor]]]


def _scalar(x: Tensor) -> Tensor:
    return movement.reshape(x, ()) if x.ndim else x


def _assume(flag: Tensor, taken: bool, error: type[Exception], message: str) -> None:
    checks.check(flag if taken else ~flag, error, checks.literal(message))


@converts("If")
def if_(cond: Tensor, *, then_branch: GraphProto, else_branch: GraphProto, site: Site) -> list[Any]:
    trace = known.current_trace()
    flag = _scalar(cond)
    graphs = {True: then_branch, False: else_branch}
    if (decided := known.single(flag)) is not None:
        return site.run(graphs[bool(decided)], ())
    arms = [trace.new_block(), trace.new_block()]
    results = []
    mark = len(trace.writes)
    for arm, (taken, graph) in zip(arms, graphs.items(), strict=True):
        try:
            with trace.inside(arm):
                results.append(site.run(graph, ()))
        except FormatError as error:
            if error.__cause__ is None or isinstance(error, UnsupportedError):
                raise
            # With these shapes the branch cannot succeed, which matters only if it is taken.
            trace.undo_writes(mark)
            _assume(flag, not taken, ShapeError, error.message)
            return site.run(graphs[not taken], ())
    wrote = bool(trace.undo_writes(mark))
    try:
        pairs = zip(*results, strict=True)
        forms = [carried.joined(carried.form_of(a), carried.form_of(b)) for a, b in pairs]
    except carried.MismatchError as error:
        trace.demand([trace.read(flag)], "An If whose branches differ in rank")
        # Exporters guard a squeeze this way, and the rest of the model suits its first branch.
        _assume(flag, True, UnsupportedError, f"{error.message} Only then_branch is supported.")
        return site.run(then_branch, ())
    if wrote:  # to the random state or running statistics, which `branch` knows how to merge
        first, second = (
            lambda graph=graph: carried.flatten(site.run(graph, ()), forms)
            for graph in graphs.values()
        )
        return carried.unflatten(control.branch(flag, first, second), forms)
    for arm, values in zip(arms, results, strict=True):
        with trace.inside(arm):
            arm.results = [trace.read(tensor) for tensor in carried.flatten(values, forms)]
    merged = control.emit_if(trace, trace.read(flag), arms)
    return carried.unflatten([trace.wrap(value) for value in merged], forms)


class _Stack:
    """Collects one scan output. It joins a loop's state once the item's type is known."""

    def __init__(self, body: Block, item: Tensor) -> None:
        trace = known.current_trace()
        self.outline = sequences.restricted(trace.read(item).shape, carried.is_visible)
        self.is_uniform = None not in self.outline
        empty: Any = RaggedList.empty(item.dtype, item.ndim)
        if self.is_uniform:
            empty = UniformList.empty(trace.read(item).type)
        self.initial = list(empty)
        growing = [TensorType(x.dtype, (Symbol(), *x.type.shape[1:])) for x in self.initial]
        with trace.inside(body):
            before = type(empty)(*(trace.parameter(t, block=body) for t in growing))
            body.results += [trace.read(tensor) for tensor in before.append(item)]

    def finish(self, trips_made: Tensor, state: Sequence[Tensor]) -> Tensor:
        if self.is_uniform:
            return state[0]
        items = RaggedList(*state)
        nothing = [0, *(0 if size is None else size for size in self.outline)]
        (stacked,) = control.branch(
            trips_made > 0,
            lambda: [items.stack()],
            lambda: [creation.full(tuple(nothing), 0, items.data.dtype)],
        )
        return sequences.with_outline(stacked, (None, *self.outline))


def repeat(
    trip: Trip, state: Sequence[Any], limit: Tensor, go_on: Tensor
) -> tuple[list[Any], list[Tensor]]:
    """The last state and the stacked items. The body is converted again until its types settle."""
    trace = known.current_trace()
    forms = [carried.form_of(value) for value in state]
    varying: set[tuple[int, int]] = set()
    cells: list[Tensor] = []  # tensors from outside that the body writes to
    while True:
        initial = [trace.refine(trace.read(x)) for x in cells + carried.flatten(state, forms)]
        body, (counter, *inner) = control.open_loop(trace, [v.type for v in initial], varying)
        mark = len(trace.writes)
        with trace.inside(body):
            for cell, parameter in zip(cells, inner, strict=False):
                trace.write(cell, trace.read(parameter), cell.requires_grad)
            flag, results, items = trip(counter, carried.unflatten(inner[len(cells) :], forms))
            written = [trace.read(cell) for cell in cells]
        new_cells = [cell for cell in trace.undo_writes(mark) if cell not in set(cells)]
        wider = [carried.joined(a, carried.form_of(b)) for a, b in zip(forms, results, strict=True)]
        if wider != forms or new_cells:
            forms = wider
            varying = set()
            cells = cells + new_cells
            continue
        with trace.inside(body):
            flat = [trace.read(x) for x in carried.flatten(results, forms)]
            body.results = [trace.read(flag), *written, *flat]
        if not (unstable := control.unstable_axes(trace, body)):
            break
        varying |= unstable
    stacks = [_Stack(body, item) for item in items]
    operands = [trace.read(limit), trace.read(go_on), *initial]
    operands += [trace.read(x) for stack in stacks for x in stack.initial]
    trips, *final = map(trace.wrap, control.emit_loop(trace, operands, body))
    for cell, value in zip(cells, final, strict=False):
        trace.write(cell, trace.read(value), cell.requires_grad)
    rest = iter(final[len(initial) :])
    stacked = [stack.finish(trips, [next(rest) for _ in stack.initial]) for stack in stacks]
    return carried.unflatten(final[len(cells) : len(initial)], forms), stacked


def _with_length(x: Tensor, length: Dim) -> Tensor:
    return movement.reshape_unchecked(x, (length, *x.type.shape[1:]))


def _always() -> Tensor:
    return creation.number(True, dtypes.bool_)


def scan_over(
    step: Callable[[Tensor, list[Any]], tuple[list[Any], list[Tensor]]],
    state: Sequence[Any],
    length: Dim,
) -> tuple[list[Any], list[Tensor]]:
    """`repeat` for a number of trips that is a size."""
    final, stacked = repeat(
        lambda index, inner: (_always(), *step(index, inner)),
        state,
        creation.size_value(length),
        _always(),
    )
    return final, [_with_length(x, length) for x in stacked]


@converts("Loop")
def loop(
    limit: Tensor | None, cond: Tensor | None, *state: Any, body: GraphProto, site: Site
) -> list[Any]:
    count = creation.size_value(control.NO_LIMIT) if limit is None else _scalar(limit)
    may_stop = cond is not None and known.single(cond) is not True

    def trip(index: Tensor, inner: list[Any]) -> tuple[Tensor, list[Any], list[Tensor]]:
        nonlocal may_stop
        running = _always() if cond is None else creation.full_like(cond, True)
        flag, *results = site.run(body, [index, running, *inner])
        may_stop |= known.single(flag) is not True
        return _scalar(flag), results[: len(state)], results[len(state) :]

    start = _always() if cond is None else _scalar(cond)
    final, stacked = repeat(trip, state, astype(count, dtypes.int64), start)
    (trips,) = known.elements(count, "the trip count")
    if not may_stop and isinstance(trips, int | Size) and limit is not None:
        stacked = [_with_length(x, sizes.larger(trips, 0)) for x in stacked]
    return final + stacked


def row(x: Tensor, index: Tensor) -> Tensor:
    """`x[index]`, for an index that is known to be in range."""
    return dispatch.apply(gathering.Take(0), x, index)


@converts("Scan")
def scan(
    *inputs: Tensor,
    body: GraphProto,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
    site: Site,
) -> list[Any]:
    state = inputs[:-num_scan_inputs]
    scanned = list(inputs[-num_scan_inputs:])
    for i, axis in enumerate(scan_input_axes):
        scanned[i] = movement.move_axis(scanned[i], checks.normal_axis(axis, scanned[i].ndim), 0)
    length = scanned[0].type.shape[0]
    for x in scanned:
        found = x.type.shape[0]
        checks.require_equal(found, length, "Scan got inputs of lengths {} and {}.", length, found)
    backwards = {i for i, direction in enumerate(scan_input_directions) if direction}

    def step(index: Tensor, inner: list[Any]) -> tuple[list[Any], list[Tensor]]:
        last = creation.size_value(length - 1)
        rows = [row(x, last - index if i in backwards else index) for i, x in enumerate(scanned)]
        results = site.run(body, [*inner, *rows])
        return results[: len(state)], results[len(state) :]

    final, stacked = scan_over(step, state, length)
    for i, direction in enumerate(scan_output_directions):
        stacked[i] = movement.flip(stacked[i], [0]) if direction else stacked[i]
    for i, axis in enumerate(scan_output_axes):
        stacked[i] = movement.move_axis(stacked[i], 0, checks.normal_axis(axis, stacked[i].ndim))
    return final + stacked
