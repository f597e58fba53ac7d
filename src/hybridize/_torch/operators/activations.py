"""Activations and dropout. `torch.nn.functional` chooses between these and their in-place twins."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from hybridize._ops import checks, elementwise, movement
from hybridize._ops.tensor import Tensor
from hybridize._torch.dtypes import cast
from hybridize._torch.table import Memory, add_row, operator
from hybridize.nn import functional as F
from hybridize.nn._functional.activations import clamp
from hybridize.nn._functional.arguments import is_exactly, require_probability


def _of_floats(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Ours would convert integers, which PyTorch rejects."""

    @functools.wraps(function)
    def checked(input: Tensor, *args: Any, **keywords: Any) -> Tensor:
        checks.require_floats(function.__name__, input.type)
        return function(input, *args, **keywords)

    return checked


for _paths, _function in {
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
    "prelu": F.prelu,
    "selu": F.selu,
}.items():
    add_row(_paths, _of_floats(_function), Memory.DENSE)

add_row("relu", lambda input: elementwise.relu(input), Memory.DENSE)


@operator("_C._nn.hardtanh", Memory.DENSE)
def hardtanh(input: Tensor, min_val: Any = -1, max_val: Any = 1) -> Tensor:
    return clamp(input, cast(min_val, input.dtype), cast(max_val, input.dtype))


add_row("_C._nn.relu6", lambda input: hardtanh(input, 0, 6), Memory.DENSE)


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


def _add_dropout(paths: str, function: Callable[..., Tensor]) -> None:
    @operator(paths, Memory.OWN)
    def row(input: Tensor, p: Any = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
        require_probability("The probability of dropout", p)
        if not training or is_exactly(p, 0):
            return input
        return function(input, p, True, inplace)


_add_dropout("nn.functional.dropout", F.dropout)
_add_dropout("nn.functional.dropout1d", F.dropout1d)
_add_dropout("nn.functional.dropout2d", F.dropout2d)
