"""Checks and other effects. A check that cannot be decided yet becomes a node of the graph.

Messages are `str.format` templates, filled when they are shown.
"""

from __future__ import annotations

import builtins
import functools
import logging
import string
import sys
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from hybridize._errors import AxisError, DTypeError, InvalidGraphError, ShapeError
from hybridize._ir import Dim, Shape, Size, TensorType, dtypes, sizes
from hybridize._ops import dispatch
from hybridize._ops.mode import mode
from hybridize._ops.op import Array, Op
from hybridize._ops.tensor import Tensor, wrap


class _PlainFormatter(string.Formatter):
    """Templates can come from files, so they may not reach into attributes or items."""

    def get_field(self, field_name: str, args: Sequence[Any], kwargs: Any) -> tuple[Any, str]:
        if not field_name.isdigit() or int(field_name) >= len(args):
            raise InvalidGraphError(f"A message refers to the unknown field {field_name!r}.")
        return args[int(field_name)], field_name


def fill(template: str, values: Sequence[Any]) -> str:
    return _PlainFormatter().vformat(template, values, {})


def literal(text: str) -> str:
    """A template that shows this text."""
    return text.replace("{", "{{").replace("}", "}}")


@dataclass(frozen=True)
class CheckSize(Op):
    """Raises `error` unless `size` is zero or, if not `exact`, at least zero."""

    name = "check_size"
    has_effect = True
    size: Dim
    exact: bool
    message: str
    details: tuple[Any, ...] = ()
    error: type[BaseException] = ShapeError

    def infer(self) -> tuple[()]:
        return ()

    def holds(self) -> bool | None:
        return (sizes.known_equal if self.exact else sizes.known_at_least)(self.size, 0)

    def fail(self) -> NoReturn:
        error = self.error(fill(self.message, self.details))
        error.__dict__["_size_failure"] = True
        raise error

    def evaluate(self) -> tuple[()]:
        if not self.holds():
            self.fail()
        return ()


def is_size_failure(error: BaseException) -> bool:
    """Whether an error came from sizes known not to fit, so that running would raise it too."""
    return "_size_failure" in error.__dict__


def enforce(check: CheckSize) -> None:
    """Raise now, add the check to the graph, or do nothing if it is known to hold."""
    trace = mode.trace
    if trace is not None:
        check = check.substitute(trace.scope.facts)
    holds = check.holds()
    if holds is False:
        check.fail()
    if holds or trace is None or (check.size, check.exact) in trace.scope.checked:
        return
    trace.scope.checked.add((check.size, check.exact))
    trace.add_node(check, (), ())
    if check.exact and isinstance(check.size, Size):
        trace.learn(check.size)


def require_equal(
    a: Dim, b: Dim, message: str, *details: Any, error: type[BaseException] = ShapeError
) -> Dim:
    """Demand that two sizes are equal, and return the better known of them."""
    if a != b:
        enforce(CheckSize(a - b, True, message, details, error))
    return a if isinstance(b, Size) else b


def require_at_least(
    a: Dim, b: Dim, message: str, *details: Any, error: type[BaseException] = ShapeError
) -> None:
    if not sizes.known_at_least(a, b):
        enforce(CheckSize(a - b, False, message, details, error))


def require_same_shape(a: Shape, b: Shape, message: str, *details: Any) -> Shape:
    if len(a) != len(b):
        raise ShapeError(fill(message, details))
    return tuple(require_equal(x, y, message, *details) for x, y in zip(a, b, strict=True))


def require_sizes(shape: Shape) -> None:
    for dim in shape:
        require_at_least(dim, 0, "The shape {} has a negative size.", shape)


def require_matrices(name: str, x: Tensor) -> None:
    if x.ndim < 2:
        raise ShapeError(f"{name} needs two axes or more, but the shape is {x.type.shape}.")


def require_rank(name: str, x: TensorType, rank: int, layout: str) -> None:
    if x.rank != rank:
        raise ShapeError(f"{name} needs {rank} axes, {layout}, but got shape {x.shape}.")


def require_floats(name: str, *operands: TensorType) -> None:
    if operands[0].dtype.kind != "f" or any(x.dtype != operands[0].dtype for x in operands):
        found = " and ".join(f"{x.dtype} of shape {x.shape}" for x in operands)
        raise DTypeError(f"{name} needs floats of one dtype but got {found}. Convert with astype.")


def is_strict() -> bool:
    """Whether sizes that our own code got right by construction are to be checked as well."""
    return mode.trace is not None and mode.trace.strict


def normal_axis(axis: Any, rank: int) -> int:
    # A flag here is a misplaced argument, as in PyTorch's `x.std(False)`.
    if type(axis) is bool or not hasattr(axis, "__index__"):
        raise DTypeError(f"An axis is an integer, not {axis!r}. Give other arguments by name.")
    index = axis.__index__()
    if not -rank <= index < rank:
        raise AxisError(f"Axis {index} is out of range for a tensor with {rank} axes.")
    return int(index % rank)


def normal_axes(axes: Any, rank: int) -> tuple[int, ...]:
    """The axes named by None (all), an integer or a sequence, counted from the front."""
    if axes is None:
        return tuple(range(rank))
    listed = axes if isinstance(axes, tuple | list | range) else (axes,)
    found = tuple(normal_axis(axis, rank) for axis in listed)
    if len(set(found)) < len(found):
        raise AxisError(f"The axes {axes} name one axis twice.")
    return found


def _shown(arrays: Sequence[Array], numbers: Sequence[bool]) -> list[Any]:
    return [a.item() if number else wrap(a) for a, number in zip(arrays, numbers, strict=True)]


@dataclass(frozen=True)
class Check(Op):
    """Raises `error` unless its first operand is true. The rest fill the message.

    `numbers` says, for each of the rest, whether it is shown as a Python number or as a tensor.
    """

    name = "check"
    has_effect = True
    message: str
    numbers: tuple[bool, ...] = ()
    error: type[BaseException] = AssertionError

    def infer(self, condition: TensorType, *values: TensorType) -> tuple[()]:
        if condition != TensorType(dtypes.bool_, ()) or len(values) != len(self.numbers):
            raise DTypeError(f"A check needs one boolean and its message's values: {condition}.")
        return ()

    def evaluate(self, condition: Array, *values: Array) -> tuple[()]:
        if not condition:
            text = fill(self.message, _shown(values, self.numbers))
            raise self.error(text) if text else self.error()
        return ()


def check(condition: Tensor, error: type[BaseException], message: str, *numbers: Tensor) -> None:
    """Raise `error` unless a boolean scalar is true. `numbers` are scalars for the message."""
    dispatch.apply_all(Check(message, (True,) * len(numbers), error), (condition, *numbers))


@dataclass(frozen=True)
class Print(Op):
    """Writes a filled template to standard output or standard error.

    On the `channel` "warning" it warns instead, with the built-in category that `topic` names, and
    on "log" it hands the logger of that name a record of this `level`. Both come from `place`, a
    file and a line. With `once`, the process reports the same text only once.
    """

    name = "print"
    has_effect = True
    runs_on_host = True
    message: str
    numbers: tuple[bool, ...] = ()
    to_stderr: bool = False
    channel: str = ""
    topic: str = ""
    level: int = 0
    place: tuple[str, int] = ("", 0)
    once: bool = False

    def attributes(self) -> dict[str, Any]:
        found = super().attributes()
        return found if self.channel else {key: found[key] for key in _OF_A_PLAIN_PRINT}

    def infer(self, *values: TensorType) -> tuple[()]:
        return ()

    def evaluate(self, *values: Array) -> tuple[()]:
        text = fill(self.message, _shown(values, self.numbers))
        if self.channel:
            (_report_once if self.once else _report)(self, text)
        else:
            (sys.stderr if self.to_stderr else sys.stdout).write(text)
        return ()


_OF_A_PLAIN_PRINT = ("message", "numbers", "to_stderr")
# For each file, the warnings that have been shown, as a module would keep them.
_registries: dict[str, dict[Any, Any]] = {}


def _report(op: Print, text: str) -> None:
    file, line = op.place
    if op.channel == "warning":
        named = getattr(builtins, op.topic, None)  # the name may come from a file
        category = named if isinstance(named, type) and issubclass(named, Warning) else UserWarning
        warnings.warn_explicit(
            text, category, file, line, registry=_registries.setdefault(file, {})
        )
    elif (logger := logging.getLogger(op.topic)).isEnabledFor(op.level):
        logger.handle(logger.makeRecord(logger.name, op.level, file, line, text, (), None))


_report_once = functools.lru_cache(maxsize=1024)(_report)
