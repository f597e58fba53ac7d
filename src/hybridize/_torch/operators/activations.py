"""Activations and dropout. `torch.nn.functional` chooses between these and their in-place twins."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from hybridize import random
from hybridize._array.shaping import flat
from hybridize._ir import Shape
from hybridize._ops import checks, elementwise, movement
from hybridize._ops.tensor import Tensor
from hybridize._torch.dtypes import cast, require_kinds
from hybridize._torch.table import Memory, add_row, capture_trace, operator
from hybridize.nn import functional as F
from hybridize.nn._functional.activations import clamp, deliver, sloped
from hybridize.nn._functional.arguments import is_exactly, require_probability

_SELU_DEPTH = 1.7580993408473766


def _of_floats(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Ours would convert integers, which PyTorch rejects."""

    @functools.wraps(function)
    def checked(input: Tensor, *args: Any, **keywords: Any) -> Tensor:
        checks.require_floats(function.__name__, input.type)
        return function(input, *args, **keywords)

    return checked


_OURS: dict[str, Callable[..., Tensor]] = {
    "_C._nn.elu": F.elu,
    "_C._nn.gelu": F.gelu,
    "_C._nn.glu": F.glu,
    "_C._nn.hardsigmoid": F.hardsigmoid,
    "_C._nn.hardswish": F.hardswish,
    "_C._nn.leaky_relu": F.leaky_relu,
    "_C._nn.log_sigmoid": F.logsigmoid,
    "_C._nn.mish": F.mish,
    "_C._nn.silu": F.silu,
    "_C._nn.softplus": F.softplus,
    "_C._nn.softshrink": F.softshrink,
    "celu": F.celu,
    "hardshrink": F.hardshrink,
    "selu": F.selu,
}
for _paths, _function in _OURS.items():
    add_row(_paths, _of_floats(_function), Memory.DENSE)

add_row("relu", lambda input: elementwise.relu(input), Memory.DENSE)


@operator("_C._nn.hardtanh", Memory.DENSE)
def hardtanh(input: Tensor, min_val: Any = -1, max_val: Any = 1) -> Tensor:
    return clamp(input, cast(min_val, input.dtype), cast(max_val, input.dtype))


add_row("_C._nn.relu6", lambda input: hardtanh(input, 0, 6), Memory.DENSE)


@operator("prelu", Memory.DENSE)
def prelu(input: Tensor, weight: Tensor) -> Tensor:
    require_kinds("f", "prelu", input, weight)
    slopes = movement.broadcast_to(flat(weight), input.type.shape[1:2] or (1,))
    return F.prelu(input, slopes)


@operator("torch.threshold", Memory.DENSE)
def threshold(input: Tensor, threshold: Any, value: Any) -> Tensor:
    return elementwise.where(input <= cast(threshold, input.dtype), cast(value, input.dtype), input)


def _add_softmax(name: str, function: Callable[..., Tensor]) -> None:
    @operator(f"{name} special.{name}", Memory.DENSE)
    def row(input: Tensor, dim: int, dtype: Any = None) -> Tensor:
        x = input if dtype is None else elementwise.astype(input, dtype)
        checks.require_floats(name, x.type)
        y = function(movement.with_rank(x, 1), dim)
        return y if x.ndim else movement.reshape_unchecked(y, ())


_add_softmax("softmax", F.softmax)
_add_softmax("log_softmax", F.log_softmax)


@operator("torch.rrelu", Memory.DENSE)
def rrelu(input: Tensor, lower: Any = 1 / 8, upper: Any = 1 / 3, training: bool = False) -> Tensor:
    checks.require_floats("rrelu", input.type)
    share = random.rand(input.type.shape, dtype=input.dtype) if training else 0.5
    return sloped(input, lower + (upper - lower) * share)


def _alpha_dropout(x: Tensor, p: Any, shape: Shape) -> Tensor:
    """Dropped elements take SELU's least value, and the mean and variance are then restored."""
    chance = cast(p, x.dtype)
    kept = random.rand(shape, dtype=x.dtype) >= chance
    scale = elementwise.where(chance < 1, ((_SELU_DEPTH**2 * chance + 1) * (1 - chance)) ** -0.5, 0)
    return (elementwise.where(kept, x, -_SELU_DEPTH) + _SELU_DEPTH * chance) * scale


def _add_dropout(name: str, function: Callable[[Tensor, Any], Tensor]) -> None:
    def row(input: Tensor, p: Any, train: bool, inplace: bool = False) -> Tensor:
        require_probability("The probability of dropout", p)
        if not train or is_exactly(p, 0):
            return input
        checks.require_floats(name, input.type)
        result = deliver(input, function(input, p), inplace)
        if capture_trace().is_dense(input):
            capture_trace().dense.add(result)
        return result

    add_row(f"torch.{name}", row, Memory.OWN)
    add_row(f"torch.{name}_", functools.partial(row, inplace=True), Memory.OWN)


_add_dropout("dropout", F.dropout)
_add_dropout("feature_dropout", F.dropout2d)
_add_dropout("alpha_dropout", lambda x, p: _alpha_dropout(x, p, x.type.shape))
_add_dropout(
    "feature_alpha_dropout",
    lambda x, p: _alpha_dropout(x, p, x.type.shape[:2] + (1,) * (x.ndim - 2)),
)
