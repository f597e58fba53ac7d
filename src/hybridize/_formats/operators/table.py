"""A framework's operators by name. A function's signature says what it implements."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from hybridize._errors import ArgumentError, HybridizeError, Location, UnsupportedError
from hybridize._formats.untrusted_files import format_error
from hybridize._ir import Source
from hybridize._ops.mode import mode

Function = TypeVar("Function", bound=Callable[..., Any])
# What code raises when a file gives it values of the wrong kind.
MALFORMED = (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, RecursionError)


@dataclass(frozen=True)
class Operator:
    """`label` is the name that reports show. `ignored` attributes cannot change the result."""

    function: Callable[..., Any]
    label: str
    ignored: frozenset[str]

    @cached_property
    def parameters(self) -> Collection[str]:
        return tuple(inspect.signature(self.function).parameters)

    @cached_property
    def attributes(self) -> Collection[str]:
        listed = inspect.signature(self.function).parameters.values()
        return {p.name for p in listed if p.kind is p.KEYWORD_ONLY} - {"training"}

    @property
    def trains(self) -> bool:
        return "training" in self.parameters


class OperatorTable(dict[str, Operator]):
    def add(
        self, names: str, label: str | None = None, ignored: str = ""
    ) -> Callable[[Function], Function]:
        """Register a function under each of the space-separated names."""

        def register(function: Function) -> Function:
            operator = Operator(function, label or names.split()[0], frozenset(ignored.split()))
            self.update(dict.fromkeys(names.split(), operator))
            return function

        return register


def choose(attribute: str, value: Any, choices: Any) -> Any:
    """`value` if it is among `choices`, or what it maps to if they are a dict."""
    if value not in choices:
        raise UnsupportedError(f"{attribute}={value!r} is not implemented, only {list(choices)}.")
    return choices[value] if isinstance(choices, dict) else value


def refuse_unsupported(path: Any, problems: Iterable[str]) -> None:
    listed = sorted(set(problems))
    if listed:
        raise format_error(
            path,
            f"it uses operators or attributes that are not supported: {', '.join(listed)}. "
            "Pass outputs=[...] to load the part of the model that comes before them.",
        )


def unknown_output(path: Any, name: str, known: Iterable[str]) -> ArgumentError:
    return ArgumentError(f"{path} has no value named {name!r}. The last are {list(known)[-12:]}.")


@contextmanager
def running(path: Any, label: str, name: str, *, owns_nodes: bool = True) -> Iterator[None]:
    """Attribute new nodes, and any error, to one node of a file."""
    location = Location(str(path), 0)
    trace = mode.trace
    source = Source(label, location, name) if owns_nodes else None
    try:
        with nullcontext() if trace is None else trace.attributed_to(source):
            yield
    except UnsupportedError as error:
        raise format_error(path, f"in {name} ({label}), {error.message}") from None
    except HybridizeError as error:
        if not error.layer:
            error.location = location
            error.layer = name
        raise
    except MALFORMED as error:
        cause = f"the inputs or attributes of {name} ({label}) are malformed: {error}"
        raise format_error(path, cause) from error


@contextmanager
def parsing(path: Any, kind: str) -> Iterator[None]:
    """Report a missing or ill-typed field as damage to the file."""
    try:
        yield
    except HybridizeError:
        raise
    except MALFORMED as error:
        cause = f"the field {error} is missing" if isinstance(error, KeyError) else error
        raise format_error(path, f"it is damaged, or is not {kind} ({cause}).") from error
