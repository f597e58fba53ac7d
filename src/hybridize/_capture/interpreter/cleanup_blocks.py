"""`try` and `with`: every way out of the block goes through its clean-up."""

from __future__ import annotations

import ast
import contextlib
import types
from collections.abc import Callable
from typing import Any

from hybridize._capture.atoms import UNSET, Held
from hybridize._capture.interpreter import (
    attributes,
    expressions,
    generators,
    operators,
    raising,
    statements,
    variables,
)
from hybridize._capture.merging import paths
from hybridize._capture.state.machine import Exit, Frame, Handler, Machine
from hybridize._capture.state.stand_ins import Choice
from hybridize._capture.syntax import scopes
from hybridize._errors import CaptureError

Action = Callable[[], Any]


def _protect(
    m: Machine,
    frame: Frame,
    body: Action,
    leave: Action,
    handler: Handler,
    on_error: Callable[..., Held],
) -> None:
    """Run `body`, then `leave` on the paths that end or jump and `on_error` on those that raise."""
    outer = frame.jumps
    done = Exit()
    ended = Exit()
    frame.jumps = inner = {name: Exit() for name in outer}
    try:
        with m.handling(handler):
            m.run_to(ended, body)
    finally:
        frame.jumps = outer

    def pass_through(exit: Exit) -> Held:
        value = paths.join(m, exit)
        leave()
        return value

    for exit, target in [(ended, done), *((inner[name], outer[name]) for name in outer)]:
        m.run_to(target, lambda exit=exit: pass_through(exit))  # type: ignore[misc]
    _handle(m, handler, done, on_error)
    paths.join(m, done)


def _handle(m: Machine, handler: Handler, done: Exit, on_error: Callable[..., Held]) -> None:
    def handle(exit: Exit) -> None:
        m.handled.append(paths.join(m, exit))
        try:
            on_error(m.handled[-1])
        finally:
            m.handled.pop()

    for exit in handler.exits:
        m.run_to(done, lambda exit=exit: handle(exit))  # type: ignore[misc]


def _jumps_out(body: list[ast.stmt]) -> bool:
    nodes = list(scopes.own_nodes(body))
    loops = (node for node in nodes if isinstance(node, ast.For | ast.While))
    looped = {inner for loop in loops for inner in scopes.own_nodes(loop.body)}
    jumps = (node for node in nodes if isinstance(node, ast.Return | ast.Break | ast.Continue))
    return any(isinstance(jump, ast.Return) or jump not in looped for jump in jumps)


def _passes_on(clause: ast.ExceptHandler) -> bool:
    last = clause.body[-1]
    return isinstance(last, ast.Raise) and last.exc is None and not _jumps_out(clause.body)


def run_try(m: Machine, frame: Frame, node: ast.Try) -> None:
    if frame.resuming is not None and not statements.holds_yield(frame, node.body + node.orelse):
        raise CaptureError("A yield in an except or finally block cannot be captured. Move it out.")
    if not node.finalbody:
        _run_except(m, frame, node)
        return

    def leave() -> None:
        statements.run_block(m, frame, node.finalbody)

    def on_error(error: BaseException) -> None:
        leave()
        raising.throw(m, error)

    swallows = BaseException if _jumps_out(node.finalbody) else ()
    handler = Handler(BaseException, swallows, m.location())
    _protect(m, frame, lambda: _run_except(m, frame, node), leave, handler, on_error)


def _run_except(m: Machine, frame: Frame, node: ast.Try) -> None:
    clauses = [
        (clause, expressions.evaluate(m, frame, clause.type) if clause.type else BaseException)
        for clause in node.handlers
    ]
    if any(type(kinds) is Choice for _, kinds in clauses):
        raise CaptureError("What this block catches depends on the data. Name the exceptions.")
    swallows = tuple(kinds for clause, kinds in clauses if not _passes_on(clause))
    handler = Handler(tuple(kinds for _, kinds in clauses), swallows, m.location())
    ended, done = Exit(), Exit()

    def on_error(error: BaseException) -> None:
        clause = next(clause for clause, kinds in clauses if isinstance(error, kinds))
        if clause.name:
            variables.store(m, frame, clause.name, error)
        statements.run_block(m, frame, clause.body)
        if clause.name:
            variables.store(m, frame, clause.name, UNSET)

    def run_else() -> None:
        paths.join(m, ended)
        statements.run_block(m, frame, node.orelse)

    with m.handling(handler):
        m.run_to(ended, lambda: statements.run_block(m, frame, node.body))
    m.run_to(done, run_else)
    _handle(m, handler, done, on_error)
    paths.join(m, done)


def _swallowed_by(m: Machine, manager: object) -> Held:
    """The exceptions that a context manager may swallow or replace, going by its source."""
    if type(manager) is Choice:
        return tuple(_swallowed_by(m, option) for option in manager.options)
    if type(manager) is contextlib.suppress:
        return attributes.get_attribute(m, manager, "_exceptions")
    generator = m.memory.load(manager, "gen") if type(manager).__module__ == "contextlib" else None
    if type(generator) is generators.Generator:
        nodes = scopes.own_nodes(generator.frame.scope.body or ())
        swallows = any(isinstance(n, ast.ExceptHandler) and not _passes_on(n) for n in nodes)
        return BaseException if swallows else ()
    leave = attributes.find_in_class(m, type(manager), "__exit__")
    if not isinstance(leave, types.FunctionType):
        return ()
    body = scopes.scope_of(leave.__code__, leave.__globals__).body
    results = [n.value for n in scopes.own_nodes(body or ()) if isinstance(n, ast.Return)]
    is_falsy = (r is None or (isinstance(r, ast.Constant) and not r.value) for r in results)
    return () if body is not None and all(is_falsy) else BaseException


def run_with(m: Machine, frame: Frame, node: ast.With, index: int = 0) -> None:
    if index == len(node.items):
        statements.run_block(m, frame, node.body)
        return
    item = node.items[index]
    key = f"<with {id(item)}>"

    def enter(manager: object) -> None:
        entered = operators.call_special(m, manager, "__enter__")
        if generators.pauses_in(frame, node):
            m.memory.store(frame, key, manager)
        _run_managed(m, frame, node, index, manager, entered)

    if frame.resuming is not None:
        manager = variables.or_else(m, m.memory.load(frame, key), lambda: generators.lost(m))
        _run_managed(m, frame, node, index, manager, UNSET)
        return
    manager = m.narrowed(expressions.evaluate(m, frame, item.context_expr))
    if type(manager) is Choice:
        # Each gets its own copy of the block, as it may switch gradients on or off.
        paths.cases(m, manager, enter)
    else:
        enter(manager)


def _run_managed(
    m: Machine, frame: Frame, node: ast.With, index: int, manager: object, entered: object
) -> None:
    item = node.items[index]

    def body() -> None:
        if item.optional_vars is not None and entered is not UNSET:
            statements.assign(m, frame, item.optional_vars, entered)
        run_with(m, frame, node, index + 1)

    def on_error(error: BaseException) -> None:
        outcome = operators.call_special(m, manager, "__exit__", type(error), error, None)
        paths.branch(m, operators.truth(m, outcome), lambda: None, lambda: raising.throw(m, error))

    def leave() -> None:
        operators.call_special(m, manager, "__exit__", None, None, None)

    handler = Handler(BaseException, _swallowed_by(m, manager), m.location())
    _protect(m, frame, body, leave, handler, on_error)
