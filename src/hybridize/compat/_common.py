"""What the adapters share: showing only their public names, and saying what they lack."""

from __future__ import annotations

import difflib
import dis
import functools
import inspect
import sys
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any, TypeVar

import hybridize as hz
from hybridize import _namespace
from hybridize._errors import UnsupportedError
from hybridize._marks import trusted
from hybridize._ops.mode import mode

Function = TypeVar("Function", bound=Callable[..., Any])
Table = dict[str, Callable[..., Any]]
Hooks = tuple[Callable[[str], Any], Callable[[], list[str]]]

PREFIX = "hybridize.compat."
# What a package imports from these is for its own use.
_PLUMBING = ("__future__", "collections.abc", "typing", __name__)
# How alike two names must be for one to be suggested for the other.
_NEAR = 0.7
# A function has few arguments, so a looser likeness is seldom chance: `bias` and `bias_attr`.
_NEAR_ARGUMENT = 0.6


class MissingNameError(UnsupportedError, AttributeError):
    """An adapter lacks a function, class or attribute."""


class MissingImportError(UnsupportedError, ModuleNotFoundError):
    """An adapter lacks something that an import statement names."""


class MissingArgumentError(UnsupportedError, TypeError):
    """An adapter's function lacks an argument, or one value of it."""


@trusted
def is_capturing() -> bool:
    return mode.trace is not None


def listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, (list, tuple)) else [value]


def public_name(name: str) -> str:
    """A dotted name as the framework's users write it."""
    parts = name.removeprefix(PREFIX).split(".")
    return ".".join(part for part in parts if not part.startswith("_"))


def _closest(name: str, known: Iterable[str], cutoff: float) -> str | None:
    spelled = {item.lower(): item for item in sorted(known) if not item.startswith("_")}
    found = difflib.get_close_matches(name.lower(), spelled, n=1, cutoff=cutoff)
    if cutoff <= _NEAR:
        found += [item for item in spelled if item.startswith(f"{name.lower()}_")]
    return spelled[found[0]] if found else None


def _native(name: str) -> str | None:
    places = {"hz": hz, "hz.nn": hz.nn, "hz.nn.functional": hz.nn.functional, "hz.optim": hz.optim}
    for prefix, module in places.items():
        if found := _closest(name, dir(module), 0.9):
            return f"{prefix}.{found}"
    return None


def lacks(owner: str, name: str, known: Iterable[str]) -> str:
    """The message for a name that `owner` (a module or class) does not have."""
    known = list(known)
    near = _closest(name, known, 0.85)
    nearest = f"{owner}.{near}" if near else _native(name)
    if nearest is None and (near := _closest(name, known, _NEAR)):
        nearest = f"{owner}.{near}"
    advice = f" The nearest that it has is {nearest}." if nearest else ""
    return f"hybridize's adapter has no {owner}.{name}.{advice}"


def missing_name(owner: str, name: str, known: Iterable[str]) -> AttributeError:
    """The error for a class's `__getattr__` to raise."""
    if name.startswith("_"):  # Python and libraries probe for these all the time
        return AttributeError(f"{owner} has no attribute {name!r}")
    return MissingNameError(lacks(owner, name, known))


def module_hooks(module: str) -> Hooks:
    """The `__getattr__` and `__dir__` of a public module, which needs an `__all__`."""

    def missing(name: str) -> ModuleType:
        namespace = vars(sys.modules[module])
        known = namespace.get("__all__", namespace)
        caller = sys._getframe(2)
        # `from m import x` replaces an AttributeError with a message of its own.
        if caller.f_code.co_code[caller.f_lasti] == dis.opmap["IMPORT_FROM"]:
            if f"{module}.{name}" in sys.modules:  # a submodule that is being imported
                return sys.modules[f"{module}.{name}"]
            raise MissingImportError(lacks(public_name(module), name, known))
        raise missing_name(public_name(module), name, known)

    return _namespace.module_hooks(module, missing, homes={})


def defined_in(namespace: dict[str, Any]) -> list[str]:
    """The public names that a module defines itself, for its `__all__`."""
    own = namespace["__name__"]
    return [
        name
        for name, item in namespace.items()
        if not name.startswith("_") and getattr(item, "__module__", None) == own
    ]


def unknown_argument(owner: str, name: str, known: Iterable[str]) -> MissingArgumentError:
    known = [item for item in known if item not in ("self", "cls")]
    near = _closest(name, known, _NEAR_ARGUMENT)
    takes = f"takes {', '.join(known) or 'none'}."
    advice = f"The nearest is {near!r}; it {takes}" if near else f"It {takes}"
    return MissingArgumentError(f"hybridize's {owner} has no argument {name!r}. {advice}")


def checked(function: Function) -> Function:
    """Make a function answer an unknown keyword with the nearest one that it has."""
    parameters = inspect.signature(function).parameters.values()
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return function
    known = tuple(p.name for p in parameters if p.kind is not p.VAR_POSITIONAL)
    owner = public_name(function.__qualname__) or function.__name__

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        for name in kwargs:
            if name not in known:
                raise unknown_argument(owner, name, known)
        return function(*args, **kwargs)

    return call  # type: ignore[return-value]


def check_arguments(namespace: dict[str, Any]) -> None:
    """Apply `checked` to a module's own public functions, constructors and methods."""
    for name, item in list(namespace.items()):
        if name.startswith("_") or getattr(item, "__module__", None) != namespace["__name__"]:
            continue
        if inspect.isfunction(item):
            namespace[name] = checked(item)
        elif inspect.isclass(item):
            for key, method in list(vars(item).items()):
                public = key == "__init__" or not (key.startswith("_") or key.endswith("forward"))
                if public and inspect.isfunction(method):
                    setattr(item, key, checked(method))


def define(namespace: dict[str, Any], table: Table, wrap: Callable[..., Any] | None = None) -> None:
    """Make each row of a table a function of the module, as `@wrap def name(...)` would."""
    for name, function in table.items():
        function.__name__ = function.__qualname__ = name  # for messages, and for pickle
        namespace[name] = function if wrap is None else wrap(function)


def offer(namespace: dict[str, Any], also: str = "") -> None:
    """Check the arguments of what a module defines, and make that and `also` its `__all__`."""
    check_arguments(namespace)
    namespace["__all__"] = defined_in(namespace) + also.split()


def publish(namespace: dict[str, Any], also: str = "") -> Hooks:
    """`offer`, for a module that users import."""
    offer(namespace, also)
    return module_hooks(namespace["__name__"])


def publish_imports(namespace: dict[str, Any]) -> Hooks:
    """The hooks of a package that gathers names. Its imports are its `__all__`."""
    namespace["__all__"] = [
        name
        for name, item in namespace.items()
        if not name.startswith("_") and getattr(item, "__module__", None) not in _PLUMBING
    ]
    return module_hooks(namespace["__name__"])


def only(owner: str, name: str, value: Any, *supported: Any, instead: str = "") -> None:
    """Refuse any value of an argument but those that the adapter carries out."""
    if value not in supported:
        nearest = instead or " or ".join([f"{name}={option!r}" for option in supported])
        raise MissingArgumentError(
            f"hybridize's {owner} does not have {name}={value!r}. The nearest is {nearest}."
        )
