"""Random draws. They follow PyTorch's distributions, and are not its numbers."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from hybridize._array import random
from hybridize._errors import ArgumentError
from hybridize._ir import dtypes
from hybridize._ops import checks, elementwise, reductions
from hybridize._ops.tensor import Tensor
from hybridize._torch.dtypes import cast, promoted
from hybridize._torch.operators.factories import add_filler
from hybridize._torch.table import Memory, add_row, operator

add_filler("rand", lambda shape, dtype: random.rand(shape, dtype=dtype))
add_filler("randn", lambda shape, dtype: random.randn(shape, dtype=dtype))


@operator("torch.randint", Memory.CONTIGUOUS)
def randint(low: Any = 0, high: Any = None, size: Any = None, *, dtype: Any = None) -> Tensor:
    if size is None:
        size, high = high, None
    return random.randint(low, high, size, dtype=dtype or dtypes.int64)


@operator("torch.randint_like", Memory.DENSE)
def randint_like(input: Tensor, low: Any = 0, high: Any = None, *, dtype: Any = None) -> Tensor:
    return random.randint(low, high, input.type.shape, dtype=dtype or input.dtype)


@operator("Tensor.random_")
def random_(x: Tensor, low: Any = None, to: Any = None) -> Tensor:
    if low is None and to is None:
        is_float = x.dtype.kind == "f"
        most = 2 ** (np.finfo(x.dtype).nmant + 1) if is_float else dtypes.extreme(x.dtype, True)
        to = int(most) + 1
    return randint_like(x, 0 if low is None else low, to)


@operator("torch.randperm", Memory.CONTIGUOUS)
def randperm(n: Any, *, dtype: Any = None) -> Tensor:
    return random.randperm(n, dtype=dtype or dtypes.int64)


@operator("multinomial", Memory.CONTIGUOUS)
def multinomial(input: Tensor, num_samples: Any, replacement: bool = False) -> Tensor:
    return random.multinomial(input, num_samples, replacement)


@operator("Tensor.bernoulli_")
def bernoulli_(x: Tensor, p: Any = 0.5) -> Tensor:
    return random.bernoulli(p, x.type.shape, dtype=x.dtype)


add_row(
    "bernoulli", lambda input, p=None: bernoulli_(input, input if p is None else p), Memory.DENSE
)


@operator("torch.normal", Memory.DENSE)
def normal(mean: Any = 0.0, std: Any = 1.0, size: Any = None, *, dtype: Any = None) -> Tensor:
    """In PyTorch, no gradient reaches the parameters."""
    centre, spread = (
        cast(x.detach(), dtype or x.dtype) for x in promoted(mean, std, to_float=True)
    )
    checks.check(reductions.all(spread >= 0), ArgumentError, "std cannot be negative.")
    return random.normal(centre, spread, size)


@operator("Tensor.normal_")
def normal_(x: Tensor, mean: Any = 0, std: Any = 1) -> Tensor:
    return normal(mean, std, x.type.shape, dtype=x.dtype)


@operator("Tensor.uniform_")
def uniform_(x: Tensor, low: Any = 0, to: Any = 1) -> Tensor:
    return random.uniform(low, to, x.type.shape, dtype=x.dtype)


def _fraction(x: Tensor) -> Tensor:
    """In float64, and neither 0 nor 1."""
    return random.rand(x.type.shape, dtype=dtypes.float64) + 2.0**-80


@operator("Tensor.log_normal_")
def log_normal_(x: Tensor, mean: Any = 1, std: Any = 2) -> Tensor:
    return elementwise.exp(normal_(x, mean, std))


@operator("Tensor.exponential_")
def exponential_(x: Tensor, lambd: Any = 1) -> Tensor:
    return -elementwise.log(_fraction(x)) / lambd


@operator("Tensor.cauchy_")
def cauchy_(x: Tensor, median: Any = 0, sigma: Any = 1) -> Tensor:
    return elementwise.tan(math.pi * (_fraction(x) - 0.5)) * sigma + median


@operator("Tensor.geometric_")
def geometric_(x: Tensor, p: Any) -> Tensor:
    trials = elementwise.log(_fraction(x)) / elementwise.log1p(-cast(p, dtypes.float64))
    return cast(elementwise.ceil(trials), x.dtype)
