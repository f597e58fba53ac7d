"""Dropout."""

from __future__ import annotations

from typing import Any

from hybridize import random
from hybridize._errors import ShapeError
from hybridize._ir import Shape
from hybridize._ops import creation, elementwise, variables
from hybridize._ops.tensor import Tensor
from hybridize.nn._functional.activations import deliver
from hybridize.nn._functional.arguments import LAYOUTS, floats, is_exactly, require_probability


def _drop(input: Tensor, p: Any, training: bool, inplace: bool, shared_axes: int) -> Tensor:
    """One draw serves all of the last `shared_axes` axes."""
    require_probability("The probability of dropout", p)
    if not training or is_exactly(p, 0):
        return input if inplace else creation.as_tensor(input).clone()
    x = floats(input)
    shape: Shape = x.type.shape[: x.ndim - shared_axes] + (1,) * shared_axes

    def dropped() -> Tensor:
        chance = creation.number(p, x.dtype)
        kept = random.rand(shape, dtype=x.dtype) >= chance
        return x * elementwise.where(kept, 1 / (1 - chance), 0)

    return deliver(input, variables.by_phase(dropped, lambda: x), inplace)


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """In training, zeroes each element with probability `p` and scales up the rest."""
    return _drop(input, p, training, inplace, 0)


def dropout1d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """Dropout of whole channels of `(batch, channels, length)` or `(channels, length)`."""
    if input.ndim not in (2, 3):
        raise ShapeError(f"dropout1d needs (batch, channels, length), not shape {input.shape}.")
    return _drop(input, p, training, inplace, 1)


def dropout2d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """Dropout of whole channels of `(batch, channels, ...)`."""
    return _drop(input, p, training, inplace, max(input.ndim - 2, 0))


def dropout3d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """Dropout of whole channels of `(batch, channels, depth, height, width)`, or of one sample."""
    if input.ndim not in (4, 5):
        raise ShapeError(f"dropout3d needs {LAYOUTS[3]}, not shape {input.shape}.")
    return _drop(input, p, training, inplace, 3)
