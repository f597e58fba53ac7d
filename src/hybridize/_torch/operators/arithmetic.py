"""Arithmetic on two or three operands, and Python's operators for it."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from hybridize._array import elementwise as array
from hybridize._array.shaping import broadcast_arrays
from hybridize._errors import ArgumentError
from hybridize._ir import dtypes
from hybridize._ops import control, elementwise, reductions
from hybridize._ops.elementwise import where
from hybridize._ops.tensor import Tensor
from hybridize._torch.dtypes import as_float, cast, promoted, require_kinds, result_type
from hybridize._torch.table import Memory, add_row, operator

Binary = Callable[[Any, Any], Tensor]


def binary(function: Binary, to_float: bool = False) -> Binary:
    """One of our functions with PyTorch's promotion."""
    return lambda input, other: function(*promoted(input, other, to_float=to_float))


def _reflected(function: Binary) -> Binary:
    return lambda input, other: function(other, input)


def scaled(x: Tensor, factor: Any) -> Tensor:
    if isinstance(factor, int | float) and factor == 1:
        return x
    if x.dtype.kind != "f" and result_type(factor).kind == "f":
        raise ArgumentError(f"A tensor of {x.dtype} cannot be scaled by a float. Use .float().")
    return x * cast(factor, x.dtype)


@operator("add", Memory.DENSE)
def add(input: Any, other: Any, *, alpha: Any = 1) -> Tensor:
    a, b = promoted(input, other)
    return a + scaled(b, alpha)


@operator("sub subtract", Memory.DENSE)
def sub(input: Any, other: Any, *, alpha: Any = 1) -> Tensor:
    a, b = promoted(input, other)
    return a - scaled(b, alpha)


add_row("rsub", lambda input, other, *, alpha=1: sub(other, input, alpha=alpha), Memory.DENSE)
mul = binary(elementwise.multiply)
true_divide = binary(elementwise.divide, to_float=True)
floor_divide = binary(elementwise.floor_divide)
remainder = binary(elementwise.remainder)


@operator("div divide", Memory.DENSE)
def div(input: Any, other: Any, *, rounding_mode: str | None = None) -> Tensor:
    a, b = promoted(input, other, to_float=rounding_mode is None)
    return array.div(a, b, rounding_mode=rounding_mode)


# PyTorch takes these powers as roots, which differ from `pow` at minus infinity.
_POWERS: dict[float, Callable[[Tensor], Tensor]] = {
    0.5: elementwise.sqrt,
    -0.5: array.rsqrt,
    -1: array.reciprocal,
    2: array.square,
    3: lambda x: x * x * x,
}


@operator("pow", Memory.DENSE)
def power(input: Any, exponent: Any) -> Tensor:
    dtype = result_type(input, exponent)
    base = cast(input, dtype)
    if isinstance(exponent, int | float):
        if dtype.kind != "f" and exponent < 0:
            raise ArgumentError("Integers have no negative powers. Convert with .float().")
        if exponent in _POWERS:
            return _POWERS[exponent](base)
    if dtype.kind == "b":
        return base | ~cast(exponent, dtype)
    return elementwise.pow(base, cast(exponent, dtype))


@operator("float_power", Memory.DENSE)
def float_power(input: Any, exponent: Any) -> Tensor:
    is_tensor = isinstance(exponent, Tensor)
    return power(
        cast(input, dtypes.float64), cast(exponent, dtypes.float64) if is_tensor else exponent
    )


bitwise_and = binary(elementwise.bitwise_and)
bitwise_or = binary(elementwise.bitwise_or)
bitwise_xor = binary(elementwise.bitwise_xor)
left_shift = binary(elementwise.bitwise_left_shift)
right_shift = binary(elementwise.bitwise_right_shift)
maximum = binary(elementwise.maximum)
minimum = binary(elementwise.minimum)

for _name, _function in {
    "add": add,
    "sub": sub,
    "mul": mul,
    "truediv": true_divide,
    "floordiv": floor_divide,
    "mod": remainder,
    "pow": power,
    "and": bitwise_and,
    "or": bitwise_or,
    "xor": bitwise_xor,
    "lshift": left_shift,
    "rshift": right_shift,
}.items():
    add_row(f"Tensor.__{_name}__", _function, Memory.DENSE)
    add_row(f"Tensor.__r{_name}__", _reflected(_function), Memory.DENSE)
# This rounds twice, as PyTorch does.
add_row("Tensor.__rtruediv__", lambda x, other: mul(1 / as_float(x), other), Memory.DENSE)


def _ignoring_nan(keeps_first: Binary) -> Binary:
    return lambda a, b: where(keeps_first(a, b) | (b != b), a, b)


def _logaddexp2(a: Tensor, b: Tensor) -> Tensor:
    high = where(a > b, a, b)
    gap = where(array.isinf(a) & (a == b), 0, where(a > b, b, a) - high)
    return high + elementwise.log1p(2**gap) / math.log(2)


def _gcd(a: Tensor, b: Tensor) -> Tensor:
    def divide(_: Tensor, state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        x, y = state
        rest = x % where(y == 0, 1, y)
        return reductions.any(rest != 0), [where(y == 0, x, y), rest]

    require_kinds("iu", "gcd", a)
    return control.loop(divide, broadcast_arrays(abs(a), abs(b)))[1][0]


def _lcm(a: Tensor, b: Tensor) -> Tensor:
    return abs(a // elementwise.maximum(_gcd(a, b), 1) * b)


def _ldexp(input: Tensor, other: Tensor) -> Tensor:
    """In float64, where the power of two cannot overflow before the product does."""
    x, exponent = promoted(input, other, to_float=True)
    return cast(cast(x, dtypes.float64) * 2 ** cast(exponent, dtypes.float64), x.dtype)


for _names, _function in {
    "gcd": binary(_gcd),
    "lcm": binary(_lcm),
    "ldexp": _ldexp,
    "mul multiply": mul,
    "true_divide": true_divide,
    "floor_divide": floor_divide,
    "remainder": remainder,
    "fmod": binary(array.fmod),
    "bitwise_and": bitwise_and,
    "bitwise_or": bitwise_or,
    "bitwise_xor": bitwise_xor,
    "bitwise_left_shift": left_shift,
    "bitwise_right_shift": right_shift,
    "maximum": maximum,
    "minimum": minimum,
    "fmax": binary(_ignoring_nan(elementwise.greater_equal)),
    "fmin": binary(_ignoring_nan(elementwise.less_equal)),
    "atan2 arctan2": binary(elementwise.atan2, to_float=True),
    "hypot": binary(elementwise.hypot),
    "copysign": binary(elementwise.copysign, to_float=True),
    "nextafter": binary(elementwise.nextafter),
    "logaddexp": binary(array.logaddexp),
    "logaddexp2": binary(_logaddexp2),
}.items():
    add_row(_names, _function, Memory.DENSE)


@operator("addcmul", Memory.DENSE)
def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Any = 1) -> Tensor:
    x, a, b = promoted(input, tensor1, tensor2)
    return x + (a if type(value) is int and value == 1 else a * cast(value, a.dtype)) * b


@operator("addcdiv", Memory.DENSE)
def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Any = 1) -> Tensor:
    x, a, b = promoted(input, tensor1, tensor2)
    require_kinds("f", "addcdiv", x)
    return x + scaled(a, value) / b


@operator("lerp", Memory.DENSE)
def lerp(input: Tensor, end: Tensor, weight: Any) -> Tensor:
    """From the nearer end, so that both ends are met exactly."""
    start, stop, share = promoted(input, end, weight)
    require_kinds("f", "lerp", start)
    is_near = abs(share) < 0.5
    return where(is_near, start, stop) + where(is_near, share, share - 1) * (stop - start)
