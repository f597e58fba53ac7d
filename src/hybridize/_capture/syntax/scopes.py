"""What can be known of a function from its syntax: its variables, and when they are dead."""

from __future__ import annotations

import ast
import functools
import inspect
import weakref
from collections.abc import Iterable, Iterator, Sequence
from types import CodeType
from typing import Any

from hybridize._capture.syntax import source

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
# The names by which a comprehension refers to its first iterable and to its result.
FIRST, RESULT = ".first", ".result"


def own_nodes(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """These nodes and all inside them, but for the insides of nested functions."""
    for node in nodes:
        yield node
        if not isinstance(node, _FUNCTIONS):
            yield from own_nodes(ast.iter_child_nodes(node))


def _bound_names(nodes: Iterable[ast.AST]) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            yield node.id
        elif isinstance(node, ast.alias):
            yield node.asname or node.name.partition(".")[0]
        elif name := getattr(node, "name", None) or getattr(node, "rest", None):
            yield name
        if isinstance(node, ast.comprehension):
            yield from _bound_names([node.iter, *node.ifs])
        elif not isinstance(node, _FUNCTIONS):
            yield from _bound_names(ast.iter_child_nodes(node))


def _mentions(*nodes: ast.AST | None) -> set[str]:
    return {n.id for node in nodes if node for n in ast.walk(node) if isinstance(n, ast.Name)}


def _declared_nonlocal(node: ast.AST) -> list[str]:
    inner = ast.walk(node) if isinstance(node, _FUNCTIONS) else ()
    return [name for n in inner if isinstance(n, ast.Nonlocal) for name in n.names]


def _stored(target: ast.AST) -> set[str]:
    if isinstance(target, ast.Tuple | ast.List):
        return set().union(*map(_stored, target.elts))
    return {target.id} if isinstance(target, ast.Name) else set()


def _read_by_target(target: ast.AST) -> set[str]:
    if isinstance(target, ast.Tuple | ast.List):
        return set().union(*map(_read_by_target, target.elts))
    return set() if isinstance(target, ast.Name) else _mentions(target)


class FunctionScope:
    """`body` is None for code without source. `shared` are the variables that live in cells."""

    def __init__(
        self,
        code: CodeType,
        body: Sequence[ast.stmt] | None,
        variables: Iterable[str],
        line_shift: int = 0,
    ) -> None:
        self.code, self.body, self.line_shift = code, body, line_shift
        self.variables = frozenset(variables)
        own = list(own_nodes(body or ()))
        outliving = _mentions(*(n for n in own if isinstance(n, (*_FUNCTIONS, ast.GeneratorExp))))
        outliving |= {name for n in own for name in _declared_nonlocal(n)}
        self.shared = self.variables & (outliving if body else set(code.co_cellvars))
        self.is_generator = any(isinstance(n, ast.Yield | ast.YieldFrom) for n in own) or (
            body is None and bool(code.co_flags & inspect.CO_GENERATOR)
        )
        self.reads_locals = any(isinstance(n, ast.Name) and n.id == "locals" for n in own)
        self.has_cleanup = any(isinstance(n, ast.Try | ast.With) for n in own)
        self.comprehensions: dict[ast.AST, FunctionScope] = {}
        parts = code.co_qualname.split(".")
        classes = [a for a, b in zip(parts, parts[1:], strict=False) if "<locals>" not in (a, b)]
        self._class = classes[-1].lstrip("_") if classes else ""

    def mangled(self, name: str) -> str:
        is_private = self._class and name.startswith("__") and not name.endswith("__")
        return f"_{self._class}{name}" if is_private else name

    @functools.cached_property
    def dead_at(self) -> dict[ast.AST, frozenset[str]]:
        """For each loop, the variables that are written before they are read from its top on."""
        liveness = _Liveness()
        liveness.block(self.body or (), set(), (set(), set()), set())
        plain = frozenset() if self.reads_locals else self.variables - self.shared
        return {loop: plain - live for loop, live in liveness.at_loops.items()}

    def comprehension(self, node: Any) -> FunctionScope:
        """The scope of a comprehension, whose body is the loops that it stands for."""
        if node not in self.comprehensions:
            targets = [name for part in node.generators for name in _bound_names([part.target])]
            body = [_as_loops(node)]
            scope = FunctionScope(self.code, body, [*targets, FIRST, RESULT], self.line_shift)
            self.comprehensions[node] = scope
        return self.comprehensions[node]

    def class_body(self, node: ast.ClassDef) -> FunctionScope:
        """Its variables are in no cell, since methods do not see them."""
        scope = FunctionScope(self.code, node.body, _bound_names(node.body), self.line_shift)
        scope.shared, scope._class = frozenset(), node.name.lstrip("_")
        return scope

    def shadows(self, outer: FunctionScope) -> bool:
        """Whether this class body has a variable under a name that it also reads from outside."""
        bound: set[str] = set()
        early: set[str] = set()
        for statement in self.body or ():
            names = (n for n in own_nodes([statement]) if isinstance(n, ast.Name))
            early |= {n.id for n in names if isinstance(n.ctx, ast.Load)} - bound
            bound.update(_bound_names([statement]))
        inner = _mentions(*(n for n in own_nodes(self.body or ()) if isinstance(n, _FUNCTIONS)))
        enclosing = {*outer.variables, *outer.code.co_freevars}
        return bool(self.variables & (early | (inner & enclosing)))


def _as_loops(node: Any) -> ast.stmt:
    result = ast.Name(RESULT, ast.Load())
    inner: ast.stmt
    if isinstance(node, ast.GeneratorExp):
        inner = ast.Expr(ast.Yield(node.elt))
    else:
        method = {ast.ListComp: "append", ast.SetComp: "add", ast.DictComp: "__setitem__"}
        arguments = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
        inner = ast.Expr(
            ast.Call(ast.Attribute(result, method[type(node)], ast.Load()), arguments, [])
        )
    for part in reversed(node.generators):
        for test in reversed(part.ifs):
            inner = ast.If(test, [inner], [])
        items = ast.Name(FIRST, ast.Load()) if part is node.generators[0] else part.iter
        inner = ast.For(part.target, items, [inner], [], None)
    return ast.fix_missing_locations(ast.copy_location(inner, node))


Live = set[str]


class _Liveness:
    def __init__(self) -> None:
        self.at_loops: dict[ast.AST, Live] = {}

    def block(
        self, body: Sequence[ast.stmt], live: Live, jumps: tuple[Live, Live], always: Live
    ) -> Live:
        """`jumps` are live at a break and at a continue; `always`, wherever something may raise."""
        for node in reversed(body):
            live = self.statement(node, live, jumps, always) | always
        return live

    def statement(self, node: ast.stmt, live: Live, jumps: tuple[Live, Live], always: Live) -> Live:
        if isinstance(node, ast.Assign):
            stored = set().union(*map(_stored, node.targets))
            return (live - stored).union(_mentions(node.value), *map(_read_by_target, node.targets))
        if isinstance(node, ast.Break | ast.Continue):
            return jumps[isinstance(node, ast.Continue)]
        if isinstance(node, ast.Return | ast.Raise):
            return _mentions(node)
        if isinstance(node, ast.If):
            arms = (self.block(arm, live, jumps, always) for arm in (node.body, node.orelse))
            return _mentions(node.test).union(*arms)
        if isinstance(node, ast.For | ast.While):
            return self.loop(node, live, jumps, always)
        if isinstance(node, ast.With):
            # The manager may swallow an exception, and so skip any part of the body.
            return self.block(node.body, live, jumps, always | live) | live | _mentions(*node.items)
        everything = (
            live.union(_mentions(node), *jumps) if _has_body(node) else live | _mentions(node)
        )
        for inner in own_nodes([node]):
            if isinstance(inner, ast.For | ast.While):
                self.at_loops[inner] = everything | always
        return everything

    def loop(self, node: Any, live: Live, jumps: tuple[Live, Live], always: Live) -> Live:
        top = self.block(node.orelse, live, jumps, always) | live | always
        stored: Live = set()
        if isinstance(node, ast.For):
            stored, top = _stored(node.target), top | _read_by_target(node.target)
        else:
            top |= _mentions(node.test)
        top = top | (self.block(node.body, top, (live, top), always) - stored)
        self.block(node.body, top, (live, top), always)
        self.at_loops[node] = top
        return top | _mentions(getattr(node, "iter", None))


def _has_body(node: ast.stmt) -> bool:
    return isinstance(node, ast.Try | ast.Match)


_scopes: dict[int, FunctionScope] = {}
_definitions: weakref.WeakKeyDictionary[FunctionScope, Any] = weakref.WeakKeyDictionary()
_MOST_SCOPES = 4096


def scope_of(code: CodeType, names: dict[str, Any]) -> FunctionScope:
    if id(code) not in _scopes:
        if len(_scopes) >= _MOST_SCOPES:
            _scopes.clear()
        _scopes[id(code)] = _read_scope(code, names)
    return _scopes[id(code)]


def _read_scope(code: CodeType, names: dict[str, Any]) -> FunctionScope:
    node = source.find_definition(code, names)
    if node is None:
        # From 3.12 a comprehension's variable is listed too, though it may shadow a free one.
        return FunctionScope(
            code, None, {*code.co_varnames, *code.co_cellvars} - {*code.co_freevars}
        )
    if isinstance(node, ast.Lambda):
        body: list[ast.stmt] = [ast.copy_location(ast.Return(node.body), node.body)]
    else:
        body = node.body
    declared = (n for n in own_nodes(body) if isinstance(n, ast.Global | ast.Nonlocal))
    outer = {name for statement in declared for name in statement.names}
    parameters = (n.arg for n in ast.walk(node.args) if isinstance(n, ast.arg))
    own = set(code.co_varnames + code.co_cellvars)
    variables = ({*_bound_names(body)} | (set(parameters) & own)) - outer
    scope = FunctionScope(code, body, variables, code.co_firstlineno - source.first_line(node))
    _definitions[scope] = node
    return scope


def code_of(
    node: source.Definition, scope: FunctionScope, names: dict[str, Any]
) -> CodeType | None:
    """The code of a function that is defined inside a scope."""
    for code in source.nested_code(scope.code):
        if code.co_name == getattr(node, "name", "<lambda>"):
            inner = scope_of(code, names)
            found = _definitions.get(inner)
            place = (node.lineno + scope.line_shift, node.col_offset)
            if found and (found.lineno + inner.line_shift, found.col_offset) == place:
                return code
    return None
