"""Gradient clipping, which an optimiser applies before each step."""

from __future__ import annotations

from typing import Any

import hybridize as hz
from hybridize._autodiff.grads import read_gradient, write_gradient
from hybridize._marks import trusted
from hybridize.compat._common import offer
from hybridize.compat.paddle._tensor import plain


@trusted
def _gradients(parameters: Any) -> Any:
    found = [(parameter, read_gradient(parameter)) for parameter in parameters]
    return [(p, plain(grad.value), grad.reached) for p, grad in found if grad is not None]


@trusted
def _clip_values(parameters: Any, low: Any, high: Any) -> None:
    for parameter, grad, reached in _gradients(parameters):
        write_gradient(parameter, hz.clip(grad, low, high), reached)


@trusted
def _clip_norm(parameters: Any, limit: Any) -> None:
    found = _gradients(parameters)
    norm = hz.sqrt(hz.as_tensor(sum(hz.sum(hz.square(grad)) for _, grad, _ in found)))
    for parameter, grad, reached in found:
        write_gradient(
            parameter, grad * hz.astype(limit / hz.maximum(norm, limit), grad.dtype), reached
        )


class ClipGradByValue:
    def __init__(self, max: Any, min: Any = None) -> None:
        self.max, self.min = max, -max if min is None else min

    def _clip(self, parameters: Any) -> None:
        _clip_values(parameters, self.min, self.max)


class ClipGradByGlobalNorm:
    def __init__(self, clip_norm: Any) -> None:
        self.clip_norm = float(clip_norm)

    def _clip(self, parameters: Any) -> None:
        _clip_norm(parameters, self.clip_norm)


class ClipGradByNorm(ClipGradByGlobalNorm):
    def _clip(self, parameters: Any) -> None:
        for parameter in parameters:
            _clip_norm([parameter], self.clip_norm)


offer(globals())
