"""Generators.

A `for` loop over a new generator drives it: the loop's body runs at each yield, so a loop in the
generator stays one loop. Otherwise the generator keeps the yield that it paused at in a slot, and
`next` walks back down the syntax tree to it.
"""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

from hybridize._capture.atoms import Held
from hybridize._capture.interpreter import calls, expressions, iteration, loops, raising, variables
from hybridize._capture.merging import paths
from hybridize._capture.merging.paths import distributes
from hybridize._capture.state.machine import Exit, Frame, Handler, Machine
from hybridize._capture.state.open_generators import POINT
from hybridize._capture.state.stand_ins import Conflict, Generator
from hybridize._capture.syntax import scopes
from hybridize._errors import CaptureError

_NEW, _FINISHED = "new", "finished"
_IN_USE = Conflict(
    "is a generator that a for loop has begun to use. Make a list of its items first."
)


class Resumption(NamedTuple):
    node: ast.AST
    sent: Any
    thrown: BaseException | None


def new_generator(m: Machine, frame: Frame) -> Generator:
    made: Generator = m.memory.add(Generator(frame))
    m.memory.store(made, POINT, _NEW)
    return made


def _point(m: Machine, generator: Generator) -> Held:
    return m.memory.load(generator, POINT, generator.frame.scope.code.co_name)


def _run(m: Machine, frame: Frame, on_yield: Callable[..., Held], returned: Exit) -> None:
    frame.on_yield, frame.jumps = on_yield, {"return": returned}
    with m.running(frame):
        calls.run_body(m, frame)


def is_new(m: Machine, value: object) -> bool:
    return type(value) is Generator and _point(m, value) is _NEW


def can_drive(m: Machine, value: Held) -> bool:
    return is_new(m, value) and not value.frame.scope.has_cleanup


def drive(m: Machine, generator: Generator, body: Callable[[Any], Any]) -> Held:
    """Run a generator to its end, calling `body` on what it yields. Returns what it returns."""
    frame = generator.frame
    consumer = m.frames[-1] if m.frames else frame
    returned = Exit()

    def on_yield(value: object, node: ast.AST) -> None:
        with m.running(consumer):
            body(value)

    m.memory.store(generator, POINT, _IN_USE)
    frame.is_driven = True
    frame.resuming = None
    _run(m, frame, on_yield, returned)
    result = paths.join(m, returned)
    m.memory.store(generator, POINT, _FINISHED)
    m.memory.forget(frame)
    return result


def pauses_in(frame: Frame, node: ast.AST) -> bool:
    if not frame.scope.is_generator or frame.is_driven:
        return False
    return any(isinstance(inner, ast.Yield | ast.YieldFrom) for inner in scopes.own_nodes([node]))


@distributes
def resume(
    m: Machine, generator: Generator, exhausted: Exit, sent: Held = None, thrown: Held = None
) -> Held:
    """The next value. The paths on which the generator returns wait at `exhausted`.

    They hand over what it returned.
    """
    frame, point = generator.frame, m.decided(_point(m, generator))
    if point is _FINISHED or (point is _NEW and thrown is not None):
        m.memory.store(generator, POINT, _FINISHED)
        if thrown is not None:
            raising.throw(m, thrown)
        m.suspend(exhausted)
    yielded = Exit()
    returned = Exit()
    failures = Handler(BaseException)

    def on_yield(value: object, node: ast.AST) -> NoReturn:
        m.memory.store(generator, POINT, node)
        m.suspend(yielded, value)

    def finish(exit: Exit) -> Held:
        outcome = paths.join(m, exit)
        m.memory.store(generator, POINT, _FINISHED)
        if exit is not returned:
            raising.throw(m, outcome)
        return outcome

    m.memory.store(generator, POINT, _IN_USE)
    frame.is_driven = False
    frame.resuming = None if point is _NEW else Resumption(point, sent, thrown)
    with m.handling(failures):
        _run(m, frame, on_yield, returned)
    for exit in (returned, *failures.exits):
        m.run_to(exhausted, lambda exit=exit: finish(exit))  # type: ignore[misc]
    return paths.join(m, yielded)


def _require_statement(frame: Frame, node: ast.expr) -> None:
    if not frame.is_driven and getattr(frame.node, "value", None) is not node:
        raise CaptureError(
            "A yield inside a larger expression cannot be captured. Give it a line of its own."
        )


def run_yield(m: Machine, frame: Frame, node: ast.Yield) -> Held:
    assert frame.on_yield is not None
    if frame.resuming is None:
        _require_statement(frame, node)
        return frame.on_yield(node.value and expressions.evaluate(m, frame, node.value), node)
    resumption, frame.resuming = frame.resuming, None
    if resumption.thrown is not None:
        raising.throw(m, resumption.thrown)
    return resumption.sent


def run_yield_from(m: Machine, frame: Frame, node: ast.YieldFrom) -> Held:
    on_yield: Any = frame.on_yield
    key = f"<yield from {id(node)}>"
    resumption = frame.resuming
    frame.resuming = None
    if resumption is None:
        _require_statement(frame, node)
        inner = expressions.evaluate(m, frame, node.value)
        if frame.is_driven and can_drive(m, inner):
            return drive(m, inner, lambda item: on_yield(item, node))
    is_plain = resumption is None or (resumption.sent is None and resumption.thrown is None)
    if not is_plain or not isinstance(frame.node, ast.Expr):
        raise CaptureError("Here 'yield from' can only pass on items. Write it as a loop.")
    if frame.is_driven:
        return loops.collect(m, inner, lambda item: on_yield(item, node))
    if resumption is None:
        m.memory.store(frame, key, iteration.make_iterator(m, inner))
    iterator = variables.or_else(m, m.memory.load(frame, key), lambda: lost(m))
    done = Exit()
    m.run_to(done, lambda: on_yield(iteration.advance(m, iterator, done), node))
    return paths.join(m, done)


def lost(m: Machine) -> NoReturn:
    """End a path that cannot be taken: a generator that paused in a loop has begun that loop."""
    raising.throw_new(m, RuntimeError, "The generator has lost its place.")


def method(m: Machine, generator: Generator, name: str, argument: object = None) -> Held:
    """`__next__`, `send`, `throw` or `close`."""
    exhausted, done = Exit(), Exit()
    if name == "close":
        closing = raising.adopt(m, GeneratorExit())
        return raising.catching(
            m,
            (GeneratorExit, StopIteration),
            lambda: method(m, generator, "throw", closing),
            lambda: None,
        )
    sent, thrown = (None, argument) if name == "throw" else (argument, None)
    m.run_to(done, lambda: resume(m, generator, exhausted, sent, thrown))
    m.run_to(done, lambda: _stop(m, paths.join(m, exhausted)))
    return paths.join(m, done)


def _stop(m: Machine, returned: object) -> NoReturn:
    raising.throw(m, raising.adopt(m, StopIteration(*([] if returned is None else [returned]))))
