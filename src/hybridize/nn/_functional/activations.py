"""Activation functions."""

from __future__ import annotations

from typing import Any

from hybridize._errors import ArgumentError
from hybridize._ir import sizes
from hybridize._ops import activations, checks, creation, dispatch, movement, normalization
from hybridize._ops import elementwise as e
from hybridize._ops.scalar import Scalar
from hybridize._ops.tensor import Tensor
from hybridize.nn._functional import arrays
from hybridize.nn._functional.arguments import floats, is_exactly, require_choice


def deliver(input: Tensor, result: Tensor, inplace: bool) -> Tensor:
    """The result, stored in the input too if `inplace`. That saves no memory; it is for parity."""
    if inplace and isinstance(input, Tensor):
        input._assign(result)
        return input
    return result


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """`max(x, 0)`."""
    return deliver(input, e.relu(input), inplace)


def clamp(x: Tensor, low: Any, high: Any) -> Tensor:
    """Unlike `maximum`, it passes no gradient at the bounds themselves."""
    return e.where(x <= low, low, e.where(x >= high, high, x))


def hardtanh(
    input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Tensor:
    """`x` clamped to the bounds."""
    message = "hardtanh's min_val cannot be greater than its max_val. Swap them."
    is_reversed: Any = min_val > max_val
    if isinstance(is_reversed, Scalar | Tensor):
        checks.check(~creation.as_tensor(is_reversed), ArgumentError, message)
    elif is_reversed:
        raise ArgumentError(message)
    return deliver(input, clamp(floats(input), min_val, max_val), inplace)


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """`min(max(x, 0), 6)`."""
    return hardtanh(input, 0.0, 6.0, inplace)


def sloped(x: Tensor, slope: Tensor | float) -> Tensor:
    """`x` where it is positive, else `slope * x`. At zero the gradient is the slope."""
    return e.where(x > 0, x, x * slope)


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """`x` where it is positive, else `negative_slope * x`."""
    return deliver(input, sloped(floats(input), negative_slope), inplace)


def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """`leaky_relu` with a learned slope: one in all, or one for each channel on axis 1."""
    x = floats(input)
    slope = creation.as_tensor(weight)
    if slope.type.size == 1:
        return sloped(x, movement.reshape_unchecked(slope, ()))
    message = "prelu got an input of shape {} and slopes of shape {}. Give one for each channel."
    shapes = x.type.shape, slope.type.shape
    checks.require_same_shape(shapes[0][1:2], shapes[1], message, *shapes)
    return sloped(x, normalization.per_channel(slope, x.ndim))


def _exponential(x: Tensor, alpha: Any, rate: Any = 1) -> Tensor:
    # The unused arm must stay finite, or its zero gradient would become NaN.
    negative = e.where(x > 0, 0, x)
    return e.where(x > 0, x, alpha * e.expm1(negative if is_exactly(rate, 1) else negative * rate))


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`x` where it is positive, else `alpha * (exp(x) - 1)`."""
    return deliver(input, _exponential(floats(input), alpha), inplace)


def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`x` where it is positive, else `alpha * (exp(x / alpha) - 1)`."""
    return deliver(input, _exponential(floats(input), alpha, 1 / alpha), inplace)


def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """`elu`, scaled so that it keeps a mean of 0 and a variance of 1."""
    return deliver(input, 1.0507009873554805 * elu(input, 1.6732632423543772), inplace)


def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """`x` times the normal distribution function, or its approximation by `"tanh"`."""
    require_choice("approximate", approximate, ("none", "tanh"))
    return dispatch.apply(activations.Gelu(approximate == "tanh"), floats(input))


def sigmoid(input: Tensor) -> Tensor:
    """`1 / (1 + exp(-x))`."""
    return e.sigmoid(input)


def tanh(input: Tensor) -> Tensor:
    """The hyperbolic tangent."""
    return e.tanh(input)


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """`x * sigmoid(x)`."""
    x = floats(input)
    return deliver(input, x * e.sigmoid(x), inplace)


def logsigmoid(input: Tensor) -> Tensor:
    """`log(sigmoid(x))`, without overflow."""
    x = floats(input)
    negative = x < 0
    return e.where(negative, x, 0) - e.log1p(e.exp(e.where(negative, x, -x)))


def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """`log(1 + exp(beta * x)) / beta`, and `x` itself where `beta * x` is over the threshold."""
    x = floats(input)
    scaled = x * beta
    return e.where(scaled > threshold, x, -logsigmoid(-scaled) / beta)


def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """`x * tanh(softplus(x))`."""
    x = floats(input)
    return deliver(input, x * e.tanh(-logsigmoid(-x)), inplace)


def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """`x / 6 + 1 / 2`, clamped to the range from 0 to 1."""
    return deliver(input, clamp(floats(input) + 3, 0, 6) * (1 / 6), inplace)


def ramp(x: Tensor, slope: float, offset: float) -> Tensor:
    """The hard sigmoid of model files, which give its line."""
    return arrays.clip(x * slope + offset, 0, 1)


def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """`x * hardsigmoid(x)`."""
    x = floats(input)
    return deliver(input, x * hardsigmoid(x), inplace)


def softsign(input: Tensor) -> Tensor:
    """`x / (1 + |x|)`."""
    x = floats(input)
    return x / (1 + abs(x))


def tanhshrink(input: Tensor) -> Tensor:
    """`x - tanh(x)`."""
    x = floats(input)
    return x - e.tanh(x)


def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """0 where `|x| <= lambd`, else `x`."""
    x = floats(input)
    return e.where(abs(x) <= lambd, 0, x)


def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """`x` moved towards 0 by `lambd`, but not past it."""
    x = floats(input)
    return e.where(abs(x) <= lambd, 0, x - e.sign(x) * lambd)


def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """`x` where it is over the threshold, else `value`."""
    x = floats(input)
    return deliver(input, e.where(x <= threshold, value, x), inplace)


def glu(input: Tensor, dim: int = -1) -> Tensor:
    """The first half of an axis times the sigmoid of its second half."""
    x = floats(input)
    axis = checks.normal_axis(dim, x.ndim)
    shape = x.type.shape
    half = sizes.floor_div(shape[axis], 2)
    message = f"glu halves axis {axis}, so its size must be even, but the shape is {{}}."
    checks.require_equal(shape[axis], 2 * half, message, shape)
    return movement.narrow(x, axis, 0, half) * e.sigmoid(movement.narrow(x, axis, half, half))


def _softmax_axis(dim: int | None, rank: int) -> int:
    # Without an axis, PyTorch takes the channels, and counts 3 axes as an unbatched image.
    return checks.normal_axis(int(rank not in (1, 3)) if dim is None else dim, rank)


def softmax(input: Tensor, dim: int | None = None, *, dtype: Any = None) -> Tensor:
    """`exp(x)`, scaled to add up to 1 along `dim`."""
    x = floats(creation.as_tensor(input, dtype))
    return dispatch.apply(activations.Softmax(_softmax_axis(dim, x.ndim)), x)


def log_softmax(input: Tensor, dim: int | None = None, *, dtype: Any = None) -> Tensor:
    """`log(softmax(x))`, without overflow."""
    x = floats(creation.as_tensor(input, dtype))
    return dispatch.apply(activations.LogSoftmax(_softmax_axis(dim, x.ndim)), x)


def softmin(input: Tensor, dim: int | None = None, *, dtype: Any = None) -> Tensor:
    """`softmax(-x)`."""
    return softmax(-floats(input), dim, dtype=dtype)
