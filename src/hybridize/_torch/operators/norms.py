"""Spreads, norms and distances."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from hybridize._array import linalg, statistics
from hybridize._array.elementwise import clip
from hybridize._array.products import diagonal
from hybridize._errors import ShapeError
from hybridize._ops import checks, elementwise, movement, products, reductions
from hybridize._ops.elementwise import where
from hybridize._ops.tensor import Tensor
from hybridize._torch.dtypes import as_float, cast, require_kinds
from hybridize._torch.operators.arithmetic import sub
from hybridize._torch.operators.reducing import axes_of
from hybridize._torch.table import Memory, add_row, operator, refusal


def _spread(function: Callable[..., Tensor], with_mean: bool) -> Callable[..., Any]:
    def row(
        input: Tensor,
        dim: Any = None,
        unbiased: Any = True,
        keepdim: bool = False,
        *,
        correction: Any = None,
    ) -> Any:
        if elementwise.number_kind(dim) is bool:  # as in x.std(False)
            unbiased, dim = dim, None
        require_kinds("f", function.__name__, input)
        axes = axes_of(input, dim)
        lost = unbiased if correction is None else correction
        spread = function(input, axes, correction=lost, keepdims=keepdim)
        return (spread, reductions.mean(input, axes, keepdims=keepdim)) if with_mean else spread

    return row


for _name, _function in {"var": statistics.var, "std": statistics.std}.items():
    add_row(_name, _spread(_function, with_mean=False), Memory.DENSE)
    add_row(f"{_name}_mean", _spread(_function, with_mean=True), Memory.DENSE)


def _floats(x: Tensor, dtype: Any) -> Tensor:
    require_kinds("f", "norm", x)
    return cast(x, dtype or x.dtype)


@operator("linalg.vector_norm", Memory.DENSE)
def vector_norm(
    x: Tensor, ord: Any = 2, dim: Any = None, keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    x = _floats(x, dtype)
    if ord < 1:  # the slope at zero is infinite, and PyTorch takes it as zero
        x = where(x == 0, 0, x)
    return statistics.vector_norm(x, axis=axes_of(x, dim), keepdims=keepdim, ord=ord)


@operator("linalg.matrix_norm", Memory.DENSE)
def matrix_norm(
    input: Tensor,
    ord: Any = "fro",
    dim: Any = (-2, -1),
    keepdim: bool = False,
    *,
    dtype: Any = None,
) -> Tensor:
    if ord not in ("fro", 1, -1, math.inf, -math.inf):
        raise refusal(f"A matrix norm of order {ord!r}, which needs singular values,")
    if len(checks.normal_axes(dim, input.ndim)) != 2:
        raise ShapeError(f"A matrix norm needs two axes, not {dim}.")
    return linalg.norm(_floats(input, dtype), ord, dim, keepdim)


@operator("linalg.norm", Memory.DENSE)
def norm(
    input: Tensor, ord: Any = None, dim: Any = None, keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    axes = axes_of(input, dim)
    if isinstance(ord, str) or (ord is not None and len(axes) == 2):
        return matrix_norm(input, ord, axes, keepdim, dtype=dtype)
    return vector_norm(input, 2 if ord is None else ord, dim, keepdim, dtype=dtype)


@operator("norm", Memory.DENSE)
def older_norm(
    input: Tensor, p: Any = "fro", dim: Any = None, keepdim: bool = False, dtype: Any = None
) -> Tensor:
    if isinstance(p, str) and p != "fro":
        return matrix_norm(input, p)
    order = 2 if p is None or isinstance(p, str) else p
    return vector_norm(input, order, dim, keepdim, dtype=dtype)


add_row("dist", lambda input, other, p=2: vector_norm(sub(input, other), p), Memory.DENSE)


@operator("torch.cdist", Memory.DENSE)
def cdist(x1: Tensor, x2: Tensor, p: Any = 2.0, compute_mode: Any = None) -> Tensor:
    require_kinds("f", "cdist", x1, x2)
    return statistics.cdist(x1, x2, p)


@operator("renorm", Memory.DENSE)
def renorm(input: Tensor, p: Any, dim: int, maxnorm: Any) -> Tensor:
    checks.require_matrices("renorm()", input)
    kept = checks.normal_axis(dim, input.ndim)
    norms = vector_norm(input, p, [axis for axis in range(input.ndim) if axis != kept], True)
    return input * where(norms > maxnorm, maxnorm / (norms + 1e-7), 1)


@operator("cov", Memory.DENSE)
def cov(
    input: Tensor, *, correction: Any = 1, fweights: Any = None, aweights: Any = None
) -> Tensor:
    if input.ndim > 2:
        raise ShapeError(f"cov() needs a row for each variable, not shape {input.type.shape}.")
    if fweights is not None or aweights is not None:
        raise refusal("cov() with weights")
    rows = movement.with_rank(as_float(input), 2)
    centred = rows - reductions.mean(rows, 1, keepdims=True)
    freedom = elementwise.maximum(cast(rows.shape[1] - correction, rows.dtype), 0)
    matrix = centred @ products.matrix_transpose(centred) / freedom
    return movement.reshape(matrix, ()) if rows.shape[0] == 1 else matrix


@operator("corrcoef", Memory.DENSE)
def corrcoef(input: Tensor) -> Tensor:
    matrix = cov(input)
    if not matrix.ndim:
        return matrix / matrix
    spreads = elementwise.sqrt(diagonal(matrix))
    return clip(matrix / movement.expand_dims(spreads, 1) / spreads, -1, 1)
