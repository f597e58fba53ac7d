"""`fluid.initializer`."""

from __future__ import annotations

from typing import Any

from hybridize.compat._common import publish
from hybridize.compat.paddle.nn import initializer


def Constant(value: float = 0.0, force_cpu: bool = False) -> Any:
    return initializer.Constant(value)


def Uniform(low: float = -1.0, high: float = 1.0) -> Any:
    return initializer.Uniform(low, high)


def Normal(loc: float = 0.0, scale: float = 1.0) -> Any:
    return initializer.Normal(loc, scale)


def TruncatedNormal(loc: float = 0.0, scale: float = 1.0) -> Any:
    return initializer.TruncatedNormal(loc, scale)


def Xavier(uniform: bool = True, fan_in: Any = None, fan_out: Any = None) -> Any:
    return (initializer.XavierUniform if uniform else initializer.XavierNormal)(fan_in, fan_out)


def MSRA(uniform: bool = True, fan_in: Any = None) -> Any:
    return (initializer.KaimingUniform if uniform else initializer.KaimingNormal)(fan_in)


def NumpyArrayInitializer(value: Any) -> Any:
    return initializer.Assign(value)


ConstantInitializer, UniformInitializer, NormalInitializer = Constant, Uniform, Normal
TruncatedNormalInitializer, XavierInitializer, MSRAInitializer = TruncatedNormal, Xavier, MSRA


__getattr__, __dir__ = publish(globals())
