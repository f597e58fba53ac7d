"""Running statements."""

from __future__ import annotations

import ast
import sys
from collections.abc import Callable, Sequence
from typing import Any

from hybridize._capture.atoms import UNSET, Held
from hybridize._capture.interpreter import (
    attributes,
    calls,
    classes,
    cleanup_blocks,
    expressions,
    iteration,
    loops,
    operators,
    patterns,
    raising,
    sequences,
    variables,
)
from hybridize._capture.merging import paths
from hybridize._capture.merging.paths import distributes
from hybridize._capture.state.machine import Frame, Machine
from hybridize._errors import CaptureError


def holds_yield(frame: Frame, nodes: Sequence[ast.AST]) -> bool:
    """Whether the yield that a generator is going back to lies in these nodes."""
    return any(frame.resuming.node is inner for node in nodes for inner in ast.walk(node))


def run_block(m: Machine, frame: Frame, body: Sequence[ast.stmt]) -> None:
    outer = frame.node
    try:
        for node in body:
            if frame.resuming is not None and not holds_yield(frame, [node]):
                continue
            frame.node = node
            frame.line = node.lineno + frame.scope.line_shift
            run = _STATEMENTS.get(type(node))
            if run is None:
                raise CaptureError(
                    f"A {type(node).__name__} statement cannot be captured. "
                    "Move it out of the captured function."
                )
            run(m, frame, node)
    finally:
        frame.node = outer


def assign(m: Machine, frame: Frame, target: ast.expr, value: object) -> None:
    if isinstance(target, ast.Name):
        variables.store(m, frame, target.id, value)
    elif isinstance(target, ast.Attribute):
        owner = expressions.evaluate(m, frame, target.value)
        attributes.set_attribute(m, owner, frame.scope.mangled(target.attr), value)
    elif isinstance(target, ast.Subscript):
        owner, key = (expressions.evaluate(m, frame, part) for part in (target.value, target.slice))
        operators.set_item(m, owner, key, value)
    else:
        assert isinstance(target, ast.Tuple | ast.List)
        stars = [i for i, part in enumerate(target.elts) if isinstance(part, ast.Starred)]
        items = iteration.unpack(m, value, len(target.elts), stars[0] if stars else None)
        for part, item in zip(target.elts, items, strict=True):
            assign(m, frame, part.value if isinstance(part, ast.Starred) else part, item)


def _assign(m: Machine, frame: Frame, node: ast.Assign) -> None:
    value = expressions.evaluate(m, frame, node.value)
    for target in node.targets:
        assign(m, frame, target, value)


def _annotated(m: Machine, frame: Frame, node: ast.AnnAssign) -> None:
    if node.value is not None:
        assign(m, frame, node.target, expressions.evaluate(m, frame, node.value))


def _augmented(m: Machine, frame: Frame, node: ast.AugAssign) -> None:
    def updated(old: object) -> Held:
        change = expressions.evaluate(m, frame, node.value)
        return operators.in_place(m, operators.BINARY[type(node.op)], old, change)

    target = node.target
    if isinstance(target, ast.Name):
        variables.store(m, frame, target.id, updated(variables.load(m, frame, target.id)))
        return
    owner = expressions.evaluate(m, frame, target.value)
    if isinstance(target, ast.Attribute):
        name = frame.scope.mangled(target.attr)
        attributes.set_attribute(m, owner, name, updated(attributes.get_attribute(m, owner, name)))
    else:
        key = expressions.evaluate(m, frame, target.slice)

        def update(key: object) -> None:
            operators.set_item(m, owner, key, updated(operators.get_item(m, owner, key)))

        sequences.for_each_tensor_meant(m, owner, key, update)


def _delete(m: Machine, frame: Frame, node: ast.Delete | ast.Tuple | ast.List) -> None:
    for target in node.targets if isinstance(node, ast.Delete) else node.elts:
        if isinstance(target, ast.Name):
            variables.load(m, frame, target.id)
            variables.store(m, frame, target.id, UNSET)
        elif isinstance(target, ast.Attribute):
            owner = expressions.evaluate(m, frame, target.value)
            attributes.set_attribute(m, owner, frame.scope.mangled(target.attr), UNSET)
        elif isinstance(target, ast.Subscript):
            owner, key = (expressions.evaluate(m, frame, p) for p in (target.value, target.slice))
            operators.call_special(m, owner, "__delitem__", key)
        elif isinstance(target, ast.Tuple | ast.List):
            _delete(m, frame, target)


def _if(m: Machine, frame: Frame, node: ast.If) -> None:
    if frame.resuming is not None:
        run_block(m, frame, node.body if holds_yield(frame, node.body) else node.orelse)
        return
    flag = expressions.condition(m, frame, node.test)
    paths.branch(
        m, flag, lambda: run_block(m, frame, node.body), lambda: run_block(m, frame, node.orelse)
    )


def _return(m: Machine, frame: Frame, node: ast.Return) -> None:
    value = node.value and expressions.evaluate(m, frame, node.value)
    m.suspend(frame.jumps["return"], value)


def _raise(m: Machine, frame: Frame, node: ast.Raise) -> None:
    if node.exc is None:
        if not m.handled:
            raising.throw_new(m, RuntimeError, "No active exception to reraise")
        raising.throw(m, m.handled[-1])
    error = expressions.evaluate(m, frame, node.exc)
    if node.cause is not None:
        expressions.evaluate(m, frame, node.cause)
    raise_value(m, error)


@distributes
def raise_value(m: Machine, error: object) -> None:
    error = m.decided(error)
    if isinstance(error, type) and issubclass(error, BaseException):
        error = calls.call(m, error, (), {})
    if not isinstance(error, BaseException):
        raising.throw_new(m, TypeError, "exceptions must derive from BaseException")
    raising.throw(m, error)


def _assert(m: Machine, frame: Frame, node: ast.Assert) -> None:
    def fail() -> None:
        message = [expressions.evaluate(m, frame, node.msg)] if node.msg else []
        raising.throw(m, calls.call(m, AssertionError, message, {}))

    if not sys.flags.optimize:
        paths.branch(m, expressions.condition(m, frame, node.test), lambda: None, fail)


def _define(m: Machine, frame: Frame, node: ast.FunctionDef) -> None:
    decorators = [expressions.evaluate(m, frame, part) for part in node.decorator_list]
    function = expressions.make_function(m, frame, node)
    for decorator in reversed(decorators):
        function = calls.call(m, decorator, [function], {})
    variables.store(m, frame, node.name, function)


def _import(m: Machine, frame: Frame, node: ast.Import) -> None:
    for alias in node.names:
        module = raising.native(m, __import__, alias.name)
        module = sys.modules[alias.name] if alias.asname else module
        variables.store(m, frame, alias.asname or alias.name.partition(".")[0], module)


def _import_from(m: Machine, frame: Frame, node: ast.ImportFrom) -> None:
    names = [alias.name for alias in node.names]
    arguments = (node.module or "", frame.globals.names, None, names, node.level)
    module = raising.native(m, __import__, *arguments)
    for alias in node.names:
        value = attributes.get_attribute(m, module, alias.name)
        variables.store(m, frame, alias.asname or alias.name, value)


def _nothing(m: Machine, frame: Frame, node: ast.stmt) -> None:
    return None


_STATEMENTS: dict[type, Callable[[Machine, Frame, Any], Any]] = {
    ast.Expr: lambda m, frame, node: expressions.evaluate(m, frame, node.value),
    ast.Assign: _assign,
    ast.AnnAssign: _annotated,
    ast.AugAssign: _augmented,
    ast.Delete: _delete,
    ast.If: _if,
    ast.For: lambda m, frame, node: loops.run_for(m, frame, node),
    ast.While: lambda m, frame, node: loops.run_while(m, frame, node),
    ast.Break: lambda m, frame, node: m.suspend(frame.jumps["break"]),
    ast.Continue: lambda m, frame, node: m.suspend(frame.jumps["continue"]),
    ast.Return: _return,
    ast.Raise: _raise,
    ast.Assert: _assert,
    ast.Try: lambda m, frame, node: cleanup_blocks.run_try(m, frame, node),
    ast.With: lambda m, frame, node: cleanup_blocks.run_with(m, frame, node),
    ast.Match: lambda m, frame, node: patterns.run_match(m, frame, node),
    ast.FunctionDef: _define,
    ast.ClassDef: lambda m, frame, node: classes.define(m, frame, node),
    ast.Import: _import,
    ast.ImportFrom: _import_from,
    ast.Pass: _nothing,
    ast.Global: _nothing,
    ast.Nonlocal: _nothing,
}
