"""Capturing one call: the attempts that it takes, and the error if none succeeds."""

from __future__ import annotations

import dataclasses
import functools
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from hybridize._capture.atoms import Keywords, Positional
from hybridize._capture.driver import aliasing, counts, saved_structure, tracebacks
from hybridize._capture.driver.arguments import Arguments
from hybridize._capture.driver.entries import CacheEntry, Fetched
from hybridize._capture.driver.finishing import Ending
from hybridize._capture.driver.yields import Yields
from hybridize._capture.guards.origins import Root
from hybridize._capture.interpreter import calls, generators, streaming
from hybridize._capture.results import python_calls
from hybridize._capture.state import foreign
from hybridize._capture.state.machine import Machine
from hybridize._capture.state.policy import Policy
from hybridize._capture.state.signals import PathEnded, Restart
from hybridize._compiler.options import Options
from hybridize._errors import CaptureError, HybridizeError, locator, user_location
from hybridize._host import turns
from hybridize._host.long_work import long_work
from hybridize._locks import new_lock
from hybridize._ops import checks
from hybridize._ops.device_array import DeviceArray
from hybridize._ops.mode import mode
from hybridize._ops.replay import evaluate_graph
from hybridize._ops.scalar import Scalar
from hybridize._ops.tensor import Tensor, array_of
from hybridize._ops.yielding import Yield

# One capture at a time: while it runs, weights may be marked as needing gradients or not.
lock = new_lock()
_MOST_RESTARTS = 1000
_MOST_RACES = 20
# Each interpreted call takes a dozen frames of the interpreter.
_RECURSION_LIMIT = 20_000


@dataclass
class Request:
    function: Any
    args: Positional
    kwargs: Keywords
    names: Sequence[str]
    specs: dict[str, Any]
    options: Options


class _Failed(Exception):
    """An attempt has ended in an error for the user."""

    def __init__(self, error: BaseException, m: Machine) -> None:
        self.error, self.m = error, m


def capture(request: Request, policy: Policy) -> CacheEntry:
    entry = _by_any_policy(request, policy)
    if policy.front_end is not None:
        policy.front_end.warn_of_differences([s for s in entry.sources if isinstance(s, Tensor)])
    return entry


def _by_any_policy(request: Request, policy: Policy) -> CacheEntry:
    with lock:
        policy.front_end = policy.inner_front_end
        policy.has_own_tensors = False
        try:
            return _until_settled(request, policy)
        except _Failed as failed:
            failure = failed
        for changes in _last_resorts(failure):
            try:
                return _until_settled(request, dataclasses.replace(policy, **changes))
            except _Failed as failed:
                if "pins_sizes" in changes and type(failed.error) is type(failure.error):
                    failure = failed
    error = failure.error
    stack = failure.m.stacks.get(id(failure.error), ())
    raise error.with_traceback(tracebacks.made_of(stack)) from None


def _last_resorts(failure: _Failed) -> Iterator[dict[str, Any]]:
    m = failure.m
    if not isinstance(failure.error, CaptureError):
        # The same error again, but with the sample's sizes in its message.
        yield from [{"pins_sizes": True}] if isinstance(failure.error, HybridizeError) else []
        return
    has_numbers = any(type(entry.stand_in) is Scalar for entry in m.outside.inputs.values())
    if m.foreign and (m.memory.has_stale_objects or m.trace.has_asked_layout):
        yield {"knows_layouts": True}
    if m.memory.has_stale_objects:
        yield {"keeps_identities": True, "keeps_numbers": True}
    if m.has_rolled_loops:
        yield {"unrolls_all": True}
    if has_numbers:
        yield {"unrolls_all": m.has_rolled_loops, "pins_numbers": True}


def _until_settled(request: Request, policy: Policy) -> CacheEntry:
    for _ in range(_MOST_RESTARTS):
        front_end = policy.front_end
        with_grad = front_end.is_grad_enabled() if front_end else mode.grad_enabled
        m = Machine(policy, user_location(), with_grad)
        try:
            with long_work(functools.partial(_progress, m)):
                entry = _attempt(m, request)
        except Restart:
            continue
        except (HybridizeError, _Failed) as error:
            if _is_outdated(m, request) or _gives_up_counts(policy):
                continue
            raise (error if isinstance(error, _Failed) else _Failed(error, m)) from None
        except Exception as error:
            if _gives_up_counts(policy):
                continue
            raise _unexpected(m, error) from error
        if policy.pins_sizes:
            raise _Failed(CaptureError(), m)
        if counts.are_confirmed(m) and not _is_outdated(m, request):
            return entry
    raise CaptureError("The objects that this function reads change each time that it is captured.")


def _gives_up_counts(policy: Policy) -> bool:
    """What has failed with them as inputs may work with constants."""
    had_any = bool(policy.counts)
    policy.counts.clear()
    return had_any


def _progress(m: Machine) -> str:
    return f"capturing, {m.trace.node_count:,} operations so far"


def _unexpected(m: Machine, error: Exception) -> CaptureError:
    """The interpreter itself has failed. That is still a refusal, and never a wrong result."""
    return CaptureError(
        f"This could not be captured, because of a fault in hybridize: {error!r}. "
        "Write it another way, or wrap it in hz.eager.",
        location=next(reversed(m.stacks.get(id(error), ())), None),
    )


def _is_outdated(m: Machine, request: Request) -> bool:
    """Whether code that ran for real, to create a lazy layer say, changed what had been read."""
    if not m.has_run_for_real:
        return False
    failures = m.outside.guards.failures(request.args, request.kwargs)
    return any(guard.origin.root not in (Root.ARGUMENT, Root.CALL) for guard in failures)


@contextmanager
def _interpreting(m: Machine) -> Iterator[None]:
    outer = locator.override, sys.getrecursionlimit()
    locator.override = m.location
    sys.setrecursionlimit(max(outer[1], _RECURSION_LIMIT))
    try:
        with m.trace.active():
            depth = list(mode.saved_grad_modes)
            if m.policy.follows_grad_mode:
                mode.grad_enabled = m.caller_grad_mode
            try:
                yield
            finally:
                mode.saved_grad_modes = depth  # a `with no_grad()` may have been left half way
    finally:
        locator.override = outer[0]
        sys.setrecursionlimit(outer[1])


def _attempt(m: Machine, request: Request) -> CacheEntry:
    with _interpreting(m):
        args, kwargs = Arguments(m, request.names, request.specs).take(request.args, request.kwargs)
        given = [*args, *kwargs.values()]
        structures = [
            saved_structure.describe(m, value, []) for value in given if m.policy.portable
        ]
        owner = getattr(request.function, "__self__", None)
        for part in (request.function, owner):
            foreign.notice(m, part)
        if hasattr(type(owner), "named_modules"):
            calls.module_path(m, owner)
        yields = Yields(m)
        try:
            result, returns = calls.call(m, request.function, args, kwargs), True
            if generators.is_new(m, result):
                m.is_streaming = True
                result = streaming.stream(m, result, yields.hand_out)
        except PathEnded:
            result, returns = None, False
        aliasing.settle(m)  # first, since an error may come of taking one object for two
        if m.is_streaming:
            yields.require_supported(result)
        certain = None if returns else _certain_failure(m)
        if certain is not None and (m.foreign or m.policy.portable or m.policy.pins_sizes):
            raise _Failed(certain, m)
        if not returns:
            m.path, m.trace.block = m.root, m.trace.graph
        ending = Ending(m, result, returns)
    entry = ending.entry(request.options, yields if m.is_streaming else None)
    if certain is not None:
        raise _Failed(_first_error(entry, request, certain), m)
    entry.arguments = structures
    return entry


def _certain_failure(m: Machine) -> BaseException | None:
    """Every path raises. Unless the graph has more to do or to say than that, capture does."""
    nodes = list(m.trace.graph.walk())
    raises = [n for n in nodes if n.source.operation == "raise" and isinstance(n.op, checks.Check)]
    is_visible = any(
        isinstance(node.op, checks.Print | python_calls.Eager | Yield) for node in nodes
    )
    return m.failure if len(raises) == 1 and not is_visible else None


def _first_error(entry: CacheEntry, request: Request, certain: BaseException) -> BaseException:
    """A check before the certain failure may fail on these arguments, and Python would stop there."""
    fetched = entry.check(request.args, request.kwargs)
    if fetched is None or entry.grads or DeviceArray.in_use:
        return certain
    try:
        evaluate_graph(entry.runner.graph, [array_of(tensor) for tensor in fetched[0]])
    except Exception as error:
        return certain if isinstance(certain, type(error)) else error
    return certain


def capture_for_call(request: Request, policy: Policy) -> tuple[CacheEntry, Fetched]:
    """A graph whose guards hold, and its inputs. Other threads' graphs may be writing meanwhile."""
    for _ in range(_MOST_RACES):
        version = turns.version
        entry = capture(request, policy)
        if (fetched := entry.check(request.args, request.kwargs)) is not None:
            return entry, fetched
        if version is turns.version:
            break
    failures = entry.guards.failures(request.args, request.kwargs)
    claims = "; ".join(guard.description for guard in failures[:3])
    raise CaptureError(
        f"What this function reads changed while it was being captured: it needs that {claims}."
    )
