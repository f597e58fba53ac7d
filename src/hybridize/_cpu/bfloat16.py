"""bfloat16 operands for products. Sums, and all other arithmetic, stay float32.

A bfloat16 is held in a uint16. The right operand of a product is held as uint32 pairs of neighbours
along the inner axis, so it is packed as any 32-bit matrix is.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from hybridize._compiler.rewriting import own_operation
from hybridize._cpu.codegen.builder import Val
from hybridize._ir import dtypes
from hybridize._ops import dispatch, elementwise, movement
from hybridize._ops.op import Array
from hybridize._ops.tensor import Tensor


@dataclass(frozen=True)
class Convert(elementwise.Cast):
    """From float32 to bfloat16, rounding half away from zero, or back."""

    name = "convert_bfloat16"

    def evaluate(self, x: Array) -> Any:
        if self.dtype == dtypes.float32:
            return widened(x)
        bits = np.where(x != x, 0x7FC00000, x.view(np.uint32))
        return (bits + 0x8000 >> 16).astype(np.uint16)

    def emit(self, x: Val) -> Any:
        if self.dtype == dtypes.float32:
            return (x.to("i32", "zext") << 16).to("float", "bitcast")
        bits = x.builder.select(x.ne(x), 0x7FC00000, x.to("i32", "bitcast"))
        return (bits + 0x8000 >> 16).to("i16", "trunc")


def rounded(x: Tensor) -> Tensor:
    with own_operation("to_bfloat16"):
        return dispatch.apply(Convert(dtypes.uint16), x)


def restored(x: Tensor) -> Tensor:
    return dispatch.apply(Convert(dtypes.float32), x)


def paired(x: Tensor, axis: int) -> Tensor:
    """Round `x`, and join neighbours along an axis of even size."""
    half, words = x.type.shape[axis] // 2, elementwise.astype(rounded(x), dtypes.uint32)
    return movement.narrow(words, axis, 0, half, 2) | movement.narrow(words, axis, 1, half, 2) << 16


def widened(x: Array) -> Array:
    """The float32 values of bfloat16 elements. Floats are left as they are."""
    return x if x.dtype.kind == "f" else np.asarray(x.astype(np.uint32) << 16).view(np.float32)


def unpaired(x: Array, axis: int) -> Array:
    if x.dtype.kind == "f":
        return x
    halves = np.ascontiguousarray(np.moveaxis(x, axis, -1)).view(np.uint16)
    return np.moveaxis(widened(halves), -1, axis)


def multiply_pairs(x: Val, y: Val, total: Val) -> Val:
    """`total` plus the two products in each lane, whose 32 bits are a pair."""
    b = total.builder
    left, right = (b.emit("bfloat", f"bitcast {v} to <32 x bfloat>", 32) for v in (x, y))
    return b.call("llvm.x86.avx512bf16.dpbf16ps.512", "float", total, left, right, lanes=16)
