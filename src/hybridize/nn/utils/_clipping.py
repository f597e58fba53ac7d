"""Limiting gradients before an optimiser's step."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

from hybridize._autodiff.grads import read_gradient, write_gradient
from hybridize._errors import GradientError
from hybridize._marks import trusted
from hybridize._ops import checks, creation, elementwise, movement
from hybridize._ops.mode import no_grad
from hybridize._ops.tensor import Tensor
from hybridize.nn._functional.distances import norm


def _listed(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    return [parameters] if isinstance(parameters, Tensor) else list(parameters)


def _with_gradients(parameters: list[Tensor]) -> list[tuple[Tensor, Any]]:
    return [(p, found) for p in parameters if (found := read_gradient(p)) is not None]


@trusted
def _clip_norm(parameters: list[Tensor], limit: float, order: float, strict: bool) -> Tensor:
    pairs = _with_gradients(parameters)
    if not pairs:
        return creation.as_tensor(0.0)
    with no_grad():
        total = norm(movement.stack([norm(found.value, order) for _, found in pairs]), order)
        if strict:
            message = "The norm of the gradients is {}, so they cannot be clipped."
            checks.check(total < math.inf, GradientError, message, total)
        factor = elementwise.minimum(limit / (total + 1e-6), 1)
        for parameter, found in pairs:
            scaled = found.value * elementwise.astype(factor, parameter.dtype)
            write_gradient(parameter, scaled, found.reached)
    return total


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
) -> Tensor:
    """Scale the gradients so that their joint norm is at most `max_norm`. Returns the old norm."""
    return _clip_norm(_listed(parameters), max_norm, float(norm_type), error_if_nonfinite)


@trusted
def _clip_values(parameters: list[Tensor], limit: float) -> None:
    with no_grad():
        for parameter, found in _with_gradients(parameters):
            clamped = elementwise.minimum(elementwise.maximum(found.value, -limit), limit)
            write_gradient(parameter, clamped, found.reached)


def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float) -> None:
    """Clamp each element of the gradients to within `clip_value` of zero."""
    _clip_values(_listed(parameters), clip_value)
