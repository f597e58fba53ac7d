"""Batch and layer normalisation, as composites."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from hybridize._errors import ShapeError
from hybridize._ir import Shape, TensorType, dtypes, sizes
from hybridize._ops import checks, creation, dispatch, elementwise, movement, reductions
from hybridize._ops.op import Array, Composite
from hybridize._ops.tensor import Tensor

_WORTH_A_KERNEL = 1 << 14


def _require_channels(x: TensorType, *vectors: TensorType) -> None:
    checks.require_floats("batch_norm", x, *vectors)
    message = (
        "batch_norm got an input of shape {} and statistics or weights of shape {}. "
        "The input needs one channel, on axis 1, for each of their entries."
    )
    for vector in vectors:
        if x.rank < 2:
            raise ShapeError(message.format(x.shape, vector.shape))
        checks.require_same_shape(x.shape[1:2], vector.shape, message, x.shape, vector.shape)


def per_channel(vector: Tensor, rank: int) -> Tensor:
    """A vector shaped to broadcast along axis 1."""
    return movement.reshape_unchecked(vector, (1, *vector.type.shape, *(1,) * (rank - 2)))


def _other_axes(x: Tensor) -> tuple[int, ...]:
    return (0, *range(2, x.ndim))


def _moments(x: Tensor) -> tuple[Tensor, Tensor]:
    """Each channel's mean and biased variance."""
    axes = _other_axes(x)
    if x.dtype == dtypes.float64:
        mean = reductions.mean(x, axes)
        centred = x - per_channel(mean, x.ndim)
        return mean, reductions.mean(centred * centred, axes)
    # Sums in float64 lose less to cancellation than float32 does in centring. They need only one
    # pass, so they can be taken as the convolution before them runs.
    wide, count = (
        elementwise.astype(x, dtypes.float64),
        sizes.product(x.type.shape[a] for a in axes),
    )
    sums = reductions.sum(wide, axes), reductions.sum(wide * wide, axes)
    mean, square = (elementwise.divide(total, count) for total in sums)
    variance = elementwise.maximum(square - mean * mean, 0)
    return elementwise.astype(mean, x.dtype), elementwise.astype(variance, x.dtype)


@dataclass(frozen=True)
class BatchNorm(Composite):
    """`(x, mean, variance, weight, bias)`: normalises axis 1 by given statistics."""

    name = "batch_norm"
    weight_operands = (1, 2, 3, 4)
    eps: float = 1e-5

    def infer(self, x: TensorType, *vectors: TensorType) -> TensorType:
        _require_channels(x, *vectors)
        return x

    def wants_kernel(self, x: Array, *vectors: Array) -> bool:
        return x.size > _WORTH_A_KERNEL

    def scale(self, variance: Tensor, weight: Tensor) -> Tensor:
        return weight / elementwise.sqrt(variance + self.eps)

    def decompose(self, x: Tensor, *vectors: Tensor) -> Tensor:
        mean, variance, weight, bias = vectors
        centred = x - per_channel(mean, x.ndim)
        scaled = centred * per_channel(self.scale(variance, weight), x.ndim)
        return scaled + per_channel(bias, x.ndim)

    def gradient(self, position: int, grad: Tensor, result: Tensor, *operands: Tensor) -> Tensor:
        x, mean, variance, weight, _ = operands
        if position == 0:
            return grad * per_channel(self.scale(variance, weight), x.ndim)
        if position in (1, 4):
            total = reductions.sum(grad, _other_axes(x))
            return total if position == 4 else -total * self.scale(variance, weight)
        moment = reductions.sum(grad * (x - per_channel(mean, x.ndim)), _other_axes(x))
        moment = self.scale(variance, moment)
        return moment if position == 3 else -0.5 * moment * weight / (variance + self.eps)


@dataclass(frozen=True)
class BatchNormTraining(Composite):
    """`(x, weight, bias) -> (result, mean, biased variance)`, by the batch's own statistics."""

    name = "batch_norm_training"
    eps: float = 1e-5

    def infer(self, x: TensorType, weight: TensorType, bias: TensorType) -> Any:
        _require_channels(x, weight, bias)
        return x, weight, weight

    def wants_kernel(self, x: Array, *vectors: Array) -> bool:
        return x.size > _WORTH_A_KERNEL

    def decompose(self, x: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, ...]:
        mean, variance = _moments(x)
        return BatchNorm(self.eps).decompose(x, mean, variance, weight, bias), mean, variance

    def gradients(self, grads: Any, results: Any, operands: Any, needed: Any) -> Any:
        (x, weight, _), (_, mean, variance) = operands, results
        found: list[Any] = [None] * 3
        if grads[0] is not None:
            found = dispatch.apply_all(
                BatchNormGrad(self.eps), (x, grads[0], mean, variance, weight)
            )
        count = sizes.product(x.type.shape[axis] for axis in _other_axes(x))
        slopes = (lambda: creation.full_like(x, 1), lambda: 2 * (x - per_channel(mean, x.ndim)))
        for grad, slope in zip(grads[1:], slopes, strict=True):
            if grad is not None:
                part = slope() * per_channel(elementwise.divide(grad, count), x.ndim)
                found[0] = part if found[0] is None else found[0] + part
        return found


@dataclass(frozen=True)
class BatchNormGrad(Composite):
    """`(x, grad, mean, variance, weight)` to the gradients of x, weight and bias in training."""

    name = "batch_norm_grad"
    eps: float = 1e-5

    def infer(self, x: TensorType, grad: TensorType, *vectors: TensorType) -> Any:
        _require_channels(x, *vectors)
        return x, vectors[0], vectors[0]

    def wants_kernel(self, x: Array, *others: Array) -> bool:
        return x.size > _WORTH_A_KERNEL

    def decompose(self, x: Tensor, grad: Tensor, *vectors: Tensor) -> tuple[Tensor, ...]:
        (mean, variance, weight), axes = vectors, _other_axes(x)
        count = sizes.product(x.type.shape[axis] for axis in axes)
        centred, inverse = x - per_channel(mean, x.ndim), 1 / elementwise.sqrt(variance + self.eps)
        bias_grad = reductions.sum(grad, axes)
        weight_grad = reductions.sum(grad * centred, axes) * inverse
        shift, slope = (elementwise.divide(v, count) for v in (bias_grad, weight_grad * inverse))
        shift, slope, scale = (per_channel(v, x.ndim) for v in (shift, slope, weight * inverse))
        return (grad - shift - centred * slope) * scale, weight_grad, bias_grad


@dataclass(frozen=True)
class LayerNorm(Composite):
    """`(x, weight, bias)`: normalises the trailing axes that the weight covers."""

    name = "layer_norm"
    eps: float = 1e-5

    def infer(self, x: TensorType, weight: TensorType, bias: TensorType) -> TensorType:
        checks.require_floats("layer_norm", x, weight, bias)
        message = "layer_norm got an input of shape {}, which must end in the normalised shape {}."
        trailing: Shape = x.shape[max(x.rank - weight.rank, 0) :]
        for shape in (weight.shape, bias.shape):
            checks.require_same_shape(trailing, shape, message, x.shape, shape)
        return x

    def wants_kernel(self, x: Array, *others: Array) -> bool:
        return x.size > 4 * _WORTH_A_KERNEL

    def decompose(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        axes = tuple(range(x.ndim - weight.ndim, x.ndim))
        centred = x - reductions.mean(x, axes, keepdims=True)
        variance = reductions.mean(centred * centred, axes, keepdims=True)
        return centred * (1 / elementwise.sqrt(variance + self.eps)) * weight + bias
