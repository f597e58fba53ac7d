"""Evaluating expressions."""

from __future__ import annotations

import ast
import types
from collections.abc import Callable, Sequence
from typing import Any

from hybridize._capture.atoms import Held
from hybridize._capture.interpreter import (
    attributes,
    calls,
    generators,
    iteration,
    numbers,
    operators,
    statements,
    text,
    variables,
)
from hybridize._capture.merging import paths
from hybridize._capture.merging.paths import Flag
from hybridize._capture.prelude import py_builtins
from hybridize._capture.state.machine import Frame, Machine
from hybridize._capture.syntax import scopes
from hybridize._errors import CaptureError
from hybridize._ops.scalar import Scalar


def evaluate(m: Machine, frame: Frame, node: ast.expr) -> Held:
    function = _EXPRESSIONS.get(type(node))
    if function is None:
        raise CaptureError(
            f"A {type(node).__name__} expression cannot be captured. "
            "Move it out of the captured function."
        )
    return function(m, frame, node)


def _at(frame: Frame, node: ast.expr) -> None:
    frame.line = node.lineno + frame.scope.line_shift


def condition(m: Machine, frame: Frame, node: ast.expr) -> Flag:
    """The truth of an expression. The operands of `and` and `or` need not have one type here."""
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        return paths.negate(m, condition(m, frame, node.operand))
    if isinstance(node, ast.BoolOp):
        return _all_or_any(m, frame, node.values, isinstance(node.op, ast.And))
    if isinstance(node, ast.Compare):
        left = evaluate(m, frame, node.left)
        return _chain(m, frame, node, left, 0, operators.truth)
    return operators.truth(m, evaluate(m, frame, node))


def _all_or_any(m: Machine, frame: Frame, parts: Sequence[ast.expr], is_and: bool) -> Flag:
    first = condition(m, frame, parts[0])
    if len(parts) == 1:
        return first
    arms = (lambda: _all_or_any(m, frame, parts[1:], is_and), lambda: not is_and)
    return paths.branch(m, first, *(arms if is_and else arms[::-1]))


def _boolean(m: Machine, frame: Frame, node: ast.BoolOp, start: int = 0) -> Held:
    first = evaluate(m, frame, node.values[start])
    if start == len(node.values) - 1:
        return first
    # Where a flag ends the expression its value is known, so `flag and False` needs no run.
    is_flag = type(first) is Scalar and first.kind is bool
    last = isinstance(node.op, ast.Or) if is_flag else first
    arms = (lambda: _boolean(m, frame, node, start + 1), lambda: last)
    arms = arms if isinstance(node.op, ast.And) else arms[::-1]
    return paths.branch(m, operators.truth(m, first), *arms, lenient=True)


def _chain(
    m: Machine,
    frame: Frame,
    node: ast.Compare,
    left: object,
    index: int,
    finish: Callable[..., Held],
) -> Held:
    right = evaluate(m, frame, node.comparators[index])
    outcome = finish(m, operators.compare(m, type(node.ops[index]), left, right))
    if index == len(node.ops) - 1:
        return outcome
    return paths.branch(
        m,
        operators.truth(m, outcome),
        lambda: _chain(m, frame, node, right, index + 1, finish),
        lambda: outcome,
        lenient=True,
    )


def _compare(m: Machine, frame: Frame, node: ast.Compare) -> Held:
    return _chain(m, frame, node, evaluate(m, frame, node.left), 0, lambda m, value: value)


def _binary(m: Machine, frame: Frame, node: ast.BinOp) -> Held:
    left, right = evaluate(m, frame, node.left), evaluate(m, frame, node.right)
    _at(frame, node)
    return numbers.binary(m, operators.BINARY[type(node.op)], left, right)


def _unary(m: Machine, frame: Frame, node: ast.UnaryOp) -> Held:
    if isinstance(node.op, ast.Not):
        return condition(m, frame, node)
    return operators.unary(m, operators.UNARY[type(node.op)], evaluate(m, frame, node.operand))


def _conditional(m: Machine, frame: Frame, node: ast.IfExp) -> Held:
    return paths.branch(
        m,
        condition(m, frame, node.test),
        lambda: evaluate(m, frame, node.body),
        lambda: evaluate(m, frame, node.orelse),
    )


def _items(m: Machine, frame: Frame, parts: Sequence[ast.expr]) -> tuple[Any, ...]:
    found: list[Any] = []
    for part in parts:
        if isinstance(part, ast.Starred):
            found += iteration.fixed_items(m, evaluate(m, frame, part.value))
        else:
            found.append(evaluate(m, frame, part))
    return tuple(found)


def _list(m: Machine, frame: Frame, node: ast.List) -> Held:
    if not any(isinstance(part, ast.Starred) for part in node.elts):
        return m.memory.add_container(list(_items(m, frame, node.elts)))
    made = m.memory.add_container([])
    for part in node.elts:
        method, inner = (
            ("extend", part.value) if isinstance(part, ast.Starred) else ("append", part)
        )
        calls.call_method(m, made, method, evaluate(m, frame, inner))
    return made


def _dict(m: Machine, frame: Frame, node: ast.Dict) -> Held:
    made = m.memory.add_container({})
    for key, value in zip(node.keys, node.values, strict=True):
        if key is None:
            calls.call_method(m, made, "update", evaluate(m, frame, value))
        else:
            operators.set_item(m, made, evaluate(m, frame, key), evaluate(m, frame, value))
    return made


def _twin(function: object) -> Held:
    return vars(function).get("_of_list") if type(function) is types.FunctionType else None


def _callee(m: Machine, frame: Frame, node: ast.expr) -> Held:
    if isinstance(node, ast.Attribute) and node.attr in ("size", "type") and not m.dialect:
        find = py_builtins.size_method if node.attr == "size" else py_builtins.type_method
        return calls.call(m, find, [evaluate(m, frame, node.value)], {})
    return evaluate(m, frame, node)


def _call(m: Machine, frame: Frame, node: ast.Call) -> Held:
    function = _callee(m, frame, node.func)
    twin = py_builtins.zip_of_list if function is zip else _twin(function)
    if twin is not None and [type(part) for part in node.args] == [ast.Starred]:
        # `f(*items)` by a function that takes the list whole, so only the run need know its length.
        items = iteration.as_list(m, evaluate(m, frame, node.args[0].value))  # type: ignore[attr-defined]
        is_fixed = type(iteration.length(m, items)) is int
        function, args = (
            (function, iteration.fixed_items(m, items)) if is_fixed else (twin, [items])
        )
    else:
        args = list(_items(m, frame, node.args))
    named = []
    for keyword in node.keywords:
        value = evaluate(m, frame, keyword.value)
        named.append((keyword.arg, value if keyword.arg else calls.keywords_in(m, value)))
    _at(frame, node)
    return calls.call_with(m, function, args, named)


def _attribute(m: Machine, frame: Frame, node: ast.Attribute) -> Held:
    owner = evaluate(m, frame, node.value)
    return attributes.get_attribute(m, owner, frame.scope.mangled(node.attr))


def _subscript(m: Machine, frame: Frame, node: ast.Subscript) -> Held:
    return operators.get_item(m, evaluate(m, frame, node.value), evaluate(m, frame, node.slice))


def _slice(m: Machine, frame: Frame, node: ast.Slice) -> slice:
    return slice(
        *(part and evaluate(m, frame, part) for part in (node.lower, node.upper, node.step))
    )


def _named(m: Machine, frame: Frame, node: ast.NamedExpr) -> Held:
    value = evaluate(m, frame, node.value)
    variables.store(m, frame, node.target.id, value)
    return value


def _field(m: Machine, frame: Frame, node: ast.FormattedValue) -> Held:
    value = evaluate(m, frame, node.value)
    spec = evaluate(m, frame, node.format_spec) if node.format_spec else ""
    return text.formatted(m, value, spec, chr(node.conversion) if node.conversion > 0 else "")


def make_function(m: Machine, frame: Frame, node: ast.FunctionDef | ast.Lambda) -> Held:
    code = scopes.code_of(node, frame.scope, frame.globals.names)
    cells = [variables.cell_of(frame, name) for name in code.co_freevars] if code else [None]
    if code is None or any(cell is None for cell in cells):
        raise CaptureError(
            "The source of this inner function is not what Python is running. "
            "Reload the module, or define the function outside."
        )
    defaults = tuple(evaluate(m, frame, part) for part in node.args.defaults)
    keywords = zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True)
    named = {arg.arg: evaluate(m, frame, part) for arg, part in keywords if part is not None}
    return new_function(m, frame, code, tuple(cells), defaults, named)


def new_function(
    m: Machine, frame: Frame, code: Held, cells: Held, defaults: object, named: dict[str, Any]
) -> Held:
    function = m.memory.add(types.FunctionType(code, frame.globals.names, None, None, cells))
    m.memory.store(function, calls.DEFAULTS, (defaults, tuple(named.items())))
    return function


def _comprehension(m: Machine, frame: Frame, node: Any) -> Held:
    scope = frame.scope.comprehension(node)
    first = evaluate(m, frame, node.generators[0].iter)
    inner = variables.new_frame(m, scope, frame.globals.names, {}, frame)
    inner.line = frame.line
    variables.store(m, inner, scopes.FIRST, first)
    if isinstance(node, ast.GeneratorExp):
        return generators.new_generator(m, inner)
    empty: Any = (
        [] if isinstance(node, ast.ListComp) else {} if isinstance(node, ast.DictComp) else set()
    )
    result = m.memory.add_container(empty)
    variables.store(m, inner, scopes.RESULT, result)
    with m.running(inner):
        statements.run_block(m, inner, scope.body or ())
    m.memory.forget(inner)
    return result


_EXPRESSIONS: dict[type, Callable[[Machine, Frame, Any], Any]] = {
    ast.Constant: lambda m, frame, node: node.value,
    ast.Name: lambda m, frame, node: variables.load(m, frame, node.id),
    ast.Attribute: _attribute,
    ast.Subscript: _subscript,
    ast.Slice: _slice,
    ast.Call: _call,
    ast.BinOp: _binary,
    ast.UnaryOp: _unary,
    ast.BoolOp: _boolean,
    ast.Compare: _compare,
    ast.IfExp: _conditional,
    ast.NamedExpr: _named,
    ast.Tuple: lambda m, frame, node: _items(m, frame, node.elts),
    ast.List: _list,
    ast.Set: lambda m, frame, node: calls.call(m, set, [_items(m, frame, node.elts)], {}),
    ast.Dict: _dict,
    ast.JoinedStr: lambda m, frame, node: text.concatenate(m, _items(m, frame, node.values)),
    ast.FormattedValue: _field,
    ast.Lambda: make_function,
    ast.ListComp: _comprehension,
    ast.SetComp: _comprehension,
    ast.DictComp: _comprehension,
    ast.GeneratorExp: _comprehension,
    ast.Yield: lambda m, frame, node: generators.run_yield(m, frame, node),
    ast.YieldFrom: lambda m, frame, node: generators.run_yield_from(m, frame, node),
}
