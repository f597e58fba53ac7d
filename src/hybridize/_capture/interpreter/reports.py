"""`warnings` and `logging`: effects that each run repeats, on the path that it takes.

The graph makes the very call that the user wrote, so filters, levels and handlers act as they
stand at that moment. A graph that is to be saved holds the text instead.
"""

from __future__ import annotations

import contextlib
import dis
import functools
import itertools
import logging
import sys
import types
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from hybridize._capture import prelude
from hybridize._capture.atoms import UNSET, Held, Keywords, Positional
from hybridize._capture.interpreter import call_rules, calls, native_calls, sequences, text
from hybridize._capture.merging.paths import distributes
from hybridize._capture.prelude import py_reports
from hybridize._capture.results import python_calls
from hybridize._capture.results.rebuilding import Builder, Rebuilder, Run
from hybridize._capture.state.machine import Frame, Handler, Machine
from hybridize._capture.state.stand_ins import Content
from hybridize._errors import CaptureError, Location, is_library_file
from hybridize._ops import checks, dispatch
from hybridize._ops.op import Array
from hybridize._ops.tensor import Tensor, wrap
from hybridize._trees import remake_tuple

Model = Callable[..., Any]
_LOGGERS = (logging.Logger, logging.LoggerAdapter)
_WRITERS = (*py_reports.LEVELS, "log", "_log")
_QUERIES = (
    "getChild",
    "getEffectiveLevel",
    "getLevelName",
    "getLogger",
    "hasHandlers",
    "isEnabledFor",
)
# A slot of the outermost frame: the filters that the open `catch_warnings` blocks have added.
_FILTERS = "<filters>"
_Filter = tuple[Model, Positional, tuple[tuple[str, Any], ...]]
_RELAY = (lambda call: call()).__code__


def _relay(place: Location, names: dict[str, Any]) -> Model:
    """A function that calls its argument from what looks like this place in the user's code."""
    file, line, function = place
    code = _RELAY.replace(co_filename=file, co_firstlineno=line, co_name=function)
    return types.FunctionType(code, names)


def _present_caller() -> list[Model]:
    frame: types.FrameType | None = sys._getframe()
    while frame is not None and is_library_file(frame.f_code.co_filename):
        frame = frame.f_back
    if frame is None:
        return []
    place = Location(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)
    return [_relay(place, frame.f_globals)]


@contextlib.contextmanager
def _filtered(filters: tuple[_Filter, ...]) -> Iterator[None]:
    with warnings.catch_warnings() if filters else contextlib.nullcontext():
        for add, args, kwargs in filters:
            add(*args, **dict(kwargs))
        yield


def _filters(m: Machine) -> tuple[_Filter, ...]:
    found = m.decided(m.memory.load(m.frames[0], _FILTERS)) if m.frames else UNSET
    return () if found is UNSET else found


def _open_filters(m: Machine) -> Held:
    outer = m.memory.load(m.frames[0], _FILTERS)
    m.memory.store(m.frames[0], _FILTERS, _filters(m))
    return (outer,)  # in a tuple, since it may be unset


@distributes
def _add_filter(m: Machine, add: Model, /, *args: object, **kwargs: object) -> None:
    if m.memory.load(m.frames[0], _FILTERS) is UNSET:
        raise call_rules.refuse_call(add)
    known = native_calls.Exporter(m, False, "A filter").value((args, tuple(kwargs.items())))
    m.memory.store(m.frames[0], _FILTERS, (*_filters(m), (add, *known)))


def _is_silenced(m: Machine, category: type[Warning]) -> bool:
    """Whether the open blocks ignore the warnings of a category, whatever they say."""
    recording = warnings.catch_warnings(record=True, action="always")
    with recording as caught, _filtered(_filters(m)), contextlib.suppress(Warning):
        warnings.warn_explicit("", category, "", 0)
        return not caught
    return False


@dataclass(eq=False)
class _Call:
    """One place where something is reported. `relays` stand for its frames, the innermost first."""

    function: Model
    args: list[Builder]
    kwargs: dict[str, Builder]
    relays: list[Model]
    handlers: list[Handler]
    filters: tuple[_Filter, ...]
    is_logged: bool

    def __repr__(self) -> str:
        return native_calls.name_of(self.function)

    def make(self, arrays: tuple[Array, ...]) -> None:
        run = Run([wrap(array) for array in arrays], ())
        named = {key: build(run) for key, build in self.kwargs.items()}
        call = functools.partial(self.function, *(build(run) for build in self.args), **named)
        for relay in (*self.relays, *_present_caller()):
            call = functools.partial(relay, call)
        try:
            with _filtered(self.filters):
                call()
        except Exception as error:
            for handler in self.handlers:
                if isinstance(error, handler.swallows):
                    raise CaptureError(
                        f"{self!r}() raised {error!r}, and the block at {handler.location} would "
                        "catch it, which a graph cannot do. Move the call out of the block."
                    ) from error
            raise


@dataclass(frozen=True, kw_only=True)
class Report(checks.Print):
    """A print that is a call of Python. It holds code, so files cannot."""

    call: _Call

    def evaluate(self, *values: Array) -> tuple[()]:
        log = python_calls.running.log if self.call.is_logged else None
        (log or python_calls.Log()).once(functools.partial(self.call.make, values))
        return ()


def _frames(m: Machine) -> list[Frame]:
    """The frames that Python would have, the innermost first."""
    found: list[Frame] = []
    for frame in m.frames:
        if frame.globals.names.get("__name__", "").startswith(prelude.__name__):
            continue
        is_comprehension = frame.parent is not None and not frame.scope.is_generator
        if is_comprehension and sys.version_info >= (3, 12):
            found.pop()
        found.append(frame)
    return found[::-1]


def _as_it_is_now(m: Machine, value: object) -> Held:
    """The value with nothing in it that the graph changes only when its run is over."""
    value = m.decided(value)
    if isinstance(value, Tensor):
        return m.trace.wrap(m.trace.read(value))
    if isinstance(value, tuple):
        return remake_tuple(type(value), [_as_it_is_now(m, item) for item in value])
    if type(value) in (list, dict):
        held = sequences.content(m, value)
        if not isinstance(held, Content):
            return sequences.new_list(m, held)
        if type(value) is list:
            return m.memory.add_container([_as_it_is_now(m, item) for item in held.data])
        return m.memory.add_container({k: _as_it_is_now(m, v) for k, v in held.data.items()})
    is_changed = m.memory.is_outside(value) and id(value) in m.memory.written
    is_stand_in = id(value) in m.outside.fetched
    if (is_changed or is_stand_in) and not isinstance(value, (*_LOGGERS, type)):
        return text.to_text(m, value)
    return value


def _plan(m: Machine, rebuilder: Rebuilder, value: object) -> Builder:
    value = _as_it_is_now(m, value)
    if isinstance(value, BaseException) and id(value) not in m.memory.records:
        return lambda run: value  # native code made it, whole
    return rebuilder.plan(value, "This message")


@distributes
def _defer(m: Machine, function: Held, args: Positional, kwargs: Keywords) -> None:
    is_about_exception = kwargs.get("exc_info", native_calls.name_of(function) == "exception")
    if is_about_exception is True and m.handled:
        kwargs = kwargs | {"exc_info": m.handled[-1]}
    rebuilder = Rebuilder(m)
    call = _Call(
        function,
        [_plan(m, rebuilder, value) for value in args],
        {key: _plan(m, rebuilder, value) for key, value in kwargs.items()},
        [_relay(frame.location, frame.globals.names) for frame in _frames(m)],
        list(m.handlers),
        _filters(m),
        bool(m.policy.eager_results),
    )
    with m.trace.operation(repr(call)):
        dispatch.apply_all(Report(repr(call), call=call), rebuilder.outputs)


@distributes
def _emit(
    m: Machine, channel: str, topic: object, level: object, message: object, stacklevel: object
) -> None:
    topic, level, stacklevel = native_calls.Exporter(m, False, "A log").value(
        (topic, level, stacklevel)
    )
    template, values, kinds = text.fields(m, message)
    place = _frames(m)[: max(stacklevel, 1)][-1].location
    once = any(frame.scope.code is py_reports.once.__code__ for frame in m.frames)
    op = checks.Print(template, kinds, True, channel, topic, level, place[:2], once)
    with m.trace.operation(channel):
        dispatch.apply_all(op, values)


def _effect(function: Held, written: Held, *first: object) -> Model:
    """The model of a function that reports. `written` stands for it in a graph for a file."""

    def model(m: Machine, /, *args: object, **kwargs: object) -> None:
        if m.policy.portable:
            calls.interpret(m, written, [*first, *args], kwargs)
        else:
            _defer(m, function, args, kwargs)

    return model


def _query(function: Held) -> Model:
    return lambda m, /, *args, **kwargs: call_rules.call_guarded(m, function, args, kwargs)


def _interpreted(function: Held) -> Model:
    return lambda m, /, *args, **kwargs: calls.interpret(m, function, args, kwargs)


def models() -> dict[Any, Model]:
    table: dict[Any, Model] = {
        warnings.warn: _effect(warnings.warn, py_reports.warn),
        logging.LoggerAdapter.process: _interpreted(logging.LoggerAdapter.process),
        warnings.catch_warnings: py_reports.catch_warnings,
        warnings.filterwarnings: lambda m, *a, **k: _add_filter(
            m, warnings.filterwarnings, *a, **k
        ),
        warnings.simplefilter: lambda m, *a, **k: _add_filter(m, warnings.simplefilter, *a, **k),
        py_reports.emit: _emit,
        py_reports.is_silenced: distributes(_is_silenced),
        py_reports.open_filters: _open_filters,
        py_reports.restore_filters: lambda m, outer: m.memory.store(m.frames[0], _FILTERS, *outer),
    }
    for owner in (logging, *_LOGGERS):
        root = (logging.root,) if owner is logging else ()
        for name, function in vars(owner).items():
            if name in _WRITERS:
                table[function] = _effect(function, py_reports.log_as, name, *root)
            elif name in _QUERIES:
                table[function] = _query(function)
    return table


def cached_model(cached: Held) -> Model | None:
    """The model of a function under `lru_cache` that reports and returns nothing.

    Its cache is there to make it report once, so the graph must call the function through it.
    """
    function = cached.__wrapped__
    if type(function) is not types.FunctionType:
        return None
    code = function.__code__
    if {*_WRITERS, "print"}.isdisjoint(code.co_names) or not _returns_nothing(code):
        return None
    return _effect(cached, py_reports.once, function)


def _returns_nothing(code: types.CodeType) -> bool:
    steps = list(dis.get_instructions(code))
    sources = (
        step if step.opname == "RETURN_CONST" else before
        for before, step in itertools.pairwise(steps)
        if step.opname.startswith("RETURN")
    )
    return all("CONST" in step.opname and step.argrepr == "None" for step in sources) and not any(
        step.opname == "RETURN_VALUE" and step.is_jump_target for step in steps
    )
