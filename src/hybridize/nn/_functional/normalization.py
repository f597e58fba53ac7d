"""Normalisation. An `eps` that a graph computes cannot be an op's attribute, so ops add it."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from hybridize._errors import ArgumentError, ShapeError
from hybridize._ir import Shape, sizes
from hybridize._ops import (
    checks,
    creation,
    dispatch,
    elementwise,
    movement,
    reductions,
    scalar,
    variables,
)
from hybridize._ops import normalization as ops
from hybridize._ops.mode import no_grad
from hybridize._ops.tensor import Tensor
from hybridize.nn._functional.arguments import Sizes, integers, tensor_or_full
from hybridize.nn._functional.pooling import pool
from hybridize.nn._functional.windows import Axis


def _with_channels(name: str, input: Any, *vectors: Any) -> Tensor:
    """The input, once it is known to have one channel for each entry of the given vectors."""
    x = creation.as_tensor(input)
    shape = x.type.shape
    if x.ndim < 2:
        raise ShapeError(f"{name} got an input of shape {shape}, but needs (batch, channels, ...).")
    types = [creation.as_tensor(vector).type for vector in vectors if vector is not None]
    checks.require_floats(name, x.type, *types[:1])
    message = (
        f"{name} got an input of shape {{}} and statistics or weights of shape {{}}. "
        "The input needs one channel, on axis 1, for each of their entries."
    )
    for type in types:
        checks.require_same_shape(shape[1:2], type.shape, message, shape, type.shape)
    return x


def moments(x: Tensor, axes: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    mean = reductions.mean(x, axes, keepdims=True)
    centred = x - mean
    return mean, reductions.mean(centred * centred, axes, keepdims=True)


def _standardized(x: Tensor, mean: Tensor, variance: Tensor, eps: Any) -> Tensor:
    return (x - mean) * (1 / elementwise.sqrt(variance + eps))


def _scaled(y: Tensor, weight: Any, bias: Any) -> Tensor:
    if weight is not None:
        y = y * ops.per_channel(creation.as_tensor(weight), y.ndim)
    return y if bias is None else y + ops.per_channel(creation.as_tensor(bias), y.ndim)


def _sample_count(name: str, x: Tensor, axes: tuple[int, ...]) -> Any:
    count = sizes.product(x.type.shape[axis] for axis in axes)
    message = (
        f"{name} needs more than one value for each channel to find a variance, but the input has "
        "shape {}. Use a larger input, or running statistics with eval()."
    )
    checks.require_at_least(count, 2, message, x.type.shape)
    return scalar.from_dim(count, x._trace)


def _track(running: Tensor | None, latest: Tensor, momentum: Any) -> None:
    if running is not None:
        running._assign(running * (1 - momentum) + latest * momentum)


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: Any = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalises axis 1. Training uses the batch's statistics and updates the running ones."""
    x = _with_channels("batch_norm", input, running_mean, running_var, weight, bias)
    run = functools.partial(_batch_norm, x, running_mean, running_var, weight, bias, momentum, eps)
    if training and running_mean is not None and running_var is not None:
        return variables.by_phase(lambda: run(True), lambda: run(False))
    return run(training)


def _batch_norm(
    x: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    momentum: Any,
    eps: float,
    training: bool,
) -> Tensor:
    channels = x.type.shape[1:2]
    is_known = not isinstance(eps, scalar.Scalar)
    affine = tensor_or_full(weight, channels, 1, x), tensor_or_full(bias, channels, 0, x)
    if not training:
        if running_mean is None or running_var is None:
            raise ArgumentError("batch_norm needs running statistics unless training=True.")
        mean, variance = creation.as_tensor(running_mean), creation.as_tensor(running_var)
        if not is_known:
            variance = variance + eps
            eps = 0.0
        return dispatch.apply(ops.BatchNorm(float(eps)), x, mean, variance, *affine)
    axes = (0, *range(2, x.ndim))
    count = _sample_count("batch_norm", x, axes)
    if is_known:
        y, mean, variance = dispatch.apply_all(ops.BatchNormTraining(float(eps)), (x, *affine))
    else:
        mean, variance = (movement.reshape_unchecked(m, channels) for m in moments(x, axes))
        y = dispatch.apply(ops.BatchNorm(0.0), x, mean, variance + eps, *affine)
    with no_grad():
        _track(running_mean, mean, momentum)
        _track(running_var, variance * count / (count - 1), momentum)
    return y


def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: Any = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalises each channel of each sample over the axes that follow."""
    x = _with_channels("instance_norm", input, running_mean, running_var, weight, bias)
    if not use_input_stats:
        return batch_norm(x, running_mean, running_var, weight, bias, eps=eps)
    axes = tuple(range(2, x.ndim))
    count = _sample_count("instance_norm", x, axes)
    mean, variance = moments(x, axes)
    if running_mean is not None:
        with no_grad():
            _track(running_mean, reductions.mean(mean, (0, *axes)), momentum)
            unbiased = reductions.mean(variance, (0, *axes)) * count / (count - 1)
            _track(running_var, unbiased, momentum)
    return _scaled(_standardized(x, mean, variance, eps), weight, bias)


def normalize_instances(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Tensor:
    """`instance_norm` without running statistics, for which one value in a channel is enough."""
    x = _with_channels("instance_norm", x, weight, bias)
    return _scaled(_standardized(x, *moments(x, tuple(range(2, x.ndim))), eps), weight, bias)


def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Normalises each group of channels of each sample."""
    x = _with_channels("group_norm", input, weight, bias)
    (groups,) = integers("num_groups", num_groups, 1)
    shape = x.type.shape
    each = sizes.floor_div(shape[1], groups)
    message = f"group_norm cannot split the channels of shape {{}} into {groups} equal groups."
    checks.require_equal(shape[1], each * groups, message, shape)
    # As one row, a group is normalised by one kernel.
    rows = movement.reshape_unchecked(x, (shape[0], groups, each * sizes.product(shape[2:])))
    y = _standardized(rows, *moments(rows, (2,)), eps)
    return _scaled(movement.reshape_unchecked(y, shape), weight, bias)


def _trailing(name: str, x: Tensor, normalized_shape: Any) -> tuple[Shape, tuple[int, ...]]:
    shape = scalar.to_shape(normalized_shape)
    given = x.type.shape
    message = f"{name} got an input of shape {{}}, which must end in the normalised shape {{}}."
    checks.require_same_shape(given[-len(shape) :], shape, message, given, shape)
    return shape, tuple(range(x.ndim - len(shape), x.ndim))


def layer_norm(
    input: Tensor,
    normalized_shape: Sizes,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Normalises over the trailing axes, which have `normalized_shape`."""
    x = creation.as_tensor(input)
    shape, axes = _trailing("layer_norm", x, normalized_shape)
    scale, shift = tensor_or_full(weight, shape, 1, x), tensor_or_full(bias, shape, 0, x)
    if isinstance(eps, scalar.Scalar):
        return _standardized(x, *moments(x, axes), eps) * scale + shift
    return dispatch.apply(ops.LayerNorm(float(eps)), x, scale, shift)


def rms_norm(
    input: Tensor, normalized_shape: Sizes, weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    """Divides by the root mean square over the trailing axes."""
    x = creation.as_tensor(input)
    checks.require_floats("rms_norm", x.type)
    shape, axes = _trailing("rms_norm", x, normalized_shape)
    eps = float(np.finfo(x.dtype).eps) if eps is None else eps
    y = x * (1 / elementwise.sqrt(reductions.mean(x * x, axes, keepdims=True) + eps))
    if weight is None:
        return y
    weight = creation.as_tensor(weight)
    message = "rms_norm got a weight of shape {}, which must be the normalised shape {}."
    checks.require_same_shape(weight.type.shape, shape, message, weight.type.shape, shape)
    return y * weight


def local_response_norm(
    input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    """Divides by a power of the mean square of `size` neighbouring channels."""
    (size,) = integers("size", size, 1)
    window = Axis(size, before=size // 2, after=(size - 1) // 2)
    return damped_by_neighbours(input, window, alpha / size, beta, k)


def damped_by_neighbours(x: Tensor, window: Axis, alpha: float, beta: float, k: float) -> Tensor:
    """Divides by a power of `k + alpha * sum of squares` over a window of channels."""
    x = _with_channels("local_response_norm", x)
    n, channels, *rest = x.type.shape
    squares = movement.reshape_unchecked(x * x, (n, 1, channels, sizes.product(rest)))
    total = movement.reshape_unchecked(pool("sum", squares, [window, Axis()]), x.type.shape)
    return x / (total * alpha + k) ** beta
