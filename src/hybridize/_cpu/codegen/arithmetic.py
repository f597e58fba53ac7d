"""The elementwise ops as native code. Each gives what its NumPy evaluation gives, and none traps."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hybridize._cpu import bfloat16
from hybridize._cpu.codegen import vector_math
from hybridize._cpu.codegen.builder import Val, element_type
from hybridize._ir import DType, dtypes
from hybridize._ops.elementwise import Cast, Where
from hybridize._ops.op import Op

Rule = Callable[..., Val]
_COMPARISONS = {"equal": "eq", "not_equal": "ne", "less": "lt", "less_equal": "le"}
_INTRINSICS = {"abs": "fabs", "round": "rint"}
_INTRINSICS |= {name: name for name in ("sqrt", "floor", "ceil", "trunc", "copysign")}
_ANY_KIND: dict[str, Rule] = {
    "identity": lambda x: x,
    "stop_gradient": lambda x: x,
    "negative": lambda x: -x,
    "bitwise_invert": lambda x: ~x,
    "add": lambda x, y: x + y,
    "subtract": lambda x, y: x - y,
    "multiply": lambda x, y: x * y,
    "divide": lambda x, y: x / y,
    "bitwise_and": lambda x, y: x & y,
    "bitwise_or": lambda x, y: x | y,
    "bitwise_xor": lambda x, y: x ^ y,
}


def _float_divmod(x: Val, y: Val) -> tuple[Val, Val]:
    b = x.builder
    rest = vector_math.by_lane("fmod", x, y)
    quotient = (x - rest) / y
    crosses = rest.ne(0.0) & ((y < 0.0) ^ (rest < 0.0))
    quotient = b.select(crosses, quotient - 1.0, quotient)
    rest = b.select(
        rest.eq(0.0), b.intrinsic("copysign", 0.0, y), b.select(crosses, rest + y, rest)
    )
    floor = b.intrinsic("floor", quotient)
    floor = b.select(quotient - floor > 0.5, floor + 1.0, floor)
    floor = b.select(quotient.eq(0.0), b.intrinsic("copysign", 0.0, x / y), floor)
    return b.select(y.eq(0.0), x / y, floor), rest


def integer_divmod(x: Val, y: Val, signed: bool = True) -> tuple[Val, Val]:
    """Python's `divmod`, with zeros for a divisor of zero."""
    b = x.builder
    x, y = b.alike(x, y)
    is_zero = y.eq(0)
    if signed:
        divisor = b.select(is_zero | y.eq(-1), 1, y)  # the least integer over -1 would trap
        quotient, rest = b.binary("sdiv", x, divisor), b.binary("srem", x, divisor)
        crosses = rest.ne(0) & (rest ^ y < 0)
        quotient = b.select(y.eq(-1), -x, b.select(crosses, quotient - 1, quotient))
        rest = b.select(crosses, rest + y, rest)
    else:
        divisor = b.select(is_zero, 1, y)
        quotient, rest = x // divisor, x % divisor
    return b.select(is_zero, 0, quotient), rest


def _integer_power(x: Val, y: Val, signed: bool) -> Val:
    b = x.builder
    x, y = b.alike(x, y)
    result, base = b.variable(1, x.element, x.lanes), b.variable(x)
    exponent = b.variable(b.select(y < 0, y & 1, y) if signed else y)
    with b.forever() as done:
        b.leave_if(~b.any_lane(exponent.get().ne(0)), done)
        result.set(b.select((exponent.get() & 1).ne(0), result.get() * base.get(), result.get()))
        base.set(base.get() * base.get())
        exponent.set(b.binary("lshr", exponent.get(), 1))
    return b.select((y < 0) & x.ne(1) & x.ne(-1), 0, result.get()) if signed else result.get()


def _extreme(x: Val, y: Val, is_largest: bool) -> Val:
    """NaN wins, and a tie goes to `y`. Against a constant, that takes one instruction."""
    b, bound = x.builder, y.constant
    if bound is None or math.isnan(bound) or (not bound and math.copysign(1, bound) < 0):
        return b.select(x.ne(x), x, b.select(x > y if is_largest else x < y, x, y))
    found = b.select(x < y if is_largest else x > y, y, x)
    return found if bound else found + 0.0


def _on_floats(name: str, x: Val, y: Any = None) -> Val:
    b, operands = x.builder, [x] if y is None else [x, y]
    if name in _COMPARISONS:
        return b.compare(("u" if name == "not_equal" else "o") + _COMPARISONS[name], x, y)
    if name in _INTRINSICS:
        return b.intrinsic(_INTRINSICS[name], *operands)
    if name in ("maximum", "minimum"):
        return _extreme(x, y, name == "maximum")
    if name in ("floor_divide", "remainder"):
        return _float_divmod(*b.alike(x, y))[name == "remainder"]
    if name == "relu":
        return b.select(x < 0.0, 0.0, x)
    if name == "sign":
        return b.select(x > 0.0, 1.0, b.select(x < 0.0, -1.0, b.intrinsic("fabs", x)))
    if name == "signbit":
        return x.to("i32" if x.element == "float" else "i64", "bitcast") < 0
    if x.element == "float" and name in vector_math.FUNCTIONS:
        return vector_math.FUNCTIONS[name](x)
    if name == "sigmoid":
        small = vector_math.by_lane("exp", -b.intrinsic("fabs", x))
        return b.select(x < 0.0, small, 1.0) / (small + 1.0)
    return vector_math.by_lane(name, *operands)


def _on_integers(name: str, signed: bool, x: Val, y: Any = None) -> Val:
    b, sign = x.builder, "s" if signed else "u"
    if name in _COMPARISONS:
        return b.compare((sign if "less" in name else "") + _COMPARISONS[name], x, y)
    if name in ("maximum", "minimum"):
        return b.intrinsic(sign + name[:3], x, y)
    if name in ("floor_divide", "remainder"):
        return integer_divmod(x, y, signed)[name == "remainder"]
    if name == "pow":
        return _integer_power(x, y, signed)
    if name == "sign":
        return b.most(b.least(x, 1), -1) if signed else b.intrinsic("umin", x, 1)
    if name in ("abs", "relu"):
        return b.most(x, -x if name == "abs" else 0) if signed else x
    bits = int(x.element[1:])
    if name == "bitwise_right_shift" and signed:
        return x >> b.intrinsic("umin", y, bits - 1)
    shifted = b.binary("shl" if name == "bitwise_left_shift" else "lshr", x, y)
    return b.select(y.within(bits), shifted, 0)


def elementwise(name: str, dtype: DType, *operands: Val) -> Val:
    """A row of the elementwise table, on operands of `dtype`."""
    if name in _ANY_KIND:
        return _ANY_KIND[name](*operands)
    if dtype.kind == "f":
        return _on_floats(name, *operands)
    return _on_integers(name, dtype.kind == "i", *operands)


def _cast(x: Val, old: DType, new: DType) -> Val:
    element = element_type(new)
    if new.kind == "b":
        return x.ne(0)
    if old.kind == "f" and new.kind != "f" and new.itemsize < old.itemsize and new != np.uint32:
        # The limits are exact floats. LLVM's saturating conversion goes lane by lane.
        b, low, high = x.builder, float(np.iinfo(new).min), float(np.iinfo(new).max)
        x = b.select(x.ne(x), 0.0, b.select(x < low, low, b.select(x > high, high, x)))
        return _cast(x.to("i32", "fptosi"), dtypes.int32, new)
    if old.kind == "f" and new.kind != "f":
        result = Val(x.builder, element, "", x.lanes)
        name = f"llvm.fpto{'s' if new.kind == 'i' else 'u'}i.sat.{result.suffix}.{x.suffix}"
        return x.builder.call(name, element, x, lanes=x.lanes)
    if element == x.element:
        return x
    if old.kind == "f":
        return x.to(element, "fpext" if new.itemsize > old.itemsize else "fptrunc")
    if new.kind == "f":
        return x.to(element, "sitofp" if old.kind == "i" else "uitofp")
    if new.itemsize < old.itemsize:
        return x.to(element, "trunc")
    return x.to(element, "sext" if old.kind == "i" else "zext")


def apply(op: Op, dtype: DType, operands: Sequence[Val]) -> Val:
    """Any pointwise op. `dtype` is its first operand's."""
    if isinstance(op, Where):
        return operands[0].builder.select(*operands)
    if isinstance(op, bfloat16.Convert):
        return op.emit(operands[0])
    if isinstance(op, Cast):
        return _cast(operands[0], dtype, op.dtype)
    return elementwise(op.name, dtype, *operands)
