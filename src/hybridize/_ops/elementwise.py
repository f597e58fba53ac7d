"""Elementwise ops and their functions, which promote dtypes and broadcast."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hybridize._errors import DivisionError, DTypeError
from hybridize._ir import DType, Size, TensorType, dtypes
from hybridize._ops import checks, creation, dispatch, movement, reductions, scalar
from hybridize._ops.elementwise_table import FLOATS, TABLE
from hybridize._ops.op import Array, Op
from hybridize._ops.tensor import Tensor


@dataclass(frozen=True)
class Elementwise(Op):
    """A row of the elementwise table, with NumPy's broadcasting."""

    infers_eagerly = False
    function: str

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.function

    def infer(self, *operands: TensorType) -> TensorType:
        row, dtype = TABLE[self.function], operands[0].dtype
        alike = all(x.dtype == dtype for x in operands) and len(operands) == len(row.derivatives)
        if dtype.kind not in row.kinds or not alike:
            found = " and ".join(str(x) for x in operands)
            raise DTypeError(f"{self.function} is not defined for {found}. Convert with astype.")
        shape = movement.broadcast_shapes(self.function, [x.shape for x in operands])
        return TensorType(dtypes.bool_ if row.is_test else dtype, shape)

    def evaluate(self, *operands: Array) -> Any:
        return TABLE[self.function].evaluate(*operands)

    def wants_kernel(self, *operands: Array) -> bool:
        slow = self.function in ("erf", "sigmoid")
        return slow and operands[0].size > 1 << 15 and operands[0].dtype == dtypes.float32

    def gradient(self, position: int, grad: Tensor, result: Tensor, *operands: Tensor) -> Any:
        derivative = TABLE[self.function].derivatives[position]
        if derivative is None:
            return None
        return movement.sum_to(derivative(grad, result, *operands), operands[position].type.shape)


STOP_GRADIENT = Elementwise("stop_gradient")


@dataclass(frozen=True)
class Where(Op):
    name = "where"
    infers_eagerly = False

    def infer(self, condition: TensorType, x: TensorType, y: TensorType) -> TensorType:
        if condition.dtype != dtypes.bool_ or x.dtype != y.dtype:
            raise DTypeError(f"where needs a mask and one dtype, not {condition}, {x} and {y}.")
        return x.with_shape(movement.broadcast_shapes("where", [condition.shape, x.shape, y.shape]))

    def evaluate(self, condition: Array, x: Array, y: Array) -> Array:
        return np.where(condition, x, y)

    def wants_kernel(self, *operands: Array) -> bool:
        return operands[0].size > 1 << 16  # NumPy branches on every element

    def gradient(self, position: int, grad: Tensor, result: Tensor, *operands: Tensor) -> Tensor:
        chosen = where(operands[0], grad, 0) if position == 1 else where(operands[0], 0, grad)
        return movement.sum_to(chosen, operands[position].type.shape)


@dataclass(frozen=True)
class Cast(Op):
    """Converts the dtype. To an integer, a float is cut towards zero and clamped; NaN is 0."""

    name = "astype"
    infers_eagerly = False
    dtype: DType

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(dtypes.as_dtype(self.dtype), x.shape)

    def evaluate(self, x: Array) -> Array:
        if x.dtype.kind != "f" or self.dtype.kind not in "iu":
            return x.astype(self.dtype)
        limits = np.iinfo(self.dtype)
        inside = np.where(x > limits.min, x, np.where(x == x, limits.min, 0).astype(x.dtype))
        return np.where(x >= limits.max, self.dtype.type(limits.max), inside.astype(self.dtype))

    def gradient(self, position: int, grad: Tensor, result: Tensor, x: Tensor) -> Tensor:
        return astype(grad, x.dtype)


def astype(x: Tensor, dtype: DType) -> Tensor:
    """`x` itself where it has that dtype already."""
    return x if x.dtype == dtype else dispatch.apply(Cast(dtype), x)


def number_kind(value: Any) -> type | None:
    """`bool`, `int` or `float` for what acts as a Python number, else None."""
    if isinstance(value, scalar.Scalar):
        return value.kind
    if isinstance(value, bool):
        return bool
    return int if isinstance(value, int | Size) else float if isinstance(value, float) else None


def promoted(values: Sequence[Any], floats: bool = False) -> list[Tensor]:
    """Tensors of one dtype. A Python number takes the tensors' dtype unless its kind is higher."""
    if len(values) == 2 and isinstance(values[0], Tensor) and values[0].dtype.kind == "f":
        first, second = values  # the usual cases, taken quickly
        if isinstance(second, Tensor) and second.dtype is first.dtype:
            return [first, second]
        if type(second) in (int, float):
            return [first, creation.number(second, first.dtype)]
    dtype, items, kinds = None, [], []
    for value in values:
        kind = None if isinstance(value, Tensor) else number_kind(value)
        if kind is None:
            value = value if isinstance(value, Tensor) else creation.as_tensor(value)
            dtype = value.dtype if dtype is None else dtypes.promote(dtype, value.dtype)
        else:
            kinds.append(kind)
        items.append(value)
    dtype = dtypes.bool_ if dtype is None else dtype
    for kind in [*kinds, float] if floats else kinds:
        dtype = dtypes.promote_weak(dtype, kind)
    return [astype(v, dtype) if isinstance(v, Tensor) else creation.number(v, dtype) for v in items]


def _apply(op: Elementwise, operands: Sequence[Tensor]) -> Tensor:
    if operands[0].dtype.kind not in TABLE[op.function].kinds:
        op.infer(*(operand.type for operand in operands))
    return dispatch.apply_all(op, operands)[0]


def _unary(name: str, keeps: str = "") -> Callable[[Any], Tensor]:
    """The function for a row. It leaves dtypes of the kinds in `keeps` as they are."""
    op, floats = Elementwise(name), TABLE[name].kinds == FLOATS

    def function(x: Any, /) -> Tensor:
        x = x if isinstance(x, Tensor) else creation.as_tensor(x)
        if x.dtype.kind in keeps:
            return x.clone()
        return _apply(op, promoted([x], floats) if floats and x.dtype.kind != "f" else [x])

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"`{name}` of each element."
    return function


def _binary(name: str, for_booleans: str | None = None) -> Callable[[Any, Any], Tensor]:
    op, floats = Elementwise(name), TABLE[name].kinds == FLOATS

    def function(x1: Any, x2: Any, /) -> Tensor:
        operands = promoted((x1, x2), floats)
        if for_booleans and operands[0].dtype.kind == "b":
            return _apply(Elementwise(for_booleans), operands)
        return _apply(op, operands)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"`{name}` of each pair of elements, with broadcasting."
    return function


def _division(name: str) -> Callable[[Any, Any], Tensor]:
    def function(x1: Any, x2: Any, /) -> Tensor:
        x, y = promoted((x1, x2))
        if y.dtype.kind in "iu" and not (isinstance(x2, int) and x2):
            message = "An integer was divided by zero. Check the divisor, or convert to floats."
            checks.check(reductions.all(y != 0), DivisionError, message)
        return _apply(Elementwise(name), (x, y))

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"`{name}` as in Python: the quotient is rounded down."
    return function


negative, abs, sign, relu = _unary("negative"), _unary("abs", "b"), _unary("sign"), _unary("relu")
sqrt, exp, expm1, erf = _unary("sqrt"), _unary("exp"), _unary("expm1"), _unary("erf")
log, log1p, log2, log10 = _unary("log"), _unary("log1p"), _unary("log2"), _unary("log10")
sin, cos, tan = _unary("sin"), _unary("cos"), _unary("tan")
asin, acos, atan = _unary("asin"), _unary("acos"), _unary("atan")
sinh, cosh, tanh = _unary("sinh"), _unary("cosh"), _unary("tanh")
asinh, acosh, atanh = _unary("asinh"), _unary("acosh"), _unary("atanh")
floor, ceil = _unary("floor", "biu"), _unary("ceil", "biu")
round, trunc = _unary("round", "biu"), _unary("trunc", "biu")
sigmoid, signbit, bitwise_invert = _unary("sigmoid"), _unary("signbit"), _unary("bitwise_invert")
add, multiply = _binary("add", "bitwise_or"), _binary("multiply", "bitwise_and")
subtract, divide = _binary("subtract"), _binary("divide")
floor_divide, remainder = _division("floor_divide"), _division("remainder")
maximum, minimum = _binary("maximum"), _binary("minimum")
atan2, hypot = _binary("atan2"), _binary("hypot")
copysign, nextafter = _binary("copysign"), _binary("nextafter")
bitwise_and, bitwise_or = _binary("bitwise_and"), _binary("bitwise_or")
bitwise_xor = _binary("bitwise_xor")
bitwise_left_shift = _binary("bitwise_left_shift")
bitwise_right_shift = _binary("bitwise_right_shift")
equal, not_equal = _binary("equal"), _binary("not_equal")
less, less_equal = _binary("less"), _binary("less_equal")


def greater(x1: Any, x2: Any, /) -> Tensor:
    return less(x2, x1)


def greater_equal(x1: Any, x2: Any, /) -> Tensor:
    return less_equal(x2, x1)


def pow(x1: Any, x2: Any, /) -> Tensor:
    """`x1 ** x2`. An integer to a negative power is rounded towards zero."""
    if type(x2) in (int, float) and x2 in (2, 3) and isinstance(x1, Tensor):
        x = astype(x1, dtypes.promote_weak(x1.dtype, type(x2)))
        return x * x if x2 == 2 else x * x * x
    return _apply(Elementwise("pow"), promoted((x1, x2)))


def where(condition: Any, x1: Any, x2: Any, /) -> Tensor:
    """`x1` where the condition is true and `x2` elsewhere."""
    mask = astype(creation.as_tensor(condition), dtypes.bool_)
    return dispatch.apply(Where(), mask, *promoted((x1, x2)))


def stop_gradient(x: Tensor) -> Tensor:
    return dispatch.apply(STOP_GRADIENT, x)
