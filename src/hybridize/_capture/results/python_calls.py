"""The calls of `hz.eager` functions that a graph makes.

Only calling the function shows what it returns. So a graph that has not yet seen a result stops at
the call, is captured again with what was learnt, and is run again from the start. A log of the
calls and prints made so far keeps any of them from happening twice.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from hybridize._capture import structure
from hybridize._capture.atoms import Held, Keywords, Positional
from hybridize._capture.merging import paths
from hybridize._capture.results import effects
from hybridize._capture.results.rebuilding import Builder, Rebuilder, Run
from hybridize._capture.state import memory
from hybridize._capture.state.machine import Machine
from hybridize._capture.state.signals import PathEnded, Restart
from hybridize._errors import CaptureError
from hybridize._ir import Symbol, TensorType
from hybridize._ops import checks, dispatch
from hybridize._ops.mode import no_grad
from hybridize._ops.op import Array, Op
from hybridize._ops.tensor import Tensor, array_of, wrap


class ResultSeen(Exception):
    """A graph has stopped at a call whose result is now known."""


class Log:
    """The calls and prints of one call of a function, over all its runs."""

    def __init__(self) -> None:
        self.outcomes: list[Any] = []
        self.position = 0
        self.written: list[Callable[[], None]] = []
        self.learnt: list[Any] = []
        self.fetched: Sequence[Any] = ()

    def undo(self) -> None:
        """Take back the graph's writes that calls were shown, since it will make them again."""
        while self.written:
            self.written.pop()()

    def once(self, action: Callable[[], Any]) -> Held:
        if self.position == len(self.outcomes):
            self.outcomes.append(action())
        self.position += 1
        return self.outcomes[self.position - 1]


class _Running(threading.local):
    log: Log | None = None


running = _Running()


@dataclass(frozen=True)
class PrintOnce(checks.Print):
    def evaluate(self, *values: Array) -> tuple[()]:
        (running.log or Log()).once(functools.partial(super().evaluate, *values))
        return ()


@dataclass(eq=False)
class PythonCall:
    """One place where a function is called. `results` is the policy's record of such places."""

    function: Callable[..., Any]
    arguments: Builder
    pending: list[effects.OutsideEffect]
    site: Hashable
    results: dict[Hashable, Any]
    expected: Any
    watched: dict[Any, tuple[str, Callable[[], Any]]]

    def __repr__(self) -> str:
        return str(getattr(self.function, "__name__", self.function))

    def watch(self, owner: object, key: str, label: str) -> None:
        """The graph uses this outside value after the call, which must leave it alone."""

        def read() -> list[Any]:
            if isinstance(owner, Tensor) and key == memory.VALUE:
                return [array_of(owner)]
            if key == memory.CONTENT:
                return _fingerprint([memory.copy_content(owner)])
            return [memory.read_real(owner, key)]

        self.watched.setdefault((id(owner), key), (label, read))

    def make(self, arrays: Sequence[Array], log: Log) -> Held:
        run = Run([wrap(array) for array in arrays], log.fetched)
        for effect in self.pending:  # the function may look at what the graph has written so far
            log.written.append(effect.undoer(run))
            effect.apply(run)
        args, kwargs = self.arguments(run)

        def look() -> list[Any]:
            given = _fingerprint(list(run.made.values()))
            return [given, *(read() for _, read in self.watched.values())]

        before = look()
        tensors = [array_of(tensor) for tensor in run.results]
        with no_grad():
            result = self.function(*args, **dict(kwargs))
        changed = any(
            old is not array_of(new) for old, new in zip(tensors, run.results, strict=True)
        )
        labels = ["an argument", *(label for label, _ in self.watched.values())]
        for label, old, new in zip(labels, before, look(), strict=True):
            if changed or not _same(old, new):
                raise CaptureError(
                    f"{self!r}() is marked hz.eager and changed {label}, which the graph goes on "
                    "to use. Return the new value instead."
                )
        return structure.flatten(result)


def _fingerprint(values: list[Any]) -> list[Any]:
    """The objects that these hold, a level deep."""
    found: list[Any] = []
    for item in values:
        parts = item.items() if isinstance(item, dict) else getattr(item, "__dict__", {}).items()
        found += [*(item if isinstance(item, list) else ()), *(p for pair in parts for p in pair)]
    return found


def _same(a: Held, b: Held) -> bool:
    return len(a) == len(b) and all(x is y for x, y in zip(a, b, strict=True))


@dataclass(frozen=True)
class Eager(Op):
    """Calls Python. It holds code, so it is not in the table of ops that files may name."""

    has_effect = True
    runs_on_host = True
    call: PythonCall

    @property
    def name(self) -> str:  # type: ignore[override]
        return "eager"

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        types = self.call.expected[1] if self.call.expected else ()
        return tuple(
            TensorType(dtype, tuple(Symbol() for _ in range(rank))) for dtype, rank in types
        )

    def evaluate(self, *operands: Array) -> tuple[Array, ...]:
        call = self.call
        log = running.log or Log()
        leaves, layout = log.once(lambda: call.make(operands, log))
        found = (layout, [(leaf.dtype, leaf.ndim) for leaf in leaves])
        if found != call.expected:
            call.results[call.site] = found
            if (call.site, found) in log.learnt:
                raise CaptureError(
                    f"{call!r}() is marked hz.eager and returns results of different dtypes, ranks "
                    "or structures within one call. Make it return the same kind each time."
                )
            log.learnt.append((call.site, found))
            raise ResultSeen
        return tuple(array_of(leaf) for leaf in leaves)


def call(m: Machine, function: Held, args: Positional, kwargs: Keywords) -> Held:
    site, results = m.site(), m.policy.eager_results
    if site not in results:
        results[site] = None
        if len(results) == 1:
            raise Restart  # prints and appends before this one must now be kept in step with it
    _require_uncaught(m)
    rebuilder = Rebuilder(m)
    arguments = rebuilder.plan((tuple(args), tuple(kwargs.items())), "An argument of hz.eager")
    pending = [effects.tensor_effect(m, rebuilder, t) for t in effects.written_tensors(m)]
    pending += effects.slot_effects(m, rebuilder)
    record = PythonCall(function, arguments, pending, site, results, results[site], {})
    m.eager_calls.append(record)
    with m.trace.operation("eager"):
        leaves = dispatch.apply_all(Eager(record), rebuilder.outputs)
    if results[site] is not None:
        return m.memory.adopt(structure.unflatten(results[site][0], leaves))
    paths.end_unreachable(m)
    raise PathEnded


def _require_uncaught(m: Machine) -> None:
    for handler in m.handlers:
        if _flat(handler.swallows):
            raise CaptureError(
                f"The block at {handler.location} could catch what this hz.eager call raises, "
                "which a graph cannot do. Move the try into the marked function."
            )


def _flat(kinds: object) -> list[Any]:
    return [kind for part in kinds for kind in _flat(part)] if isinstance(kinds, tuple) else [kinds]


def require_repeatable(inputs: Sequence[Array], fetched: Held) -> None:
    """A graph is to be run again from the start, so what it read must still be the same."""
    pairs = zip(inputs, fetched[0] if fetched else (), strict=False)
    if fetched is None or any(
        a is not array_of(b) and a.tobytes() != array_of(b).tobytes() for a, b in pairs
    ):
        raise CaptureError(
            "A function that is marked hz.eager changed something that the graph reads. "
            "Return the new value instead."
        )
