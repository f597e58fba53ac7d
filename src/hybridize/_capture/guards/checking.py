"""The guards of one graph, compiled into one function."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import CellType
from typing import Any

import numpy as np

from hybridize._capture.atoms import UNSET, Held, Keywords, Positional, identity_key, namespace_of
from hybridize._capture.guards.kinds import Guard
from hybridize._host.probes import Probe
from hybridize._ops import creation
from hybridize._ops.tensor import Tensor
from hybridize._runtime.backends import probe_table

_FILE = "<frozen hybridize guards>"
# The classes of argument that share a graph.
PLAIN_ARRAYS = frozenset({Tensor, np.ndarray, *np.sctypeDict.values()})


def _alike(a: object, b: object) -> bool:
    return type(a) is type(b) and identity_key(a) == identity_key(b)


def _same_array(a: Held, b: Held) -> bool:
    return bool(a.dtype == b.dtype and a.shape == b.shape and a.tobytes() == b.tobytes())


def _same_keys(a: Held, keys: tuple[Any, ...]) -> bool:
    return len(a) == len(keys) and all(x is y or _alike(x, y) for x, y in zip(a, keys, strict=True))


def alias_pattern(objects: Sequence[Any], known: dict[int, int]) -> list[int]:
    """For each object, the first place where it occurs, or its negative number in `known`."""
    seen: dict[int, int] = {}
    return [known.get(id(o)) or seen.setdefault(id(o), i) for i, o in enumerate(objects)]


def overlaps(array: np.ndarray, others: Sequence[np.ndarray]) -> bool:
    return any(other is not array and np.shares_memory(array, other) for other in others)


def _cell_value(cell: CellType) -> Held:
    try:
        return cell.cell_contents
    except ValueError:
        return UNSET


def _member_value(descriptor: Held, owner: Held) -> Held:
    try:
        return descriptor.__get__(owner)
    except AttributeError:
        return UNSET


_HELPERS = {
    "PLAIN": PLAIN_ARRAYS,
    "Tensor": Tensor,
    "UNSET": UNSET,
    "alias_pattern": alias_pattern,
    "alike": _alike,
    "as_tensor": creation.as_tensor,
    "cell_value": _cell_value,
    "member_value": _member_value,
    "namespace_of": namespace_of,
    "overlaps": overlaps,
    "same_array": _same_array,
    "same_keys": _same_keys,
}


class Guards:
    def __init__(self) -> None:
        self.namespace: dict[str, Any] = dict(_HELPERS)
        self.all: dict[str, Guard] = {}  # by their tests
        self._names: dict[int, str] = {}

    def name(self, value: object) -> str:
        """An expression for this very object."""
        if value is None or type(value) is bool or type(value) is str:
            return repr(value)
        if id(value) not in self._names:
            self._names[id(value)] = f"c{len(self._names)}"
            self.namespace[self._names[id(value)]] = value
        return self._names[id(value)]

    def add(self, guard: Guard) -> None:
        self.all.setdefault(guard.test(guard.origin.expression, self.name), guard)

    def evaluate(self, expression: str, args: Held = (), kwargs: Held = None) -> Held:
        return eval(expression, self.namespace, {"args": args, "kwargs": kwargs})

    def failures(self, args: Positional, kwargs: Keywords) -> list[Guard]:
        """The guards that do not hold. This is the slow path, for learning and for messages."""
        return [guard for test, guard in self.all.items() if not self._holds(test, args, kwargs)]

    def shape_now(self, guard: Guard, args: Positional, kwargs: Keywords) -> tuple[int, ...]:
        try:
            return tuple(self.evaluate(guard.origin.expression, args, kwargs).shape)
        except Exception:
            return ()

    def _holds(self, test: str, args: Positional, kwargs: Keywords) -> bool:
        try:
            return bool(self.evaluate(test, args, kwargs))
        except Exception:
            return False

    def compile(self, result: str) -> Callable[[Any, Any], Any]:
        """A function of `(args, kwargs)` that gives `result` if every guard holds, else None."""
        found = {test: guard.probes() for test, guard in self.all.items()}
        probed = _Probed({test: probes for test, probes in found.items() if probes}, self.namespace)
        self.namespace |= {"first_failure": probed.table.first_failure, "probed": probed}
        tests = [f"(at := first_failure(0)) == {probed.table.end} or probed.hold_from(at)"]
        tests += [test for test, probes in found.items() if not probes]
        lines = ["def check(args, kwargs):", "    try:"]
        lines += [f"        if not ({test}): return None" for test in tests]
        lines += ["    except Exception:", "        return None", f"    return {result}"]
        exec(compile("\n".join(lines), _FILE, "exec"), self.namespace)
        return self.namespace.pop("check")


class _Probed:
    """The guards that native code checks, each by one or more probes."""

    def __init__(self, guards: dict[str, list[Probe]], namespace: dict[str, Any]) -> None:
        self.tests = [test for test, probes in guards.items() for _ in probes]
        self.table = probe_table([probe for probes in guards.values() for probe in probes])
        self._namespace = namespace
        self._compiled: dict[int, Any] = {}

    def hold_from(self, failed: int) -> bool:
        """Whether the guard of a probe that has failed holds even so, and all after it do."""
        while failed < self.table.end:
            if failed not in self._compiled:
                self._compiled[failed] = compile(
                    self.tests[self.table.positions[failed]], _FILE, "eval"
                )
            if not eval(self._compiled[failed], self._namespace):
                return False
            failed = self.table.first_failure(failed + 1)
        return True
