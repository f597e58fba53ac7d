"""Ways to fill a weight. Each changes the tensor in place, without a gradient, and returns it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from hybridize import random
from hybridize._errors import ArgumentError, ShapeError
from hybridize._marks import trust_module
from hybridize._namespace import publish
from hybridize._ops import creation, scalar, variables
from hybridize._ops.mode import no_grad
from hybridize._ops.tensor import Tensor
from hybridize.nn._functional.arguments import require_choice

__all__ = [
    "calculate_gain",
    "constant_",
    "dirac_",
    "eye_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "ones_",
    "orthogonal_",
    "trunc_normal_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]
publish(globals())
trust_module(__name__)

_LINEAR = ("linear", "sigmoid", "conv1d", "conv2d", "conv_transpose1d", "conv_transpose2d")
_GAINS = dict.fromkeys(_LINEAR, 1.0) | {"tanh": 5 / 3, "relu": math.sqrt(2), "selu": 0.75}


def _fill(tensor: Tensor, values: Any) -> Tensor:
    with no_grad():
        # Refuses a slice such as `bias[:4]`, where a write would not reach the weight.
        tensor.copy_(values)
    return tensor


def _shape(name: str, tensor: Tensor, least_rank: int) -> list[int]:
    if tensor.ndim < least_rank:
        raise ShapeError(f"{name} needs {least_rank} axes or more, but got {tensor.type.shape}.")
    return [scalar.fixed(dim, name) for dim in tensor.type.shape]


def _fans(tensor: Tensor) -> tuple[int, int]:
    """How many inputs reach one output, and how many outputs one input reaches."""
    outputs, inputs, *kernel = _shape("Initialising by fan-in and fan-out", tensor, 2)
    return max(inputs * math.prod(kernel), 1), max(outputs * math.prod(kernel), 1)


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor that makes up for how an activation changes the variance."""
    require_choice("nonlinearity", nonlinearity, [*_GAINS, "leaky_relu"])
    if nonlinearity == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    return _GAINS[nonlinearity]


@variables.setting_up
def constant_(tensor: Tensor, val: float) -> Tensor:
    return _fill(tensor, val)


@variables.setting_up
def zeros_(tensor: Tensor) -> Tensor:
    return _fill(tensor, 0)


@variables.setting_up
def ones_(tensor: Tensor) -> Tensor:
    return _fill(tensor, 1)


@variables.setting_up
def eye_(tensor: Tensor) -> Tensor:
    """The identity matrix."""
    if tensor.ndim != 2:
        raise ShapeError(f"eye_ needs a matrix, but got shape {tensor.type.shape}.")
    rows, columns = tensor.type.shape
    return _fill(tensor, creation.iota(rows, 0, 2) == creation.iota(columns))


@variables.setting_up
def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """The weight of a convolution that copies as many channels as it can."""
    outputs, inputs, *kernel = shape = _shape("dirac_", tensor, 3)
    if outputs % groups:
        raise ArgumentError(f"{outputs} output channels cannot be split into {groups} groups.")
    values, each = np.zeros(shape), outputs // groups
    for group, channel in np.ndindex(groups, min(each, inputs)):
        values[(group * each + channel, channel, *(size // 2 for size in kernel))] = 1
    return _fill(tensor, values)


@variables.setting_up
def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Any = None) -> Tensor:
    shape = tensor.type.shape
    return _fill(tensor, random.uniform(a, b, shape, dtype=tensor.dtype, generator=generator))


@variables.setting_up
def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Any = None) -> Tensor:
    shape = tensor.type.shape
    return _fill(tensor, random.normal(mean, std, shape, dtype=tensor.dtype, generator=generator))


@variables.setting_up
def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Any = None,
) -> Tensor:
    """Normal values, kept between `a` and `b`."""
    if not (a < b and std > 0):
        raise ArgumentError(f"trunc_normal_ needs a < b and std > 0, but got {a}, {b} and {std}.")
    low, high = (a - mean) / std, (b - mean) / std
    if low < -1 and high > 1:
        draws = _normal_by_rejection(tensor.size, low, high, generator)
    else:
        draws = _normal_by_inversion(tensor.size, low, high, generator)
    return _fill(tensor, np.clip(draws * std + mean, a, b).reshape(tensor.shape))


def _normal_by_rejection(count: int, low: float, high: float, generator: Any) -> Any:
    draws = np.zeros(0)
    while len(draws) < count:
        more = random.randn(count - len(draws), generator=generator).numpy()
        draws = np.concatenate([draws, more[(more >= low) & (more <= high)]])
    return draws


def _normal_by_inversion(count: int, low: float, high: float, generator: Any) -> Any:
    """Slower for each value, but it does not depend on how likely the range is."""
    from statistics import NormalDist

    if low > 0:  # the distribution function is precise only in the lower tail
        return -_normal_by_inversion(count, -high, -low, generator)
    ends = [math.erfc(-end / math.sqrt(2)) / 2 for end in (low, high)]
    chances = random.uniform(*ends, count, dtype="float64", generator=generator).numpy()
    return np.vectorize(NormalDist().inv_cdf, otypes=[float])(np.clip(chances, 1e-300, 1 - 1e-16))


@variables.setting_up
def xavier_uniform_(tensor: Tensor, gain: float = 1.0, generator: Any = None) -> Tensor:
    bound = gain * math.sqrt(6 / sum(_fans(tensor)))
    return uniform_(tensor, -bound, bound, generator)


@variables.setting_up
def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Any = None) -> Tensor:
    return normal_(tensor, 0.0, gain * math.sqrt(2 / sum(_fans(tensor))), generator)


def _kaiming_deviation(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    require_choice("mode", mode, ("fan_in", "fan_out"))
    return calculate_gain(nonlinearity, a) / math.sqrt(_fans(tensor)[mode == "fan_out"])


@variables.setting_up
def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Any = None,
) -> Tensor:
    bound = math.sqrt(3) * _kaiming_deviation(tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound, generator)


@variables.setting_up
def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Any = None,
) -> Tensor:
    return normal_(tensor, 0.0, _kaiming_deviation(tensor, a, mode, nonlinearity), generator)


@variables.setting_up
def orthogonal_(tensor: Tensor, gain: float = 1.0, generator: Any = None) -> Tensor:
    """Orthonormal rows or columns, whichever are fewer. Axes after the first count as one."""
    rows, *rest = _shape("orthogonal_", tensor, 2)
    columns = math.prod(rest)
    draws = random.randn(max(rows, columns), min(rows, columns), generator=generator)
    q, r = np.linalg.qr(draws.numpy().astype(np.float64))
    q = q * np.where(np.diagonal(r) < 0, -gain, gain)  # or the signs would be biased
    return _fill(tensor, (q.T if rows < columns else q).reshape(rows, *rest))
