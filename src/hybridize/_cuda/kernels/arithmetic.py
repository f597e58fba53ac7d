"""The pointwise ops as Triton expressions. Each gives what its NumPy evaluation gives."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from hybridize._cuda.kernels.writer import filled, triton_type
from hybridize._ir import DType
from hybridize._ops.elementwise import Cast, Where
from hybridize._ops.op import Op

# In a template, `x` and `y` are the operands and `bits` is their width.
_ANY = {
    "identity": "{x}",
    "stop_gradient": "{x}",
    "negative": "-{x}",
    "relu": "tl.where({x} < 0, 0, {x})",
    "bitwise_invert": "~{x}",
    "add": "{x} + {y}",
    "subtract": "{x} - {y}",
    "multiply": "{x} * {y}",
    "maximum": "tl.where({x} > {y}, {x}, {y})",
    "minimum": "tl.where({x} < {y}, {x}, {y})",
    "bitwise_and": "{x} & {y}",
    "bitwise_or": "{x} | {y}",
    "bitwise_xor": "{x} ^ {y}",
    "bitwise_left_shift": "tl.where(({y} >= 0) & ({y} < {bits}), {x} << ({y} & ({bits} - 1)), 0)",
    "equal": "{x} == {y}",
    "not_equal": "{x} != {y}",
    "less": "{x} < {y}",
    "less_equal": "{x} <= {y}",
}
# A function of floats that is not listed has the same name in NVIDIA's libdevice.
_FLOATS = {
    "negative": "{x} * -1.0",  # Triton's minus subtracts from zero, which loses the sign of zero
    "abs": "tl.abs({x})",
    "sign": "tl.where({x} > 0, 1.0, tl.where({x} < 0, -1.0, tl.abs({x})))",
    "signbit": "{x}.to(tl.int{bits}, bitcast=True) < 0",
    "round": "libdevice.rint({x})",
    "sqrt": "libdevice.sqrt_rn({x})",
    "sigmoid": "sigmoid({x})",
    "divide": "divide({x}, {y})",
    "floor_divide": "float_quotient({x}, {y})",
    "remainder": "float_remainder({x}, {y})",
    "maximum": "tl.where(({x} > {y}) | ({x} != {x}), {x}, {y})",
    "minimum": "tl.where(({x} < {y}) | ({x} != {x}), {x}, {y})",
}
_SIGNED = {
    "abs": "tl.where({x} < 0, -{x}, {x})",
    "sign": "tl.where({x} > 0, 1, tl.where({x} < 0, -1, {x}))",
    "floor_divide": "signed_quotient({x}, {y})",
    "remainder": "signed_remainder({x}, {y})",
    "pow": "signed_power({x}, {y})",
    "bitwise_right_shift": "{x} >> tl.where(({y} >= 0) & ({y} < {bits}), {y}, {bits} - 1)",
}
_UNSIGNED = {
    "abs": "{x}",
    "sign": "tl.where({x} > 0, 1, {x})",
    "bitwise_invert": "-{x} - 1",
    "floor_divide": "tl.where({y} == 0, 0, {x} // tl.where({y} == 0, 1, {y}))",
    "remainder": "{x} % tl.where({y} == 0, 1, {y})",
    "pow": "unsigned_power({x}, {y})",
    "bitwise_right_shift": "tl.where({y} < {bits}, {x} >> ({y} & ({bits} - 1)), 0)",
}
_BOOLEANS = {
    "maximum": "{x} | {y}",
    "minimum": "{x} & {y}",
    "less": "~{x} & {y}",
    "less_equal": "~{x} | {y}",
}
_BY_KIND = {"f": _FLOATS, "i": _SIGNED, "u": _UNSIGNED, "b": _BOOLEANS}


def elementwise(name: str, dtype: DType, *operands: str) -> str:
    """A row of the elementwise table, on named operands of `dtype`."""
    template = _BY_KIND[dtype.kind].get(name) or _ANY.get(name)
    if template is None:
        return f"libdevice.{name}({', '.join(operands)})"
    return template.format(x=operands[0], y=operands[-1], bits=8 * dtype.itemsize)


def _cast(x: str, old: DType, new: DType) -> str:
    if new.kind == "b":
        return f"{x} != 0"
    if old.kind != "f" or new.kind == "f":
        return f"{x}.to({triton_type(new)})"
    limits = np.iinfo(new)
    low, high = f"({x} <= {float(limits.min)})", f"({x} >= {filled(limits.max, old)})"
    inside = f"tl.where({low} | {high} | ({x} != {x}), 0.0, {x}).to({triton_type(new)})"
    clamped = f"tl.where({low}, {filled(limits.min, new)}, {inside})"
    return f"tl.where({high}, {filled(limits.max, new)}, {clamped})"


def apply(op: Op, dtype: DType, operands: Sequence[str]) -> str:
    """Any pointwise op. `dtype` is its first operand's."""
    if isinstance(op, Where):
        return f"tl.where({', '.join(operands)})"
    if isinstance(op, Cast):
        return _cast(operands[0], dtype, op.dtype)
    return elementwise(op.name, dtype, *operands)
