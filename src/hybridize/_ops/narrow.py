"""Weights that are stored in fewer bits, in a layout that kernels read as it is.

A weight `(outputs, inputs, *window)` is cut into panels of 16 outputs, after padding them to a
multiple of 64. A panel has, for each position of the window, rows of 16 elements:

- for `bfloat16` and `float16`, one row of uint16 for each input;
- for `int8` and `int4`, uint32 rows for each block of 64 inputs, padded with zeros. The first has two
  bfloat16 scales, one for each group of 32. Each of the others has 4 or 8 codes, lowest bits first.
  A weight is its group's scale times its code less 128, or less 8.
"""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from hybridize._errors import ArgumentError, ShapeError
from hybridize._ir import TensorType, dtypes
from hybridize._ops import creation, dispatch, elementwise, gathering, movement
from hybridize._ops.op import Array, Composite
from hybridize._ops.tensor import Tensor

BITS = {"bfloat16": 16, "float16": 16, "int8": 8, "int4": 4}
PANEL, WIDEST_TILE = 16, 64  # outputs
GROUP, BLOCK = 32, 64  # inputs


def check_format(name: object) -> None:
    if name is not None and not (isinstance(name, str) and name in BITS):
        raise ArgumentError(f"weights is one of {', '.join(map(repr, BITS))}, not {name!r}.")


def block_rows(bits: int) -> int:
    return 1 + BLOCK * bits // 32


def rows_for(format: str, inputs: int) -> int:
    """The rows of a panel for one position of the window."""
    return inputs if BITS[format] == 16 else -(-inputs // BLOCK) * block_rows(BITS[format])


def stored_type(format: str, shape: tuple[int, ...]) -> TensorType:
    outputs, inputs, *window = shape
    panels = -(-outputs // WIDEST_TILE) * WIDEST_TILE // PANEL
    dtype = dtypes.uint16 if BITS[format] == 16 else dtypes.uint32
    return TensorType(dtype, (panels, math.prod(window) * rows_for(format, inputs), PANEL))


@functools.cache
def halves(format: str) -> Array:
    """The value of every 16-bit float."""
    bits = np.arange(1 << 16, dtype=np.uint32)
    with np.errstate(invalid="ignore"):
        is_ieee = format == "float16"
        values = bits.astype(np.uint16).view(np.float16) if is_ieee else (bits << 16).view("f")
        return np.where(np.isnan(values), np.nan, values).astype(np.float32)  # none is signalling


def _widened(format: str, bits: Tensor) -> Tensor:
    table = dispatch.apply(creation.Constant(halves(format)))
    return dispatch.apply(gathering.Take(0), table, elementwise.astype(bits, dtypes.int64))


def _decoded(format: str, rows: Tensor, inputs: int) -> Tensor:
    """The weights of one output at one position, from its elements along the last axis."""
    bits, leading = BITS[format], rows.type.shape[:-1]
    if bits == 16:
        return _widened(format, rows)
    blocks, words = -(-inputs // BLOCK), block_rows(bits) - 1

    def fields(first: int, count: int, width: int) -> Tensor:
        x = movement.reshape_unchecked(rows, (*leading, blocks, 1 + words, 1))
        shifts = elementwise.astype(creation.iota(32 // width) * width, dtypes.uint32)
        parts = movement.narrow(x, -2, first, count) >> shifts & (1 << width) - 1
        return movement.reshape_unchecked(parts, (*leading, 2 * blocks, count * 16 // width))

    codes = elementwise.astype(fields(1, words, bits), dtypes.float32) - (1 << bits - 1)
    weights = codes * _widened("bfloat16", fields(0, 1, 16))
    return movement.narrow(
        movement.reshape_unchecked(weights, (*leading, blocks * BLOCK)), -1, 0, inputs
    )


@dataclass(frozen=True)
class Dequantize(Composite):
    """The float32 weight of this shape, from its narrow form.

    A product with an integer kind may round its other operand to 8 bits in each group.
    """

    name = "dequantize"
    format: str
    shape: tuple[int, ...]

    def infer(self, stored: TensorType) -> TensorType:
        check_format(self.format)
        is_weight = len(self.shape) in (2, 4) and min(self.shape) > 0
        if not is_weight or stored != stored_type(self.format, self.shape):
            raise ShapeError(f"{stored} is not a weight of shape {self.shape} in {self.format}.")
        return TensorType(dtypes.float32, self.shape)

    def decompose(self, stored: Tensor) -> Tensor:
        (outputs, inputs, *window), panels = self.shape, stored.type.shape[0]
        shape = (panels * PANEL, *window, rows_for(self.format, inputs))
        rows = movement.reshape_unchecked(movement.transpose(stored, (0, 2, 1)), shape)
        weights = _decoded(self.format, movement.narrow(rows, 0, 0, outputs), inputs)
        return movement.move_axis(weights, -1, 1)

    def look_up(self, stored: Tensor, indices: Tensor) -> Tensor:
        """These rows of a matrix, without widening the others."""
        count: Any = stored.type.shape[1]
        rows = movement.expand_dims(indices, -1)
        places = ((rows >> 4) * count + creation.iota(count)) * PANEL + (rows & PANEL - 1)
        flat = movement.reshape_unchecked(stored, (stored.type.size,))
        return _decoded(self.format, dispatch.apply(gathering.Take(0), flat, places), self.shape[1])
