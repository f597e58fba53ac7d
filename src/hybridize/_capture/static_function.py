"""`to_static`: a function that captures itself on first use, and keeps its graphs."""

from __future__ import annotations

import functools
import logging
import os
import sys
import types
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from hybridize._capture.driver import arguments
from hybridize._capture.guards.kinds import Guard, HasSize, SameConstant, SameObject
from hybridize._capture.state.policy import Policy
from hybridize._compiler.options import Options
from hybridize._errors import ArgumentError, CaptureError, user_location
from hybridize._host import turns
from hybridize._marks import transparent
from hybridize._ops import creation, dispatch, variables
from hybridize._ops.mode import mode
from hybridize._ops.tensor import array_of
from hybridize._trees import leaves, replaced

if TYPE_CHECKING:
    from hybridize._capture.driver.entries import CacheEntry, Fetched

_MOST_GRAPHS = 32
_WARN_AFTER = 8
# Looking the variable up in `os.environ` would take longer than a small graph does.
_ENVIRONMENT: Any = getattr(os.environ, "_data", os.environ)
_DISABLE = getattr(os.environ, "encodekey", str)("HYBRIDIZE_DISABLE")


class RecaptureWarning(UserWarning):
    """A function is being captured again and again."""


@overload
def to_static(
    fn: Callable[..., Any],
    input_spec: Any = None,
    precision: str = "float32",
    weights: str | None = None,
) -> StaticFunction: ...
@overload
def to_static(
    fn: None = None, input_spec: Any = None, precision: str = "float32", weights: str | None = None
) -> Callable[[Callable[..., Any]], StaticFunction]: ...
def to_static(
    fn: Callable[..., Any] | None = None,
    input_spec: Any = None,
    precision: str = "float32",
    weights: str | None = None,
) -> Any:
    """A callable that captures `fn` as one graph on first use, and from then on runs native code.

    It gives what `fn` gives, or raises `CaptureError`. It is also a decorator, with or without
    arguments. `input_spec` has an `InputSpec` for each argument. `weights` names a narrow form,
    such as "int8", in which inference keeps the large weights.
    """
    if fn is None:
        Options(precision=precision, weights=weights)  # a mistake shows at the decorator's line
        return functools.partial(
            to_static, input_spec=input_spec, precision=precision, weights=weights
        )
    if not callable(fn):
        raise ArgumentError(f"to_static needs a function or a module, not a {type(fn).__name__}.")
    return StaticFunction(
        fn.function if isinstance(fn, StaticFunction) else fn, input_spec, precision, weights
    )


@transparent
class StaticFunction:
    def __init__(
        self,
        function: Any,
        input_spec: Any = None,
        precision: str = "float32",
        weights: str | None = None,
    ) -> None:
        for name in (
            functools.WRAPPER_ASSIGNMENTS
            if isinstance(function, types.FunctionType | types.MethodType)
            else ()
        ):
            setattr(self, name, getattr(function, name))
        self.__wrapped__ = self.function = function
        self.input_spec = input_spec
        self.options = Options(precision=precision, weights=weights)
        self.captures = 0
        self.policy = Policy()
        self.entries: tuple[CacheEntry, ...] = ()
        # The arguments of the call that was captured last, for saving without a spec.
        self.example: tuple[Sequence[Any], dict[str, Any]] | None = None

    @property
    def precision(self) -> str:
        return self.options.precision

    @functools.cached_property
    def names(self) -> list[str]:
        return arguments.parameter_names(self.function)

    @property
    def program(self) -> Any:
        """The captured graph as a `hz.static.Program`."""
        return dispatch.hooks.make_program(self)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        is_method = instance is not None and isinstance(self.function, types.FunctionType)
        return types.MethodType(self, instance) if is_method else self

    def __reduce__(self) -> Any:
        # Graphs are bound to the objects that they read, so a copy captures its own.
        found: Any = sys.modules.get(getattr(self, "__module__", ""))
        for part in getattr(self, "__qualname__", "?").split("."):
            found = getattr(found, part, None)
        if found is self:
            return self.__qualname__
        return StaticFunction, (
            self.function,
            self.input_spec,
            self.precision,
            self.options.weights,
        )

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            is_models = name[0] != "_" and hasattr(vars(self).get("function"), name)
            advice = " Keep the model in a variable of its own, and ask that." if is_models else ""
            raise AttributeError(f"What to_static returns has no attribute {name!r}.{advice}")

    def __repr__(self) -> str:
        return f"to_static({getattr(self, '__qualname__', type(self.function).__name__)})"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if kwargs:
            args = self.by_position(args, kwargs)
        if mode.trace is not None or _ENVIRONMENT.get(_DISABLE) or variables.builder_of(args):
            return self._call_in_other_mode(args, kwargs)
        version = turns.version
        for entry in self.entries:
            fetched = entry.check(args, kwargs)
            if fetched is not None and not entry.calls_python:
                if entry is not self.entries[0]:
                    self._prefer(entry, args, kwargs)
                if (result := entry.run(args, kwargs, fetched, version)) is not turns.OUTDATED:
                    return result
        return self._call_slowly(args, kwargs)

    def by_position(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """Move out of `kwargs` what could be passed by position, so that one graph serves."""
        # A decorator's wrapper may tell keywords from positions.
        is_plain = not hasattr(self.function, "__wrapped__")
        while is_plain and len(args) < len(self.names) and self.names[len(args)] in kwargs:
            args = (*args, kwargs.pop(self.names[len(args)]))
        return args

    def _call_in_other_mode(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if os.environ.get("HYBRIDIZE_DISABLE", "").lower() not in ("", "0", "false"):
            return _call_imperatively(self.function, args, kwargs)
        if builder := variables.builder_of(args):
            # A graph of its own, in which dropout and batch norm can follow a test clone.
            twin = StaticFunction(
                self.function, self.input_spec, self.precision, self.options.weights
            )
            with variables.capturing_for(builder):
                return builder.call(twin._call_slowly, (args, kwargs), {})
        machine = getattr(mode.trace, "m", None)
        if machine is not None:  # native code has called us during a capture
            from hybridize._capture.interpreter import calls

            return calls.call(machine, self.function, args, kwargs)
        return self._call_slowly(args, kwargs)

    def _prefer(self, entry: CacheEntry, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self.entries = (entry, *(e for e in self.entries if e is not entry))[:_MOST_GRAPHS]
        self.example = arguments.without_data((tuple(args), kwargs))

    def _call_slowly(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        while True:
            version = turns.version
            entry, fetched = self.entry_for(args, kwargs)
            if entry.stops is not None and mode.trace is not None:
                raise CaptureError("A program cannot hold a generator. Return a list instead.")
            if entry.calls_python:
                return self._call_with_log(entry, args, kwargs, fetched, version)
            if (result := entry.run(args, kwargs, fetched, version)) is not turns.OUTDATED:
                return result

    def _call_with_log(
        self,
        entry: CacheEntry,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        fetched: Fetched,
        version: object,
    ) -> Any:
        from hybridize._capture.results import python_calls

        outer, log = python_calls.running.log, python_calls.Log()
        python_calls.running.log = log
        try:
            while True:
                log.position, log.fetched = 0, fetched[1]
                inputs = [array_of(tensor) for tensor in fetched[0]]
                try:
                    if (result := entry.run(args, kwargs, fetched, version)) is not turns.OUTDATED:
                        return result
                    version = turns.version
                    entry, fetched = self.entry_for(args, kwargs)
                except python_calls.ResultSeen:
                    log.undo()
                    python_calls.require_repeatable(inputs, entry.check(args, kwargs))
                    self.entries = tuple(e for e in self.entries if e is not entry)
                    entry, fetched = self.entry_for(args, kwargs, counts=False)
        finally:
            python_calls.running.log = outer

    def entry_for(
        self, args: Sequence[Any], kwargs: dict[str, Any], counts: bool = True
    ) -> tuple[CacheEntry, Fetched]:
        """The graph for these arguments, captured now if need be, and its inputs."""
        from hybridize._capture.driver import attempts

        for entry in self.entries:
            if (fetched := entry.check(args, kwargs)) is not None:
                return entry, fetched
        with attempts.lock:
            for entry in self.entries:  # another thread may have captured it meanwhile
                if (fetched := entry.check(args, kwargs)) is not None:
                    return entry, fetched
            causes = self._learn_from_miss(args, kwargs) if counts else []
            self._log(causes, counts)
            specs = arguments.specs_by_name(self.names, self.input_spec)
            request = attempts.Request(self.function, args, kwargs, self.names, specs, self.options)
            entry, fetched = attempts.capture_for_call(request, self.policy)
            self.captures += counts
            self._prefer(entry, args, kwargs)
        if self.captures == _WARN_AFTER and causes:
            self._warn(causes)
        return entry, fetched

    def _learn_from_miss(self, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Guard]:
        """Find why the nearest graph does not fit, and make inputs of the things that change."""
        policy = self.policy
        misses = [(e, e.guards.failures(args, kwargs)) for e in self.entries[:4]]
        entry, causes = min(misses, key=lambda miss: len(miss[1]), default=(None, []))
        for guard in causes:
            key = guard.origin.key
            policy.replacements[key] += isinstance(guard, SameObject)
            # A weight that was replaced once is still a weight.
            if isinstance(guard, SameConstant) or policy.replacements[key] > 1:
                policy.changing.add(key)
            if isinstance(guard, HasSize) and entry is not None:
                shape = entry.guards.shape_now(guard, args, kwargs)
                pairs = enumerate(zip(guard.shape, shape, strict=False))
                policy.free_axes |= {(key, axis) for axis, (old, new) in pairs if old != new}
        return causes

    def _log(self, causes: list[Guard], counts: bool) -> None:
        cause = "; ".join(f"the last graph needed that {g.description}" for g in causes[:3])
        cause = cause or ("first call" if counts else "a call to Python gave a new kind of result")
        logging.getLogger("hybridize.capture").info("Capturing %r: %s", self, cause)

    def _warn(self, causes: list[Guard]) -> None:
        reasons = "; ".join(guard.description for guard in causes[:3])
        message = (
            f"{self!r} has been captured {self.captures} times, which is slow. The last graph "
            f"needed that {reasons}. Keep that fixed, or pass it as a tensor."
        )
        file, line, _ = user_location() or (__file__, 0, "")
        warnings.warn_explicit(message, RecaptureWarning, file, line)


def _call_imperatively(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """As in a graph, NumPy arguments become tensors, and what is written to those is passed back."""
    arrays = {id(a): a for a in leaves((args, kwargs), np.ndarray) if a.dtype.kind in "biuf"}
    tensors = {key: creation.as_tensor(array) for key, array in arrays.items()}
    before = {key: array_of(tensor) for key, tensor in tensors.items()}
    args, kwargs = replaced((args, kwargs), np.ndarray, lambda a: tensors.get(id(a), a))
    result = function(*args, **kwargs)
    for key, tensor in tensors.items():
        if array_of(tensor) is not before[key]:
            arrays[key][...] = array_of(tensor)
    return result
