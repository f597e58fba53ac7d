"""Operators that work on each element."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from hybridize._errors import DTypeError
from hybridize._formats.onnx.read import known, protos
from hybridize._formats.onnx.read.registry import converts
from hybridize._formats.operators.table import choose
from hybridize._ir import Dim, dtypes, sizes
from hybridize._ops import Tensor, checks, movement
from hybridize._ops import elementwise as e
from hybridize.nn import functional as F
from hybridize.nn._functional import arrays
from hybridize.nn._functional.activations import ramp, sloped

_SAME_NAME = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Exp Expm1 Floor Log Log1p Relu
    Round Sigmoid Sign Sin Sinh Sqrt Tan Tanh"""
_UNARY = {
    **{name: name.lower() for name in _SAME_NAME.split()},
    "Neg": "negative",
    "Not": "bitwise_invert",
    "BitwiseNot": "bitwise_invert",
}
_BINARY = {
    "Add": "add",
    "Sub": "subtract",
    "Mul": "multiply",
    "And": "bitwise_and",
    "Or": "bitwise_or",
    "Xor": "bitwise_xor",
    "BitwiseAnd": "bitwise_and",
    "BitwiseOr": "bitwise_or",
    "BitwiseXor": "bitwise_xor",
    "Equal": "equal",
    "Less": "less",
    "LessOrEqual": "less_equal",
    "Greater": "greater",
    "GreaterOrEqual": "greater_equal",
    "Sum": "add",
    "Max": "maximum",
    "Min": "minimum",
}


def _is_capped(size: Dim, other: Dim) -> bool:
    """Whether `size` is `min(n, other)` for some n above 1."""
    if not isinstance(size, sizes.Call) or size.function != "min":
        return False
    cap = size.arguments[0]
    return isinstance(cap, int) and cap > 1 and size.arguments[1] == other


def _aligned(x: Tensor, other: Tensor) -> Tensor:
    """A table that was sliced to the input's length broadcasts only if it was long enough."""
    shape = list(x.type.shape)
    theirs = other.type.shape
    for axis in range(-min(x.ndim, other.ndim), 0):
        if _is_capped(shape[axis], theirs[axis]):
            message = "Shapes {} and {} do not broadcast: the input is too long for this model."
            checks.require_equal(shape[axis], theirs[axis], message, x.type.shape, theirs)
            shape[axis] = theirs[axis]
    return x if tuple(shape) == x.type.shape else movement.reshape_unchecked(x, shape)


def _binary(function: Callable[[Any, Any], Tensor], a: Tensor, b: Tensor) -> Tensor:
    if a.dtype != b.dtype:
        raise DTypeError(f"Its inputs must have one element type, not {a.dtype} and {b.dtype}.")
    return function(_aligned(a, b), _aligned(b, a))


def _folded(function: Callable[[Any, Any], Tensor], *inputs: Tensor) -> Tensor:
    return functools.reduce(functools.partial(_binary, function), inputs)


for _op_type, _name in _UNARY.items():
    converts(_op_type, name=_name)(getattr(e, _name))
for _op_type, _name in _BINARY.items():
    converts(_op_type, name=_name)(functools.partial(_folded, getattr(e, _name)))


@converts("Mean")
def mean(*inputs: Tensor) -> Tensor:
    return _folded(e.add, *inputs) / len(inputs)


@converts("Erf")
def erf(x: Tensor) -> Tensor:
    return e.astype(e.erf(x), x.dtype)


@converts("Reciprocal")
def reciprocal(x: Tensor) -> Tensor:
    return 1 / x


@converts("Div", name="divide")
def divide(a: Tensor, b: Tensor) -> Tensor:
    return _binary(arrays.divide, a, b)


@converts("Mod", name="remainder")
def mod(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    if not choose("fmod", fmod, {0: False, 1: True}):
        return _binary(e.remainder, a, b)
    if a.dtype.kind == "f":
        return e.copysign(abs(a) % abs(b), a)
    return a % b - e.where(arrays.rounds_differently(a, b), b, 0)


@converts("Pow")
def power(x: Tensor, y: Tensor) -> Tensor:
    exponent = known.single(y)
    if exponent in (2, 3) and y.ndim <= x.ndim:
        return e.pow(x, int(exponent))
    if x.dtype == y.dtype or "f" not in (x.dtype.kind, y.dtype.kind):
        return e.pow(x, e.astype(y, x.dtype))
    return e.astype(e.pow(e.astype(x, dtypes.float64), e.astype(y, dtypes.float64)), x.dtype)


@converts("BitShift")
def bit_shift(x: Tensor, y: Tensor, *, direction: str) -> Tensor:
    shifts = {"LEFT": e.bitwise_left_shift, "RIGHT": e.bitwise_right_shift}
    return _binary(choose("direction", direction, shifts), x, y)


@converts("IsNaN", name="isnan")
def is_nan(x: Tensor) -> Tensor:
    return x != x


@converts("IsInf", name="isinf")
def is_inf(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    return ((x == -math.inf) & bool(detect_negative)) | ((x == math.inf) & bool(detect_positive))


@converts("Where")
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return _binary(functools.partial(e.where, condition), x, y)


# `saturate` and `round_mode` apply only to 8-bit floats, which `to_dtype` refuses.
@converts("Cast", name="astype")
def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return e.astype(x, protos.to_dtype(to))


@converts("CastLike", name="astype")
def cast_like(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return e.astype(x, like.dtype)


@converts("Clip")
def clip(
    x: Tensor, low: Any = None, high: Any = None, *, min: Any = None, max: Any = None
) -> Tensor:
    for bound, limit in ((low, e.maximum), (min, e.maximum), (high, e.minimum), (max, e.minimum)):
        if bound is not None:
            x = limit(x, movement.reshape(bound, ()) if isinstance(bound, Tensor) else bound)
    return x


@converts("Gelu")
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    return F.gelu(x, choose("approximate", approximate, ("none", "tanh")))


@converts("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return F.leaky_relu(x, alpha)


converts("PRelu", name="prelu")(sloped)
converts("Softsign")(F.softsign)


@converts("Elu")
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return F.elu(x, alpha)


@converts("Selu")
def selu(
    x: Tensor, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323
) -> Tensor:
    return gamma * elu(x, alpha=alpha)


@converts("ThresholdedRelu")
def thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return e.where(x > alpha, x, 0)


@converts("HardSigmoid", name="hardsigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return ramp(x, alpha, beta)


@converts("HardSwish", name="hardswish")
def hard_swish(x: Tensor) -> Tensor:
    return x * hard_sigmoid(x, alpha=1 / 6)


@converts("Softplus")
def softplus(x: Tensor) -> Tensor:
    """It has no threshold. Negating would give -0.0 where subtracting gives 0.0."""
    return 0 - F.logsigmoid(-x)
