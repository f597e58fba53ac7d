"""Finding the syntax tree of a function, and making sure that it is what the function runs."""

from __future__ import annotations
import __future__

import ast
import dis
import functools
import linecache
import sys
import warnings
from collections.abc import Iterable, Iterator
from types import CodeType
from typing import Any

Definition = ast.FunctionDef | ast.Lambda

# These depend on the rest of the file, which a notebook compiles one statement at a time.
_IGNORED = frozenset({"PUSH_NULL", "EXTENDED_ARG", "NOP", "PRECALL", "NOT_TAKEN"})
_SCAFFOLDING = _IGNORED | {"RESUME", "COPY_FREE_VARS", "MAKE_CELL", "RETURN_VALUE"}
_JUMPS = frozenset(dis.hasjrel + dis.hasjabs)


def nested_code(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from nested_code(constant)


def _signature(code: CodeType) -> list[Any]:
    """What the code does and where each step is written, counting lines from its first."""
    steps: list[Any] = [code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]]
    for step in dis.get_instructions(code):
        if step.opname in _IGNORED:
            continue
        value = None if step.opcode in _JUMPS else step.argval
        if isinstance(value, CodeType):
            value = value.co_name
        elif isinstance(value, frozenset):
            value = sorted(map(repr, value))
        name = "LOAD_ATTR" if step.opname == "LOAD_METHOD" else step.opname
        at = step.positions
        is_placed = at and at.lineno and name.startswith(("STORE", "BINARY", "POP_TOP", "RETURN"))
        place = (
            (at.lineno - code.co_firstlineno, at.col_offset)
            if at and at.lineno and is_placed
            else None
        )
        steps.append((name, repr(value), place))
    return steps


def _texts(code: CodeType, names: dict[str, Any]) -> Iterator[str]:
    file = code.co_filename
    if file.startswith("<frozen"):
        file = names.get("__file__") or file
    yield "".join(linecache.getlines(file, names))
    linecache.checkcache(file)
    yield "".join(linecache.getlines(file, names))
    if file == "<string>" and "-c" in sys.orig_argv[:-1]:
        yield sys.orig_argv[sys.orig_argv.index("-c") + 1]


@functools.lru_cache(maxsize=128)
def _parsed(text: str, flags: int) -> tuple[list[ast.stmt], list[CodeType]]:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text)
            flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
            compiled = compile(tree, "<source>", "exec", flags, dont_inherit=True)
    except (SyntaxError, ValueError):
        return [], []
    return tree.body, list(nested_code(compiled))


def first_line(node: Definition | ast.stmt) -> int:
    return min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))


def _span(node: Any) -> tuple[tuple[int, int], tuple[int, int]]:
    return (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)


def _covers(node: ast.Lambda, code: CodeType) -> bool:
    start, end = _span(node.body)
    steps: Any = (s.positions for s in dis.get_instructions(code) if s.opname not in _SCAFFOLDING)
    spans = [_span(at) for at in steps if at.col_offset is not None]
    return all(start <= a and b <= end for a, b in spans if a != b)


def _definitions_at(nodes: Iterable[Any], line: int) -> Iterator[Definition]:
    """The definitions that span a line. Most of a file's tree need not be walked to find them."""
    for node in nodes:
        if not isinstance(node, ast.stmt) or first_line(node) <= line <= (node.end_lineno or line):
            if isinstance(node, Definition):
                yield node
            yield from _definitions_at(ast.iter_child_nodes(node), line)


def _node_of(code: CodeType, statements: list[ast.stmt]) -> Definition | None:
    found = [
        node
        for node in _definitions_at(statements, code.co_firstlineno)
        if getattr(node, "name", "<lambda>") == code.co_name
        and first_line(node) == code.co_firstlineno
    ]
    if len(found) > 1:
        found = [node for node in found if isinstance(node, ast.Lambda) and _covers(node, code)]
        # Of lambdas inside each other, the innermost; of lambdas side by side, only one can cover.
        found = [n for n in found if not any(o is not n and o in ast.walk(n) for o in found)]
    return found[0] if len(found) == 1 else None


def _twins(code: CodeType, compiled: list[CodeType]) -> list[CodeType]:
    """Those that do what the code does, and begin on its line if any does."""
    if code in compiled:  # as is usual, and far quicker to tell
        return [code]
    wanted = _signature(code)
    twins = [c for c in compiled if c.co_name == code.co_name and _signature(c) == wanted]
    return [twin for twin in twins if twin.co_firstlineno == code.co_firstlineno] or twins


def find_definition(code: CodeType, names: dict[str, Any]) -> Definition | None:
    """The definition that compiles to this code, or None if the source is gone or has changed."""
    flags = code.co_flags & __future__.annotations.compiler_flag
    for text in _texts(code, names):
        nodes, compiled = _parsed(text, flags)
        if any(name.startswith("@py") for name in (*code.co_varnames, *code.co_names)):
            # pytest has rewritten the asserts, so the code cannot be compared.
            return _node_of(code, nodes)
        for twin in _twins(code, compiled):
            if node := _node_of(twin, nodes):
                return node
    return None
