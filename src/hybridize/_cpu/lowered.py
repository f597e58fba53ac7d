"""The ops that algorithm selection introduces: packed weights, and the kernels that read them.

A panel is a run of `width` columns, stored row after row, so that a register tile reads it in order.
"""

from __future__ import annotations

import dataclasses
import functools
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from hybridize._compiler.layout import ChannelsLast
from hybridize._compiler.sinking import permuted
from hybridize._cpu import bfloat16, integers
from hybridize._ir import Dim, DType, Shape, TensorType, dtypes, sizes
from hybridize._ops import dispatch, elementwise, movement, reductions
from hybridize._ops.creation import Constant
from hybridize._ops.op import Array, Op
from hybridize._ops.products import MatMul
from hybridize._ops.tensor import Tensor


def _winograd_matrices(points: list[float], taps: int = 3) -> tuple[Array, Array, Array]:
    """The transforms of output, filter and input that interpolate at these points and infinity."""
    side = len(points) + 1
    vandermonde = np.vander(points, side, increasing=True).astype(float)
    output = np.vstack([vandermonde[:, : side - taps + 1], np.eye(side - taps + 1)[-1]]).T
    gaps = [np.prod([p - q for q in points if q != p]) for p in points]
    filters = np.vstack([vandermonde[:, :taps] / np.array(gaps)[:, None], np.eye(taps)[-1]])
    others = [np.poly([q for q in points if q != p])[::-1] for p in points]
    return output, filters, np.vstack([np.pad(others, [(0, 0), (0, 1)]), np.poly(points)[::-1]])


# Winograd's F(m, 3), by the side m of the output tile.
WINOGRAD = {2: _winograd_matrices([0, 1, -1]), 4: _winograd_matrices([0, 1, -1, 2, -2])}
_POINTS = [0, 1, -1, 2, -2, 0.5]


@functools.cache
def _by_phases(taps: int, stride: int) -> tuple[Array, Array, Array]:
    """Four outputs of a strided filter, as a sum of plain ones: one for each phase of the input."""
    outputs, filters, inputs = [], [], []
    for phase in range(stride):
        own = len(range(phase, taps, stride))
        single = np.eye(4), np.ones((4, 1)), np.eye(4)
        back, spread, mixed = _winograd_matrices(_POINTS[: own + 2], own) if own > 1 else single
        outputs.append(back)
        filters.append(spread @ np.eye(taps)[phase::stride])
        inputs.append(mixed @ np.eye(3 * stride + taps)[phase::stride])
    return np.hstack(outputs), np.vstack(filters), np.vstack(inputs)


# The taps of a 3x3 filter, but for the corners, which the transform keeps apart from a power of two.
INNER_TAPS = (1, 3, 4, 5, 7)


def _planes(tile: int) -> Array:
    """What takes a filter's nine taps to its planes."""
    return np.vstack([np.kron(*[WINOGRAD[tile][1]] * 2), np.eye(9)[list(INNER_TAPS)]])


def plain_taps(tile: int) -> list[tuple[int, float]]:
    """For each tap: the plane of the packed filters that has it, and what to multiply that by."""
    planes = _planes(tile)
    alone = np.flatnonzero(np.count_nonzero(planes, axis=1) == 1)
    found = [next(int(plane) for plane in alone if planes[plane, tap]) for tap in range(9)]
    return [(plane, 1 / planes[plane, tap]) for tap, plane in enumerate(found)]


def sum_dtype(left: DType) -> DType:
    """Of a product, by its left operand's: see `bfloat16` and `integers`."""
    return left if left.kind == "f" else dtypes.float32 if left == dtypes.uint16 else dtypes.int32


def _as_floats(left: Array, panels: Array) -> tuple[Array, Array]:
    if sum_dtype(left.dtype).kind == "f":
        return bfloat16.widened(left), bfloat16.unpaired(panels, -2)
    return left.astype(np.float64), integers.parted(panels, -2, left.dtype)


def _to_panels(matrix: Array, width: int) -> Array:
    *batch, depth, columns = matrix.shape
    matrix = np.pad(matrix, [(0, 0)] * (matrix.ndim - 1) + [(0, -columns % width)])
    return matrix.reshape(*batch, depth, -(-columns // width), width).swapaxes(-2, -3).copy()


def _from_panels(panels: Array, columns: Any) -> Array:
    *batch, count, depth, width = panels.shape
    return panels.swapaxes(-2, -3).reshape(*batch, depth, count * width)[..., :columns]


@dataclass(frozen=True)
class ErfPlusOne(elementwise.Elementwise):
    """As GELU needs it, which takes half the instructions of `erf`."""

    function: str = "erf_plus_one"

    def infer(self, *operands: TensorType) -> TensorType:
        return operands[0]

    def evaluate(self, *operands: Array) -> Any:
        return elementwise.Elementwise("erf").evaluate(*operands) + 1


@dataclass(frozen=True)
class PackMatrix(Op):
    """`(..., k, n) -> (..., panels, k, width)`."""

    name = "pack_matrix"
    strided_operands = (0,)
    only_packs = True
    width: int

    def infer(self, x: TensorType) -> TensorType:
        *batch, depth, columns = x.shape
        return x.with_shape((*batch, sizes.ceil_div(columns, self.width), depth, self.width))

    def evaluate(self, x: Array) -> Array:
        return _to_panels(x, self.width)


@dataclass(frozen=True)
class PackedMatMul(Op):
    """A third operand says whether the panels are finite, and so whether zeros may be skipped."""

    name = "packed_matmul"
    strided_operands = (0,)
    takes_epilogue = True
    columns: Dim

    def infer(self, a: TensorType, panels: TensorType, *flag: TensorType) -> TensorType:
        batch = movement.broadcast_shapes("matmul", [a.shape[:-2], panels.shape[:-3]])
        return TensorType(sum_dtype(a.dtype), (*batch, a.shape[-2], self.columns))

    def evaluate(self, a: Array, panels: Array, *flag: Array) -> Any:
        left, right = _as_floats(a, panels)
        product = MatMul().evaluate(left, _from_panels(right, self.columns))
        return product.astype(sum_dtype(a.dtype), copy=False)


@dataclass(frozen=True)
class DenseMatMul(PackedMatMul):
    """Its left operand is copied, if it is a view."""

    strided_operands = ()  # type: ignore[assignment]


@dataclass(frozen=True)
class PackFilters(Op):
    """`(out, c, kh, kw) -> (groups, panels, kh * kw * c, width)`.

    For Winograd's F(`tile`, 3) it is `(groups * planes, panels, c, width)`: a plane for each transformed
    point, and then the `INNER_TAPS` as they are, for the tiles that are computed directly.
    """

    name = "pack_filters"
    strided_operands = (0,)
    only_packs = True
    width: int
    groups: int = 1
    tile: int = 0

    def infer(self, weight: TensorType) -> TensorType:
        out, channels, *kernel = weight.shape
        panels = sizes.ceil_div(out // self.groups, self.width)
        if self.tile:
            planes = (self.tile + 2) ** 2 + len(INNER_TAPS)
            return weight.with_shape((self.groups * planes, panels, channels, self.width))
        return weight.with_shape(
            (self.groups, panels, sizes.product(kernel) * channels, self.width)
        )

    def evaluate(self, weight: Array) -> Array:
        out, channels = weight.shape[:2]
        if self.tile:
            spread = _planes(self.tile) @ weight.reshape(out, channels, 9).mT
            planes = np.concatenate(np.split(spread.transpose(1, 2, 0), self.groups, 2))
            return _to_panels(planes.astype(weight.dtype), self.width)
        rows = weight.transpose(0, 2, 3, 1).reshape(self.groups, out // self.groups, -1)
        return _to_panels(rows.mT, self.width)

    def undo(self, panels: Array, shape: Any) -> Array:
        rows = _from_panels(panels, shape[0] // self.groups)
        if self.tile:
            rows = np.concatenate(np.split(rows, self.groups), 2)
            taps = [rows[plane].T * scale for plane, scale in plain_taps(self.tile)]
            return np.stack(taps, -1).reshape(shape).astype(panels.dtype)
        return rows.mT.reshape(shape[0], *shape[2:], shape[1]).transpose(0, 3, 1, 2)


@dataclass(frozen=True)
class Window(ChannelsLast):
    """Pooling, or a convolution of very narrow groups, on NHWC."""

    takes_epilogue = True


@dataclass(frozen=True)
class Depthwise(Window):
    """Groups of one channel or a few. The weight is `(kh, kw, inputs of a group, outputs)`."""

    def infer(self, *operands: TensorType) -> TensorType:
        x, weight = operands
        return super().infer(x, weight.with_shape(permuted(weight.shape, (3, 2, 0, 1))))

    def evaluate(self, *operands: Array) -> Any:
        return super().evaluate(operands[0], operands[1].transpose(3, 2, 0, 1))


@dataclass(frozen=True)
class PackedConv(ChannelsLast):
    """It may have a third operand, as `PackedMatMul` may."""

    takes_epilogue = True
    packing: PackFilters
    filters: Shape

    def infer(self, *operands: TensorType) -> TensorType:
        x = TensorType(dtypes.float32, operands[0].shape)
        result = super().infer(x, x.with_shape(self.filters))
        return TensorType(sum_dtype(operands[0].dtype), result.shape)

    def evaluate(self, *operands: Array) -> Any:
        x, panels = _as_floats(*operands[:2])
        result = super().evaluate(x, self.packing.undo(panels, self.filters))
        return result.astype(sum_dtype(operands[0].dtype), copy=False)


@dataclass(frozen=True)
class Winograd1d(ChannelsLast):
    """`(image, transformed panels, plain panels)`, for a filter of one row."""

    takes_epilogue = True
    takes_summary = False
    outputs: ClassVar[int] = 4  # of a tile
    width: int
    filters: tuple[int, int, int, int]

    @property
    def matrices(self) -> tuple[Array, Array, Array]:
        return _by_phases(self.piece_taps, self.inner.stride[1])

    @property
    def piece_taps(self) -> int:
        return int(min(self.filters[3], self.outputs * self.inner.stride[1]))

    @property
    def pieces(self) -> int:
        return -(-self.filters[3] // self.piece_taps)

    def infer(self, *operands: TensorType) -> TensorType:
        return super().infer(operands[0], operands[0].with_shape(self.filters))

    def evaluate(self, *operands: Array) -> Any:
        return super().evaluate(
            operands[0], PackFilters(self.width).undo(operands[2], self.filters)
        )

    def apply(self, x: Tensor, weight: Tensor) -> Tensor:
        (out, channels, _, length), (points, taps) = self.filters, self.matrices[1].shape
        padded = movement.pad(weight, (0,) * 4, (0, 0, 0, self.pieces * taps - length))
        pieces = movement.reshape_unchecked(padded, (out, channels, self.pieces, taps))
        wide = elementwise.astype(movement.transpose(pieces, (3, 2, 1, 0)), dtypes.float64)
        factors = dispatch.apply(Constant(self.matrices[1].reshape(points, taps, 1, 1, 1)))
        spread = elementwise.astype(reductions.sum(factors * wide, 1), dtypes.float32)
        planes = movement.reshape_unchecked(spread, (points, self.pieces * channels, out))
        plain = dispatch.apply(PackFilters(self.width), weight)
        return dispatch.apply(self, x, dispatch.apply(PackMatrix(self.width), planes), plain)


@dataclass(frozen=True)
class PartialWeightGrad(ChannelsLast):
    """The gradient of a convolution's weight as `parts` summands, one for each run of pixels."""

    parts: Dim

    def sizes(self) -> list[Any]:
        return super().sizes() + ([] if isinstance(self.parts, int) else [self.parts])

    def substitute(self, known: Any) -> Any:
        parts = sizes.substitute(self.parts, known)
        return dataclasses.replace(super().substitute(known), parts=parts)

    def infer(self, *operands: TensorType) -> TensorType:
        whole = super().infer(*operands)
        return whole.with_shape((self.parts, *whole.shape))

    def evaluate(self, *operands: Array) -> Any:
        x, grad = operands
        pixels = np.arange(np.prod(grad.shape[:3])).reshape(*grad.shape[:3], 1)
        parts: Any = self.parts
        owner = pixels // max(-(-pixels.size // parts), 1)
        whole = super().evaluate
        return np.stack([whole(x, np.where(owner == part, grad, 0)) for part in range(parts)])
