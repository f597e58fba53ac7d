"""The `match` statement."""

from __future__ import annotations

import ast
import collections.abc
import operator
from collections.abc import Callable, Sequence
from typing import Any

from hybridize._capture.atoms import Held
from hybridize._capture.interpreter import (
    attributes,
    calls,
    expressions,
    iteration,
    operators,
    statements,
    variables,
)
from hybridize._capture.merging import paths
from hybridize._capture.merging.paths import Flag, distributes
from hybridize._capture.state.machine import Frame, Machine
from hybridize._capture.state.stand_ins import type_of

# For these classes, `case int(x)` matches the subject itself.
_SELF_MATCHING = (bool, bytes, dict, float, frozenset, int, list, set, str, tuple)

Test = Callable[[], Flag]


def run_match(m: Machine, frame: Frame, node: ast.Match) -> None:
    if frame.resuming is not None:
        (case,) = (case for case in node.cases if statements.holds_yield(frame, case.body))
        statements.run_block(m, frame, case.body)
    else:
        _try_cases(m, frame, expressions.evaluate(m, frame, node.subject), node.cases)


def _try_cases(m: Machine, frame: Frame, subject: object, cases: Sequence[ast.match_case]) -> None:
    if not cases:
        return
    case = cases[0]
    tests: list[Test] = [lambda: _matches(m, frame, case.pattern, subject)]
    if (guard := case.guard) is not None:
        tests.append(lambda: expressions.condition(m, frame, guard))
    paths.branch(
        m,
        _all(m, tests),
        lambda: statements.run_block(m, frame, case.body),
        lambda: _try_cases(m, frame, subject, cases[1:]),
    )


def _all(m: Machine, tests: Sequence[Test]) -> Flag:
    if len(tests) < 2:
        return tests[0]() if tests else True
    flag: Flag = paths.branch(m, tests[0](), lambda: _all(m, tests[1:]), lambda: False)
    return flag


def _part(
    m: Machine, frame: Frame, pattern: ast.pattern, fetch: Callable[..., Any], *args: object
) -> Test:
    return lambda: _matches(m, frame, pattern, fetch(m, *args))


@distributes
def _matches(m: Machine, frame: Frame, pattern: ast.pattern, subject: object) -> Flag:
    subject = m.decided(subject)
    if isinstance(pattern, ast.MatchValue):
        value = expressions.evaluate(m, frame, pattern.value)
        return operators.truth(m, operators.binary(m, operator.eq, subject, value))
    if isinstance(pattern, ast.MatchSingleton):
        return operators.is_same(m, subject, pattern.value)
    if isinstance(pattern, ast.MatchOr):
        misses: Any = [
            lambda option=option: paths.negate(m, _matches(m, frame, option, subject))
            for option in pattern.patterns
        ]
        return paths.negate(m, _all(m, misses))
    if isinstance(pattern, ast.MatchAs | ast.MatchStar):
        inner = getattr(pattern, "pattern", None)
        flag = inner is None or _matches(m, frame, inner, subject)
        if pattern.name:
            paths.when(m, flag, lambda: variables.store(m, frame, pattern.name or "", subject))
        return flag
    tests: dict[type, Callable[..., list[Test]]]
    tests = {ast.MatchSequence: _sequence, ast.MatchMapping: _mapping, ast.MatchClass: _instance}
    return _all(m, tests[type(pattern)](m, frame, pattern, subject))


def _sequence(m: Machine, frame: Frame, pattern: ast.MatchSequence, subject: object) -> list[Test]:
    kind = type_of(subject)
    parts = pattern.patterns
    if not issubclass(kind, collections.abc.Sequence) or issubclass(kind, str | bytes):
        return [lambda: False]
    star = next((i for i, part in enumerate(parts) if isinstance(part, ast.MatchStar)), len(parts))
    enough = (operator.eq, len(parts)) if star == len(parts) else (operator.ge, len(parts) - 1)
    tests: list[Test] = [
        lambda: operators.binary(m, enough[0], iteration.length(m, subject), enough[1])
    ]
    for index, part in enumerate(parts):
        if index == star:
            rest = slice(star, star + 1 - len(parts) or None)
            items = calls.call(m, list, [subject], {})
            tests.append(_part(m, frame, part, operators.get_item, items, rest))
        else:
            position = index if index < star else index - len(parts)
            tests.append(_part(m, frame, part, operators.get_item, subject, position))
    return tests


def _mapping(m: Machine, frame: Frame, pattern: ast.MatchMapping, subject: object) -> list[Test]:
    if not isinstance(subject, collections.abc.Mapping):
        return [lambda: False]
    keys = [expressions.evaluate(m, frame, key) for key in pattern.keys]
    tests: list[Any] = [lambda key=key: operators.contains(m, subject, key) for key in keys]
    pairs = zip(pattern.patterns, keys, strict=True)
    tests += [_part(m, frame, part, operators.get_item, subject, key) for part, key in pairs]

    def bind_rest() -> bool:
        rest = calls.call(m, dict, [subject], {})
        for key in keys:
            operators.call_special(m, rest, "__delitem__", key)
        variables.store(m, frame, str(pattern.rest), rest)
        return True

    return [*tests, bind_rest] if pattern.rest else tests


def _instance(m: Machine, frame: Frame, pattern: ast.MatchClass, subject: Held) -> list[Test]:
    kind = expressions.evaluate(m, frame, pattern.cls)
    if not calls.call(m, isinstance, [subject, kind], {}):
        return [lambda: False]
    if kind in _SELF_MATCHING and pattern.patterns:
        return [lambda: _matches(m, frame, pattern.patterns[0], subject)]
    positional = attributes.get_attribute(m, kind, "__match_args__") if pattern.patterns else ()
    names = [*positional[: len(pattern.patterns)], *pattern.kwd_attrs]
    tests: list[Any] = []
    for name, part in zip(names, pattern.patterns + pattern.kwd_patterns, strict=True):
        tests.append(lambda name=name: calls.call(m, hasattr, [subject, name], {}))
        tests.append(_part(m, frame, part, attributes.get_attribute, subject, name))
    return tests
