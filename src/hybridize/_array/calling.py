"""What all public functions share: PyTorch's keywords, and one name in a graph's report."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any, Protocol, TypeVar, overload

from hybridize._array.habits import Habit
from hybridize._errors import ArgumentError, DTypeError
from hybridize._ops import callers, creation, devices, variables
from hybridize._ops.device_array import DeviceArray
from hybridize._ops.mode import mode
from hybridize._ops.tensor import Tensor

Function = Callable[..., object]
Result = TypeVar("Result", covariant=True)
ResultWithDim = TypeVar("ResultWithDim", covariant=True)

# PyTorch's keywords, each with ours that it may stand for.
_SPELLINGS = {
    "dim": ("axis",),
    "dims": ("axis", "axes"),
    "keepdim": ("keepdims",),
    "shifts": ("shift",),
    "end": ("stop",),
    "steps": ("num",),
    "size": ("shape",),
    "value": ("src", "constant_values"),
}


class DiffersWithDim(Protocol[Result, ResultWithDim]):
    """A function such as `max`, which follows PyTorch in its result when it is given `dim=`."""

    @overload
    def __call__(self, *args: Any, dim: int, **keywords: Any) -> ResultWithDim: ...
    @overload
    def __call__(self, *args: Any, **keywords: Any) -> Result: ...


def _spellings(function: Function) -> dict[str, str]:
    code = function.__code__
    own = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    pairs = ((theirs, ours) for theirs, meanings in _SPELLINGS.items() for ours in meanings)
    return {theirs: ours for theirs, ours in pairs if ours in own and theirs not in own}


def _respelled(keywords: dict[str, Any], spellings: dict[str, str]) -> dict[str, Any]:
    renamed = {spellings.get(key, key): value for key, value in keywords.items()}
    if len(renamed) < len(keywords):
        raise ArgumentError(f"Of {', '.join(keywords)}, two mean the same. Give only one.")
    return renamed


def _too_many_arguments(function: Function, given: int) -> str:
    code = function.__code__
    keywords = code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]
    advice = f" Give the others by name: {', '.join(f'{k}=' for k in keywords)}."
    return (
        f"{function.__name__}() takes at most {code.co_argcount} arguments by position, not "
        f"{given}.{advice if keywords else ' Give several axes as one tuple.'}"
    )


def public(
    function: Callable[..., Result],
    *,
    converts: bool = False,
    with_dim: Function | None = None,
    habit: Habit | None = None,
) -> Callable[..., Result]:
    """Accept PyTorch's keywords, and count as one operation in a graph.

    The result's type leaves the parameters open, as no type can add those keywords to them.
    """
    name = function.__name__
    spellings = _spellings(function)
    code = function.__code__
    most = math.inf if code.co_flags & inspect.CO_VARARGS else code.co_argcount

    @functools.wraps(function)
    def wrapper(*args: Any, **keywords: Any) -> Any:
        if converts and args and not isinstance(args[0], Tensor):
            args = (creation.as_tensor(args[0]), *args[1:])
        if habit and 0 < len(args) <= most and (warning := habit(name, args, keywords)):
            callers.warn_of_habit(warning)
        chosen: Function = function
        if keywords and not spellings.keys().isdisjoint(keywords):
            chosen = with_dim if with_dim and keywords.get("dim") is not None else function
            keywords = _respelled(keywords, spellings)
        if keywords and keywords.get("out", ...) is None:  # as in `np.mean(tensor)`
            keywords = {key: value for key, value in keywords.items() if value is not None}
        if len(args) > most:
            raise DTypeError(_too_many_arguments(function, len(args)))
        if variables.Builder.exists and (builder := variables.builder_of(args, keywords)):
            return builder.call(chosen, args, keywords, name)
        if mode.trace is None:
            if DeviceArray.in_use:
                return devices.call_beside(chosen, args, keywords)
            return chosen(*args, **keywords)
        with mode.trace.operation(name):
            return chosen(*args, **keywords)

    return wrapper


def on_tensor(function: Callable[..., Result]) -> Callable[..., Result]:
    """`public`, for a function whose first argument is made a tensor."""
    return public(function, converts=True)


def ambiguous(habit: Habit) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """`on_tensor`, for a function some of whose spellings mean something else elsewhere."""
    return functools.partial(public, converts=True, habit=habit)


def or_with_dim(
    with_dim: Callable[..., ResultWithDim], habit: Habit
) -> Callable[[Callable[..., Result]], DiffersWithDim[Result, ResultWithDim]]:
    """`on_tensor`, where PyTorch's function of this name differs and serves calls with `dim=`."""
    decorate: Any = functools.partial(public, converts=True, with_dim=with_dim, habit=habit)
    return decorate


def unpacked(arguments: tuple[Any, ...]) -> Any:
    """The sizes or axes of both `f(2, 3)` and `f((2, 3))`."""
    return arguments[0] if len(arguments) == 1 else arguments


def listed(items: Any) -> tuple[Any, ...]:
    return tuple(items) if isinstance(items, tuple | list | range) else (items,)
