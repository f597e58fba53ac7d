"""Initialisers. Calling one on a parameter fills it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import hybridize as hz
from hybridize._errors import UnsupportedError
from hybridize._ops.mode import eagerly
from hybridize.compat._common import publish
from hybridize.compat.paddle._tensor import plain
from hybridize.nn import _defaults, init


def calculate_gain(nonlinearity: Any, param: Any = None) -> Any:
    return init.calculate_gain(nonlinearity, param)


class Initializer:
    def __call__(self, param: Any, block: Any = None) -> None:
        if not (self._is_random and _defaults._setting.skipped):
            with eagerly():
                self._fill(param)

    _is_random = True

    def _fill(self, param: Any) -> Any:
        raise UnsupportedError(f"{type(self).__name__} must define __call__(param, block).")


class Constant(Initializer):
    _is_random = False

    def __init__(self, value: float = 0.0) -> None:
        self.value = value

    def _fill(self, param: Any) -> None:
        param.set_value(np.full(param.shape, self.value, param.dtype))


class Assign(Initializer):
    _is_random = False

    def __init__(self, value: Any, name: str | None = None) -> None:
        self.value = value

    def _fill(self, param: Any) -> None:
        param.set_value(hz.reshape(hz.as_tensor(plain(self.value)), param.type.shape))


class Uniform(Initializer):
    def __init__(self, low: float = -1.0, high: float = 1.0, name: str | None = None) -> None:
        self.low, self.high = low, high

    def _fill(self, param: Any) -> None:
        init.uniform_(param, self.low, self.high)


class Normal(Initializer):
    def __init__(self, mean: float = 0.0, std: float = 1.0, name: str | None = None) -> None:
        self.mean, self.std = mean, std

    def _fill(self, param: Any) -> None:
        init.normal_(param, self.mean, self.std)


class TruncatedNormal(Initializer):
    def __init__(
        self,
        mean: float = 0.0,
        std: float = 1.0,
        a: Any = None,
        b: Any = None,
        name: str | None = None,
    ) -> None:
        self.mean, self.std = mean, std
        self.a, self.b = mean - 2 * std if a is None else a, mean + 2 * std if b is None else b

    def _fill(self, param: Any) -> None:
        init.trunc_normal_(param, self.mean, self.std, self.a, self.b)


class Orthogonal(Initializer):
    def __init__(self, gain: float = 1.0, name: str | None = None) -> None:
        self.gain = gain

    def _fill(self, param: Any) -> None:
        init.orthogonal_(param, self.gain)


def _fans(shape: Any) -> Any:
    """A matrix is `(in, out)`, and a filter `(out, in, ...)`."""
    if len(shape) < 3:
        return (shape[0], shape[-1]) if shape else (1, 1)
    return shape[1] * math.prod(shape[2:]), shape[0] * math.prod(shape[2:])


def _spread(param: Any, std: Any, is_uniform: Any) -> None:
    if is_uniform:
        init.uniform_(param, -math.sqrt(3) * std, math.sqrt(3) * std)
    else:
        init.normal_(param, 0.0, std)


class XavierNormal(Initializer):
    _is_uniform = False

    def __init__(
        self, fan_in: Any = None, fan_out: Any = None, gain: float = 1.0, name: str | None = None
    ) -> None:
        self.fan_in, self.fan_out, self.gain = fan_in, fan_out, gain

    def _fill(self, param: Any) -> None:
        fan_in, fan_out = _fans(param.shape)
        total = (self.fan_in or fan_in) + (self.fan_out or fan_out)
        _spread(param, self.gain * math.sqrt(2 / max(total, 1)), self._is_uniform)


class XavierUniform(XavierNormal):
    _is_uniform = True


class KaimingNormal(Initializer):
    _is_uniform = False

    def __init__(
        self, fan_in: Any = None, negative_slope: float = 0.0, nonlinearity: str = "relu"
    ) -> None:
        self.fan_in, self.gain = fan_in, calculate_gain(nonlinearity, negative_slope)

    def _fill(self, param: Any) -> None:
        fan_in = self.fan_in or max(_fans(param.shape)[0], 1)
        _spread(param, self.gain / math.sqrt(fan_in), self._is_uniform)


class KaimingUniform(KaimingNormal):
    _is_uniform = True


__getattr__, __dir__ = publish(globals())
