"""Norms, and the distances and similarities made of them."""

from __future__ import annotations

import math
from typing import Any

from hybridize._ops import elementwise as e
from hybridize._ops import movement, reductions
from hybridize._ops.tensor import Tensor
from hybridize.nn._functional.arguments import floats, is_exactly


def norm(x: Tensor, p: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    """The p-norm. Its gradient at zero is zero."""
    if is_exactly(p, math.inf) or is_exactly(p, -math.inf):
        return (reductions.max if p > 0 else reductions.min)(abs(x), axis, keepdims=keepdims)
    if is_exactly(p, 0) or is_exactly(p, 1):
        return reductions.sum(abs(x) if p else e.astype(x != 0, x.dtype), axis, keepdims=keepdims)
    is_euclidean = is_exactly(p, 2)
    # Below p = 1 the slope at zero is infinite, so those elements pass no gradient.
    powers = x * x if is_euclidean else abs(e.where(x == 0, x.detach(), x)) ** p
    total = reductions.sum(powers, axis, keepdims=keepdims)
    safe = e.where(total == 0, 1, total)
    return e.where(total == 0, 0, e.sqrt(safe) if is_euclidean else safe ** (1 / p))


def normalize(input: Tensor, p: float = 2.0, dim: Any = 1, eps: float = 1e-12) -> Tensor:
    """`input` scaled to a norm of 1 along `dim`."""
    x = floats(input)
    return x / e.maximum(norm(x, p, dim, keepdims=True), eps)


def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between vectors along `dim`. The inputs broadcast."""
    a, b = floats(x1), floats(x2)
    shape = movement.broadcast_shapes("cosine_similarity", [a.type.shape, b.type.shape])
    a, b = (normalize(movement.broadcast_to(x, shape), 2, dim, eps) for x in (a, b))
    return reductions.sum(a * b, dim)


def pairwise_distance(
    x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    """The p-norm of `x1 - x2 + eps` along the last axis."""
    return norm(floats(x1) - x2 + eps, p, -1, keepdim)
