"""Operators whose gradients in MXNet are not those of hybridize's functions."""

from __future__ import annotations

import math
from typing import Any

import hybridize as hz
from hybridize._ops import Tensor, creation
from hybridize.compat._common import Table, only


def maximum(lhs: Tensor, rhs: Tensor) -> Tensor:
    """In a tie, the left side has the whole gradient."""
    return hz.where((lhs >= rhs) | (lhs != lhs), lhs, rhs)


def minimum(lhs: Tensor, rhs: Tensor) -> Tensor:
    return hz.where((lhs <= rhs) | (lhs != lhs), lhs, rhs)


def _clip(data: Tensor, *, a_min: float, a_max: float) -> Tensor:
    low, high = (creation.number(bound, data.dtype) for bound in (a_min, a_max))
    return minimum(maximum(data, low), high)


def _with_scalar(function: Any) -> Any:
    return lambda data, *, scalar: function(data, creation.number(scalar, data.dtype))


class _Loss(hz.autograd.Function):
    """The gradient is a constant, whatever arrives from above."""

    @staticmethod
    def forward(ctx: Any, data: Tensor, slope: Tensor) -> Tensor:
        ctx.save_for_backward(slope)
        return data.clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return hz.ones_like(grad) * ctx.saved_tensors[0], None


def make_loss(
    data: Tensor, *, grad_scale: float = 1, valid_thresh: float = 0, normalization: str = "null"
) -> Tensor:
    only("MakeLoss", "normalization", normalization, "null", "batch", "valid")
    slope = creation.number(grad_scale, data.dtype)
    if normalization == "batch":
        slope = slope / math.prod(data.shape[:-1])  # MXNet counts all but the last axis
    elif normalization == "valid":
        slope = slope / hz.maximum(hz.sum(hz.astype(data > valid_thresh, data.dtype)), 1)
    return _Loss.apply(data, slope)


# In place of the importer's, within `autograd.record`.
RECORDED: Table = {
    "clip": _clip,
    "broadcast_maximum": maximum,
    "broadcast_minimum": minimum,
    "MakeLoss": make_loss,
    "make_loss": make_loss,
}
RECORDED |= {
    f"_{side}{function.__name__}_scalar": _with_scalar(function)
    for function in (maximum, minimum)
    for side in ("", "r")
}
