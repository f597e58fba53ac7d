"""`mx.init`. An initialiser fills weights; biases and statistics are known by their names."""

from __future__ import annotations

import math
from typing import Any

import hybridize as hz
from hybridize._errors import ArgumentError, ShapeError, UnsupportedError
from hybridize.compat._common import only, publish
from hybridize.compat.mxnet import ndarray as nd
from hybridize.compat.mxnet._array import NDArray
from hybridize.compat.mxnet._registry import Registry

_KINDS = Registry("mxnet.init")
register, create = _KINDS.register, _KINDS.create


class Initializer:
    """Subclass it and write `_init_weight(name, array)`."""

    def __init__(self, **settings: Any) -> None:
        self._kwargs = settings

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(type(self))

    def __call__(self, desc: str, arr: NDArray) -> None:
        if desc.endswith("weight"):
            self._init_weight(desc, arr)
        elif desc.endswith(("bias", "beta", "_mean", "min", "max")):
            arr[:] = 0
        elif desc.endswith(("gamma", "_var")):
            arr[:] = 1
        else:
            raise ArgumentError(
                f"The name {desc!r} does not say how to initialise it. Give the parameter an init=."
            )

    def _init_weight(self, name: str, arr: NDArray) -> None:
        raise UnsupportedError(f"{type(self).__name__} must define _init_weight(name, arr).")


@register
class Constant(Initializer):
    def __init__(self, value: Any) -> None:
        self.value = value

    def _init_weight(self, name: str, arr: NDArray) -> None:
        arr[:] = self.value


@register
class Zero(Constant):
    def __init__(self) -> None:
        super().__init__(0)


@register
class One(Constant):
    def __init__(self) -> None:
        super().__init__(1)


@register
class Uniform(Initializer):
    def __init__(self, scale: float = 0.07) -> None:
        self.scale = scale

    def _init_weight(self, name: str, arr: NDArray) -> None:
        nd.random.uniform(-self.scale, self.scale, out=arr)


@register
class Normal(Initializer):
    def __init__(self, sigma: float = 0.01) -> None:
        self.sigma = sigma

    def _init_weight(self, name: str, arr: NDArray) -> None:
        nd.random.normal(0, self.sigma, out=arr)


@register
class Orthogonal(Initializer):
    def __init__(self, scale: float = 1.414, rand_type: str = "uniform") -> None:
        only("Orthogonal", "rand_type", rand_type, "uniform", "normal")
        self.scale = scale

    def _init_weight(self, name: str, arr: NDArray) -> None:
        hz.nn.init.orthogonal_(arr.tensor, self.scale)


@register
class Xavier(Initializer):
    def __init__(
        self, rnd_type: str = "uniform", factor_type: str = "avg", magnitude: float = 3
    ) -> None:
        only("Xavier", "rnd_type", rnd_type, "uniform", "gaussian")
        only("Xavier", "factor_type", factor_type, "avg", "in", "out")
        self.rnd_type, self.factor_type, self.magnitude = rnd_type, factor_type, magnitude

    def _init_weight(self, name: str, arr: NDArray) -> None:
        if arr.ndim < 2:
            raise ShapeError(
                f"Xavier needs two axes, but {name} has shape {arr.shape}. Give it another init=."
            )
        fan_out, fan_in = (size * math.prod(arr.shape[2:]) for size in arr.shape[:2])
        fan = {"in": fan_in, "out": fan_out, "avg": (fan_in + fan_out) / 2}[self.factor_type]
        kind = Uniform if self.rnd_type == "uniform" else Normal
        kind(math.sqrt(self.magnitude / fan))._init_weight(name, arr)


@register
class MSRAPrelu(Xavier):
    def __init__(self, factor_type: str = "avg", slope: float = 0.25) -> None:
        super().__init__("gaussian", factor_type, 2 / (1 + slope**2))


@register
class Bilinear(Initializer):
    """The kernel with which a transposed convolution interpolates."""

    def _init_weight(self, name: str, arr: NDArray) -> None:
        half = math.ceil(arr.shape[3] / 2)
        centre = (2 * half - 1 - half % 2) / (2 * half)
        rows, columns = (1 - abs(nd.arange(size) / half - centre) for size in arr.shape[2:])
        arr[:] = rows.reshape(-1, 1) * columns


@register
class LSTMBias(Initializer):
    def __init__(self, forget_bias: float = 1.0) -> None:
        self.forget_bias = forget_bias

    def _init_weight(self, name: str, arr: NDArray) -> None:
        hidden = arr.shape[0] // 4
        arr[:] = 0
        arr[hidden : 2 * hidden] = self.forget_bias


_KINDS.update(zeros=Zero, ones=One)
__getattr__, __dir__ = publish(globals(), also="create register")
