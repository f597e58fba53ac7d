"""Reading the arguments that many functions share."""

from __future__ import annotations

import operator
from collections.abc import Collection, Sequence
from typing import Any

from hybridize._errors import ArgumentError, DTypeError, ShapeError
from hybridize._ir import Dim
from hybridize._ops import checks, creation, elementwise, movement, scalar
from hybridize._ops.tensor import Tensor

Sizes = int | Sequence[int]
LAYOUTS = {
    1: "(batch, channels, length)",
    2: "(batch, channels, height, width)",
    3: "(batch, channels, depth, height, width)",
}


def per_axis(name: str, value: Any, count: int) -> tuple[Any, ...]:
    """One value for each of `count` axes, from a single value or a sequence."""
    values = tuple(value) if isinstance(value, tuple | list) else (value,)
    if len(values) not in (1, count):
        raise ArgumentError(f"{name} takes one value or {count}, but got {value}.")
    return values * (count // len(values))


def integers(name: str, value: Any, count: int, least: int = 1) -> tuple[int, ...]:
    try:
        found = tuple(operator.index(item) for item in per_axis(name, value, count))
    except TypeError:
        raise DTypeError(f"{name} takes integers, but got {value!r}.") from None
    if min(found) < least:
        raise ArgumentError(f"{name} must be at least {least}, but got {value}.")
    return found


def free_integers(name: str, value: Any, count: int, least: int = 1) -> tuple[Dim, ...]:
    """Like `integers`, but those that a graph computes stay free."""
    found: list[Dim] = []
    for item in per_axis(name, value, count):
        if isinstance(item, scalar.Scalar):
            size = scalar.to_dim(item)
            checks.require_at_least(
                size, least, f"{name} must be at least {least}, not {{}}.", size
            )
            found.append(size)
        else:
            found += integers(name, item, 1, least)
    return tuple(found)


def require_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if value not in choices:
        listed = ", ".join(map(repr, choices))
        raise ArgumentError(f"{name} cannot be {value!r}. Use one of: {listed}.")


def require_probability(name: str, p: Any) -> None:
    message = f"{name} must be between 0 and 1, but got {{}}."
    if isinstance(p, scalar.Scalar):
        value = p.tensor()
        checks.check((value >= 0) & (value <= 1), ArgumentError, message, value)
    elif not 0 <= p <= 1:
        raise ArgumentError(message.format(p))


def is_exactly(number: Any, value: float) -> bool:
    """Whether a number is known to have this value. One that a graph computes is not known."""
    return isinstance(number, int | float) and number == value


def floats(value: Any) -> Tensor:
    return elementwise.promoted([value], floats=True)[0]


def tensor_or_full(value: Any, shape: Sequence[Dim], filler: float, like: Tensor) -> Tensor:
    """An optional weight or state, with a constant standing in for None."""
    if value is None:
        return creation.full(tuple(shape), filler, like.dtype)
    return creation.as_tensor(value)


def require_images(name: str, x: Tensor, spatial: int) -> None:
    if x.ndim not in (spatial + 1, spatial + 2):
        shape = x.type.shape
        raise ShapeError(f"{name} got an input of shape {shape}, but needs {LAYOUTS[spatial]}.")


def as_images(name: str, x: Tensor, spatial: int) -> Tensor:
    """An input with a batch axis and at least two spatial ones. Those that it lacks have size 1."""
    require_images(name, x, spatial)
    if spatial > 1 and x.ndim == spatial + 2:
        return x
    shape = (1,) * (spatial + 2 - x.ndim) + x.type.shape
    return movement.reshape_unchecked(x, shape[:2] + (1,) * (2 - spatial) + shape[2:])


def from_images(y: Tensor, x: Tensor, spatial: int) -> Tensor:
    """Drop from `y` the axes that `as_images` added to `x`."""
    if spatial > 1 and x.ndim == spatial + 2:
        return y
    shape = y.type.shape
    return movement.reshape_unchecked(y, (shape[:2] + shape[-spatial:])[-x.ndim :])
