"""`for` and `while`: unrolled where Python decides the trips and they are few, else a `While`."""

from __future__ import annotations

import ast
import itertools
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from hybridize._capture.atoms import UNSET, Held
from hybridize._capture.interpreter import (
    expressions,
    generators,
    iteration,
    operators,
    statements,
    variables,
)
from hybridize._capture.merging import carrying, paths
from hybridize._capture.merging.paths import Flag, distributes
from hybridize._capture.state.machine import Exit, Frame, Machine
from hybridize._capture.state.signals import PathEnded
from hybridize._errors import CaptureError, is_library_file
from hybridize._ir import Dim, sizes
from hybridize._ops import scalar

# How many copies of a body that holds operations are worth having, over all enclosing loops.
_FEW_TRIPS = 8
# How far a loop is unrolled if it is plain Python, or if nothing else will do.
MOST_TRIPS = 4096

Body = Callable[[Any], Any]


def _ignoring_end(function: Callable[[], Any]) -> None:
    try:
        function()
    except PathEnded:
        return


@contextmanager
def _unrolling(m: Machine, copies: int) -> Iterator[None]:
    outer = m.unrolling
    m.unrolling *= max(copies, 1)
    try:
        yield
    finally:
        m.unrolling = outer


def _suspect_counts(m: Machine) -> None:
    """For a loop that may be unrolled. Those in our own code go over axes and the like."""
    if m.frames and not is_library_file(m.frames[-1].scope.code.co_filename):
        m.outside.suspect_counts()


def _must_unroll(m: Machine) -> bool:
    return m.policy.unrolls_all or m.site() in m.policy.unrolled


def repeat(
    m: Machine, test: Callable[[], Flag], body: Callable[[], Any], done: Exit, unrolls: bool = False
) -> None:
    """Run a `while` loop. The paths on which its test fails wait at `done`."""
    site = m.site()
    if site not in m.rolled:
        start = carrying.Checkpoint(m)
        if _unroll_while(m, test, body, done, start, unrolls or m.policy.unrolls_all):
            return
        m.rolled.add(site)
        start.restore()
    go_on = paths.known_truth(m, test())
    for may_peel in (_may_peel(m), False):
        if go_on is False:
            m.suspend(done)
        if not (may_peel and site in m.peeled):
            loop = carrying.Loop(m, lambda _: (body(), test())[1], done)
            if loop.run(lambda go_on=go_on: (go_on, None), may_peel):  # type: ignore[misc]
                return
        _peel(m, go_on, body, done)
        go_on = paths.known_truth(m, test())


def _may_peel(m: Machine) -> bool:
    return m.unrolling <= _FEW_TRIPS and m.depth < 4


def _peel(m: Machine, go_on: Flag, body: Callable[[], Any], done: Exit) -> None:
    """Run the first trip by itself."""
    m.peeled.add(m.site())
    done.follows_peeling = True
    paths.when(m, paths.negate(m, go_on), lambda: m.suspend(done))
    with _unrolling(m, 2):
        body()


def _unroll_while(
    m: Machine,
    test: Callable[..., Held],
    body: Callable[..., Held],
    done: Exit,
    start: carrying.Checkpoint,
    insists: bool,
) -> bool:
    for trips in range(MOST_TRIPS):
        go_on = paths.known_truth(m, test())
        if go_on is False:
            m.suspend(done)
        is_long = trips * m.unrolling >= _FEW_TRIPS and start.has_emitted
        is_endless = trips > 64 and start.has_forked
        if go_on is not True or is_endless or (not insists and (is_long or start.has_forked)):
            m.has_rolled_loops |= go_on is True
            return False
        with _unrolling(m, 2):
            body()
    return False


def each(m: Machine, iterable: object, body: Body, done: Exit) -> None:
    """Run a `for` loop. The paths on which the items run out wait at `done`."""
    _ignoring_end(lambda: _each(m, iterable, body, done))


@distributes
def _each(m: Machine, iterable: object, body: Body, done: Exit) -> None:
    iterable = m.decided(iterable)
    if iteration.is_sequence(iterable):
        _each_index(m, iterable, body, done)
    elif (sequence := iteration.take_sequence(m, iterable)) is not None:
        finished = Exit()
        _ignoring_end(lambda: _each_index(m, sequence, body, finished))
        paths.join(m, finished)
        iteration.mark_exhausted(m, iterable)
        m.suspend(done)
    elif generators.can_drive(m, iterable):
        generators.drive(m, iterable, body)
        m.suspend(done)
    elif not iteration.is_iterator(m, iterable):
        _each(m, iteration.as_sequence(m, iterable), body, done)
    else:
        if generators.is_new(m, iterable):  # what it sets up for its first item lasts all trips
            m.peeled.add(m.site())
        unrolls = not iteration.cursor_can_roll(m, iterable)
        repeat(m, lambda: True, lambda: body(iteration.advance(m, iterable, done)), done, unrolls)
    raise PathEnded


def _each_index(m: Machine, sequence: object, body: Body, done: Exit) -> None:
    site = m.site()
    if iteration.holds_range(m, sequence):
        _suspect_counts(m)
    count = iteration.length(m, sequence)
    can_roll = iteration.can_roll(m, sequence)
    is_few = isinstance(count, int) and (count < 2 or count * m.unrolling <= _FEW_TRIPS)
    is_fixed = isinstance(count, int) and count <= MOST_TRIPS
    is_free = can_roll and not is_few and not (is_fixed and _must_unroll(m))
    if is_free and (site in m.rolled or not is_fixed):
        _roll(m, sequence, 0, body, done)
        return
    start = carrying.Checkpoint(m) if is_free else None
    for index in itertools.count():
        count = iteration.reach(m, sequence, index)
        more = paths.known_truth(m, operators.binary(m, operator.lt, index, count))
        most = sizes.bounds(count if isinstance(count, int) else scalar.to_dim(count))[1]
        if not isinstance(more, bool) and most > MOST_TRIPS or index > 16 * MOST_TRIPS:
            _roll(m, sequence, index, body, done)
            return
        paths.when(m, paths.negate(m, more), lambda: m.suspend(done))
        with _unrolling(m, int(most)):
            body(iteration.item_at(m, sequence, index))
        if start is not None and start.has_emitted:
            m.rolled.add(site)
            start.restore()
            _roll(m, sequence, 0, body, done)
            return


def _roll(
    m: Machine, sequence: Held, first: int, body: Body, done: Exit, is_peeled: bool = False
) -> None:
    count = iteration.reach(m, sequence, first)
    total: Dim = scalar.to_dim(count)
    is_steady = True

    def trip(counter: Held) -> Flag:
        nonlocal is_steady
        body(iteration.item_at(m, sequence, counter + first))
        is_fixed = iteration.has_fixed_length(m, sequence)
        now = count if is_fixed else iteration.reach(m, sequence, counter + first + 1)
        is_steady = now is count or scalar.to_dim(now) == m.trace.refine_dim(total)
        return is_steady or operators.binary(m, operator.lt, counter + first + 1, now)

    go_on = first < count
    loop = carrying.Loop(m, trip, done)
    # Its length may have become known only on this path, too late for it to be unrolled.
    loop.is_fixed = isinstance(count, int) and count <= MOST_TRIPS and not _must_unroll(m)
    m.has_rolled_loops |= loop.is_fixed

    def controls() -> tuple[Flag, Dim | None]:
        return (True, sizes.larger(total - first, 0)) if is_steady else (go_on, None)

    may_peel = not is_peeled and _may_peel(m)
    if (may_peel and m.site() in m.peeled) or not loop.run(controls, may_peel):
        _peel(m, go_on, lambda: body(iteration.item_at(m, sequence, first)), done)
        _roll(m, sequence, first + 1, body, done, is_peeled=True)


# The statements.


class _Statement:
    """The exits of one loop statement."""

    def __init__(self, m: Machine, frame: Frame, node: ast.For | ast.While) -> None:
        self.m, self.frame, self.node = m, frame, node
        self.jumps = frame.jumps
        self.after = Exit()
        self.done = Exit() if node.orelse else self.after

    def drop_dead_variables(self) -> None:
        carrying.drop_variables(self.m, self.frame, self.frame.scope.dead_at[self.node])

    def trip(self, item: object = UNSET) -> None:
        m = self.m
        frame = self.frame
        end = Exit()

        def run() -> None:
            if isinstance(self.node, ast.For) and item is not UNSET:
                statements.assign(m, frame, self.node.target, item)
            statements.run_block(m, frame, self.node.body)

        outer, frame.jumps = frame.jumps, self.jumps | {"break": self.after, "continue": end}
        try:
            m.run_to(end, run)
        finally:
            frame.jumps = outer
            frame.line = self.node.lineno + frame.scope.line_shift
        for path in end.paths:
            m.path = path
            self.drop_dead_variables()
        paths.join(m, end)

    def run(self, loop: Callable[[], None]) -> None:
        m, frame, node = self.m, self.frame, self.node
        if frame.resuming is not None and not statements.holds_yield(frame, node.body):
            statements.run_block(m, frame, node.orelse)
            return

        def trips() -> None:
            if frame.resuming is not None:
                self.trip()
            self.drop_dead_variables()
            loop()

        _ignoring_end(trips)
        if node.orelse:
            m.run_to(self.after, self._run_else)
        paths.join(m, self.after)

    def _run_else(self) -> None:
        paths.join(self.m, self.done)
        statements.run_block(self.m, self.frame, self.node.orelse)


def run_while(m: Machine, frame: Frame, node: ast.While) -> None:
    _suspect_counts(m)
    loop = _Statement(m, frame, node)
    loop.run(
        lambda: repeat(m, lambda: expressions.condition(m, frame, node.test), loop.trip, loop.done)
    )


def run_for(m: Machine, frame: Frame, node: ast.For) -> None:
    loop = _Statement(m, frame, node)
    if not generators.pauses_in(frame, node):
        iterable = expressions.evaluate(m, frame, node.iter)
        loop.run(lambda: each(m, iterable, loop.trip, loop.done))
        return
    # The generator leaves this loop at each yield, so its place is kept in a variable.
    key = f"<for {node.lineno}:{node.col_offset}:{id(node)}>"
    if frame.resuming is None:
        iterable = expressions.evaluate(m, frame, node.iter)
        m.memory.store(frame, key, iteration.make_iterator(m, iterable))

    def step() -> None:
        iterator = variables.or_else(m, m.memory.load(frame, key), lambda: generators.lost(m))
        loop.trip(iteration.advance(m, iterator, loop.done))

    loop.run(lambda: repeat(m, lambda: True, step, loop.done))


def collect(m: Machine, iterable: object, body: Body) -> None:
    """Call a function on every item."""
    done = Exit()
    each(m, iterable, body, done)
    paths.join(m, done)


def refuse_unbounded(what: str) -> CaptureError:
    return CaptureError(
        f"{what} needs a fixed number of items, but only the run knows how many there are. "
        "Keep them in a list, or loop over them."
    )
